"""Steers torch and Hugging Face to the calls of a real run, where fake tensors would lead them elsewhere."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.overrides import TorchFunctionMode

from reportgen.collectors.fusion.eager.gpu import fused_attention
from reportgen.collectors.fusion.eager.recorder import Recorder
from reportgen.collectors.fusion.eager.tensors import tensors_in

_MOVES = (Tensor.cpu, Tensor.cuda, Tensor.xpu)
_ATTENTIONS = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)
_FROM_LISTS: dict[Any, int] = {torch.tensor: 0, torch.as_tensor: 0, torch.asarray: 0, Tensor.new_tensor: 1}
"""They copy numbers out of real memory. Each has the position of the list among its arguments."""
_TO_NUMBERS: dict[Any, type] = {Tensor.__index__: int, Tensor.__int__: int, Tensor.__float__: float}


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


class Intercepting(TorchFunctionMode):
    """Hands each call of a torch function to `handle`, with its arguments and its keywords."""

    def __init__(self, handle: Callable[[Any, Sequence[Any], dict[str, Any]], Any]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._handle(func, args, dict(kwargs or {}))


def staying_put(*allowed: str) -> Intercepting:
    """Skips moves to other devices, but keeps their casts. A tensor for one of them is made on the default device."""

    def handle(func: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if func in _MOVES:
            return args[0]
        if func is Tensor.to:
            targets = [*args[1:], *keywords.values()]
            if "meta" not in allowed or "meta" not in map(_device_type, targets):
                dtypes = [each.dtype if isinstance(each, Tensor) else each for each in targets]
                dtype = next((each for each in dtypes if isinstance(each, torch.dtype)), args[0].dtype)
                kept = {key: keywords[key] for key in ("copy", "memory_format") if key in keywords}
                return args[0].to(dtype, **kept)
        elif _device_type(keywords.get("device")) not in (None, *allowed):
            del keywords["device"]
        return func(*args, **keywords)

    return Intercepting(handle)


def _device_type(target: object) -> str | None:
    if isinstance(target, str | torch.device):
        return str(target).partition(":")[0]
    # A bare number is the index of an accelerator.
    return "cuda" if type(target) is int else None


def outside_aten(recorder: Recorder) -> Intercepting:
    """Runs what never reaches the recorder as an ATen call: operators that take functions, and conversions."""

    def handle(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # A formatted integer may choose a module, as in `self.experts[f"expert_{index}"]`.
        if func is Tensor.__format__ and not args[0].dim() and (args[1] or not args[0].is_floating_point()):
            return format(args[0].item(), args[1])
        if func is Tensor.numpy:
            return recorder.as_array(args[0])
        # A constructor such as `torch.LongTensor([a, b])` reads numbers with the recorder switched off.
        if func in _TO_NUMBERS and torch._C._dispatch_tls_is_dispatch_key_excluded(
            torch._C.DispatchKey.Python
        ):
            return _TO_NUMBERS[func](recorder.as_array(args[0]).item())
        if func in _FROM_LISTS and _holds_tensors(data := next(iter(args[_FROM_LISTS[func] :]), None)):
            made = _stacked(data)
            return made.to(kwargs.get("dtype") or (args[0] if func is Tensor.new_tensor else made).dtype)
        if func is functional.ctc_loss and kwargs["reduction"] == "mean" and not torch.is_tensor(args[3]):
            # torch would write the lengths into the memory of a tensor that is fake.
            return (func(*args, **{**kwargs, "reduction": "none"}) / torch.tensor(args[3])).mean()
        if func in _ATTENTIONS and _allows_fused_attention(recorder.on_gpu):
            # The code may allow only kernels that the fake CPU lacks, and its flash kernel stands for them.
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
                return func(*args, **kwargs)
        name = func.__name__ if isinstance(func, torch._ops.HigherOrderOperator) else ""
        if name == "flex_attention":
            # One kernel, as under `torch.compile`, which flex attention is made for.
            output, totals = fused_attention(recorder, "higher_order.flex_attention", *args[:3])
            return output, totals, totals
        if name in _IN_PYTHON:
            with outside_aten(recorder):
                return _IN_PYTHON[name](*args, **kwargs)
        return func(*args, **kwargs)

    return Intercepting(handle)


def _allows_fused_attention(on_gpu: bool) -> bool:
    enabled: Any = torch.backends.cuda
    return bool(not enabled.math_sdp_enabled() or (on_gpu and enabled.mem_efficient_sdp_enabled()))


def _holds_tensors(data: object) -> bool:
    return isinstance(data, list | tuple) and any(True for _ in tensors_in(data, objects=False))


def _stacked(data: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data.detach().reshape(())
    return torch.stack([_stacked(each) for each in data]) if _holds_tensors(data) else torch.tensor(data)


def _cond(condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return (if_true if condition else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Sequence[Any], fixed: Sequence[Any]) -> Any:
    while goes_on(*carried, *fixed):
        carried = body(*carried, *fixed)
    return carried


def _scan(
    body: Any, state: Sequence[Any], stacked: Sequence[Tensor], additional_inputs: Sequence[Any]
) -> Any:
    rounds = []
    for rows in zip(*(each.unbind() for each in stacked), strict=True):
        results = body(*state, *rows, *additional_inputs)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    return [*state, *map(torch.stack, zip(*rounds, strict=True))]


_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda body, stacked, fixed: _scan(body, (), stacked, fixed),
}
