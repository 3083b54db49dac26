"""The arguments and results of operators. A trace lists inputs by position, and does not list outputs at all."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

from reportgen.roofline import aten, results
from reportgen.roofline.calls import Value

Results = Callable[[Mapping[str, Any]], Sequence[Value]]


class Signature(NamedTuple):
    target: str
    """The operator whose cost rule applies."""
    arguments: tuple[str, ...]
    """Names by position, as far as the rules need them. `_` is one that they must not see."""
    results: Results


def _like(*names: str) -> Results:
    return lambda args: [results.like(args[name]) for name in names]


def _product(left: str, right: str) -> Results:
    return lambda args: [results.product(args[left], args[right], args.get("out_dtype"))]


def _linear(args: Mapping[str, Any]) -> list[Value]:
    return [results.dense((*args["input"].shape[:-1], args["weight"].shape[0]), args["input"].dtype)]


def _packed_linear(args: Mapping[str, Any]) -> list[Value]:
    """The weights are tiled, so only the scales, one for each group and column, show the number of columns."""
    return [results.dense((*args["input"].shape[:-1], args["scales"].shape[1]), args["input"].dtype)]


def _linear_of_given_width(args: Mapping[str, Any]) -> list[Value]:
    return [results.dense((*args["input"].shape[:-1], args["out_features"]), args["input"].dtype)]


def _attention(args: Mapping[str, Any]) -> list[Value]:
    query = args["query"]
    return [results.dense((*query.shape[:-1], args["value"].shape[-1]), query.dtype)]


def _softmax(args: Mapping[str, Any]) -> list[Value]:
    return [results.like(args["self"], "float32" if args.get("half_to_float") else None)]


def _gradients(args: Mapping[str, Any]) -> list[Value]:
    wanted = zip(("input", "weight"), args["output_mask"], strict=False)
    return [results.like(args[name]) for name, needed in wanted if needed]


def _sized_by(name: str) -> Results:
    return lambda args: [results.dense(tuple(args[name]), args["grad_output"].dtype)]


def _rows(table: str) -> Results:
    return lambda args: [results.dense((args["indices"].elements, *args[table].shape[1:]), args[table].dtype)]


def _selected(args: Mapping[str, Any]) -> list[Value]:
    source = args["self"]
    return [
        results.dense((source.elements // source.shape[args["dim"]] * args["index"].elements,), source.dtype)
    ]


def _table(args: Mapping[str, Any]) -> list[Value]:
    gradient = args["grad_output"]
    return [results.dense((args["num_weights"], gradient.shape[-1]), gradient.dtype)]


def _resized(args: Mapping[str, Any]) -> list[Value]:
    source, sides = args["self"], args["output_size"]
    return [results.dense((*source.shape[: -len(sides)], *sides), source.dtype)]


def _joined(args: Mapping[str, Any]) -> list[Value]:
    return [results.dense((sum(prod(part.shape) for part in args["tensors"]),), args["tensors"][0].dtype)]


_CONVOLUTION = "input weight bias stride padding dilation"
_PACKED = "cum_seq_q cum_seq_k max_q max_k"
_FLASH = f"query key value {_PACKED} dropout_p is_causal"
_SCALES = "scale_a recipe_a swizzle_a scale_b recipe_b swizzle_b"
_EFFICIENT = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_BATCH_NORM = "input weight bias running_mean running_var training"
_POOL = "self kernel_size stride padding"
_QKV = _like("query", "key", "value")

# Each line: operators that share a signature, their arguments, and their results.
# `name=rule` means that an operator costs the same as the ATen operator `rule`.
_TABLE: tuple[tuple[str, str, Results], ...] = (
    ("mm bmm mv dot vdot _int_mm _grouped_mm", "self mat2", _product("self", "mat2")),
    ("addmm addmv baddbmm _addmm_activation", "self mat1 mat2", _product("mat1", "mat2")),
    ("addbmm", "self batch1 batch2", _like("self")),
    ("_scaled_mm", "self mat2 scale_a scale_b bias scale_result out_dtype", _product("self", "mat2")),
    ("_scaled_grouped_mm", "self mat2 scale_a scale_b offs bias scale_result out_dtype", _product("self", "mat2")),
    ("_scaled_mm_v2", f"self mat2 {_SCALES} bias out_dtype", _product("self", "mat2")),
    ("_scaled_grouped_mm_v2", f"self mat2 {_SCALES} offs bias out_dtype", _product("self", "mat2")),
    ("_weight_int8pack_mm _weight_int4pack_mm_for_cpu", "input weight", _linear),
    ("_weight_int4pack_mm _weight_int4pack_mm_with_scales_and_zeros", "input weight group_size scales", _packed_linear),
    ("_dyn_quant_matmul_4bit", "input weight block_size in_features out_features", _linear_of_given_width),
    ("mkldnn::_linear_pointwise=linear mkldnn_linear=linear", "input weight bias", _linear),
    ("convolution _convolution", f"{_CONVOLUTION} transposed output_padding groups", results.convolution),
    ("cudnn_convolution_relu=convolution miopen_convolution_relu=convolution", _CONVOLUTION, results.convolution),
    ("cudnn_convolution=convolution", "input weight padding stride dilation", results.convolution),
    (
        "miopen_convolution=convolution miopen_depthwise_convolution=convolution mkldnn_convolution=convolution "
        "mkldnn::_convolution_pointwise=convolution",
        "input weight bias padding stride dilation", results.convolution,
    ),
    (
        "cudnn_convolution_add_relu=convolution miopen_convolution_add_relu=convolution",
        "input weight z alpha bias stride padding dilation", results.convolution,
    ),
    (
        "_conv_depthwise2d=convolution conv_depthwise3d=convolution",
        "input weight kernel_size bias stride padding dilation", results.convolution,
    ),
    (
        "cudnn_convolution_transpose=conv_transpose2d",
        "input weight padding output_padding stride dilation groups", results.transposed_convolution,
    ),
    (
        "miopen_convolution_transpose=conv_transpose2d",
        "input weight bias padding output_padding stride dilation groups", results.transposed_convolution,
    ),
    (
        "convolution_backward",
        "grad_output input weight bias_sizes stride padding dilation transposed output_padding groups output_mask",
        _gradients,
    ),
    (
        "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu",
        "query key value dropout_p is_causal", _attention,
    ),
    (
        "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        "query key value attn_bias compute_log_sumexp dropout_p is_causal", _attention,
    ),
    ("_scaled_dot_product_fused_attention_overrideable", "query key value bias dropout_p is_causal", _attention),
    ("_cudnn_attention_forward", f"query key value bias {_PACKED} compute_log_sumexp dropout_p is_causal", _attention),
    ("_flash_attention_forward", _FLASH, _attention),
    ("_flash_attention_forward_no_dropout_inplace=_flash_attention_forward", f"out {_FLASH}", _attention),
    ("_efficient_attention_forward", f"query key value bias {_EFFICIENT} dropout_p is_causal", _attention),
    (
        "flash_attn::_flash_attn_forward=_flash_attention_forward aiter::fmha_v3_fwd=_flash_attention_forward",
        "query key value dropout_p scale is_causal", _attention,
    ),
    (
        "_scaled_dot_product_flash_attention_backward _flash_attention_backward",
        f"grad_out query key value out logsumexp {_PACKED} dropout_p is_causal", _QKV,
    ),
    (
        "_scaled_dot_product_cudnn_attention_backward _cudnn_attention_backward",
        f"grad_out query key value out logsumexp _ _ bias {_PACKED} dropout_p is_causal", _QKV,
    ),
    (
        "_scaled_dot_product_fused_attention_overrideable_backward",
        f"grad_out query key value bias _ out logsumexp {_PACKED} dropout_p is_causal", _QKV,
    ),
    (
        "_scaled_dot_product_flash_attention_for_cpu_backward "
        "flash_attn::_flash_attn_backward=_flash_attention_backward aiter::fmha_v3_bwd=_flash_attention_backward",
        "grad_out query key value out logsumexp", _QKV,
    ),
    (
        "_scaled_dot_product_efficient_attention_backward",
        "grad_out query key value bias out _ _ _ dropout_p _ is_causal", _QKV,
    ),
    (
        "_efficient_attention_backward",
        f"grad_out query key value bias out {_EFFICIENT} _ dropout_p _ _ is_causal", _QKV,
    ),
    ("lstm gru rnn_tanh rnn_relu", "input hx params", _like("input")),
    ("_cudnn_rnn miopen_rnn _cudnn_rnn_backward miopen_rnn_backward", "input weight", _like("input")),
    ("mkldnn_rnn_layer mkldnn_rnn_layer_backward", "input w_ih w_hh", _like("input")),
    ("native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit", _BATCH_NORM, _like("input")),
    ("native_group_norm", "input weight bias", _like("input")),
    ("native_layer_norm", "input normalized_shape weight bias", _like("input")),
    ("_fused_rms_norm", "input normalized_shape weight", _like("input")),
    ("_softmax _log_softmax", "self dim half_to_float", _softmax),
    ("_softmax_backward_data _log_softmax_backward_data", "grad_output output dim", _like("output")),
    (
        "native_batch_norm_backward native_layer_norm_backward native_group_norm_backward _fused_rms_norm_backward",
        "grad_out input", _like("input"),
    ),
    ("cudnn_batch_norm_backward miopen_batch_norm_backward", "input grad_output", _like("input")),
    ("_C::rms_norm=rms_norm sgl_kernel::rmsnorm=rms_norm aiter::rmsnorm=rms_norm", "out input weight", _like("out")),
    (
        "_C::fused_add_rms_norm=rms_norm sgl_kernel::fused_add_rmsnorm=rms_norm",
        "input residual weight", _like("input", "residual"),
    ),
    (
        "aiter::add_rmsnorm=rms_norm aiter::rmsnorm2d_fwd_with_add_ck=rms_norm",
        "out input residual _ weight", _like("out", "residual"),
    ),
    ("_C::silu_and_mul=glu _C::gelu_and_mul=glu sgl_kernel::silu_and_mul=glu", "out self", _like("out")),
    ("_C::static_scaled_fp8_quant=mul", "out self", _like("out")),
    ("mse_loss", "self target", _like("self")),
    ("_amp_non_finite_check_and_unscale=mul", "self", _like("self")),
    ("copy", "self src", _like("self")),
    ("fill zero normal uniform bernoulli", "self", _like("self")),
    ("native_dropout", "input", lambda args: [results.like(args["input"]), results.like(args["input"], "bool")]),
    ("cat", "tensors", _joined),
    ("flip roll", "self", _like("self")),
    ("sum mean amax amin prod nansum logsumexp any all var std argmax argmin max min", "self dim", results.reduced),
    ("linalg_vector_norm norm", "self ord dim", results.reduced),
    ("nll_loss_forward", "_ target", _like("target")),
    ("nll_loss_backward", "grad_output _ target", _like("target")),
    ("cumsum cumprod", "self", _like("self")),
    ("max_pool2d_with_indices max_pool3d_with_indices", f"{_POOL} dilation ceil_mode", results.pooled_with_indices),
    ("avg_pool2d avg_pool3d", f"{_POOL} ceil_mode", results.pooled),
    (
        "max_pool2d_with_indices_backward max_pool3d_with_indices_backward",
        f"grad_output {_POOL} dilation ceil_mode indices", _like("self"),
    ),
    ("avg_pool2d_backward avg_pool3d_backward", f"grad_output {_POOL}", _like("self")),
    ("_adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d", "self output_size", _resized),
    ("_adaptive_avg_pool2d_backward", "grad_output self", _like("self")),
    (
        "upsample_nearest2d_backward upsample_bilinear2d_backward upsample_bicubic2d_backward",
        "grad_output output_size input_size", _sized_by("input_size"),
    ),
    ("embedding", "weight indices", _rows("weight")),
    ("embedding_dense_backward", "grad_output indices num_weights", _table),
    ("index_select", "self dim index", _selected),
    ("gather", "self dim index", lambda args: [results.like(args["index"], args["self"].dtype)]),
)  # fmt: skip
_SIGNATURES = {
    name: Signature(rule or name, tuple(arguments.split()), outputs)
    for names, arguments, outputs in _TABLE
    for name, _, rule in (each.partition("=") for each in names.split())
}

_TESTS = aten.names("eq ge gt le lt ne logical_and logical_or logical_xor")
_TESTS_OF_ONE = aten.names("isnan isinf isposinf isneginf logical_not")
_TWO_OPERANDS = _TESTS | aten.names("""
    add and atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor clamp_max clamp_min
    complex copysign div floor_divide fmax fmin fmod hypot logaddexp maximum minimum mul or polar pow _prelu_kernel
    remainder sub xlogy xor
""")
_THREE_OPERANDS = aten.names("addcdiv addcmul clamp clip lerp masked_fill where mse_loss_backward")


@cache
def signature_of(operator: str) -> Signature | None:
    """For an operator as a trace names it. One that only calls other operators, such as `aten::linear`, has none."""
    name = operator.removeprefix("aten::")
    if name == operator and "::" not in name:
        return None
    in_place = "_" if name.endswith("_") else ""
    name = name.removesuffix("_")
    if known := _SIGNATURES.get(name):
        return known._replace(target=f"aten.{known.target}{in_place}")
    if aten.kind_of_name(name) != "pointwise" or name in aten.FILLS | aten.CASTS | aten.DROPOUTS:
        return None
    count = 3 if name in _THREE_OPERANDS else 2 if name in _TWO_OPERANDS or name in aten.BACKWARD else 1
    operands = ("self", "other", "third")[:count]
    if in_place:
        return Signature(f"aten.{name}_", operands, _like("self"))
    dtype = "bool" if name in _TESTS | _TESTS_OF_ONE else None
    return Signature(f"aten.{name}", operands, lambda args: [results.broadcast(list(args.values()), dtype)])
