"""The cost rules against torch's own list of operators, so that a new product cannot go unnoticed."""

import re

import pytest

from reportgen.roofline.recorded import may_multiply_add
from reportgen.roofline.signatures import signature_of

torch = pytest.importorskip("torch")

MULTIPLIES = r"mm(_|$)|matmul|attention|conv(?!er)|(^|_)linear|gemm|mv_?$|dot|rnn|lstm|gru|transformer"
NEEDS_NO_RULE = {
    "no multiply-adds of a product": r"upsample|reorder|flatten_weight|_search$|_thnn_fused_|linear_combination",
    "the work depends on the zeros, which a trace does not show": r"sparse|spmm|sspaddmm",
    "`convolution` or its backward calls it, and has the cost": r"slow_conv|nnpack|convolution.*overrideable",
    "it calls products that have a rule": r"^linear$|multi_head_attention|encoder_layer_fwd|conv_tbc|^quantized_",
    "only on a device that Kineto does not trace": r"mps|^(linear|matmul)_backward$",
    "no public function calls it": r"^_triton_|_mixed_dtypes_linear|mkldnn_linear_backward|^_foreach_mm$",
}
SAME_ARGUMENT = {
    "cum_seq_q",
    "cum_seq_k",
    "max_q",
    "max_k",
    "query",
    "key",
    "value",
    "dropout_p",
    "is_causal",
    "out_dtype",
}


def operators():
    """Those with a kernel of their own. A composite one only calls others."""
    return {
        name.partition(".")[0].removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    }


def test_every_operator_that_multiplies_has_a_rule_or_a_reason():
    named = {name for name in operators() if re.search(MULTIPLIES, name)}
    excused = {name for name in named if re.search("|".join(NEEDS_NO_RULE.values()), name)}
    assert len(named - excused) > 40
    assert [name for name in sorted(named - excused) if not may_multiply_add(f"aten::{name}")] == []


def test_arguments_are_read_at_the_places_that_torch_gives_them():
    wrong = []
    for name in sorted(operators()):
        if may_multiply_add(f"aten::{name}"):
            real = [each.name for each in getattr(torch.ops.aten, name).default._schema.arguments]
            ours = signature_of(f"aten::{name}").arguments
            wrong += [
                (name, each)
                for each in SAME_ARGUMENT.intersection(ours, real)
                if ours.index(each) != real.index(each)
            ]
    assert wrong == []
