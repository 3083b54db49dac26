"""What to tell a reader wherever a model's captured graph may differ from a real run."""

from typing import NamedTuple

from reportgen.model import Severity


class Difference(NamedTuple):
    text: str
    advice: str = ""
    severity: Severity | None = None
    """Of its finding. Without one, it is only listed in the section."""


DIFFERENCES: dict[str, Difference] = {
    "autocast": Difference(
        "Autocast ran on a fake CPU with CUDA's rules for which operators use float32. A rare operator may get "
        "another dtype on a GPU."
    ),
    "autocast_lost": Difference(
        "An `autocast` that was made before the capture is switched off. torch does that on a machine without a "
        "GPU, so work that runs in 16 bits may be counted in float32.",
        "Give the dtype with the option `autocast`, or name the model in a config.",
        "info",
    ),
    "cpu_dropout": Difference(
        "Dropout ran as it does on a CPU, with a mask of floats, and attention with dropout stored its scores. "
        "A GPU needs fewer kernels and less memory for both.",
        "Name your GPU with `hardware`, and the capture follows its kernels.",
        "info",
    ),
    "unfused_attention": Difference(
        "Attention ran as separate matmuls and a softmax, because the CPU's fused kernel does not take these "
        "arguments. A GPU may run one kernel and never store the scores."
    ),
    "math_attention": Difference(
        "Attention stores all its scores and runs as separate matmuls, because no fused GPU kernel is enabled that "
        "takes its arguments.",
        "Pass four dimensions and a contiguous mask. With grouped heads, use 16 bits and no mask.",
        "info",
    ),
    "unrolled_recurrence": Difference(
        "Recurrent layers ran step by step. cuDNN and oneDNN do the same arithmetic in fewer kernels."
    ),
    "flex_attention": Difference(
        "Flex attention counts as the one kernel that `torch.compile` makes of it, at full size under any block "
        "mask. Without `torch.compile` it stores all scores."
    ),
    "grouped_experts": Difference(
        "Each row of a grouped matmul is taken to reach another expert, until all are reached. A router that "
        "favours some experts reads fewer weights."
    ),
    "packed_weights": Difference(
        "Some weights are tensor subclasses, such as torchao's packed weights or sharded ones. They count at their "
        "stored size, but their matmuls count as plain ones, without the work of unpacking them."
    ),
    # Only in reports of version 0.1.
    "tensor_subclass": Difference(
        "Some weights are tensor subclasses, such as torchao's packed weights or sharded ones. They count as "
        "plain tensors of their full size, so traffic and memory may be too high.",
        "Read the totals as those of the model before it was packed or sharded.",
        "warning",
    ),
    "exported": Difference(
        "The graph comes from `torch.export`. A library may take other paths there than in eager mode: Hugging "
        "Face builds attention masks and copies keys and values for each head."
    ),
}
