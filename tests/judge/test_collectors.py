"""Each collector's breakdowns really explain a change that is known beforehand."""

import gzip
import json

import pytest

import reportgen
from reportgen.core.deltas import presence
from reportgen.judge.parts import cause
from tests.judge.runs import SAMPLES, first_line
from tests.support import build_report, check_page


def compared(folder, collector, old, new, **settings):
    head = {"id": "s", "collector": collector}
    baseline = build_report(head | old).save(folder / "old.json")
    report = build_report(head | new, baseline=str(baseline), **settings)
    check_page(report)
    return report.document


def trace(path, steps, **lengths_us):
    events = []
    for step in range(steps):
        start = time = step * 10_000
        for name, length in lengths_us.items():
            events.append({"cat": "cpu_op", "name": f"aten::{name}", "ts": time, "dur": length + step % 2})
            time += length + 2
        events.append(
            {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "ts": start, "dur": time - start}
        )
    events = [event | {"ph": "X", "pid": 1, "tid": 1} for event in events]
    path.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
    return {"path": str(path)}


def test_kineto_names_operators_per_step_when_the_step_counts_differ(tmp_path):
    document = compared(
        tmp_path,
        "kineto",
        trace(tmp_path / "a.json", 4, mm=1000, relu=500, sum=100),
        trace(tmp_path / "b.json", 8, mm=1400, relu=500, copy_=200),
        budgets=[
            {"metric": "s.ops", "name": f"aten::{name}", "max_increase": "5%"} for name in ("mm", "relu")
        ],
    )
    changes = document.changes("s")
    assert [(part.label, part.delta, presence(part)) for part in changes.explanations["ops"].parts] == [
        ("aten::mm", 400, ""),
        ("aten::copy_", 200.5, "appeared"),
        ("aten::sum", -100.5, "vanished"),
    ]
    assert (changes.metrics["cpu_self_us"].delta, changes.metrics["cpu_ops"].outcome) == (500, "same")
    assert [result.status for result in document.budgets] == ["broken", "held"]
    assert cause(changes, "step_median_us").parts[0].label == "aten::mm"


def launched(path):
    """The events that a call in the trace launched, and those calls."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    calls = {each["args"]["correlation"] for each in events if each.get("cat") == "cuda_runtime"}
    return [each for each in events if each.get("args", {}).get("correlation") in calls]


def test_kernels_launched_before_the_trace_count_in_no_step(tmp_path, shared):
    paths = [shared / "kineto" / "public" / f"{name}.json.gz" for name in ("before", "after")]
    budget = {"metric": "s.gpu_kernels", "max_increase": "2%", "per_step": True, "allow_noise": True}
    document = compared(tmp_path, "kineto", *({"path": str(path)} for path in paths), budgets=[budget])
    (result,) = document.budgets
    each_step = [sum(event["cat"] == "kernel" for event in launched(path)) / 6 for path in paths]
    assert (result.status, [result.change.old, result.change.new]) == ("broken", each_step)
    assert document.section("s").metrics["gpu_kernels"].value > 6 * each_step[1]
    assert "steps overlap: one takes 162 ms" in reportgen.Report(document).html()


def test_a_budget_can_judge_self_time_or_what_is_nested_too(tmp_path):
    spans = [
        ("python_function", "nn.Module: Net_0", 0, 1000),
        ("cpu_op", "aten::relu", 10, 50),
        ("python_function", "nn.Module: Linear_0", 100, 800),
        ("cpu_op", "aten::linear", 110, 700),
        ("cpu_op", "aten::addmm", 120, 680),
    ]
    events = [
        {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur}
        for cat, name, ts, dur in spans
    ]
    (tmp_path / "t.json").write_text(json.dumps(events), encoding="ascii")
    named = {"ops": "aten::linear", "op_totals": "aten::linear", "modules": "Net_0", "module_totals": "Net_0"}
    budgets = [{"metric": f"kineto.{key}", "name": name, "max": "100 us"} for key, name in named.items()]
    results = build_report(
        {"collector": "kineto", "path": "t.json"}, base=tmp_path, budgets=budgets
    ).document.budgets
    assert [result.change.new for result in results] == [20, 700, 50, 750]
    assert "self time" in results[0].message and "total time" in results[1].message


def test_kineto_on_two_public_gpu_traces(tmp_path, shared):
    paths = [shared / "kineto" / "public" / f"{name}.json.gz" for name in ("before", "after")]
    document = compared(tmp_path, "kineto", *({"path": str(path)} for path in paths))
    changes = document.changes("s")
    largest = cause(changes, "gpu_copy_us").parts[0]
    assert cause(changes, "step_median_us").key == "device_ops"

    def per_step(path):
        return sum(event["dur"] for event in launched(path) if event["name"] == largest.label) / 6

    assert largest.label == "Memcpy DtoD (Device -> Device)"
    assert [largest.old, largest.new] == pytest.approx([per_step(path) for path in paths], rel=1e-4)
    assert {"hardware", "shapes"} <= {difference.name for difference in changes.unlike}
    told = first_line(document)
    assert told.startswith("MEASURED: The work of s changed") and "Step time rose" in told
    assert "differ in hardware" in told


def test_tree_names_the_sharing_that_was_lost(tmp_path):
    document = compared(
        tmp_path, "tree", *({"path": str(SAMPLES / "tree" / name)} for name in ("grpo", "scattered"))
    )
    changes = document.changes("s")
    assert changes.metrics["input_tokens"].outcome == "same"
    assert changes.metrics["compression_ratio"].outcome == changes.metrics["lost_tokens"].outcome == "worse"
    assert cause(changes, "packed_tokens").parts[0].label == "prefixes repeated in another tree"
    assert cause(changes, "compression_ratio")


def test_fusion_names_the_subgraphs_that_changed(tmp_path):
    pytest.importorskip("torch")
    model = {"model": f"{SAMPLES / 'fusion' / 'models.py'}:decoder", "strategy": "epilogue"}
    old, new = (model | {"args": {"layers": 3, "fused_attention": fused}} for fused in (True, False))
    found = cause(compared(tmp_path, "fusion", old, new).changes("s"), "fused_bytes")
    assert "softmax" in found.parts[0].label and (presence(found.parts[0]), found.parts[0].members) == (
        "appeared",
        3,
    )
    assert any("Attention" in part.label and presence(part) == "vanished" for part in found.explanation.parts)


def test_another_precision_is_not_other_hardware(tmp_path):
    pytest.importorskip("torch")
    model = {"model": f"{SAMPLES / 'fusion' / 'models.py'}:decoder", "args": {"layers": 1}}
    document = compared(tmp_path, "fusion", model | {"dtype": "bfloat16"}, model)
    assert [each.name for each in document.changes("s").unlike] == ["precision of the peak"]
