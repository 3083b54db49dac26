"""Splitting and joining in the page, held to what Python makes of the config lines that the page offers."""

import random

import pytest

import reportgen
from tests.fusion.building import collected, exported, nn, nodes_of, random_model, rewritten, torch
from tests.support import HOSTILE

CONFIG = "sections:\n- id: net\n  collector: fusion\n  model: {archive}\n  strategy: {strategy}\n{lines}"


@pytest.fixture
def editor(open_page, tmp_path):
    return lambda *arguments: Editor(open_page, tmp_path / "report.yaml", *arguments)


class Editor:
    def __init__(self, open_page, config, archive, strategy="fusion", lines=""):
        self.config, self.archive, self.strategy = config, archive, strategy
        self.page = open_page(self.build(lines), fragment="#net--editor")
        self.page.wait_for_selector("[data-total]")
        self.root = self.page.locator("#net--editor")

    def build(self, lines):
        indented = "".join(f"  {line}\n" for line in lines.split("\n"))
        self.config.write_text(
            CONFIG.format(archive=self.archive, strategy=self.strategy, lines=indented), encoding="utf-8"
        )
        return reportgen.build(self.config)

    def press(self, title):
        self.root.get_by_title(title, exact=True).click()

    @property
    def lines(self):
        return self.root.locator(".snippet").text_content()

    @property
    def status(self):
        return self.root.get_by_role("status").inner_text()

    def total(self, key):
        return float(self.root.locator(f"[data-total={key}]").get_attribute("value"))

    def check_against_python(self):
        section = self.build(self.lines).sections[0]
        assert section.status == "ok", section.error
        for key, metric in {
            "subgraphs": "subgraphs",
            "external": "fused_bytes",
            "saved": "saved_percent",
            "time": "estimated_us",
        }.items():
            assert self.total(key) == pytest.approx(section.metrics[metric].value, rel=1e-12), key
        shown = self.root.locator(".fusion-group p b").all_text_contents()
        expected = [
            f"#{number} {each['pattern']}" for number, each in enumerate(section.data["subgraphs"], 1)
        ]
        assert [text[:80] for text in shown] == [text[:80] for text in expected]


def test_a_split_and_a_join_change_the_totals_and_give_config_lines(editor, resnet_archive):
    net = editor(resnet_archive)
    before = net.total("external")
    net.press("Split after layers.0.bn1")
    assert net.total("external") == before + 2048
    net.press("Join layers.1.bn2 with layers.1.add")
    assert net.total("external") == before - 1024
    assert net.lines == "split_after:\n  - layers.0.bn1\nfuse:\n  - [layers.1.conv1, layers.1.add]"
    net.check_against_python()
    net.press("Take back the last change")
    assert net.lines == "split_after:\n  - layers.0.bn1"
    net.press("Take back all changes")
    assert net.total("external") == before


def test_a_join_that_would_make_a_cycle_is_refused_here_as_in_a_config(editor, resnet_archive):
    net = editor(resnet_archive)
    net.press("Join stem with layers.0.add")
    assert "would make a cycle, as #2 (layers.0.conv1) needs a result of #1" in net.status
    assert net.total("subgraphs") == 7
    assert "would make a cycle" in net.build("fuse: [[stem, layers.0.add]]").sections[0].error


@pytest.mark.parametrize(
    ("seed", "strategy"), [(0, "fusion"), (1, "epilogue"), (2, "unfused"), (3, "epilogue")]
)
def test_any_edits_give_what_python_gives(editor, tmp_path, seed, strategy):
    net, rng = editor(exported(tmp_path / "net.pt2", *random_model(seed)), strategy), random.Random(seed)
    for _ in range(2):
        for _ in range(12):
            net.root.locator(".fusion-list button").evaluate_all(
                "(all, at) => all[Math.floor(at * all.length)].click()", rng.random()
            )
        assert "  - " in net.lines
        net.check_against_python()


def test_an_edit_in_every_layer(editor, resnet_archive):
    net = editor(resnet_archive)
    net.root.get_by_label("In every layer").check()
    net.press("Join layers.0.bn2 with layers.0.add")
    net.press("Split after layers.1.bn1")
    assert net.status == "Split after layers.1.bn1, in 3 places."
    assert (net.lines.count(".bn1"), net.lines.count(".add]")) == (3, 3)
    net.check_against_python()


def test_the_edits_of_the_config_can_be_taken_back(editor, resnet_archive):
    net = editor(resnet_archive, "fusion", "split_after: [layers.0.bn1]")
    assert net.lines == "split_after:\n  - layers.0.bn1"
    net.press("Join layers.0.bn1 with layers.0.relu")
    assert net.lines == "split_after: []\nfuse: []"
    net.check_against_python()


def test_odd_names_survive_the_way_through_the_config(editor, tmp_path):
    names = [*HOSTILE, "${HOME}", "$${HOME}", "0", "1.5", "true", "a: b # c", "*", "😀\x85", " padded "]
    plain = exported(
        tmp_path / "plain.pt2", nn.Sequential(*(nn.Tanh() for _ in [*names, ""])), torch.zeros(4)
    )

    def rename(program):
        for node, name in zip(nodes_of(program), names, strict=False):
            node["metadata"]["nn_module_stack"] = f"key,{name.replace(';', '')},Tanh"

    net = editor(rewritten(plain, tmp_path / "net.pt2", rename))
    for _ in names:
        net.root.get_by_role("button", name="Split").first.evaluate("(button) => button.click()")
    assert net.total("subgraphs") == len(names) + 1
    net.check_against_python()


def test_the_lines_are_copied_and_the_graph_is_saved_as_dot(editor, resnet_archive):
    from reportgen.views.fusion.dot import dot_text

    net = editor(resnet_archive)
    net.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    net.press("Split after layers.0.bn1")
    net.press("Copy to the clipboard")
    assert net.page.evaluate("navigator.clipboard.readText()") == "split_after:\n  - layers.0.bn1\n"
    net.page.locator("#net--graph summary").click()
    with net.page.expect_download() as download:
        net.page.get_by_role("button", name="DOT").click()
    assert download.value.path().read_text(encoding="utf-8") == dot_text(collected(resnet_archive).facts)


def test_a_long_list_turns_to_the_operator_sought(editor, tmp_path):
    net = editor(
        exported(tmp_path / "net.pt2", nn.Sequential(*(nn.Tanh() for _ in range(60))), torch.zeros(4)),
        "unfused",
    )
    net.root.get_by_role("searchbox").fill("57")
    net.page.keyboard.press("Enter")
    assert net.status == "57 is in #58."
    assert "51–60 of 60" in net.root.inner_text()
