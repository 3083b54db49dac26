"""What the docs promise to those who write templates, and how a table finds its cells."""

import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import reportgen
from reportgen.errors import UsageError
from reportgen.outputs.templating import environment
from reportgen.renderers.axes import Axis, Mark
from reportgen.renderers.plots import Point, plot
from reportgen.views.kit import Column, Detail, Quantity, Table, Text
from reportgen.views.records import table_records
from reportgen.views.section import ui_macros
from tests.support import ROOT

STORED = ROOT / "tests" / "formats" / "format1"


def first_cells(page, heading):
    """Of the rows of the docs' table whose first heading this is."""
    table = (ROOT / "docs" / page).read_text(encoding="utf-8").partition(f"\n| {heading} |")[2]
    return [re.split(r"(?<!\\)\|", row)[1] for row in table.partition("\n\n")[0].splitlines()[2:]]


def test_each_documented_block_can_be_replaced(tmp_path):
    blocks = [cell.strip("` ") for cell in first_cells("config.md", "block of `report.html`")]
    assert blocks == ["title", "extra_style", "header", "footer", "body"]
    own = "".join(
        f"{{% block {name} %}}{name} of {{{{ document.title }}}}{{{{ super() }}}}{{% endblock %}}"
        for name in blocks
    )
    (tmp_path / "report.html").write_text('{% extends "default/report.html" %}' + own, encoding="utf-8")
    html = reportgen.Report(reportgen.load(STORED / "baseline.json").document, templates=tmp_path).html()
    assert [name for name in blocks if f"{name} of Nightly" not in html] == []


def test_each_documented_macro_exists_with_its_arguments():
    documented = " ".join(first_cells("collectors.md", "macro or filter"))
    ui, calls = ui_macros(environment(), "", Detail()), re.findall(r"ui\.(\w+)\(([\w, =]*)", documented)
    for name, arguments in [*calls, ("mark", "id, names")]:
        names = tuple(re.findall(r"(?<![=\w])\w+", arguments))
        assert getattr(ui, name).arguments[: len(names)] == names
    filters = re.findall(r"\\\|(\w+)", documented)
    assert (len(calls), len(filters)) == (11, 3)
    assert {*filters, "human", "exact", "counted"} <= environment().filters.keys()


def test_a_column_shows_its_field_wherever_it_stands():
    rows = [
        SimpleNamespace(name="a", idle=SimpleNamespace(us=3), lost=0),
        SimpleNamespace(name="b", idle=None, lost=0),
    ]
    columns = [
        Column("Idle", "us", field="idle.us", optional=True),
        Column("Lost", "us", field="lost", optional=True),
        Column("Name", field=lambda row: row.name.upper()),
    ]
    assert table_records(Table(columns, rows)).rows == [
        {"Idle (us)": 3, "Name": "A"},
        {"Idle (us)": None, "Name": "B"},
    ]


def test_a_column_without_a_field_shows_the_item_at_its_position():
    table = Table([Column("File"), Column("Lines", "count")], list({"a.log": 2}.items()))
    assert table_records(table).rows == [{"File": "a.log", "Lines": 2}]


@pytest.mark.parametrize(
    ("section", "name"), [("memory", "m0-peak-tensors"), ("step", "op-table"), (None, "inputs")]
)
def test_asking_for_a_table_draws_no_row_and_no_zooming_chart(monkeypatch, section, name):
    monkeypatch.setattr("reportgen.views.section.shown_rows", None)
    monkeypatch.setattr("reportgen.views.kineto.timeline_chart.gantt", None)
    monkeypatch.setattr("reportgen.views.mlir.maps.gantt", None)
    assert reportgen.load(STORED / "report.html").table(section, name)


def test_a_copy_that_uses_what_is_gone_is_refused_with_its_place(tmp_path, monkeypatch):
    monkeypatch.delenv("REPORTGEN_DEBUG")
    source = (ROOT / "templates" / "ui.html").read_text(encoding="utf-8")
    (tmp_path / "ui.html").write_text(source.replace("is_in(id)", "is_in(id, open)"), encoding="utf-8")
    document = reportgen.load(STORED / "baseline.json").document
    with pytest.raises(UsageError, match=r"ui\.html:\d+: TypeError.*copy it again"):
        reportgen.Report(document, templates=tmp_path).html()


def test_cells_are_escaped_and_closed():
    table = Table([Column("Name"), Column("Note")], [(Text("<b>\x1b", tip='"<', href='#"'), "")], keys=['"'])
    html = ui_macros(environment(), "", Detail()).table("it", table)
    assert (
        '<tr data-key="&#34;" data-pick="&#34;"><td title="&#34;&lt;"><a href="#&#34;">&lt;b&gt;\\x1b</a></td>'
        "<td></td></tr>"
    ) in html


def test_the_picture_for_phones_borrows_the_right_hover_text_after_an_empty_one():
    chart = plot([], Axis(0, 2), Axis(0, 2), "", points=[Point(1, 1, "Peak")], marks=[Mark("", x=1)])
    tips = [each.text for each in ElementTree.fromstring(chart.svg).iter("title")]
    assert tips[int(re.findall(r'data-tip="(\d+)"', chart.narrow.svg)[-1])] == "Peak"


def test_a_number_in_words_keeps_its_unit():
    table = Table(
        [Column("Change", "")], [(Text("+5%", number=Quantity(5, "percent")),), (Quantity(2, "pt"),)]
    )
    assert table_records(table).rows == [
        {"Change": 5, "Change unit": "percent"},
        {"Change": 2, "Change unit": "pt"},
    ]
