"""`measured_from`: times from a Kineto section."""

import gzip
import json
from statistics import mean

import msgspec
import pytest
from msgspec.structs import replace

import reportgen
from reportgen.collectors.fusion.facts import FusionFacts
from reportgen.errors import ConfigError
from reportgen.views.fusion.measured import profiled_timings
from tests.fusion.building import collected
from tests.support import ROOT, build_report, check_page


@pytest.fixture(scope="module")
def report():
    return reportgen.build(ROOT / "configs" / "fusion-measured.yaml")


def timings(report, change=lambda modules: modules, **data):
    trace, model = report.sections
    facts = msgspec.convert(model.data, FusionFacts)
    changed = replace(trace, data=trace.data | {"modules": change(trace.data["modules"])} | data)
    found = profiled_timings(facts, changed)
    return dict(
        zip((each.name for each in facts.graph.operators), found.operators_us, strict=False)
    ), found.about


def test_each_layer_gets_the_time_of_its_own_kernels(report):
    events = json.loads(gzip.decompress((ROOT / "configs/inputs/kineto/train.json.gz").read_bytes()))[
        "traceEvents"
    ]
    kernels = sorted(
        (each["ts"], each["dur"])
        for each in events
        if each.get("cat") == "kernel" and "GeluCUDAKernel" in each["name"]
    )
    times, about = timings(report)
    for block in (0, 1):
        assert times[f"blocks.{block}.mlp.1"] == pytest.approx(
            mean(dur for _, dur in kernels[block::2]), abs=0.01
        )
    assert "device time of 26 of 26 operators" in about
    assert "model--measured-chart" in check_page(report)


def test_every_operator_leads_to_its_own_module_in_the_trace(report):
    trace, model = report.sections
    links = profiled_timings(msgspec.convert(model.data, FusionFacts), trace).counterparts
    assert len(links) == 26
    # By name, `stem.0` would be taken for `Stem_0`, which is its parent.
    assert links["stem.0"] == (trace.id, "Classifier_0/Stem_0/Conv2d_0")
    assert links["stem.3"] == (trace.id, "Classifier_0/Stem_0/Conv2d_1")
    assert links["blocks.1.add"] == (trace.id, "Classifier_0/Sequential_0/Block_1")
    assert links["head"] == (trace.id, "Classifier_0/Linear_8")


def test_a_training_step_gets_times_for_its_forward_pass_only(report):
    inputs = [{"shape": [2, 3, 32, 32]}]
    step = collected("configs/inputs/kineto/net.py:Classifier", inputs=inputs, mode="train").facts
    found = profiled_timings(step, report.sections[0]).operators_us
    times = {
        each.name: time for each, time in zip(step.graph.operators, found, strict=True) if time is not None
    }
    assert times["head"] == timings(report)[0]["head"]
    assert not any("backward" in name for name in times)


def test_the_model_may_be_inside_another_module(report):
    def wrapped(modules):
        return [{"path": ["Wrapper_0"]}, {"path": ["Wrapper_0", "Linear_99"]}] + [
            each | {"path": ["Wrapper_0", *each["path"]]} for each in modules
        ]

    assert timings(report, wrapped) == timings(report)


def test_layers_that_cannot_be_told_apart_get_no_time(report):
    def without_one(modules):
        return [each for each in modules if each["path"][-1] != "Linear_1"]

    whole, _ = timings(report)
    assert timings(report, without_one)[0]["head"] is None
    cut, _ = timings(report, without_one, left_out={"modules": 1})
    assert (cut["head"], cut["blocks.0.attention.out"]) == (whole["head"], None)


def test_torchscript_names_modules_by_attribute(report):
    scripted = [
        {
            "path": ["Classifier", "head"],
            "ops": [{"name": "aten::linear", "calls": 4, "host_us": 1, "device_us": 10}],
        }
    ]
    assert timings(report, lambda modules: scripted)[0]["head"] == 2.5


def test_without_times_it_says_why(report, resnet_archive):
    trace = report.sections[0]
    assert "with_stack=True" in timings(report, lambda modules: [])[1]
    other = collected(resnet_archive, measured_from="step").facts
    assert "same model?" in profiled_timings(other, trace).about
    assert "no data" in profiled_timings(other, replace(trace, status="failed", data={})).about


def test_it_must_name_a_kineto_section(resnet_archive):
    with pytest.raises(ConfigError, match='no kineto section has the id "step"'):
        build_report({"collector": "fusion", "model": str(resnet_archive), "measured_from": "step"})
