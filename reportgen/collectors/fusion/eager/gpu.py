"""The kernels that a GPU runs for attention and dropout in a training step, where a CPU runs others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from reportgen.collectors.fusion.eager.recorder import Recorder
from reportgen.collectors.fusion.eager.tensors import value_of

_OPERANDS = ("query", "key", "value", "attn_bias")


@contextmanager
def gpu_kernels(recorder: Recorder) -> Iterator[None]:
    aten = torch.ops.aten
    on_cpu = aten.scaled_dot_product_attention.default.decompose

    def attention(
        query: Any, key: Any, value: Any, mask: Any = None, dropped: float = 0, *more: Any, **named: Any
    ) -> Any:
        operands = (query, key, value) if mask is None else (query, key, value, mask)
        names = ("query", "key", "value", "attn_mask")
        if not recorder.fuses_attention(dict(zip(names, map(value_of, operands), strict=False))):
            with sdpa_kernel(SDPBackend.MATH):
                return on_cpu(query, key, value, mask, dropped, *more, **named)
        if dropped:
            recorder.trace.attention_with_dropout.add(recorder.scopes.module)
        if query.shape[-1] != value.shape[-1] or (mask is not None and mask.requires_grad):
            return fused_attention(recorder, "aten._scaled_dot_product_efficient_attention", *operands)[0]
        # Dropout inside the kernel moves no bytes, and without it the CPU takes its own fused kernel.
        return on_cpu(query, key, value, mask, 0.0, *more, **named)

    def dropout(tensor: torch.Tensor, share: float, train: bool) -> Any:
        if train and 0 < share < 1:
            return torch.native_dropout(tensor, share, train)[0]
        return aten.dropout.default.decompose(tensor, share, train)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("scaled_dot_product_attention", attention, "AutogradCPU")
        library.impl("dropout", dropout, "AutogradCPU")
        yield


def fused_attention(
    recorder: Recorder, target: str, *operands: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and each row's sum of scores, from the query, key and value, and perhaps a bias."""
    return _FusedAttention.apply(recorder, target, *operands)  # type: ignore[no-untyped-call, no-any-return]


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorder: Recorder, target: str, *operands: torch.Tensor) -> Any:
        query, _, value, *_ = operands

        def allocate() -> tuple[torch.Tensor, torch.Tensor]:
            rows = query.shape[:-1]
            # The heads lie in memory as the query's do, which saves a copy in most models.
            order = sorted(range(3), key=lambda axis: -query.stride()[axis])
            output = torch.empty_permuted((*rows, value.shape[-1]), (*order, 3), dtype=query.dtype)
            return output, torch.empty(rows, dtype=torch.float32)

        results = recorder.one_kernel(target, dict(zip(_OPERANDS, operands, strict=False)), allocate)
        ctx.recorder, ctx.target = recorder, target
        ctx.save_for_backward(*operands, *results)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        *operands, output, totals = ctx.saved_tensors
        given = next(each for each in gradients if each is not None)
        args = {
            "grad_out": given,
            **dict(zip(_OPERANDS, operands, strict=False)),
            "out": output,
            "logsumexp": totals,
        }

        def allocate() -> list[torch.Tensor | None]:
            # The kernel always writes the gradients of query, key and value, and that of a bias for every score.
            query, key, value, *bias = operands
            scores = (*query.shape[:-1], key.shape[-2])
            of_bias = [each.new_empty(scores) if each.requires_grad else None for each in bias]
            return [*map(torch.empty_like, (query, key, value)), *of_bias]

        return None, None, *ctx.recorder.one_kernel(f"{ctx.target}_backward", args, allocate)
