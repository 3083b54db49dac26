"""Metrics that the input names get budgets, comparisons and curves like any other."""

import json
import math

import pytest

import reportgen
from reportgen import ConfigError
from tests.support import HOSTILE, build_report, check_page, run_cli

RESULTS = '{"mmlu": {"acc": 0.7}, "latency": 0.75, "speed": 900, "loss": NaN}'
RULES = [{"name": "latency", "unit": "s"}, {"name": "speed", "unit": "tokens/s"}]


@pytest.mark.parametrize(
    ("budget", "status", "words"),
    [
        ({"metric": "eval.mmlu.acc", "min": 0.7}, "held", "is 0.7"),
        ({"metric": "eval.mmlu.acc", "min": 0.71}, "broken", "under its minimum of 0.71"),
        ({"metric": "eval.latency", "max": "500 ms"}, "broken", "over its budget of 0.5 s"),
        ({"metric": "eval.latency", "max": 1}, "held", "within its budget of 1 s"),
        ({"metric": "eval.speed", "min": "1k tokens/s"}, "broken", "1,000 tokens/s"),
        ({"metric": "eval.latency", "max": "5 MiB"}, "unmeasured", "not a quantity of s"),
        ({"metric": "eval.mmlu.acc", "min": "70%"}, "unmeasured", '"70%"'),
        ({"metric": "eval.mmlu.accuracy", "min": 0}, "unmeasured", "the nearest name is `eval.mmlu.acc`"),
        (
            {"metric": "eval.mmlu.ac", "max_decrease": "1%"},
            "unmeasured",
            "the nearest name is `eval.mmlu.acc`",
        ),
        ({"metric": "eval.loss", "max": 1}, "unmeasured", "not a finite number"),
    ],
)
def test_a_budget_can_name_any_number(read, budget, status, words):
    accepted = {"code": "metrics.not_finite", "reason": "Known"}
    report = read("r.json", RESULTS, metrics=RULES, budgets=[budget], ignore=[accepted])
    (result,) = report.document.budgets
    assert (result.status, report.verdict) == (status, "pass" if status == "held" else "fail")
    assert words in result.message


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"metric": "mmlu.acc", "min": 0.7}, 'did you mean "eval.mmlu.acc"'),
        ({"metric": "evl.mmlu.acc", "min": 0.7}, 'did you mean "eval"'),
        ({"metric": "eval.mmlu.acc", "min": "high"}, '"high" is not'),
        ({"metric": "eval.mmlu.acc", "min": "0,7"}, "with a point"),
    ],
)
def test_what_is_wrong_in_any_input_is_a_config_mistake(read, budget, message):
    with pytest.raises(ConfigError, match=message):
        read("r.json", RESULTS, budgets=[budget])


def log(scale, steps=5000):
    rows = (
        {"step": step, "loss": 500 if step == 1234 else scale * (1 + 1 / step)}
        for step in range(1, steps + 1)
    )
    return "\n".join(map(json.dumps, rows))


def test_a_curve_is_drawn_over_the_baselines_from_the_reports_own_data(read, tmp_path):
    report = read("log.jsonl", log(2), baseline=read("log.jsonl", log(1)))
    stored = reportgen.load(report.save(tmp_path / "report.html"))
    now, before = stored.sections[0].curves["loss"], stored.document.changes("eval").curves["loss"]
    assert (now.y[0], now.y[-1], before.y[0], before.y[-1]) == pytest.approx((4, 2.0004, 2, 1.0002))
    assert len(now.x) <= 402 and now.points == 5000 and now.y[now.x.index(1234)] == 500
    html = check_page(stored)
    assert html == report.html()
    assert "Baseline</span>" in html and "This run</span>" in html
    assert stored.document.findings == ()


def test_a_run_that_stopped_early_is_unlike_its_baseline(read):
    (finding,) = read("log.jsonl", log(1, 20), baseline=read("log.jsonl", log(1, 50))).document.findings
    assert finding.code == "baseline.unlike" and "last step `50`, now `20`" in finding.message


def test_the_page_is_bounded_and_names_stay_text(read, open_page):
    names = [*HOSTILE, *(f"layer{index}.loss" for index in range(200))]
    rows = [{"step": step, **dict.fromkeys(names, math.sin(step))} for step in range(3)]
    report = read("log.json", json.dumps(rows))
    assert len(report.sections[0].metrics) == len(names) and len(report.sections[0].curves) == 24
    assert len(check_page(report)) < 700_000
    assert open_page(report).locator(":is(#_top, #eval--curves) figure.chart").count() == 24


def test_quick_takes_a_named_file_but_only_results_from_a_folder(tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 768}', encoding="utf-8")
    (tmp_path / "data.csv").write_text("x,y\n1,2\n", encoding="utf-8")
    assert run_cli("quick", ".", cwd=tmp_path).returncode == 3

    (tmp_path / "eval_results.json").write_text('{"acc": 0.5}', encoding="utf-8")
    reportgen.quick({"acc": 1}).save(tmp_path / "results.json")
    assert [list(each.metrics) for each in reportgen.quick(tmp_path).sections] == [["acc"]]
    assert list(reportgen.quick(tmp_path / "data.csv").section("metrics").metrics) == ["x", "y"]


PLUG_IN = """
import math
from pathlib import Path
import numpy
from reportgen.collector import Collected, Collector, MetricSpec
from reportgen.model import Breakdown, Record
from reportgen.options import Options
from reportgen.renderers.axes import Axis
from reportgen.renderers.plots import Series, from_zero, plot
from reportgen.views.kit import Column, Table

class Facts(Record, frozen=True):
    scores: dict[str, float]
    pairs: tuple[tuple[str, float], ...]
    unknown: float | None

def collect(options, job):
    scores = {"task.a": 0.5, "task.b": numpy.float32("nan"), "task.c": math.inf}
    specs = {name: MetricSpec(name, "", "higher", "") for name in scores}
    parts = {"parts": Breakdown("Parts", "count", {"x": 1, "y": math.nan})}
    facts = Facts(scores, (("z", -math.inf),), None)
    return Collected(facts, {"fixed": None, **scores}, breakdowns=parts, specs=specs)

def view(facts, page):
    assert facts.unknown is None
    scores = list(facts.scores.values())
    chart = plot([Series("Score", [0, 1, 2], scores)], Axis(0, 2), from_zero(max(scores[1:]), ""), "Scores")
    columns = [Column("Name"), Column("Score", "", bar=True)]
    return {"chart": chart, "rows": Table(columns, [*facts.scores.items(), *facts.pairs])}

COLLECTOR = Collector(
    title="Scores", options=Options, facts=Facts, findings={}, names_from_input=True,
    metrics={"fixed": MetricSpec("Fixed", "count", None, "")},
    inputs=lambda options, base: [], collect=collect, view=view, template=Path(__file__).with_name("scores.html"),
)
"""


def test_a_plug_in_can_name_metrics_from_its_input_and_a_nan_does_not_stop_its_section(tmp_path, monkeypatch):
    files = {
        "scores.py": PLUG_IN,
        "scores.html": '{{ ui.table("rows", rows) }}{{ ui.chart("chart", chart) }}',
        "scores-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: scores\nVersion: 1.0\n",
        "scores-1.0.dist-info/entry_points.txt": "[reportgen.collectors]\nscores = scores:COLLECTOR\n",
    }
    (tmp_path / "scores-1.0.dist-info").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)

    report = build_report({"collector": "scores"}, budgets=[{"metric": "scores.task.a", "min": 0.4}])
    section = report.sections[0]
    assert (list(section.metrics), report.document.budgets[0].status) == (["task.a"], "held")
    assert [(each.severity, each.message) for each in section.findings] == [
        ("error", "`task.b` is NaN."),
        ("error", "`task.c` is infinite."),
        ("error", "`parts[y]` is NaN."),
    ]
    assert check_page(report).count(">unknown</td>") == 3
