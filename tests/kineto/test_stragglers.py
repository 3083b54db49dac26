"""The rank that holds up the others: without steps, within process groups, and in a pipeline."""

import random
import re
from statistics import median

import numpy as np
import pytest

from reportgen.collectors.kineto.job import stragglers
from tests.kineto.writing import NCCL, codes, finding, launch, op, read, save, step, values

SEND_RECEIVE = "ncclDevKernel_SendRecv"


def simulated(computing, groups=None, rounds=6, marked=False, named=True):
    """Each round, a rank computes for `computing[rank]` and then joins its groups' collectives of 100 µs."""
    by_round = [computing(number) if callable(computing) else computing for number in range(rounds)]
    count = len(by_round[0])
    job, now = [[] for _ in range(count)], [0] * count
    for number in range(rounds):
        began = list(now)
        for rank, time in enumerate(by_round[number]):
            job[rank].append(launch("gemm", now[rank], now[rank], time))
            now[rank] += time
        for index, group in enumerate(groups or [range(count)]):
            end = max(now[rank] for rank in group) + 100
            args = (
                {"Process Group Name": str(index), "Process Group Ranks": str(list(group))} if named else {}
            )
            for rank in group:
                job[rank].append(
                    launch(NCCL, began[rank] + 3 * index + 3, now[rank], end - now[rank], args=args)
                )
                now[rank] = end
        for rank in range(count) if marked else ():
            job[rank].append(step(number, began[rank], now[rank] - began[rank]))
    return job


def late(found):
    return found.facts.straggler and (found.facts.straggler.rank, found.facts.straggler.delay_us)


def test_without_steps_the_calls_are_matched(collected_ranks):
    found = collected_ranks(simulated([500, 500, 900, 500]))
    assert late(found) == (2, 6 * 400) and found.facts.rank_basis == "collectives"
    message = finding(found, "straggler").message
    assert "2.4 ms (40% of the trace)" in message and "5.4 ms in `gemm`, against 3 ms" in message


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(("delay", "is_straggler"), [(99, False), (101, True)])
def test_a_straggler_is_a_tenth_late(collected_ranks, marked, delay, is_straggler):
    found = collected_ranks(simulated([900 - delay, 900, 900 - delay], marked=marked))
    assert bool(late(found)) == is_straggler


@pytest.mark.parametrize(("longer", "is_straggler"), [(99, False), (101, True)])
def test_without_collectives_its_steps_are_a_tenth_longer(collected_ranks, longer, is_straggler):
    found = collected_ranks([[step(1, 0, time), op("aten::mm", 0, time)] for time in (1000 - longer, 1000)])
    assert late(found) == ((1, longer) if is_straggler else None) and found.facts.rank_basis == "steps"


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(
    "computing",
    [
        lambda number: [500, 50_000 if number == 0 else 500, 500],
        lambda number: [500, 50_000 if number == 3 else 500, 500],
        lambda number: [900 if number % 3 == rank else 500 for rank in range(3)],
    ],
    ids=["a late start", "one hiccup", "each in turn"],
)
def test_lateness_that_does_not_last_makes_no_straggler(collected_ranks, computing, marked):
    assert late(collected_ranks(simulated(computing, rounds=9, marked=marked))) is None


def test_two_calls_are_too_few_to_tell(collected_ranks):
    found = collected_ranks(simulated([500, 900], rounds=2))
    assert (late(found), found.facts.rank_basis) == (None, None)


@pytest.mark.parametrize("clock", [0, 10**9])
@pytest.mark.parametrize("kept", [slice(4, None), slice(None, -4)])
def test_ranks_that_recorded_different_calls_are_aligned(collected_ranks, kept, clock):
    times = [100, 100, 300, 5000, 200, 900, 100, 2000, 400, 100]
    job = simulated(lambda number: [times[number], times[number] + 400], rounds=10)
    job[0] = [[each | {"ts": each["ts"] + clock} for each in pair] for pair in job[0][kept]]
    assert late(collected_ranks(job)) == (1, 8 * 400)


@pytest.mark.parametrize("marked", [False, True])
def test_a_rank_that_waited_in_one_group_is_not_blamed_in_the_next(collected_ranks, marked):
    groups = [(0, 1), (2, 3), (0, 2), (1, 3)]
    found = collected_ranks(simulated([500, 500, 500, 900], groups, marked=marked))
    assert late(found) == (3, 400 if marked else 2400)
    # It is as late in both its groups.
    assert re.search(r"keeps its process group \(rank [12]\) waiting", finding(found, "straggler").message)


def test_ranks_of_different_groups_are_not_compared(collected_ranks):
    """One group sends more than the other, and so spends longer in collectives."""
    job = simulated([500] * 4, [(0, 1), (2, 3)])
    for rank in (0, 1):
        job[rank] = simulated([100, 100], [(0, 1)] * 5)[rank]
    for pair in (*job[2], *job[3]):
        pair[1]["args"]["Process Group Name"] = "other"
    assert late(collected_ranks(job)) is None


def test_without_named_groups_the_files_names_keep_replicas_apart(tmp_path):
    for dp, computing in enumerate(([100, 100], [500, 900])):
        for tp, events in enumerate(simulated(computing, named=False)):
            save(tmp_path, events, f"17.5-TP-{tp}-DP-{dp}.trace.json")
    found = read(tmp_path).facts.straggler
    assert (found.rank, found.waiting_ranks, found.delay_us) == (3, (2,), 2400)


def transfer(kind, at, start, end, named):
    if named:
        return launch(SEND_RECEIVE, at, start, end - start, args={"Collective name": kind})
    return [op(f"c10d::{kind}_", at, 3), launch(SEND_RECEIVE, at, start, end - start)]


def pipeline(computing, batches=4, named=True, all_reduce=False):
    """Three steps of a forward pipeline whose transfers take no time."""
    job = [[] for _ in computing]
    length = sum(computing) + (batches - 1) * max(computing) + 100 * all_reduce
    for number in range(3):
        began, arrivals = number * length, None
        for rank, time in enumerate(computing):
            now, done = began, []
            job[rank].append(step(number, began, length))
            for batch in range(batches):
                at = min(began + 12 * batch, now)
                if arrivals:
                    job[rank].append(transfer("recv", at, now, now := max(now, arrivals[batch]), named))
                job[rank].append(launch("gemm", at + 4, now, time))
                done.append(now := now + time)
                if rank < len(computing) - 1:
                    job[rank].append(transfer("send", at + 8, now, now, named))
            if all_reduce:
                job[rank].append(launch(NCCL, began + 90, now, began + length - now))
            arrivals = done
    return job


@pytest.mark.parametrize("named", [True, False])
def test_a_balanced_pipeline_has_the_textbook_bubble_and_no_straggler(collected_ranks, named):
    stages, batches = 4, 6
    found = collected_ranks(pipeline([1000] * stages, batches, named))
    assert codes(found) == ["pipeline_bubble"] and found.facts.rank_basis == "stages"
    assert values(found)["pipeline_bubble_percent"] == round(100 * (stages - 1) / (batches + stages - 1), 4)


def test_a_collective_of_all_stages_blames_none_and_the_wait_in_it_is_bubble(collected_ranks):
    found = collected_ranks(pipeline([1000] * 4, all_reduce=True))
    assert late(found) is None and codes(found) == ["pipeline_bubble"]
    assert found.facts.per_step(found.facts.pipeline.bubble_us) == 3000


def test_the_slowest_stage_is_the_straggler(collected_ranks):
    found = collected_ranks(pipeline([1000, 1000, 1500, 1000]))
    assert late(found) == (2, 4 * 500) and "slowest stage" in finding(found, "straggler").message


def test_a_ring_or_an_all_to_all_is_no_pipeline(collected_ranks):
    ring = [step(1, 0, 900), transfer("send", 1, 4, 400, True), transfer("recv", 5, 400, 900, True)]
    exchange = [step(1, 0, 900), launch(SEND_RECEIVE, 1, 4, 896)]
    for events in (ring, exchange):
        assert codes(collected_ranks([events, events])) == ["exposed_communication"]


def test_each_rank_is_compared_with_the_median_of_the_others():
    generator = random.Random(1)
    for count in range(2, 8):
        table = [[generator.randint(0, 5) for _ in range(20)] for _ in range(count)]
        expected = [
            [
                value - median(other[column] for other in table if other is not row)
                for column, value in enumerate(row)
            ]
            for row in table
        ]
        assert stragglers._above_the_others(np.array(table)).tolist() == expected


@pytest.mark.parametrize("marked", [False, True])
def test_every_straggler_is_named_and_one_alone_gains_nothing(collected_ranks, marked):
    found = collected_ranks(simulated([500, 900, 500, 880, 500], marked=marked))
    first, second = (each for each in found.findings if each.code == "kineto.straggler")
    assert (first.subject, second.subject) == ("rank 1", "rank 3")
    assert "Rank 3 is late too, so fixing only one gains nothing" in first.message


def test_only_the_ranks_that_are_on_time_wait_for_several_stragglers(collected_ranks):
    found = collected_ranks(simulated([500, 900, 900, 500], marked=True))
    assert "100 µs a step (10%), apart from waiting" in finding(found, "exposed_communication").message


def test_a_late_rank_that_is_not_named_does_not_count_as_waiting(collected_ranks):
    facts = collected_ranks(simulated([900] * 9 + [500] * 11, rounds=3, marked=True)).facts
    assert (len(facts.stragglers), facts.straggler.waiting) == (8, 11)
