"""Many ranks: the straggler, what is missing or doubled, and what gets a timeline."""

import pytest

from tests.kineto.writing import (
    NCCL,
    annotation,
    codes,
    finding,
    launch,
    op,
    read,
    report_of,
    save,
    save_ranks,
    step,
    values,
)


def rank_of(extra_us, slowest_us, clock=0):
    """Three steps. Each rank prepares, computes, then waits in an all-reduce for the slowest."""
    events = []
    for number in range(3):
        at = clock + number * (1000 + slowest_us)
        events += [
            step(number, at, 1000 + slowest_us),
            annotation("augment", at + 1, 5 + extra_us),
            launch("gemm", at + extra_us + 7, at + extra_us + 10, 980),
            launch(NCCL, at + extra_us + 12, at + extra_us + 990, 10 + slowest_us - extra_us),
        ]
    return events


def job(*extras_us):
    return [rank_of(extra, max(extras_us), clock=rank * 10**9) for rank, extra in enumerate(extras_us)]


def test_a_real_job_names_rank_1_and_load_batch(real):
    found = read(real / "cpu" / "ddp")
    late, cause = found.findings[0], found.facts.straggler.causes[0]
    assert (late.code, late.subject) == ("kineto.straggler", "rank 1") and "`load_batch`" in late.message
    assert cause.time_us == pytest.approx(40_000, rel=0.02)


def test_the_straggler_is_found_without_a_common_clock(collected_ranks):
    found = collected_ranks(job(0, 0, 400, 0))
    late = found.facts.straggler
    assert (late.rank, late.delay_us, late.waited_for) == (2, 400, True)
    assert [(each.name, each.time_us, each.usual_us) for each in late.causes] == [("augment", 405, 5)]
    assert [split.exposed_us for split, *_ in found.facts.grid.splits] == [410, 410, 10, 410]
    assert [detail.rank for detail in found.facts.details] == [0, 2]
    assert codes(found) == ["straggler"]


def test_even_ranks_have_no_straggler(collected_ranks):
    found = collected_ranks(job(0, 20, 10, 0))
    assert found.facts.straggler is None and codes(found) == []


def test_without_collectives_step_times_tell_and_the_slowest_rank_sets_the_step(collected_ranks):
    found = collected_ranks([[step(1, 0, time), op("aten::mm", 1, time - 2)] for time in (100, 300, 100)])
    assert "Rank 1 is slower than the other ranks by 200 µs" in finding(found, "straggler").message
    assert (
        values(found).items() >= {"step_median_us": 300, "cpu_self_us": 494, "steps": 1, "ranks": 3}.items()
    )


def test_steps_and_ranks_narrow_the_timeline_and_nothing_else(collected_ranks):
    whole, narrow = (
        collected_ranks(job(0, 0, 400, 0)),
        collected_ranks(job(0, 0, 400, 0), steps=(1,), ranks=(3,)),
    )
    (detail,) = narrow.facts.details
    assert (detail.rank, detail.timeline.start_us, detail.timeline.end_us) == (3, 1400, 2800)
    assert [name for name in detail.timeline.names if "Step" in name] == ["ProfilerStep#1"]
    assert detail.timeline.events == 7 and detail.critical_path.step == 1
    assert (narrow.metrics, narrow.findings) == (whole.metrics, whole.findings)


def test_a_step_or_rank_that_is_not_there_is_said_so(collected_ranks):
    found = collected_ranks(job(0, 0), steps=(9,), ranks=(5,))
    assert [each.message for each in found.findings] == [
        "`steps:` names 9, but the traces have 0, 1 and 2.",
        "`ranks:` names 5, but the traces have 0 and 1.",
    ]
    assert [detail.rank for detail in found.facts.details] == [0, 1]


@pytest.mark.parametrize(("expected", "severities"), [(None, ["warning"]), (3, ["error"]), (2, [])])
def test_missing_ranks(tmp_path, expected, severities):
    for rank in (0, 2):
        save(tmp_path, rank_of(0, 0), f"{rank}.json", rank=rank, world_size=3)
    found = read(tmp_path, expect_ranks=expected).findings
    assert [each.severity for each in found] == severities
    assert all(each.code == "kineto.missing_ranks" and "none for rank 1." in each.message for each in found)


def test_a_files_name_gives_the_rank_that_its_header_lacks(tmp_path):
    for rank in (10, 2):
        save(tmp_path, step(1, 0, 9), f"run7_rank-{rank}.json")
    assert [each.rank for each in read(tmp_path).facts.ranks] == [2, 10]


@pytest.mark.parametrize(("second_step", "code", "operators"), [(1, "duplicate_rank", 1), (2, "joined", 2)])
def test_two_traces_of_one_rank_add_up_only_as_different_steps(tmp_path, second_step, code, operators):
    save(tmp_path, step(1, 0, 9), "a.json")
    save(tmp_path, step(second_step, 0, 9), "b.json")
    found = read(tmp_path)
    assert (codes(found), values(found)["cpu_ops"], values(found)["ranks"]) == ([code], operators, 1)


def test_ranks_of_different_jobs_are_said_to_be(tmp_path):
    for rank in (0, 1):
        save(tmp_path, step(1, 0, 9), f"{rank}.json", rank=rank, world_size=rank + 1)
    assert codes(read(tmp_path)) == ["mixed_jobs"]


def test_an_unreadable_rank_is_an_error_and_other_files_are_passed_over(tmp_path):
    folder = save_ranks(tmp_path / "job", job(0, 0, 0))
    for name, content in (("rank1.json", b""), ("config.json", b'{"lr": 0.1}'), ("log.txt", b"loss")):
        save(folder, content, name)
    (section,) = report_of(folder).sections
    assert [(each.code, each.subject) for each in section.findings if each.severity == "error"] == [
        ("kineto.unreadable", "job/rank1.json")
    ]
    assert section.metrics["ranks"].value == 2


def test_the_bytes_do_not_depend_on_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    # Large enough to be worth other processes.
    padding = op("aten::pad", 1, 0.1, args={"note": "x" * 800_000})
    folder = save_ranks(tmp_path / "job", [[events, padding] for events in job(0.1, 0.7, 400.3)])
    assert (
        report_of(folder, jobs=1).html()
        == report_of(folder, jobs=2).html()
        == report_of(folder, jobs=9).html()
    )
