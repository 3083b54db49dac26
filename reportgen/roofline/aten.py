"""What kind of work each ATen operator is. Modules, functions and methods all arrive here as these."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from reportgen.roofline.calls import Call, Constant, Kind, Value, values_in


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VIEWS = names("""
    _conj _neg_view _reshape_alias _unsafe_view adjoint alias as_strided atleast_1d atleast_2d atleast_3d
    broadcast_tensors broadcast_to chunk conj detach diagonal dsplit expand expand_as hsplit imag lift_fresh
    lift_fresh_copy linalg_diagonal mH mT matrix_H meshgrid moveaxis movedim narrow numpy_T permute pin_memory
    positive real requires_grad resolve_conj resolve_neg select slice split split_with_sizes squeeze swapaxes
    swapdims t tensor_split transpose unbind unflatten unfold unsafe_chunk unsafe_split unsafe_split_with_sizes
    unsqueeze view view_as view_as_complex view_as_real vsplit _indices _values indices values crow_indices
    col_indices ccol_indices row_indices _coalesced
""")
RESHAPES = names("reshape reshape_as flatten ravel")
CASTS = names("to _to_copy type_as")
DROPOUTS = names("dropout native_dropout feature_dropout alpha_dropout feature_alpha_dropout")
ALLOCATIONS = names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
FILLS = names("""
    arange eye fill full full_like linspace logspace new_full new_ones new_zeros normal ones ones_like rand
    rand_like randint randint_like randn randn_like scalar_tensor uniform zero zeros zeros_like exponential random
""")
_POINTWISE = names("""
    abs absolute acos acosh add addcdiv addcmul and angle arccos arcsin arctan arctan2 asin asinh atan atan2
    atanh bernoulli bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil
    celu clamp clamp_max clamp_min clip complex conj_physical copysign cos cosh deg2rad digamma div divide elu eq
    erf erfc erfinv exp exp2 expm1 fake_quantize_per_channel_affine fake_quantize_per_tensor_affine float_power
    floor floor_divide fmax fmin fmod frac ge gelu glu greater greater_equal gt hardshrink hardsigmoid hardswish
    hardtanh heaviside hypot isclose isfinite isinf isnan isneginf isposinf ldexp le leaky_relu lerp less
    less_equal lgamma log log10 log1p log2 log_sigmoid logaddexp logical_and logical_not logical_or logical_xor
    logit lshift lt masked_fill maximum minimum mish mul multiply nan_to_num ne neg negative not_equal one_hot or
    polar pow prelu _prelu_kernel rad2deg reciprocal relu relu6 remainder round rrelu rshift rsqrt rsub selu sgn
    sigmoid sign signbit silu sin sinc sinh softplus softshrink special_erf special_erfc special_expit
    special_ndtr sqrt square sub subtract tan tanh threshold tril triu true_divide trunc where xlogy xor
    bucketize isin log_sigmoid_forward searchsorted
""")
_BY_KIND: dict[Kind, frozenset[str]] = {
    "convolution": names("""
        _convolution convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    """),
    "matmul": names("""
        _addmm_activation _grouped_mm _int_mm _scaled_grouped_mm _scaled_mm addbmm addmm addmv baddbmm bilinear bmm
        dot einsum ger inner linalg_matmul linear matmul mm mv outer tensordot vdot _scaled_mm_v2
        _scaled_grouped_mm_v2 transformers.grouped_mm_fallback _dyn_quant_matmul_4bit _weight_int8pack_mm
        _weight_int4pack_mm _weight_int4pack_mm_for_cpu _weight_int4pack_mm_with_scales_and_zeros
        _sparse_addmm _sparse_mm chain_matmul linalg_matrix_power linalg_multi_dot matrix_power
    """),
    "attention": names("""
        scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_cudnn_attention
        _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
        _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_fused_attention_overrideable
        _cudnn_attention_forward _efficient_attention_forward _flash_attention_forward higher_order.flex_attention
    """),
    "recurrent": names("""
        _cudnn_rnn gru gru_cell lstm lstm_cell miopen_rnn mkldnn_rnn_layer rnn_relu rnn_relu_cell rnn_tanh
        rnn_tanh_cell
    """),
    "batch_norm": names("""
        batch_norm native_batch_norm cudnn_batch_norm _batch_norm_no_update _native_batch_norm_legit
        _native_batch_norm_legit_no_training _native_batch_norm_legit_functional miopen_batch_norm
    """),
    "normalisation": names("""
        _fused_rms_norm _log_softmax _safe_softmax _softmax _weight_norm group_norm instance_norm layer_norm
        log_softmax native_group_norm native_layer_norm rms_norm softmax _weight_norm_interface
        _sparse_softmax _sparse_log_softmax
    """),
    "pointwise": _POINTWISE | FILLS | DROPOUTS | CASTS,
    "reduction": names("""
        all amax amin aminmax any argmax argmin cosine_similarity count_nonzero cummax cummin cumprod cumsum diff
        linalg_norm linalg_vector_norm logsumexp max mean min nanmean nansum norm prod std std_mean sum var
        var_mean cross_entropy_loss l1_loss mse_loss nll_loss nll_loss_nd nll_loss_forward nll_loss2d_forward
        _is_all_true _is_any_true argwhere bincount histc nonzero nonzero_numpy binary_cross_entropy huber_loss
        binary_cross_entropy_with_logits kl_div smooth_l1_loss cosine_embedding_loss dist hinge_embedding_loss
        linalg_matrix_norm margin_ranking_loss pairwise_distance poisson_nll_loss triplet_margin_loss
        _ctc_loss ctc_loss _sparse_sum
    """),
    "copy": RESHAPES
    | names("""
        cat channel_shuffle clone col2im concat concatenate constant_pad_nd contiguous copy diag_embed flip hstack
        im2col pad pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat
        repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll rot90 stack tile vstack
        _coalesce coalesce _to_dense to_dense _to_sparse to_sparse _to_sparse_csr to_sparse_csr sparse_mask
        sparse_coo_tensor _sparse_coo_tensor_unsafe _sparse_coo_tensor_with_dims_and_tensors
        _pack_padded_sequence _pad_packed_sequence
    """),
    "pooling": frozenset(
        f"{name}{dimensions}d{suffix}"
        for name in ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "_adaptive_avg_pool")
        for dimensions in (1, 2, 3)
        for suffix in ("", "_with_indices")
    ),
    "resampling": names("""
        _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
        _upsample_nearest_exact3d grid_sampler grid_sampler_2d grid_sampler_3d upsample_bicubic2d
        upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
        upsample_trilinear3d
    """),
    "gather": names("""
        _embedding_bag _unsafe_index embedding embedding_bag gather index index_select masked_select take
        take_along_dim
    """),
    "scatter": names("""
        index_add index_copy index_fill index_put masked_scatter scatter scatter_add scatter_reduce select_scatter
        slice_scatter _index_put_impl _unsafe_index_put
    """),
    "sort": names("_unique2 argsort kthvalue median multinomial sort topk unique_consecutive"),
}
_BACKWARD: dict[Kind, frozenset[str]] = {
    "convolution": names("convolution_backward"),
    "attention": frozenset(f"{name.removesuffix('_forward')}_backward" for name in _BY_KIND["attention"]),
    "recurrent": names("mkldnn_rnn_layer_backward _cudnn_rnn_backward miopen_rnn_backward"),
    "normalisation": names("""
        _fused_rms_norm_backward _log_softmax_backward_data _softmax_backward_data batch_norm_backward
        cudnn_batch_norm_backward miopen_batch_norm_backward native_batch_norm_backward native_group_norm_backward
        native_layer_norm_backward _weight_norm_interface_backward _sparse_softmax_backward_data
    """),
    "pointwise": frozenset(
        f"{name}_backward"
        for name in _POINTWISE
        | names("binary_cross_entropy huber_loss mse_loss native_dropout smooth_l1_loss")
    ),
    "copy": frozenset(
        f"{name}_backward" for name in _BY_KIND["copy"] | names("diagonal select slice unfold")
    ),
    "pooling": frozenset(f"{name}_backward" for name in _BY_KIND["pooling"]),
    "resampling": frozenset(f"{name}_backward" for name in _BY_KIND["resampling"]),
    "scatter": names("""
        _embedding_bag_backward _embedding_bag_dense_backward embedding_backward embedding_dense_backward
        index_select_backward nll_loss2d_backward nll_loss_backward _ctc_loss_backward
    """),
}
BACKWARD = frozenset[str]().union(*_BACKWARD.values())
_KINDS = {name: kind for table in (_BY_KIND, _BACKWARD) for kind, group in table.items() for name in group}
_WIDEST_FLASH_HEAD = 256

_KIND_LABELS: dict[Kind, str] = {"attention": "Attention", "batch_norm": "BN", "resampling": "Resample"}
_SAME_AS = {
    "addmm": "linear",
    "_weight_int8pack_mm": "int8_linear",
    "_weight_int4pack_mm": "int4_linear",
    "_weight_int4pack_mm_for_cpu": "int4_linear",
    "bmm": "matmul",
    "mm": "matmul",
    "clip": "clamp",
    "divide": "div",
    "true_divide": "div",
    "multiply": "mul",
    "subtract": "sub",
    "rsub": "sub",
    "concat": "cat",
    "concatenate": "cat",
    "constant_pad_nd": "pad",
    "native_layer_norm": "layer_norm",
    "native_group_norm": "group_norm",
    "_fused_rms_norm": "rms_norm",
    "_safe_softmax": "softmax",
    "native_dropout": "dropout",
} | dict.fromkeys(CASTS, "cast") | dict.fromkeys(RESHAPES | {"clone", "contiguous"}, "copy")  # fmt: skip
_SPELLINGS = {
    word.lower(): word
    for word in names("ReLU ReLU6 PReLU GELU SiLU ELU SELU CELU GLU MatMul LSTM GRU RNN RMS TopK")
}


@cache
def split_target(target: str) -> tuple[str, bool]:
    """The operator's name and whether it works in place. Outside ATen the name keeps its namespace."""
    namespace, _, rest = target.partition(".")
    name = rest.partition(".")[0]
    if namespace != "aten":
        return f"{namespace}.{name}", False
    if name.startswith("__"):
        name = name.strip("_")
        return (name[1:], True) if name[1:] in _POINTWISE and name.startswith("i") else (name, False)
    return name.removesuffix("_"), name.endswith("_")


def kind_of_name(name: str) -> Kind:
    """For a name as `split_target` gives it."""
    return _KINDS.get(name, "unknown")


def kind_of(call: Call) -> Kind:
    name, _ = split_target(call.target)
    if not all(value.sized for value in (*call.inputs, *call.outputs)):
        return "unknown"
    if call.declared or not call.outputs:
        return call.declared.kind if call.declared else "unknown"
    if name in ("max", "min") and "other" in call.args:
        return "pointwise"
    kind = _KINDS.get(name, "unknown")
    # Without running statistics a batch norm reduces over the batch, as other normalisations do.
    return "normalisation" if kind == "batch_norm" and call.args.get("training") else kind


def works_without_result(target: str, args: Mapping[str, object]) -> bool:
    """Whether a call that returns no tensor may still compute, as a custom kernel that writes in place does."""
    namespace, _, name = target.partition(".")
    has_tensors = any(values_in(tuple(args.values())))
    return has_tensors and (namespace not in ("aten", "prim") or name.startswith("_foreach"))


def is_known(target: str) -> bool:
    name, _ = split_target(target)
    return name in _KINDS or name in VIEWS or name in ALLOCATIONS


def label_of(call: Call) -> str:
    name, _ = split_target(call.target)
    kind = _KINDS.get(name, "unknown")
    if name in BACKWARD:
        return _label(call, name.partition("_backward")[0], kind) + "Backward"
    return _label(call, name, kind)


def _label(call: Call, name: str, kind: Kind) -> str:
    if kind == "convolution":
        return "ConvT" if is_transposed(call) else "Conv"
    if kind == "pooling":
        return "MaxPool" if "max" in name else "AvgPool"
    if name == "hardtanh" and (call.args.get("min_val"), call.args.get("max_val")) == (0, 6):
        return "ReLU6"
    words = _SAME_AS.get(name, name).rpartition(".")[2].split("_")
    return _KIND_LABELS.get(kind) or "".join(_SPELLINGS.get(word, word.capitalize()) for word in words)


def is_fused_on_a_gpu(attention: Mapping[str, Any]) -> bool:
    """Whether flash or memory-efficient attention takes these arguments of `scaled_dot_product_attention`.

    Otherwise it runs as products and a softmax. The conditions are those of ATen's `sdp_utils`.
    """
    operands = query, key, value = [attention[name] for name in ("query", "key", "value")]
    mask = attention.get("attn_mask")
    if any(len(each.shape) != 4 or each.shape[0] != query.shape[0] for each in operands):
        return False
    if query.item_bytes > 4 or any(each.strides[-1:] != (1,) for each in (*operands, mask) if each):
        return False
    width = query.shape[-1]
    is_flash = query.item_bytes == 2 and not mask and width == value.shape[-1] <= _WIDEST_FLASH_HEAD
    is_aligned = all(each.shape[-1] * each.item_bytes % 16 == 0 for each in operands)
    return is_flash or (is_aligned and query.shape[1] == key.shape[1])


def is_transposed(convolution: Call) -> bool:
    return "transpose" in convolution.target or bool(convolution.args.get("transposed"))


def is_view(call: Call) -> bool:
    """Whether the outputs are the input's own memory, so that nothing moves."""
    name, _ = split_target(call.target)
    if not call.inputs or not call.outputs:
        return False
    source, result = call.inputs[0], call.outputs[0]
    if name in DROPOUTS:
        return call.args.get("train") is False or call.args.get("p") == 0
    if name in RESHAPES:
        return _can_view(source, result.shape)
    if name in CASTS or name == "contiguous":
        laid_out = name == "contiguous" or call.args.get("memory_format") not in (
            None,
            Constant("preserve_format"),
        )
        moved = laid_out and source.layout != result.layout
        return source.dtype == result.dtype and not moved and not call.args.get("copy")
    return name in VIEWS


def _can_view(value: Value, shape: tuple[int, ...]) -> bool:
    """A reshape copies when one of its dimensions would span a gap in memory."""
    if not value.elements:
        return True
    gaps, elements, next_stride = set(), 1, None
    for size, stride in reversed(value.layout):
        if next_stride not in (None, stride):
            gaps.add(elements)
        elements, next_stride = elements * size, size * stride
    elements = 1
    for size in reversed(shape):
        elements *= size
        gaps.discard(elements)
    return not gaps


def overwritten_by(call: Call) -> Value | None:
    """The tensor that an in-place or `out=` call writes to. In a backward call, `out` is the forward result."""
    name, in_place = split_target(call.target)
    target = call.inputs[0] if in_place else None if name in BACKWARD else call.args.get("out")
    return target if isinstance(target, Value) else None


def is_creation(call: Call) -> bool:
    """Whether it takes no more than a shape from its arguments."""
    name, _ = split_target(call.target)
    return name in FILLS or name in ALLOCATIONS
