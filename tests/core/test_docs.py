"""The manual's commands run, its links land, and its reference is the schema's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reportgen.core.registry import working_collectors
from tests.support import ROOT
from tools import config_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def runnable_blocks(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    # .ci/run calls the test command, which would otherwise run itself here.
    return [(language, re.sub(r"(?m)^tools/test\b.*", "", code)) for language, code in blocks]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if runnable_blocks(page)], ids=lambda page: page.name
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    checkout = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "node_modules", "out", "__pycache__")
    )
    programs = str(Path(sys.executable).parent)
    environment = os.environ | {"PATH": programs + os.pathsep + os.environ["PATH"]}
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_land(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"\]\(.*?\)|[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], name


def test_the_config_reference_is_current():
    written = config_reference.PAGE.read_text(encoding="utf-8")
    assert written == config_reference.current_page(), "run `python -m tools.config_reference`"


def test_the_collector_example_is_the_one_that_is_tested():
    example = (ROOT / "tests" / "plugin" / "reportgen_lines" / "__init__.py").read_text(encoding="utf-8")
    assert example in (ROOT / "docs" / "collectors.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["kineto", "tree", "mlir", "fusion", "metrics", "memory"])
def test_a_collectors_page_names_each_metric_and_finding(name):
    collector = working_collectors()[name]
    text = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    assert [each for each in [*collector.metrics, *collector.findings] if f"`{each}`" not in text] == []
