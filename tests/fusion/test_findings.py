"""The thresholds and the figures of each finding, and the metrics, on facts with chosen numbers."""

import pytest
from msgspec.structs import replace

from reportgen.collectors.fusion import metrics
from reportgen.collectors.fusion.facts import BatchFit, Checkpoint, Decision, Measurement, Unknown
from reportgen.collectors.fusion.findings import diagnose
from reportgen.fusion import partition
from tests.fusion.building import Fn, nn, torch

HARDWARE = {"peak": 1e12, "bandwidth": 1e6}
"""One byte takes 1 µs, and everything is memory-bound."""


def facts_of(model, x, **options):
    return partition(model, x, hardware=HARDWARE, **options).facts


@pytest.fixture(scope="module")
def facts():
    """Linear and Tanh fuse, and MaxPool stands alone. Input 128 B, weights 256 B, results 128, 128 and 64 B."""
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh(), nn.MaxPool1d(2))
    return facts_of(model, torch.zeros(4, 8), launch_cost=10)


def only(facts, code):
    found = [each for each in diagnose(facts) if each.code == f"fusion.{code}"]
    assert len(found) <= 1
    return found[0] if found else None


def with_memory(facts, capacity=None, **changes):
    hardware = replace(facts.hardware, memory_bytes=capacity)
    return replace(facts, hardware=hardware, memory=replace(facts.memory, **changes))


def test_the_metrics_of_a_small_model(facts):
    expected = {
        "fused_bytes": 512 + 192,
        "unfused_bytes": 512 + 256 + 192,
        "saved_percent": 100 * 256 / 960,
        "estimated_us": 704,
        "realistic_us": 704 + 2 * 10,
        "unfused_estimated_us": 960,
        "peak_memory_bytes": 256 + 3 * 128,
        "largest_batch": None,
        "subgraphs": 2,
        "operators": 3,
        "memory_bound_percent": 100,
        "parameters": 64,
        "macs": 256,
        "flops": 2 * 256 + 32 + 32,
        "single_operator_subgraphs": 1,
        "unknown_operators": 0,
        "measured_us": None,
        "inductor_kernels": None,
        "inductor_agreement_percent": None,
    }
    assert {name: metrics.metrics(facts)[name] for name in expected} == pytest.approx(expected)
    assert metrics.metrics(with_memory(facts, batch=BatchFit(4, 0)))["largest_batch"] == 0


def test_each_breakdown_adds_up_to_its_metric(facts):
    parts = metrics.breakdowns(facts)
    assert parts["subgraph_bytes"].values == {"0 (Linear_Tanh)": 512, "2 (MaxPool)": 192}
    assert parts["subgraph_time"].values == pytest.approx(parts["subgraph_bytes"].values)
    assert parts["pattern_counts"].values == {"Linear_Tanh": 1, "MaxPool": 1}
    assert parts["operator_bytes"].values == {"0": 512, "1": 256, "2": 192}
    assert parts["operator_macs"].values == {"0": 256}
    assert parts["peak_memory"].values == {"weights": 256, "inputs": 128, "activations": 256}
    assert {each.only for each in parts.values()} == {None}


@pytest.mark.parametrize(
    ("unknown", "at_least"),
    [
        (Unknown("my.op", 3, "first", 47, True), set()),
        (Unknown("my.op", 3, "first", 48, True), {"flops"}),
        (Unknown("my.op", 3, "first", 0, True, True), {"flops", "macs", "estimated_us", "realistic_us"}),
        (Unknown("my.op", 3, "first", 0, False), {"fused_bytes"}),
    ],
    ids=["small", "a twentieth of the traffic", "may multiply", "unsized"],
)
def test_totals_that_leave_out_much_are_bounds(facts, unknown, at_least):
    facts = replace(facts, unknown=(unknown,))
    found, parts = metrics.metrics(facts), metrics.breakdowns(facts)
    only = {name: getattr(value, "only", None) for name, value in found.items()}
    assert {name for name in only if only[name] == "at_least" and "unfused" not in name} == at_least
    assert all("my.op" in found[name].only_because for name in at_least)
    assert only["saved_percent"] == (None if unknown.sized else "at_most")
    assert (parts["operator_macs"].only, parts["subgraph_bytes"].only) == (only["macs"], only["fused_bytes"])


def test_a_largest_batch_that_is_not_exact_is_a_bound(facts):
    found = metrics.metrics(with_memory(facts, batch=BatchFit(4, 9, exact=False)))["largest_batch"]
    assert (found.value, found.only) == (9, "at_least")


def test_an_operator_without_a_measured_time_adds_none(facts):
    timed = (replace(facts.graph.operators[0], measured_us=3, spread_us=1), *facts.graph.operators[1:])
    run = replace(facts, graph=replace(facts.graph, operators=timed), measurement=Measurement("CPU", 7, 3, 1))
    times = metrics.breakdowns(run)["measured_time"]
    assert (times.values, times.spreads["0"]) == ({"0": 3, "1": 0, "2": 0}, 1)
    assert metrics.conditions(run)["measured on"] == "CPU"


def test_the_conditions_name_what_would_change_the_figures(facts):
    assert metrics.conditions(facts) == {
        "hardware": "custom (1 TFLOP/s, 1 MB/s)",
        "precision of the peak": "as configured",
        "inputs": "float32[4, 8]",
        "strategy": "fusion",
        "capture": "symbolic",
        "mode": "eval",
        "optimizer": "none",
    }
    preset = replace(facts, hardware=replace(facts.hardware, name="h100", dtype="tf32"))
    assert list(metrics.conditions(preset).values())[:2] == ["h100", "tf32"]


@pytest.mark.parametrize(("share", "found"), [(0.49, False), (0.5, False), (0.505, True)])
def test_memory_bound_takes_over_half_of_the_time(facts, share, found):
    totals = replace(facts.totals, time_us=1000, memory_bound_us=1000 * share)
    assert bool(only(replace(facts, totals=totals), "memory_bound")) == found


def test_memory_bound_counts_the_memory_bound_subgraphs_alone(facts):
    assert "`Linear_Tanh` moves the most: 512 B of the 704 B" in only(facts, "memory_bound").message
    for other in ("compute", "unknown"):
        subgraphs = (replace(facts.subgraphs[0], bound=other), facts.subgraphs[1])
        assert "192 B of the 192 B" in only(replace(facts, subgraphs=subgraphs), "memory_bound").message


@pytest.mark.parametrize(
    ("width", "rows", "said"),
    [(8, 1, "Weights are 80%"), (41, 20, "Weights are 50.6%"), (8, 4, "is activations")],
)
def test_memory_bound_blames_weights_above_half_of_the_traffic(width, rows, said):
    facts = facts_of(nn.Linear(width, width, bias=False), torch.zeros(rows, width))
    assert said in only(facts, "memory_bound").remedy


@pytest.mark.parametrize(("strategy", "offers_epilogue"), [("fusion", True), ("epilogue", False)])
def test_the_largest_of_the_large_subgraphs_is_named(strategy, offers_epilogue):
    def forward(model, x):
        chains = []
        for length, function in ((3, torch.cos), (11, torch.sin), (12, torch.tanh)):
            chains.append(x)
            for _ in range(length):
                chains[-1] = function(chains[-1])
        return chains

    finding = only(facts_of(Fn(forward), torch.zeros(4), strategy=strategy), "large_subgraph")
    assert (finding.subject, finding.figure) == ("tanh", "12")
    assert finding.message.startswith("2 subgraphs have")
    assert ("epilogue" in finding.remedy) == offers_epilogue


@pytest.mark.parametrize(("sized", "said"), [(True, "under `costs`"), (False, "`measure: true`")])
def test_an_unknown_operator_gets_the_remedy_for_its_cause(facts, sized, said):
    facts = replace(facts, unknown=(Unknown("my.op", 3, "first", 0, sized),))
    assert said in only(facts, "unknown_operator").remedy
    assert ("no cost rule" in only(facts, "unknown_operator").message) == sized
    assert metrics.metrics(facts)["unknown_operators"] == 3


@pytest.mark.parametrize(
    ("kind", "grounds", "severity"),
    [
        ("branch", "assumed", "info"),
        ("number", "assumed", "info"),
        ("size", "assumed", "warning"),
        ("size", "routing", None),
        ("branch", "example", None),
    ],
)
def test_only_assumed_values_are_a_finding(facts, kind, grounds, severity):
    capture = replace(facts.capture, decisions=(Decision("net.py:3", "if x.any():", kind, ("1",), grounds),))
    finding = only(replace(facts, capture=capture), "assumed_values")
    assert (finding and (finding.severity, finding.subject)) == (severity and (severity, "if x.any():"))


@pytest.mark.parametrize(("caveat", "severity"), [("math_attention", "info"), ("exported", None)])
def test_only_a_difference_that_changes_the_totals_is_a_finding(facts, caveat, severity):
    finding = only(replace(facts, capture=replace(facts.capture, caveats=(caveat,))), "capture_differs")
    assert (finding and finding.severity) == severity


@pytest.mark.parametrize(("capacity", "found"), [(None, False), (2000, False), (1000, False), (999, True)])
def test_a_peak_that_fills_the_memory_exactly_fits(facts, capacity, found):
    assert bool(only(with_memory(facts, capacity, peak_bytes=1000), "does_not_fit")) == found


def test_the_cheapest_checkpointing_that_fits_is_offered(facts):
    choices = [("slow", 100, 9), ("cheap", 500, 2), ("too little", 501, 1)]
    checkpoints = tuple(Checkpoint(name, 1, peak, added_us) for name, peak, added_us in choices)
    facts = with_memory(facts, 500, peak_bytes=1000, checkpoints=checkpoints, batch=BatchFit(4, 0))
    assert only(facts, "does_not_fit").remedy == "To fit, checkpoint `cheap`."
    assert only(facts, "checkpointing").subject == "slow"
    assert "`slow`" in only(with_memory(facts, 499), "does_not_fit").remedy


@pytest.mark.parametrize(("peak", "found"), [(100, True), (800, True), (801, False)])
def test_checkpointing_is_advised_from_a_fifth_of_the_peak_with_its_price(facts, peak, found):
    checkpoints = (Checkpoint("слой.*", 3, peak, added_us=250),)
    finding = only(with_memory(facts, peak_bytes=1000, checkpoints=checkpoints), "checkpointing")
    assert bool(finding) == found
    if found:
        assert f"to {peak} B. It adds at most 250 µs, or 26% of" in finding.message
        assert '`checkpoint: ["слой.*"]`' in finding.remedy
