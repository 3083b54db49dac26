"""The files of serving benchmarks, timing tools and training frameworks. written/README.md says how they were made."""

import csv
import json
import math
import shutil
import statistics
import sys

import pytest

import reportgen
from reportgen import InputError
from tests.metrics.reading import codes, report_of, values
from tests.support import ROOT, check_case, check_evidence, expected_cases

WRITTEN = ROOT / "tests" / "metrics" / "written"
EVENTS = sorted((WRITTEN / "lightning").glob("events.*"))


@pytest.mark.parametrize("case", expected_cases("metrics", "field/expected.json"))
def test_files_from_the_field(case):
    check_case(case)


def served(rate, requests=300):
    """As `vllm bench serve --save-detailed` and SGLang's `--output-details` write one load."""
    return {
        **{
            "date": f"20260301-1015{rate:02}",
            "backend": "vllm",
            "num_prompts": requests,
            "request_rate": rate,
        },
        **{"burstiness": 1.0, "max_concurrency": None, "request_goodput": None, "mean_ttft_ms": 10.5 * rate},
        "server_info": {"random_seed": 7919 * rate, "port": 30000 + rate, "status": f"ready {rate}"},
        "input_lens": [100 + index * 77 % requests for index in range(requests)],
        "start_times": [9000.5 + index for index in range(requests)],
        "ttfts": [0.25, 0.75] * (requests // 2),
        "itls": [[0.25] * (index % 40) for index in range(requests)],
        "generated_texts": [f"answer {index}" for index in range(requests)],
        "errors": [""] * requests,
    }


def test_the_lists_of_a_serving_benchmark_take_one_name_each(read):
    def expected(rate, prefix=""):
        own = {"mean_ttft_ms": 10.5 * rate, "input_lens": 249.5, "ttfts": 0.5, "itls": 0.25}
        return {prefix + name: value for name, value in own.items()}

    one = read("r.json", json.dumps(served(2)))
    assert (values(one), codes(one)) == (expected(2), [])
    assert one.sections[0].conditions == {"num_prompts": "300", "request_rate": "2", "burstiness": "1"}
    sweep = read("r.jsonl", "\n".join(json.dumps(served(rate)) for rate in (2, 8)))
    assert (values(sweep), codes(sweep)) == (
        expected(2, "request_rate=2.") | expected(8, "request_rate=8."),
        [],
    )


def test_google_benchmark_gives_each_time_its_unit_and_its_repeats(read):
    content = (WRITTEN / "google_benchmark.json").read_text("utf-8")
    rows = {row["name"]: row for row in json.loads(content)["benchmarks"]}
    report = read("r.json", content)
    for name, unit in (("sum_range", "us"), ("empty", "ns")):
        expected = (rows[f"{name}_mean"]["real_time"], rows[f"{name}_stddev"]["real_time"], 3)
        for metric in (
            report.sections[0].metrics[f"benchmarks.{name}{end}.real_time"] for end in ("", "_mean")
        ):
            assert ((metric.value, metric.spread, metric.steps), metric.unit) == (
                pytest.approx(expected),
                unit,
            )
    assert codes(report) == []


def test_a_benchmark_that_changes_its_unit_is_compared_in_one(read):
    def night(time, unit, **options):
        row = {"name": "BM_a", "run_type": "iteration", "real_time": time, "time_unit": unit}
        return read("r.json", json.dumps({"context": {}, "benchmarks": [row]}), **options)

    budget = {"metric": "eval.benchmarks.BM_a.real_time", "max_increase": "5%"}
    report = night(375, "us", baseline=night(6776, "ns"), budgets=[budget])
    assert report.exit_code == 1 and "fell" not in report.document.budgets[0].message


def test_a_google_benchmark_that_failed_is_an_error(read):
    good = {"name": "a", "real_time": 5, "time_unit": "ns"}
    failed = good | {"name": "b", "real_time": 0, "error_occurred": True, "error_message": "no device"}
    report = read("r.json", json.dumps({"context": {}, "benchmarks": [good, failed]}))
    assert (values(report), codes(report)) == ({"benchmarks.a.real_time": 5}, [("unreadable", "r.json")])


def test_hyperfine_gives_seconds_and_the_spread_of_its_runs(read):
    data = json.loads((WRITTEN / "hyperfine.json").read_bytes())
    few = read("r.json", json.dumps(data))
    mean, written = few.sections[0].metrics["results.sleep 0.001.mean"], data["results"][0]
    assert (mean.value, mean.unit, mean.better, mean.steps) == (written["mean"], "s", "lower", 5)
    assert mean.spread == pytest.approx(written["stddev"])

    for row in data["results"]:
        row.update({key: row[key] * 200 for key in ("times", "exit_codes", "memory_usage_byte")})
    many = read("r.json", json.dumps(data))
    assert (list(values(many)), codes(many)) == (list(values(few)), [])
    assert values(many)["results.sleep 0.001.times"] == pytest.approx(statistics.fmean(written["times"]))


@pytest.mark.parametrize("axis", ["Relative Time (Wall)", "Wall Time", "_runtime", "tokens seen", "Step"])
def test_a_chart_of_wandb_is_a_curve_along_its_first_column(read, axis):
    lines = [f"{run} - loss{end}" for run in "ab" for end in ("", "__MIN", "__MAX")]
    rows = [[axis, *lines], [60.5, *[3] * 6], [121, *[2] * 6], [180.25, *[1] * 3, *[""] * 3]]
    report = read("r.csv", "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows) + "\n")
    assert (values(report)["a - loss"], values(report)["b - loss"], codes(report)) == (1, 2, [])
    assert list(values(report))[:2] == ["a - loss", "b - loss"] and axis not in values(report)
    assert bool(report.sections[0].conditions) == (axis in ("tokens seen", "Step"))


def test_the_media_of_wandb_are_no_numbers(read):
    clip = {"_type": "audio-file", "path": "media/a.wav", "size": 4044, "sample_rate": 16000}
    media = {
        "clips": {"_type": "audio", "count": 1, "audio": [clip], "sampleRates": [16000], "durations": [0.5]},
        "films": {"_type": "videos", "count": 1, "videos": [{"_type": "video-file", "width": 64}]},
        "clip": clip,
    }
    assert values(read("r.json", json.dumps({"loss": 2, "_wandb": {"runtime": 12}, **media}))) == {"loss": 2}
    history = read("r.jsonl", "\n".join(map(json.dumps, [{"_step": 0, "loss": 2}, {"_step": 1, **media}])))
    assert (values(history), codes(history)) == ({"loss": 2}, [])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_header_of_many_long_names(tmp_path, separator):
    names = [f"{'gradients/encoder/attention/' * 4}layer_{index}" for index in range(1500)]
    content = "".join(separator.join(row) + "\n" for row in (["step", *names], ["1"] * 1501, ["2"] * 1501))
    assert values(report_of(tmp_path, {"r.csv": content})) == dict.fromkeys(names, 2)


def test_700_tests_with_three_numbers_each(read):
    tests = {f"test_{index}": {"loss": 1, "acc": 0.5, "times": [1, 2, 3]} for index in range(700)}
    assert len(values(read("r.json", json.dumps(tests)))) == 2100


def test_the_state_of_a_trainer_gives_its_curves_and_its_settings(read):
    state = json.loads((WRITTEN / "trainer_state.json").read_bytes())
    last = {key: value for row in state["log_history"] for key, value in row.items()}
    report = read("trainer_state.json", json.dumps(state))
    assert [values(report)[f"log_history.{key}"] for key in ("loss", "eval_loss")] == [
        last["loss"],
        last["eval_loss"],
    ]
    assert (
        codes(report) == [] and not {"log_history.learning_rate", "train_batch_size"} & values(report).keys()
    )
    conditions = report.sections[0].conditions
    peak = max(row.get("learning_rate", 0) for row in state["log_history"])
    assert (float(conditions["log_history.learning_rate"]), conditions["train_batch_size"]) == (
        pytest.approx(peak),
        "8",
    )


@pytest.mark.parametrize(
    "logs", [[WRITTEN / "lightning" / "metrics.csv"], EVENTS], ids=["CSV", "TensorBoard"]
)
def test_both_logs_of_lightning_give_the_same(tmp_path, logs):
    if logs is EVENTS:
        pytest.importorskip("tensorboard")
    rows = csv.DictReader((WRITTEN / "lightning" / "metrics.csv").read_text("utf-8").splitlines())
    last = {key: float(cell) for row in rows for key, cell in row.items() if cell and "loss" in key}
    files = {path.name: path.read_bytes() for path in logs} | {"hparams.yaml": "layers: 3\n"}
    report = report_of(tmp_path, files)
    assert (values(report), codes(report)) == (pytest.approx(last), [])
    assert report.sections[0].conditions == {"last step": "35", "lr-SGD": "0.05", "layers": "3"}
    assert codes(report_of(tmp_path, files | {"hparams.yaml": "{}\n"})) == []


@pytest.mark.parametrize("new_style", [False, True])
def test_event_files_as_torch_writes_them(tmp_path, new_style):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_text("note", "hello")
        for step, (loss, acc) in enumerate([(0.9, 0.5), (0.3, math.nan)]):
            writer.add_scalar("train/loss", loss, step, new_style=new_style)
            writer.add_scalar("acc", acc, step, new_style=new_style)
    report = report_of(tmp_path, {path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert (values(report), codes(report)) == ({"train/loss": 0.3}, [("not_finite", "acc")])


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-3], lambda data: data[:-5] + b"\0" + data[-4:], lambda data: data + bytes(64)],
)
def test_a_damaged_event_file_is_an_error(read, damage):
    pytest.importorskip("tensorboard")
    report = read(EVENTS[0].name, damage(EVENTS[0].read_bytes()))
    assert (codes(report), "val_loss" in values(report)) == ([("unreadable", EVENTS[0].name)], True)
    check_evidence(report)


def test_without_the_extra_the_message_names_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(InputError, match=r"pip install tensorboard"):
        read(EVENTS[0].name, EVENTS[0].read_bytes())


def test_quick_takes_a_folders_results_by_their_names_and_tools(tmp_path):
    files = {
        **{
            "accuracy.json": '{"top1": 0.5}',
            "eval_results.json": '{"f1": 1}',
            "test_results.json": '{"loss": ',
        },
        **{"config.json": '{"layers": 2}', "label_map.json": '{"cat": 0}', "memory.json": "[[1], [2]]"},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    shutil.copy(WRITTEN / "hyperfine.json", tmp_path / "a.json")
    report = reportgen.quick(tmp_path)
    assert [(each.inputs[0].path.rpartition("/")[2], each.status) for each in report.sections] == [
        ("eval_results.json", "ok"),
        ("test_results.json", "failed"),
        ("a.json", "ok"),
        ("accuracy.json", "ok"),
    ]
    assert "cut off" in report.sections[1].error


def test_quick_takes_a_folders_event_files_as_one_run_and_pairs_it_with_the_next(tmp_path):
    pytest.importorskip("tensorboard")
    for path in EVENTS:
        shutil.copy(path, tmp_path)
    # The first record of a file only gives its version, so this log holds no scalar.
    content = EVENTS[0].read_bytes()
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile" / EVENTS[0].name).write_bytes(content[: 16 + int.from_bytes(content[:8], "little")])
    before = reportgen.quick(tmp_path)
    assert [(each.status, len(each.inputs)) for each in before.sections] == [("ok", 2)]

    for path in tmp_path.glob("events.*"):
        path.rename(path.with_name(path.name.replace("1798878665.host.1", "1798965065.other.77")))
    changes = reportgen.quick(tmp_path, baseline=before).document.changes("metrics")
    assert changes.metrics["val_loss"].outcome == "same"
