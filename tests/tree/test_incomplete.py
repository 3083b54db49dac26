"""Totals that lack a dump are lower bounds."""

import pytest

from tests.support import check_evidence
from tests.tree.packing import FORK, Packed, run_of
from tests.tree.running import codes, collect, report_of


def save(folder, *calls):
    for call, ranks in enumerate(calls, 1):
        for rank in ranks:
            Packed([run_of(1000 * (rank + 1), 10 + rank)]).save(folder, call, rank)


def bounds(section):
    return {name for name, metric in section.metrics.items() if metric.only == "at_least"}


@pytest.mark.parametrize(
    ("calls", "missing"),
    [
        ([[0, 1], [0]], "call 2 rank 1"),
        ([[0, 1, 3]], "call 1 rank 2"),
        ([[1, 2, 3]], "call 1 rank 0"),
        ([[0, 4, 12]], "call 1 rank 8"),
        ([[0, 4, 8], [0, 4, 8]], None),
        ([[0, 1, 64]], None),
        ([[3], [3]], None),
    ],
)
def test_a_missing_rank_is_noticed_but_a_sample_of_ranks_is_a_choice(tmp_path, calls, missing):
    save(tmp_path, *calls)
    messages = [each.message for each in collect(tmp_path).findings if each.code == "tree.missing_rank"]
    assert messages == ([f"There is no dump of {missing}, so the totals are too low."] if missing else [])
    assert "tree.missing_rank" not in codes(collect(tmp_path, rank=calls[0][0]))


@pytest.mark.parametrize("content", [None, b"PK cut off"], ids=["missing", "unreadable"])
def test_without_a_dump_every_total_is_a_lower_bound(tmp_path, content):
    save(tmp_path, [0, 1], [0, 1])
    assert not bounds(report_of(tmp_path).sections[0])
    for path in tmp_path.glob("call2_rank1*"):
        path.write_bytes(content) if content else path.unlink()
    report = report_of(tmp_path)
    (section,) = report.sections
    assert {"padded_tokens", "input_tokens", "all_lost_tokens", "wrong_tokens"} <= bounds(section)
    assert "call 2 rank 1" in section.metrics["padded_tokens"].only_because
    assert "rank_imbalance" not in section.metrics and section.metrics["ranks"].value == 2
    assert {each.only for each in section.breakdowns.values()} == {"at_least"}
    assert "computes at least 384 tokens" in report.html()
    check_evidence(report)


def test_a_count_of_faults_is_a_lower_bound_where_its_check_did_not_always_run(tmp_path):
    Packed(FORK).save(tmp_path, call=1)
    Packed(FORK, masks=False).save(tmp_path, call=2)
    assert bounds(report_of(tmp_path).sections[0]) == {"mask_wrong_cells"}


def test_the_imbalance_is_unknown_if_the_tokens_of_one_rank_are(tmp_path):
    for rank, length in enumerate((10, 10, 100)):
        Packed([run_of(1000 * (rank + 1), length)], masks=False).save(tmp_path, rank=rank)
    assert collect(tmp_path).metrics["rank_imbalance"] == 2.5
    (tmp_path / "call1_rank2_trie.pkl").unlink()
    assert collect(tmp_path).metrics["rank_imbalance"] is None


def test_an_lfs_pointer_is_named_as_the_cause(tmp_path):
    save(tmp_path, [0, 1, 2])
    for name in ("call1_rank1.pt", "call1_rank2_trie.pkl"):
        (tmp_path / name).write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert sum("git lfs pull" in each.message for each in collect(tmp_path).findings) == 2
