"""The section as a reader meets it."""

import random
import re

import pytest

import reportgen
from tests.kineto.random_traces import everything
from tests.kineto.writing import (
    EXAMPLES,
    allocation,
    frame,
    inputs,
    launch,
    op,
    report_of,
    save,
    save_ranks,
    step,
)
from tests.support import HOSTILE, ROOT, build_report, check_page, run_cli

browsing = pytest.importorskip("tests.browsing")
TIMELINE = "#k--timeline-0"


@pytest.fixture(scope="module")
def train():
    return report_of(EXAMPLES / "train_slow.json.gz")


def test_without_scripts_every_view_is_there(open_page, train):
    page = open_page(train, scripts=False)
    for block, text in {
        "steps": "Step 2",
        "timeline": "load_batch",
        "critical-path": "gemm",
        "idle": "Waiting for the CPU",
        "kernels": "Memcpy HtoD (Pageable -> Device)",
        "operators": "net.py(",
        "modules": "Attention_0",
        "flame": "Classifier_0",
        "shapes": "not contiguous",
        "memory": "aten::linear",
        "capture": "performance_events",
    }.items():
        assert text in page.locator(f"#k--{block}").text_content(), block


def test_zooming_reaches_an_event_that_the_drawing_merged(open_page, tmp_path):
    events = [
        op("aten::needle" if n == 1500 else "aten::hay", 10 * n, 3 if n == 1500 else 8) for n in range(3000)
    ]
    page = open_page(report_of(save(tmp_path, events)))
    assert "aten::needle" not in page.locator(f"{TIMELINE} svg").first.text_content()
    page.get_by_label("Search the report").fill("needle")
    page.locator(".results button", has_text="Timeline").click()
    page.wait_for_selector(f"{TIMELINE}.zoomed")


def test_choosing_an_operator_lights_its_calls_and_their_kernels(open_page, train):
    page = open_page(train, fragment="#k--op-table")
    chart = f"RG.charts.get(document.querySelector('{TIMELINE}'))"
    page.evaluate(f"{chart}.ready().then(() => null)")
    page.locator("#k--op-table tr", has_text="aten::addmm").first.locator("td").nth(1).click()
    lit = page.evaluate(
        f"[...{chart}.painter.lit].flatMap((on, bar) => on ? {chart}.painter.text('names', bar) : [])"
    )
    kernels = [name for name in lit if name != "aten::addmm"]
    assert len(lit) - len(kernels) == 9 * 5 and sum("gemm" in name for name in kernels) == 9 * 5


def test_a_minimal_trace_says_what_would_add_each_missing_view(tmp_path):
    html = check_page(report_of(save(tmp_path, [op("aten::mm", 0, 5)])))
    for text in (
        "level is minimal",
        "1–3%",
        "schedule=",
        "record_shapes=True",
        "with_stack=True",
        "profile_memory=True",
    ):
        assert text in html
    assert (
        "record_shapes=True" not in report_of(save(tmp_path, [op("aten::mm", 0, 5, args=inputs([2]))])).html()
    )


@pytest.mark.parametrize(("dark", "width"), [(False, 1440), (True, 375)])
def test_nothing_collides_overflows_or_shuts_a_reader_out(open_page, tmp_path, dark, width):
    save_ranks(tmp_path / "job", [everything(), everything(loading=20)])
    paths = {"one": EXAMPLES / "train.json.gz", "job": tmp_path / "job"}
    report = build_report(
        *({"id": id_, "collector": "kineto", "path": str(path)} for id_, path in paths.items())
    )
    page = open_page(report, dark=dark, width=width)
    browsing.open_folds(page)
    assert browsing.label_collisions(page) == [] and browsing.overflow_px(page) == 0
    assert browsing.serious_violations(page) == []


def test_text_from_a_trace_stays_text(open_page, tmp_path):
    for rank, text in enumerate(HOSTILE):
        # The longest in every field of every event would make a file of 100 MB.
        text = text[:20_000]
        header = {"deviceProperties": [{"id": 0, "name": text}], "cuda_runtime_version": text}
        events = [everything(text), op(HOSTILE[rank], 990, 5)]
        save(
            tmp_path / "job", events, f"<img src=x>{rank}.json", rank=rank, world_size=len(HOSTILE), **header
        )
    for ranks in ([0, 1, 2, 3], [4, 5, 6, 7]):
        report = report_of(tmp_path / "job", ranks=ranks)
        assert len(check_page(report)) < 1_000_000
        page = open_page(report)
        browsing.open_folds(page)
        for table in (
            "op-table",
            "kernel-table",
            "module-table",
            "collective-table",
            "counter-table",
            "rank-table",
        ):
            assert HOSTILE[1] in page.locator(f"#k--{table}").inner_text(), table
        for bar in page.locator(f"#k--timeline-{ranks[1]} .shapes rect").all()[:8]:
            bar.hover(force=True)
        assert page.locator("#k img, #k a[href^=javascript]").count() == 0 and browsing.overflow_px(page) == 0


def varied(steps, generator):
    """No two events have the same name, shape or thread, and names do not compress."""
    events = []
    for number in range(steps):
        at, name = 100 * number, generator.randbytes(150).hex()
        events += [
            step(number, at, 100),
            frame(f"nn.Module: {name}", at + 1, 90),
            op(name, at + 2, generator.randint(5, 80), args=inputs([number + 1]) | {name: name}),
            allocation(at + 3, 8, number, 8 * number),
            launch(name, at + 3, at + 9, generator.randint(1, 80), stream=number),
            [op("aten::view", at + n, 0.5, tid=number + 2) for n in range(10)],
        ]
    return events


def test_the_page_is_bounded_and_says_what_it_left_out(tmp_path):
    report = report_of(save(tmp_path, varied(3000, random.Random(0))))
    html, (section,) = check_page(report), report.sections
    assert len(html.encode()) < 4_300_000 and len(re.findall("<[a-z]", html)) < 15_000
    assert section.metrics["cpu_ops"].value == 3000 * 12 and section.metrics["gpu_kernels"].value == 3000
    assert "quieter lanes" in html and "of 3,002" in html


def test_many_ranks_keep_the_page_small_and_the_straggler_on_it(tmp_path):
    ranks = [[step(n, 1000 * n, 900 if rank == 97 else 100) for n in range(20)] for rank in range(100)]
    html = check_page(report_of(save_ranks(tmp_path / "job", ranks)))
    assert "97 (straggler)" in html and "The maps show 64 of 100 ranks" in html and len(html) < 500_000


def test_a_real_trace_of_216_000_events_stays_under_2_mb(real):
    html = report_of(real / "public" / "large.json.gz").html()
    assert len(html.encode()) < 2_000_000 and "stay merged in runs" in html


def test_a_stored_report_is_drawn_again_without_its_input(train, tmp_path):
    assert reportgen.load(train.save(tmp_path / "r.json")).html() == train.html()


@pytest.mark.parametrize(("config", "code"), [("kineto", 0), ("kineto-regressed", 1)])
def test_the_example_configs_end_as_they_say(tmp_path, config, code):
    assert run_cli("build", ROOT / "configs" / f"{config}.yaml", "-o", tmp_path / "r.html").returncode == code
