import random

from reportgen.archive.reader import read_all
from reportgen.archive.records import Acceptance
from reportgen.pipeline import archiving
from tests.archive.nights import document, files_in, fill, list_runs

PIECES = (b"null", b"-1", b"1e999", b"1e300", b'""', b"[]", b"{}", b"../", b"\xff", b"\\ud800", b",")


def test_no_damage_to_a_catalog_or_an_acceptance_hides_a_run_or_stops_an_add(tmp_path, fuzz_seeds):
    archive = fill(tmp_path, [document(night, {"a": night, "b": 5}) for night in range(1, 8)])
    runs = list_runs(archive, None)
    archiving.accept(archive, runs[0], Acceptance("2026-01-09T00:00:00Z", "meant"))
    sound = files_in(archive)
    names = [name for name in sound if name.startswith("catalogs") or name.endswith(".accepted")]
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        for name in names:
            start = rng.randrange(len(sound[name]))
            damaged = sound[name][:start] + rng.choice(PIECES) + sound[name][start + rng.randrange(6) :]
            (archive / name).write_bytes(damaged)
        (catalog,) = read_all(archive)
        assert {run.path for run in runs} <= {run.path for run in catalog.runs}, seed
        assert not archiving.add(archive, archive / runs[-1].path).new
    archiving.rebuild(archive)
    assert files_in(archive).keys() == sound.keys()
