"""Units from cells, from names and from a key beside the value."""

import json

import pytest

from reportgen.collectors.metrics.names import is_setting, unit_in
from tests.metrics.reading import values


def measured(report):
    return {name: (each.value, each.unit) for name, each in report.sections[0].metrics.items()}


@pytest.mark.parametrize(
    ("unit", "names"),
    [
        (
            "ms",
            [
                "mean_ttft_ms",
                "latency_ms.p95",
                "latency_ms_p99",
                "Time (ms)",
                "ms_per_step",
                "eval/step_ms",
                "ms/it",
            ],
        ),
        ("s", ["duration_s", "elapsed_sec", "train_seconds", "wait [s]"]),
        ("MiB", ["memory.used [MiB]", "peak_mib"]),
        ("bytes", ["memory_usage_byte", "peak_bytes"]),
        ("percent", ["acc_pct", "use [%]"]),
        (
            "",
            [
                "tokens_per_s",
                "tokens/s",
                "tok_s",
                "bytes_per_second",
                "MB/s",
                "tokens_per_ms",
                "samples_per_sec",
            ],
        ),
        (
            "",
            [
                "ms_ssim",
                "bleu_ms",
                "acc_en_us",
                "latency_min",
                "llama_7b",
                "time",
                "latency_ms.count",
                "mb_s",
            ],
        ),
    ],
)
def test_a_name_gives_a_unit_only_if_it_is_clear(unit, names):
    assert {name: unit_in(name) for name in names} == dict.fromkeys(names, unit)


def test_a_budget_can_use_another_unit_than_the_name(read):
    def status(limit):
        budget = {"metric": "eval.mean_ttft_ms", "max": limit}
        return read("r.json", '{"mean_ttft_ms": 310.25}', budgets=[budget]).document.budgets[0].status

    assert [status(limit) for limit in ("0.3 s", "0.4 s", 300, 400)] == ["broken", "held", "broken", "held"]


def test_the_config_overrules_a_name(read):
    assert measured(read("r.json", '{"time_ms": 2}', metrics={"name": "time_ms", "unit": "s"})) == {
        "time_ms": (2, "s")
    }


def test_minutes_and_hours_are_read(read):
    content = "a: 1.2min\nb: 2 h\nc: 30 seconds\nd: [1 min, 30 s]\ne: 512 bytes"
    assert values(read("r.yaml", content)) == {"a": 72e6, "b": 7.2e9, "c": 30e6, "d": 45e6, "e": 512}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("r.csv", "name,value,Unit\ntime,900,ms\ntime,1.5,s\n", {"time": (1200, "ms")}),
        ("r.csv", "name,n,real_time,time_unit\na,7,2,ns\n", {"a.n": (7, ""), "a.real_time": (2, "ns")}),
        ("r.json", '{"t": {"value": 2, "n": 5, "unit": "ms"}}', {"t.value": (2, "ms"), "t.n": (5, "")}),
        (
            "r.csv",
            "seed,time,speed\n-,[ms],tokens/s\n1,2,5\n2,4,7\n",
            {"time": (3, "ms"), "speed": (6, "tokens/s")},
        ),
        ("r.json", '{"score": 2, "scoreUnit": "ms/op"}', {"score": (2, "ms/op")}),
        ("r.yaml", "step: [1, 2]\ntime: [3, 4]\ntime_unit: seconds", {"time": (4, "s")}),
    ],
)
def test_a_unit_beside_the_value_belongs_to_it(read, name, content, expected):
    assert measured(read(name, content)) == expected


def test_a_stated_spread_is_converted_with_its_value(read):
    report = read("r.yaml", "time: 1.5 s\ntime_std: 100 ms", metrics={"name": "time", "unit": "ms"})
    metric = report.sections[0].metrics["time"]
    assert (metric.value, metric.spread, metric.unit) == (1500, 100, "ms")


def test_one_outlier_does_not_hide_a_change_of_the_median(read):
    def night(scale, **options):
        times = [scale * time for time in (100, 101, 99, 100, 102, 98, 100)] + [900]
        return read(
            "r.json", json.dumps({"time": times}), metrics={"name": "time", "take": "median"}, **options
        )

    budget = {"metric": "eval.time", "max_increase": "5%", "allow_noise": True}
    report = night(1.2, baseline=night(1), budgets=[budget])
    assert (report.document.changes("eval").metrics["time"].outcome, report.exit_code) == ("worse", 1)


@pytest.mark.parametrize("take", ["median", "mean", "min", "last"])
@pytest.mark.parametrize("night", ["[900]", "900"])
def test_a_night_with_one_sample_is_compared(read, take, night):
    rule = {"name": "time", "take": take}
    before = read("r.json", '{"time": [100, 100, 100]}', metrics=rule)
    budget = {"metric": "eval.time", "max_increase": "5%"}
    report = read("r.json", f'{{"time": {night}}}', metrics=rule, baseline=before, budgets=[budget])
    assert report.document.budgets[0].status == "broken"


def test_settings_are_known_by_their_names():
    settings = [
        "lr",
        "train/learning_rate",
        "lr-AdamW/pg1",
        "log_history.lr.0",
        "train_batch_size",
        "config.layers",
    ]
    results = [
        "accuracy.lr",
        "psnr_lr",
        "max_batch_size",
        "size",
        "concurrency",
        "batch_size=8.ms",
        "config.a.acc",
    ]
    assert [name for name in [*settings, *results] if is_setting(name)] == settings
