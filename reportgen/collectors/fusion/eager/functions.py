"""Runs what never reaches the recorder as an ATen call: operators that take functions, and conversions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reportgen.collectors.fusion.eager.gpu import fused_attention
from reportgen.collectors.fusion.eager.recorder import Recorder
from reportgen.collectors.fusion.eager.steering import Intercepting
from reportgen.collectors.fusion.eager.tensors import tensors_in

_FROM_LISTS: dict[Any, int] = {torch.tensor: 0, torch.as_tensor: 0, torch.asarray: 0, Tensor.new_tensor: 1}
"""They copy numbers out of real memory. Each has the position of the list among its arguments."""
_TO_NUMBERS: dict[Any, type] = {Tensor.__index__: int, Tensor.__int__: int, Tensor.__float__: float}


def outside_aten(recorder: Recorder) -> Intercepting:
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
