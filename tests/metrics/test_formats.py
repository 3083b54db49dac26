"""JSON, YAML and JSON Lines: which names and values they give, and how damage is reported."""

import gzip
import json

import pytest

from reportgen import InputError
from tests.metrics.reading import codes, report_of, values
from tests.support import check_evidence

NESTED = {"eval.mmlu.acc": 0.712, "loss": 1.25, "eps": 1e-5}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.json", '{"eval": {"mmlu": {"acc": 0.712}}, "loss": 1.25, "eps": 1e-5, "model": "a", "ok": true}'),
        ("r.json", '{"eval.mmlu": {"acc": "0.712"}, "loss": 1.25, "eps": 1e-5, "x": null}'.encode("utf-16")),
        ("r.txt", '{"eval": {"mmlu": {"acc": 0.712}}, "loss": 1.25, "eps": 1e-5, "timestamp": 1769824800}'),
        ("r.jsonl", '{"eval": {"mmlu": {"acc": 0.712}}}\r\n\r\n{"loss": 1.25}\r\n{"eps": 1e-5}'),
        ("r.json", '{"eval": {"mmlu": {"acc": 0.712}}}\n{"loss": 1.25}\n{"eps": 1e-5}\n'),
        (
            "r.yaml",
            "\ufeff# Results\neval:\n  mmlu: {acc: 0.712}\nloss:\u00a01.25\neps: 1e-5\nday: 2026-01-31\n",
        ),
        ("r.yml", "<<: {loss: 9, eps: 1e-5}\nloss: 1.25\neval.mmlu.acc: .712\ncommit: 12e3456\n"),
    ],
)
def test_nested_keys_are_joined_by_dots(read, name, content):
    report = read(name, content)
    assert values(report) == NESTED
    assert codes(report) == []


def test_what_is_no_number_is_listed_with_the_reason(read):
    report = read("r.json", '{"loss": 1, "model": "a", "best": null, "mixed": [1, "x"]}')
    assert [tuple(row.values()) for row in report.table("eval", "left-out")] == [
        ("model", "It is text."),
        ("best", "It has no value."),
        ("mixed", "Its list mixes numbers with text or with other units."),
    ]


def test_a_list_of_records_is_a_table_under_its_key(read):
    history = [{"step": 10, "epoch": 0.5, "loss": 2.0}, {"step": 20, "epoch": 1.0, "loss": 1.0}]
    state = {"best_metric": 0.5, "log_history": [*history, {"step": 20, "epoch": 1.0, "eval_loss": 1.5}]}
    report = read("trainer_state.json", json.dumps(state))
    assert values(report) == {"best_metric": 0.5, "log_history.loss": 1.0, "log_history.eval_loss": 1.5}
    assert report.sections[0].curves["log_history.loss"].x == (10, 20)
    assert codes(report) == []


def test_lists_beside_a_list_of_steps_are_curves(read):
    report = read("r.json", '{"epoch": [1, 2, 3], "loss": [0.9, 0.7, 0.8], "times": [1, 3]}')
    assert values(report) == {"loss": 0.8, "times": 2}
    assert list(report.sections[0].curves) == ["loss"]


def test_a_log_that_is_cut_off_keeps_its_lines_and_fails(read):
    report = read("log.jsonl", '{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n{"step": 3, "lo')
    assert (values(report), codes(report), report.verdict) == (
        {"loss": 1},
        [("unreadable", "log.jsonl")],
        "fail",
    )
    assert "Line 3 " in report.sections[0].findings[0].message
    check_evidence(report)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.json", "", "r.json: the file is empty"),
        ("r.json", '{"loss": 1,\n"acc": ', "r.json:2: .* cut off"),
        ("r.json", '{"loss": 1,}', "remove the comma"),
        ("r.json", "{'loss': 1}", "double quotes"),
        ("r.json", '// run 7\n{"loss": 1}', "no comments"),
        ("r.json", '{"loss": 1, "loss": 2}', '"loss" has two different values'),
        ("r.json", '{"a.b": 1, "a": {"b": 2}}', "two numbers get the name `a.b`"),
        ("r.json", '{"model": "a"}', "it holds no number"),
        ("r.json", '{"traceEvents": []}', "collector: kineto"),
        ("r.json", '{"format": 1, "generator": "reportgen 0.1.0"}', "a stored report"),
        ("r.json", '{"a":' * 200 + "1" + "}" * 200, "nesting"),
        ("r.json", "[" * 100_000, "nested too deeply"),
        ("r.json", json.dumps({f"m{index}": index for index in range(10_001)}), "at most 10,000"),
        ("r.json.gz", gzip.compress(b'{"loss": 1}', mtime=0), "gunzip"),
        ("r.jsonl", "loss: 1\n", "r.jsonl:1: not JSON Lines"),
        ("r.xlsx", b"PK\x03\x04", "save the sheet as CSV"),
        ("r.yaml", "a:\n\tb: 1\n", "r.yaml:2: not valid YAML"),
        ("r.yaml", "loss: !!python/object/apply:numpy.float64 [1]\n", "r.yaml:1: .*float\\(value\\)"),
        (
            "r.yaml",
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_files_share_a_section_and_only_a_name_in_several_gets_a_prefix(tmp_path):
    report = report_of(tmp_path, {"train.json": '{"loss": 1, "speed": 5}', "test.yaml": "loss: 2\nacc: 0.5"})
    assert values(report) == {"train.loss": 1, "speed": 5, "test.loss": 2, "acc": 0.5}


def test_one_unreadable_file_among_several_is_an_error(tmp_path):
    report = report_of(tmp_path, {"a.json": '{"loss": 1}', "b.json": '{"acc": '})
    assert (values(report), codes(report), report.exit_code) == ({"loss": 1}, [("unreadable", "b.json")], 1)
    check_evidence(report)


def test_files_that_are_repeats_give_a_mean_and_a_spread(tmp_path):
    files = {f"seed{seed}/r.json": json.dumps({"acc": acc}) for seed, acc in enumerate([0.7, 0.8, 0.9])}
    whole = report_of(tmp_path, files, repeats=True)
    metric = whole.sections[0].metrics["acc"]
    assert (metric.value, metric.spread, metric.steps) == (pytest.approx(0.8), pytest.approx(0.1), 3)
    assert codes(whole) == []

    short = report_of(tmp_path, files | {"seed3/r.json": '{"loss": 1, "acc": 0.8}'}, repeats=True)
    assert codes(short) == [("incomplete_repeat", name) for name in files]
    check_evidence(short)
