"""Steps, the split of device time, idle causes, launches, the critical path and collectives."""

import pytest

from reportgen.collectors.kineto.facts import Idle, Launches, Split
from tests.kineto.writing import (
    NCCL,
    RECORDED,
    annotation,
    by_name,
    call,
    events_of,
    flat,
    inputs,
    launch,
    op,
    read,
    span,
    step,
    values,
)


def test_a_step_divides_into_disjoint_parts_and_lasts_until_its_work_ends(collected):
    found = collected(
        [
            step(1, 0, 100),
            launch("gemm", 1, 100, 300),
            launch(NCCL, 4, 350, 250, stream=8),
            launch("Memcpy DtoH", 7, 550, 150, stream=9, category="gpu_memcpy"),
            launch("Memset", 10, 800, 200, category="gpu_memset"),
            span("gpu_user_annotation", "forward", 100, 900, 7, 0),
            span("cuda_sync", "Stream Sync", 700, 100, 7, 0),
        ]
    )
    (only,) = found.facts.steps
    assert (only.wall_us, only.split) == (1000, Split(250, 50, 200, 300, 200))
    expected = {"gpu_kernels": 2, "gpu_kernel_us": 550, "gpu_copy_us": 350, "gpu_busy_us": 800}
    expected |= {"gpu_idle_us": 100, "comm_us": 250, "exposed_comm_us": 200, "comm_overlap_percent": 20}
    assert values(found).items() >= (expected | {"gpu_busy_percent": 80}).items()


def test_a_stub_step_is_counted_but_not_timed(collected):
    found = values(collected([step(1, 0, 100), step(2, 100, 300), annotation("ProfilerStep#3", 400, 1)]))
    assert (found["steps"], found["step_median_us"], found["step_p95_us"]) == (3, 200, 290)


def test_what_cannot_be_measured_is_absent(collected):
    assert values(collected([op("aten::mm", 0, 5)])).keys() == {
        "ranks",
        "events",
        "steps",
        "cpu_ops",
        "cpu_self_us",
    }


def test_the_devices_of_one_rank_are_summed_apart(collected):
    events = [launch("a", 1, 10, 50), launch("a", 4, 90, 10), launch("b", 7, 20, 100, device=1)]
    found = values(collected(events))
    assert (found["gpu_busy_us"], found["gpu_idle_us"]) == (160, 30)


def test_idle_time_is_split_by_what_the_next_event_waited_for(collected):
    facts = collected(
        [
            launch("first", 0, 10, 90),
            launch("queued", 3, 104, 96),
            launch("held", 6, 300, 100),
            op("aten::nonzero", 350, 300),
            annotation("logging", 660, 230),
            launch("late", 895, 900, 50),
        ]
    ).facts
    assert facts.idle == Idle(host_us=500, kernel_us=4, other_us=100)
    assert [(each.name, each.time_us) for each in facts.idle_during] == [
        ("aten::nonzero", 250),
        ("logging", 230),
        ("(Python, in no operator)", 20),
    ]


def test_launch_delay_and_queue_depth(collected):
    facts = collected([launch("a", 0, 12, 100), launch("b", 4, 112, 100), launch("c", 8, 212, 100)]).facts
    assert facts.ranks[0].launches == Launches(3, 106, 192.4, 2, 3)
    assert facts.details[0].queue_times_us == (0, 4, 8, 12, 112, 212)
    assert facts.details[0].queue_depths == (1, 2, 3, 2, 1, 0)


def path_of(found):
    return {part.name: part.time_us for part in found.facts.details[0].critical_path.parts}


def test_the_critical_path_crosses_to_the_device_and_back(collected):
    events = [
        step(1, 0, 1000),
        op("aten::mm", 0, 100),
        launch("gemm", 48, 60, 400),
        op("aten::hidden", 110, 50),
        launch("beside", 120, 130, 100, stream=8),
        launch("relu", 170, 465, 135),
        op("aten::item", 200, 410),
        call("cudaStreamSynchronize", 201, 404),
        annotation("logging", 610, 390),
    ]
    assert path_of(collected(events)) == {
        "aten::mm": 50,
        "(from launch to start)": 10,
        "gemm": 400,
        "(between device events)": 5,
        "relu": 135,
        "aten::item": 10,
        "logging": 390,
    }


def test_the_critical_path_follows_a_wait_for_another_stream(collected):
    events = [
        step(1, 0, 20),
        launch("gemm", 0, 2, 498),
        launch(NCCL, 4, 500, 300, stream=8),
        launch("adam", 8, 800, 200),
    ]
    path = collected(events).facts.details[0].critical_path
    assert path.by_kind == {"compute": 698, "communication": 300, "host": 2}


@pytest.mark.parametrize(("trace", "kind"), [("healthy", "compute"), ("input_stall", "host")])
def test_the_critical_path_of_a_recorded_step_is_as_long_as_the_step(trace, kind):
    facts = read(RECORDED / f"{trace}.json.gz").facts
    path = facts.details[0].critical_path
    (wall_us,) = (each.wall_us for each in facts.steps if each.number == path.step)
    assert sum(path.by_kind.values()) == pytest.approx(wall_us) and path.by_kind[kind] > 0.7 * wall_us


def test_a_collective_that_states_its_size_gets_a_bandwidth(collected):
    stated = {"Collective name": "allreduce", "In msg nelems": 10**6, "Out msg nelems": 10**6}
    stated |= {"dtype": "BFloat16", "Group size": 4}
    events = [launch(NCCL, 0, 10, 100, args=stated), launch(NCCL, 4, 200, 300, args=stated)]
    (only,) = collected(events).facts.collectives
    assert (only.name, only.count, only.size_bytes, only.group_size) == ("allreduce", 2, 2_000_000, 4)
    rates = (only.mean_bytes_per_s, only.best_bytes_per_s, only.bus_bytes_per_s)
    assert rates == pytest.approx((10e9, 20e9, 30e9))


def test_an_older_collective_takes_its_size_from_the_range_around_it(collected):
    sized = [annotation("nccl:all_gather", 0, 9, args=inputs([10, 100])), launch(NCCL, 1, 10, 100)]
    found = collected([sized, launch(NCCL, 20, 200, 50)]).facts.collectives
    assert [(each.name, each.size_bytes) for each in found] == [("nccl:all_gather", 4000), (NCCL, None)]


def test_real_nccl_kernels_move_the_bytes_that_they_state(real):
    path = real / "public" / "nccl.json.gz"
    stated = [
        each["args"] for each in events_of(path) if each.get("cat") == "kernel" and "dtype" in each["args"]
    ]
    expected = sum(each["In msg nelems"] * {"Float": 4, "Long": 8}[each["dtype"]] for each in stated)
    assert sum(each.size_bytes * each.count for each in read(path).facts.collectives) == expected > 0


def test_old_category_names_mean_the_same(collected):
    events = [
        step(1, 0, 50),
        op("aten::mm", 1, 9),
        launch("gemm", 2, 9, 90),
        launch("c", 20, 120, 9, category="gpu_memcpy"),
    ]
    old = {"cpu_op": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel", "gpu_memcpy": "Memcpy"}
    new = collected(events)
    renamed = collected([each | {"cat": old.get(each["cat"], each["cat"])} for each in flat(events)])
    assert (values(renamed), renamed.facts.ops, renamed.facts.details) == (
        values(new),
        new.facts.ops,
        new.facts.details,
    )


def test_rocm_kernels_are_tied_to_their_launches(real):
    facts = read(real / "public" / "amd_mi250.json.gz").facts
    assert all(kernel.launchers[0].name.startswith("aten::") for kernel in facts.kernels)
    assert facts.ranks[0].launches.count == sum(kernel.count for kernel in facts.kernels) >= 14


def test_mtia_events_are_tabled_and_drawn_but_are_no_gpu_metrics(real):
    path = real / "public" / "mtia.json.gz"
    found, events = read(path), [each for each in events_of(path) if each.get("cat") == "mtia_ccp_events"]
    assert found.facts.device_kind == "mtia" and not [
        name for name in values(found) if name.startswith("gpu_")
    ]
    kernels = by_name(found.facts.kernels)
    assert sum(each.total_us for each in kernels.values()) == pytest.approx(
        sum(each["dur"] for each in events)
    )
    assert any(lane.name.startswith("device ") for lane in found.facts.details[0].timeline.lanes)
