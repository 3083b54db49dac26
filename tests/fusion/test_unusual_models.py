"""Sparse, tied and packed tensors, operators without a rule, loops, and what a failure is blamed on."""

import pytest

from reportgen.errors import ReportgenError
from reportgen.fusion import partition
from tests.fusion.building import Fn, collected, counted_macs, nn, patterns, torch
from tests.fusion.real_runs import counted_training_macs

F = nn.functional
X = torch.ones(16, 8)
pytestmark = pytest.mark.filterwarnings("ignore")


def ring():
    return torch.eye(16).roll(1, 0).to_sparse()


SPARSE_PRODUCTS = {
    "sparse.mm": lambda links, x: torch.sparse.mm(links, x),
    "@": lambda links, x: links @ x,
    "transposed": lambda links, x: torch.mm(links.t(), x),
    "scaled": lambda links, x: torch.sparse.mm((links * 2).coalesce(), x),
    "built in the pass": lambda links, x: (
        torch.sparse_coo_tensor(links.indices(), links.values(), (16, 16)) @ x
    ),
}


@pytest.mark.parametrize(("mode", "passes"), [("eval", 1), ("train", 2)])
@pytest.mark.parametrize("name", SPARSE_PRODUCTS)
def test_a_sparse_product_counts_its_entries(name, mode, passes):
    model = Fn(lambda model, links, x: SPARSE_PRODUCTS[name](links, model.linear(x)), linear=nn.Linear(8, 4))
    result = partition(model, ring(), X, mode=mode)
    assert (result.totals.macs, result.facts.unknown) == (passes * (16 * 8 * 4 + 16 * 4), ())
    assert all(each.grounds != "assumed" for each in result.facts.capture.decisions)


@pytest.mark.parametrize(("layout", "index_bytes"), [("coo", 2 * 16 * 8), ("csr", (17 + 16) * 8)])
def test_a_sparse_buffer_takes_the_bytes_of_its_entries_and_indices(tmp_path, layout, index_bytes):
    source = f"""
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("links", torch.eye(16).to_sparse(layout=torch.sparse_{layout}))
    def forward(self, x):
        return self.links @ x
"""
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    metrics = collected("net.py:Net", tmp_path, inputs=[{"shape": [16, 8]}]).metrics
    assert metrics["macs"] == 16 * 8
    assert metrics["unfused_bytes"] == metrics["peak_memory_bytes"] == 16 * 4 + index_bytes + 2 * X.nbytes


def test_an_export_does_not_know_the_entries_of_a_sparse_tensor():
    program = torch.export.export(Fn(lambda model, links, x: links @ x), (ring(), X))
    assert [(each.sized, each.may_multiply) for each in partition(program).facts.unknown] == [(False, True)]


def test_a_sparse_gradient_holds_only_the_rows_that_were_looked_up():
    memory = partition(nn.Embedding(1000, 8, sparse=True), torch.arange(6), mode="train").memory
    assert memory.alive["gradients"][-1] == 6 * (8 * 4 + 8)


def test_entries_that_depend_on_the_data_are_reported_as_assumed():
    model = Fn(lambda model, x: torch.sparse.mm(x.t().to_sparse(), model.linear(x)), linear=nn.Linear(8, 4))
    (decision,) = partition(model, X, mode="train").facts.capture.decisions
    assert (decision.kind, decision.grounds) == ("size", "assumed")


@pytest.mark.parametrize(
    "part", [lambda weight: weight, lambda weight: weight.t(), lambda weight: weight[2:6]]
)
def test_weights_that_share_their_memory_count_once(part):
    first = nn.Parameter(torch.ones(8, 8))
    model = Fn(lambda model, x: F.linear(x @ model.b, model.a), a=nn.Parameter(part(first.data)), b=first)
    facts = partition(model, X).facts
    assert (facts.capture.parameters, facts.memory.at_peak["weights"]) == (64, 256)


def test_weights_that_lie_side_by_side_in_one_buffer_are_not_tied():
    a, b = map(nn.Parameter, torch.ones(2, 8, 8))
    model = Fn(lambda model, x: x @ model.a @ model.b, a=a, b=b)
    for facts in (partition(model, X).facts, partition(torch.export.export(model, (X,))).facts):
        assert (facts.capture.parameters, facts.memory.at_peak["weights"]) == (128, 512)


class Packed(torch.Tensor):
    """As torchao's weights: it looks like floats, and holds bytes with a scale for each row."""

    @staticmethod
    def __new__(cls, codes, scales):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=scales.dtype)

    def __init__(self, codes, scales):
        self.codes, self.scales = codes, scales

    def __tensor_flatten__(self):
        return ["codes", "scales"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Packed(**inner)

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        assert func is torch.ops.aten.detach.default
        return Packed(args[0].codes, args[0].scales)


def test_packed_weights_count_at_their_stored_size():
    model = nn.Linear(8, 32, bias=False)
    model.weight = nn.Parameter(
        Packed(torch.ones(32, 8, dtype=torch.int8), torch.ones(32)), requires_grad=False
    )
    result, stored = partition(model, X), 32 * 8 + 32 * 4
    assert (result.totals.macs, result.memory.at_peak["weights"]) == (16 * 8 * 32, stored)
    assert result.totals.external_bytes == stored + X.nbytes + 16 * 32 * 4


def _scanned(model, x):
    from torch._higher_order_ops.scan import scan

    def step(state, row):
        return (state := model.linear(state) + row), state.clone()

    return scan(step, torch.zeros(2, 8), x.view(8, 2, 8))[1]


def _mapped(model, x):
    from torch._higher_order_ops.map import map as mapped

    return mapped(lambda rows, weight: rows @ weight, x.view(8, 2, 8), model.linear.weight)


ONE_LAYER = 16 * 8 * 8
PRODUCTS = {
    "scan": (_scanned, ONE_LAYER),
    "map": (_mapped, ONE_LAYER),
    "vmap": (lambda model, x: torch.vmap(torch.vmap(model.linear))(x.view(2, 8, 8)), ONE_LAYER),
    # The cheapest order starts at the vector, and the fifth power takes three products.
    "multi_dot": (
        lambda model, x: torch.linalg.multi_dot([x, model.linear.weight, x.t(), x[:, 0]]),
        128 + 64 + 128,
    ),
    "matrix_power": (lambda model, x: torch.linalg.matrix_power(x[:8], 5), 3 * 8**3),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_keep_their_macs_from_code_and_from_an_export(name, tmp_path):
    forward, macs = PRODUCTS[name]
    model = Fn(forward, linear=nn.Linear(8, 8).requires_grad_(False))
    program = torch.export.export(model, (X,))
    found = [partition(model, X).facts, partition(program).facts]
    # Older versions of torch cannot save a `vmap`.
    if name != "vmap" or torch.__version__ >= "2.13":
        torch.export.save(program, tmp_path / "model.pt2")
        found.append(collected(tmp_path / "model.pt2").facts)
    assert {(facts.totals.macs, facts.unknown) for facts in found} == {(macs, ())}


def test_a_scan_has_a_backward_pass():
    # The first state needs no gradient.
    assert (
        partition(Fn(_scanned, linear=nn.Linear(8, 8)), X, mode="train").totals.macs
        == 3 * ONE_LAYER - 2 * 8 * 8
    )


WITHOUT_A_RULE = {
    "made of calls": lambda model, x: torch.linalg.vecdot(torch.kron(x, x[:1, :1]), x),
    "a kernel that makes calls": lambda model, x: torch.ops.aten._euclidean_dist(x, x),
    "decomposed by compilers": lambda model, x: torch.renorm(x, 2, 0, 1.0),
    "tagged as pointwise": lambda model, x: torch.special.bessel_j0(x),
}


@pytest.mark.parametrize("name", WITHOUT_A_RULE)
def test_an_operator_without_a_rule_costs_what_its_decomposition_does(name):
    model = Fn(WITHOUT_A_RULE[name])
    for result in (partition(model, X), partition(torch.export.export(model, (X,)))):
        assert result.facts.unknown == () and result.totals.flops >= X.numel()
        # The distances are one product of the rows, each with its norm and a 1 appended.
        assert result.totals.macs == (
            16 * 16 * 10 if name == "a kernel that makes calls" else counted_macs(model, X)
        )


def test_an_operator_that_checks_a_value_is_opened():
    result = partition(Fn(lambda model, x: torch.cov(x)), X)
    assert (result.totals.macs, result.facts.unknown) == (16 * 8 * 16, ())


def test_what_decomposes_into_the_unknown_keeps_its_name_and_the_config_prices_any_operator():
    assert [each.target for each in partition(Fn(lambda model, x: torch.fft.rfft(x)), X).facts.unknown] == [
        "aten.fft_rfft"
    ]
    model = Fn(lambda model, x: torch.linalg.vecdot(x, x))
    assert patterns(partition(model, X)) == ["Mul_Sum"]
    assert partition(model, X, costs={"aten::linalg_vecdot": {"macs": 7}}).totals.macs == 7


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.tensor([x[0, 0], x[1, 0]]),
        lambda x: torch.as_tensor([[x[0, 0], 2.0]], dtype=torch.float32)[0],
        lambda x: x.new_tensor((x.sum(), x.argmax())),
        lambda x: torch.Tensor([x[0, 0], x[1, 0]]),
        lambda x: torch.LongTensor([x.argmax(), x.argmin()]).float(),
    ],
)
def test_a_tensor_may_be_made_from_a_list_of_tensors(make):
    model = Fn(lambda model, x: model.linear(make(x)), linear=nn.Linear(2, 3))
    assert partition(model, X, mode="train").totals.macs == counted_training_macs(model, X)


@pytest.mark.parametrize("mode", ["eval", "train"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_ctc_takes_plain_lengths(mode, reduction):
    def forward(model, x, text):
        return F.ctc_loss(
            model.linear(x.view(8, 2, 8)).log_softmax(-1), text, [8, 8], [3, 2], reduction=reduction
        )

    result = partition(Fn(forward, linear=nn.Linear(8, 8)), X, torch.ones(2, 3, dtype=torch.int64), mode=mode)
    assert (result.facts.unknown, result.facts.capture.decisions) == ((), ())
    assert result.totals.macs == ONE_LAYER * (1 + (mode == "train"))


@pytest.mark.parametrize(
    ("forward", "is_the_inputs_fault"),
    [
        (lambda model, x: x @ x, True),
        (lambda model, x: x.t().view(-1), True),
        (lambda model, x: bytes(x.untyped_storage()), False),
    ],
)
def test_the_inputs_are_blamed_only_if_the_call_fails_on_real_tensors_too(forward, is_the_inputs_fault):
    with pytest.raises(ReportgenError, match=r"test_unusual_models\.py:") as raised:
        partition(Fn(forward), X, mode="train")
    assert ("check the shapes" in str(raised.value)) == is_the_inputs_fault
