"""Memory-bound operators that one kernel could do.

A trace does not say which tensor goes where. So the operators between two products that work on tensors of one
size are taken for one run, and its traffic follows from the tensors that must exist around it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, where
from reportgen.collectors.kineto.replay.sequence import Operation, Replayed, Waste
from reportgen.core.text import and_more, code
from reportgen.core.units import counted, human
from reportgen.roofline.recorded import Cost

_MOST_NAMES = 10
_MEMORY_BOUND = ("elementwise", "normalisation", "reduction", "copy")
_is_never_fused = re.compile("sort|topk|unique|nonzero|_foreach|_local_scalar|index_put|scatter|cum").search
_LONGEST_RUN = 64
"""Inductor's `max_fusion_size`."""
_KERNELS_OVER_THE_BATCH = 4
"""Statistics over a batch take a split reduction and an update, before the kernel that uses them."""


class _Part(NamedTuple):
    """What one operator adds to a run."""

    elements: int
    """Of its largest tensor."""
    widths: tuple[int, ...]
    """The bytes of an element, for each tensor of that size."""
    joins: bool
    """It reads two tensors of that size."""
    is_norm: bool
    reads_twice: bool
    """Its statistics cover more than a core can hold."""
    size_bytes: int


def unfused_operators(evidence: Evidence) -> Iterator[Symptom]:
    if not (places := evidence.places):
        return
    first, time = places[0], human(places[0].time_us, "us")
    runs = round(sum(each.count for each in places)) or 1
    saved = sum(each.saved_bytes for each in places)
    traffic = f", which would save {human(saved, 'bytes')} of memory traffic" if saved else ""
    others = dict.fromkeys(code(each.module) for each in places if each.module not in ("", first.module))
    yield evidence.wasted(
        "operators",
        f"{evidence.wasted_kernels} memory-bound kernels take {evidence.waste}. "
        f"They form {counted(runs, 'run')} that could be fused{traffic}. "
        f"The largest run, of {time}, is {code(first.what)}{where(first)}"
        + (f"; the next are in {' and '.join(list(others)[:2])}." if others else "."),
        "For a norm, a rotary embedding or a gated activation, a ready-made kernel such as `torch.nn.RMSNorm` "
        "also works.",
        time,
    )


def fusable_runs(steps: Replayed, taken: Collection[int]) -> Iterator[tuple[Waste, int]]:
    """Each with the number of kernels that it would become. `taken` holds the operations that are fused otherwise."""
    variants = {id(each.variant): each for each in steps.sequence}
    parts = {key: _part(each.variant.cost, each) for key, each in variants.items() if each.variant.cost}
    fusable, in_graph = {key for key, each in variants.items() if _is_fusable(each)}, steps.in_graph.tolist()

    def stretch(each: Operation) -> tuple[bool, int] | None:
        is_left = (
            each.at.optimizer or each.at.is_compiled or each.position in taken or in_graph[each.position]
        )
        return None if is_left or id(each.variant) not in fusable else (each.at.is_backward, each.step)

    known: dict[tuple[int, ...], tuple[str, tuple[float, float] | None, int]] = {}
    for key, between in groupby(steps.sequence, stretch):
        for run in _runs(between, parts) if key else ():
            if (alike := (run[0].at.is_backward, *(id(each.variant) for each in run))) not in known:
                own = [parts[each] for each in alike[1:] if each in parts]
                sizes = (sum(each.size_bytes for each in own), _fused_bytes(run, own)) if own else None
                known[alike] = _names(run), sizes, _kernels(run)
            what, traffic, kernels = known[alike]
            if traffic or len(run) > 1:
                yield Waste(run, what, traffic), kernels


def _is_fusable(each: Operation) -> bool:
    """Only ATen's kernels: Inductor's and a library's custom ones are fused already."""
    variant = each.variant
    if not variant.name.startswith("aten::") or _is_never_fused(variant.name) or variant.is_transfer:
        return False
    return variant.kind in _MEMORY_BOUND and bool(variant.cost or not variant.dims)


def _part(cost: Cost, each: Operation) -> _Part:
    tensors = [
        *((value, size // value.item_bytes) for value, size in cost.reads),
        *((value, value.elements) for value in cost.call.outputs),
    ]
    elements, name = max(count for _, count in tensors), each.variant.name
    large = [value for value, count in tensors if count == elements]
    # Outside training, a batch norm only scales and shifts, and has another kind.
    is_norm = cost.kind == "normalisation" and "softmax" not in name
    return _Part(
        elements,
        tuple(value.item_bytes for value in large if "float" in value.dtype) or (large[0].item_bytes,),
        joins=sum(count == elements for _, count in tensors[: len(cost.reads)]) > 1,
        is_norm=is_norm,
        reads_twice=is_norm and ("batch_norm" in name or "group_norm" in name),
        size_bytes=cost.size_bytes,
    )


def _runs(between: Iterator[Operation], parts: dict[int, _Part]) -> list[list[Operation]]:
    """Without shapes all tensors count as of one size."""
    runs: list[list[Operation]] = []
    by_size: dict[int, list[Operation]] = {}
    for each in between:
        part, variant = parts.get(id(each.variant)), each.variant
        size = part.elements if part else 0
        # Half a tensor, as a rotary embedding takes it, belongs to the whole.
        run = by_size.get(size) or by_size.get(2 * size)
        if run is None or len(run) == _LONGEST_RUN or _starts_anew(run, each, part):
            runs.append(run := [])
            by_size[size] = run
        run.append(each)
        if variant.cost and variant.cost.kind == "reduction":
            by_size[variant.cost.call.result.elements] = run
    return runs


def _starts_anew(run: Sequence[Operation], each: Operation, part: _Part | None) -> bool:
    """A kernel holds one norm. An operator that is repeated at once, as in a loop, works on another tensor."""
    if each.variant.kind == "normalisation" and (
        part is None or part.is_norm or "softmax" in each.variant.name
    ):
        return any(earlier.variant.kind == "normalisation" for earlier in run)
    return run[-1].variant is each.variant and (each.variant.kind in ("copy", "reduction") or part is None)


def _fused_bytes(run: Sequence[Operation], parts: Sequence[_Part]) -> float:
    """Products read and write the narrowest type. What passes from norm to norm has the widest."""
    elements = max(each.elements for each in parts)
    widths = [width for each in parts if each.elements == elements for width in each.widths]
    joins = [place for place, each in enumerate(parts) if each.joins and each.elements == elements]
    twice = any(each.reads_twice for each in parts)
    narrow, wide = min(widths), max(widths) if any(each.is_norm for each in parts) else min(widths)
    norms = [
        place
        for place, each in enumerate(parts)
        if each.is_norm or run[place].variant.name in ("aten::mean", "aten::sum")
    ]
    if run[0].at.is_backward:
        # The gradient, the saved input and the result; further gradients that join; and a second reading for sums.
        size = 3 * narrow + wide * (min(len(joins[1:]), 1 + bool(norms)) + (2 if twice else bool(norms)))
    else:
        # The input and the result; a residual or a gate; and their sum, if a norm follows and the next layer needs it.
        size = 2 * narrow + wide * (bool(joins) + bool(joins and norms and joins[0] < norms[-1]) + twice)
    masks = any("dropout" in each.variant.name for each in run)
    return min(elements * (size + masks), sum(each.size_bytes * (1 + each.reads_twice) for each in parts))


def _kernels(run: Sequence[Operation]) -> int:
    names = " ".join(each.variant.name for each in run)
    is_backward = run[0].at.is_backward
    costs = [each.variant.cost for each in run if "batch_norm" in each.variant.name]
    if "group_norm" in names or (
        costs and (is_backward or any(cost and cost.kind == "normalisation" for cost in costs))
    ):
        return _KERNELS_OVER_THE_BATCH
    # The gradient of a bias or of a norm's weights is a sum over the batch, which is split in two.
    sums = ("aten::sum" in names) + ("layer_norm" in names or "rms_norm" in names) if is_backward else 0
    return 2 * sums + (len(run) > 1 or "aten::sum" not in names or not is_backward)


def _names(run: Sequence[Operation]) -> str:
    names = [each.at.called.removeprefix("aten::") for each in run]
    return and_more(names, _MOST_NAMES) if len(names) > _MOST_NAMES else ", ".join(names)
