"""Compares what two runs do in a step. Unlike their times, that has no noise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from reportgen.core.text import and_more, code, one_line
from reportgen.core.units import counted, human
from reportgen.model import Difference, OperationChange, Section, Work, WorkChanges, WorkCount

_MOST_SENTENCES = 8
_MOST_ROWS = 60
_MOST_NAMES = 3
_MOST_GROUPS = 4
_LONGEST_PLACE = 100
_SIZES = ("Batch", "Sequence length")
_SHOWN = {"Products": "Matmuls"}
"""Traits whose stored name is not the field's word."""
_PRECISIONS = ("Products", "Convolutions")


def compare_work(before: Section, after: Section) -> WorkChanges | None:
    """None if the two cannot be compared."""
    old, new = before.work, after.work
    if not (old and new) or old.revision != new.revision or (old.steps is None) != (new.steps is None):
        return None
    with_shapes = old.has_shapes and new.has_shapes
    software = differences(old.software, new.software)
    if old.digest == new.digest if with_shapes else old.names_digest == new.names_digest:
        return WorkChanges(same=True, with_shapes=with_shapes, software=software)
    if not old.complete and not old.calls:
        sentence = "The baseline's report was pruned, so the operators that changed are not known."
        return WorkChanges(same=False, with_shapes=with_shapes, software=software, sentences=(sentence,))
    rows = _changed_rows(old, new, with_shapes)
    per = " a step" if new.steps else ""
    sentences = [
        *_traits(old, new),
        *_counts(old, [count for count in new.counts if count.leads], per),
        *_calls(old, new, rows, per, _call_costs(before) | _call_costs(after)),
        *_inputs(old, new, rows),
        *_counts(old, [count for count in new.counts if not count.leads], per),
    ] or ["Operators changed that are not listed, or that only some ranks run."]
    return WorkChanges(
        same=False,
        with_shapes=with_shapes,
        software=software,
        sentences=tuple(sentences[:_MOST_SENTENCES]),
        operations=tuple(rows[:_MOST_ROWS]),
        changed=len(rows),
    )


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[Difference, ...]:
    return tuple(
        Difference(name, old[name], value) for name, value in new.items() if old.get(name, value) != value
    )


def _changed_rows(old: Work, new: Work, with_shapes: bool) -> list[OperationChange]:
    """In the order of this run's calls. A row that one run may have left out for size is not called gone."""
    before, after = _places(old, with_shapes), _places(new, with_shapes)
    rows = []
    for key in dict.fromkeys([*after, *before]):
        was, now = before.get(key, Counter()), after.get(key, Counter())
        name, dtypes, shapes = key
        is_known = (was or _lists_all(old, name)) and (now or _lists_all(new, name))
        if is_known and was.total() != now.total():
            moved = now - was if now.total() > was.total() else was - now
            place = moved.most_common(1)[0][0]
            rows.append(OperationChange(name, dtypes, shapes, old=was.total(), new=now.total(), place=place))
    return rows


def _places(work: Work, with_shapes: bool) -> dict[tuple[str, str, str], Counter[str]]:
    """By an operator's name, types and shapes, its calls from each place."""
    places: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for each in work.operations:
        inputs = (each.dtypes, each.shapes) if with_shapes else ("", "")
        places[each.name, *inputs][each.place] += each.count
    return places


def _lists_all(work: Work, name: str) -> bool:
    return work.complete or work.calls.get(name, 0) == sum(
        each.count for each in work.operations if each.name == name
    )


def _at(place: str, words: str = "in") -> str:
    return f", {words} {code(place, _LONGEST_PLACE)}" if place else ""


def _traits(old: Work, new: Work) -> Iterator[str]:
    for name, trait in new.traits.items():
        if (earlier := old.traits.get(name)) and earlier.value != trait.value:
            was, now = one_line(earlier.value, 60), one_line(trait.value, 60)
            yield f"{_SHOWN.get(name, name)} went from {was} to {now}{'' if name in _SIZES else _at(trait.place)}."


def _counts(old: Work, counts: Sequence[WorkCount], per: str) -> Iterator[str]:
    before = {count.singular: count.value for count in old.counts}
    for count in counts:
        if (was := before.get(count.singular, count.value)) != count.value:
            now = counted(count.value, count.singular, count.plural)
            if count.unit != "count":
                now = f"{human(count.value, count.unit)} {count.plural}"
            yield f"{now}{per}, not {human(was, count.unit)}."


def _call_costs(section: Section) -> dict[str, float]:
    """The time of one call of each operator: the largest that any breakdown gives it, on the host or the device."""
    times = [each.values for each in section.breakdowns.values() if each.unit == "us"]
    return {
        name: time / count
        for name, count in (section.work.calls if section.work else {}).items()
        if count > 0 and (time := max((each.get(name, 0) for each in times), default=0))
    }


def _calls(
    old: Work, new: Work, rows: Sequence[OperationChange], per: str, costs: Mapping[str, float]
) -> Iterator[str]:
    """Operators that changed by the same number in the same place share a sentence. The costliest comes first."""
    groups: dict[tuple[int, str], list[str]] = defaultdict(list)
    for name in dict.fromkeys([*new.calls, *old.calls]):
        if delta := new.calls.get(name, 0) - old.calls.get(name, 0):
            own = [row for row in rows if row.name == name]
            place = max(own, key=lambda row: (row.new - row.old) * delta).place if own else ""
            there = sum(row.new - row.old for row in own if row.place == place)
            groups[delta, _at(place, "in" if abs(there) >= abs(delta) else "such as in")].append(name)
    cost = {key: abs(key[0]) * max(costs.get(name, 1) for name in names) for key, names in groups.items()}
    for delta, where in sorted(groups, key=lambda key: -cost[key])[:_MOST_GROUPS]:
        names = [code(name) for name in groups[delta, where]]
        listed = and_more(names, _MOST_NAMES, "other operator" + "s" * (len(names) > _MOST_NAMES + 1))
        yield f"{abs(delta):,} {'more' if delta > 0 else 'fewer'} {listed}{per}{where}."


def _inputs(old: Work, new: Work, rows: Sequence[OperationChange]) -> Iterator[str]:
    """The first operator whose types or shapes changed, unless a trait has said why already."""
    differing = {
        name for name, trait in new.traits.items() if old.traits.get(name, trait).value != trait.value
    }
    for field, told in (("dtypes", _PRECISIONS), ("shapes", _SIZES)):
        pairs = [] if differing.intersection(told) else list(_replacements(rows, field))
        for gone, came in pairs[:1]:
            others = len({each.name for _, each in pairs}) - 1
            more = f" So did those of {counted(others, 'other operator')}." if others else ""
            yield (
                f"The inputs of {code(came.name)} went from {code(getattr(gone, field), 120)} to "
                f"{code(getattr(came, field), 120)}{_at(came.place)}.{more}"
            )


def _replacements(
    rows: Sequence[OperationChange], field: str
) -> Iterator[tuple[OperationChange, OperationChange]]:
    """Pairs of a row that shrank and one that grew, which differ only in `field`."""
    other = "shapes" if field == "dtypes" else "dtypes"
    gone: dict[tuple[str, str], list[OperationChange]] = defaultdict(list)
    for row in reversed(rows):
        if row.new < row.old:
            gone[row.name, getattr(row, other)].append(row)
    for row in rows:
        if row.new > row.old and (candidates := gone[row.name, getattr(row, other)]):
            yield candidates.pop(), row
