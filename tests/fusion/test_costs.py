"""What counts as an operator, and what it costs. Bytes follow from the shapes; MACs come from torch's counter."""

import pytest

from reportgen.collectors.fusion.findings import unknown_operators
from reportgen.fusion import partition
from tests.fusion.building import Fn, collected, counted_macs, exported, nn, patterns, torch

F = nn.functional
X, SEQUENCE, IMAGE = torch.zeros(4, 8), torch.zeros(2, 5, 8), torch.zeros(2, 4, 8, 8)
X_BYTES = 4 * 8 * 4


@torch.library.custom_op("reportgen_test::blur", mutates_args=())
def blur(x: torch.Tensor) -> torch.Tensor:
    return x * 2


blur.register_fake(torch.empty_like)


@torch.library.custom_op("reportgen_test::scale_in_place", mutates_args=("x",))
def scale_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


HEAVY = {
    "conv1d": (nn.Conv1d(5, 6, 3, stride=2), SEQUENCE),
    "conv3d": (nn.Conv3d(2, 4, 2, groups=2), IMAGE),
    "circular": (nn.Conv2d(4, 4, 3, padding="same", padding_mode="circular"), IMAGE),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), IMAGE),
    "broadcast matmul": (Fn(lambda model, a, b: a @ b.t()), SEQUENCE, X),
    "baddbmm": (Fn(lambda model, a: torch.baddbmm(a[:, :, :5], a, a.mT)), SEQUENCE),
    "einsum": (Fn(lambda model, a: torch.einsum("...ij,...kj->...ik", a, a)), SEQUENCE),
    "tensordot": (Fn(lambda model, a, b: torch.tensordot(a, b, ([2], [1]))), SEQUENCE, X),
    "lstm": (nn.LSTM(8, 6, 2, bidirectional=True), SEQUENCE),
    "gru cell": (nn.GRUCell(8, 6), X),
    "grouped attention": (
        Fn(
            lambda model, q: F.scaled_dot_product_attention(
                q, q[:, :2], q[:, :2], is_causal=True, enable_gqa=True
            )
        ),
        IMAGE,
    ),
    "decoder layer": (nn.TransformerDecoderLayer(8, 2, 16, batch_first=True), SEQUENCE, torch.zeros(2, 7, 8)),
}


@pytest.mark.parametrize("name", HEAVY)
def test_macs_are_those_that_torch_counts(name):
    assert partition(*HEAVY[name]).totals.macs == counted_macs(*HEAVY[name]) > 0


@pytest.mark.parametrize(
    "relu", [nn.ReLU(), nn.ReLU(inplace=True), F.relu, torch.relu, lambda x: x.relu(), lambda x: x.relu_()]
)
def test_modules_functions_and_methods_count_alike(relu):
    result = partition(Fn(lambda model, x: model.relu(x + 1), relu=relu), X)
    assert patterns(result) == ["Add_ReLU"]
    assert (result.subgraphs[0].unfused_bytes, result.subgraphs[0].external_bytes) == (
        4 * X_BYTES,
        2 * X_BYTES,
    )


def test_a_bag_reads_and_sums_the_rows_that_it_looks_up():
    indices, offsets = torch.zeros(6, dtype=torch.int64), torch.tensor([0, 2])
    (bag,) = partition(nn.EmbeddingBag(1000, 8), indices, offsets).operators
    assert (bag.size_bytes, bag.flops) == (6 * 8 * 4 + (6 + 2) * 8 + 2 * 8 * 4, 6 * 8)


def test_views_identity_and_dropout_are_no_operators_and_break_no_chain():
    def forward(model, x):
        return model.idle(x.exp().view(x.shape[0], 2, 4).transpose(0, 1).float()).tanh()

    assert patterns(partition(Fn(forward, idle=nn.Sequential(nn.Identity(), nn.Dropout())), X)) == [
        "Exp_Tanh"
    ]


def test_a_reshape_is_an_operator_only_when_it_copies():
    assert patterns(partition(Fn(lambda model, x: x.reshape(-1).exp()), X)) == ["Exp"]
    assert patterns(partition(Fn(lambda model, x: x.t().reshape(-1).exp()), X)) == ["Copy_Exp"]


@pytest.mark.parametrize(
    ("model", "example", "expected"),
    [
        (nn.Sequential(nn.BatchNorm1d(8)), X, 2 * X_BYTES + 4 * 8 * 4),
        (nn.Embedding(1000, 8), torch.zeros(3, dtype=torch.int64), 3 * 8 + 2 * 3 * 8 * 4),
        (Fn(lambda model, x: x.half()), X, X_BYTES + X_BYTES // 2),
        (Fn(lambda model, x: x > 0), X, X_BYTES + 32),
        (Fn(lambda model, x: x[:1].expand(4, 8).exp()), X, X_BYTES // 4 + X_BYTES),
        (Fn(lambda model, x: x * x), X, 2 * X_BYTES),
    ],
    ids=["batch norm", "embedding", "cast", "mask", "broadcast", "read twice"],
)
def test_bytes_of_one_operator(model, example, expected):
    assert partition(model, example).totals.external_bytes == expected


def test_flops_are_twice_the_macs_plus_the_pointwise_work():
    assert partition(nn.Sequential(nn.Linear(8, 3), nn.Tanh()), X).totals.flops == 2 * 4 * 8 * 3 + 4 * 3


def test_the_roofline_decides_bound_and_time():
    def subgraph(peak):
        return partition(nn.Linear(8, 8, bias=False), X, hardware={"peak": peak, "bandwidth": 1e6}).subgraphs[
            0
        ]

    # 512 FLOP over 512 bytes.
    assert (subgraph(0.5e6).bound, subgraph(0.5e6).time_us) == ("compute", pytest.approx(1024))
    assert (subgraph(2e6).bound, subgraph(2e6).time_us) == ("memory", pytest.approx(512))


def test_a_preset_gives_the_peak_of_the_dtype_that_does_the_work():
    assert partition(nn.Linear(8, 8), X).facts.hardware.peak_flops_per_s == 19.5e12
    assert partition(nn.Linear(8, 8).half(), X.half()).facts.hardware.peak_flops_per_s == 312e12


def _changes_its_argument(model, x):
    scale_in_place(y := x + 1)
    return y.relu()


@pytest.mark.parametrize(
    ("forward", "target", "said"),
    [
        (lambda model, x: blur(x + 1).relu(), "reportgen_test.blur", "no cost rule"),
        (_changes_its_argument, "reportgen_test.scale_in_place", "no cost rule"),
        (lambda model, x: x[x > 0], "aten.index", "depends on the data"),
    ],
)
def test_an_unknown_operator_is_listed_and_stands_alone(forward, target, said, tmp_path):
    archive = exported(tmp_path / "model.pt2", Fn(forward), X)
    for facts in (partition(Fn(forward), X).facts, collected(archive).facts):
        (finding,) = unknown_operators(facts)
        assert (finding.severity, finding.subject) == ("warning", target)
        assert said in finding.message
        (subgraph,) = (each for each in facts.subgraphs if each.bound == "unknown")
        assert (len(subgraph.operators), subgraph.intensity) == (1, None)
        assert subgraph.external_bytes >= X_BYTES


ROW, POSITION = 4 * 64 * 4, 8
INDEXED_WRITES = {
    "index_put_": (lambda cache, at, row: cache.__setitem__((slice(None), at), row), 2 * ROW + POSITION),
    "index_copy_": (lambda cache, at, row: cache.index_copy_(1, at, row), 2 * ROW + POSITION),
    "scatter_": (lambda cache, at, row: cache.scatter_(1, at.expand(4, 1, 64), row), 2 * ROW + POSITION),
    "index_fill_": (lambda cache, at, row: cache.index_fill_(1, at, 0), ROW + POSITION),
    "index_add_": (lambda cache, at, row: cache.index_add_(1, at, row), 3 * ROW + POSITION),
    "accumulating": (
        lambda cache, at, row: cache.index_put_((at, at), row[0], accumulate=True),
        3 * ROW // 4 + POSITION,
    ),
    # It may choose every element, so all are read and written.
    "a mask": (
        lambda cache, at, row: cache.index_put_((at.bool().expand(4),), row[0, 0, 0]),
        2000 * ROW + 1 + 4,
    ),
}


@pytest.mark.parametrize("name", INDEXED_WRITES)
def test_a_write_at_indices_moves_only_those_rows(name):
    write, size_bytes = INDEXED_WRITES[name]
    model = Fn(lambda model, *inputs: write(*inputs))
    result = partition(model, torch.zeros(4, 1000, 64), torch.tensor([3]), torch.zeros(4, 1, 64))
    assert result.operators[-1].size_bytes == size_bytes


@pytest.mark.parametrize("strategy", ["fusion", "epilogue", "compile"])
def test_a_result_that_is_partly_overwritten_is_not_called_an_output(strategy):
    model = Fn(lambda model, x, at: x.exp().index_fill_(0, at, 0))
    first, _ = partition(model, torch.zeros(8, 8), torch.tensor([3]), strategy=strategy).subgraphs
    assert (first.ending.cause, first.ending.at) == ("kind", "IndexFill")


def test_each_view_of_a_list_shows_its_own_tensor_and_each_piece_the_one_that_was_split():
    def grid(model, x):
        return torch.mul(*torch.meshgrid(x[0].exp(), x[1].sin(), indexing="ij"))

    x = torch.zeros(4, 64)
    split = partition(Fn(lambda model, x: torch.mul(*x.tensor_split(torch.tensor([32]), 1))), x)
    assert split.totals.external_bytes == x.nbytes + x.nbytes // 2
    exported = partition(torch.export.export(Fn(grid), (x,)))
    assert exported.memory.peak_bytes == x.nbytes + 2 * 64 * 4 + 64 * 64 * 4


def test_an_exported_program_holds_a_buffer_that_it_does_not_read():
    model, x = Fn(lambda model, x: x + 1), torch.zeros(64)
    model.register_buffer("table", torch.zeros(1000))
    assert partition(torch.export.export(model, (x,))).memory.peak_bytes == 2 * x.nbytes + 4000
