"""A value that was due and is missing counts as NaN. One that is logged only now and then is sound."""

import json
import math

import pytest

import reportgen
from reportgen.collectors.metrics.reading.frames import records_of
from tests.metrics.reading import codes, frame_writers, values
from tests.support import check_evidence

pandas = pytest.importorskip("pandas")
NAN = math.nan
WRITERS = frame_writers() | {"DataFrame": ("r.json", lambda frame: json.dumps(records_of(frame)))}
EPOCHS = [1, 2, 3, 4, 5, 6]

DUE = {
    "the last epoch": {"epoch": [1, 2, 3], "loss": [0.9, 0.5, NAN]},
    "all but the first epoch": {"epoch": [1, 2, 3], "loss": [0.5, NAN, NAN], "acc": [0.6, 0.1, 0.1]},
    "the last epoch, beside others": {"epoch": [1, 2, 3], "loss": [0.9, 0.5, NAN], "acc": [0.5, 0.6, 0.1]},
    "every second epoch": {"epoch": EPOCHS, "acc": [0.5] * 6, "loss": [NAN, 0.9, NAN, 0.5, NAN, NAN]},
    "two seeds of three": {"seed": [1, 2, 3], "loss": [0.3, NAN, NAN]},
    "one seed, beside others": {"seed": [1, 2, 3], "loss": [0.3, NAN, 0.4], "time": [5.5, 5.1, 5.2]},
    "the end of one seed's curve": {
        "seed": [1, 1, 2, 2],
        "epoch": [1, 2, 1, 2],
        "loss": [0.9, 0.5, 0.5, NAN],
    },
    "all of one seed's curve": {"seed": [1, 1, 2, 2], "epoch": [1, 2, 1, 2], "loss": [0.9, 0.5, NAN, NAN]},
    "a history without steps": {"loss": [0.9, 0.5, NAN], "acc": [0.5, 0.6, 0.5]},
    "the newest row first": {"epoch": [3, 2, 1], "loss": [NAN, 0.5, 0.9]},
}
SOUND = {
    "every second epoch": {"epoch": EPOCHS[:5], "loss": [5, 4, 3, 2, 1], "acc": [NAN, 0.25, NAN, 0.5, NAN]},
    "the first and every third": {
        "epoch": EPOCHS,
        "loss": [6, 5, 4, 3, 2, 1],
        "acc": [0.1, NAN, 0.2, NAN, NAN, 0.5],
    },
    "only at the end": {"epoch": [1, 2, 3], "loss": [3, 2, 1], "acc": [NAN, NAN, 0.5]},
    "on rows of its own": {
        "step": [1, 2, 2, 3, 4, 4, 5],
        "loss": [5, 4, NAN, 3, 2, NAN, 1],
        "acc": [NAN, NAN, 0.2, NAN, NAN, 0.5, NAN],
    },
    "a final test": {"step": [1, 2, 3], "loss": [2, 1, NAN], "acc": [NAN, NAN, 0.5]},
    "before training": {"step": [0, 1, 2], "loss": [NAN, 2, 1], "acc": [0.1, 0.2, 0.5]},
    "at random": {"step": EPOCHS, "loss": [6, 5, 4, 3, 2, 1], "acc": [0.1, 0.2, NAN, 0.3, 0.5, NAN]},
}


@pytest.mark.parametrize("columns", DUE.values(), ids=DUE)
def test_a_nan_that_pandas_wrote_as_nothing_fails_the_run(read, columns):
    for writer, (name, write) in WRITERS.items():
        report = read(name, write(pandas.DataFrame(columns)), budgets=[{"metric": "eval.loss", "max": 0.6}])
        assert (codes(report), report.document.budgets[0].status) == (
            [("not_finite", "loss")],
            "unmeasured",
        ), writer


@pytest.mark.parametrize("columns", SOUND.values(), ids=SOUND)
def test_a_number_that_is_logged_now_and_then_is_sound(read, columns):
    budgets = [{"metric": "eval.loss", "max": 1}, {"metric": "eval.acc", "min": 0.5}]
    for writer, (name, write) in WRITERS.items():
        report = read(name, write(pandas.DataFrame(columns)), budgets=budgets)
        assert (values(report), codes(report), report.exit_code) == ({"loss": 1, "acc": 0.5}, [], 0), writer


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("r.json", '{"loss": [0.3, null, null]}', "`loss` is missing (2 of its 3 values are not finite)."),
        ("r.yaml", "loss: [0.3, ~, 0.4]", "`loss` is missing (1 of its 3"),
        (
            "r.csv",
            pandas.DataFrame({"loss": [0.3, NAN]}).to_csv(index=False),
            "`loss` is missing (1 of its 2",
        ),
        ("r.csv", "epoch,loss\n1,0.5\n2,0.4\n3,\n4,0.3\n", "`loss` is missing at epoch 3"),
        ("r.csv", "step,metric,value\n1,loss,2\n1,acc,1\n2,loss,\n2,acc,1\n", "`loss` is missing at step 2"),
    ],
)
def test_the_finding_says_where_the_value_is_missing(read, name, content, words):
    report = read(name, content)
    (finding,) = report.sections[0].findings
    assert (finding.code, report.verdict) == ("metrics.not_finite", "fail")
    assert words in finding.message and "empty cell" in finding.remedy
    check_evidence(report)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("r.json", '{"time": [null, 2, null, 4]}', {"time": 3}),
        ("r.csv", "step,loss,parameters\n1,3,100\n2,2,\n3,1,\n", {"loss": 1, "parameters": 100}),
        ("r.csv", "step,loss,best_acc\n1,3,0.25\n2,2,0.5\n3,1,\n", {"loss": 1, "best_acc": 0.5}),
        ("r.csv", "model,acc,f1\na,0.5,\nb,,0.25\n", {"a.acc": 0.5, "b.f1": 0.25}),
        ("r.csv", "seed,acc,note\n1,0.25,\n2,0.75,\n,,Measured on Friday\n", {"acc": 0.5}),
        ("r.jsonl", '{"step":1,"loss":2}\n{"step":2,"loss":1}\n{"step":3,"event":"done"}\n', {"loss": 1}),
        (
            "r.jsonl",
            '{"step":0,"loss":3}\n{"step":1,"loss":2,"acc":0}\n{"step":2,"loss":1}\n{"step":3,"acc":1}\n',
            {"loss": 1, "acc": 1},
        ),
        ("r.jsonl", '{"time":1,"mfu":0.5}\n{"time":2}\n{"time":3}\n', {"time": 2, "mfu": 0.5}),
    ],
)
def test_a_gap_where_nothing_was_due_is_sound(read, name, content, expected):
    report = read(name, content)
    assert (values(report), codes(report)) == (expected, [])


def test_a_key_that_stops_coming_is_a_warning(read):
    rows = [{"step": 1, "loss": 2, "acc": 0.5}, {"step": 2, "loss": 1, "acc": 0.5}, {"step": 3, "acc": 0.1}]
    report = read("r.json", json.dumps(rows))
    assert codes(report) == [("ends_early", "loss")]
    assert "has no value from step 3" in report.sections[0].findings[0].message
    check_evidence(report)


@pytest.mark.parametrize(
    ("name", "curve", "last"),
    [
        ("grad_norm", [math.inf, 3, 2, 1], 1),
        ("train/grad_norm", [NAN, 3, math.inf, 2, 1], 1),
        ("best_loss", [math.inf, math.inf, 2, 1], 1),
        ("grad_norm", [3, 2, 1, math.inf], None),
        ("grad_norm", [NAN, NAN, NAN, 1], None),
        ("best_loss", [2, math.inf, 1], None),
        ("loss", [math.inf, 3, 2, 1], None),
    ],
)
def test_only_an_overflow_by_design_that_passes_is_sound(read, name, curve, last):
    report = read("r.json", json.dumps([{"step": step, name: value} for step, value in enumerate(curve)]))
    assert codes(report) == ([] if last else [("not_finite", name)])
    assert not last or values(report) == {name: last}


def test_a_dataframe_and_a_dict_follow_the_same_rules():
    sound = reportgen.quick(pandas.DataFrame(SOUND["on rows of its own"]))
    assert (values(sound), sound.exit_code) == ({"loss": 1, "acc": 0.5}, 0)
    for numbers in (pandas.DataFrame(DUE["the last epoch"]).set_index("epoch"), {"loss": [0.3, None, None]}):
        assert codes(reportgen.quick(numbers)) == [("not_finite", "loss")]


@pytest.mark.parametrize(
    ("name", "content", "exit_code"),
    [
        ("r.json", '{"loss": null, "acc": 0.1}', 1),
        ("r.json", '{"eval_loss": null, "eval_runtime": 3}', 1),
        ("r.csv", "epoch,loss,val_loss,acc\n1,,,0.1\n2,,,0.1\n", 1),
        ("r.csv", "epoch,loss\n1,\n2,\n", 1),
        ("r.json", '{"train_loss": null, "eval_loss": 0.4}', 0),
        ("r.json", '{"aux_loss": null, "config": {"loss": null}, "loss": [], "acc": 0.9}', 0),
        ("r.csv", "epoch,loss,val_loss\n1,0.5,NA\n2,0.4,NA\n", 0),
        ("r.csv", "model,loss,acc\nnet,0.5,0.9\nforest,,0.8\n", 0),
    ],
)
def test_an_input_whose_losses_all_lack_a_value_has_diverged(read, name, content, exit_code):
    assert read(name, content).exit_code == exit_code
