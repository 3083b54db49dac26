"""Products and convolutions that run in float32, or far below their roof."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from reportgen.collectors.kineto.diagnoses.channels_first import is_channels_first
from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, quoted, stakes, where
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.model.linked import Linked
from reportgen.collectors.kineto.read.arrays import Array, pick
from reportgen.collectors.kineto.read.trace import Kind
from reportgen.collectors.kineto.replay.sequence import Operation, Replayed, Waste
from reportgen.collectors.kineto.tables.rooflines import roof_of
from reportgen.core.text import code
from reportgen.core.units import human
from reportgen.roofline import rates
from reportgen.roofline.calls import Call, Value
from reportgen.roofline.recorded import Cost

_is_narrow_float = re.compile(r"(?i)tf32|half|bf(loat)?16|fp?16|float8|fp8").search
_FP32_PRODUCT = re.compile(r"sgemm|gemm_f32f32_f32f32|^Cijk_\w{4}_\w{4}_(SB?|S_B)_")
_SLOW_WITH_A_REASON, _SLOW_WITHOUT = 1 / 3, 1 / 5
_MULTIPLES = {"tf32": 4, "float16": 8, "bfloat16": 8, "float8": 16, "int8": 16}
"""The elements in the 16 bytes that tensor cores load at once."""
_SMALLEST_TO_PAD = 32
_UNALIGNED_KERNEL = re.compile(r"(bf16|f16|_h\d+gemm).*_align[124]\b").search
_SLOW_WHEN_UNALIGNED = 0.55
"""Of the roof. Above it, padding gains little."""
_TILE = 128
_LEAST_GAIN = 0.01
"""Faster kernels are no advice where the step waits for something else."""
_REMEDIES = {
    "unaligned": "Pad that size to a multiple of 8, or better of 64, so that the fast tensor-core kernels apply.",
    "small": "Use a larger batch, or join matmuls that share an input into one.",
    "layout": "Make the operand contiguous.",
    "": "Let the library search for a better kernel: `torch.compile(mode='max-autotune')`, "
    "`torch.backends.cudnn.benchmark = True`, or `PYTORCH_TUNABLEOP_ENABLED=1`.",
}


def fp32_matmul(evidence: Evidence) -> Iterator[Symptom]:
    worst = evidence.culprit(IN_FP32)
    yield evidence.timed(
        worst.time_us,
        worst.name,
        f"Matmuls run in full float32 for {evidence.cost(worst.time_us)}, most of it in {quoted(worst.name)}.",
        "Use `torch.autocast`, or on Ampere and later `torch.set_float32_matmul_precision('high')`, so "
        "that they run on tensor cores.",
        "kernels",
    )._replace(least_gain=_LEAST_GAIN)


def float32_tensors(evidence: Evidence) -> Iterator[Symptom]:
    if evidence.places:
        message = f"Matmuls and convolutions take {evidence.waste} on tensors that are 32 bits wide."
        remedy = "In 16 bits, tensor cores are twice as fast as in TF32, and every tensor has half the bytes."
        yield evidence.wasted("products", message, remedy)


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
    if places := evidence.places:
        first, time = places[0], human(places[0].time_us, "us")
        message = (
            f"Slow matmuls or convolutions take {evidence.waste}. "
            f"{code(first.what)}{where(first)} takes {time}: {first.reason}."
        )
        yield evidence.wasted(first.op, message, _REMEDIES[first.cause], time)


def unaligned_products(steps: Replayed) -> Iterator[tuple[Waste, int]]:
    """Each with the size at fault. Without shapes that is 0, and the kernel's name tells."""
    for alike in _alike(steps):
        precision = alike.calls[0].variant.precision
        if alike.reached < _SLOW_WHEN_UNALIGNED and (size := unaligned_size(alike.cost, precision)):
            why = f"the size {size:,} is not a multiple of {_MULTIPLES[precision]}"
            yield from ((waste, size) for waste in alike.wastes("unaligned", why))
    for each in steps.sequence:
        name = each.variant.name
        if not each.variant.dims and each.variant.kind == "product" and _UNALIGNED_KERNEL(each.kernel):
            yield Waste([each], name, None, "its kernel is one for unaligned sizes", "unaligned", name), 0


def slow_products(steps: Replayed) -> Iterator[Waste]:
    """Those that neither padding nor another layout of the images explains."""
    for alike in _alike(steps):
        assert steps.peaks
        variant, (left, right) = alike.calls[0].variant, _operands(alike.cost.call)
        if variant.kind == "convolution":
            if is_channels_first(left) or left.shape[1] % 8 or right.shape[1] == 1:
                continue
            rows, columns, batch = prod(left.shape[:1] + left.shape[2:]), right.shape[0], 1
        elif unaligned_size(alike.cost, variant.precision):
            continue
        else:
            rows, columns, batch = prod(left.shape[-2:-1]), right.shape[-1], prod(left.shape[:-2])
        cause = why = ""
        if variant.kind == "product" and any(1 not in each.strides[-2:] for each in (left, right)):
            cause, why = "layout", "the layout of an operand is neither by rows nor by columns"
        elif batch * ceil(rows / _TILE) * ceil(columns / _TILE) < steps.peaks.units:
            cause, why = "small", f"a result of {rows:,} × {columns:,} is too small to fill the GPU"
        if alike.reached < (_SLOW_WITH_A_REASON if cause else _SLOW_WITHOUT):
            yield from alike.wastes(cause, why)


class _Alike(NamedTuple):
    """The calls of one product or convolution with the same inputs."""

    calls: list[Operation]
    cost: Cost
    reached: float
    """The share of its roof, without the time that any kernel needs to start."""
    in_words: str

    def wastes(self, cause: str, why: str) -> Iterator[Waste]:
        name, reason = self.calls[0].variant.name, "; ".join(filter(None, (self.in_words, why)))
        what = f"{name} {' × '.join(str(list(value.shape)) for value in _operands(self.cost.call))}"
        return (Waste([each], what, None, reason, cause, name) for each in self.calls)


def _alike(steps: Replayed) -> Iterator[_Alike]:
    by_variant, start = defaultdict(list), 1000 * rates.START_US
    for each in steps.sequence if steps.run.device_kind == "gpu" else ():
        if each.variant.kind in ("product", "convolution"):
            by_variant[id(each.variant)].append(each)
    for calls in by_variant.values():
        cost, mean = calls[0].variant.cost, sum(each.time for each in calls) / len(calls)
        roof = roof_of(calls[0].variant, mean / 1000, steps.peaks)
        # A short kernel is mostly its own start, which no shape changes.
        if roof and cost and cost.macs and mean > 3 * start and _has_plain_operands(cost):
            said = f"it reaches {100_000 * roof.time_us / mean:.0f}% of the {roof.bound} roof"
            yield _Alike(calls, cost, 1000 * roof.time_us / (mean - start), said)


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


def unaligned_size(cost: Cost, precision: str) -> int:
    """Only the sizes that run along memory must be aligned, and only for tensor cores. 0 is none."""
    if cost.kind != "matmul" or not _has_plain_operands(cost):
        return 0
    (left, right), multiple = _operands(cost.call), _MULTIPLES.get(precision, 1)
    along = [each.shape[-2 if each.strides[-1] != 1 else -1] for each in (left, right) if len(each.shape) > 1]
    return next(
        (size for size in (*along, right.shape[-1]) if size % multiple and size > _SMALLEST_TO_PAD), 0
    )


IN_FP32 = stakes("products in float32", _in_fp32)
TABLES = (IN_FP32,)
