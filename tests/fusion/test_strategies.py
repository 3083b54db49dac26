import random
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import pytest

from reportgen.collectors.fusion import findings
from reportgen.collectors.fusion.analyse import Analysis
from reportgen.collectors.fusion.capture.live import trace_live_model
from reportgen.collectors.fusion.facts import STRATEGIES
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.errors import InputError
from reportgen.fusion import partition
from reportgen.roofline.hardware import OwnHardware
from tests.fusion.building import Fn, nn, patterns, random_model, resnet, torch

X = torch.zeros(4, 8)


def endings(result):
    return [subgraph.ending.cause for subgraph in result.subgraphs]


def has_cycle(operators, groups):
    owner = {index: position for position, group in enumerate(groups) for index in group}
    writer = {write.tensor: owner[index] for index, each in enumerate(operators) for write in each.writes}
    needs = {
        position: {writer.get(read.tensor, position) for index in group for read in operators[index].reads}
        - {position}
        for position, group in enumerate(groups)
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return True
    return False


@pytest.fixture(scope="module", params=range(25))
def facts_of(request):
    model, example = random_model(request.param)
    trace = trace_live_model(model, [example], {})
    return lambda strategy, **options: Analysis(
        "random", trace, FusionOptions(model="live", **options)
    ).facts(strategy)


@pytest.mark.parametrize("on_chip", [None, 100])
def test_every_strategy_gives_a_partition_without_cycles_and_keeps_the_work(facts_of, on_chip):
    results = [
        facts_of(strategy, hardware=OwnHardware(peak=1e9, bandwidth=1e9, on_chip=on_chip))
        for strategy in STRATEGIES
    ]
    for facts in results:
        groups = [subgraph.operators for subgraph in facts.subgraphs]
        assert sorted(index for group in groups for index in group) == list(range(facts.operator_count))
        assert not has_cycle(facts.graph.operators, groups)
        assert all(0 <= each.saved_bytes <= each.unfused_bytes for each in facts.subgraphs)
        assert (facts.totals.macs, facts.totals.flops) == (results[0].totals.macs, results[0].totals.flops)
    assert results[0].totals.external_bytes == sum(each.size_bytes for each in results[0].graph.operators)


def test_a_join_is_refused_exactly_when_it_would_make_a_cycle(facts_of):
    facts = facts_of("epilogue")
    operators, groups = facts.graph.operators, [subgraph.operators for subgraph in facts.subgraphs]
    pairs = list(combinations(groups, 2))
    for first, second in random.Random(0).sample(pairs, min(len(pairs), 12)):
        joined = [first + second, *(group for group in groups if group not in (first, second))]
        fuse = [[operators[first[0]].name, operators[second[0]].name]]
        if has_cycle(operators, joined):
            with pytest.raises(InputError, match="would make a cycle"):
                facts_of("epilogue", fuse=fuse)
        else:
            assert facts_of("epilogue", fuse=fuse).totals.subgraphs == len(groups) - 1


def test_a_missed_fusion_saves_what_it_says(facts_of):
    facts = facts_of("fusion")
    totals = [missed.gain.saved_us for missed in facts.balance.missed]
    assert totals == sorted(totals, reverse=True) != []
    for missed in facts.balance.missed[:5]:
        joined = facts_of("fusion", fuse=[[missed.producer, missed.consumer]])
        assert facts.totals.external_bytes - joined.totals.external_bytes == missed.saved_bytes
    best = facts.balance.missed[0]
    joined = facts_of("fusion", fuse=best.fuse)
    assert facts.totals.time_us - joined.totals.time_us == pytest.approx(best.fuse_gain.saved_us)
    assert facts.totals.external_bytes - joined.totals.external_bytes == best.fuse_gain.saved_bytes


def test_fusion_ends_chains_at_forks_joins_and_outputs():
    result = partition(*resnet(1))
    assert patterns(result) == ["Conv", "Conv_BN_ReLU_Conv_BN", "Add_ReLU"]
    assert endings(result) == ["fork", "join", "output"]


def test_epilogue_gives_each_heavy_operator_its_tail_with_the_residual_add():
    result = partition(*resnet(1), strategy="epilogue")
    assert patterns(result) == ["Conv", "Conv_BN_ReLU", "Conv_BN_Add_ReLU"]
    assert endings(result) == ["fork", "heavy", "output"]
    # Its input, the skipped input and its output; 4×4×3×3 weights; four vectors.
    assert result.subgraphs[2].external_bytes == 3 * 1024 + 576 + 64


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        (lambda model, x: model.other.bias.exp(), ["Linear_Add_ReLU", "Exp"]),
        (lambda model, x: model.other(x[:1]), ["Linear_Add_ReLU", "Linear"]),
        (lambda model, x: x.softmax(-1), ["Linear_Add_ReLU", "Softmax"]),
        (lambda model, x: model.other(x), ["Linear", "Linear_Add_ReLU"]),
    ],
)
def test_a_tail_does_not_end_because_its_other_operand_is_written_later(operand, expected):
    model = Fn(
        lambda model, x: (model.main(x) + operand(model, x)).relu(),
        main=nn.Linear(8, 8),
        other=nn.Linear(8, 8),
    )
    assert patterns(partition(model, X, strategy="epilogue")) == expected


def test_epilogue_takes_a_fork_that_meets_again_but_no_reduction():
    def forward(model, x):
        y = model.linear(x)
        return (y * y.sigmoid()).softmax(-1)

    result = partition(Fn(forward, linear=nn.Linear(8, 8)), X, strategy="epilogue")
    assert (patterns(result), endings(result)) == (["Linear_Sigmoid_Mul", "Softmax"], ["kind", "output"])


@pytest.mark.parametrize(("strategy", "limited"), [("epilogue", 8), ("fusion", 3)])
def test_on_chip_memory_limits_epilogue_alone(strategy, limited):
    def under(on_chip):
        return partition(
            *resnet(1), strategy=strategy, hardware={"peak": 1e12, "bandwidth": 1e9, "on_chip": on_chip}
        )

    assert (len(under(1024).subgraphs), len(under(1023).subgraphs)) == (3, limited)
    assert ("on_chip" in endings(under(1023))) == (strategy == "epilogue")


def under_epilogue(on_chip, model, *inputs):
    hardware = {"peak": 1e12, "bandwidth": 1e9, "on_chip": on_chip}
    return partition(model, *inputs, strategy="epilogue", hardware=hardware)


def test_a_pointwise_tail_needs_a_tile_on_chip_whatever_the_batch():
    model, batch = resnet(1)[0], torch.empty(4096, 4, 256, 256, device="meta")
    assert patterns(under_epilogue(64 * 64 * 4, model, batch)) == ["Conv", "Conv_BN_ReLU", "Conv_BN_Add_ReLU"]
    assert len(under_epilogue(64 * 64 * 4 - 1, model, batch).subgraphs) == 8


@pytest.mark.parametrize(
    ("norm", "row"),
    [
        (nn.Softmax(1), 5000),
        (nn.LogSoftmax(-1), 6000),
        (nn.LayerNorm([2, 6000]), 2 * 6000),
        (nn.RMSNorm(6000), 6000),
        (nn.GroupNorm(1000, 5000), 5 * 2 * 6000),
        (nn.InstanceNorm2d(5000), 2 * 6000),
        (nn.BatchNorm2d(5000, track_running_stats=False), 3 * 2 * 6000),
        (Fn(lambda model, x: x - x.mean((0, 3), keepdim=True)), 3 * 6000),
    ],
)
def test_a_normalisation_needs_its_row_on_chip(norm, row):
    model, x = nn.Sequential(nn.Tanh(), norm, nn.ReLU()), torch.empty(3, 5000, 2, 6000, device="meta")
    assert endings(under_epilogue(4 * row, model, x)) == ["output"]
    cut = under_epilogue(4 * row - 1, model, x)
    assert (patterns(cut)[0], endings(cut)[0]) == ("Tanh", "on_chip")
    assert patterns(cut)[-1].endswith("_ReLU")


def test_a_reduction_takes_its_input_as_it_comes():
    x = torch.empty(10**6, device="meta")
    assert patterns(under_epilogue(64 * 64 * 4, Fn(lambda model, x: x.tanh().sum()), x)) == ["Tanh_Sum"]


def test_targets_differ_in_what_they_fuse():
    model, logits = nn.Sequential(nn.Tanh(), nn.Softmax(-1)), torch.empty(8, 32_000, device="meta")
    targets = partition(model, logits, strategy="epilogue").facts.targets
    subgraphs = {hardware.name: totals.subgraphs for hardware, totals in targets}
    # A row is 125 KiB.
    assert (subgraphs["a100"], subgraphs["v100"]) == (1, 2)


def test_split_after_takes_a_pattern_and_fuse_follows_it():
    result = partition(*resnet(2), split_after=["layers.*.bn1"], fuse=[["layers.0.bn2", "layers.0.add"]])
    assert patterns(result) == [
        "Conv",
        "Conv_BN",
        "ReLU_Conv_BN_Add_ReLU",
        "Conv_BN",
        "ReLU_Conv_BN",
        "Add_ReLU",
    ]
    assert endings(result)[1] == "split"
    assert result.facts.edited


def test_an_unknown_name_in_an_edit_gets_the_nearest():
    with pytest.raises(InputError, match=r'split_after: .* did you mean "layers\.0\.conv1"'):
        partition(*resnet(1), split_after=["layer.0.conv1"])


def test_balance():
    balance = partition(*resnet(2)).balance
    assert (balance.smallest, balance.largest, balance.mean, balance.median) == (1, 5, 3, 2)
    assert balance.histogram == ((1, 1), (2, 2), (5, 2))
    assert [(each.pattern, each.subgraphs) for each in balance.singles] == [("Conv", 1)]
    # The branch is neither written nor read back, and the block's input is read once.
    assert [(each.producer, each.saved_bytes, each.pairs) for each in balance.missed[:1]] == [
        ("layers.0.bn2", 3072, 2)
    ]


def _chain(length):
    return nn.Sequential(*(nn.Tanh() for _ in range(length)))


@pytest.mark.parametrize(
    ("diagnosis", "with_it", "without"),
    [
        (findings.large_subgraphs, (_chain(11), X), (_chain(10), X)),
        (
            findings.memory_bound,
            (nn.Linear(256, 256), torch.zeros(1, 256)),
            (nn.Linear(256, 256), torch.zeros(256, 256)),
        ),
        (findings.missed_fusions, resnet(1), (_chain(2), X)),
    ],
)
def test_a_diagnosis_speaks_only_of_what_is_there(diagnosis, with_it, without):
    assert len(list(diagnosis(partition(*with_it).facts))) == 1
    assert list(diagnosis(partition(*without).facts)) == []


def test_memory_bound_weights_are_not_blamed_on_fusion():
    (finding,) = findings.memory_bound(partition(nn.Linear(256, 256), torch.zeros(1, 256)).facts)
    assert "larger batch" in finding.remedy
