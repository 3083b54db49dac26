import gzip
import json
import re

import msgspec
import pytest

import reportgen
from reportgen.collectors.fusion import trim
from reportgen.collectors.fusion.facts import Measurement
from reportgen.fusion import Partition, partition
from reportgen.judge.ranking import ranked_changes
from reportgen.views.fusion.dataflow import Stretch, dataflow_chart, stretches
from tests.browsing import label_collisions, open_folds, overflow_px, serious_violations
from tests.fusion.building import (
    Fn,
    collected,
    exported,
    nn,
    nodes_of,
    random_model,
    resnet,
    rewritten,
    torch,
)
from tests.support import HOSTILE, ROOT, build_report, check_page


def report_of(archive, **options):
    return build_report({"id": "net", "collector": "fusion", "model": str(archive), **options})


def test_repeated_blocks_fold():
    facts = partition(*resnet(32)).facts
    assert stretches(facts) == [Stretch(0, 1), Stretch(1, 2, 32, "layers.0")]
    picture = dataflow_chart(facts, stretches(facts), {}).svg
    assert "×32 layers.0" in picture and picture.count("<title>") == 3


def test_blocks_that_cost_the_same_but_are_wired_differently_do_not_fold():
    def model(chained):
        def forward(model, x):
            a = nn.functional.max_pool1d(x, 1)
            b = a.sort().values
            c = nn.functional.max_pool1d(x, 1)
            d = (c if chained else x).sort().values
            return a, b, c, d

        return partition(Fn(forward), torch.zeros(2, 8)).facts

    assert [stretches(model(chained)) for chained in (True, False)] == [[Stretch(0, 2, 2)], [Stretch(0, 4)]]


def test_a_join_of_far_subgraphs_is_drawn():
    def forward(model, x):
        return x.exp(), model.layers(x).tanh()

    model = Fn(forward, layers=resnet(4)[0].layers)
    facts = partition(model, torch.zeros(1, 4, 8, 8), fuse=[["exp", "tanh"]]).facts
    assert dataflow_chart(facts, stretches(facts), {}).svg.count("<title>") == len(facts.subgraphs)


@pytest.mark.parametrize("count", [0, 10])
def test_a_graph_too_large_to_store_keeps_its_totals(resnet_archive, monkeypatch, count):
    whole = report_of(resnet_archive)
    monkeypatch.setattr(trim, "MOST_OPERATORS", count)
    result = collected(resnet_archive)
    assert len(result.facts.graph.operators) == count
    assert result.metrics["fused_bytes"] == whole.sections[0].metrics["fused_bytes"].value
    section = msgspec.structs.replace(whole.sections[0], data=msgspec.to_builtins(result.facts))
    html = check_page(reportgen.Report(msgspec.structs.replace(whole.document, sections=(section,))))
    assert f"holds the first {count} of 22 operators" in html


def test_a_comparison_names_the_subgraphs_that_changed(resnet_archive, tmp_path):
    report_of(resnet_archive).save(tmp_path / "old.html")
    section = {
        "id": "net",
        "collector": "fusion",
        "model": str(resnet_archive),
        "split_after": ["layers.1.bn1"],
    }
    changes = build_report(section, baseline=str(tmp_path / "old.html")).document.changes("net")
    assert changes.metrics["fused_bytes"].delta == 2 * 1024
    assert {part.label for part in changes.explanations["subgraph_bytes"].parts} == {
        "layers.1.conv1 (Conv_BN_ReLU_Conv_BN)",
        "layers.1.conv1 (Conv_BN)",
        "layers.1.conv2 (ReLU_Conv_BN)",
    }


def test_a_comparison_leads_with_the_traffic(tmp_path):
    report_of(exported(tmp_path / "old.pt2", *resnet(1))).save(tmp_path / "old.html")
    section = {"id": "net", "collector": "fusion", "model": str(exported(tmp_path / "new.pt2", *resnet(3)))}
    report = build_report(section, baseline=str(tmp_path / "old.html"))
    assert ranked_changes(report.document)[0].name == "fused_bytes"


def test_the_same_model_gives_the_same_bytes(resnet_archive, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    first, second = (report_of(resnet_archive).html() for _ in range(2))
    assert first == second and str(resnet_archive.parent) not in first


@pytest.mark.parametrize(("width", "dark"), [(1440, False), (375, True)])
def test_it_reads_well(open_page, tmp_path, width, dark):
    page = open_page(
        report_of(exported(tmp_path / "net.pt2", *random_model(2, steps=40))), width=width, dark=dark
    )
    open_folds(page)
    page.locator("#net--editor").scroll_into_view_if_needed()
    page.wait_for_selector("[data-total]")
    assert (overflow_px(page), label_collisions(page), serious_violations(page)) == (0, [], [])


def test_it_is_whole_without_scripts(open_page, resnet_archive):
    page = open_page(report_of(resnet_archive), scripts=False)
    assert page.locator(".fusion-group").count() == 7
    page.locator("#net--partition summary").first.click()
    group = page.locator(".fusion-group").nth(1)
    group.wait_for(state="visible")
    assert "Add has another input" in group.text_content()
    assert "×3 layers.0" in page.locator("#net--dataflow").text_content()


def test_names_stay_text(open_page, resnet_archive, tmp_path):
    def poison(program):
        for node, text in zip(nodes_of(program), HOSTILE * 3, strict=False):
            node["name"] = text
            node["metadata"]["nn_module_stack"] = f"key,{text.replace(';', '')},{text.replace(';', '')}"
        for node, text in zip(nodes_of(program)[10:], HOSTILE, strict=False):
            node["target"] = text

    archive = rewritten(resnet_archive, tmp_path / "net.pt2", poison)
    report = report_of(archive, hardware={"peak": 1e12, "bandwidth": 1e9, "name": HOSTILE[0]})
    html = check_page(report)
    assert len(html) < 1_000_000 and not re.search("[\x00\x1b\u202e]", html)
    page = open_page(report)
    open_folds(page)
    page.locator("#net--editor").scroll_into_view_if_needed()
    page.get_by_role("button", name="Split").first.click()
    assert HOSTILE[0] in page.locator(".fusion-list").inner_text()
    assert overflow_px(page) == 0


def test_a_subgraph_that_an_excerpt_cuts_short_gets_no_measured_time(monkeypatch):
    # The first chain ends with the last operator, and two others start before that.
    def forward(model, x):
        first, others = x.sin(), (x.cos(), x.exp())
        return others, first.tanh()

    facts = partition(Fn(forward), torch.zeros(64)).facts
    graph = msgspec.structs.replace(
        facts.graph,
        operators=[msgspec.structs.replace(each, measured_us=1.0) for each in facts.graph.operators],
    )
    monkeypatch.setattr(trim, "MOST_OPERATORS", 3)
    report = reportgen.quick(
        Partition(msgspec.structs.replace(facts, graph=graph, measurement=Measurement("CPU", 7, 4.0, 0.0)))
    )
    assert [row["Pattern"] for row in report.table(report.sections[0].id, "measured-table")] == ["Cos", "Exp"]


def test_missed_fusions_of_the_first_release_show_their_traffic_and_no_time(tmp_path):
    stored = json.loads(gzip.decompress((ROOT / "tests/formats/format1/filled/fusion.json.gz").read_bytes()))
    (first, *_) = next(each for each in stored["sections"] if each["id"] == "measured")["data"]["balance"][
        "missed"
    ]
    first["pairs"] = 3
    (tmp_path / "old.json").write_text(json.dumps(stored), encoding="utf-8")
    row = reportgen.load(tmp_path / "old.json").table("measured", "missed")[0]
    assert (row["Places"], row["Traffic (bytes)"], row["Time (us)"]) == (3, 3 * 1024, None)
