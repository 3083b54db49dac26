"""The loops over columns, against plain slow versions on seeded random traces."""

import random
from collections import Counter
from itertools import accumulate
from statistics import median

import numpy as np
import pytest

from reportgen.collectors.kineto import job
from reportgen.collectors.kineto.facts import Idle
from reportgen.collectors.kineto.model.spans import Intervals
from reportgen.collectors.kineto.read import arrays
from tests.kineto.random_traces import random_events
from tests.kineto.writing import read, save, values

SEEDS = range(40)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    made = [random_events(random.Random(seed)) for seed in SEEDS]
    return [(events, read(save(folder, events))) for events in made]


@pytest.fixture(scope="module")
def without_steps(traces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unmarked")
    made = [[each for each in events if each["cat"] != "user_annotation"] for events, _ in traces]
    return [(events, read(save(folder, events))) for events in made]


def of(events, *categories):
    return [each for each in events if each["cat"] in categories]


def end(event):
    return event["ts"] + event["dur"]


def ticks(events):
    return {tick for each in events for tick in range(each["ts"], end(each))}


def innermost(events, tid, start, stop, but=None):
    around = [e for e in events if e is not but and e["tid"] == tid and e["ts"] <= start and stop <= end(e)]
    return min(around, key=lambda each: each["dur"], default=None)


def launched_work(events):
    calls = {each["args"]["correlation"]: each for each in of(events, "cuda_runtime")}
    return [(calls[each["args"]["correlation"]], each) for each in of(events, "kernel", "gpu_memcpy")]


def devices(events):
    work = of(events, "kernel", "gpu_memcpy")
    return [own for pid in (0, 1) if (own := [each for each in work if each["pid"] == pid])]


def test_self_time_is_what_direct_children_leave(traces):
    for events, found in traces:
        host, expected = of(events, "cpu_op", "user_annotation"), Counter()
        for each in host:
            expected[each["name"]] += each["dur"]
            if parent := innermost(host, each["tid"], each["ts"], end(each), but=each):
                expected[parent["name"]] -= each["dur"]
        expected = {name: time for name, time in expected.items() if name.startswith("aten::")}
        assert {each.name: each.self_us for each in found.facts.ops} == expected


def test_device_time_goes_to_the_innermost_operator_around_the_launch(traces):
    for events, found in traces:
        expected = Counter()
        for call, work in launched_work(events):
            if owner := innermost(of(events, "cpu_op"), call["tid"], call["ts"], call["ts"] + 1):
                expected[owner["name"]] += work["dur"]
        assert {each.name: each.device_us for each in found.facts.ops if each.device_us} == expected


def test_the_split_counts_each_microsecond_once(without_steps):
    for events, found in without_steps:
        expected = np.zeros(5)
        for work in devices(events):
            busy, talks = ticks(work), ticks(each for each in work if "nccl" in each["name"])
            computes = ticks(each for each in work if each["name"] in ("gemm", "relu"))
            idle = set(range(min(busy), max(busy))) - busy
            expected += [
                *map(
                    len, (computes - talks, computes & talks, talks - computes, busy - computes - talks, idle)
                )
            ]
        assert found.facts.ranks[0].split.parts == tuple(expected / len(devices(events)))
        assert (values(found)["gpu_busy_us"], values(found)["gpu_idle_us"]) == (
            sum(expected[:4]),
            expected[4],
        )


def test_each_gap_has_the_cause_of_the_event_after_it(without_steps):
    for events, found in without_steps:
        launched, expected = {id(work): call["ts"] for call, work in launched_work(events)}, Counter()
        for work in devices(events):
            free = min(each["ts"] for each in work)
            for each in sorted(work, key=lambda each: (each["ts"], launched[id(each)])):
                if (gap := each["ts"] - free) > 0:
                    expected[
                        "host_us" if launched[id(each)] > free else "kernel_us" if gap < 30 else "other_us"
                    ] += gap
                free = max(free, end(each))
        assert found.facts.idle == Idle(
            **{cause: time / len(devices(events)) for cause, time in expected.items()}
        )
        assert sum(each.time_us for each in found.facts.idle_during) <= expected["host_us"]


def test_launch_delay_and_queue_depth(traces):
    for events, found in traces:
        pairs, launches = launched_work(events), found.facts.ranks[0].launches
        depths = [sum(c["ts"] <= call["ts"] <= w["ts"] for c, w in pairs) for call, _ in pairs]
        assert launches.median_delay_us == median(work["ts"] - end(call) for call, work in pairs)
        assert (launches.max_queue, launches.mean_queue) == (max(depths), round(sum(depths) / len(depths), 2))


def test_a_step_ends_with_its_last_work_and_its_critical_path_is_as_long(traces):
    for events, found in traces:
        expected = {}
        for mark in (each for each in events if each["name"].startswith("ProfilerStep#")):
            ends = [end(work) for call, work in launched_work(events) if mark["ts"] <= call["ts"] < end(mark)]
            expected[int(mark["name"][13:])] = max(end(mark), *ends) - mark["ts"]
        assert {each.number: each.wall_us for each in found.facts.steps} == expected
        path = found.facts.details[0].critical_path
        assert sum(path.by_kind.values()) == expected[path.step] and min(path.by_kind.values()) > 0


def bars_of(timeline):
    return [
        (start / 1000, length / 1000, timeline.names[label], merged)
        for lane in timeline.lanes
        for start, length, label, merged in zip(
            accumulate(lane.gaps_ns), lane.durations_ns, lane.labels, lane.merged, strict=True
        )
    ]


def test_a_timeline_with_room_has_every_event(traces):
    for events, found in traces:
        expected = [(each["ts"], each["dur"], each["name"], 0) for each in events]
        assert sorted(bars_of(found.facts.details[0].timeline)) == sorted(expected)


def test_a_full_timeline_keeps_the_longest_and_counts_what_it_merged(traces, collected, monkeypatch):
    monkeypatch.setattr(job, "TIMELINE_BARS", 60)
    for events, _ in (pair for pair in traces if len(pair[0]) > 150):
        timeline = collected(events).facts.details[0].timeline
        bars = bars_of(timeline)
        single = {bar[:3] for bar in bars if not bar[3]}
        assert len(bars) <= 60 and timeline.events == len(events)
        assert 0 < timeline.merged == sum(bar[3] for bar in bars) <= timeline.events - timeline.single
        longer = {(e["ts"], e["dur"], e["name"]) for e in events if e["dur"] > timeline.longest_merged_us}
        assert single >= longer != set()


def test_intervals_behave_as_sets():
    def some(generator):
        starts = [generator.randrange(60) for _ in range(generator.randrange(8))]
        ends = [start + generator.randrange(9) for start in starts]
        return Intervals.union(starts, ends), {
            t for pair in zip(starts, ends, strict=True) for t in range(*pair)
        }

    def as_set(found):
        return {tick for pair in zip(found.start, found.end, strict=True) for tick in range(*pair)}

    for seed in range(300):
        generator = random.Random(seed)
        (left, left_set), (right, right_set) = some(generator), some(generator)
        assert (as_set(left | right), as_set(left - right)) == (left_set | right_set, left_set - right_set)
        assert as_set(left.gaps(10, 50)) == set(range(10, 50)) - left_set
        assert (left.total, left.shared_with(right)) == (len(left_set), len(left_set & right_set))


@pytest.mark.parametrize("spread", [4, 10**6])
def test_grouping_and_look_ups(spread):
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        columns = generator.choice(generator.integers(-1, spread, 5), (3, 50))
        rows = [tuple(row) for row in columns.T.tolist()]
        first, group = arrays.grouped(*columns)
        assert first[group].tolist() == [rows.index(row) for row in rows]
        keys, wanted = columns[0, :6].tolist(), columns[1].tolist()
        last = {key: row for row, key in enumerate(keys) if key >= 0}
        assert arrays.find(columns[0, :6], columns[1]).tolist() == [last.get(key, -1) for key in wanted]
