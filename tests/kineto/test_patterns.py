"""Events that are read by pattern, against `json.loads` and against events that are decoded one by one."""

import json
import random
import re
from dataclasses import fields
from decimal import Decimal

import pytest

from reportgen.collectors.kineto.read import columns, read_trace
from reportgen.collectors.kineto.read.events import Blank
from reportgen.collectors.kineto.read.patterns import by_pattern
from reportgen.collectors.kineto.read.trace import TABLES
from reportgen.core.limits import Limits
from reportgen.errors import InputError
from tests.kineto.writing import save

STYLES = [{}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}]
KINDS = [
    ("X", "cpu_op", "aten::mm", ["External id", "Sequence number", "Record function id", "Ev Idx", "cycles"]),
    ("X", "kernel", "gemm<2>::{lambda(int)#1}", ["correlation", "stream", "bytes"]),
    ("X", "cuda_runtime", "cudaLaunchKernel", ["correlation", "cbid"]),
    ("X", "python_function", 'say "ts": 5 é', ["Python id", "Python parent id"]),
    ("i", "cpu_instant_event", "[memory]", ["Addr", "Bytes", "Total Allocated", "Device Id"]),
    ("s", "fwdbwd", "fwdbwd", []),
    ("B", "user_annotation", "range", []),
    ("E", "", "", []),
]
# Each would mislead a search that did not check what it found.
TRAPS = [
    *({"ts": 5}, {"id": 5}, {"inner": {"correlation": 5}}, {"list": [{"dur": 1}, {"dur": 2}]}),
    *({"Bytes": 5}, {"Sequence number": 5}, {"my External id": 5}, {"text": '}, {"ph": "X", "ts": 5}'}),
    *({"text": "{ "}, {"correlation": "<1e3>"}, {"correlation": "7"}, {"correlation": None}),
]


def number(generator):
    whole = generator.choice([0, 7, generator.randrange(10 ** generator.randint(1, 18))])
    decimals = generator.choice(["", "", ".0", ".5", ".07", ".123", ".9996"] if whole < 10**12 else [""])
    return f"<{generator.choice(['', '', '', '-'])}{whole}{decimals}>"


def piece_of(generator, traps):
    events = []
    for ph, cat, name, keys in generator.choices(KINDS, k=40):
        args = {key: number(generator) for key in keys if generator.random() < 0.8}
        event = {"ph": ph, "cat": cat, "name": name, "pid": 1, "tid": generator.randrange(2), "args": args}
        event |= {key: number(generator) for key in ("ts", "dur", "id") if generator.random() < 0.9}
        events.append(dict(generator.sample(list(event.items()), len(event))))
    for trap in generator.sample(TRAPS, traps):
        generator.choice(events)["args"].update(trap)
    text = json.dumps(events, ensure_ascii=False, **generator.choice(STYLES))
    return re.sub(r'"<([-0-9.e]+)>"', r"\1", text)[1:-1].encode()


def spelled_out(events):
    for which, first in zip(events.which, events.first, strict=True):

        def filled(value, first=first):
            return int(events.thousandths[first + value]) / 1000 if type(value) is Blank else value

        event = events.patterns[which]
        times = [
            Decimal(int(events.thousandths[first + time])) / 1000
            if type(time) is Blank
            else json.loads(bytes(time), parse_float=Decimal)
            for time in (event.ts, event.dur)
        ]
        args = {key: filled(value) for key, value in event.args.items()}
        yield [event.ph, event.cat, event.name, event.pid, event.tid, filled(event.id), args, *times]


def loaded(piece):
    text = b"[" + piece + b"]"
    for event, exact in zip(json.loads(text), json.loads(text, parse_float=Decimal), strict=True):
        plain = map(event.get, ("ph", "cat", "name", "pid", "tid", "id", "args"))
        yield [*plain, exact.get("ts"), exact.get("dur")]


def test_patterns_with_their_numbers_are_what_json_loads_gives(fuzz_seeds):
    for seed in fuzz_seeds:
        piece = piece_of(random.Random(seed), traps=0)
        events = by_pattern(piece)
        assert len(events.thousandths) > len(events) and list(spelled_out(events)) == list(loaded(piece)), (
            seed
        )


def test_a_piece_with_a_trap_is_read_right_or_not_by_pattern(fuzz_seeds):
    for seed in range(5 * len(fuzz_seeds)):
        piece = piece_of(random.Random(seed), traps=1)
        assert (events := by_pattern(piece)) is None or list(spelled_out(events)) == list(loaded(piece)), seed


def test_events_that_differ_only_in_their_numbers_share_a_pattern():
    event = '{"ph": "X", "name": "a", "ts": %d.5, "dur": 1, "args": {"External id": %d}}'
    events = by_pattern(",".join(event % (n * n, n) for n in range(1000)).encode())
    assert (len(events), len({id(each) for each in events.patterns})) == (1000, 1)


@pytest.mark.parametrize("time", ["007", "1.", "1.2.3", "-", "1 2", "5x", "\0", "\1", "1}", '1, "ts": 2'])
def test_what_is_no_plain_valid_json_is_left_to_the_decoder(time):
    assert by_pattern(b'{"ph": "X", "ts": 1}, {"ph": "X", "ts": %s}' % time.encode()) is None


def outcome(path):
    try:
        trace = read_trace(path, path.name, Limits())
    except InputError as error:
        return str(error)
    tables = [getattr(trace, table) for table in TABLES]
    lists = [getattr(table, field.name).tolist() for table in tables for field in fields(table)]
    return lists, trace.names, trace.details, trace.lanes, trace.origin, trace.tallies


def test_a_trace_is_the_same_by_pattern_as_event_by_event_even_if_damaged(tmp_path, monkeypatch, fuzz_seeds):
    paths = []
    for seed in range(3 * len(fuzz_seeds)):
        generator = random.Random(seed)
        piece = bytearray(piece_of(generator, traps=seed % 3 == 1))
        if seed % 3 == 2:
            piece[generator.randrange(len(piece))] = generator.choice(b'{}[]",:.-0 \0')
        paths.append(save(tmp_path, b'{"traceEvents": [%s]}' % piece, f"{seed}.json"))
    found = [outcome(path) for path in paths]
    monkeypatch.setattr(columns, "by_pattern", lambda piece: None)
    assert found == [outcome(path) for path in paths]
