"""Memory-bound operators that one kernel could do.

A trace does not say which tensor goes where. An input is taken to be the latest result that has its size and
dtype and that nothing has read yet.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, where
from reportgen.collectors.kineto.diagnoses.unfused_attention import unfused_attentions
from reportgen.collectors.kineto.replay.sequence import Operation, Waste, traffic_of
from reportgen.core.text import and_more, code
from reportgen.core.units import human
from reportgen.roofline.calls import Value

_MOST_NAMES = 10
_MEMORY_BOUND = ("elementwise", "normalisation", "reduction", "copy")
_NEVER_FUSED = (
    "sort",
    "topk",
    "unique",
    "nonzero",
    "_foreach",
    "_fused",
    "index_put",
    "scatter",
    "embedding_",
    "cum",
)
_MOST_BETWEEN = 1
"""A run goes on past this many other operators, as SwiGLU does past its second projection."""
_LONGEST_WITHOUT_SHAPES = 8
Key = tuple[int, str]


def unfused_operators(evidence: Evidence) -> Iterator[Symptom]:
    if not (places := evidence.places.get("unfused_operators")):
        return
    first, time = places[0], human(places[0].time_us, "us")
    kernels, runs = sum(each.kernels for each in places), sum(each.count for each in places)
    saved = sum(each.saved_bytes for each in places)
    traffic = f", which would save {human(saved, 'bytes')} of memory traffic" if saved else ""
    others = dict.fromkeys(code(each.module) for each in places if each.module not in ("", first.module))
    yield evidence.wasted(
        "unfused_operators",
        "operators",
        f"{human(kernels)} memory-bound kernels take {evidence.time_in(places)}, and could be {human(runs)}{traffic}. "
        f"The largest run, of {time}, is {code(first.what)}{where(first)}"
        + (f"; the next are in {' and '.join(list(others)[:2])}." if others else "."),
        "Compile the model, or those modules, with `torch.compile`. For a norm, a rotary embedding or a gated "
        "activation, a ready-made kernel such as `torch.nn.RMSNorm` also works.",
        time,
    )


def fusable_runs(sequence: Sequence[Operation]) -> Iterator[Waste]:
    """Without shapes, neighbours are taken for a run, and their traffic is not known."""
    # Fused attention is the narrower cure for its operators.
    taken = {each.position for waste, _ in unfused_attentions(sequence) for each in waste.operations}
    if not any(each.variant.dims for each in sequence):
        yield from (Waste(group, _names(group)) for group in _neighbours(sequence, taken))
        return
    for run in _runs(sequence, taken):
        before = traffic_of(run.operations)
        yield Waste(run.operations, _names(run.operations), (before, min(run.size_bytes, before)))


def _names(group: Iterable[Operation]) -> str:
    names = [each.called.removeprefix("aten::") for each in group]
    return and_more(names, _MOST_NAMES) if len(names) > _MOST_NAMES else ", ".join(names)


@dataclass(eq=False)
class _Run:
    operations: list[Operation] = field(default_factory=list)
    size_bytes: int = 0
    """What one kernel would read and write."""
    results: set[Key] = field(default_factory=set)
    others_before: int = 0
    """How many operators that cannot be fused had run before its last one."""
    joined: "_Run | None" = None

    def whole(self) -> "_Run":
        run = self
        while run.joined:
            run = run.joined
        return run

    def take(self, other: "_Run") -> None:
        self.operations = sorted(self.operations + other.operations, key=lambda each: each.position)
        self.size_bytes += other.size_bytes
        self.results |= other.results
        other.joined = self


def _can_fuse(operation: Operation, taken: set[int]) -> bool:
    """Only ATen's kernels: Inductor's and a library's custom ones are fused already."""
    variant = operation.variant
    return (
        variant.kind in _MEMORY_BOUND
        and variant.name.startswith("aten::")
        and not variant.is_transfer
        and operation.position not in taken
        and operation.optimizer_step < 0
        and not any(word in variant.name for word in _NEVER_FUSED)
    )


def _key(value: Value) -> Key:
    return value.elements, value.dtype


def _runs(sequence: Sequence[Operation], taken: set[int]) -> list[_Run]:
    runs: list[_Run] = []
    unread: dict[Key, list[_Run | None]] = defaultdict(list)
    others = 0
    for operation in sequence:
        cost = operation.variant.cost
        if cost is None:
            # It may have read anything.
            unread.clear()
            others += 1
            continue
        sources = [unread[_key(value)].pop() if unread[_key(value)] else None for value, _ in cost.reads]
        run = None
        if _can_fuse(operation, taken):
            run = _Run([operation], cost.size_bytes, others_before=others)
            for source, (_, size) in zip(sources, cost.reads, strict=True):
                earlier = source and source.whole()
                if earlier and (earlier is run or _continues(earlier, operation, others, sequence)):
                    # The tensor between them is neither written nor read.
                    run.size_bytes -= size + min(size, earlier.size_bytes)
                    if earlier is not run:
                        run.take(earlier)
            keys = [_key(value) for value, _ in cost.reads]
            for source, key, (_, size) in zip(sources, keys, cost.reads, strict=True):
                if source is None and key in run.results and keys.count(key) == 1:
                    run.size_bytes -= size
            run.results.update(map(_key, cost.call.outputs))
            runs.append(run)
        else:
            others += 1
        for output in cost.call.outputs:
            unread[_key(output)].append(run)
    return [run for run in runs if not run.joined and len(run.operations) > 1]


def _continues(run: _Run, operation: Operation, others: int, sequence: Sequence[Operation]) -> bool:
    members = run.operations
    if members[-1].scope != operation.scope or others - run.others_before > _MOST_BETWEEN:
        return False
    if operation.variant.kind == "copy" and operation.variant is members[-1].variant:
        return False
    # The same operators again work on another tensor of the same size, as on the keys after the queries.
    following = sequence[operation.position : operation.position + 3]
    again = len(members) >= 3 and all(
        new.variant is old.variant for new, old in zip(following, members, strict=False)
    )
    return not again


def _neighbours(sequence: Sequence[Operation], taken: set[int]) -> Iterator[list[Operation]]:
    for (fusable, _), same in groupby(sequence, lambda each: (_can_fuse(each, taken), each.scope)):
        group: list[Operation] = []
        for operation in same if fusable else ():
            # One operator that repeats is a loop over separate tensors.
            if len(group) == _LONGEST_WITHOUT_SHAPES or (group and group[-1].variant is operation.variant):
                if len(group) > 1:
                    yield group
                group = []
            group.append(operation)
        if len(group) > 1:
            yield group
