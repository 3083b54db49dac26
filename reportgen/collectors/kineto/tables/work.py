"""The work of a typical step: what two recordings of the same program must agree on."""

import dataclasses
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from hashlib import sha256
from operator import add, attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from reportgen.collectors.kineto.facts import Compilation, CompileCause
from reportgen.collectors.kineto.model import RankModel, once, vocabulary
from reportgen.collectors.kineto.model.code import Origin
from reportgen.collectors.kineto.model.linked import COMMUNICATION, COMPUTE, Linked
from reportgen.collectors.kineto.read.args import dims, dtype_name, listed, parsed
from reportgen.collectors.kineto.read.arrays import Array, grouped, pick, sums
from reportgen.collectors.kineto.read.events import integer
from reportgen.collectors.kineto.read.trace import Kind, Trace
from reportgen.collectors.kineto.tables.table import Rows, Table, Tables
from reportgen.core.text import and_more, shorten
from reportgen.model import Operation, Record, Trait, Work, WorkCount
from reportgen.roofline import aten

_MOST_LISTED = 1000
_MOST_HELD = 20_000
_COUNT_WORDS = {
    "compiled_regions": ("compiled region", "compiled regions"),
    "collectives": ("collective", "collectives"),
    "syncs": ("wait for the device", "waits for the device"),
    "launches": ("kernel launch", "kernel launches"),
    "copied_bytes": ("copied", "copied"),
}
_LONGEST = 200
_TELLING_KINDS = ("matmul", "attention", "convolution")
_TELLING_NAMES = ("aten::clone", "aten::_to_copy", "aten::item", "aten::_scaled_dot_product_attention_math")
_NOT_TENSORS = ("", "scalar", "scalarlist", "none", "device", "int", "bool")
_is_library_operator = re.compile(r"(?!autograd::|torch::autograd|profiler::)\w+::|triton_").match


class TypicalStep(NamedTuple):
    position: int
    alike: int
    """How many steps do its work."""
    rows: Array
    """The host rows that make up its work."""


class RankWork(Record, frozen=True):
    digests: tuple[str, str]
    """With types and shapes, and without."""
    counts: dict[str, int]
    traits: dict[str, Trait]
    has_shapes: bool
    steps: tuple[int, int] | None


class _Timed(Record, frozen=True):
    operation: Operation
    """With a count of 0."""
    count: int
    time: float


class _Listing(Record, frozen=True):
    """The operations of all ranks that do the same work, in the order of their first calls."""

    digests: tuple[str, str]
    operations: tuple[_Timed, ...]


@once
def typical_step(rank: RankModel) -> TypicalStep:
    rows = _counted_operators(rank.run)
    position, alike = _most_common_step(rank.run, rows)
    return TypicalStep(position, alike, rows[rank.run.host_step[rows] == position])


@once
def _work(rank: RankModel) -> tuple[RankWork, _Listing]:
    run, origin, step = rank.run, rank.origin, typical_step(rank)
    found, counts = list(_operations(origin, step.rows, step.position)), _counts(run, step.position)
    tuned = counts.pop("tuned_launches", 0)
    steady = counts | {"launches": counts.get("launches", 0) - tuned}
    causes = [each for each in run.trace.header.compile_causes or () if not each.is_expected]
    # The regions of a step show its breaks, but nothing in it shows a recompile.
    if recompiled := sum(each.kind == "recompile" for each in causes):
        steady["recompiled"] = recompiled
    digests = (
        _digest(
            (
                ((each.operation.name, each.operation.dtypes, each.operation.shapes), each.count)
                for each in found
            ),
            steady,
        ),
        _digest(((each.operation.name, each.count) for each in found), steady),
    )
    work = RankWork(
        digests,
        counts=counts | {"operators": len(step.rows)},
        traits={
            name: Trait(value, origin.place_of(row)) for name, (value, row) in _traits(run, step.rows).items()
        }
        | ({} if run.trace.header.compile_causes is None else _compile_traits(causes)),
        has_shapes=bool(run.trace.host.inputs.any()),
        steps=(step.alike, len(run.steps)) if run.steps.numbers else None,
    )
    # The copies of a layer share a class and a source line, so they become one row.
    return work, _Listing(digests, _longest(Rows(_OF_A_RANK, found), _MOST_HELD))


def _compile_traits(causes: list[CompileCause]) -> dict[str, Trait]:
    traits = {}
    for kind, name in (("break", "Graph breaks"), ("recompile", "Causes of recompiling")):
        places = [each.place for each in causes if each.kind == kind]
        traits[name] = Trait(str(len(places)), and_more(list(dict.fromkeys(places)), 3))
    return traits


def _digest(calls: Iterable[tuple[object, int]], counts: dict[str, int]) -> str:
    totals: Counter[object] = Counter()
    for key, count in calls:
        totals[key] += count
    return _hashed([sorted(map(repr, totals.items())), sorted(counts.items())])


def _hashed(value: object) -> str:
    return sha256(ascii(value).encode("ascii")).hexdigest()[:16]


def _longest(rows: Rows[_Timed], most: int) -> tuple[_Timed, ...]:
    kept = set(map(id, rows.top(most)))
    return tuple(each for each in rows if id(each) in kept)


def highest_counts(tables: Tables) -> dict[str, int]:
    """Ranks can differ, as the stages of a pipeline do. Each count is then the highest of any rank."""
    return reduce(_highest, (each.counts for each in tables[WORK]))


def _highest(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return left | {name: max(count, left.get(name, 0)) for name, count in right.items()}


def stored_work(tables: Tables, software: dict[str, str], recompiles: Sequence[Compilation]) -> Work:
    """A typical step never compiles, so the steps that compile again are counted apart."""
    again = len({each.step for each in recompiles})
    compiling = {"Recompiles": Trait(str(again), recompiles[0].source if recompiles else "")}
    kinds, counts = list(tables[WORK]), highest_counts(tables)
    timed = Rows(_OF_ALL_RANKS, (each for listing in tables[OPERATIONS] for each in listing.operations))
    calls: Counter[str] = Counter()
    for each in timed.top():
        calls[each.operation.name] += each.count
    return Work(
        digest=_hashed([again, sorted({each.digests[0] for each in kinds})]),
        names_digest=_hashed([again, sorted({each.digests[1] for each in kinds})]),
        operations=tuple(replace(each.operation, count=each.count) for each in _longest(timed, _MOST_LISTED)),
        complete=len(timed) <= _MOST_LISTED and tables[OPERATIONS].complete,
        calls=dict(list(calls.items())[:_MOST_LISTED]),
        counts=tuple(
            WorkCount(
                *words,
                counts[name],
                "bytes" if name == "copied_bytes" else "count",
                leads=name == "compiled_regions",
            )
            for name, words in _COUNT_WORDS.items()
            if name in counts
        ),
        traits=compiling | reduce(lambda first, later: later | first, (each.traits for each in kinds)),
        has_shapes=kinds[0].has_shapes,
        steps=kinds[0].steps,
        software=software,
        revision=2,
    )


def _kind_of(name: str) -> str:
    return aten.kind_of_name(aten.split_target(name.replace("::", "."))[0])


def _counted_operators(run: Linked) -> Array:
    """The host rows that make up the work.

    How an ATen operator loops inside depends on its data and threads, so of its nested calls only those that say
    how it ran count. Background threads and the compiler's tracing do not follow the program's steps.
    """
    trace, host = run.trace, run.trace.host
    own = run.is_operator & (trace.named(host, _is_library_operator) | (run.host_device > 0))
    is_called = run.host_called == np.arange(len(host))
    telling = trace.named(host, lambda name: name in _TELLING_NAMES or _kind_of(name) in _TELLING_KINDS)
    # Their names hold a hash or a count of compilations. `_regions` counts them.
    wrappers = trace.named(host, lambda name: name.startswith(("## Call", "Torch-Compiled")))
    return np.flatnonzero(
        own & (is_called | telling) & ~wrappers & (run.host_compiling < 0) & _on_step_threads(run)
    )


def _on_step_threads(run: Linked) -> Array:
    """If those threads run no operator, the step hands its work to others, and all threads count."""
    lane = run.trace.host.lane
    active = run.is_step | (run.host_backward >= 0) | (run.host_device > 0)
    own = (np.bincount(lane[active], minlength=len(run.trace.lanes)) > 0)[lane]
    return own if run.is_step.any() and (own & run.is_operator).any() else np.ones(len(lane), bool)


def _loose_kernels(run: Linked) -> Array:
    """The work rows that no operator launched, such as those of a CUDA graph."""
    return np.flatnonzero((run.work_operator < 0) & np.isin(run.work_kind, (COMPUTE, COMMUNICATION)))


def _tensors_of(trace: Trace, inputs: int) -> list[tuple[str, object]]:
    """The type and the sizes of each input that is a tensor or a list of tensors."""
    sizes, types, _ = map(listed, parsed(trace.details[inputs], 3))
    return [
        (dtype_name(dtype), size)
        for size, dtype in zip(sizes, types, strict=False)
        if size or str(dtype).lower() not in _NOT_TENSORS
    ]


def _most_common_step(run: Linked, rows: Array) -> tuple[int, int]:
    """The step whose work is most common, and how many steps do that work. Steps that compile do not vote."""
    trace, count = run.trace, len(run.steps)
    if count == 1:
        return 0, 1
    name, inputs, loose = trace.host.name[rows], trace.host.inputs[rows], _loose_kernels(run)
    first, group = grouped(name, inputs)
    marks = np.array([_mark(trace.names[name[each]], trace.details[inputs[each]]) for each in first.tolist()])
    kernels, kernel_group = np.unique(trace.work.name[loose], return_inverse=True)
    kernel_marks = np.array([_mark(trace.names[each], "") for each in kernels.tolist()])
    signature = sums(run.host_step[rows], marks[group], count) + sums(
        run.work_step[loose], kernel_marks[kernel_group], count
    )
    size = sums(run.host_step[rows], None, count) + sums(run.work_step[loose], None, count)
    compiles = sums(run.host_step[run.host_compiling >= 0], None, count) > 0
    steps = np.flatnonzero(~compiles | compiles.all()).tolist()
    votes = Counter(signature[steps].tolist())

    def merit(step: int) -> tuple[float, ...]:
        if (alike := votes[signature[step]]) == 1:
            return 1, 0, 0, step  # If no two steps are alike, a late one is furthest from the warm-up.
        # With accumulated gradients two kinds of step tie, and the fuller one holds the optimiser.
        # Among more kinds, such as the first and last steps of short epochs, the middle one is typical.
        return alike, -abs(size[step] - middle) * (len(votes) > 2), size[step], step

    middle = np.median(size[steps])
    best = max(steps, key=merit)
    alike = [step for step in steps if signature[step] == signature[best]]
    # The first and the last step also hold what starts and stops the profiler.
    return alike[(len(alike) - 1) // 2], len(alike)


def _mark(name: str, inputs: str) -> int:
    """Small enough that the sum over a step is exact in a float."""
    return zlib.crc32(f"{name}{inputs}".encode("utf-8", "replace")) >> 4


def _operations(origin: Origin, rows: Array, step: int) -> Iterator[_Timed]:
    """Each with its time, by which the longest are listed. They come in the order of their first calls."""
    run, host, work = origin.run, origin.run.trace.host, origin.run.trace.work
    first, group = grouped(
        host.name[rows], host.inputs[rows], origin.modules.host_module[rows], origin.stacks.host_source[rows]
    )
    counts, times = (
        sums(group, each, len(first)) for each in (None, host.duration[rows] + run.host_device[rows])
    )
    texts: dict[int, tuple[str, str]] = {}
    for each in np.argsort(host.start[rows[first]], kind="stable").tolist():
        row = int(rows[first[each]])
        if (inputs := int(host.inputs[row])) not in texts:
            texts[inputs] = _described(_tensors_of(run.trace, inputs))
        operation = Operation(run.host_name(row), 0, *texts[inputs], origin.place_of(row))
        yield _Timed(operation, int(counts[each]), float(times[each]))
    loose = _loose_kernels(run)
    loose = loose[run.work_step[loose] == step]
    first, group = grouped(work.name[loose])
    counts, times = (sums(group, each, len(first)) for each in (None, work.duration[loose]))
    for row, count, time in zip(loose[first].tolist(), counts.tolist(), times.tolist(), strict=True):
        yield _Timed(Operation(run.trace.names[work.name[row]], 0), count, time)


def _described(tensors: list[tuple[str, object]]) -> tuple[str, str]:
    dtypes, shapes = (
        ", ".join(dict.fromkeys(dtype for dtype, _ in tensors)),
        ", ".join(str(size) for _, size in tensors),
    )
    if len(shapes) > _LONGEST:
        shapes = f"{shorten(shapes, _LONGEST)} [{zlib.crc32(shapes.encode('utf-8', 'replace')):08x}]"
    return shorten(dtypes, _LONGEST), shapes


def _counts(run: Linked, step: int) -> dict[str, int]:
    """By the name of the metric. `tuned_launches` are those of convolutions, which cuDNN chooses by timing them."""
    trace, calls = run.trace, run.trace.calls
    in_step = (run.steps.at(calls.start) == step) & (pick(run.host_compiling, run.call_host) < 0)
    launches = np.flatnonzero(in_step & trace.named(calls, vocabulary.is_kernel_launch))
    is_convolution = trace.named(trace.host, lambda name: "conv" in name)
    tuned = pick(is_convolution, pick(run.host_called, run.call_host[launches]), False)
    # The caching allocator frees memory when it must, which differs from run to run.
    syncs = in_step & trace.named(
        calls, lambda name: vocabulary.is_blocking_call(name) and "Free" not in name
    )
    work = (run.work_step == step) & (pick(run.host_compiling, run.work_host) < 0)
    copies = trace.work.launch[work & (trace.work.kind == Kind.COPY)] if len(trace.work) else np.zeros(0, int)
    sizes = [
        max(integer(parsed(trace.details[each], 6)[-1]), 0) * times
        for each, times in Counter(copies.tolist()).items()
    ]
    on_device = int((work & (run.work_kind == COMMUNICATION)).sum())
    on_host = int((run.is_host_collective & (run.host_step == step)).sum())
    found = {
        "collectives": on_device or on_host,
        "compiled_regions": int((run.host_step[_regions(run)] == step).sum()),
    }
    if run.device_kind != "cpu":
        found |= {
            "launches": len(launches),
            "tuned_launches": int(tuned.sum()),
            "syncs": int(syncs.sum()),
            "copied_bytes": sum(sizes),
        }
    return found


def _traits(run: Linked, rows: Array) -> dict[str, tuple[str, int]]:
    """What the step is like, in a user's words. Each comes with a host row that shows it."""
    host = run.trace.host
    found: dict[str, tuple[str, int]] = {}
    rows = rows[np.argsort(host.start[rows], kind="stable")]
    first, group = grouped(host.name[rows], host.inputs[rows])
    calls = sums(group, None, len(first))
    dtypes: dict[str, Counter[str]] = {"matmul": Counter(), "convolution": Counter()}
    examples: dict[str, int] = {}
    for each in np.argsort(first).tolist():
        row = int(rows[first[each]])
        name, tensors = run.host_name(row), _tensors_of(run.trace, int(host.inputs[row]))
        kind = _kind_of(name)
        examples.setdefault(name, row)
        # Under autocast, the call that the user made still has the types from before the cast.
        if (
            kind in dtypes
            and tensors
            and name not in ("aten::linear", "aten::matmul")
            and not re.search(r"conv\w*\dd$", name)
        ):
            dtypes[kind][tensors[0][0]] += int(calls[each])
            examples.setdefault(f"{kind} {tensors[0][0]}", row)
        if "Batch" not in found and run.host_backward[row] < 0:
            found |= {trait: (str(size), row) for trait, size in _sizes(name, tensors).items()}
    for trait, kind in (("Products", "matmul"), ("Convolutions", "convolution")):
        if used := sorted(dtypes[kind]):
            found[trait] = " and ".join(used), examples[f"{kind} {used[-1]}"]
    return found | _attention(examples)


def _sizes(name: str, tensors: list[tuple[str, object]]) -> dict[str, int]:
    """The batch, from the first layer of the model."""
    place = {
        "aten::embedding": 1,
        "aten::linear": 0,
        "aten::conv1d": 0,
        "aten::conv2d": 0,
        "aten::conv3d": 0,
    }.get(name)
    shape = dims(tensors[place][1]) if place is not None and place < len(tensors) else None
    if not shape or len(shape) < 2:
        return {}
    is_sequence = len(shape) == (2 if name == "aten::embedding" else 3) and "conv" not in name
    return {"Batch": shape[0]} | ({"Sequence length": shape[1]} if is_sequence else {})


def _attention(examples: dict[str, int]) -> dict[str, tuple[str, int]]:
    if (row := examples.get("aten::_scaled_dot_product_attention_math")) is not None:
        return {"Attention": ("separate operators", row)}
    fused = [row for name, row in examples.items() if _kind_of(name) == "attention"]
    if fused:
        return {"Attention": ("a fused kernel", fused[0])}
    softmax = [row for name, row in examples.items() if name in ("aten::softmax", "aten::_softmax")]
    return {"Attention": ("separate operators", softmax[0])} if softmax and "aten::bmm" in examples else {}


def _regions(run: Linked) -> Array:
    """The host rows of compiled regions. Versions of torch that do not mark them show only their graphs."""
    trace = run.trace
    marked = trace.named(trace.host, vocabulary.is_compiled_region)
    return np.flatnonzero(marked if marked.any() else trace.named(trace.host, "CompiledFunction".__eq__))


WORK = Table("kinds of work", lambda rank: [_work(rank)[0]], key="digests", merge={"counts": _highest})
OPERATIONS = Table("operations", lambda rank: [_work(rank)[1]], key="digests", held=16)
_OF_A_RANK: Table[_Timed] = Table(
    "", lambda rank: (), "operation", {"count": add, "time": add}, attrgetter("time"), held=_MOST_HELD
)
_OF_ALL_RANKS = dataclasses.replace(_OF_A_RANK, merge={"count": max, "time": max})
