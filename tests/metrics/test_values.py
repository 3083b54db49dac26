"""From the values under a name to a metric: which value counts, its spread, unit and direction."""

import json
import statistics

import pytest

from reportgen import ConfigError, InputError
from reportgen.collectors.metrics.names import direction_of
from tests.metrics.reading import codes, report_of, values
from tests.support import check_evidence

LOG = "step,loss,acc\n1,4,0.25\n2,1,0.75\n3,2,0.5\n"


@pytest.mark.parametrize(
    ("take", "loss", "acc"),
    [
        (None, 2, 0.5),
        ("best", 1, 0.75),
        ("min", 1, 0.25),
        ("max", 4, 0.75),
        ("median", 2, 0.5),
        ("mean", 7 / 3, 0.5),
    ],
)
def test_the_config_chooses_the_value_of_a_curve(read, take, loss, acc):
    assert values(read("log.csv", LOG, metrics={"name": "*", "take": take})) == {"loss": loss, "acc": acc}


def test_the_best_value_needs_a_direction(read):
    with pytest.raises(InputError, match='which direction is good for "x"'):
        read("log.csv", "step,x\n1,1\n2,2\n", metrics={"name": "x", "take": "best"})


def test_the_best_value_is_not_compared_with_a_baseline_that_took_the_last(read):
    report = read("log.csv", LOG, metrics={"name": "loss", "take": "best"}, baseline=read("log.csv", LOG))
    changes = report.document.changes("eval").metrics
    assert (changes["loss"].measured_differently, changes["acc"].outcome) == (True, "same")


def test_repeats_carry_their_spread_so_that_noise_is_no_change(read):
    times = [10.0, 12.0, 11.0, 13.0, 9.0]
    before = read("r.json", json.dumps({"time": times}))
    metric = before.sections[0].metrics["time"]
    assert (metric.value, metric.steps, metric.spread) == (11, 5, pytest.approx(statistics.stdev(times)))

    def changes(shift):
        content = json.dumps({"time": [time + shift for time in times[:4]]})
        return read("r.json", content, baseline=before).document.changes("eval")

    assert [changes(shift).metrics["time"].outcome for shift in (1, 10)] == ["noise", "worse"]
    assert changes(1).steps is None


@pytest.mark.parametrize(
    ("data", "name", "steps"),
    [
        ({"time": {"mean": 10, "std": 2, "n": 4}}, "time.mean", 4),
        ({"time_mean": 10, "time_std": 2}, "time_mean", None),
        ({"acc": 10, "acc_stderr": 2, "acc_n": 9}, "acc", None),
    ],
)
def test_a_spread_that_the_file_states_belongs_to_its_value(read, data, name, steps):
    metric = read("r.json", json.dumps(data)).sections[0].metrics[name]
    assert (metric.spread, metric.steps) == (2, steps)


def test_curves_of_several_seeds_give_the_mean_of_their_last_values(read):
    section = read("log.csv", "seed,step,loss\n1,1,8\n1,2,2\n2,1,6\n2,2,4\n").sections[0]
    metric = section.metrics["loss"]
    assert (metric.value, metric.spread, metric.steps) == (3, pytest.approx(2**0.5), 2)
    assert (section.curves["loss"].y, section.findings) == ((7, 3), ())


def test_after_a_restart_the_newer_rows_count(read):
    report = read("log.csv", "step,loss\n1,9\n2,8\n3,7\n4,6\n2,5\n3,4\n")
    curve = report.sections[0].curves["loss"]
    assert (values(report), curve.x, curve.y) == ({"loss": 4}, (1, 2, 3), (9, 5, 4))
    assert codes(report) == [("repeated_steps", "log.csv")]
    check_evidence(report)


RESTARTED = "step,loss\n10,3\n20,2\n30,1\n15,9\n25,8\n"


def test_a_restart_that_repeats_no_step_does_not_pass_on_the_rows_that_it_gave_up(read):
    report = read("log.csv", RESTARTED)
    assert codes(report) == [("repeated_steps", "log.csv")]
    check_evidence(report)
    tight, wide = ([{"metric": "eval.loss", "max": limit}] for limit in (5, 10))
    assert (
        "has step 25, which is not the highest" in read("log.csv", RESTARTED, budgets=tight).sections[0].error
    )
    assert read("log.csv", RESTARTED, budgets=wide).verdict == "pass"
    settled = read("log.csv", RESTARTED, budgets=tight, metrics={"name": "loss", "take": "last"})
    assert (settled.verdict, values(settled)) == ("pass", {"loss": 1})


@pytest.mark.parametrize("steps", [(1000, 1500, 2000, 500), (10, 30, 20, 40), (30, 10, 40, 20)])
def test_checkpoints_in_another_order_are_no_restart(read, steps):
    rows = "".join(f"{step},{1 if step == max(steps) else 9}\n" for step in steps)
    report = read("log.csv", f"step,loss\n{rows}", budgets=[{"metric": "eval.loss", "max": 5}])
    assert (report.verdict, values(report), codes(report)) == ("pass", {"loss": 1}, [])


@pytest.mark.parametrize(
    "losses", [(5e-324, 1e-323), (5e-324, 5e-324), (0, 5e-324), (1e-320, 1e-320, 1e-300)]
)
def test_a_curve_of_the_smallest_numbers_is_drawn(read, monkeypatch, losses):
    monkeypatch.setenv("REPORTGEN_DEBUG", "1")
    report = read("log.jsonl", "".join(f'{{"step": {n}, "loss": {x}}}\n' for n, x in enumerate(losses)))
    assert "loss by step" in report.html()


def test_steps_that_start_again_in_each_epoch_are_counted_on(read):
    report = read("log.csv", "epoch,step,loss,acc\n0,0,4,\n0,1,3,0.5\n1,0,2,\n1,1,1,0.75\n")
    curves = report.sections[0].curves
    assert (curves["loss"].x, curves["loss"].y, codes(report)) == ((0, 1, 2, 3), (4, 3, 2, 1), [])
    assert (curves["acc"].x_label, curves["acc"].y) == ("epoch", (0.5, 0.75))


def test_rows_of_different_days_are_not_averaged_in_silence(read):
    history = "date,commit,acc\n2026-01-01,abc1234,1\n2026-01-02,1234567,0.5\n"
    assert codes(read("r.csv", history)) == [("averaged_trend", "acc")]
    assert values(read("r.csv", history, metrics={"name": "acc", "take": "last"})) == {"acc": 0.5}
    assert codes(read("r.csv", "date,acc\n2026-01-01,1\n2026-01-01,0.5\n")) == []


def test_rows_of_a_curve_that_have_no_step_are_reported(read):
    report = read("log.jsonl", '{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n{"loss": 7, "acc": 0.5}\n')
    assert (values(report), codes(report)) == ({"loss": 1, "acc": 0.5}, [("no_step", "log.jsonl")])
    check_evidence(report)


def test_a_list_that_looks_like_a_curve_is_reported_until_the_config_decides(read):
    falling = '{"loss": [6, 5, 4, 3, 2, 1]}'
    averaged = read("r.json", falling)
    assert codes(averaged) == [("averaged_trend", "loss")]
    check_evidence(averaged)
    assert codes(read("r.json", '{"loss": [6, 5, 1, 4, 2, 3]}')) == []
    last = read("r.json", falling, metrics={"name": "loss", "take": "last"})
    assert (values(last), codes(last), len(last.sections[0].curves["loss"].x)) == ({"loss": 1}, [], 6)


@pytest.mark.parametrize(
    ("name", "content", "expected", "words"),
    [
        ("r.json", '{"eval": {"loss": NaN}, "acc": 1}', {"acc": 1}, "`eval.loss` is NaN."),
        ("r.json", '{"loss": -Infinity}', {}, "`loss` is minus infinity."),
        ("r.json", '{"loss": 1' + "0" * 400 + "}", {}, "`loss` is infinite."),
        ("r.json", '{"loss": [1, NaN, 3]}', {}, "1 of its 3 values"),
        ("r.yaml", "loss: .inf", {}, "`loss` is infinite."),
        ("r.csv", "step,loss\n1,2\n2,nan\n3,nan\n", {}, "`loss` is NaN at step 2 (2 of its 3"),
        ("r.csv", "step,loss\n1,2\n2,inf\n3,1\n", {"loss": 1}, "`loss` is infinite at step 2"),
        ("r.csv", "epoch,loss\n1,nan\n1,2\n2,1\n", {"loss": 1}, "`loss` is NaN at epoch 1"),
        ("r.csv", "step;loss\n1;#DIV/0!\n2;0,5\n", {"loss": 0.5}, "`loss` is NaN at step 1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_value_that_is_not_finite_is_an_error_that_names_it(read, name, content, expected, words):
    report = read(name, content)
    (finding,) = report.sections[0].findings
    assert (values(report), finding.severity, finding.code) == (expected, "error", "metrics.not_finite")
    assert words in finding.message
    check_evidence(report)


def test_rules_give_units_and_directions_and_the_first_match_wins_for_each_key(read):
    rules = [
        {"name": "a.speed", "unit": "tokens/s", "label": "Speed", "key": True},
        {"name": "*.speed", "unit": "%", "better": "higher"},
        {"name": "loss", "better": "neither"},
    ]
    report = read("r.json", '{"loss": 1, "a": {"speed": 2}, "b": {"speed": 3}}', metrics=rules)
    assert {name: (m.unit, m.better, m.label, m.key) for name, m in report.sections[0].metrics.items()} == {
        "a.speed": ("tokens/s", "higher", "Speed", True),
        "b.speed": ("percent", "higher", "b.speed", False),
        "loss": ("", None, "loss", False),
    }
    with pytest.raises(ConfigError, match="a label is for one number"):
        read("r.json", "{}", metrics={"name": "*", "label": "All"})


def test_cells_with_units_are_converted_to_the_unit_of_the_rule(read):
    assert values(read("r.yaml", "time: 1.5 s", metrics={"name": "time", "unit": "ms"})) == {"time": 1500}
    with pytest.raises(InputError, match="cannot be converted to bytes"):
        read("r.yaml", "time: 1.5 s", metrics={"name": "time", "unit": "bytes"})


def test_include_and_exclude_choose_numbers_and_a_name_that_matches_nothing_is_reported(read):
    content = '{"eval": {"acc": 1, "best": Infinity}, "lr": 3}'
    report = read(
        "r.json", content, include="eval.*", exclude="*.best", metrics={"name": "eval.ac", "unit": "%"}
    )
    assert (values(report), codes(report)) == ({"eval.acc": 1}, [("no_match", "eval.ac")])
    assert 'did you mean "eval.acc"' in report.sections[0].findings[0].message
    check_evidence(report)


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("lower", ["loss", "train/val_loss", "latency.p95", "wordPerplexity", "top1_error", "ms_per_step"]),
        ("lower", ["latency_whisper_s", "Time/s", "time/sec_per_batch", "perf/ms_per_step", "fwd/ms"]),
        ("lower", ["kernels/ms", "times/ms", "loops/ms"]),
        ("higher", ["tokens_per_ms", "ops/ms", "imgpersec", "time/tokens_per_second", "tokens/s/gpu"]),
        (None, ["num_papers", "train/sec_per_step", "train/s/it"]),
        (
            "higher",
            [
                "mmlu.acc",
                "tokens_per_second",
                "Tokens/s",
                "pass@1",
                "acc1",
                "mAP50(B)",
                "exact_match",
                "test_loss.f1",
            ],
        ),
        (
            None,
            ["lr", "loss_scale", "acc_std", "grad_acc_steps", "loss.grad_norm", "free_memory", "acc_loss"],
        ),
    ],
)
def test_a_name_gives_a_direction_only_if_it_is_clear(better, names):
    assert {name: direction_of(name) for name in names} == dict.fromkeys(names, better)


def test_a_log_with_the_newest_row_on_top_ends_at_its_highest_step(read):
    report = read("log.csv", "step,loss\n3,1\n2,4\n2,5\n1,9\n")
    assert (values(report), report.sections[0].curves["loss"].y) == ({"loss": 1}, (9, 4, 1))
    shorter_last_epoch = read("log.csv", "epoch,step,loss\n1,50,9\n2,50,4\n3,20,1\n")
    assert values(shorter_last_epoch) == {"loss": 1}


def test_a_negative_step_is_no_early_end(read):
    assert codes(read("log.csv", "step,loss\n-1,5\n")) == []


def test_samples_take_the_unit_of_their_row(read):
    report = read("r.jsonl", '{"time": [1, 3], "unit": "ms"}\n{"time": [1, 3], "unit": "s"}\n')
    assert values(report) == {"time": 1001}


def test_an_empty_loss_in_a_table_of_names_and_values_was_nan(read):
    assert codes(read("r.csv", "metric,value\nloss,\nacc,0.5\n")) == [("not_finite", "loss")]
    assert codes(read("r.csv", "metric,value\nloss,1\nacc,\n")) == []


def test_labels_that_differ_invisibly_are_one_name(read):
    assert values(read("r.csv", "model,seed,acc\n\u00e9,1,1\ne\u0301,2,3\nb,1,5\n")) == {
        "é.acc": 2,
        "b.acc": 5,
    }


@pytest.mark.parametrize(("chosen", "found"), [("include", [("unreadable", "a.loss")]), ("exclude", [])])
def test_a_fault_counts_if_its_number_is_chosen_by_the_name_of_its_file(tmp_path, chosen, found):
    files = {"a.csv": "step,loss\n1,2.5\n2,1.5\n3,OOM\n", "b.csv": "step,loss\n1,2\n2,1\n"}
    assert codes(report_of(tmp_path, files, **{chosen: ["a.*"]})) == found


def test_repeats_may_differ_in_numbers_that_are_left_out(tmp_path):
    files = {"a.json": '{"acc": 1, "x": 1, "y": "1 ms"}', "b.json": '{"acc": 3, "y": 1}'}
    report = report_of(tmp_path, files, repeats=True, include=["acc"])
    assert (values(report), codes(report)) == ({"acc": 2}, [])
