"""A damaged config or stored report gives a result or a message, and nothing else."""

import json
import random
from collections import Counter

import pytest

import reportgen
from reportgen.config import load_config
from tests.support import ROOT, build_report

pytestmark = pytest.mark.usefixtures("probe")

PIECES = [
    *(bytes([byte]) for byte in b"[]{}:,-&*!|>'\"%@`#?\n\t\0\xff "),
    *(
        b"${X}",
        b"${X:-",
        b"<<: ",
        b"&a ",
        b"*a",
        b"!!binary ",
        b"null",
        b"-1",
        b"1e400",
        b"9" * 5000,
        b"\\ud800",
    ),
]
VALUES = [None, -1, 0, 1e308, 2**62, "", "x", [], {}, [None], {"a": {}}, True]


def mutated(content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        elsewhere = rng.randrange(len(content) + 1)
        insert = rng.choice([b"", rng.choice(PIECES), content[elsewhere : elsewhere + 30]])
        content = content[:at] + insert + content[at + rng.choice([0, 0, 1, 8]) :]
    return content


def test_fuzzed_configs(fuzz_seeds, tmp_path):
    (tmp_path / "inputs").symlink_to(ROOT / "configs" / "inputs")
    samples = [path.read_bytes() for path in sorted((ROOT / "configs").glob("*.yaml"))]
    outcomes = Counter()
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        (path := tmp_path / f"{seed % 10}.yaml").write_bytes(mutated(rng.choice(samples), rng))
        try:
            outcomes[bool(load_config(path).sections)] += 1
        except reportgen.ConfigError as error:
            assert all(mistake.startswith(f"{path}:") for mistake in error.mistakes), seed
            outcomes["refused"] += 1
    assert set(outcomes) == {True, "refused"}


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def test_fuzzed_stored_reports(fuzz_seeds, tmp_path, monkeypatch):
    report = build_report({"collector": "probe", "count": 3, "finding": "error"})
    whole = report.save(tmp_path / "whole.json").read_bytes()
    monkeypatch.delenv("REPORTGEN_DEBUG")
    outcomes = Counter()
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        document = json.loads(whole)
        holder, key = rng.choice(list(_places(document)))
        holder[key] = rng.choice(VALUES)
        (path := tmp_path / "fuzzed.json").write_bytes(
            mutated(whole, rng) if seed % 3 == 0 else json.dumps(document).encode()
        )
        try:
            outcomes['id="reportgen-data"' in reportgen.load(path).html()] += 1
        except reportgen.InputError as error:
            assert str(error).startswith(f"{path}: "), seed
            outcomes["refused"] += 1
    assert set(outcomes) == {True, "refused"}
