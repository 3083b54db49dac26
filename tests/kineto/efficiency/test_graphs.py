"""`graph_capture`: the operators of replayed kernels."""

import pytest

from reportgen.pipeline.discover import discover
from tests.kineto.efficiency.building import H100
from tests.kineto.writing import annotation, call, frame, inputs, op, report_of, save, span, step
from tests.support import build_report, check_evidence

KERNELS = ["nvjet_tst_128x64", "void at::native::vectorized_elementwise_kernel<4>"]


def replay(kernels=KERNELS, launches=2, streams=(7, 7, 7), batch=None):
    events = []
    for number in range(launches):
        start = 1000 * number
        graph = call("cudaGraphLaunch", start + 1, 10)
        events += [
            step(number, start, 20),
            graph,
            [annotation(f"run bs={batch}", start, 15)] if batch else [],
        ]
        events += [
            span("kernel", name, start + 10 + 400 * n, 400, streams[n], 0, graph["args"])
            for n, name in enumerate(kernels)
        ]
    return events


def capture(rows=32, named=(), start=0):
    operators = [
        ("aten::mm", inputs([rows, 64], [64, 128], dtype="c10::Half")),
        ("aten::relu", inputs([rows, 128])),
    ]
    events = [annotation(f"capture_{rows}_FULL", start, 100), call("cudaStreamBeginCapture", start + 1, 1)]
    for index, (name, args) in enumerate(operators):
        at = start + 10 + 20 * index
        launching = call("cudaLaunchKernel", at + 2, 2)
        launching["args"] |= {"kernel": named[index]} if named else {}
        events += [frame(f"nn.Module: Layer_{index}", at, 15), op(name, at + 1, 10, args=args), launching]
    return [*events, call("cudaStreamEndCapture", start + 90, 1)]


def section_of(folder, replayed, captured):
    save(folder, captured, "other.json")
    report = report_of(save(folder, replayed, **H100), graph_capture="other.json")
    check_evidence(report)
    return report.sections[0]


def rows_of(section):
    return [
        (row["op"], row["dims"][0][0], row["calls"], row["device_us"])
        for row in section.data.get("roofline", ())
    ]


@pytest.mark.parametrize("named", [(), KERNELS], ids=["cuda", "rocm"])
def test_replayed_kernels_get_their_operators_shapes_and_modules(tmp_path, named):
    section = section_of(tmp_path, replay(), capture(named=named))
    assert rows_of(section) == [("aten::mm", 32, 2, 800), ("aten::relu", 32, 2, 800)]
    assert section.metrics["flops"].value == 2 * (2 * 32 * 64 * 128)
    assert [(row["path"][0], row["forward_device_us"]) for row in section.data["modules"]] == [
        ("Layer_0", 800),
        ("Layer_1", 800),
    ]
    assert [row["launchers"][0]["name"] for row in section.data["kernels"]] == ["aten::mm", "aten::relu"]
    assert (section.metrics["ranks"].value, len(section.inputs)) == (1, 2)


@pytest.mark.parametrize(
    ("replayed", "captured", "why"),
    [
        (
            replay([*KERNELS, "third"]),
            capture(),
            "a launch ran 3 kernels, and the nearest captured graph has 2",
        ),
        (replay(KERNELS[::-1]), capture(), "where the capture has `aten::mm`"),
        (replay(), capture(named=["nvjet_tst_256x64", KERNELS[1]]), "kernel 1 is `nvjet_tst_128x64`"),
        (replay(), [capture(), capture(64, start=200)], "2 captured graphs with different shapes"),
        (replay(batch=64), capture(), "the replay has a batch of 64"),
        (replay(streams=(7, 8)), capture(), "several streams"),
        (replay(), [op("aten::mm", 0, 5)], "no captured launch"),
    ],
)
def test_a_capture_that_does_not_line_up_attributes_nothing(tmp_path, replayed, captured, why):
    section = section_of(tmp_path, replayed, captured)
    (mismatch,) = (each for each in section.findings if each.code == "kineto.capture_mismatch")
    assert why in mismatch.message and rows_of(section) == [] and "flops" not in section.metrics


def test_of_several_batch_sizes_the_next_larger_is_the_one_replayed(tmp_path):
    captured = [capture(16), capture(32, start=200), capture(64, start=400)]
    assert rows_of(section_of(tmp_path, replay(batch=20), captured))[0] == ("aten::mm", 32, 2, 800)


def test_kernels_on_several_streams_are_paired_by_name(tmp_path):
    section = section_of(tmp_path, replay(KERNELS[::-1], streams=(7, 8)), capture(named=KERNELS))
    assert {row["name"]: row["launchers"][0]["name"] for row in section.data["kernels"]} == dict(
        zip(KERNELS, ["aten::mm", "aten::relu"], strict=True)
    )


@pytest.mark.parametrize("name", ["decode_capture.json.gz", "capture_traces/graph_capture_rank_0.json"])
@pytest.mark.parametrize("given", [".", "decode.json"])
def test_quick_finds_the_capture_beside_the_replay(tmp_path, name, given):
    save(tmp_path, replay(), "decode.json", **H100)
    save(tmp_path, capture(), name)
    (section,) = build_report(*discover([str(tmp_path / given)], tmp_path), base=tmp_path).sections
    assert len(rows_of(section)) == 2


def test_quick_does_not_take_a_trace_for_a_capture_by_its_name_alone(tmp_path):
    save(tmp_path, replay(), "decode.json")
    save(tmp_path, replay(), "decode_capture.json")
    assert len(discover([str(tmp_path)], tmp_path)) == 2


def test_a_missing_capture_fails_the_section_and_is_named(tmp_path):
    section = report_of(save(tmp_path, replay()), graph_capture="gone.json").sections[0]
    assert section.status == "failed" and "gone.json" in section.error


def test_the_name_of_its_file_gives_the_batch_of_a_capture_without_a_range(tmp_path):
    save(tmp_path, [replay(), annotation("step[DECODE bs=30]", 0, 5000)], "ID-TP-0.trace.json", **H100)
    for rows in (16, 32, 64):
        save(tmp_path, capture(rows)[1:], f"graph_capture_profile/DecodeRunner_bs_{rows}_rank0.json.gz")
    (section,) = build_report(*discover([str(tmp_path)], tmp_path), base=tmp_path).sections
    assert {size for _, size, _, _ in rows_of(section)} == {32}


def test_a_capture_whose_products_would_beat_the_peak_does_not_match(tmp_path):
    """In 400 µs an H100 multiplies at most 24 million such rows."""
    fitting, larger = (section_of(tmp_path, replay(), capture(rows)) for rows in (20 * 10**6, 100 * 10**6))
    assert "mfu_percent" in fitting.metrics and not {"mfu_percent", "flops"} & larger.metrics.keys()
    assert [each.code for each in larger.findings] == ["kineto.capture_mismatch"]
