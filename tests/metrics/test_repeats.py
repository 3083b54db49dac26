"""Only repeats are averaged. Curves, sweeps and the summary rows of a sheet are not."""

import json
import math
import random

import pytest

from reportgen import InputError
from reportgen.collectors.metrics.reading.frames import records_of
from tests.metrics.reading import codes, frame_writers, values

pandas = pytest.importorskip("pandas")
WRITERS = frame_writers()
LOSS = [0.3, 0.2, 0.4, 0.5, 1.4]
GEMMS = {"M": [128, 1024, 4096], "N": [128, 1024, 4096], "K": [64, 64, 11008], "ms": [0.01, 0.2, 9.5]}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"epoch": [1, 2, 3, 4, 5], "loss": LOSS}, {"loss": 1.4}),
        ({"loss": LOSS, "val_loss": LOSS[::-1]}, {"loss": 1.4, "val_loss": 0.3}),
        ({"seed": [7, 8, 9], "acc": [0.25, 0.5, 0.75]}, {"acc": 0.5}),
        ({"model": ["a", "b"], "acc": [0.25, 0.5]}, {"a.acc": 0.25, "b.acc": 0.5}),
        (
            {"max_concurrency": [1, 8], "concurrency": [0.99, 7.6], "ttft": [30, 60]},
            {
                **{"max_concurrency=1.concurrency": 0.99, "max_concurrency=8.concurrency": 7.6},
                **{"max_concurrency=1.ttft": 30, "max_concurrency=8.ttft": 60},
            },
        ),
    ],
    ids=["curve", "Keras", "seeds", "variants", "load"],
)
def test_a_table_means_the_same_however_pandas_saved_it(read, columns, expected):
    for writer, (name, write) in WRITERS.items():
        report = read(name, write(pandas.DataFrame(columns)))
        assert (values(report), codes(report)) == (expected, []), writer


def test_a_score_for_each_class_keeps_its_names(read):
    content = '{"recall": {"0": 0.5, "1": 0.25}, "f1": {"0": 1, "1": 0}}'
    assert values(read("r.json", content)) == {"recall.0": 0.5, "recall.1": 0.25, "f1.0": 1, "f1.1": 0}
    assert values(read("r.json", '{"loss": {"100": 2, "200": 1}}')) == {"loss.100": 2, "loss.200": 1}
    sheet = ",f1\n0,0.5\n1,0.25\n2,1\nmacro avg,0.6\n"
    assert values(read("r.csv", sheet)) == {"0.f1": 0.5, "1.f1": 0.25, "2.f1": 1, "macro avg.f1": 0.6}


def test_a_matrix_is_not_averaged(read):
    report = read("r.json", '{"acc": 0.5, "confusion": [[5, 1], [2, 7]]}')
    assert values(report) == {"acc": 0.5}
    assert "list of lists" in report.table("eval", "left-out")[0]["Why it is not a metric"]


@pytest.mark.parametrize("writer", ["csv", "split json", "records", "lines", "lists", "yaml"])
@pytest.mark.parametrize(
    ("columns", "by"),
    [(GEMMS, ["M", "N", "K"]), ({"lr": [0.1, 0.01], "acc": [0.5, 0.75]}, ["lr"])],
    ids=["sizes", "learning rates"],
)
def test_a_sweep_over_other_columns_asks_for_by(read, writer, columns, by):
    name, write = WRITERS[writer]
    content, measured = write(pandas.DataFrame(columns)), list(columns)[-1]
    with pytest.raises(InputError, match=rf"{name}: .*`by: \[{', '.join(by)}\]`"):
        read(name, content)
    assert list(values(read(name, content, by=by)).values()) == columns[measured]
    for settled in ({"by": []}, {"metrics": {"name": measured, "take": "mean"}}):
        mean = sum(columns[measured]) / len(columns[measured])
        assert values(read(name, content, **settled))[measured] == pytest.approx(mean)


def test_the_index_of_a_dataframe_names_its_rows(read):
    records = records_of(pandas.DataFrame(GEMMS).set_index(["M", "N", "K"]))
    assert values(read("r.json", json.dumps(records))) == {
        "M=128.ms": 0.01,
        "M=1024.ms": 0.2,
        "M=4096.ms": 9.5,
    }


def test_measurements_that_differ_by_chance_do_not_ask(read):
    generator = random.Random(0)
    for rows in (2, 3, 5, 10, 50) * 20:
        frame = pandas.DataFrame(
            {
                "input_len": [generator.randint(20, 900) for _ in range(rows)],
                "retries": [generator.choice([0, 0, 1]) for _ in range(rows)],
                "latency_ms": [generator.lognormvariate(4, 0.5) for _ in range(rows)],
            }
        )
        mean = values(read("r.csv", frame.to_csv()))["latency_ms"]
        assert mean == pytest.approx(frame["latency_ms"].mean())


@pytest.mark.parametrize(
    "rows",
    [
        "Mean,0.8\nSD,0.1\n",
        "St. Dev.,0.1\n",
        "STDEV.S,0.1\nMin,0.7\nMax,0.9\n",
        "Mittelwert,0.8\n",
        ",0.8\n,0.1\n",
    ],
)
@pytest.mark.parametrize("counter", ["seed", "Run", "Trial #"])
def test_the_summary_rows_of_a_sheet_are_left_out(read, counter, rows):
    report = read("r.csv", f"{counter},acc\n1,0.7\n2,0.8\n3,0.9\n{rows}")
    metric = report.sections[0].metrics["acc"]
    assert (metric.value, metric.spread, metric.steps) == (pytest.approx(0.8), pytest.approx(0.1), 3)
    assert (list(values(report)), codes(report)) == (["acc"], [])


@pytest.mark.parametrize("heading", ["", "remark"])
def test_summary_rows_that_a_note_marks_are_left_out(read, heading):
    assert values(read("r.csv", f"acc,{heading}\n0.25,\n0.75,\n0.5,Mean\n0.35,SD\n")) == {"acc": 0.5}


def test_a_shape_beside_as_many_samples_is_no_sweep(read):
    assert values(read("r.json", '{"shape": [1, 3, 224], "time": [1, 3, 2]}'))["time"] == 2


def test_summary_rows_that_pandas_added_are_left_out(read):
    frame = pandas.DataFrame({"time": [7.0, 8.0, 9.0]})
    assert values(read("r.csv", pandas.concat([frame, frame.agg(["mean", "std"])]).to_csv())) == {"time": 8}


def test_a_row_that_may_be_no_repeat_asks(read):
    content = "seed,acc\n1,0.75\n2,0.5\nrerun,0.25\n"
    with pytest.raises(InputError, match=r"r.csv:4: `seed` is `rerun`.*`by: \[seed\]`"):
        read("r.csv", content)
    assert values(read("r.csv", content, by=[])) == {"acc": 0.5}


def test_a_load_without_a_limit_is_named(read):
    rows = [
        {"request_rate": math.inf, "max_concurrency": limit, "ttft": 9 + (limit or 0)} for limit in (8, None)
    ]
    assert values(read("r.json", json.dumps(rows))) == {
        "max_concurrency=8.ttft": 17,
        "max_concurrency=none.ttft": 9,
    }
    rows = [{"request_rate": rate, "ttft": ttft} for rate, ttft in ((2.0, 1), ("inf", 5), (2.0, 3))]
    assert values(read("r.json", json.dumps(rows))) == {"request_rate=2.ttft": 2, "request_rate=inf.ttft": 5}


def test_a_keras_history_is_not_compared_with_a_baseline_that_took_its_mean(read):
    content = json.dumps({"loss": LOSS, "val_loss": LOSS})
    before = read("r.json", content, metrics={"name": "loss", "take": "mean"})
    assert before.sections[0].metrics["loss"].revision == 1
    changes = read("r.json", content, baseline=before).document.changes("eval").metrics
    assert (changes["loss"].measured_differently, changes["val_loss"].outcome) == (True, "same")


def test_the_rows_of_describe_are_not_averaged(read):
    report = read("r.csv", ",acc\ncount,3\nmean,0.5\n25%,0.25\n50%,0.75\n")
    assert values(report) == {"count.acc": 3, "mean.acc": 0.5, "25.acc": 0.25, "50.acc": 0.75}


def test_a_variant_that_is_called_none_is_not_taken_for_a_repeat(read):
    content, budgets = "quantization,latency\nnone,9\nint8,3\n", [{"metric": "eval.latency", "max": 7}]
    assert read("r.csv", content, budgets=budgets).verdict == "fail"
    assert values(read("r.csv", content, by=["quantization"])) == {"latency": 9, "int8.latency": 3}
    assert read("r.csv", "seed,flag,latency\n1,,9\n2,fast,3\n", budgets=budgets).verdict == "pass"


def test_a_model_may_have_a_number_for_its_name(read):
    report = read("r.csv", "model,acc\n1.5,1\nbase,2\n")
    assert (values(report), codes(report)) == ({"model=1.5.acc": 1, "base.acc": 2}, [])


def test_a_worded_row_above_the_numbered_repeats_is_not_averaged_in(read):
    with pytest.raises(InputError, match=r"r\.csv:2: `run` is `warmup`"):
        read("r.csv", "run,latency\nwarmup,100\n1,5\n2,6\n")


def test_some_ids_may_have_only_digits(read):
    rows = "".join(f"{number * 7919:x}f,{1 + number % 2}\n" for number in range(40))
    assert values(read("r.csv", f"request_id,latency\n123,1\n456,2\n{rows}")) == {"latency": 1.5}


def test_pairs_of_a_step_and_a_time_are_not_pooled(read):
    content = json.dumps({"latency": [[1, 10.0], [2, 20.0]], "itls": [[1.0, 2.0], [2.0, 3.0]]})
    assert values(read("r.json", content)) == {"itls": 2}
