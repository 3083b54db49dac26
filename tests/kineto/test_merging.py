"""Figures of several ranks, by simple arithmetic. Each extreme lies on the middle rank, so no order hides a fault."""

from statistics import stdev

import pytest

from reportgen.collectors.kineto.facts import Module, Op
from reportgen.collectors.kineto.tables.code import MODULES
from reportgen.collectors.kineto.tables.operators import OPS
from reportgen.collectors.kineto.tables.table import Tables
from tests.kineto.writing import (
    NCCL,
    allocation,
    annotation,
    by_name,
    call,
    frame,
    inputs,
    launch,
    op,
    read,
    save,
    step,
    values,
)

GEMM_US = [(100, 120), (400, 300), (200, 220)]
"""By rank, in each of two steps."""
REDUCE_US, PEAK_BYTES, STEP_US = (50, 20, 40), (1000, 9000, 3000), (1000, 1060, 1020)
SIZED = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float", "Group size": 3}


def events_of_rank(rank):
    events = [allocation(5, PEAK_BYTES[rank], 1, PEAK_BYTES[rank])]
    for number, gemm in enumerate(GEMM_US[rank]):
        at = number * STEP_US[rank]
        events += [
            step(number, at, STEP_US[rank]),
            frame("train.py(1): main", at + 1, 99),
            frame("nn.Module: Net_0", at + 2, 60),
            annotation("forward", at + 3, 50 + rank),
            op("aten::mm", at + 4, 10 * (rank + 1), args=inputs([2, 3], [3, 4])),
            launch("gemm", at + 5, at + 100, gemm),
            launch(NCCL, at + 70, at + 90 + gemm, REDUCE_US[rank], stream=9, args=SIZED),
            launch("Memcpy HtoD", at + 74, at + 600, 7, category="gpu_memcpy"),
            call("cudaStreamSynchronize", at + 101, 507),
        ]
    return events


@pytest.fixture
def job(collected_ranks):
    return collected_ranks([events_of_rank(rank) for rank in range(3)])


def test_totals_are_sums_and_the_peak_is_the_largest(job):
    expected = {
        "ranks": 3,
        "steps": 2,
        "events": 3 * 27,
        "cpu_ops": 12,
        "cpu_self_us": 2 * (10 + 20 + 30),
        "gpu_kernels": 12,
        "gpu_kernel_us": 1340 + 220,
        "gpu_copy_us": 42,
        "comm_us": 220,
        "exposed_comm_us": 220 - 60,
        "comm_overlap_percent": round(100 * 60 / 220, 4),
        "gpu_busy_us": 1340 + 160 + 42,
        "gpu_busy_percent": round(100 * 1542 / 6160, 4),
        "flops": 6 * 48,
        "peak_memory_bytes": 9000,
        "step_pace_us": 1060,
        "step_median_us": 1060,
    }
    assert {name: values(job)[name] for name in expected} == expected
    assert (job.facts.samples, job.facts.step_count, job.facts.capture.python_frames) == (6, 2, 12)
    assert (job.facts.cpu_self_us, job.facts.device_us, job.facts.world_size) == (120, 1602, 3)


def test_a_total_knows_its_steps_and_their_spread(job):
    kernels = job.metrics["gpu_kernel_us"]
    assert (kernels.steps, kernels.total, kernels.outside_steps) == (2, True, 0)
    assert kernels.spread == round(stdev([700 + 110, 640 + 110]), 3)
    busy = [
        100 * (gemm + REDUCE_US[rank] - 10 + 7) / STEP_US[rank] for rank in range(3) for gemm in GEMM_US[rank]
    ]
    assert job.metrics["gpu_busy_percent"].spread == round(stdev(busy), 3)


def test_rows_add_up_and_keep_their_extremes(job):
    facts = job.facts
    gemm, product = by_name(facts.kernels)["gemm"], by_name(facts.ops)["aten::mm"]
    assert (gemm.count, gemm.total_us, gemm.max_us, gemm.step_us) == (6, 1340, 400, round(1340 / 6, 3))
    assert (product.count, product.self_us, product.total_us, product.device_us) == (6, 120, 120, 1340)
    assert [(each.count, each.total_us, each.fastest_us) for each in facts.collectives] == [(6, 220, 20)]
    assert [(each.count, each.total_us, each.device_us) for each in facts.annotations] == [(6, 306, 1340)]
    assert [(each.count, each.blocked_us) for each in facts.syncs] == [(6, 6 * 507)]
    assert [(each.count, each.flops, each.device_us) for each in facts.products] == [(6, 288, 1340)]
    (module,) = facts.modules
    assert (module.calls, module.forward_device_us) == (6, 1340)
    assert [(each.calls, each.host_us) for each in module.ops] == [(6, 120)]
    assert [(each.host_us, each.device_us) for each in facts.flame if each.name == "aten::mm"] == [
        (120, 1340)
    ]
    assert [each.name for each in facts.kernels] == ["gemm", NCCL, "Memcpy HtoD"]


def test_breakdowns_are_per_step_and_rank_with_the_spread_within_ranks(job):
    kernels = job.breakdowns["kernels"]
    assert kernels.values == {"gemm": round(1340 / 6, 3), NCCL: round(220 / 6, 3)}
    assert kernels.spreads == {"gemm": round(((200 + 5000 + 200) / 3) ** 0.5, 3), NCCL: 0}
    assert (kernels.steps, kernels.complete) == (2, True)
    assert job.breakdowns["copies"].values == {"Memcpy HtoD": 7}
    device = job.breakdowns["device"]
    assert list(device.values.items())[:2] == [("idle", round(4618 / 6, 3)), ("compute", round(1280 / 6, 3))]
    assert device.spreads["compute"] == kernels.spreads["gemm"]
    assert "gpu_kernel_us" in job.breakdowns["device_ops"].explains
    assert job.breakdowns["ops"].explains == ("cpu_self_us",)


def test_without_steps_breakdowns_are_sums_like_the_metrics(collected_ranks):
    found = collected_ranks([[launch("gemm", 0, 5, time)] for time in (100, 300)])
    kernels = found.breakdowns["kernels"]
    assert (kernels.values, kernels.steps, kernels.spreads) == ({"gemm": 400}, None, {})


def test_each_step_is_that_of_its_slowest_rank(collected_ranks):
    def steps(*lengths):
        starts = [sum(lengths[:number]) for number in range(len(lengths))]
        return [step(number, starts[number], length) for number, length in enumerate(lengths)]

    found = collected_ranks([steps(100, 200, 300), steps(110, 190, 400), steps(90, 210)])
    assert [(each.wall_us, each.rank) for each in found.facts.steps] == [(110, 1), (210, 2), (400, 1)]
    assert (values(found)["step_median_us"], values(found)["step_p95_us"]) == (210, 381)
    assert found.facts.grid.wall_us == ((100, 200, 300), (110, 190, 400), (90, 210, None))
    assert [each.step_pace_us for each in found.facts.ranks] == [200, 190, 150]


def test_the_outlier_is_the_largest_of_any_rank(collected_ranks):
    job = [[step(0, 0, 100), step(1, 100, 100), step(2, 200, last)] for last in (3000, 9000, 5000)]
    (odd,) = (each for each in collected_ranks(job).findings if each.code == "kineto.outlier_step")
    assert "Step 2 takes 9 ms on rank 1, where the others take 100 µs" in odd.message


def test_stakes_add_up_over_ranks(collected_ranks):
    job = [
        [step(1, 0, 1000), annotation("load_batch", 0, time), launch("gemm", time - 4, time, 1000 - time)]
        for time in (200, 600, 400)
    ]
    assert (
        "waits 400 µs a step (40%) for input, in `load_batch`, as the mean"
        in collected_ranks(job).findings[0].message
    )


def test_the_conditions_name_hardware_ranks_level_and_shapes(tmp_path):
    for rank, name in enumerate(("H100", "A100")):
        devices = [{"id": 0, "name": name}]
        save(
            tmp_path, events_of_rank(rank), f"{rank}.json", rank=rank, world_size=8, deviceProperties=devices
        )
    conditions = read(tmp_path).conditions
    assert (conditions["hardware"], conditions["ranks"]) == ("A100, H100", "2 of 8")
    assert conditions["capture level"] == "standard (shapes, stacks, modules, memory)"
    assert conditions["shapes"].startswith("1 distinct")


def test_only_several_ranks_with_steps_get_a_grid(collected_ranks):
    assert collected_ranks([step(1, 0, 9)]).facts.grid is None
    assert collected_ranks([[op("aten::mm", 0, 9)]] * 2).facts.grid is None


def test_of_many_steps_the_first_the_last_and_the_slowest_are_kept(collected):
    found = collected(
        [step(number, 100 * number, 90 if number == 333 else 10) for number in range(0, 1500, 3)]
    )
    kept = [each.number for each in found.facts.steps]
    assert {0, 333, 1497} <= set(kept) and found.facts.left_out["steps"] == 500 - len(kept) >= 300


def test_rows_rank_by_their_time_on_host_and_device_together():
    tables, times = Tables([OPS, MODULES]), {"host": (50, 0), "both": (10, 10), "device": (0, 90)}
    for name, (host, device) in times.items():
        tables[OPS].add([Op(name, 1, self_us=host, total_us=host, device_us=device)])
        tables[MODULES].add([Module((name,), forward_host_us=host, backward_device_us=device)])
    assert [each.name for each in tables[OPS].top(2)] == ["device", "host"]
    assert [each.path for each in tables[MODULES].top(2)] == [("device",), ("host",)]
