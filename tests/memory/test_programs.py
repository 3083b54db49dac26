"""Steps, roles, leaks and cures, on real torch programs. Each fault has a near miss."""

import linecache
import re
from collections import deque
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from reportgen.core.units import parse_quantity
from tests.memory.allocator import MIB, codes
from tests.memory.programs import SCALE, Net, adam, batch, bytes_of, gpu, train

OUTPUT_BYTES = 100 * 12 * 4 * SCALE


def named_code(finding, position=0):
    """The source text of a line that the message names."""
    name, line = re.findall(r"(\w+\.py):(\d+)", finding.message)[position]
    return linecache.getline(str(Path(__file__).with_name(name)), int(line))


def promised_bytes(finding):
    return parse_quantity(re.search(r"(?:frees|needs)\D*([\d.,]+ \w?i?B)", finding.remedy)[1], "bytes")


def trained(sizes=(100,) * 6, each_step=lambda output: None, **settings):
    with gpu(**settings) as device:
        model = Net()
        optimizer = adam(model)
        train(model, optimizer, sizes, each_step)
    return device


def test_roles_are_the_sizes_of_the_real_tensors(analysed):
    with gpu() as device:
        model = Net(width=64)
        optimizer = adam(model)
        train(model, optimizer, [2] * 3)
    roles = analysed(device.snapshot).breakdowns["peak_roles"].values
    weights = bytes_of(model.parameters())
    state = bytes_of(each for state in optimizer.state.values() for each in state.values())
    expected = {"parameters": weights, "gradients": weights, "optimizer state": state, "temporaries": weights}
    assert {role: roles[role] for role in expected} == pytest.approx(expected, rel=1e-3)


def test_parameters_that_no_stack_names_are_found_by_their_gradients(analysed):
    with gpu() as device:
        weights, table = torch.ones(8, 300, requires_grad=True), torch.ones(777)
        train(lambda x: x @ weights, torch.optim.SGD([weights], momentum=0.9), [100] * 3)
    roles = analysed(device.snapshot).breakdowns["peak_roles"].values
    assert [roles["parameters"], roles["optimizer state"], roles["other"]] == [
        bytes_of([each]) for each in (weights, weights, table)
    ]


def test_kept_tensors_are_named_with_their_bytes_a_step(analysed):
    kept = []
    device = trained(each_step=lambda output: kept.append(output.detach().clone()))
    result = analysed(device.snapshot)
    (leak,) = result.findings
    assert (leak.code, result.metrics["growth_bytes"].value) == ("memory.leak", OUTPUT_BYTES)
    assert "kept.append" in named_code(leak) and "graph" not in leak.message
    assert promised_bytes(leak) == pytest.approx(device.live - trained().live, rel=0.01)


def test_a_tensor_that_grows_by_concatenation_is_a_leak(analysed):
    seen = [torch.ones(0, 12)]

    def remember(output):
        seen[0] = torch.cat([seen[0], output.detach()])

    (leak,) = analysed(trained(each_step=remember).snapshot).findings
    assert leak.code == "memory.leak" and "torch.cat" in named_code(leak)


def test_a_leak_in_every_third_step_is_found(analysed):
    kept, steps = [], iter(range(99))
    device = trained([100] * 11, lambda output: next(steps) % 3 or kept.append(output.detach().clone()))
    (growth,) = analysed(device.snapshot).facts.details[0].growths
    assert growth.step_bytes == OUTPUT_BYTES / 3


@pytest.mark.parametrize(
    ("sizes", "length"),
    [([100] * 8, 4), (range(50, 130, 10), 1), ([90, 50, 120, 60, 70, 80, 130, 40], 2)],
    ids=["a queue that fills", "batches that grow", "batches that vary"],
)
def test_bounded_memory_is_no_leak(analysed, sizes, length):
    queue = deque(maxlen=length)
    assert codes(analysed(trained(sizes, lambda output: queue.append(output.detach() + 1)).snapshot)) == []


def test_a_full_queue_in_a_history_that_starts_late_is_no_leak(analysed):
    queue = deque(maxlen=6)
    with gpu() as device:
        model = Net()
        optimizer = adam(model)
        for _ in range(2):
            device.allocator.start_history()
            train(model, optimizer, [100] * 6, lambda output: queue.append(output.detach() + 1))
    assert codes(analysed(device.snapshot)) == []


def test_a_list_of_losses_only_lingers(analysed):
    losses = []
    result = analysed(trained(each_step=lambda output: losses.append(output.detach().sum())).snapshot)
    assert (codes(result), result.lingering) == ([], ["memory.leak"])


def test_tensors_that_go_at_once_are_freed_late(analysed):
    pile = []

    def log(output):
        pile.append(output.detach().clone())
        if len(pile) == 4:
            pile.clear()

    device = trained([100] * 11, log)
    (late,) = analysed(device.snapshot).findings
    assert late.code == "memory.freed_late" and "pile.append" in named_code(late)
    assert promised_bytes(late) == pytest.approx(3 * OUTPUT_BYTES, rel=0.01)


def evaluate(model, turns, keep):
    kept = []
    for _ in range(turns):
        inputs = batch()
        kept.append(keep(model(inputs)))
    return kept


@pytest.mark.parametrize("training_steps", [0, 1, 4])
def test_a_kept_graph_is_told_from_kept_outputs(analysed, training_steps):
    def run(keep, with_grad):
        with gpu() as device:
            model = Net()
            train(model, adam(model), [100] * training_steps)
            with torch.set_grad_enabled(with_grad):
                kept = evaluate(model, 5, keep)
        assert len(kept) == 5
        return device

    leaking, cured = run(torch.sum, True), run(torch.sum, False)
    result = analysed(leaking.snapshot)
    (graph,) = result.findings
    assert "autograd graph" in graph.message and "model(inputs)" in named_code(graph)
    assert promised_bytes(graph) == pytest.approx(leaking.live - cured.live, rel=0.02)
    assert result.metrics["steps"] == training_steps + 5
    assert codes(analysed(cured.snapshot)) == []
    (outputs,) = analysed(run(lambda output: output, False).snapshot).findings
    assert outputs.code == "memory.leak" and "graph" not in outputs.message


def test_a_loop_that_calls_only_the_model_has_steps(analysed):
    with gpu() as device:
        model, inputs = Net(), batch()
        outputs = [model(inputs) for _ in range(4)]
    result = analysed(device.snapshot)
    assert (result.metrics["steps"], codes(result)) == (len(outputs), ["leak"])


@pytest.mark.parametrize("with_backward", [False, True])
def test_the_layers_of_one_pass_are_no_steps(analysed, with_backward):
    with gpu() as device:
        output = Net(layers=12).layers(torch.ones(100, 16))
        if with_backward:
            output.sum().backward()
    result = analysed(device.snapshot)
    assert (result.metrics["steps"], codes(result)) == (with_backward or None, [])


def test_layers_that_a_script_calls_one_by_one_are_no_leak(analysed):
    with gpu() as device:
        layers, x = Net(layers=12).layers, torch.ones(100, 16)
        for layer in layers:
            x = layer(x)
            x = x.relu()
        x.sum().backward()
    assert codes(analysed(device.snapshot)) == []


def test_an_unrolled_loop_in_a_step_that_fails_is_no_leak(analysed):
    with gpu(capacity=20_000 * MIB) as device:
        model = Net()
        optimizer = adam(model)
        for length in (3, 3, 3, 99):
            sum(model(batch()).sum() for _ in range(length)).backward()
            optimizer.step()
    assert codes(analysed(device.snapshot)) == ["out_of_memory"]


def test_a_loop_that_fills_caches_is_no_leak(analysed):
    with gpu() as device:
        keys, values = [], []
        for _ in range(8):
            keys.append(torch.zeros(1000))
            values.append(torch.zeros(1000))
    assert codes(analysed(device.snapshot)) == []


def accumulating(model, optimizer):
    for _ in range(3):
        model(batch()).sum().backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


def with_closure(model, optimizer):
    def closure():
        optimizer.zero_grad()
        model(batch()).sum().backward()

    optimizer.step(closure)


def checkpointed(model, optimizer):
    optimizer.zero_grad()
    checkpoint(model, batch(), use_reentrant=False).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("annotated", [True, False])
@pytest.mark.parametrize("step", [accumulating, with_closure, checkpointed])
def test_usual_loops_have_their_steps_and_no_finding(analysed, step, annotated):
    with gpu() as device:
        model = Net()
        optimizer = adam(model)
        for _ in range(4):
            step(model, optimizer)
    result = analysed(device.snapshot | ({} if annotated else {"external_annotations": []}))
    assert (result.metrics["steps"], result.metrics["growth_bytes"].value, codes(result)) == (4, 0, [])
    roles = result.breakdowns["peak_roles"].values
    assert roles["optimizer state"] == pytest.approx(2 * bytes_of(model.parameters()), rel=1e-3)


@pytest.mark.parametrize("own_passes", [False, True], ids=["one after the other", "as for a GAN"])
def test_two_optimizers_make_one_step(analysed, own_passes):
    with gpu() as device:
        first, second = Net(), nn.Linear(12, 8)
        optimizers = adam(first), adam(second)
        for _ in range(5):
            second(first(torch.ones(100, 8))).sum().backward()
            optimizers[0].step()
            if own_passes:
                second(torch.ones(100, 12)).sum().backward()
            optimizers[1].step()
    assert analysed(device.snapshot).metrics["steps"] == 5


def cause_of(result):
    assert result.findings[0].code == "memory.out_of_memory"
    return result.facts.details[0].failure.cause


def test_a_leak_is_the_cause_only_if_the_step_would_have_fitted(analysed):
    def run(sizes):
        kept = []
        return trained(sizes, lambda output: kept.append(output.detach().clone()), capacity=3200 * MIB)

    result = analysed(run([100] * 99).snapshot)
    assert cause_of(result) == "leak" and "kept.append" in named_code(result.findings[0], 1)
    assert cause_of(analysed(run([100] * 4 + [1500]).snapshot)) == "too_large"


def test_graphs_that_fill_the_device_in_the_third_step_are_a_leak(analysed):
    with gpu(capacity=3000 * MIB) as device:
        evaluate(Net(), 9, torch.sum)
    result = analysed(device.snapshot)
    assert (cause_of(result), result.metrics["steps"]) == ("leak", 2)
    assert "no_grad" in result.findings[0].remedy


def test_the_earlier_batch_size_frees_what_is_promised(analysed):
    sizes = [100, 100, 400]
    (failure,) = analysed(trained(sizes, capacity=4800 * MIB).snapshot).findings
    assert "4.0 times" in failure.message
    saved = trained(sizes).peak - trained([100] * 3).peak
    assert promised_bytes(failure) == pytest.approx(saved, rel=0.05)
    # The holes add up to the request here, but closing them does not save the step.
    assert "out_of_memory" in codes(analysed(trained(sizes, capacity=4800 * MIB, expandable=True).snapshot))


def test_half_the_batch_frees_what_is_promised(analysed):
    whole, half = trained([400]), trained([200])
    (failure,) = analysed(trained([400], capacity=whole.peak - 400 * MIB, expandable=True).snapshot).findings
    assert "Halve the batch" in failure.remedy and "no_grad" not in failure.remedy
    assert promised_bytes(failure) == pytest.approx(whole.peak - half.peak, rel=0.15)


def test_a_fused_optimizer_frees_what_is_promised(analysed):
    def run(options, **settings):
        with gpu(**settings) as device:
            model = Net(width=64)
            train(model, adam(model, **options), [1])
        return device

    plain, fused = run({}), run({"fused": True})
    (failure,) = analysed(run({}, capacity=plain.peak - 20 * MIB).snapshot).findings
    assert "fused=True" in failure.remedy and "optimizer.step" in named_code(failure)
    assert 0 < promised_bytes(failure) <= 1.005 * (plain.peak - fused.peak)
    assert codes(analysed(run({"fused": True}, capacity=plain.peak - 20 * MIB).snapshot)) == []
    (too_small,) = analysed(run({}, capacity=plain.peak // 2).snapshot).findings
    assert "smaller batch will not help" in too_small.remedy


@pytest.mark.parametrize("knows_weights", [True, False])
@pytest.mark.parametrize(
    ("rows", "room", "cure"),
    [
        (1, 1.5, "A smaller batch will not help"),
        (10, 1.06, "A smaller batch will not help"),
        (400, 1.5, "Halve the batch"),
        (400, 4.5, "Halve the batch"),
    ],
)
def test_a_smaller_batch_is_advised_only_where_the_batch_takes_the_room(
    analysed, rows, room, cure, knows_weights
):
    """The first fails on a weight's gradient, and the third in the first layer."""
    with gpu(capacity=round(room * bytes_of(Net(width=64).parameters()))) as device:
        model = Net(width=64)
        if not knows_weights:
            device.allocator.start_history()
            for segment in device.allocator.segments:
                for block in segment.blocks:
                    block.frames = []
        train(model, adam(model), [rows])
    assert analysed(device.snapshot).findings[0].remedy.startswith(cure)


@pytest.mark.parametrize("kept_bytes", [0, OUTPUT_BYTES])
def test_gradients_that_the_last_step_has_not_yet_cleared_are_no_growth(analysed, kept_bytes):
    """`reportgen run` starts and ends its history right after the optimizer."""
    kept = []
    with gpu() as device:
        model = Net()
        optimizer = adam(model)
        for step in range(5):
            optimizer.zero_grad()
            output = model(batch())
            output.square().mean().backward()
            kept += [output.detach()] if kept_bytes else []
            optimizer.step()
            if step == 1:
                device.allocator.start_history()
        device.dump()
    assert analysed(device.snapshot).metrics["growth_bytes"].value == kept_bytes
