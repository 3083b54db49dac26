"""Which section of the baseline a section is compared with."""

import shutil

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import reportgen
from reportgen.cli import cli
from reportgen.core.limits import Limits
from reportgen.judge import judge
from reportgen.judge.baseline import BaselineRun, Found
from reportgen.judge.pairing import pair_sections
from reportgen.judge.rules import BaselineChoice
from reportgen.model import FORMAT, Baseline, Budget, Document, Finding, Input, Metric, Section
from reportgen.pipeline.baseline import ThisRun, find_baseline
from tests.judge.runs import keep, run
from tests.support import ROOT


def sections(text, pair_by="inputs"):
    """`a b+c` makes two sections with ids by position. `a=x` gives the file `a` the content `x`."""
    made = []
    for number, files in enumerate(text.split(), 1):
        inputs = [Input(name, 1, content or f"{name} {text}") for name, _, content in _files(files)]
        metrics = {"size": Metric(100 * len(inputs), "bytes", "lower")}
        section_id = "k" if number == 1 else f"k-{number}"
        made.append(Section(section_id, "k", "ok", tuple(inputs), metrics, (), {}, pair_by=pair_by))
    return tuple(made)


def _files(text):
    return [each.partition("=") for each in text.split("+")]


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        pytest.param("m/b m/c", "m/a m/b m/c", {"k-2": "k", "k-3": "k-2"}, id="a file is added"),
        pytest.param("m/b", "m/a m/b", {"k-2": "k"}, id="a second file is added"),
        pytest.param("m/a m/b", "m/b", {"k": "k-2"}, id="a file is gone"),
        pytest.param("m/a m/b", "m/a m/c", {"k": "k"}, id="one model replaces another"),
        pytest.param("a/f b/f", "a/f c/f", {"k": "k"}, id="the same under one file name"),
        pytest.param("a/f b/g", "c/f b/g", {"k-2": "k-2"}, id="only the file name is the same"),
        pytest.param("resnet18 resnet34", "resnet18 resnet50", {"k": "k"}, id="short numbers name a model"),
        pytest.param("a b=x", "a c=x", {"k": "k", "k-2": "k-2"}, id="a file is renamed"),
        pytest.param("a=x b=y", "a=y b=x", {"k": "k", "k-2": "k-2"}, id="the name wins over the content"),
        pytest.param("old.json", "new.json", {"k": "k"}, id="one on each side"),
        pytest.param("mon/b mon/c", "tue/a tue/b tue/c", {"k-2": "k", "k-3": "k-2"}, id="a folder a night"),
        pytest.param("mon/b/f mon/c/f", "tue/a/f tue/c/f", {"k-2": "k-2"}, id="a folder a night and model"),
        pytest.param("mon/f mon/b/f", "tue/f tue/a/f tue/b/f", {"k": "k", "k-3": "k-2"}, id="at two depths"),
        pytest.param(
            "../x/m/b ../x/m/c", "m/a m/b m/c", {"k-2": "k", "k-3": "k-2"}, id="stored whole before"
        ),
        pytest.param(
            "b/gpu1_77.1700000000.pt.trace.json c/x",
            "a/x b/gpu2_9.1800000000.pt.trace.json c/x",
            {"k-2": "k", "k-3": "k-2"},
            id="names with a host and a time",
        ),
        pytest.param(
            "b/events.out.tfevents.1700000000.gpu1.77.0 c/x",
            "a/x b/events.out.tfevents.1800000000.gpu2.9.0 c/x",
            {"k-2": "k", "k-3": "k-2"},
            id="TensorBoard's event files",
        ),
        pytest.param("b/1+b/2 c/1+c/2", "a/3+a/4 c/3+c/4", {"k-2": "k-2"}, id="new dumps in the same folder"),
    ],
)
def test_quick_sections_are_paired_by_their_inputs(old, new, pairs):
    earlier = sections(old, pair_by="id")
    by_id = {each.id: each for each in earlier}
    pairing = pair_sections(sections(new), earlier)
    assert pairing.before == {section_id: by_id[old_id] for section_id, old_id in pairs.items()}
    assert {each.id for each in pairing.removed} == by_id.keys() - pairs.values()


def test_the_sections_of_a_config_are_paired_by_id():
    earlier = sections("a b", "id")
    assert pair_sections(sections("b a", "id"), earlier).before == {each.id: each for each in earlier}


def judged(new, old):
    document = Document(FORMAT, "", "", "", None, None, "pass", new)
    budgets = [Budget("k", "size", "max_increase", "5%"), Budget("k", "size", "max", "1 KiB")]
    return judge(document, Found(BaselineRun(Baseline("old.html", "", ""), old)), budgets)


@pytest.mark.parametrize(
    ("old", "new", "pair_by"),
    [
        ("j/x/f j/y/f", "j/x/f+j/y/f", "inputs"),
        ("mon/x/f mon/y/f", "tue/x/f+tue/y/f", "inputs"),
        ("j/x/f j/y/f", "j/x/f+j/y/f", "id"),
        ("j/a+j/b", "j/a j/b", "inputs"),
    ],
    ids=["merged", "merged in another folder", "merged in a config", "split"],
)
def test_a_merged_or_split_section_counts_as_measured_differently(old, new, pair_by):
    document = judged(sections(new, pair_by), sections(old, "id"))
    assert document.changes("k").metrics["size"].measured_differently
    assert [result.status for result in document.budgets] == ["skipped", "held"]
    assert {finding.code for finding in document.findings} == {"baseline.measured_differently"}
    assert document.verdict == "pass"


def test_a_section_that_only_gained_a_file_is_still_held_to_its_budget():
    document = judged(sections("j/a+j/b"), sections("j/a"))
    assert [result.status for result in document.budgets] == ["broken", "held"]


def test_a_finding_of_any_merged_part_is_not_new():
    finding = Finding("warning", "k.odd", "y", "Odd.")
    first, second = sections("x/f y/f")
    (merged,) = sections("x/f+y/f")
    document = judged((replace(merged, findings=(finding,)),), (first, replace(second, findings=(finding,))))
    assert [each.history for each in document.sections[0].findings] == ["persisting"]


def test_a_median_follows_a_section_whose_position_changed(tmp_path):
    def night(text, *sizes):
        return [
            replace(section, metrics={"size": Metric(size, "bytes", "lower")})
            for section, size in zip(sections(text), sizes, strict=True)
        ]

    for day, each in enumerate([night("b", 10), night("b", 11), night("a b", 500, 12)]):
        keep(tmp_path / "archive", run(*each, night=day))
    this = ThisRun(None, sections=night("a b", 0, 0))
    found = find_baseline(BaselineChoice(path="archive", median_of=3), tmp_path, this, Limits())
    assert [each.metrics["size"].value for each in found.run.sections] == [500, 11]


def test_a_new_file_in_the_folder_does_not_shift_the_comparison(tmp_path, monkeypatch):
    def quick(*arguments):
        CliRunner().invoke(cli, ["quick", "models", *arguments])

    monkeypatch.chdir(tmp_path)
    inputs = ROOT / "configs" / "inputs" / "mlir"
    (tmp_path / "models").mkdir()
    shutil.copy(inputs / "segmenter_final.mlir", "models/b_final.mlir")
    quick("-o", "old.json")
    shutil.copy(inputs / "segmenter_worse_final.mlir", "models/a_final.mlir")
    quick("-o", "new.json", "--baseline", "old.json")
    CliRunner().invoke(cli, ["diff", "old.json", "new.json", "-o", "diff.json"])
    for name in ("new.json", "diff.json"):
        document = reportgen.load(name).document
        assert [section.id for section in document.sections] == ["mlir", "mlir-2"]
        assert list(document.comparison.sections) == ["mlir-2"]
        assert {change.outcome for change in document.changes("mlir-2").metrics.values()} == {"same"}
