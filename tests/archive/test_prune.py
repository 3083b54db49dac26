import json
from datetime import UTC, datetime, timedelta

import pytest

from reportgen.errors import UsageError
from reportgen.pipeline.archiving import verify
from reportgen.pipeline.pruning import Policy, prune
from tests.archive.nights import document, files_in, fill, list_runs
from tests.support import run_cli


def nights(archive, series=None):
    return [int(run.created[8:10]) for run in list_runs(archive, series)]


@pytest.fixture
def archive(tmp_path):
    return fill(tmp_path / "archive", map(document, range(1, 7)))


def test_each_series_keeps_its_newest(tmp_path):
    archive = fill(tmp_path, [document(night, series=name) for name in "ab" for night in range(1, 5)])
    prune(archive, Policy(keep=3))
    prune(archive, Policy(keep=1), "b")
    assert (nights(archive, "a"), nights(archive, "b")) == ([2, 3, 4], [4])
    assert verify(archive) == (4, [])


def test_age_is_that_of_the_build_not_of_the_file(tmp_path):
    times = [(datetime.now(UTC) - timedelta(days=days)).isoformat() for days in (40, 15, 13, 0)]
    archive = fill(tmp_path, [document(1, created=time[:19] + "Z") for time in times])
    done = run_cli("archive", "prune", "--older-than", "2 weeks", "--dir", archive)
    assert "Deleted 2 runs" in done.stdout
    assert [run.created[:19] for run in list_runs(archive, None)] == [time[:19] for time in times[2:]]


@pytest.mark.parametrize(("keep", "left"), [(1, [4, 5, 6]), (5, [2, 3, 4, 5, 6]), (99, [1, 2, 3, 4, 5, 6])])
def test_a_run_stays_if_either_rule_keeps_it(archive, keep, left):
    prune(archive, Policy(keep, datetime(2026, 1, 4, tzinfo=UTC)))
    assert nights(archive) == left


def test_a_dry_run_names_what_a_real_one_deletes(archive):
    before = files_in(archive)
    dry = run_cli("archive", "prune", "--keep", 2, "--dry-run", "--dir", archive).stdout
    assert files_in(archive) == before
    real = run_cli("archive", "prune", "--keep", 2, "--dir", archive).stdout
    assert dry.replace("Would delete", "Deleted") == real and nights(archive) == [5, 6]


def test_the_baseline_stays_so_that_pruning_cannot_turn_a_regression_green(tmp_path):
    archive = fill(tmp_path, [document(n, verdict="fail" if n > 2 else "pass") for n in range(1, 7)])
    assert "it is the baseline" in run_cli("archive", "prune", "--keep", 1, "--dir", archive).stdout
    assert nights(archive) == [2, 6]


def test_a_series_can_be_dropped_whole(tmp_path):
    archive = fill(tmp_path / "both", [document(1, series="main"), document(2, series="merged")])
    prune(archive, Policy(keep=0, spare_baseline=False), "merged")
    assert files_in(archive) == files_in(fill(tmp_path / "one", [document(1, series="main")]))
    prune(archive, Policy(keep=0, spare_baseline=False))
    assert b"holds no run" in (archive / "index.html").read_bytes() and verify(archive) == (0, [])


def test_a_pinned_run_can_be_spared_and_a_typo_in_it_deletes_nothing(archive):
    with pytest.raises(UsageError, match="names no run"):
        prune(archive, Policy(keep=1, spare=["0009c"]))
    prune(archive, Policy(keep=1, spare=["0002c"]))
    assert nights(archive) == [2, 6]


def test_only_what_the_archive_stored_is_deleted(archive):
    first, second, *_ = list_runs(archive, None)
    theirs = {
        "notes.txt": b"ours",
        "catalogs/shop.json": b"{}",
        "runs/default/report.html": (archive / second.path).read_bytes(),
        "runs/default/index.html": b"<p>A list by hand",
        "runs/default/.swap.tmp": b"an editor's",
        "runs/default/2020-01-01T000000Z-0123456789abcdef.html": b"named like a run",
        "runs/board/events": b"another tool's",
        first.path: b"edited since",
    }
    for name, content in theirs.items():
        (archive / name).parent.mkdir(exist_ok=True)
        (archive / name).write_bytes(content)
    prune(archive, Policy(keep=0, spare_baseline=False))
    left = files_in(archive)
    assert {name: left.get(name) for name in theirs} == theirs
    assert set(left) - set(theirs) == {
        "index.html",
        "reportgen-archive.json",
        "catalogs/default.json",
        f"{first.path}.html",
    }


def test_an_edited_catalog_cannot_point_it_at_another_file(tmp_path, archive):
    path = archive / "catalogs" / "default.json"
    catalog = json.loads(path.read_bytes())
    outside = tmp_path / catalog["runs"][0]["path"].rpartition("/")[2]
    outside.write_bytes((archive / catalog["runs"][0]["path"]).read_bytes())
    catalog["runs"][0]["path"] = f"../{outside.name}"
    path.write_text(json.dumps(catalog), encoding="utf-8")
    prune(archive, Policy(keep=1))
    assert outside.exists() and nights(archive) == [6]
