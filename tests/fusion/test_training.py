"""A training step: its operators, its MACs and its memory, against real runs."""

import re

import pytest

import reportgen
from reportgen.collectors.fusion.findings import diagnose
from reportgen.errors import ReportgenError
from reportgen.fusion import partition
from tests.fusion.building import Fn, nn, resnet, torch
from tests.fusion.real_runs import counted_training_macs, tracked_peak
from tests.support import check_evidence

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
X = torch.zeros(256, 16)


def stack(depth=4, run=lambda layer, x: layer(x)):
    def forward(model, x):
        for layer in model.layers:
            x = run(layer, x)
        return x

    layers = (nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(depth))
    return Fn(forward, layers=nn.ModuleList(layers))


def frozen():
    model = stack()
    model.layers[:2].requires_grad_(False)
    return model, X


MODELS = {
    "resnet": lambda: (resnet()[0], torch.zeros(4, 4, 8, 8)),
    "checkpointed": lambda: (stack(run=lambda layer, x: checkpoint(layer, x, use_reentrant=False)), X),
    "reentrant": lambda: (
        nn.Sequential(
            nn.Linear(16, 16), stack(run=lambda layer, x: checkpoint(layer, x, use_reentrant=True))
        ),
        X,
    ),
    "attention": lambda: (
        nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True),
        torch.zeros(2, 64, 16),
    ),
    "dropout": lambda: (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.zeros(2, 64, 16)),
    "gru": lambda: (nn.GRU(16, 32), torch.zeros(3, 64, 16)),
    "upsampling": lambda: (
        nn.Sequential(
            nn.ConvTranspose2d(4, 8, 2, 2), nn.GroupNorm(2, 8), nn.SiLU(), nn.Upsample(scale_factor=2)
        ),
        torch.zeros(2, 4, 8, 8),
    ),
}


def trained(model, *inputs, **options):
    return partition(model, *inputs, mode="train", **options)


def codes(result):
    return {finding.code for finding in diagnose(result.facts)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_macs_and_peak_are_those_of_a_real_step(name):
    model, x = MODELS[name]()
    result = trained(model, x)
    assert result.facts.unknown == ()
    assert result.totals.macs == counted_training_macs(model, x)
    assert result.memory.peak_bytes == pytest.approx(tracked_peak(model, x), rel=0.03)


def test_frozen_layers_get_no_backward_pass():
    model, x = frozen()
    result = trained(model, x)
    assert result.totals.macs == counted_training_macs(model, x)
    assert not any(
        each.name.startswith(("layers.0", "layers.1")) for each in result.operators if each.phase != "forward"
    )


def test_the_gradient_of_a_grouped_convolution_counts_each_group_once():
    """Each weight meets each output position once. `FlopCounterMode` counts that once for every group."""
    model, x = nn.Conv2d(8, 8, 3, groups=8), torch.zeros(1, 8, 6, 6)
    forward = 8 * 3 * 3 * 4 * 4
    assert trained(model, x).totals.macs == 2 * forward == counted_training_macs(model, x, mind_groups=True)


def test_each_backward_operator_is_charged_to_its_module():
    macs = {}
    for operator in trained(stack(2), X).operators:
        macs[operator.module, operator.phase] = macs.get((operator.module, operator.phase), 0) + operator.macs
    one = 256 * 16 * 64
    # The first layer's input needs no gradient.
    assert [macs[f"layers.{path}", "backward"] for path in ("0.0", "0.2", "1.0", "1.2")] == [one] + [
        2 * one
    ] * 3
    assert ("layers.0.1", "backward") in macs


def test_a_checkpointed_module_runs_again_under_its_own_name():
    operators = trained(stack(2), X, checkpoint=["layers.1"]).operators
    again = [each.name for each in operators if each.phase == "recompute"]
    assert again[:2] == ["layers.1.0.recompute.linear", "layers.1.1.recompute.gelu"]
    assert not any(name.startswith("layers.0") for name in again)


def test_the_loss_is_the_output_called_loss():
    def forward(model, x):
        return {"loss": model.used(x).mean(), "logits": model.other(x)}

    result = trained(Fn(forward, used=nn.Linear(16, 2), other=nn.Linear(16, 3)), X)
    assert result.totals.macs == 256 * 16 * (2 * 2 + 3)


def test_a_gradient_inside_the_forward_pass_is_not_the_backward_pass():
    def forward(model, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(model.linear(x).tanh().sum(), x, create_graph=True)[0]

    with torch.inference_mode():
        memory = trained(Fn(forward, linear=nn.Linear(16, 2)), X).memory
    assert memory.alive["gradients"][-1] == 4 * (16 * 2 + 2)


def test_a_model_may_run_its_own_backward_pass():
    model = Fn(lambda model, x: model.linear(x).sum().backward(), linear=nn.Linear(16, 2))
    assert trained(model, X).totals.macs == 2 * 256 * 16 * 2
    with pytest.raises(ReportgenError, match="add `mode: train`"):
        partition(model, X)


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        (nn.Tanh(), {"mode": "train"}, "trainable parameter"),
        (stack(), {"optimizer": "adam"}, "add `mode: train`"),
        (stack(), {"mode": "train", "checkpoint": ["layer.0"]}, 'did you mean "layers.0"'),
        (stack(), {"mode": "training"}, 'did you mean "train"'),
        (stack(), {"measure": True}, "use it in a config"),
    ],
)
def test_a_mistake_is_named(model, options, said):
    with pytest.raises(ReportgenError, match=said):
        partition(model, X, **options)


def test_the_live_model_gets_no_gradients():
    model = stack().eval()
    trained(model, X, checkpoint=["layers.*"])
    assert not model.training and all(each.grad is None for each in model.parameters())
    assert "forward" not in vars(model.layers[0])


def test_a_named_gpu_keeps_attention_with_dropout_in_one_kernel():
    model, x = MODELS["dropout"]()
    on_cpu, on_gpu = trained(model, x), trained(model, x, hardware="h100")
    assert [each.label for each in on_gpu.operators if each.kind == "attention"] == [
        "Attention",
        "AttentionBackward",
    ]
    assert on_gpu.totals.macs == on_cpu.totals.macs
    assert on_gpu.memory.peak_bytes < on_cpu.memory.peak_bytes
    assert "fusion.capture_differs" in codes(on_cpu) - codes(on_gpu)
    check_evidence(reportgen.quick(on_cpu))


@pytest.mark.parametrize("width", [4, 16])
def test_a_named_gpu_keeps_attention_with_a_learned_bias_in_one_kernel(width):
    def forward(model, x):
        return nn.functional.scaled_dot_product_attention(y := model.linear(x), y, y[..., :width], model.bias)

    model = Fn(forward, linear=nn.Linear(16, 16), bias=nn.Parameter(torch.zeros(1, 2, 64, 64)))
    x = torch.zeros(3, 2, 64, 16)
    result = trained(model, x, hardware="h100")
    assert sum(each.kind == "attention" for each in result.operators) == 2
    assert (result.totals.macs, result.facts.capture.caveats) == (counted_training_macs(model, x), ())
    assert result.memory.alive["gradients"][-1] == 4 * (16 * 17 + 2 * 64 * 64)


@pytest.mark.filterwarnings("ignore")
def test_the_promised_gain_of_checkpointing_is_the_real_one():
    plain = trained(stack(6), X)
    best = plain.memory.checkpoints[0]
    assert (best.modules, best.count) == ("layers.*", 6)
    real = tracked_peak(stack(6, lambda layer, x: checkpoint(layer, x, use_reentrant=False)), X)
    assert best.peak_bytes == pytest.approx(real, rel=0.05)
    applied = trained(stack(6), X, checkpoint=[best.modules])
    assert (
        0.4 * best.added_us
        < applied.facts.unfused.time_us - plain.facts.unfused.time_us
        <= best.added_us * 1.001
    )
    assert "fusion.checkpointing" in codes(plain) - codes(applied)
    check_evidence(reportgen.quick(plain))


def test_blocks_of_one_class_in_several_stages_are_one_choice():
    model = Fn(
        lambda model, x: model.late(model.early(x)), early=resnet(3)[0].layers, late=resnet(3)[0].layers
    )
    x = torch.zeros(8, 4, 8, 8)
    best = trained(model, x).memory.checkpoints[0]
    assert (best.modules, best.count) == ("Block", 6)
    assert trained(model, x, checkpoint=["Block"]).memory.peak_bytes == pytest.approx(
        best.peak_bytes, rel=0.05
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("given", [1, 8])
def test_the_largest_batch_fits_and_one_more_does_not(given):
    model, capacity = MODELS["attention"]()[0], 3_000_000
    fit = trained(model, torch.zeros(given, 32, 16), device_memory=capacity).memory.batch
    assert (fit.given, fit.exact) == (given, True)
    fitting, beyond = (tracked_peak(model, torch.zeros(fit.largest + more, 32, 16)) for more in (0, 1))
    assert fitting <= capacity < beyond


def test_a_matrix_of_all_pairs_grows_with_the_square_of_the_batch():
    # The input of 4 bytes a sample, and the product of 4 bytes a pair.
    fit = partition(
        Fn(lambda model, x: x @ x.t()), torch.zeros(4, 1), device_memory=4 * (1000 + 1000**2)
    ).memory.batch
    assert fit.largest == 1000


def test_a_model_that_takes_one_batch_alone_has_no_largest():
    result = partition(Fn(lambda model, x: x.view(256 * 16).exp()), X)
    assert result.memory.batch is None
    assert "failed at another batch" in " ".join(result.analyze_memory().split())


@pytest.mark.parametrize(
    ("capacity", "advice"),
    [(1000, "several devices"), (500_000, r"batch of at most \d+ or checkpoint `layers.\*`"), (10**7, None)],
)
def test_a_step_that_does_not_fit_gets_the_remedies_that_would(capacity, advice):

    result = trained(stack(), X, device_memory=capacity)
    found = [each.remedy for each in diagnose(result.facts) if each.code == "fusion.does_not_fit"]
    assert len(found) == bool(advice) and all(re.search(advice, each) for each in found)
    check_evidence(reportgen.quick(result))


def test_inference_frees_each_activation_after_its_reader():
    model = nn.Sequential(nn.Linear(16, 64, bias=False), nn.Tanh(), nn.Linear(64, 2, bias=False))
    expected = {"weights": 4 * (16 * 64 + 64 * 2), "inputs": 4 * 256 * 16, "activations": 2 * 4 * 256 * 64}
    for given in ((model, X), (torch.export.export(model, (X,)),)):
        memory = partition(*given).memory
        assert (memory.at_peak, memory.peak_name) == (expected, "1")


class _FrozenBackbone(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval().requires_grad_(False)
        return self


def test_a_model_that_keeps_a_part_frozen_in_its_own_train_method_is_followed():
    backbone = nn.Sequential(nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.Dropout())
    model, x = _FrozenBackbone(backbone, nn.Conv2d(16, 2, 1)), torch.zeros(2, 4, 16, 16)
    result = partition(model, x, mode="train", hardware="xeon-8480")
    assert backbone.training and backbone[0].weight.requires_grad
    assert result.totals.macs == counted_training_macs(model, x)
    assert not any(each.phase == "backward" for each in result.operators if each.module.startswith("0."))


def test_a_train_method_that_is_a_training_loop_is_not_needed():
    model = type("Learner", (nn.Dropout,), {"train": lambda self, loader, epochs: None})()
    assert len(partition(nn.Sequential(model, nn.ReLU()), torch.zeros(4)).operators) == 1
