"""Where the input can be read in two ways and a budget depends on it, the section asks. Otherwise it does not."""

import json

import pytest

import reportgen
from tests.support import check_page

pandas = pytest.importorskip("pandas")
LOSS = [0.3, 0.2, 0.4, 0.5, 1.4]
HISTORIES = {
    "a list": ("r.json", json.dumps({"loss": LOSS})),
    "two lists": ("r.yaml", f"loss: {LOSS}\naccuracy: [0.9, 0.9, 0.8, 0.8, 0.3]"),
    "an unnamed index": ("r.csv", pandas.DataFrame({"loss": LOSS}).to_csv()),
    "default JSON": ("r.json", pandas.DataFrame({"loss": LOSS}).to_json()),
    "split JSON": ("r.json", pandas.DataFrame({"loss": LOSS}).to_json(orient="split")),
    "lines": ("r.jsonl", pandas.DataFrame({"loss": LOSS}).to_json(orient="records", lines=True)),
}


@pytest.mark.parametrize(("name", "content"), HISTORIES.values(), ids=HISTORIES)
def test_a_history_without_steps_asks_only_if_it_decides_a_budget(read, name, content):
    def built(limit, **options):
        return read(name, content, budgets=[{"metric": "eval.loss", "max": limit}], **options)

    asked = built(0.6)
    assert asked.exit_code == 3
    assert "mean of 0.56, or a curve that ends at 1.4" in asked.sections[0].error
    assert "`take: last`" in asked.sections[0].error
    assert [built(limit).exit_code for limit in (2, 0.1)] == [0, 1]
    assert [built(0.6, metrics={"name": "loss", "take": take}).exit_code for take in ("mean", "last")] == [
        0,
        1,
    ]


def test_numbers_from_python_ask_too():
    budgets = [{"metric": "metrics.loss", "max": 0.6}]
    reports = [
        reportgen.quick(each, budgets=budgets) for each in ({"loss": LOSS}, pandas.DataFrame({"loss": LOSS}))
    ]
    assert [report.exit_code for report in reports] == [3, 3]
    assert "take: last" in check_page(reports[0])


def test_the_baseline_is_read_in_the_same_way(read):
    before = read("r.json", '{"loss": [2.0, 1.0, 0.5, 0.2]}')

    def exit_code(losses):
        budget = {"metric": "eval.loss", "max_increase": "10%"}
        return read("r.json", json.dumps({"loss": losses}), baseline=before, budgets=[budget]).exit_code

    assert [exit_code([2.0, 1.0, 0.5, last]) for last in (0.21, 0.4)] == [0, 3]


@pytest.mark.parametrize(
    ("name", "content", "metric", "limit", "exit_code"),
    [
        ("r.json", '{"latency": [41.5, 40.2, 42.0]}', "latency", 41.5, 0),
        ("r.json", '{"seed": [1, 2], "loss": [0.2, 0.8]}', "loss", 0.6, 0),
        ("r.json", '{"loss": {"runs": [0.2, 0.8]}}', "loss.runs", 0.6, 0),
        ("r.csv", "request_id,input_len,latency\n1,17,10\n2,333,90\n", "latency", 60, 0),
        (
            "r.csv",
            "n,latency\n" + "".join(f"{n},{10 + n * 37 % 80}\n" for n in range(1, 31)),
            "latency",
            60,
            0,
        ),
        ("r.csv", "n,latency\n" + "".join(f"{n},{3 * n}\n" for n in range(1, 31)), "latency", 60, 3),
        ("r.csv", "n,latency\n17,10\n333,20\n1025,90\n", "latency", 60, 3),
        ("r.csv", "date,latency\n2026-01-01,10\n2026-01-02,90\n", "latency", 60, 3),
        (
            "r.jsonl",
            '{"step":1,"loss":2,"f1":1}\n{"step":2,"loss":1,"f1":1}\n{"step":3,"f1":0}',
            "loss",
            1.5,
            3,
        ),
    ],
)
def test_what_the_file_says_decides_whether_to_ask(read, name, content, metric, limit, exit_code):
    assert read(name, content, budgets=[{"metric": f"eval.{metric}", "max": limit}]).exit_code == exit_code


@pytest.mark.parametrize("content", ['{"acc": "45%"}', '{"acc": 45, "acc_unit": "%"}'])
def test_a_percentage_does_not_hold_a_limit_that_may_be_a_fraction(read, content):
    def built(limit):
        return read("r.json", content, budgets=[{"metric": "eval.acc", "min": limit}])

    assert "write `min: 90%` or `min: 0.9%`" in built(0.9).sections[0].error
    assert [built(limit).exit_code for limit in (0.9, "90%", 90, "0.9%", 40, 0.4)] == [3, 1, 1, 0, 0, 0]


def test_a_setting_is_a_metric_only_if_the_config_names_it(read):
    content = '{"loss": 1, "learning_rate": 0.001, "batch_size": 32}'
    conditions = {"learning_rate": "0.001", "batch_size": "32"}
    plain = read("r.json", content).sections[0]
    assert (list(plain.metrics), plain.conditions) == (["loss"], conditions)
    held = read("r.json", content, budgets=[{"metric": "eval.batch_size", "min": 32}])
    assert (list(held.sections[0].metrics), held.exit_code) == (["loss", "batch_size"], 0)
    check_page(held)
    assert "batch_size" in read("r.json", content, include=["loss", "batch_size"]).sections[0].metrics


def test_a_budget_that_allows_for_noise_says_that_the_values_are_repeats(read):
    before = read("r.json", '{"score": [100, 120, 140]}')
    limit = {"metric": "eval.score", "max_increase": "5%", "allow_noise": True}
    assert read("r.json", '{"score": [110, 130, 150]}', baseline=before, budgets=[limit]).exit_code == 0


@pytest.mark.parametrize(("losses", "notes"), [(LOSS, 1), ([0.3, 0.32, 0.29], 0)])
def test_without_a_budget_a_note_says_that_an_unclear_list_was_averaged(read, losses, notes):
    findings = read("r.json", json.dumps({"loss": losses})).sections[0].findings
    assert [(each.code, each.severity) for each in findings] == [("metrics.averaged_trend", "info")] * notes


def test_a_sweep_over_sizes_in_any_order_asks(read):
    limit = {"metric": "eval.latency", "max": 400}
    report = read("r.csv", "tile,latency\n64,10\n16,50\n128,900\n", budgets=[limit])
    assert "`by: [tile]`" in report.sections[0].error
