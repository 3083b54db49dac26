import json
import re
import shutil

import pytest

from reportgen.archive.baseline import baseline_of
from reportgen.archive.reader import load_run, read_all, series_catalog
from reportgen.archive.records import Acceptance
from reportgen.errors import InputError, ReportgenError, UsageError
from reportgen.model import Metric, Section
from reportgen.pipeline import archiving
from reportgen.pipeline.archiving import verify
from tests.archive.nights import document, files_in, fill, list_runs, save
from tests.support import run_cli


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "nächtliche Läufe"


def test_a_report_is_kept_byte_for_byte_and_linked_from_the_index(tmp_path, archive):
    report = save(tmp_path, 1, suffix=".html")
    done = run_cli("archive", "add", report, "--dir", archive)
    (run,) = list_runs(archive, None)
    assert done.returncode == 0 and run.id in done.stdout
    assert (archive / run.path).read_bytes() == report.read_bytes()
    index = (archive / "index.html").read_text(encoding="utf-8")
    assert f'<a href="{run.path}#_archive">2026-01-01 02:00</a>' in index
    assert "0001cccccccc" in index and "<td>Measured</td>" in index


def test_adding_twice_changes_nothing(tmp_path, archive):
    report = save(tmp_path, 1)
    assert archiving.add(archive, report).new
    before = files_in(archive)
    assert not archiving.add(archive, report).new
    assert files_in(archive) == before


@pytest.mark.parametrize("suffixes", [(".html", ".json"), (".json", ".html")])
def test_a_page_and_its_json_are_one_run_and_the_page_is_kept(tmp_path, archive, suffixes):
    first = archiving.add(archive, save(tmp_path, 1, suffix=suffixes[0], verdict="fail")).run
    archiving.accept(archive, first, Acceptance("2026-01-02T00:00:00Z", "meant"))
    archiving.add(archive, save(tmp_path, 1, suffix=suffixes[1], verdict="fail"))
    (run,) = list_runs(archive, None)
    assert run.path.endswith(".html") and run.accepted.reason == "meant"
    assert verify(archive) == (1, [])


def test_the_order_of_adding_does_not_matter_and_a_rebuild_gives_the_same_bytes(tmp_path):
    reports = [save(tmp_path, night, {f"m{night % 2}": night, "all": 5}) for night in range(1, 5)]
    for folder, order in (("forth", reports), ("back", reports[::-1])):
        for report in order:
            archiving.add(tmp_path / folder, report)
    expected = files_in(tmp_path / "forth")
    assert files_in(tmp_path / "back") == expected
    shutil.copytree(tmp_path / "forth" / "runs", tmp_path / "bare" / "runs")
    assert run_cli("archive", "rebuild", "--dir", tmp_path / "bare").returncode == 0
    assert files_in(tmp_path / "bare") == expected


def test_runs_of_one_second_keep_the_order_in_which_they_came(tmp_path, archive):
    for value in (5, 3, 9, 1):
        archiving.add(archive, save(tmp_path, 1, {"time_us": value}))
    assert archiving.rebuild(archive)[0].trends["step.time_us us"].values == [5, 3, 9, 1]


def test_series_stay_apart_whatever_their_names(tmp_path, archive):
    names = ["main", "Main", "../main", "a/b", "con", "模型", "index.html", "."]
    for night, name in enumerate(names, 1):
        archiving.add(archive, save(tmp_path, night, series=name))
    assert sorted(each.series for each in read_all(archive)) == sorted(names)
    assert [load_run(archive, run).series for name in names for run in list_runs(archive, name)] == names
    folders = [path.name for path in (archive / "runs").iterdir()]
    assert len(folders) == len(names) and all(re.fullmatch("[a-z0-9-]+", name) for name in folders)
    assert verify(archive) == (len(names), [])


def test_a_sum_over_steps_is_trended_per_step(archive):
    totals = [Metric(100 * steps, "us", "lower", steps=steps, total=True) for steps in (3, 10)]
    fill(archive, [document(night, {"busy_us": total}) for night, total in enumerate(totals, 1)])
    assert read_all(archive)[0].trends["step.busy_us us per step"].values == [100, 100]


def test_values_in_another_unit_are_not_joined_to_a_trend(tmp_path, archive):
    units = ["count", "count", "bytes"]
    reports = [save(tmp_path, night, {"m": Metric(7, unit, None)}) for night, unit in enumerate(units, 1)]
    for report in reports:
        archiving.add(archive, report)
    trends = read_all(archive)[0].trends.values()
    assert {trend.unit: trend.values for trend in trends} == {"count": [7, 7, None], "bytes": [None, None, 7]}
    assert verify(archive)[1] == []


def test_a_run_that_lacks_a_section_cannot_be_accepted(archive):
    lost = Section("step", "made-up", "failed", (), {}, (), {}, error="no such file")
    fill(archive, [document(1), document(2, verdict="fail", sections=(lost,))])
    done = run_cli("archive", "accept", "--dir", archive)
    assert done.returncode == 2 and 'could not collect section "step"' in done.stderr
    assert baseline_of(series_catalog(archive, None)).created[:10] == "2026-01-01"


def test_accepting_moves_the_baseline_and_survives_a_rebuild(archive):
    fill(archive, [document(1), *(document(night, verdict="fail") for night in (2, 3, 4))])

    def baseline():
        return baseline_of(series_catalog(archive, None)).created[:10]

    assert baseline() == "2026-01-01"
    assert run_cli("archive", "accept", "2026-01-03", "--dir", archive, "--reason", "wider").returncode == 0
    shutil.rmtree(archive / "catalogs")
    archiving.rebuild(archive)
    assert baseline() == "2026-01-03"
    assert "Accepted: wider" in (archive / "index.html").read_text(encoding="utf-8")
    listed = json.loads(run_cli("archive", "list", "--dir", archive, "--json").stdout)
    assert [run["baseline"] for run in listed] == [False, False, True, False]
    assert run_cli("archive", "accept", "0003cc", "--undo", "--dir", archive).returncode == 0
    assert baseline() == "2026-01-01"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["accept"], "give --series"),
        (["accept", "2030-01-01"], 'no run is "2030-01-01"'),
        (["list", "--series", "mian"], 'did you mean "main"'),
        (["prune"], "--keep N or --older-than"),
        (["prune", "--older-than", "3m"], "is not an age"),
    ],
)
def test_wrong_usage_is_explained_and_changes_nothing(archive, arguments, words):
    before = files_in(fill(archive, [document(1, series="main"), document(1, series="dev")]))
    done = run_cli("archive", *arguments, "--dir", archive)
    assert done.returncode == 2 and words in done.stderr
    assert files_in(archive) == before


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "the file is empty"),
        (b"<html>Not found</html>", "not a report"),
        (b'{"format": 1, "generator": "x"', "not a whole reportgen report"),
        (b'{"format": 2, "generator": "reportgen 9.0"}', "reportgen 9.0 in format 2.*upgrade reportgen"),
    ],
)
def test_what_is_no_report_is_refused_before_anything_is_written(tmp_path, archive, content, words):
    (tmp_path / "r.html").write_bytes(content)
    with pytest.raises(InputError, match=words):
        archiving.add(archive, tmp_path / "r.html")
    assert not archive.exists()


def test_a_report_without_a_time_is_refused(tmp_path, archive):
    with pytest.raises(InputError, match="not a time"):
        archiving.add(archive, save(tmp_path, 1, created="../../x"))


def test_an_archive_of_a_newer_format_is_left_alone(tmp_path, archive):
    fill(archive, [document(1)])
    (archive / "reportgen-archive.json").write_bytes(b'{"format": 2}')
    before = files_in(archive)
    with pytest.raises(InputError, match="upgrade reportgen"):
        archiving.add(archive, save(tmp_path, 2))
    assert files_in(archive) == before


def test_someone_elses_index_is_not_overwritten(tmp_path, archive):
    archive.mkdir()
    (archive / "index.html").write_bytes(b"<h1>Our site</h1>")
    with pytest.raises(UsageError, match="would be overwritten"):
        archiving.add(archive, save(tmp_path, 1))
    assert files_in(archive) == {"index.html": b"<h1>Our site</h1>"}


@pytest.mark.parametrize("command", [["list"], ["verify"], ["rebuild"], ["prune", "--keep", "1"], ["accept"]])
def test_a_mistyped_folder_is_an_error_and_is_not_created(archive, command):
    done = run_cli("archive", *command, "--dir", archive)
    assert done.returncode == 3 and "no archive is there" in done.stderr and not archive.exists()


def test_a_file_in_place_of_the_folder_is_explained(tmp_path):
    report = save(tmp_path, 1)
    with pytest.raises(ReportgenError, match="not a directory"):
        archiving.add(report, report)


def test_a_read_only_archive_can_be_read_and_says_why_it_cannot_be_changed(tmp_path, archive, unprivileged):
    fill(archive, [document(1)])
    for path in [archive, *archive.rglob("*")]:
        path.chmod(0o555)
    assert run_cli("archive", "verify", "--dir", archive, preexec_fn=unprivileged).returncode == 0
    done = run_cli("archive", "add", save(tmp_path, 2), "--dir", archive, preexec_fn=unprivileged)
    assert done.returncode == 3 and "permission denied" in done.stderr


def test_verify_names_each_fault_and_adding_again_mends_it(tmp_path, archive):
    reports = [save(tmp_path, night) for night in (1, 2, 3)]
    changed, missing, _ = (archiving.add(archive, report).run for report in reports)
    (archive / changed.path).write_bytes(reports[0].read_bytes().replace(b"1000", b"1001"))
    (archive / missing.path).unlink()
    done = run_cli("archive", "verify", "--dir", archive)
    assert done.returncode == 3
    assert (
        f"{changed.path}: it has changed" in done.stdout and f"{missing.path}: it is missing" in done.stdout
    )
    assert [archiving.add(archive, report).new for report in reports] == [True, True, False]
    assert verify(archive) == (3, [])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("index.html", lambda content: content[: len(content) // 2]),
        ("catalogs/default.json", lambda content: content.replace(b"[1000", b"[7")),
    ],
)
def test_verify_finds_a_wrong_derived_file_and_rebuild_mends_it(archive, name, damage):
    before = files_in(fill(archive, [document(1), document(2)]))
    (archive / name).write_bytes(damage(before[name]))
    (problem,) = verify(archive)[1]
    assert problem.startswith(name)
    archiving.rebuild(archive)
    assert files_in(archive) == before


def test_a_rebuild_goes_on_past_an_unreadable_report_and_names_it(archive):
    fill(archive, [document(1), document(2)])
    damaged = list_runs(archive, None)[1]
    (archive / damaged.path).write_bytes(b"")
    done = run_cli("archive", "rebuild", "--dir", archive)
    assert done.returncode == 3 and damaged.path in done.stdout
    assert "The latest report cannot be read" in (archive / "index.html").read_text(encoding="utf-8")


def test_two_archives_merge_by_copying_one_over_the_other(tmp_path):
    ours, theirs = fill(tmp_path / "a", [document(1), document(3)]), fill(tmp_path / "b", [document(2)])
    shutil.copytree(theirs, ours, dirs_exist_ok=True)
    archiving.add(ours, save(tmp_path, 4))
    assert [run.created[8:10] for run in list_runs(ours, None)] == ["01", "02", "03", "04"]
    assert verify(ours) == (4, [])


def test_adding_many_at_once_gives_the_archive_that_adding_each_gives(tmp_path):
    reports = [save(tmp_path, night, series=series) for night in (2, 1, 2) for series in "ab"]
    reports += [save(tmp_path, 1, series="a", suffix=".html"), reports[0]]
    for report in reports:
        archiving.add(tmp_path / "each", report)
    (tmp_path / "cut.json").write_bytes(b"{")
    done = run_cli("archive", "add", *reports, tmp_path / "cut.json", "--dir", tmp_path / "all")
    assert done.returncode == 3 and files_in(tmp_path / "all") == files_in(tmp_path / "each")
