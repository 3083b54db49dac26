"""The objects in which a script keeps its numbers."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import reportgen
from tests.metrics.reading import codes, values


class Scores(NamedTuple):
    acc: float
    loss: float


@dataclass
class Timing:
    latency: float


def test_named_parts_keep_their_names_and_are_not_averaged():
    report = reportgen.quick({"eval": Scores(0.5, 2), "serving": Timing(3), "recent": deque([1, 3])})
    assert values(report) == {"eval.acc": 0.5, "eval.loss": 2, "serving.latency": 3, "recent": 2}
    assert values(reportgen.quick(Scores(0.5, 2))) == {"acc": 0.5, "loss": 2}
    assert values(reportgen.quick([Scores(0.5, 2), Scores(1, 4)])) == {"acc": 0.75, "loss": 3}


def test_a_data_frame_is_a_table_and_a_series_keeps_its_names():
    pandas = pytest.importorskip("pandas")
    log = pandas.DataFrame({"epoch": [1, 2], "loss": [4.0, 2.0], "acc": [0.25, 0.5]})
    for table in (log, log.set_index("epoch"), log.set_index("epoch", drop=False)):
        assert values(reportgen.quick(table)) == {"loss": 2, "acc": 0.5}
    assert values(reportgen.quick({"mean": log[["loss", "acc"]].mean()})) == {
        "mean.loss": 3,
        "mean.acc": 0.375,
    }
    assert values(reportgen.quick({"loss": log["loss"]})) == {"loss": 3}
    models = pandas.DataFrame({"acc": [0.25, 0.5]}, index=["small", "large"])
    assert values(reportgen.quick(models)) == {"small.acc": 0.25, "large.acc": 0.5}


def test_no_value_of_pandas_is_lost_or_averaged_with_strangers():
    pandas = pytest.importorskip("pandas")
    runs = pandas.DataFrame({"model": ["a", "a", "b"], "batch_size": [1, 8, 64], "acc": [1.0, 3.0, 5.0]})
    assert values(reportgen.quick(runs.set_index("model")["acc"])) == {"a": 2, "b": 5}
    swept = reportgen.quick({"acc": runs.set_index("batch_size")["acc"]})
    assert values(swept) == {"acc.batch_size=1": 1, "acc.batch_size=8": 3, "acc.batch_size=64": 5}
    with pytest.raises(reportgen.InputError, match="named `acc`"):
        reportgen.quick(runs[["acc", "acc"]])
    missing = reportgen.quick({"acc": pandas.Series([0.5, None], dtype="Float64"), "n": 1})
    assert codes(missing) == [("not_finite", "acc")]


def test_a_date_or_duration_of_numpy_is_no_number():
    times = {"began": np.datetime64("2026-01-31T02:00", "ns"), "time": np.timedelta64(5, "ns")}
    assert values(reportgen.quick(times | {"acc": 1})) == {"acc": 1}


def test_the_paths_of_a_glob_are_inputs(tmp_path):
    (tmp_path / "a.json").write_text('{"acc": 0.5}')
    assert values(reportgen.quick(tmp_path.glob("*.json"))) == {"acc": 0.5}


@pytest.mark.parametrize(("unit", "status"), [("seconds", "broken"), ("Milliseconds", "held")])
def test_a_unit_of_time_can_be_spelled_out(unit, status):
    budgets = [{"metric": "metrics.time", "max": "1500 ms"}]
    report = reportgen.quick({"time": 2}, metrics=[{"name": "time", "unit": unit}], budgets=budgets)
    assert report.table(None, "budgets")[0]["status"] == status


def test_the_ending_of_a_saved_file_may_be_in_capitals(tmp_path):
    assert reportgen.quick({"loss": 1}).save(tmp_path / "r.JSON").read_text().startswith("{")
