"""The findings about `torch.compile` agree with what `TORCH_LOGS` prints."""

import inspect
import logging
import re

import pytest

import reportgen
from tests.support import check_page

torch = pytest.importorskip("torch")


@pytest.fixture
def torch_logs():
    """What `TORCH_LOGS=recompiles,graph_breaks` would print."""
    pytest.importorskip("torch._dynamo").reset()
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    torch._logging.set_logs(recompiles=True, graph_breaks=True)
    logging.getLogger("torch._dynamo").addHandler(handler)
    yield lines
    logging.getLogger("torch._dynamo").removeHandler(handler)
    torch._logging.set_logs()
    torch._dynamo.reset()


def profiled(function, inputs, warmup=2, steps=3):
    compiled, remaining = torch.compile(function, backend="eager"), iter(inputs)
    return reportgen.profile(lambda: compiled(*next(remaining)), steps, warmup=warmup)


def about_compiling(report):
    check_page(report)
    return {each.code: each for each in report.section("kineto").findings if each.subject == "torch.compile"}


def place_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"test_compiling.py:{first + next(index for index, line in enumerate(lines) if words in line)}"


def tagged(x, tag):
    if tag == "a":
        x = x + 1
    return x * 2


def test_a_guard_on_a_string_is_named_with_its_line_and_dynamic_is_not_advised(torch_logs):
    report = profiled(tagged, [(torch.ones(2), tag) for tag in "abcde"])
    finding, logged = about_compiling(report)["kineto.recompile"], "\n".join(torch_logs)
    for words in ("tag == 'a'", place_of(tagged, "if tag")):
        assert words in finding.message and words in logged
    assert f"again {logged.count('Recompiling function tagged')} times" in finding.message
    assert (
        finding.severity == "warning" and "dynamic" not in finding.remedy and "eager" not in finding.message
    )


def test_falling_back_to_eager_mode_before_the_recording_is_reported_only_for_code_that_runs(torch_logs):
    compiled = torch.compile(tagged, backend="eager")
    with torch._dynamo.config.patch(recompile_limit=2):
        for tag in "abc":
            compiled(torch.ones(2), tag)
        report = reportgen.profile(lambda: compiled(torch.ones(2), "z"))
    assert any("hit config.recompile_limit" in line for line in torch_logs)
    assert "`tagged` hit the recompile limit" in about_compiling(report)["kineto.recompile"].message
    assert about_compiling(profiled(lambda x: x + 1, [(torch.ones(2),)] * 5)) == {}


def test_a_size_that_varies_once_in_the_warm_up_is_a_note_and_a_change_of_the_work(torch_logs):
    steady = profiled(tagged, [(torch.ones(3), "b")] * 5)
    torch._dynamo.reset()
    varied = profiled(tagged, [(torch.ones(size), "b") for size in (2, 3, 3, 3, 3)])
    finding = about_compiling(varied)["kineto.recompile"]
    assert (about_compiling(steady), finding.severity, "mark_dynamic" in finding.remedy) == ({}, "info", True)
    assert re.search(r"tensor 'x' size mismatch at index 0. expected 2, actual 3", "\n".join(torch_logs))[
        0
    ] in (finding.message)
    work = reportgen.diff(steady, varied).document.changes("kineto").work
    assert work.sentences[0].startswith("Causes of recompiling went from 0 to 1")


def test_one_graph_for_evaluation_is_no_fault(torch_logs):
    compiled = torch.compile(tagged, backend="eager")
    with torch.no_grad():
        compiled(torch.ones(2), "a")
    assert about_compiling(reportgen.profile(lambda: compiled(torch.ones(2), "a"))) == {}
    assert any("Recompiling" in line for line in torch_logs)


def signed(x):
    if x.sum() > 0:
        return x + 1
    return x - 1


def reads(x):
    return (x * 2) * x.max().item()


@pytest.mark.parametrize(
    ("function", "line", "reason", "cure"),
    [
        (signed, "if x.sum", "a branch on a tensor's value", "torch.where"),
        (reads, ".item", "item()", "a tensor"),
    ],
)
def test_a_graph_break_has_its_line_its_reason_and_its_cure(torch_logs, function, line, reason, cure):
    report = profiled(lambda x: function(x.sin()).cos(), [(torch.ones(2),)] * 5)
    finding, place = about_compiling(report)["kineto.graph_break"], place_of(function, line)
    assert re.search(f"Graph break in user code at .*{place}", "\n".join(torch_logs))
    assert place in finding.message and reason in finding.message and cure in finding.remedy
    assert finding.figure == "1 graph break"
