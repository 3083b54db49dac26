"""Agreement with Holistic Trace Analysis 0.5.0. `python -m benchmarks.kineto agreement` gave its figures."""

import math

import pytest

from tests.kineto.writing import events_of, read, values


def figures(found):
    """Idle time, kernel time, and each rank's overlap in percent."""
    talks = [(rank.split.overlapped_us, rank.split.exposed_us) for rank in found.facts.ranks]
    overlaps = [round(100 * hidden / (hidden + exposed), 2) for hidden, exposed in talks if hidden + exposed]
    return values(found)["gpu_idle_us"], values(found)["gpu_kernel_us"], overlaps


@pytest.mark.parametrize(
    ("name", "expected", "idle_causes"),
    [
        ("large.json.gz", (732352, 977859, [0]), [2021262, 30375, 199832]),
        ("before.json.gz", (76007, 446813, [46.24]), [1184345, 19484, 42435]),
        ("two_ranks", (1326327, 1257545, [14.95, 19.93]), [6987454, 7592, 1381020]),
    ],
)
def test_the_figures_are_the_same(real, name, expected, idle_causes):
    found = read(real / "public" / name)
    idles = [stream.idle for detail in found.facts.details for stream in detail.streams]
    assert figures(found) == expected
    assert [
        sum(getattr(i, f"{cause}_us") for i in idles) for cause in ("host", "kernel", "other")
    ] == idle_causes


def without_work_that_has_no_launch(events):
    launched = {each["args"].get("correlation") for each in events if each.get("cat") == "cuda_runtime"}
    work = ("kernel", "gpu_memcpy", "gpu_memset")
    return [each for each in events if each.get("cat") not in work or each["args"]["correlation"] in launched]


def shrunk_to_whole_microseconds(events):
    spans = [(each, math.ceil(each["ts"])) for each in events if each["ph"] == "X"]
    return [
        each | {"ts": start, "dur": math.floor(each["ts"] + each["dur"]) - start} for each, start in spans
    ]


def with_waits_as_work(events):
    waits = [each for each in events if each.get("cat") == "cuda_sync" and each["args"]["stream"] != -1]
    return events + [each | {"cat": "gpu_memset" if "Sync" in each["name"] else "kernel"} for each in waits]


@pytest.mark.parametrize(
    ("name", "as_it_reads", "expected"),
    [
        ("after", without_work_that_has_no_launch, (51692, 745787, [69.07])),
        ("nccl", shrunk_to_whole_microseconds, (506512, 159870, [15.14])),
        ("amd_mi250", shrunk_to_whole_microseconds, (8780, 96, [])),
        ("alexnet", with_waits_as_work, (12929684, 10702, [])),
    ],
)
def test_each_difference_is_one_that_the_manual_names(real, collected, name, as_it_reads, expected):
    assert figures(collected(as_it_reads(events_of(real / "public" / f"{name}.json.gz")))) == expected
