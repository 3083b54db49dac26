"""Steers torch and Hugging Face to the kernels of a real run, where fake tensors would lead them elsewhere."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.attention import flex_attention
from torch.overrides import TorchFunctionMode

from reportgen.collectors.fusion.eager.attention import fused_attention
from reportgen.collectors.fusion.eager.recorder import Recorder

_MOVES = (Tensor.cpu, Tensor.cuda, Tensor.xpu)


@contextmanager
def as_in_eager_mode() -> Iterator[None]:
    with ExitStack() as changes:
        changes.enter_context(torch.compiler.set_stance("force_eager"))
        # It refuses gradients on a CPU, and the fake CPU stands for any device.
        changes.enter_context(patch.object(flex_attention, "_validate_device", lambda *tensors: None))
        changes.enter_context(patch.object(nn.Module, "_apply", _convert_module))
        # With oneDNN a recurrent layer returns a workspace whose size a fake tensor does not know.
        changes.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        # Hugging Face takes a fake tensor for a sign of export, and then builds masks that eager mode skips.
        if hasattr(library := sys.modules.get("transformers.utils.import_utils"), "is_fake_tensor"):
            changes.enter_context(patch.object(library, "is_fake_tensor", lambda tensor: False))
        yield


def _convert_module(
    module: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
) -> nn.Module:
    """For `module.to(…)` inside a forward pass. torch swaps fake parameters, and fails if anything refers to them."""
    for each in module.modules() if recurse else (module,):
        for name, parameter in list(each.named_parameters(recurse=False)):
            with torch.no_grad():
                converted = convert(parameter)
            if converted.dtype != parameter.dtype:
                setattr(each, name, nn.Parameter(converted, parameter.requires_grad))
        for name, buffer in list(each.named_buffers(recurse=False)):
            setattr(each, name, convert(buffer))
    return module


@contextmanager
def gpu_kernels(recorder: Recorder) -> Iterator[None]:
    """Where a CPU splits attention or dropout into several operators for training, a GPU runs one kernel."""
    aten = torch.ops.aten

    def attention(
        query: Any, key: Any, value: Any, mask: Any = None, _: float = 0, *more: Any, **named: Any
    ) -> Any:
        cpu_refuses = query.shape[-1] != value.shape[-1] or (mask is not None and mask.requires_grad)
        if cpu_refuses and query.dim() == 4 and query.shape[1] == key.shape[1]:
            operands = (query, key, value) if mask is None else (query, key, value, mask)
            return fused_attention(recorder, "aten._scaled_dot_product_efficient_attention", *operands)[0]
        # Dropout inside the kernel moves no bytes, and without it the CPU takes its own fused kernel.
        return aten.scaled_dot_product_attention.default.decompose(
            query, key, value, mask, 0.0, *more, **named
        )

    def dropout(tensor: torch.Tensor, share: float, train: bool) -> Any:
        if train and 0 < share < 1:
            return torch.native_dropout(tensor, share, train)[0]
        return aten.dropout.default.decompose(tensor, share, train)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("scaled_dot_product_attention", attention, "AutogradCPU")
        library.impl("dropout", dropout, "AutogradCPU")
        yield


class OutsideAten(TorchFunctionMode):
    """Runs what never reaches the recorder as an ATen call: operators that take functions, and conversions."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # A formatted integer may choose a module, as in `self.experts[f"expert_{index}"]`.
        if (
            func is torch.Tensor.__format__
            and not args[0].dim()
            and (args[1] or not args[0].is_floating_point())
        ):
            return format(args[0].item(), args[1])
        if func is torch.Tensor.numpy:
            return self._recorder.as_array(args[0])
        name = func.__name__ if isinstance(func, torch._ops.HigherOrderOperator) else ""
        if name == "flex_attention":
            # One kernel, as under `torch.compile`, which flex attention is made for.
            output, totals = fused_attention(self._recorder, "higher_order.flex_attention", *args[:3])
            return output, totals, totals
        if name == "cond":
            condition, if_true, if_false, operands = args
            with self:
                return (if_true if condition else if_false)(*operands)
        if name == "while_loop":
            goes_on, body, carried, fixed = args
            with self:
                while goes_on(*carried, *fixed):
                    carried = body(*carried, *fixed)
            return carried
        return func(*args, **kwargs or {})


class StayingPut(TorchFunctionMode):
    """Skips moves to a device, but keeps their casts. A tensor for an accelerator is made on the default device."""

    def __init__(self, *, meta_too: bool = False) -> None:
        """`meta_too` is for a run on fake tensors, where a model may remember that it was built on meta."""
        super().__init__()
        self._allowed = ("cpu",) if meta_too else ("cpu", "meta")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords = dict(kwargs or {})
        if func in _MOVES:
            return args[0]
        if func is Tensor.to:
            targets = [*args[1:], *keywords.values()]
            if "meta" not in self._allowed or "meta" not in map(_device_type, targets):
                dtypes = [each.dtype if isinstance(each, Tensor) else each for each in targets]
                dtype = next((each for each in dtypes if isinstance(each, torch.dtype)), args[0].dtype)
                kept = {key: keywords[key] for key in ("copy", "memory_format") if key in keywords}
                return args[0].to(dtype, **kept)
        elif _device_type(keywords.get("device")) not in (None, *self._allowed):
            del keywords["device"]
        return func(*args, **keywords)


def _device_type(target: object) -> str | None:
    if isinstance(target, str | torch.device):
        return str(target).partition(":")[0]
    # A bare number is the index of an accelerator.
    return "cuda" if type(target) is int else None
