"""What names mean, across CUDA, ROCm, XPU, MTIA and versions of torch.

A kernel communicates if its arguments name a collective, if a collective's operator launched it, if its own
name is that of a collective, or if the config names it or its operator. Every figure uses this one rule.
"""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from reportgen.collectors.kineto.read.args import parsed
from reportgen.collectors.kineto.read.arrays import Array, pick
from reportgen.collectors.kineto.read.trace import Kind, Trace
from reportgen.core.text import matches
from reportgen.roofline import aten

step_number = re.compile(r"ProfilerStep#([0-9]{1,15})$").match
is_backward = re.compile(r"autograd::engine::evaluate_function|[\w:() ]*Backward").match
is_host_collective = re.compile(r"(gloo|mpi|ucc|oneccl_bindings_for_pytorch):").match
is_device_collective_call = re.compile(r"[nrhx]ccl:").match
is_kernel_launch = re.compile(
    r"(cuda|cu|hip)\w*(Launch\w*Kernel|GraphLaunch)|(ur|pi|piext)Enqueue\w*KernelLaunch|zeCommandListAppendLaunch"
).match
is_blocking_call = re.compile(
    r"(cuda|cu|hip)((Device|Stream|Event|Ctx|Thread)Synchronize|Memcpy(2D|[DH]to[DH]|WithStream)?|Free)(_\w+)?$"
    r"|synchronize|(ur|pi)(Events?Wait|QueueFinish)$|ze(Event|CommandList|Fence)HostSynchronize|zeCommandQueueSynchronize"
).match
is_compiled_region = re.compile(r"Torch-Compiled Region").match
is_compiling = re.compile(
    r"(dynamo|entire_(frame|backward)_compile)$"
    r"|(.*compile_inner|backward\._backward_impl|compile_fx.*) \(dynamo_timed\)$"
).match
is_mtia_copy = re.compile(r"dma").match
is_mtia_wait = re.compile(r"event_").match
# A lower-case word must begin here: `small_reduce` is no all-reduce, and `cccl` no library of collectives.
_COLLECTIVE = (
    r"(?:(?<![a-z])all|All|ALL)_?(?i:reduce|gather|to_?all|2all)|(?i:reduce_?scatter)"
    r"|(?<![a-z])(?i:(?:[nrhx]|ms|one)ccl|hcom_|(?:nv|roc)shmem)|[NRH]ccl[A-Z]"
)
_KERNEL = re.compile(
    _COLLECTIVE + r"|cross_device_reduce|quick_?reduce|userbuffers_|symmetric_memory|multimem_broadcast"
    r"|(?:deep_ep|dpsk\W*\d*ep)(?!\W*\d*layout|.*get_dispatch_layout)|Ep(?:Dispatch|Combine)|A2A(?:Dispatch|Combine)"
)
_OPERATOR = re.compile(
    r"record_param_comms$|(?:[nrhx]ccl|c10d|_?c10d_functional\w*|symm_mem|deep_ep|_C_custom_ar):"
    rf"|(?!aten::)\w+::\w*(?:{_COLLECTIVE})\w*$|Hccl[A-Z]"
)
# Inductor names a kernel after the operators around it, and a product fused with a collective computes.
_COMPUTES = re.compile(r"^triton_(?:poi|red|per|tem|for|spl)_|\bat::native::|^_ZN2at6native|(?i:gemm|matmul)")
_ONLY_COPIES = re.compile(r"copy|chunk_cat|memset")
_LOCAL_REDUCTION = re.compile(r"aten::(?:sum|mean|prod|all|any|a?max|a?min|\w*norm|\w*softmax|var|std)$")
_NO_WORK = (
    aten.VIEWS
    | aten.ALLOCATIONS
    | aten.CASTS
    | aten.RESHAPES
    | aten.DROPOUTS
    | aten.names("contiguous item _local_scalar_dense is_nonzero resize result_type set")
)


def is_collective_kernel(name: str) -> bool:
    """Template and function arguments do not count: attention kernels have an `Allreduce` among them."""
    function = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return _KERNEL.search(function) is not None and _COMPUTES.search(function) is None


def is_collective_operator(name: str) -> bool:
    return _OPERATOR.match(name) is not None and not (_COMPUTES.search(name) or _ONLY_COPIES.search(name))


def stated_names(trace: Trace, stated: Array) -> dict[int, str]:
    """The `Collective name` in each distinct entry of a `collective` column."""
    names = {each: parsed(trace.details[each], 5)[0] for each in np.unique(stated).tolist()}
    return {each: str(name) for each, name in names.items() if name}


def communicates(trace: Trace, launcher: Array, added: Sequence[str]) -> Array:
    """For each device event. `launcher` is the innermost operator or annotation that contains its launch."""
    host, work = trace.host, trace.work
    if not len(work):
        return np.zeros(0, bool)
    tests = [partial(matches, f"*{name}*") for name in added]

    def launched_by(marked: Array) -> Array:
        return pick(marked, launcher, False)

    found = trace.named(work, is_collective_kernel) & ~launched_by(trace.named(host, _LOCAL_REDUCTION.match))
    found |= launched_by(trace.named(host, is_collective_operator)) & ~trace.named(work, _COMPUTES.search)
    found |= np.isin(work.collective, list(stated_names(trace, work.collective)))
    for test in tests:
        found |= trace.named(work, test) | launched_by(trace.named(host, test))
    return np.asarray(found & (work.kind == Kind.KERNEL))


def does_cpu_work(operator: str) -> bool:
    """Whether an operator may compute something itself, unlike a view or one of autograd's wrappers."""
    namespace, separator, name = operator.partition("::")
    if namespace == "aten":
        return name.removesuffix("_") not in _NO_WORK
    return bool(separator) and namespace not in ("autograd", "torch", "c10d", "profiler", "prim")
