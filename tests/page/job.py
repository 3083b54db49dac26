"""A job of two ranks whose host runs a step ahead of its device, with a kernel of every awkward kind."""

from msgspec.structs import replace

import reportgen
from reportgen.model import Finding
from tests.kineto.writing import frame, inputs, launch, op, report_of, save_ranks, step

STEP_US = 10_000
LAG_US = 9_000
GEMM = "void at::native::gemm<" + ", ".join(f"Tile{n}" for n in range(60)) + ">(Params)"
HUGE = "void cutlass::Kernel<" + ", ".join(f"Shape{n}" for n in range(200)) + ">(Params)"
SMALL_KERNELS = 200
FINDINGS = (
    Finding(
        "warning",
        "kineto.host_bound",
        "needle",
        "The needle takes 3 µs in step 2.",
        evidence="timeline",
        about=("needle_kernel",),
        figure="3 µs",
    ),
    Finding(
        "warning",
        "kineto.fp32_matmul",
        "small",
        "A small kernel takes 170 ns a step too many.",
        evidence="kernel-table",
        about=("small_120",),
        figure="170 ns a step",
    ),
)


def _step(number):
    at = number * STEP_US
    device = at + LAG_US
    return [
        step(number, at, STEP_US),
        frame("train.py(12): main", at + 10, 9000),
        frame("nn.Module: Linear_0", at + 20, 3000),
        op("aten::linear", at + 100, 2800, args=inputs([32, 64], [10, 64])),
        op("aten::addmm", at + 200, 2500, args=inputs([10], [32, 64], [64, 10])),
        launch(GEMM, at + 300, device, 3000),
        op("aten::add", at + 4000, 200),
        launch("elementwise", at + 4010, device + 3100, 300),
        op("aten::mul", at + 4300, 200),
        launch("elementwise", at + 4310, device + 3500, 100),
        launch(HUGE, at + 4600, device + 3700, 400),
        launch("needle_kernel", at + 4700, device + 4200, 3) if number == 2 else [],
        [
            launch(f"small_{n}", at + 5000 + 4 * n, device + 4300 + 23 * n, 1 + n / 10)
            for n in range(SMALL_KERNELS)
        ],
    ]


def job_report(folder):
    """Its findings are set here, so that the page's tests do not depend on the diagnoses."""
    document = report_of(save_ranks(folder, [[_step(number) for number in (1, 2, 3)]] * 2)).document
    section = replace(document.sections[0], findings=FINDINGS, opportunities=())
    return reportgen.Report(replace(document, sections=(section,)))
