"""Variants side by side, from a config, from the command line and from Python."""

import json
import shutil

import pytest
from msgspec.structs import replace

import reportgen
from reportgen.errors import ConfigError, UsageError
from reportgen.judge.throughput import with_throughput
from reportgen.judge.variants import with_variants
from reportgen.model import Metric, Variants
from reportgen.outputs.markdown import to_markdown
from reportgen.wording.summary import Summary
from tests.judge.runs import (
    SAMPLES,
    SEGMENTER,
    WORSE_SEGMENTER,
    budget,
    failed_section,
    first_line,
    judged,
    parts,
    run,
    section,
    size,
    timed,
)
from tests.kineto.writing import op, save, step
from tests.support import HOSTILE, build_report, check_page, run_cli

MIB = 1 << 20
NO_GROUPS = SAMPLES / "mlir" / "segmenter_no_groups_final.mlir"


def made(*sections):
    return [reportgen.Report(run(each, title=title)) for title, each in zip("xyz", sections, strict=False)]


def steps(folder, name, length):
    events = [[step(n, n * length, length), op("aten::mm", n * length + 1, length - 2)] for n in range(4)]
    return save(folder, events, f"{name}.json")


def table(report, name):
    (found,) = (each for each in report.table_names() if each.endswith(name))
    return [[cell for cell in row.values() if cell != "us"] for row in report.table(None, found)]


def test_three_builds_make_one_table_with_ratios_to_the_first(tmp_path):
    done = run_cli("compare", SEGMENTER, WORSE_SEGMENTER, NO_GROUPS, "--json", "c.json", cwd=tmp_path)
    assert done.returncode == 0 and "6.75 MiB (1.42×, worse)" in done.stdout
    (group,) = json.loads((tmp_path / "c.json").read_bytes())["variants"]
    assert group["labels"] == ["segmenter", "segmenter_worse", "segmenter_no_groups"]
    peak = group["changes"]["segmenter_worse"]["metrics"]["peak_live_bytes"]
    assert (peak["old"], peak["new"]) == (4.75 * MIB, 6.75 * MIB)
    html = check_page(reportgen.load(tmp_path / "report.html"))
    assert (
        html.count('<details class="variant"') == 3
        and "The parts that differ" in html
        and "Over the run" in html
    )


def test_stored_reports_and_inputs_mix(tmp_path):
    stored = reportgen.quick(SEGMENTER).save(tmp_path / "before.html")
    report = reportgen.compare(stored, WORSE_SEGMENTER, names=["before", "after"])
    assert report.document.variants[0].changes["after"].metrics["peak_live_bytes"].new == 6.75 * MIB


@pytest.mark.parametrize(
    "variants",
    [
        (SAMPLES / "kineto" / "train.json.gz", SAMPLES / "kineto" / "train_slow.json.gz"),
        (SAMPLES / "tree" / "grpo", SAMPLES / "tree" / "scattered"),
        ({"loss": 2.0}, {"loss": 1.0}),
    ],
    ids=["kineto", "tree", "metrics"],
)
def test_it_works_for_every_collector(variants):
    report = reportgen.compare(*variants)
    (changes,) = report.document.variants[0].changes.values()
    assert any(change.moved for change in changes.metrics.values()) and "Side by side" in check_page(report)


def test_it_works_for_models():
    torch = pytest.importorskip("torch")
    small, large = (reportgen.partition(torch.nn.Linear(8, width), torch.zeros(2, 8)) for width in (8, 24))
    report = reportgen.compare(small, large)
    macs = report.document.variants[0].changes["B"].metrics["macs"]
    assert (macs.old, macs.new) == (2 * 8 * 8, 2 * 8 * 24) and "Over the run" in check_page(report)


def test_files_of_one_name_are_called_after_their_folders(tmp_path):
    for folder, source in (("f32", SEGMENTER), ("int8", WORSE_SEGMENTER)):
        (tmp_path / folder).mkdir()
        shutil.copy(source, tmp_path / folder / "final.mlir")
    report = reportgen.compare(tmp_path / "f32" / "final.mlir", tmp_path / "int8" / "final.mlir")
    assert report.document.variants[0].labels == ("f32", "int8")


@pytest.mark.parametrize(
    ("values", "sentence"),
    [
        ((100, 50, 200), "Size is lowest in y: 50 B, against 100 B in x (0.50×)."),
        ((100, 150, 200), "Size is lowest in x: 100 B, against 150 B in y, which is 1.50× that."),
        ((100, 100, 200), "Size is worse in z: 200 B, against 100 B in x (2.00×)."),
        ((100, 100), "Size is the same in the variants, and is 100 B in x."),
    ],
)
def test_the_verdict_names_the_best_variant(values, sentence):
    report = reportgen.compare(*made(*(section({"size": size(value)}) for value in values)))
    assert first_line(report.document) == f"MEASURED: {sentence}"


def test_noise_picks_no_winner():
    report = reportgen.compare(*made(*(section({"time": timed(value, 100)}) for value in (1000, 950))))
    assert "differs only within the noise" in first_line(report.document)


def test_the_parts_that_differ_have_a_column_for_each_variant():
    sides = ({"a": 500, "b": 500}, {"a": 500, "b": 900}, {"a": 500, "c": 100})
    report = reportgen.compare(
        *made(*(section({"time": timed(sum(s.values()))}, breakdowns={"ops": parts(s)}) for s in sides))
    )
    assert table(report, "parts-1-table") == [["b", 500, 900, 0], ["c", 0, 0, 100]]
    assert table(report, "metrics-table")[0][:6] == ["Step time", 1000, 1400, 1.4, 600, 0.6]
    assert (
        "| Step time | 1 ms | 1.4 ms (1.40×, worse) | 600 µs (0.60×, better) |"
        in to_markdown(Summary(report.document)).decode()
    )


def test_a_variant_that_failed_is_said_so_and_the_others_are_compared():
    report = reportgen.compare(
        *made(section({"size": size(1)}), failed_section(), section({"size": size(2)}))
    )
    assert (report.exit_code, list(report.document.variants[0].changes)) == (3, ["z"])
    assert "cut off" in check_page(report)


def test_names_stay_text(open_page):
    variants = made(section({"size": size(1)}), section({"size": size(2)}))
    for name in HOSTILE[:3]:
        assert open_page(reportgen.compare(*variants, names=[name, "b"])).locator(".variant").count() == 2


def test_a_doubled_batch_is_judged_by_its_throughput(tmp_path):
    paths = steps(tmp_path, "batch8", 1000), steps(tmp_path, "batch16", 1600)
    done = run_cli("compare", *paths, "--samples-per-step", "8,16", "-o", "c.json", cwd=tmp_path)
    assert "Samples a second is highest in `batch16`" in done.stdout
    metrics = reportgen.load(tmp_path / "c.json").document.variants[0].changes["batch16"].metrics
    rate = metrics["samples_per_second"]
    assert (rate.old, rate.new, rate.outcome) == (8000, 10_000, "better")
    assert metrics["step_median_us"].outcome == "changed"


def test_twice_the_batch_in_twice_the_time_is_the_same_throughput():
    times = (section({"step_median_us": timed(time)}, collector="kineto") for time in (1000, 2000))
    report = reportgen.compare(*made(*times), samples_per_step=[8, 16])
    assert "Samples a second is the same" in first_line(report.document)


def test_against_a_baseline_too_and_a_slower_step_of_the_same_batch_is_still_worse():
    def batch(samples, time):
        return with_throughput(section({"time": timed(time)}), {"tokens": samples}, ["time"])

    limit = budget("max_decrease", "5%", "tokens_per_second")
    doubled, slower = (judged(batch(8, 1000), batch(samples, 2000), limit) for samples in (16, 8))
    assert (doubled.verdict, doubled.changes("a").metrics["time"].outcome) == ("pass", "changed")
    assert (slower.verdict, slower.changes("a").metrics["time"].outcome) == ("fail", "worse")
    assert with_throughput(replace(batch(8, 1000), metrics={}), {"tokens": 8}, ["time"]).metrics == {}


def test_a_config_compares_its_sections(tmp_path):
    sections = [
        {
            "id": name,
            "collector": "kineto",
            "path": steps(tmp_path, name, length).name,
            "tokens_per_step": 4096,
        }
        for name, length in (("eager", 2000), ("compiled", 1000))
    ]
    budgets = [{"metric": "compiled.tokens_per_second", "min": "4M"}]
    report = build_report(*sections, base=tmp_path, compare=["eager", "compiled"], budgets=budgets)
    assert report.document.budgets[0].change.new == 4_096_000 and report.verdict == "pass"
    assert "highest in compiled" in first_line(report.document) and "Side by side" in check_page(report)


@pytest.mark.parametrize(
    ("settings", "own", "message"),
    [
        ({"compare": [["a", "bb"]]}, {}, 'no section has the id "bb"; did you mean "b"'),
        ({"compare": [["a"]]}, {}, "2 to 12 different"),
        ({"compare": [["a", "a"]]}, {}, "2 to 12 different"),
        ({"compare": [["a", "trace"]]}, {}, "different collectors"),
        ({}, {"samples_per_step": 8}, "needs a step time"),
    ],
)
def test_a_wrong_config_is_refused(settings, own, message):
    builds = [{"id": name, "collector": "mlir", "path": "x", **own} for name in "ab"]
    with pytest.raises(ConfigError, match=message):
        build_report(*builds, {"id": "trace", "collector": "kineto", "path": "x"}, **settings)


@pytest.mark.parametrize(
    ("collectors", "options", "message"),
    [
        ("m", {}, "2 to 12"),
        ("mk", {}, "nothing to compare"),
        ("mm", {"names": ["a", "a"]}, "different names"),
        ("mm", {"samples_per_step": [1, 2, 3]}, "one for each"),
        ("mm", {"tokens_per_step": 8}, "no variant has a step time"),
    ],
)
def test_wrong_usage_is_refused(collectors, options, message):
    with pytest.raises(UsageError, match=message):
        reportgen.compare(
            *made(*(section({"size": size(1)}, collector=each) for each in collectors)), **options
        )


@pytest.mark.parametrize("typed", ["4,096", "16,384"])
def test_a_number_with_a_thousands_separator_is_not_taken_for_two(tmp_path, typed):
    done = run_cli("compare", SEGMENTER, WORSE_SEGMENTER, "--tokens-per-step", typed, cwd=tmp_path)
    assert done.returncode == 2 and typed in done.stderr and not list(tmp_path.iterdir())


def test_diff_takes_inputs_and_live_objects(tmp_path):
    done = run_cli("diff", SEGMENTER, WORSE_SEGMENTER, cwd=tmp_path)
    assert done.returncode == 0 and "4.75 MiB → 6.75 MiB" in done.stdout and not list(tmp_path.iterdir())
    assert reportgen.diff({"loss": 2.0}, {"loss": 3.0}).document.changes("metrics").metrics["loss"].delta == 1


def test_one_slow_step_of_a_few_is_no_change_of_the_95th_percentile(tmp_path):
    def trace(name, lengths):
        starts = [sum(lengths[:n]) for n in range(len(lengths))]
        pairs = enumerate(zip(starts, lengths, strict=True))
        events = [[step(n, at, long), op("aten::mm", at + 1, long - 2)] for n, (at, long) in pairs]
        return save(tmp_path, events, name)

    def outcome(lengths):
        report = reportgen.diff(trace("old.json", [100] * 5), trace("new.json", lengths))
        return report.document.changes("kineto").metrics["step_p95_us"].outcome

    assert [outcome([100, 100, 600, 100, 100]), outcome([600] * 5)] == ["noise", "worse"]


def test_a_step_time_that_is_only_a_bound_gives_a_bound_of_the_throughput():
    time = Metric(500, "ms", "lower", only="at_least", only_because="a matmul has no cost")
    measured = with_throughput(section({"time": time}), {"tokens": 100}, ["time"])
    (result,) = judged(None, measured, budget("min", "150", "tokens_per_second")).budgets
    assert result.status == "unmeasured" and "at most 200 tokens/s, because a matmul" in result.message


def test_a_predicted_throughput_is_not_compared_with_a_measured_one():
    old, new = (
        with_throughput(section({name: timed(value)}), {"tokens": 100}, ["measured", "predicted"])
        for name, value in (("measured", 900), ("predicted", 300))
    )
    assert judged(old, new).changes("a").metrics["tokens_per_second"].measured_differently


def test_a_group_whose_sections_never_came_is_no_crash():
    document = with_variants(run(section({"time": timed(1)})), [Variants("Both", ("x", "y"), ("x", "y"))])
    assert first_line(document) == "MEASURED: No findings."
