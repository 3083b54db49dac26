"""Casts and layout copies, which move data without computing anything."""

from collections.abc import Iterator, Sequence

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, where
from reportgen.collectors.kineto.replay.sequence import Operation, Waste, traffic_of
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.roofline.calls import Value

CAST, LAYOUT_COPY = "cast", "layout copy"
_LARGE_SHARE = 0.1
_BY_CALLER = {
    **dict.fromkeys(("aten::to", "aten::_to_copy", "aten::type_as"), CAST),
    **dict.fromkeys(("aten::contiguous", "aten::reshape", "aten::flatten"), LAYOUT_COPY),
}
_REMEDIES = {
    CAST: "Keep tensors in one dtype: cast weights and inputs once, outside the step.",
    LAYOUT_COPY: "Remove `.contiguous()` where the next operator takes strided input, and keep one memory format.",
}


def casts_and_copies(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places:
        first, time = places[0], human(places[0].time_us, "us")
        remedies = [text for cause, text in _REMEDIES.items() if any(each.cause == cause for each in places)]
        message = (
            f"Casts and layout copies take {evidence.waste} and compute nothing. "
            f"The largest, of {time}, is a {first.cause} in {code(first.op)}{where(first)}."
        )
        remedy = (
            f"{' '.join(remedies)} `torch.compile` merges those that are needed into the kernels beside them."
        )
        yield evidence.wasted("copies", message, remedy, time)._replace(threshold=_LARGE_SHARE)


def needless_copies(sequence: Sequence[Operation]) -> Iterator[Waste]:
    for each in sequence:
        if cause := _purpose(each):
            op = each.at.called
            yield Waste([each], f"{cause} in {op}", (traffic_of([each]), 0), cause=cause, op=op)


def _purpose(operation: Operation) -> str:
    variant = operation.variant
    if variant.name != "aten::copy_" or variant.is_transfer or variant.kind != "copy":
        return ""
    if variant.cost is None:
        return _BY_CALLER.get(operation.at.called, "")
    target, source = variant.cost.call.args["self"], variant.cost.call.args.get("src")
    if (
        not isinstance(source, Value)
        or not source.shape
        or source.size_bytes < source.elements * source.item_bytes
    ):
        return ""
    if target.dtype != source.dtype:
        return CAST
    # A copy that the user's code asks for, into a slice or a buffer, has a purpose of its own.
    return LAYOUT_COPY if operation.at.called != "aten::copy_" and target.strides != source.strides else ""
