"""`reportgen build` and `extract`: exit codes, files and provenance."""

import hashlib
import json
import os
import pty
import resource
import subprocess
import sys

import pytest

from tests.support import run_cli, write_config

pytestmark = pytest.mark.usefixtures("probe")
PROBE = {"collector": "probe"}


def build_json(config, *arguments, **options):
    target = config.with_name("report.json")
    run_cli("build", config, "--json", target, *arguments, **options)
    return json.loads(target.read_bytes())


@pytest.mark.parametrize(
    ("finding", "fail_on", "code"),
    [
        (None, "warning", 0),
        ("info", "warning", 0),
        ("warning", "error", 0),
        ("warning", "warning", 1),
        ("error", "error", 1),
        ("error", "never", 0),
    ],
)
def test_the_exit_code_follows_fail_on(tmp_path, finding, fail_on, code):
    done = run_cli("build", write_config(tmp_path, PROBE | {"finding": finding}, fail_on=fail_on))
    assert done.returncode == code
    assert done.stdout.splitlines()[-2].startswith("FAIL" if code else "MEASURED")
    assert done.stdout.splitlines()[-1].startswith(f"Report: {tmp_path / 'report.html'} (")
    assert ("[probe.found]" in done.stdout) == bool(finding)


@pytest.mark.parametrize("path", ["absent.txt", "*.absent", "empty"])
def test_a_missing_input_wins_over_a_finding_and_check_sees_it_too(tmp_path, path):
    (tmp_path / "empty").mkdir()
    config = write_config(tmp_path, PROBE | {"id": "a", "finding": "error"}, PROBE | {"path": path})
    checked = run_cli("check", config)
    assert checked.returncode == 3 and f": {path}: no " in checked.stderr
    assert not (tmp_path / "report.html").exists()
    assert run_cli("build", config).returncode == 3
    assert (tmp_path / "report.html").exists()


def test_a_wrong_config_leaves_the_earlier_report(tmp_path):
    (tmp_path / "report.html").write_bytes(b"yesterday")
    done = run_cli("build", write_config(tmp_path, PROBE | {"sise": 1}))
    assert done.returncode == 2 and 'did you mean "size"?' in done.stderr
    assert (tmp_path / "report.html").read_bytes() == b"yesterday"


@pytest.mark.parametrize("target", ["config.yaml", "input.txt"])
def test_the_report_never_replaces_the_config_or_an_input(tmp_path, target):
    (tmp_path / "input.txt").write_bytes(b"precious")
    config = write_config(tmp_path, PROBE | {"path": "input.txt"})
    before = (tmp_path / target).read_bytes()
    assert run_cli("build", config, "-o", tmp_path / target).returncode == 2
    assert (tmp_path / target).read_bytes() == before


def test_paths_are_relative_to_the_config_and_may_be_odd(tmp_path):
    (folder := tmp_path / "my runs [é] 日本" / "in").mkdir(parents=True)
    for name in ("rank10 ü.txt", "rank2 ü.txt"):
        (folder / name).write_text(name, encoding="utf-8")
    config = write_config(folder.parent, PROBE | {"path": "in\\*.txt"}, output="out/ré port.html")
    (section,) = build_json(config, cwd=tmp_path, env={"LC_ALL": "C"})["sections"]
    assert section["inputs"] == [
        {
            "path": f"in/{name}",
            "bytes": len(name.encode()),
            "sha256": hashlib.sha256(name.encode()).hexdigest(),
        }
        for name in ("rank2 ü.txt", "rank10 ü.txt")
    ]
    assert (folder.parent / "out" / "ré port.html").exists()


def test_the_stored_document_has_the_keys_of_the_contract(tmp_path):
    document = build_json(write_config(tmp_path, PROBE | {"finding": "error"}, title="T", series="main"))
    wanted = {"format": 1, "title": "T", "series": "main", "commit": None, "verdict": "fail"}
    assert {key: document[key] for key in wanted} == wanted
    (section,) = document["sections"]
    assert {"id", "collector", "status", "inputs", "metrics", "findings", "data"} <= set(section)
    assert list(section["metrics"]) == ["size_bytes"], "what was not measured is absent"
    assert (
        section["metrics"]["size_bytes"].items()
        >= {"value": 1024, "unit": "bytes", "better": "lower"}.items()
    )
    assert {"severity", "code", "subject", "message"} <= set(section["findings"][0])


def test_extract_gives_what_json_wrote(tmp_path):
    build_json(write_config(tmp_path, PROBE | {"count": 9}, title="日本"))
    written = (tmp_path / "report.json").read_text(encoding="utf-8")
    assert run_cli("extract", tmp_path / "report.html", env={"LC_ALL": "C"}).stdout == written
    run_cli("extract", tmp_path / "report.html", "-o", tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text(encoding="utf-8") == written


def test_the_bytes_depend_on_neither_jobs_nor_folder_nor_hash_seed(tmp_path):
    pages = []
    for jobs in ("1", "3"):
        (folder := tmp_path / f"place{jobs}").mkdir()
        (folder / "input.txt").write_bytes(b"same")
        sections = [PROBE | {"id": name, "count": 50, "path": "input.txt"} for name in "abc"]
        environment = {"SOURCE_DATE_EPOCH": "86400", "PYTHONHASHSEED": jobs}
        run_cli("build", write_config(folder, *sections), "--jobs", jobs, "--no-cache", env=environment)
        pages.append((folder / "report.html").read_bytes())
    assert pages[0] == pages[1]
    assert b"1970-01-02T00:00:00Z" in pages[0]


def test_provenance_takes_the_commit_and_run_and_nothing_else(tmp_path):
    (tmp_path / "input.txt").touch()
    environment = {
        "GIT_COMMIT": "abc123",
        "BUILD_NUMBER": "41",
        "BUILD_URL": "https://bot:hunter2@ci.example/job/41/?token=hunter2",
        "API_TOKEN": "hunter2",
    }
    config = write_config(tmp_path, PROBE | {"path": str(tmp_path / "input.txt")})
    document = build_json(config, env=environment)
    assert (document["commit"], document["provenance"]["ci_run"]) == ("abc123", "41")
    assert document["provenance"]["ci_url"] == "https://ci.example/job/41/"
    everything = json.dumps(document) + (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "hunter2" not in everything and str(tmp_path) not in everything


def test_a_full_disk_leaves_the_earlier_files_and_nothing_else(tmp_path):
    config = write_config(tmp_path, PROBE)
    for name in ("report.html", "report.json"):
        (tmp_path / name).write_bytes(b"yesterday")
    done = run_cli(
        *("build", config, "--json", tmp_path / "report.json"),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1].startswith(f"error: {tmp_path / 'report.html'}: cannot be written: ")
    left = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path != config}
    assert left == {"report.html": b"yesterday", "report.json": b"yesterday"}


def test_a_read_only_folder_gets_one_message(tmp_path, unprivileged):
    (folder := tmp_path / "locked").mkdir(mode=0o555)
    done = run_cli("build", write_config(tmp_path, PROBE, output="locked/r.html"), preexec_fn=unprivileged)
    assert done.returncode == 3
    assert done.stderr.count("error") == 1 and "r.html: cannot be written: permission denied" in done.stderr
    assert list(folder.iterdir()) == []


def test_a_log_gets_plain_lines_and_a_terminal_live_progress(tmp_path):
    config = write_config(tmp_path, PROBE)
    logged = run_cli("build", config)
    assert logged.stderr.startswith("probe: collecting\nprobe: collected in ")
    assert "\x1b" not in logged.stderr + logged.stdout

    screen, terminal = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "CI"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "reportgen", "build", config]
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(screen, 65536)
    os.close(screen)
    assert b"0:00:00" in shown and b"\x1b[2K" in shown and b"probe: collected in " in shown


def test_the_report_is_named_by_its_shortest_path(tmp_path):
    (tmp_path / "configs").mkdir()
    write_config(tmp_path / "configs", PROBE, output="../out/a.html")
    done = run_cli("build", "configs/config.yaml", cwd=tmp_path)
    assert done.stdout.splitlines()[-1].startswith("Report: out/a.html (")
