"""The cost of a recorded call, against the tensors that torch really read and wrote."""

import pytest

from reportgen.collectors.kineto.model.operations import cost_at
from reportgen.collectors.kineto.read import read_trace
from reportgen.core.limits import Limits
from reportgen.roofline.recorded import cost_of
from reportgen.roofline.results import dense

torch = pytest.importorskip("torch")
aten = torch.ops.aten


def rand(*shape, dtype=torch.float32):
    return torch.rand(shape).to(dtype)


IMAGE, ROWS = rand(2, 4, 9, 9), rand(6, 8)
CALLS = [
    (aten.mm, ROWS, rand(8, 3)),
    (aten.addmm, rand(3), ROWS, rand(8, 3)),
    (aten.baddbmm, rand(2, 6, 3), rand(2, 6, 8), rand(2, 8, 3)),
    (aten.mv, ROWS, rand(8)),
    (aten.dot, rand(8), rand(8)),
    (aten.convolution, IMAGE, rand(6, 2, 3, 3), rand(6), [2, 1], [1, 0], [1, 2], False, [0, 0], 2),
    (aten.convolution, IMAGE, rand(4, 3, 3, 3), None, [2, 2], [1, 1], [1, 1], True, [1, 0], 2),
    (aten.convolution_backward, rand(2, 6, 7, 7), IMAGE, rand(6, 4, 3, 3),
        [0], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True, True, False]),
    (aten.add, rand(6, 1, dtype=torch.bfloat16), rand(8)),
    (aten.mul_, rand(6, 8), rand(8)),
    (aten.gt, ROWS, rand(8)),
    (aten.where, ROWS > 0.5, ROWS.half(), rand(8).half()),
    (aten.silu, ROWS),
    (aten.threshold_backward, ROWS, rand(6, 8), 0),
    (aten.mean, IMAGE, [-1, 1], True),
    (aten.sum, IMAGE),
    (aten._softmax, ROWS, -1, False),
    (aten._softmax_backward_data, ROWS, rand(6, 8), -1, torch.float32),
    (aten.cat, [ROWS, rand(2, 8)], 0),
    (aten.max_pool2d_with_indices, IMAGE, [3, 3], [2, 2], [1, 1], [1, 1], False),
    (aten.avg_pool2d, IMAGE, [2, 2], [], [0, 0], True),
    (aten.upsample_bilinear2d, IMAGE, [12, 15], False),
]  # fmt: skip


def size_of(values):
    tensors = torch.utils._pytree.tree_leaves(values)
    return sum(each.numel() * each.element_size() for each in tensors if isinstance(each, torch.Tensor))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """For each call: its cost from the trace, its real results, and torch's count of FLOPs."""
    from torch.utils.flop_counter import FlopCounterMode

    counted = []
    for operator, *arguments in CALLS:
        with FlopCounterMode(display=False) as counter:
            counted.append((operator(*arguments), counter))
    with torch.profiler.profile(record_shapes=True) as profiler:
        for operator, *arguments in CALLS:
            with torch.profiler.record_function("call"):
                operator(*arguments)
    path = tmp_path_factory.mktemp("recorded") / "trace.json"
    profiler.export_chrome_trace(str(path))
    trace = read_trace(path, path.name, Limits(), 1, None)
    rows = trace.named(trace.host, "call".__eq__).nonzero()[0] + 1
    return [(cost_at(trace, row, "float32"), *each) for row, each in zip(rows, counted, strict=True)]


@pytest.mark.parametrize("index", range(len(CALLS)), ids=[str(call[0]) for call in CALLS])
def test_bytes_are_the_inputs_and_the_real_outputs(recorded, index):
    cost, results, _ = recorded[index]
    assert cost.size_bytes == size_of(CALLS[index][1:]) + size_of(results)


def test_flops_are_those_that_torch_counts(recorded):
    pairs = [(2 * cost.macs, counter.get_total_flops()) for cost, _, counter in recorded]
    ours, torchs = zip(*(pair for pair in pairs if pair[1]), strict=True)
    assert ours == torchs and len(ours) >= 6


def test_flash_attention_takes_the_sequence_before_the_heads():
    query, key = dense((2, 128, 4, 32), "float16"), dense((2, 64, 4, 32), "float16")
    forward = cost_of("aten::_flash_attention_forward", [query, key, key])
    backward = cost_of("aten::_flash_attention_backward", [query, query, key, key, query])
    one_product = 2 * 2 * 4 * 128 * 64 * 32
    assert (forward.flops, backward.flops) == (2 * one_product, 5 * one_product)


@pytest.mark.parametrize(("tokens", "flops"), [(3 * 16, 2 * 2 * 3 * 4 * 16 * 16 * 32), (40, None)])
def test_packed_sequences_have_flops_only_when_their_lengths_are_known(tokens, flops):
    packed, offsets = dense((tokens, 4, 32), "float16"), dense((4,), "int32")
    cost = cost_of("aten::_flash_attention_forward", [packed, packed, packed, offsets, offsets, 16, 16])
    assert (cost and cost.flops) == flops


def test_an_inductor_kernel_reads_no_more_of_a_table_than_its_loop_covers():
    indices, table, rows = dense((8,), "int64"), dense((50_000, 16), "float32"), dense((8, 16), "float32")
    cost = cost_of("triton_poi_fused_add_embedding_0", [indices, table, rows, 128])
    assert (cost.size_bytes, cost.flops) == (8 * 8 + 2 * 128 * 4, 128)


@pytest.mark.parametrize("arguments", [[], [None, None], [3, "x"], [dense((), "float32")] * 2, [()]])
@pytest.mark.parametrize("operator", ["aten::convolution", "aten::cat", "aten::_foreach_add_", "my::op"])
def test_inputs_that_do_not_fit_the_rule_give_no_cost(operator, arguments):
    assert cost_of(operator, arguments) is None


def test_packed_sequences_cost_the_same_in_cudnn_as_in_flash_attention():
    packed, offsets = dense((3 * 16, 4, 32), "float16"), dense((4,), "int32")
    lengths, one_product = [offsets, offsets, 16, 16], 2 * 3 * 4 * 16 * 16 * 32
    forward = cost_of("aten::_cudnn_attention_forward", [*[packed] * 3, None, *lengths])
    backward = cost_of("aten::_cudnn_attention_backward", [*[packed] * 5, *[None] * 4, *lengths])
    assert (forward.flops, backward.flops) == (2 * one_product, 5 * one_product)


def test_the_second_scaled_product_counts_like_the_first():
    left, right = dense((64, 32), "float8_e4m3fn"), dense((32, 16), "float8_e4m3fn")
    cost = cost_of("aten::_scaled_mm_v2", [left, right, *[None] * 7, 15])
    assert (cost.flops, cost.size_bytes) == (2 * 64 * 32 * 16, 64 * 32 + 32 * 16 + 2 * 64 * 16)


@pytest.mark.parametrize(
    ("make", "settings"),
    [("AdamW", {}), ("Adam", {"amsgrad": True}), ("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {})],
)
def test_a_fused_optimiser_reads_the_gradients_and_rewrites_the_parameters_and_states(
    make, settings, tmp_path
):
    parameters = [rand(30, 7).requires_grad_(), rand(11).requires_grad_()]
    for each in parameters:
        each.grad = torch.ones_like(each)
    optimizer = getattr(torch.optim, make)(parameters, lr=0.1, fused=True, **settings)
    with torch.profiler.profile(record_shapes=True) as profiler:
        optimizer.step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = read_trace(tmp_path / "trace.json", "trace.json", Limits(), 1, None)
    (row,) = trace.named(trace.host, lambda name: name.startswith("aten::_fused_")).nonzero()[0]
    states = [each for state in optimizer.state.values() for each in state.values() if each.dim()]
    assert cost_at(trace, row, "float32").size_bytes == 3 * size_of(parameters) + 2 * size_of(states)


def test_experts_multiply_each_token_with_its_chosen_ones_and_read_no_others():
    tokens, shares = dense((3, 64), "bfloat16"), dense((3, 2), "float32")
    first, second = dense((8, 2 * 96, 64), "bfloat16"), dense((8, 64, 96), "bfloat16")
    cost = cost_of("vllm::inplace_fused_experts", [tokens, first, second, shares])
    one_expert = 3 * 64 * 96
    assert (cost.macs, cost.size_bytes) == (6 * one_expert, 2 * (6 * one_expert + 2 * 3 * 64))


def test_a_softmax_under_autocast_writes_float32():
    assert cost_of("aten::_softmax", [dense((6, 8), "float16"), -1, True]).size_bytes == 48 * (2 + 4)


def test_the_backward_pass_of_efficient_attention_knows_its_causal_mask():
    names = [each.name for each in aten._efficient_attention_backward.default._schema.arguments]
    given = dict.fromkeys(("grad_out_", "query", "key", "value", "out"), dense((2, 16, 4, 8), "float32"))
    arguments = [(given | {"custom_mask_type": 1}).get(name) for name in names]
    assert cost_of("aten::_efficient_attention_backward", arguments).call.args["is_causal"]
