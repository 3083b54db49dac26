"""The kind of work that an operator or a kernel does, from its name alone. It needs no shapes."""

import re

from reportgen.roofline import aten
from reportgen.roofline.calls import Family, Kind
from reportgen.roofline.signatures import signature_of

_OF_KIND: dict[Kind, Family] = {
    "matmul": "product",
    "recurrent": "product",
    "attention": "attention",
    "convolution": "convolution",
    "batch_norm": "normalisation",
    "normalisation": "normalisation",
    "pointwise": "elementwise",
    "resampling": "elementwise",
    "reduction": "reduction",
    "pooling": "reduction",
    "sort": "reduction",
    "copy": "copy",
    "gather": "copy",
    "scatter": "copy",
}
# An Inductor kernel lists the operators that it came from, so only its prefix tells what it is.
_INDUCTOR: tuple[tuple[str, Family], ...] = (
    (r"triton_tem_.*(attention|flex)", "attention"),
    (r"triton_tem_.*convolution", "convolution"),
    (r"triton_(tem_|mm|bmm)", "product"),
    (r"triton_(red|per)_.*(norm|softmax|rsqrt)", "normalisation"),
    (r"triton_(red|per)_", "reduction"),
    (r"triton_(poi|for)_", "elementwise"),
)
# The first that matches wins: an attention kernel may have `gemm` in its name, and so may a convolution's.
_WORDS: tuple[tuple[str, Family], ...] = (
    (r"and_cache|concat_and_cache|store_(kv)?cache|kv_cache_update|nchwtonhwc|nhwctonchw|transpose", "copy"),
    (r"attention|attn|fmha|flash_?(fwd|bwd)|flash::|sdpa|(?<![a-z])(mha|mla)_"
        r"|prefillwith|decodewith|^reduce_segments", "attention"),
    (r"conv(?!er)|fprop|dgrad|wgrad|winograd|igemm|implicit_gemm|^miopensp3", "convolution"),
    (r"gemm|gemv|matmul|^cijk_|^nvjet|^bmm_|cublas|splitk|marlin|machete"
        r"|scaled_mm|fused_moe_kernel|fused_experts|rocm_aiter_fused_moe|^fused_moe_$|fmoe|^linear$", "product"),
    (r"(layer|rms|batch|group|instance)_?norm|softmax|cudnn::bn_", "normalisation"),
    (r"catarray|direct_copy|copy_kernel|gather|scatter|index"
        r"|embedding_?(bag|codegen|backward|forward)|permute|memcpy|memset", "copy"),
    (r"reduce|topk|sort|scan|pool(?!ed)|argmax|(?<![a-z])sum", "reduction"),
    (r"elementwise|multi_tensor_apply|rotary|rope|silu|gelu|relu|act_and_mul|quant|dropout|adam|sgd", "elementwise"),
)  # fmt: skip
_PATTERNS = [(re.compile(pattern), family) for pattern, family in (*_INDUCTOR, *_WORDS)]


def family_of_operator(operator: str) -> Family | None:
    """None where the name says nothing, as for a custom operator that wraps kernels of several kinds."""
    if operator.startswith("aten::"):
        signature = signature_of(operator)
        target = signature.target if signature else operator.replace("::", ".").replace("_foreach_", "")
        if family := _OF_KIND.get(aten.kind_of_name(aten.split_target(target)[0])):
            return family
    return _by_words(operator.rpartition("::")[2])


def family_of_kernel(kernel: str) -> Family:
    # Template arguments and parameters name helpers of any kind, so the function's own name goes first.
    function = re.split(r"[<(]", kernel.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    if "direct_copy_kernel" in kernel or "_copy_kernel_cuda" in kernel:
        return "copy"
    return _by_words(function) or _by_words(kernel[:400]) or "other"


def _by_words(name: str) -> Family | None:
    name = name.lower()
    return next((family for pattern, family in _PATTERNS if pattern.search(name)), None)
