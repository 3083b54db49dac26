"""Steers torch and Hugging Face to the kernels of a real run, where fake tensors would lead them elsewhere."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.attention import flex_attention
from torch.overrides import TorchFunctionMode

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
