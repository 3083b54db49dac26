"""Makes `torch.autocast("cuda")` work on the fake CPU, where torch would switch it off."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch.utils import _pytree as pytree

from reportgen.roofline.aten import names

# Where CUDA's autocast differs from the CPU's. From `ATen/autocast_mode.h`, with the functions that are made of these.
_CAST_TO_FLOAT32 = names("""
    acos asin cosh cosine_similarity dist erfinv exp expm1 group_norm gumbel_softmax interpolate layer_norm
    local_response_norm log log10 log1p log2 logsumexp lp_pool1d lp_pool2d lp_pool3d norm normalize
    pairwise_distance pdist pow __pow__ __rdiv__ __rpow__ __rtruediv__ reciprocal renorm rsqrt sinh softplus square tan
""")
# Older versions of torch leave it in 16 bits.
if torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA"):
    _CAST_TO_FLOAT32 |= {"rms_norm"}
_RETURN_FLOAT32 = names("""
    cumprod cumsum linalg_matrix_norm linalg_norm linalg_vector_norm log_softmax softmax softmin special_log_softmax
    special_softmax sum
""")
_CAST_TO_16_BITS = names("addmv addr convolution einsum inner linalg_matmul linalg_multi_dot mv")
_RECURRENT = names("gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell")
"""Under autograd they run as products, which the CPU's autocast casts. In inference mode they stay whole."""
_CAST_TO_WIDEST = names("bilinear cross dot grid_sample index_put scatter_add tensordot vdot")
_NOT_CAST = names("""
    adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d fractional_max_pool2d fractional_max_pool3d max_pool3d
    max_unpool1d max_unpool2d max_unpool3d pad
""")
_NARROW = (torch.float16, torch.bfloat16)
_FLOATS = (*_NARROW, torch.float32)


@contextmanager
def keeping_autocast_on() -> Iterator[None]:
    """An `autocast` made in here stays enabled without its device. A decorator is made at import."""
    initialise = torch.autocast.__init__

    def without_device(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        initialise(self, "cpu", dtype or torch.get_autocast_dtype(device_type), *args, **kwargs)
        self.meant_for = device_type

    with patch.object(torch.autocast, "__init__", without_device):
        yield


class AcceleratorAutocast:
    """Runs each autocast region on the CPU, with the casts that it would make on its own device."""

    def __init__(self) -> None:
        self.used = False
        self.maybe_lost = False
        """A region was made before the capture and is off. torch may have done that because there is no GPU."""

    @contextmanager
    def redirecting(self) -> Iterator[None]:
        enter, leave = torch.autocast.__enter__, torch.autocast.__exit__

        def entered(region: Any) -> Any:
            device = getattr(region, "meant_for", region.device)
            self.used |= region._enabled and device != "cpu"
            self.maybe_lost |= (
                region.device != "cpu" and not region._enabled and not torch.cuda.is_available()
            )
            with patch.object(region, "device", "cpu"):
                return enter(region)  # type: ignore[no-untyped-call]

        def left(region: Any, *error: Any) -> Any:
            with patch.object(region, "device", "cpu"):
                return leave(region, *error)

        with keeping_autocast_on(), patch.multiple(torch.autocast, __enter__=entered, __exit__=left):
            yield

    def call(self, func: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        # Checkpointing repeats a region under the name of the tensors' device, so `used` decides.
        if not self.used or not torch.is_autocast_enabled("cpu"):
            return func(*args, **keywords)
        name = getattr(func, "__name__", "")
        names_dtype = any(isinstance(each, torch.dtype) for each in (*args, *keywords.values()))
        if name in _RETURN_FLOAT32 and args and args[0].dtype in _NARROW and not names_dtype:
            keywords["dtype"] = torch.float32
        if dtype := _operand_dtype(name, (args, keywords)):
            args, keywords = pytree.tree_map_only(
                torch.Tensor,
                lambda each: each.to(dtype) if each.dtype in _FLOATS else each,
                (tuple(args), keywords),
            )
        with torch._C._DisableAutocast() if name in _CAST_TO_WIDEST or name in _NOT_CAST else nullcontext():
            return func(*args, **keywords)


def _operand_dtype(name: str, arguments: object) -> torch.dtype | None:
    """The dtype to which CUDA's autocast casts the operands, where the CPU's would not."""
    if name in _CAST_TO_16_BITS or (name in _RECURRENT and torch.is_inference_mode_enabled()):
        return torch.get_autocast_dtype("cpu")
    if name in _CAST_TO_WIDEST:
        dtypes = {each.dtype for each in pytree.tree_leaves(arguments) if isinstance(each, torch.Tensor)}
        return torch.float32 if torch.float32 in dtypes else None
    return torch.float32 if name in _CAST_TO_FLOAT32 else None
