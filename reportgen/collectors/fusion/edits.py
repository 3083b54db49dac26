"""`split_after` and `fuse`: the user's changes to a partition. static/sections/fusion-model.js offers them."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from reportgen.collectors.fusion.dataflow import Dataflow, Group, owners
from reportgen.collectors.fusion.facts import Ending, Graph
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.core.text import and_more, matches, one_line
from reportgen.errors import InputError, did_you_mean

_PLACEHOLDER = re.compile(r"\{n(\+1)?\}")
_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")
_MOST_NUMBERS = 4
"""Of one name, that are tried as `{n}`."""

Pair = tuple[str, str]


class _Names:
    """Finds operators by their own names, by their FX nodes' names, or by a pattern with `*`."""

    def __init__(self, graph: Graph) -> None:
        self._own = {operator.name: index for index, operator in enumerate(graph.operators)}
        self._nodes = {
            graph.nodes[operator.node].name: index for index, operator in enumerate(graph.operators)
        }

    def lists(self, typed: Sequence[str]) -> Sequence[Sequence[str]]:
        """What one entry of `fuse` stands for: itself, or with `{n}` one list for each number."""
        if not any(_PLACEHOLDER.search(each) for each in typed if each not in self._own):
            return [typed]
        if found := _repeated(typed, self._own):
            return found
        raise InputError(
            f"fuse: there is no number `n` for which the model has all of {_listed(typed)}; "
            "write whole names beside `{n}`, as the report and --visualize list them"
        )

    def find(self, typed: str, option: str) -> list[int]:
        for names in (self._own, self._nodes):
            if typed in names:
                return [names[typed]]
        if found := [index for name, index in self._own.items() if matches(typed, name)]:
            return found
        hint = did_you_mean(typed, self._own) or "; the report and --visualize list the names"
        raise InputError(one_line(f'{option}: the model has no operator "{one_line(typed, 200)}"{hint}'))


def apply_edits(flow: Dataflow, groups: Sequence[Group], options: FusionOptions) -> list[Group]:
    """All splits, then each join in turn."""
    names = _Names(flow.graph)
    cuts = {index for typed in options.split_after for index in names.find(typed, "split_after")}
    edited = dict(enumerate(piece for group in groups for piece in _pieces(group, cuts)))
    owner = owners(edited.values())
    for joined in (each for entry in options.fuse for each in names.lists(entry)):
        parts = {owner[index] for typed in joined for index in names.find(typed, "fuse")}
        members = sorted(index for part in parts for index in edited[part].operators)
        if (between := _operator_between(flow, edited, owner, parts)) is not None:
            raise InputError(
                f"fuse: joining {_listed(joined)} would make a cycle, as the subgraph of "
                f"{one_line(flow.operators[between].name, 200)} needs a result of theirs and they need its "
                "result; add it to the list, or remove the list"
            )
        merged = Group(tuple(members), edited[owner[members[-1]]].ending)
        for part in parts:
            del edited[part]
        edited[min(parts)] = merged
        owner.update(dict.fromkeys(members, min(parts)))
    return sorted(edited.values())


def _listed(typed: Sequence[str]) -> str:
    return and_more([one_line(each, 80) for each in typed], 4)


def _pieces(group: Group, cuts: Collection[int]) -> list[Group]:
    pieces, start = [], 0
    for end, index in enumerate(group.operators[:-1], 1):
        if index in cuts:
            pieces.append(Group(group.operators[start:end], Ending("split")))
            start = end
    return [*pieces, Group(group.operators[start:], group.ending)]


def _operator_between(
    flow: Dataflow, groups: Mapping[int, Group], owner: Mapping[int, int], parts: Collection[int]
) -> int | None:
    """An operator on a path that leaves the groups `parts` and comes back to them, if there is such a path."""
    queue = deque(sorted(parts))
    seen = set(parts)
    while queue:
        group = queue.popleft()
        for index in groups[group].operators:
            for user in flow.users[index]:
                if owner[user] in parts and group not in parts:
                    return index
                if owner[user] not in seen:
                    seen.add(owner[user])
                    queue.append(owner[user])
    return None


def _repeated(typed: Sequence[str], names: Collection[str]) -> list[tuple[str, ...]]:
    """The list once for each number with which all its `{n}` and `{n+1}` give operators of the model."""
    templates = [each for each in typed if _PLACEHOLDER.search(each)]
    before = _PLACEHOLDER.split(templates[0])[0]
    found = (_NUMBER.match(name.removeprefix(before)) for name in names if name.startswith(before))
    numbers = {int(match[0]) - step for match in found if match for step in (0, 1)}
    return [
        tuple(_filled(each, number) for each in typed)
        for number in sorted(numbers)
        if all(_filled(each, number) in names for each in templates)
    ]


def _filled(typed: str, number: int) -> str:
    return _PLACEHOLDER.sub(lambda match: str(number + bool(match[1])), typed)


def shortened(pairs: Sequence[Pair], names: Collection[str]) -> Iterator[tuple[Pair, list[Pair]]]:
    """Entries of `fuse` that join exactly these pairs, each with the pairs that it stands for."""
    fitting: defaultdict[Pair, list[Pair]] = defaultdict(list)
    for pair in pairs:
        for template in _templates(*pair):
            fitting[template].append(pair)
    left = dict.fromkeys(pairs)
    for template, members in sorted(fitting.items(), key=lambda each: -len(each[1])):
        is_new = len(members) > 1 and all(member in left for member in members)
        if is_new and set(_repeated(template, names)) == set(members):
            yield template, members
            for member in members:
                del left[member]
    yield from ((pair, [pair]) for pair in left)


def _templates(producer: str, consumer: str) -> Iterator[Pair]:
    for ours in islice(_NUMBER.finditer(producer), _MOST_NUMBERS):
        for theirs in islice(_NUMBER.finditer(consumer), _MOST_NUMBERS):
            if placeholder := {0: "{n}", 1: "{n+1}"}.get(int(theirs[0]) - int(ours[0])):
                yield (
                    producer[: ours.start()] + "{n}" + producer[ours.end() :],
                    consumer[: theirs.start()] + placeholder + consumer[theirs.end() :],
                )
