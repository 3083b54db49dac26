"""A damaged trace gives a clear error, or a result that can be stored and drawn."""

import gzip
import json
import random
import re

import msgspec
import pytest

from reportgen import Report
from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.errors import InputError
from tests.kineto.random_traces import everything
from tests.kineto.writing import read, report_of, save, text_of
from tests.support import check_page

ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    2**31,
    2**63,
    -(2**70),
    1e15,
    1e308,
    "",
    "x",
    "7",
    "[",
    "[[1, 2]]",
    [],
    {},
]
ODD += [[[]], [0], [[0, 0]], [[2**39] * 9] * 4, [[-1]], [None], ["a", 1], {"a": {"b": 1}}, "ProfilerStep#1"]


def with_odd_values(generator):
    """Valid JSON, so that the damage reaches the analysis and the view."""
    events = json.loads(text_of(everything()))["traceEvents"]
    for _ in range(generator.choice([1, 4, 30])):
        event, other = generator.choices(events, k=2)
        fields = event["args"] if event.get("args") and generator.random() < 0.5 else event
        if isinstance(fields, dict) and (keys := sorted(fields.keys() - {"args"})):
            key = generator.choice(keys)
            fields[key] = generator.choice([*ODD, *[other.get(key)] * 15])
    kept = generator.choice([1, 1, 0.7, 0.1])
    header = {"distributedInfo": {"rank": generator.choice(ODD), "world_size": generator.choice(ODD)}}
    header["deviceProperties"] = generator.choice([*ODD, [{"id": 0, "name": generator.choice(ODD)}]])
    return text_of([each for each in events if generator.random() < kept], **header)


def with_odd_bytes(generator):
    data = text_of(everything(), rank=0, world_size=1)
    data = bytearray(gzip.compress(data, mtime=0) if generator.random() < 0.15 else data)
    for _ in range(generator.choice([1, 2, 20])):
        at, source = generator.randrange(len(data) + 1), generator.randrange(len(data) + 1)
        new = [
            b"",
            b'"',
            b"\\",
            b"{",
            b"}",
            b"]",
            b"[",
            b"\\ud800",
            generator.randbytes(3),
            data[source : source + 200],
        ]
        data[at : at + generator.choice([0, 0, 1, 1, 40, len(data)])] = generator.choice(new)
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", [with_odd_values, with_odd_bytes])
def test_fuzzed_traces_give_a_clear_error_or_a_result(tmp_path, fuzz_seeds, damage):
    document = report_of(save(tmp_path, everything())).document
    results = 0
    for seed in fuzz_seeds:
        generator = random.Random(seed)
        path = save(tmp_path / "job", damage(generator), "rank0.json")
        save(path.parent, damage(generator), "rank1.json")
        try:
            found = read(path if seed % 3 else path.parent)
        except InputError as error:
            assert re.fullmatch(r"rank0\.json: [^\n]{5,300}; [^\n]+", str(error)), seed
            continue
        results += 1
        stored = msgspec.json.encode(found.facts)
        assert msgspec.json.decode(stored, type=KinetoFacts) == found.facts, seed
        assert all(abs(getattr(each, "value", each) or 0) < 1e40 for each in found.metrics.values()), seed
        if seed % 2 == 0:
            data, findings = json.loads(stored), tuple(found.findings)
            section = msgspec.structs.replace(document.sections[0], data=data, findings=findings)
            check_page(Report(msgspec.structs.replace(document, sections=(section,))))
    assert results > len(fuzz_seeds) // 2
