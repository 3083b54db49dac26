"""What plain tracing cannot follow: branches on values, experts, autocast, quantised and custom operators."""

import pytest

import reportgen
from reportgen.collectors.fusion.findings import diagnose
from reportgen.errors import ReportgenError
from reportgen.fusion import partition
from tests.fusion.building import Fn, collected, counted_macs, exported, nn, patterns, torch
from tests.fusion.real_runs import counted_training_macs
from tests.support import build_report, check_evidence, check_page

F = nn.functional
X = torch.zeros(32, 16)


def labels(result):
    return [operator.label for operator in result.operators]


def guarded(model, x):
    return x.nan_to_num() if x.isnan().any() else x.exp()


def test_a_guard_is_not_taken_and_the_page_says_so():
    result = partition(Fn(guarded), X)
    assert labels(result) == ["Isnan", "Any", "Exp"]
    (finding,) = (each for each in diagnose(result.facts) if each.code == "fusion.assumed_values")
    assert finding.severity == "info"
    assert "if x.isnan().any()" in finding.message and "with `False`" in finding.message
    check_evidence(reportgen.quick(result))


@pytest.mark.parametrize(("last", "taken"), [(1, "Exp"), (0, "Tanh")])
def test_a_branch_on_a_mask_follows_the_example(last, taken, tmp_path):
    source = f"""
import torch
class Net(torch.nn.Module):
    def forward(self, x, mask):
        return x.exp() if mask.all() else x.tanh()
def build():
    mask = torch.ones(4, dtype=torch.long)
    mask[-1] = {last}
    return Net(), (torch.zeros(4), mask)
"""
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    result = collected("net.py:build", tmp_path)
    assert result.facts.graph.operators[-1].label == taken
    assert [(each.place, each.grounds) for each in result.facts.capture.decisions] == [
        ("net.py:5", "example")
    ]
    assert "fusion.assumed_values" not in [finding.code for finding in result.findings]
    shapes = [{"shape": [4]}, {"name": "mask", "shape": [4], "dtype": "int64"}]
    assert collected("net.py:Net", tmp_path, inputs=shapes).facts.graph.operators[-1].label == "Exp"


def test_sizes_from_constants_are_worked_out():
    def forward(model, x):
        counts = torch.arange(4)
        counts[1:] += 2
        return x[: int(counts.sum())].exp()

    result = partition(Fn(forward), X)
    assert result.operators[-1].shape == (12, 16)
    assert result.facts.capture.decisions == ()


@pytest.mark.parametrize("read", ["counts.tolist()[0]", "counts.numpy()[0]", "int(f'{counts[0]:d}')"])
def test_a_size_may_come_from_the_values_of_an_input(read, tmp_path):
    source = f"""
import torch
class Net(torch.nn.Module):
    def forward(self, x, counts):
        return x.view({read}, -1).sum(1)
def build():
    return Net(), (torch.zeros(12), torch.tensor([3, 5]))
"""
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    facts = collected("net.py:build", tmp_path).facts
    assert (facts.graph.operators[-1].shape, facts.capture.decisions[0].grounds) == ((3,), "example")


def conditional(model, x):
    return torch.cond(x.sum() > 0, lambda x: x @ x.t() @ x, lambda x: x.tanh(), (x,))


def test_cond_follows_one_branch_from_code_and_from_an_export(tmp_path):
    model = Fn(conditional)
    archive = exported(tmp_path / "cond.pt2", model, X)
    for facts in (
        partition(model, X).facts,
        partition(torch.export.load(archive)).facts,
        collected(archive).facts,
    ):
        assert (facts.totals.macs, facts.unknown) == (2 * 32 * 32 * 16, ())
        assert [each.outcomes for each in facts.capture.decisions] == [("True",)]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(16, 8, bias=False)
        self.experts = nn.ModuleList(nn.Linear(16, 16, bias=False) for _ in range(8))

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        result = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            if (chosen == number).any():
                rows, ranks = torch.where(chosen == number)
                result.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return result


@pytest.mark.parametrize(("tokens", "reached"), [(1, 2), (3, 6), (32, 8)])
def test_a_loop_over_experts_spreads_the_tokens_evenly(tokens, reached):
    model, x = Experts(), torch.randn(tokens, 16)
    result = partition(model, x)
    assert (result.totals.macs, result.facts.unknown) == (counted_macs(model, x), ())
    assert labels(result).count("Linear") == 1 + reached
    # A token takes about 200 bytes, whichever expert it goes to.
    assert result.memory.batch.largest > 10**8
    assert {each.grounds for each in result.facts.capture.decisions} == {"routing"}
    assert partition(model, x, mode="train").totals.macs == counted_training_macs(model, x)


def test_a_guessed_size_is_a_warning_where_export_cannot_keep_it_unknown():
    model = Fn(lambda model, x: model.linear(x[x[:, 0] > 0]), linear=nn.Linear(16, 2))
    found = [each for each in diagnose(partition(model, X, mode="train").facts) if each.severity == "warning"]
    assert [each.code for each in found] == ["fusion.assumed_values"]
    assert partition(model, X).memory is None


@pytest.mark.parametrize(("rows", "experts_read"), [(2, 2), (32, 8)])
def test_a_grouped_product_reads_the_experts_that_its_rows_reach(rows, experts_read):
    model = Fn(
        lambda model, x, ends: torch._grouped_mm(x, model.weight, ends),
        weight=nn.Parameter(torch.zeros(8, 16, 4)),
    )
    (product,) = partition(model, X[:rows], torch.zeros(8, dtype=torch.int32)).operators
    assert product.macs == rows * 16 * 4
    assert product.size_bytes == 4 * (rows * 16 + experts_read * 16 * 4 + 8 + rows * 4)


def test_flex_attention_costs_what_attention_does_both_ways():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def flex(model, x):
        mask = create_block_mask(lambda batch, head, row, column: row >= column, None, None, 128, 128, "cpu")
        return torch.compile(flex_attention)(y := model.linear(x), y, y, block_mask=mask)

    def plain(model, x):
        return F.scaled_dot_product_attention(y := model.linear(x), y, y)

    x, linear = torch.zeros(1, 2, 128, 16), nn.Linear(16, 16)
    assert partition(Fn(flex, linear=linear), x).totals.macs == counted_macs(Fn(plain, linear=linear), x)
    result = partition(Fn(flex, linear=linear), x, mode="train", checkpoint=["linear"])
    assert result.facts.unknown == ()
    assert sum(each.macs for each in result.operators if each.kind == "attention") == 6 * 2 * 128 * 128 * 16


def in_autocast(model, x):
    with torch.autocast("cuda", torch.bfloat16):
        y = model.linear(x).softmax(-1)
        with torch.autocast("cuda", enabled=False):
            return y @ y.t()


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_cuda_autocast_works_without_a_gpu(mode):
    result = partition(Fn(in_autocast, linear=nn.Linear(16, 16)), X, mode=mode)
    forward = [
        (each.label, each.dtype) for each in result.operators if each.phase == "forward" and each.flops
    ]
    assert forward[:3] == [("Linear", "bfloat16"), ("Softmax", "float32"), ("MatMul", "float32")]
    assert not torch.is_autocast_enabled("cpu")


def test_autocast_as_a_decorator_and_as_an_option(tmp_path):
    source = """
import torch
class Net(torch.nn.Linear):
    @torch.autocast(device_type="cuda")
    def forward(self, x):
        return super().forward(x)
"""
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    inputs = [{"shape": [4, 8]}]
    assert collected("net.py:Net", tmp_path, args=[8, 2], inputs=inputs).facts.hardware.dtype == "float16"
    assert partition(nn.Linear(16, 2), X, autocast="bfloat16").facts.hardware.dtype == "bfloat16"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU the decorator stays on")
def test_an_autocast_that_torch_switched_off_earlier_is_reported():
    model = Fn(torch.autocast("cuda")(lambda model, x: x @ x.t()))
    assert "autocast_lost" in [each.subject for each in diagnose(partition(model, X).facts)]


@pytest.mark.filterwarnings("ignore")
def test_dynamically_quantised_modules_read_int8_weights(tmp_path):
    source = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 8), nn.Linear(8, 4)
    def forward(self, x):
        return self.head(self.lstm(x)[0])
def plain():
    return Net(), torch.zeros(32, 1, 16)
def quantised():
    return torch.ao.quantization.quantize_dynamic(Net(), dtype=torch.qint8), torch.zeros(32, 1, 16)
"""
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    plain, quantised = (collected(f"net.py:{name}", tmp_path) for name in ("plain", "quantised"))
    weights = 4 * 8 * (16 + 8) + 8 * 4
    assert quantised.metrics["macs"] == plain.metrics["macs"] == 32 * weights
    assert plain.metrics["unfused_bytes"] - quantised.metrics["unfused_bytes"] == 3 * weights
    assert quantised.facts.hardware.dtype == "int8"


def test_each_product_runs_at_the_peak_of_its_own_precision():
    def forward(model, x, narrow, packed, scales):
        one = torch.ones(())
        in_fp8 = torch._scaled_mm(narrow, narrow.t(), one, one, out_dtype=torch.bfloat16)
        return x @ x, in_fp8, torch._weight_int8pack_mm(x.bfloat16(), packed, scales)

    def square(dtype):
        return torch.empty(8192, 8192, dtype=dtype, device="meta")

    inputs = (
        square(torch.float32),
        square(torch.float8_e4m3fn),
        square(torch.int8),
        torch.ones(8192).bfloat16(),
    )
    result = partition(Fn(forward), *inputs, hardware="h100", strategy="unfused")
    tflops = [each.flops / each.time_us / 1e6 for each in result.subgraphs if each.macs]
    assert tflops == pytest.approx([1979, 67, 989.5])


@pytest.mark.parametrize(("tf32", "tflops"), [(None, [156, 19.5]), (False, [19.5, 19.5]), (True, [156, 156])])
def test_float32_convolutions_run_in_tf32_unless_told_otherwise(tf32, tflops):
    with torch.device("meta"):
        model, x = nn.Sequential(nn.Conv1d(4096, 4096, 1), nn.Linear(4096, 4096)), torch.empty(1, 4096, 4096)
    result = partition(model, x, tf32=tf32, strategy="unfused")
    assert [each.flops / each.time_us / 1e6 for each in result.subgraphs] == pytest.approx(tflops)
    assert partition(model, x, tf32=tf32, hardware="v100").facts.hardware.dtype == "float32"


@pytest.mark.parametrize(
    ("tf32", "expected"), [(None, ["float32", "tf32", "float32"]), (False, ["float32"] * 3)]
)
def test_tf32_follows_the_flags_that_a_model_sets(tf32, expected):
    def forward(model, x):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            x = F.conv1d(x, x)
        torch.set_float32_matmul_precision("high")
        try:
            x = x @ x.mT
        finally:
            torch.set_float32_matmul_precision("highest")
        return x @ x

    result = partition(Fn(forward), torch.zeros(8, 8, 8), tf32=tf32)
    assert [each.precision for each in result.operators if each.macs] == expected


@torch.library.custom_op("reportgen_test::mix", mutates_args=())
def mix(x: torch.Tensor) -> torch.Tensor:
    return x[:, :4].clone()


mix.register_fake(lambda x: x.new_empty(len(x), 4))


@pytest.mark.parametrize(
    ("cost", "macs", "flops"),
    [
        ({"macs": 100, "flops": 7}, 100, 207),
        ({"macs": 16, "per": "output_element"}, 32 * 4 * 16, 2 * 32 * 4 * 16),
        ({"flops": 3, "per": "input_element"}, 0, 32 * 16 * 3),
    ],
)
def test_the_config_gives_the_cost_of_a_custom_operator(cost, macs, flops):
    result = partition(Fn(lambda model, x: mix(x).half()), X, costs={"reportgen_test::mix": cost})
    assert (result.totals.macs, result.totals.flops, patterns(result)) == (macs, flops, ["Mix_Cast"])


def test_a_cost_for_an_operator_that_never_runs_is_refused():
    with pytest.raises(ReportgenError, match=r'did you mean "reportgen_test\.mix"'):
        partition(Fn(lambda model, x: mix(x)), X, costs={"reportgen_test::mixx": {"flops": 1}})


def test_a_graph_that_cannot_be_run_or_compiled_keeps_its_estimates(tmp_path):
    """A graph from a file may call only known operators. Eleven in a row are also a large subgraph."""
    archive = exported(tmp_path / "net.pt2", nn.Sequential(*[nn.Tanh()] * 11, Fn(lambda model, x: mix(x))), X)
    report = build_report({"collector": "fusion", "model": str(archive), "measure": True, "inductor": True})
    expected = {"measure_failed", "inductor_failed", "unknown_operator", "large_subgraph"}
    assert expected <= {each.code.removeprefix("fusion.") for each in report.sections[0].findings}
    check_page(report)
    check_evidence(report)


BF16, FP32 = torch.bfloat16, torch.float32
UNDER_CUDA_AUTOCAST = {
    "einsum": (lambda narrow, wide: torch.einsum("ij,kj->ik", wide, wide), BF16),
    "mv": (lambda narrow, wide: wide.mv(narrow[0]), BF16),
    "gru cell": (lambda narrow, wide: torch.gru_cell(wide, wide, *[wide.new_ones(48, 16)] * 2), BF16),
    "square": (lambda narrow, wide: narrow.square(), FP32),
    "reciprocal": (lambda narrow, wide: 1 / narrow, FP32),
    "vector norm": (lambda narrow, wide: torch.linalg.vector_norm(narrow, dim=1), FP32),
    "softmin": (lambda narrow, wide: F.softmin(narrow, -1), FP32),
    "dot": (lambda narrow, wide: narrow[0].dot(wide[0]), FP32),
    "scatter_add": (lambda narrow, wide: narrow.scatter_add(0, wide.long(), wide), FP32),
    "3-D pooling": (lambda narrow, wide: F.max_pool3d(narrow.view(1, 4, 8, 16), 2), BF16),
}
"""The dtypes follow from the lists in torch's `ATen/autocast_mode.h`."""


@pytest.mark.parametrize("name", UNDER_CUDA_AUTOCAST)
def test_autocast_follows_cuda_where_the_cpu_has_other_rules(name):
    function, expected = UNDER_CUDA_AUTOCAST[name]
    model = Fn(lambda model, narrow, wide: function(narrow, wide))
    last = partition(model, X.bfloat16(), X, autocast="bfloat16").operators[-1]
    assert f"torch.{last.dtype}" == str(expected)


def moved_and_normalised(model, x):
    return model.linear(x.to("cuda")).softmax(-1).exp()


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_second_forward_pass_of_a_checkpoint_is_the_first_again(reentrant):
    from torch.utils.checkpoint import checkpoint

    model = Fn(
        lambda model, x: checkpoint(model.block, model.stem(x), use_reentrant=reentrant),
        stem=nn.Linear(16, 16),
        block=Fn(moved_and_normalised, linear=nn.Linear(16, 16)),
    )
    result = partition(model, X, mode="train", autocast="bfloat16")
    again = [
        (each.label, each.dtype) for each in result.operators if each.phase == "recompute" and each.flops
    ]
    assert again == [("Linear", "bfloat16"), ("Softmax", "float32"), ("Exp", "float32")]


def by_name(model, x):
    return model.experts[f"expert_{x[0].argmax() % 1}"](x)


def converting(model, x):
    return model.linear.to(torch.float32)(x.float())


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (Fn(by_name, experts=nn.ModuleDict({"expert_0": nn.Linear(16, 8)})), None),
        (Fn(converting, linear=nn.Linear(16, 8)), None),
        (Fn(converting, linear=nn.Linear(16, 8)), "bfloat16"),
        (Fn(lambda model, x: torch.vmap(model.linear)(x), linear=nn.Linear(16, 8)), None),
    ],
    ids=["chosen by name", "converted to its own dtype", "converted", "under vmap"],
)
def test_a_module_is_followed_however_the_forward_pass_reaches_it(model, dtype, mode):
    result = partition(model, X, mode=mode, dtype=dtype)
    assert result.facts.hardware.dtype == "float32"
    assert result.totals.macs == 32 * 16 * 8 * (2 if mode == "train" else 1)


def test_sampling_a_token_has_no_unknown_operator():
    model = Fn(lambda model, x: (F.gumbel_softmax(x), x.softmax(-1).multinomial(1), x.kthvalue(2)))
    assert partition(model, X).facts.unknown == ()


@pytest.mark.filterwarnings("ignore")
def test_a_statically_quantised_model_is_refused_with_the_reason():
    quantized = torch.ao.nn.quantized
    model = nn.Sequential(quantized.Quantize(1.0, 0, torch.quint8), quantized.Conv2d(3, 4, 3))
    with pytest.raises(ReportgenError, match="Static quantisation cannot be followed"):
        partition(model, torch.zeros(1, 3, 8, 8))
