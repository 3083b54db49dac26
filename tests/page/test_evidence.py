"""Which row or part of a picture a finding's names lead to."""

import re

import pytest

from reportgen.model import Finding
from reportgen.outputs.templating import environment
from reportgen.renderers.axes import Axis, Mark, Spot
from reportgen.renderers.charts import Row, heat_map, stacked_bars
from reportgen.renderers.gantt import Bar, Lane, gantt
from reportgen.renderers.plots import Point, plot
from reportgen.renderers.svg import Kind
from reportgen.views.kit import Column, Detail, Table, Text
from reportgen.views.section import Outline, ui_macros

KINDS = [Kind("read", "#0072b2"), Kind("write", "#e69f00")]
TABLE = Table(
    [Column("Dump"), Column("Fault")],
    [["a", "leak"], ["a", "padding"], [Text("b…", full="b in full", also=["b1"]), "leak"]],
)


def drawn(source, *names, evidence="it", most_rows=1000, **variables):
    finding = Finding(
        "error", "x.y", "subject", "It costs 5 ms.", evidence=evidence, about=names, figure="5 ms"
    )
    jinja = environment()
    ui = ui_macros(jinja, "s--", Detail(table_rows=most_rows), Outline("s--", [finding]))
    return jinja.from_string(source).render(ui=ui, **variables)


def marked_rows(html):
    return [
        re.sub(r"<.*?>", "", row.replace("</td><td", "|<td"))
        for row in re.findall(r'<tr class="marked">(.*?)</tr>', html)
    ]


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (["a", "leak"], ["a 5 ms|leak"]),
        (["b in full"], ["b… 5 ms|leak"]),
        (["b1", "padding"], ["a|padding", "b… 5 ms|leak"]),
        (["leak"], ["a 5 ms in all|leak", "b…|leak"]),
        (["lea"], []),
    ],
)
def test_the_rows_with_the_most_names_are_marked(names, rows):
    assert marked_rows(drawn("{{ ui.table('it', table) }}", *names, table=TABLE)) == rows


def test_a_named_row_outlasts_max_size():
    html = drawn("{{ ui.table('it', table) }}", "b1", table=TABLE, most_rows=1)
    assert marked_rows(html) == ["b… 5 ms|leak"] and ">padding<" not in html


def test_only_a_table_within_the_evidence_is_marked_and_only_its_fold_is_open():
    fold = "{{% call ui.fold('{0}', 'Title') %}}{{{{ ui.table('{0}-rows', table) }}}}{{% endcall %}}"
    before, within = drawn(fold.format("other") + fold.format("it"), "b1", table=TABLE).split("<details")[1:]
    assert " open" not in before and marked_rows(before) == []
    assert " open" in within and len(marked_rows(within)) == 1


def in_units(chart, names, x, y):
    """The first place that the names lead to, in the units of the axes."""
    left, top, width, height = (
        float(re.search(rf'class="shapes".*? {side}="([\d.]+)"', chart.svg)[1])
        for side in ("x", "y", "width", "height")
    )
    area = chart.locate(names)[0]
    across = [(edge - left) / width * x for edge in (area.x, area.x + area.width)]
    return pytest.approx(
        [*across, *(y - (edge - top) / height * y for edge in (area.y + area.height, area.y))], abs=1e-3
    )


def test_two_bars_that_overlap_are_ringed_where_they_do_in_both_pictures():
    bars = [Bar(0, 6, 0, 50, "victim"), Bar(5, 9, 49, 80, "writer"), Bar(7, 8, 0, 10, "apart", key="k1 k2")]
    chart = gantt(bars, Axis(0, 10), Axis(0, 100), KINDS, "Map", spots=[Spot("gap", 1, 2, 60, 70)])
    for layout in (chart, chart.narrow):
        assert in_units(layout, ["victim", "writer"], 10, 100) == [5, 6, 49, 50]
        assert in_units(layout, ["k2"], 10, 100) == [7, 8, 0, 10]
        assert in_units(layout, ["gap"], 10, 100) == [1, 2, 60, 70]
        assert len(layout.locate(["victim", "apart"])) == 2 and not layout.locate(["k"])
    assert drawn("{{ ui.chart('it', chart) }}", "victim", "writer", chart=chart).count('class="ring n1"') == 2


def test_a_plot_knows_its_points_and_marks():
    chart = plot(
        [],
        Axis(0, 10),
        Axis(0, 100),
        "Plot",
        points=[Point(3, 40, "peak\nmore")],
        marks=[Mark("limit", y=80)],
    )
    assert in_units(chart, ["peak"], 10, 100) == [3, 3, 40, 40]
    assert in_units(chart, ["limit"], 10, 100) == [0, 10, 80, 80]


def test_a_row_and_a_column_name_one_cell():
    bars = stacked_bars([Row("short", [1, 3], "the whole name"), Row("other", [2, 2])], KINDS, "us", "Bars")
    (row,), (cell,) = bars.locate(["the whole name"]), bars.locate(["write", "the whole name"])
    assert (cell.x + cell.width, cell.width) == pytest.approx((row.x + row.width, row.width * 3 / 4))
    heat = heat_map([[1, 2], [3, 4]], ["r0", "r1"], ["c0", "c1"], "us", "Heat")
    (column,), (cell,) = heat.locate(["c1"]), heat.locate(["r1", "c1"])
    assert (cell.x, cell.y, cell.height) == (column.x, column.y + cell.height, column.height / 2)


@pytest.mark.parametrize(
    ("chart", "line"),
    [
        (stacked_bars([Row("a", [25_500]), Row("b", [9])], KINDS[:1], "us", "Bars"), "a, <b>25.5 ms</b>"),
        (stacked_bars([Row("a", [1, 2])], KINDS, "us", "Bars"), "a"),
        (heat_map([[7]], ["a"], ["step 1"], "us", "Heat"), "a, step 1, <b>7 µs</b>"),
        (gantt([Bar(0, 4, 0, 1, "a")], Axis(0, 9, "us"), [Lane("")], KINDS, "Bars"), "a, <b>4 µs</b>"),
    ],
    ids=["a bar", "a row of several", "a cell", "an event"],
)
def test_a_rings_label_gives_its_bars_own_name_and_value(chart, line):
    html = drawn("{{ ui.chart('it', chart) }}", "a", chart=chart)
    assert f"Ringed: {line}.</p>" in html and not re.search(r"\b(?<!\.)5 ms", html)
