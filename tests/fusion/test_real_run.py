"""`measure` and `inductor`."""

import re
import shutil

import pytest

from reportgen.collectors.fusion.capture.live import trace_live_model
from reportgen.collectors.fusion.replay import made_up, replay_of
from tests.fusion.building import SAMPLES, Fn, collected, exported, nn, random_model, resnet, torch
from tests.support import build_report, check_page

CPU = torch.device("cpu")
needs_compiler = pytest.mark.skipif(
    not (shutil.which("g++") or shutil.which("clang++")), reason="Inductor needs a C++ compiler"
)


@pytest.mark.parametrize("seed", range(3))
def test_a_replay_computes_what_the_model_does(seed):
    model, _ = random_model(seed)
    example = torch.randn(4, 8)
    trace = trace_live_model(model, [example], {})
    replay = replay_of(trace, (), CPU)
    # With these, a leaf's shape tells which tensor it is.
    vector = torch.full([8], 0.5)
    for parameter in (model.linear.bias, model.norm.weight, model.norm.bias):
        parameter.data = vector
    by_shape = {(4, 8): example, (8, 8): model.linear.weight, (8,): vector}
    torch.testing.assert_close(
        replay.module(*(by_shape[leaf.shape] for leaf in replay.leaves)), list(model(example))
    )


def test_made_up_weights_keep_a_deep_model_finite():
    model, example = resnet(20)
    replay = replay_of(trace_live_model(model, [example], {}), (), CPU)
    (result,) = replay.module(*(made_up(leaf, CPU) for leaf in replay.leaves))
    assert result.isfinite().all()


def test_measure_times_every_operator():
    result = collected(f"{SAMPLES}:decoder", args={"layers": 1, "width": 64, "length": 8}, measure=True)
    assert all(operator.measured_us > 0 for operator in result.facts.graph.operators)
    assert result.metrics["measured_us"].steps == result.breakdowns["measured_time"].steps == 7
    assert result.conditions["measured on"].startswith("CPU")


@pytest.mark.parametrize(
    ("options", "said"),
    [({"device": "xla"}, "no such device"), ({"device": "gpu0"}, "gpu0"), ({"args": [8, 2**37]}, "memory")],
)
def test_a_failed_measurement_is_an_error_and_the_estimates_stand(options, said):
    result = collected(
        "torch.nn:Linear", **{"args": [8, 2], "inputs": [{"shape": [8]}], "measure": True} | options
    )
    assert (result.findings[0].severity, result.findings[0].code) == ("error", "fusion.measure_failed")
    assert said in result.findings[0].message
    assert result.metrics["measured_us"] is None and result.metrics["macs"] > 0


@needs_compiler
def test_inductor_leaves_convolutions_to_the_library_and_fuses_their_tails(tmp_path):
    model, example = resnet(1)
    section = {
        "collector": "fusion",
        "model": "block.pt2",
        "strategy": "epilogue",
        "inductor": True,
        "measure": True,
    }
    exported(tmp_path / "block.pt2", model.layers[0], example)
    report = build_report(section, base=tmp_path)
    kernels = [operator["kernels"] for operator in report.sections[0].data["graph"]["operators"]]
    conv1, bn1, relu, conv2, bn2, add, last_relu = kernels
    assert conv1 < bn1 == relu < conv2 < bn2 == add == last_relu
    # Of six edges, they differ on the two that leave a convolution.
    assert report.sections[0].metrics["inductor_agreement_percent"].value == pytest.approx(100 * 4 / 6)
    compiled = report.sections[0].data["compiled"]
    assert compiled["agreements"][-1] == {
        "strategy": "compile",
        "both": 3,
        "neither": 3,
        "predicted_only": 0,
        "compiled_only": 0,
    }
    assert report.sections[0].metrics["predicted_kernels"].value == compiled["kernels"]
    html = check_page(report)
    assert "Conv | BN_Add_ReLU" in html and "Measured against the estimate" in html


@needs_compiler
def test_the_kernels_are_those_in_the_code_that_torch_compile_writes(tmp_path, monkeypatch):
    from torch._inductor import config
    from torch._inductor.utils import get_code

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    model = Fn(
        lambda model, x: model.down(model.gate(x).sigmoid() * model.up(x)).tanh().exp(),
        **{name: nn.Linear(8, 8, bias=False) for name in ("gate", "up", "down")},
    )
    example = torch.zeros(4, 8)
    facts = collected(exported(tmp_path / "mlp.pt2", model, example), inductor=True).facts
    with torch.no_grad(), config.patch(compile_threads=1):
        code = get_code(torch.compile(model), example)[0]
    launches = re.findall(r"^ +(extern_kernels\.mm|cpp_fused_\w+)\(", code, re.MULTILINE)
    assert (
        (facts.compiled.kernels, facts.compiled.library_calls)
        == (len(launches), launches.count("extern_kernels.mm"))
        == (5, 3)
    )
    for operator in facts.graph.operators:
        (kernel,) = operator.kernels
        assert ("mm" if operator.label == "Linear" else operator.label.lower()) in launches[kernel]
