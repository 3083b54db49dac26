"""Predicted against measured gain, on pairs of runs with a fault and with that fault fixed.

    python -m benchmarks.predictions            records the pairs on the CPU; needs torch and a C++ compiler
    python -m benchmarks.predictions --gpu      uses the pairs in this repository that were recorded on an H200

A gain is the share of the faulty step that the fix saves. The prediction sees only the faulty run. On the CPU the
two runs take turns many times, and the gain is measured in CPU time. Other load still distorts the trace, and with
it the prediction, so use a quiet machine.
"""

import argparse
import ctypes
import platform
import statistics
import tempfile
import time
from pathlib import Path

from reportgen.collector import Job
from reportgen.collectors.kineto.job import collect
from reportgen.collectors.kineto.options import KinetoOptions

ROOT = Path(__file__).parent.parent
RECORDED, EXAMPLES = ROOT / "tests/kineto/traces", ROOT / "configs/inputs/kineto"
GPU_PAIRS = {
    "slow loader": (RECORDED / "input_stall", RECORDED / "healthy", ["input_stall"]),
    "item() after each product": (RECORDED / "sync", RECORDED / "healthy", ["host_sync"]),
    "300 tiny kernels": (RECORDED / "tiny_kernels", RECORDED / "healthy", ["launch_bound"]),
    "pageable batch": (RECORDED / "pageable", RECORDED / "healthy", ["pageable_copy"]),
    "float32 and a slow loader, in one training step": (
        EXAMPLES / "train_slow",
        EXAMPLES / "train",
        ["fp32_matmul", "input_stall", "pageable_copy"],
    ),
}


def outlook_of(path):
    return collect(KinetoOptions(path=(path.name,)), Job(path.parent, [path])).facts.efficiency.outlook


def predicted_gain(outlook, fixes):
    gains = [gain for gain in outlook.gains if gain.fix in fixes]
    if not gains:
        return 0
    return outlook.percent(gains[0].alone_us if len(fixes) == 1 else gains[-1].together_us)


def gpu_pairs():
    for name, (faulty, fixed, fixes) in GPU_PAIRS.items():
        before, after = (outlook_of(path.with_suffix(".json.gz")) for path in (faulty, fixed))
        yield name, predicted_gain(before, fixes), before.percent(after.step_us)


def cpu_steps():
    """For each pair: its name, its fix, and a function that makes the faulty and the fixed step."""
    import torch
    from torch.nn import functional
    from torch.nn.attention import SDPBackend, sdpa_kernel

    rows, weight = torch.randn(4096, 256), torch.randn(256, 256) / 16
    query, key, value = torch.randn(3, 1, 8, 1024, 32)

    def loader():
        def step(decodes):
            with torch.profiler.record_function("load_batch"):
                sum(range(600_000 if decodes else 0))
            return rows @ weight @ weight

        return lambda: step(True), lambda: step(False)

    def gelu():
        def by_hand():
            x = rows @ weight
            return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x.pow(3))))

        return by_hand, torch.compile(by_hand)

    def block():
        scale = torch.randn(256)

        def step():
            x = rows * torch.rsqrt(rows.pow(2).mean(-1, keepdim=True) + 1e-6) * scale
            return functional.silu(x @ weight) * rows + rows

        return step, torch.compile(step)

    def mish():
        def step():
            x = rows @ weight
            return x * (1 + x.exp()).log().tanh()

        return step, torch.compile(step)

    def layer_norm():
        def step():
            x = rows @ weight + rows
            centred = x - x.mean(-1, keepdim=True)
            return centred / (centred.square().mean(-1, keepdim=True) + 1e-6).sqrt() * weight[0] + weight[1]

        return step, torch.compile(step)

    def fused_attention():
        return functional.scaled_dot_product_attention(query, key, value)

    def attention():
        return lambda: (query @ key.mT / 32**0.5).softmax(-1) @ value, fused_attention

    def math_path():
        def step():
            with sdpa_kernel(SDPBackend.MATH):
                return fused_attention()

        return step, fused_attention

    def casts():
        return lambda: (rows.double().float() @ weight).double().float(), lambda: rows @ weight

    def layout():
        turned = rows.T.contiguous()
        return lambda: turned.T.contiguous() @ weight, lambda: turned.T @ weight

    def optimizer():
        def make(fused):
            parameters = [torch.nn.Parameter(torch.randn(192, 192)) for _ in range(60)]
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            adam = torch.optim.AdamW(parameters, **({"fused": True} if fused else {"foreach": False}))
            return lambda: (rows @ weight, adam.step())

        return make(False), make(True)

    return [
        ("slow loader", "input_stall", loader),
        ("GELU written out", "unfused_operators", gelu),
        ("RMSNorm and a gate written out", "unfused_operators", block),
        ("Mish written out", "unfused_operators", mish),
        ("a residual and LayerNorm written out", "unfused_operators", layer_norm),
        ("attention written out", "unfused_attention", attention),
        ("attention on the math path", "unfused_attention", math_path),
        ("needless casts", "casts_and_copies", casts),
        ("needless contiguous()", "casts_and_copies", layout),
        ("AdamW tensor by tensor", "per_tensor_optimizer", optimizer),
    ]


def profiled(step, path, steps=5):
    """The CPU time of a step under the profiler."""
    import torch

    times, plan = [], torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=plan) as profiler:
        for _ in range(steps + 1):
            start = time.process_time()
            step()
            times.append(time.process_time() - start)
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return statistics.median(times[1:])


def keep_freed_memory():
    """As a GPU's allocator does. Otherwise page faults take a large share of a step, which changes from run to run."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def cpu_pairs(rounds, only):
    import torch

    keep_freed_memory()
    torch.set_num_threads(1)
    for name, fix, make in cpu_steps():
        if only not in name:
            continue
        faulty, fixed = make()
        faulty(), fixed()
        measured, predicted = [], []
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "trace.json"
            for _ in range(rounds):
                after = profiled(fixed, path)
                measured.append(100 * (1 - after / profiled(faulty, path)))
                predicted.append(predicted_gain(outlook_of(path), [fix]))
        yield name, statistics.median(predicted), statistics.median(measured)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--only", default="", help="a part of the name of the CPU pairs to run")
    arguments = parser.parse_args()
    print("| fault | predicted gain | measured gain | error |\n|---|---|---|---|")
    for name, predicted, measured in (
        gpu_pairs() if arguments.gpu else cpu_pairs(arguments.rounds, arguments.only)
    ):
        print(
            f"| {name} | {predicted:.1f}% | {measured:.1f}% | {100 * (predicted / measured - 1):+.0f}% |",
            flush=True,
        )


if __name__ == "__main__":
    main()
