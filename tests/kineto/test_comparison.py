"""What explains a change of device time."""

import pytest

from reportgen.judge.parts import cause
from tests.kineto.writing import NCCL, launch, op, report_of, save, step
from tests.support import build_report

COPY = "Memcpy HtoD (Pinned -> Device)"


def run(product, product_us, copy_us, reduce_us):
    events = []
    for number in range(4):
        at = 20_000 * number
        events += [step(number, at, 50), op("aten::mm", at + 1, 9), op("aten::copy_", at + 20, 9)]
        events += launch(product, at + 2, at + 50, product_us)
        events += launch(NCCL, at + 12, at + 50 + product_us, reduce_us)
        if copy_us:
            events += launch(COPY, at + 21, at + 50 + product_us + reduce_us, copy_us, category="gpu_memcpy")
    return events


@pytest.fixture
def causes(tmp_path):
    def compare(old, new):
        baseline = report_of(save(tmp_path, old, "old.json")).save(tmp_path / "baseline.json")
        section = {"id": "k", "collector": "kineto", "path": str(save(tmp_path, new))}
        changes = build_report(section, baseline=str(baseline)).document.changes("k")
        found = {name: cause(changes, name) for name in changes.metrics}
        return {name: (each.parts[0].label, each.parts[0].delta) for name, each in found.items() if each}

    return compare


def test_a_new_kernel_is_told_by_its_operator_and_each_metric_by_its_own_parts(causes):
    found = causes(run("hgemm", 1000, 50, 200), run("sgemm", 9000, 150, 500))
    assert found["step_median_us"] == found["gpu_kernel_us"] == ("aten::mm", 8000)
    assert found["gpu_copy_us"] == (COPY, 100)
    assert found["comm_us"] == found["exposed_comm_us"] == (NCCL, 300)


def test_a_copy_can_explain_the_step_but_not_the_kernel_time(causes):
    found = causes(run("gemm", 1000, 0, 200), run("gemm", 2000, 6000, 200))
    assert found["step_median_us"] == found["gpu_copy_us"] == (COPY, 6000)
    assert found["gpu_kernel_us"] == ("gemm", 1000)


def test_the_total_kernel_time_is_a_key_metric_only_without_steps(tmp_path):
    stepped = report_of(save(tmp_path, run("gemm", 900, 0, 100), "steps.json"))
    plain = report_of(save(tmp_path, launch("gemm", 1, 9, 900), "plain.json"))
    assert [each.sections[0].metrics["gpu_kernel_us"].key for each in (stepped, plain)] == [False, True]
