"""The manual's commands run, its links land, its names exist, and its reference is current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reportgen
from reportgen.config import load_config
from reportgen.pipeline.provenance import VARIABLES
from tests.support import ROOT
from tools import reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def runnable_blocks(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    # .ci/run calls the test command, which would otherwise run itself here.
    return [(language, re.sub(r"(?m)^tools/test\b.*", "", code)) for language, code in blocks]


def run_blocks(page, tmp_path):
    """Returns the copy of the repository that they ran in."""
    checkout = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "node_modules", "out", "__pycache__")
    )
    programs = str(Path(sys.executable).parent)
    # Under CI's variables, all runs of a page would be of one commit, and so not be compared.
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment["PATH"] = programs + os.pathsep + os.environ["PATH"]
    for language, code in runnable_blocks(page):
        done = subprocess.run(
            [*RUNNERS[language], code],
            cwd=checkout,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return checkout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if runnable_blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    run_blocks(page, tmp_path)


def test_the_tutorial_goes_as_it_says(tmp_path):
    """Only what no timing can change is checked."""
    text, out = TUTORIAL.read_text(encoding="utf-8"), run_blocks(TUTORIAL, tmp_path) / "out"
    slow, fast, night = (reportgen.load(out / f"{name}.html") for name in ("slow", "fast", "night"))
    for quote, report in zip(re.findall(r"(?m)^> (.*)", text), [slow, fast, night], strict=True):
        assert quote in report.html()
    assert "fused_attention" in [each.action for each in slow.section("kineto").opportunities]
    assert "scaled_dot_product_attention(" in slow.html()
    assert "fused_attention" not in [each.action for each in fast.section("kineto").opportunities]
    before, after = (each.section("metrics").metrics["loss"].value for each in (slow, fast))
    assert after == pytest.approx(before, rel=1e-3)

    assert (ROOT / "configs" / "tutorial" / "budgets.yaml").read_text(encoding="utf-8") in text
    work, _, loss = (each["status"] for each in night.table(None, "budgets"))
    assert (work, loss) == ("broken", "held")
    kept = sorted((out / "nights" / "runs" / "default").glob("*-*"))
    assert [reportgen.load(path).verdict for path in kept if path.suffix == ".html"] == ["pass", "fail"]
    assert kept[-1].with_suffix(".accepted") in kept


each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def without_blocks(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links(page):
    """Each target, with its anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", without_blocks(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_blocks(page))
    return [re.sub(r"\]\(.*?\)|[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@each_page
def test_links_land(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_the_reference_is_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir()}
    assert written == reference.current_pages(), "run `python -m tools.reference`"


@each_page
def test_a_page_names_only_findings_and_metrics_that_exist(page):
    declared = "".join(path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir())
    text = without_blocks(page)
    names = [
        *re.findall(r"`((?:kineto|memory|tree|mlir|fusion|metrics|run|baseline)\.[a-z0-9_]+)`", text),
        *re.findall(r"`([a-z0-9_]+_(?:us|bytes|percent))`", text),
    ]
    # The other names of this form are files, fields of the stored data and the examples' own numbers.
    others = r".*\.(py|json|html|md|yaml)|(device|roof|self|size|loaded|reportgen_\w+)_(us|bytes)"
    unknown = {
        name
        for name in names
        if not (
            f"`{name}`" in declared or f"`{name.partition('.')[2]}`" in declared or re.fullmatch(others, name)
        )
    }
    assert unknown == set()


def example_configs():
    for page in PAGES:
        for number, text in enumerate(
            re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text(encoding="utf-8"))
        ):
            if {"sections", "budgets", "ignore"} & set(re.findall(r"(?m)^\w+", text)):
                yield pytest.param(text, id=f"{page.name}-{number}")


@pytest.mark.parametrize("text", list(example_configs()))
def test_an_example_config_is_valid(text, tmp_path):
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    # Without sections of its own, its budgets may name any.
    load_config(tmp_path / "config.yaml", None if "sections:" in text else {})
