"""The result files of pytest-benchmark and lm-evaluation-harness."""

import json
import statistics

import pytest

import reportgen
from tests.api.suites import run_pytest
from tests.metrics.reading import codes, values
from tests.support import ROOT

BENCHMARKS = {
    "test_a.py": """
def test_sum(benchmark):
    benchmark.extra_info["tokens"] = 128
    benchmark.pedantic(sum, (range(9999),), rounds=7)

def test_once(benchmark):
    benchmark.pedantic(int, rounds=1)
""",
    "test_b.py": "def test_once(benchmark):\n    benchmark.pedantic(int, rounds=1)",
}


def test_the_file_that_pytest_benchmark_writes(tmp_path):
    pytest.importorskip("pytest_benchmark")
    run_pytest(tmp_path, BENCHMARKS, "--benchmark-json=out.json", plugins=["pytest_benchmark.plugin"])
    (section,) = reportgen.quick(tmp_path).sections
    rounds = json.loads((tmp_path / "out.json").read_bytes())["benchmarks"][0]["stats"]["data"]
    times_us = [seconds * 1e6 for seconds in rounds]

    median = section.metrics["test_sum.median"]
    assert (median.unit, median.better, median.steps, median.key) == ("us", "lower", 7, True)
    assert (median.value, median.is_median) == (pytest.approx(statistics.median(times_us)), True)
    assert section.metrics["test_sum.mean"].spread == pytest.approx(statistics.stdev(times_us))
    assert section.metrics["test_sum.min"].value == pytest.approx(min(times_us))
    assert section.metrics["test_sum.extra_info.tokens"].value == 128
    assert section.metrics["test_b.py::test_once.mean"].spread is None
    assert len(section.metrics) == 3 * 3 + 1


def test_the_file_that_lm_evaluation_harness_writes():
    """From a run of the model `dummy` on two small tasks; results/README.md says how."""
    folder = ROOT / "tests" / "metrics" / "results"
    written = json.loads((folder / "lm_eval.json").read_bytes())["results"]
    (section,) = reportgen.quick(folder).sections
    assert {
        name: (metric.value, metric.spread, metric.better) for name, metric in section.metrics.items()
    } == {
        name: (written[task][f"{metric},{kind}"], written[task][f"{metric}_stderr,{kind}"], "higher")
        for name, task, metric, kind in [
            ("maths.acc", "maths", "acc", "none"),
            ("choose.acc", "choose", "acc", "none"),
            ("choose.acc_norm", "choose", "acc_norm", "none"),
            ("write.exact_match.strict-match", "write", "exact_match", "strict-match"),
        ]
    }
    assert next(iter(section.metrics)) in ("maths.acc", "write.exact_match.strict-match")


def test_older_results_and_an_unknown_standard_error(read):
    old = {
        "results": {"piqa": {"acc": 0.75, "acc_stderr": 0.01}},
        "versions": {"piqa": 0},
        "config": {"limit": 9},
    }
    report = read("r.json", json.dumps(old))
    assert (values(report), report.sections[0].metrics["piqa.acc"].spread) == ({"piqa.acc": 0.75}, 0.01)

    new = {
        "results": {"piqa": {"alias": "piqa", "acc,none": 0.5, "acc_stderr,none": "N/A"}, "all": {" ": " "}}
    }
    later = read("r.json", json.dumps(new), baseline=report)
    assert (values(later), later.sections[0].metrics["piqa.acc"].spread, codes(later)) == (
        {"piqa.acc": 0.5},
        None,
        [],
    )
    assert "limit on samples `9`, now `none`" in later.document.findings[0].message
