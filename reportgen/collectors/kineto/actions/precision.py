"""Products on tensor cores: in TF32, which changes nothing else, or in 16 bits, which also halves the tensors."""

from reportgen.collectors.kineto.diagnoses.channels_first import converting, is_channels_first
from reportgen.collectors.kineto.diagnoses.products import is_fp32_product, unaligned_size
from reportgen.collectors.kineto.replay.sequence import GAP_NS, Effect, Operation, Proposal, Replayed, Waste
from reportgen.collectors.kineto.tables.rooflines import MULTIPLYING
from reportgen.roofline import rates
from reportgen.roofline.recorded import Cost

_ON_AN_UNKNOWN_DEVICE = 1 / 4
"""What is left of a float32 product there. The GPUs of data centres all gain at least this much."""
_CASTS_A_PRODUCT = 1.5
"""Its weight is cast, and in every second case its input or its bias."""
_CHANNELS_A_UNIT = 2
"""torch's batch norm gives each channel one block of threads, so with fewer channels it leaves units idle."""


def tf32(steps: Replayed) -> Proposal | None:
    if not steps.peaks or "tf32" not in steps.peaks.flops_per_s:
        return None
    times = {
        each.position: _product(steps, each, "tf32")
        for each, is_slow in zip(steps.sequence, _in_float32(steps), strict=True)
        if is_slow and each.variant.kind == "product"
    }
    line, assumes = (
        "torch.set_float32_matmul_precision('high')",
        "10 bits of mantissa are enough for the matmuls",
    )
    return Proposal(steps.change(times, {}), line, "once, at the start", assumes) if times else None


def mixed_precision(steps: Replayed) -> Proposal | None:
    in_float32 = _in_float32(steps)
    model = [each for each in steps.sequence if not each.at.optimizer]
    multiplying = [each for each in model if each.variant.kind in MULTIPLYING]
    wide = [
        each
        for each in multiplying
        if in_float32[each.position] or each.variant.precision in ("float32", "tf32")
    ]
    # A model that is mostly in 16 bits keeps the rest in float32 on purpose.
    if steps.run.device_kind != "gpu" or 2 * sum(each.time for each in wide) <= sum(
        each.time for each in multiplying
    ):
        return None
    effect, converting_time = Effect(), converting(steps).tolist()
    for each in wide:
        time = min(_multiplying(steps, each, converting_time[each.position]), each.time)
        effect.cure(Waste([each], each.variant.name), time + _casts(steps, each))
    effect.times |= {
        each.position: other
        for each in model
        if each.variant.kind not in MULTIPLYING and (other := _other(steps, each))
    }
    casts = _CASTS_A_PRODUCT * sum(each.variant.kind != "attention" for each in wide)
    host = dict.fromkeys((each.position for each in model), 1 + rates.HOST["cast"] * casts / len(model))
    has_bfloat16 = not steps.peaks or steps.peaks.peak("bfloat16")
    return Proposal(
        steps.change(effect.times, host),
        f"with torch.autocast('cuda', torch.{'bfloat16' if has_bfloat16 else 'float16'}):",
        "around the forward pass and the loss"
        + ("" if has_bfloat16 else "; in training, add a `torch.amp.GradScaler`"),
        "the model is accurate enough in 16 bits",
        places={"float32_tensors": () if any(in_float32) else effect.places(steps.length)},
    )


def _in_float32(steps: Replayed) -> list[bool]:
    return list((steps.time_of(is_fp32_product(steps.run)) > 0).tolist())


def _product(steps: Replayed, each: Operation, precision: str) -> float:
    # A recurrent layer is a long chain of small products, each of which waits for the one before.
    if "rnn" in each.variant.name:
        return each.time
    if not (single := steps.peaks and steps.peaks.flops_per_s.get("float32")):
        return each.time * _ON_AN_UNKNOWN_DEVICE
    # Without shapes, its time tells how much arithmetic it does.
    flops, size_bytes = each.time / 1e9 * single * rates.RATES["float32_product"].compute, 0.0
    kernel = rates.kernel_of("matmul", precision)
    if cost := each.variant.cost:
        flops, size_bytes = cost.flops, cost.size_bytes / (1 if precision == "tf32" else 2)
        kernel = "unaligned_product" if unaligned_size(cost, precision) else kernel
    return min(steps.realistic(kernel, size_bytes, flops, precision) or each.time, each.time)


def _multiplying(steps: Replayed, each: Operation, converting_time: float) -> float:
    cost = each.variant.cost
    if each.variant.kind == "attention" and cost:
        kernel = rates.attention_kernel("float16", dropout=bool(cost.call.args.get("dropout_p")))
        flops = cost.flops / (2 if cost.call.args.get("is_causal") else 1)
        return (
            steps.realistic(kernel, cost.size_bytes / 2, flops, "float16")
            or each.time * _ON_AN_UNKNOWN_DEVICE
        )
    if "conv_depthwise" in each.kernel:
        return each.time
    if "rnn" in each.variant.name:
        # cuDNN runs it in TF32 by default. Each of its many kernels still has to start.
        return max(each.time / 2, each.kernels * GAP_NS)
    if each.variant.kind == "convolution" or each.variant.precision == "tf32":
        # These are on tensor cores already. Converting the layout takes as long for small elements as for large.
        return (each.time - converting_time) * _left_of_tf32(steps, cost) + converting_time
    return _product(steps, each, "float16")


def _left_of_tf32(steps: Replayed, cost: Cost | None) -> float:
    if cost is None:
        return 0.5
    wide = steps.realistic(rates.kernel_of(cost.kind, "tf32"), cost.size_bytes, cost.flops, "tf32")
    narrow = steps.realistic(
        rates.kernel_of(cost.kind, "float16"), cost.size_bytes / 2, cost.flops, "float16"
    )
    return narrow / wide if narrow and wide else 0.5


def _casts(steps: Replayed, each: Operation) -> float:
    """Its smallest matrix is taken for the weight, which is cast on the way in, as its gradient is on the way out."""
    if each.variant.kind == "attention" or not (cost := each.variant.cost):
        return 0
    sizes = (value.size_bytes for value in (*cost.call.inputs, *cost.call.outputs) if len(value.shape) > 1)
    return steps.realistic("copy", 1.5 * min(sizes, default=0)) or 0


def _other(steps: Replayed, each: Operation) -> float | None:
    """The new time of a memory-bound operator. None where it stays."""
    cost = each.variant.cost
    if cost and "batch_norm" in each.variant.name:
        return _batch_norm(steps, each, cost)
    if cost and each.variant.kind == "normalisation":
        # It stays in float32, between two casts.
        return each.time + (steps.realistic("copy", 1.5 * cost.call.result.size_bytes) or 0)
    # Only kernels that load whole vectors are limited by their bytes. The others take as long for each element.
    return max(each.time / 2, min(each.time, GAP_NS)) if "vec" in each.kernel else None


def _batch_norm(steps: Replayed, each: Operation, cost: Cost) -> float | None:
    """cuDNN's is not used for bfloat16, so torch's own slower kernels take over."""
    image = cost.call.args.get("input")
    if not (image and steps.peaks and (each.at.is_backward or cost.call.args.get("training"))):
        return None
    if not is_channels_first(image):
        return steps.realistic("batch_statistics", cost.size_bytes / 2)
    used = min(image.shape[1] / (_CHANNELS_A_UNIT * steps.peaks.units or 1), 1)
    return steps.realistic("batch_statistics", cost.size_bytes / 2 / used)
