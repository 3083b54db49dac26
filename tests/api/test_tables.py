"""`Report.table` and `reportgen export` give whole names and exact values."""

import csv
import dataclasses
import io
import re

import msgspec
import pytest
from click.testing import CliRunner

import reportgen
from reportgen.cli import cli
from reportgen.collectors.metrics import COLLECTOR
from reportgen.pipeline.tables import COMMON_TABLES
from tests.support import ROOT

LONG_NAME = "layer." * 100 + "loss"
NUMBERS = {"acc": 1 / 3, LONG_NAME: 2**60 + 1, "=1+1": -2, "0.10": 1e-30, 'a,"b"': float("nan"), "é": 1}


@pytest.fixture
def report():
    return reportgen.quick(NUMBERS, baseline={"acc": 0.5}, budgets={"metric": "metrics.acc", "min": 0.4})


def export(*arguments):
    return CliRunner().invoke(cli, ["export", *map(str, arguments)], catch_exceptions=False)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_metrics_findings_and_budgets_are_flat_records(report):
    finite = {name: value for name, value in NUMBERS.items() if value == value}
    metrics = report.table("metrics", "metrics")
    assert {row["name"]: row["value"] for row in metrics} == finite
    assert (metrics[0]["baseline"], metrics[0]["outcome"]) == (0.5, "worse")
    assert [(row["code"], row["subject"]) for row in report.table("metrics", "findings")] == [
        ("metrics.not_finite", 'a,"b"')
    ]
    assert [(row["status"], row["value"]) for row in report.table(None, "budgets")] == [("broken", 1 / 3)]
    on_page = {row["Name"]: row["Value"] for row in report.table("metrics", "numbers")}
    assert on_page == finite | {'a,"b"': "not finite"}


@pytest.mark.parametrize("share", ["per_step", "per_rank"])
def test_a_share_of_a_sum_is_not_given_as_the_baseline_of_the_whole(report, share):
    changes = report.document.changes("metrics").metrics
    changes["acc"] = msgspec.structs.replace(changes["acc"], **{share: True})
    assert report.table("metrics", "metrics")[0]["baseline"] is None


def test_a_value_that_is_only_a_bound_says_so(report):
    metrics = report.section("metrics").metrics
    metrics["acc"] = msgspec.structs.replace(metrics["acc"], only="at_least")
    assert [row["only"] for row in report.table("metrics", "metrics")[:2]] == ["at_least", None]


def test_an_unknown_name_lists_those_that_exist(report):
    with pytest.raises(KeyError, match='did you mean "numbers"'):
        report.table("metrics", "number")
    with pytest.raises(KeyError, match="there are metrics"):
        report.table("eval", "metrics")


def test_pandas_takes_every_table_on_the_page_as_it_is():
    pandas = pytest.importorskip("pandas")
    stored = reportgen.load(ROOT / "sample_reports" / "all.html")
    owners = [None, *(section.id for section in stored.sections)]
    tables = {
        (owner, name): stored.table(owner, name) for owner in owners for name in stored.table_names(owner)
    }
    on_page = re.findall(r'<figure class="table" id="([^"]+)"(.*?)</figure>', stored.html(), re.DOTALL)
    filled = [name for name, content in on_page if "<td" in content and "_metrics" not in name]
    assert len(filled) == sum(bool(rows) for (_, name), rows in tables.items() if name not in COMMON_TABLES)
    for key, rows in tables.items():
        assert {type(value) for row in rows for value in row.values()} <= {
            str,
            int,
            float,
            bool,
            type(None),
        }, key
        assert pandas.DataFrame(rows).shape == (len(rows), len(rows[0]) if rows else 0), key

    step = next(section for section in stored.sections if section.collector == "kineto")
    frame = pandas.DataFrame(tables[step.id, "op-table"]).set_index("Operator")
    first = step.data["ops"][0]
    assert frame["Self (us)"].dtype == float and frame.loc[first["name"], "Self (us)"] == first["self_us"]


def test_tables_are_found_without_running_a_template(monkeypatch):
    stored = reportgen.load(ROOT / "sample_reports" / "all.html")
    monkeypatch.setenv("REPORTGEN_DEBUG", "1")
    monkeypatch.delattr("jinja2.Environment.get_template")
    assert stored.table(None, "inputs")
    assert all(len(stored.table_names(section.id)) > 3 for section in stored.sections)


def test_a_plug_ins_template_can_give_a_table_its_own_id(report, tmp_path, monkeypatch):
    (tmp_path / "own.html").write_text('{{ ui.table("mine", sources) }}', encoding="utf-8")
    plug_in = dataclasses.replace(COLLECTOR, template=tmp_path / "own.html")
    monkeypatch.setattr("reportgen.pipeline.tables.working_collectors", lambda names: {"metrics": plug_in})
    assert report.table("metrics", "mine") == report.table("metrics", "sources") != []


def test_export_keeps_values_exact_and_names_text(report, tmp_path):
    path = report.save(tmp_path / "report.html")
    assert export(path, "-o", tmp_path / "out.csv").exit_code == 0
    text = (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert text == "\ufeff" + export(path).stdout
    assert {row["name"]: row["value"] for row in rows_of(text[1:])} == {
        "acc": "0.3333333333333333",
        LONG_NAME: "1152921504606846977",
        "'=1+1": "-2",
        "'0.10": "1e-30",
        "é": "1",
    }
    assert rows_of(export(path, "--table", "findings").stdout)[0]["subject"] == 'a,"b"'


def test_export_finds_a_table_with_or_without_its_section(tmp_path):
    path = reportgen.quick({"a": 1}, {"b": 2}).save(tmp_path / "report.json")
    assert "metrics-2.numbers" in export(path, "--list").stdout.splitlines()
    assert rows_of(export(path, "--table", "metrics-2.numbers").stdout) == [{"Name": "b", "Value": "2"}]
    assert [row["section"] for row in rows_of(export(path, "--table", "numbers").stdout)] == [
        "metrics",
        "metrics-2",
    ]
    assert export(path, "--table", "findings").stdout.startswith("section,severity,code,")

    wrong = export(path, "--table", "numbrs", "-o", tmp_path / "out.csv")
    assert (wrong.exit_code, (tmp_path / "out.csv").exists()) == (2, False)
    assert 'did you mean "numbers"' in wrong.output
    assert [export(*each).exit_code for each in ([path, "-o", path], [tmp_path], [tmp_path / "no.html"])] == [
        2,
        3,
        3,
    ]


def test_export_gives_an_archives_history_with_its_pruned_runs(tmp_path, monkeypatch):
    for day, numbers in enumerate([{"acc": 0.5}, {"acc": 0.625, "loss": 2}, {"acc": 0.75}], 1):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(day * 86_400))
        path = reportgen.quick(numbers).save(tmp_path / "night.json")
        assert (
            CliRunner().invoke(cli, ["archive", "add", str(path), "--dir", str(tmp_path / "kept")]).exit_code
            == 0
        )
    pruned = CliRunner().invoke(cli, ["archive", "prune", "--dir", str(tmp_path / "kept"), "--keep", "1"])
    assert pruned.exit_code == 0, pruned.output
    assert [
        (row["created"][:10], row["metric"], row["value"])
        for row in rows_of(export(tmp_path / "kept").stdout)
    ] == [
        ("1970-01-02", "metrics.acc", "0.5"),
        ("1970-01-03", "metrics.acc", "0.625"),
        ("1970-01-03", "metrics.loss", "2"),
        ("1970-01-04", "metrics.acc", "0.75"),
    ]
    assert [row["verdict"] for row in rows_of(export(tmp_path / "kept", "--table", "runs").stdout)] == [
        "pass"
    ] * 3
