"""Products and convolutions that run in float32, or far below their roof."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import ceil, prod

import numpy as np

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, quoted, stakes, where
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.model.operations import Variant
from reportgen.collectors.kineto.read.args import is_contiguous
from reportgen.collectors.kineto.read.arrays import Array, pick
from reportgen.collectors.kineto.read.trace import Kind
from reportgen.collectors.kineto.replay.sequence import SHORTEST_KERNEL_NS, Replayed, Waste
from reportgen.collectors.kineto.tables.rooflines import Roof, roof_of
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.roofline.calls import Call, Value
from reportgen.roofline.recorded import Cost

_is_narrow_float = re.compile(r"(?i)tf32|half|bf(loat)?16|fp?16|float8|fp8").search
_FP32_PRODUCT = re.compile(r"sgemm|gemm_f32f32_f32f32|^Cijk_\w{4}_\w{4}_(SB?|S_B)_")
_SLOW_WITH_A_REASON, _SLOW_WITHOUT = 1 / 3, 1 / 5
_ALIGNMENT_BYTES = 16
_TILE = 128
_ON_TENSOR_CORES = ("float16", "bfloat16", "tf32", "float8", "int8")
_LEAST_GAIN = 0.01
"""Faster kernels are no advice where the step waits for something else."""
_REMEDIES = {
    "unaligned": "Pad that size to a multiple of 8, or better of 64, so that the fast tensor-core kernels apply.",
    "small": "Use a larger batch, or join products that share an input into one.",
    "layout": "For convolutions, use `memory_format=torch.channels_last`. For products, make the operand contiguous.",
    "": "Let the library search for a better kernel: `torch.compile(mode='max-autotune')`, "
    "`torch.backends.cudnn.benchmark = True`, or `PYTORCH_TUNABLEOP_ENABLED=1`.",
}


def fp32_matmul(evidence: Evidence) -> Iterator[Symptom]:
    worst = evidence.culprit(IN_FP32)
    yield evidence.timed(
        worst.time_us,
        worst.name,
        f"Matrix products run in full float32 for {evidence.cost(worst.time_us)}, most of it in {quoted(worst.name)}.",
        "Use `torch.autocast`, or on Ampere and later `torch.set_float32_matmul_precision('high')`, so "
        "that they run on tensor cores.",
        "kernels",
    )._replace(least_gain=_LEAST_GAIN)


def is_fp32_product(run: Linked) -> Array:
    """Which device events are float32 products. None count before Volta, which brought tensor cores."""
    work, major = run.trace.work, run.trace.header.compute_major
    if major is not None and major < 7:
        return np.zeros(len(work), bool)
    # cuDNN keeps `sgemm` in the names of kernels whose template arguments are halves.
    chosen = run.trace.named(work, lambda name: _FP32_PRODUCT.search(name) and not _is_narrow_float(name))
    chosen &= work.kind == Kind.KERNEL
    # Where the trace gives the operator's input types, they overrule the kernel's name.
    inputs = pick(run.trace.host.inputs, run.work_operator, 0)
    narrow = [each for each in np.unique(inputs[chosen]) if _is_narrow_float(run.trace.details[each])]
    return np.asarray(chosen & ~np.isin(inputs, narrow))


def _in_fp32(rank: RankModel) -> tuple[Array, Array]:
    run = rank.run
    rows = np.flatnonzero(is_fp32_product(run) & (run.work_step >= 0))
    operator = pick(run.trace.host.name, run.work_operator[rows])
    name = np.where(operator >= 0, operator, run.trace.work.name[rows])
    return name, run.work_time[rows] / max(len(run.devices), 1)


def slow_product(evidence: Evidence) -> Iterator[Symptom]:
    if places := evidence.places.get("slow_product"):
        first, time = places[0], human(places[0].time_us, "us")
        message = (
            f"Products or convolutions that are far below their roof take {evidence.time_in(places)}. "
            f"{code(first.what)}{where(first)} takes {time}, at {first.reason}."
        )
        yield evidence.wasted("slow_product", first.op, message, _REMEDIES[first.cause], time)


def slow_products(steps: Replayed) -> Iterator[tuple[Waste, Roof]]:
    peaks, alike = steps.peaks if steps.run.device_kind == "gpu" else None, defaultdict(list)
    for each in steps.sequence:
        if each.variant.kind in ("product", "convolution"):
            alike[id(each.variant)].append(each)
    for group in alike.values():
        variant, mean = group[0].variant, sum(each.time for each in group) / len(group)
        roof = roof_of(variant, mean / 1000, peaks)
        if not (peaks and roof and variant.cost and variant.cost.macs) or mean < 2 * SHORTEST_KERNEL_NS:
            continue
        if not _has_plain_operands(variant.cost):
            continue
        cause, reason = _cause(variant, variant.cost.call, roof.precision, peaks.units)
        # A short kernel is mostly its own start, which no shape changes.
        if 1000 * roof.time_us / (mean - SHORTEST_KERNEL_NS) < (
            _SLOW_WITH_A_REASON if cause else _SLOW_WITHOUT
        ):
            shapes = " × ".join(str(list(each.shape)) for each in _operands(variant.cost.call))
            said = f"{100_000 * roof.time_us / mean:.0f}% of the {roof.bound} roof" + f"; {reason}" * bool(
                cause
            )
            for each in group:
                yield Waste([each], f"{variant.name} {shapes}", None, said, cause, variant.name), roof


def _has_plain_operands(cost: Cost) -> bool:
    """Unlike a recurrent layer, a grouped product or a custom operator, whose bytes are less certain."""
    if cost.kind not in ("matmul", "convolution") or cost.call.declared or "grouped" in cost.call.target:
        return False
    fewest = 3 if cost.kind == "convolution" else 1
    return sum(len(each.shape) >= fewest for each in _operands(cost.call)) == 2


def _operands(call: Call) -> list[Value]:
    if "weight" in call.args:
        return [call.args["input"], call.args["weight"]]
    return call.inputs[1:3] if "mat1" in call.args else call.inputs[:2]


def _cause(variant: Variant, call: Call, precision: str, units: int) -> tuple[str, str]:
    """The key of its remedy, and the reason in words."""
    left, right = _operands(call)
    multiple = _ALIGNMENT_BYTES // left.item_bytes if precision in _ON_TENSOR_CORES else 1
    if variant.kind == "convolution":
        channels = (left.shape[1], right.shape[0]) if right.shape[1] > 1 else ()
        if odd := [size for size in channels if size % multiple]:
            return "unaligned", f"the number of channels, {odd[0]:,}, is not a multiple of {multiple}"
        rows, columns, batch = prod(left.shape[:1] + left.shape[2:]), right.shape[0], 1
    else:
        # Only the sizes that run along memory must be aligned.
        along = [
            each.shape[-2 if each.strides[-1] != 1 else -1] for each in (left, right) if len(each.shape) > 1
        ]
        if odd := [size for size in (*along, right.shape[-1]) if size % multiple and size > 1]:
            return "unaligned", f"the size {odd[0]:,} is not a multiple of {multiple}"
        if any(1 not in each.strides[-2:] for each in (left, right)):
            return "layout", "the layout of an operand is neither by rows nor by columns"
        rows, columns, batch = prod(left.shape[-2:-1]), right.shape[-1], prod(left.shape[:-2])
    tiles = batch * ceil(rows / _TILE) * ceil(columns / _TILE)
    if (
        variant.kind == "convolution"
        and multiple > 1
        and is_contiguous(left.shape, left.strides)
        and left.shape[1] > 1
    ):
        return "layout", "the layout is channels first, which the library converts at each call"
    if tiles < units:
        return "small", f"a result of {rows:,} × {columns:,} is too small to fill the device"
    return "", ""


IN_FP32 = stakes("products in float32", _in_fp32)
TABLES = (IN_FP32,)
