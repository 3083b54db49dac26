"""Images with their channels last in memory, which is how tensor cores and the fast kernels of norms want them."""

from reportgen.collectors.kineto.diagnoses.channels_first import converting, is_channels_first
from reportgen.collectors.kineto.replay.sequence import Effect, Operation, Proposal, Replayed, Waste
from reportgen.roofline import rates

_WITHOUT_SUCH_KERNELS = (
    "aten::group_norm",
    "aten::native_group_norm",
    "aten::instance_norm",
    "aten::reflection_pad",
)
"""They turn their input back, and the next convolution turns it again."""
_COPIES_AROUND_THEM = 3
_CHANNELS_A_TILE = 128
_WITHOUT_SHAPES = {"conv_depthwise": 0.25, "batch_norm": 0.45}
"""What is left of the time of torch's own kernels for channels first."""


def channels_last(steps: Replayed) -> Proposal | None:
    effect = convolutions(steps)
    if not effect.cured:
        return None
    for each in steps.sequence:
        name, cost = each.variant.name, each.variant.cost
        if name.startswith(_WITHOUT_SUCH_KERNELS) or each.at.called.startswith(_WITHOUT_SUCH_KERNELS[2]):
            if each.variant.kind != "copy" or "pad" in name:
                copy = steps.realistic("transposing", 2 * cost.call.result.size_bytes) if cost else None
                effect.times[each.position] = each.time + _COPIES_AROUND_THEM * (copy or each.time)
        elif ("batch_norm" in name or "max_pool2d_with_indices_backward" in name) and (
            time := _beside_convolutions(steps, each)
        ):
            effect.cure(Waste([each], name), time)
    return Proposal(
        steps.change(effect.times, {}),
        "model.to(memory_format=torch.channels_last)",
        "once, and call `.contiguous(memory_format=torch.channels_last)` on each batch",
        "no layer of your own turns the images back",
        places={"channels_first": effect.places(steps.length)},
    )


def convolutions(steps: Replayed) -> Effect:
    effect = Effect()
    for each, converting_time in zip(steps.sequence, converting(steps).tolist(), strict=True):
        if each.variant.kind == "convolution" and not steps.on_cpu:
            time = _convolution(steps, each, converting_time)
            if time < each.time:
                effect.cure(Waste([each], each.variant.name), time)
    return effect


def _convolution(steps: Replayed, each: Operation, converting_time: float) -> float:
    cost, precision = each.variant.cost, each.variant.precision
    if "conv_depthwise2d" in each.kernel:
        time = (
            steps.realistic("depthwise_convolution", cost.size_bytes, cost.flops, "float32") if cost else None
        )
        return time or each.time * _WITHOUT_SHAPES["conv_depthwise"]
    if cost is None or cost.kind != "convolution":
        return each.time - converting_time
    image, weight = cost.call.args["input"], cost.call.args["weight"]
    # With few channels, as in a first layer, the library copies the image anyway, to pad it.
    if not is_channels_first(image) or image.shape[1] % 8:
        return each.time
    # Fewer channels leave a part of each tile empty.
    flops = cost.flops * max(_CHANNELS_A_TILE / max(min(weight.shape[:2]), 1), 1)
    usual = steps.realistic(rates.kernel_of("convolution", precision), cost.size_bytes, flops, precision)
    # The rate was measured with cuDNN, and without groups.
    is_plain = image.shape[1] == weight.shape[1] and bool(
        steps.peaks and not steps.peaks.name.startswith("mi")
    )
    return min(each.time - converting_time, usual if usual and is_plain else each.time)


def _beside_convolutions(steps: Replayed, each: Operation) -> float | None:
    """The new time of a batch norm, or of the backward pass of a pooling. None where it stays."""
    cost, is_torchs = each.variant.cost, "native_batch_norm" in each.variant.name
    if (
        "channels_last" in each.kernel
        or "nhwc" in each.kernel.lower()
        or each.variant.kind in ("copy", "elementwise")
    ):
        return None
    if cost is None or not steps.peaks:
        return each.time * _WITHOUT_SHAPES["batch_norm"] if is_torchs else None
    if not is_channels_first(cost.call.args.get("input") or cost.call.result):
        return None
    if is_torchs:
        is_training = each.at.is_backward or cost.call.args.get("training")
        return steps.realistic("batch_statistics" if is_training else "batch_norm", cost.size_bytes)
    time = steps.realistic("transposing" if cost.kind == "pooling" else "normalisation", cost.size_bytes)
    return time if time and time < each.time else None
