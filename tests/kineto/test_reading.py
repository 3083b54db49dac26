"""The reader, on every layout and on files as they break."""

import gc
import gzip
import json
import multiprocessing
import random
import tempfile
from decimal import Decimal

import pytest

from reportgen.collector import Recognised
from reportgen.collectors.kineto.discover import group_files
from reportgen.collectors.kineto.discover.sniff import recognise
from reportgen.collectors.kineto.read import decoders, pieces, read_trace
from reportgen.collectors.kineto.read.columns import read_pieces
from reportgen.collectors.kineto.read.trace import Trace
from reportgen.core.limits import Limits
from reportgen.errors import InputError
from tests.kineto.random_traces import random_events
from tests.kineto.writing import (
    annotation,
    by_name,
    codes,
    finding,
    flat,
    inputs,
    launch,
    op,
    read,
    report_of,
    save,
    step,
    text_of,
    values,
)
from tests.support import ROOT

THREE = [op("aten::a", 0, 10), op("NAME", 20, 20), op("aten::c", 50, 40)]
LOOKALIKES = ['}, {"ph": "X", "name": "x"}', "]}", '"traceEvents": [', "é\\", "{[", "漢字"]


def spans_in(path, **options):
    found = read_trace(path, path.name, Limits(), **options)
    assert (found.cut_off, found.tallies.repaired, found.tallies.lost) == (False, 0, 0)
    return found.header.rank, sorted(
        (found.names[name], *found.lanes[lane], int(start), int(end))
        for table in (found.host, found.calls, found.work)
        for name, lane, start, end in zip(table.name, table.lane, table.start, table.end, strict=True)
    )


def laid_out(events, generator):
    """As valid JSON in one of many styles."""
    events = [dict(generator.sample(list(each.items()), len(each))) for each in events]
    fields = [
        ("traceEvents", events),
        ("distributedInfo", {"rank": 3}),
        ("deviceProperties", [{"id": 0, "name": "]}"}, {"id": 1}]),
    ]
    style = generator.choice([{"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}, {}])
    text = json.dumps(dict(generator.sample(fields, 3)), ensure_ascii=generator.random() < 0.5, **style)
    data = text.replace("\n", generator.choice(["\n", "\r\n"])).encode(
        generator.choice(["utf-8", "utf-8-sig", "utf-16"])
    )
    cut = generator.randrange(10, len(data))
    return generator.choice(
        [data, gzip.compress(data), gzip.compress(data[:cut]) + gzip.compress(data[cut:])]
    )


def test_fuzzed_layout_and_chunking_change_nothing(tmp_path, monkeypatch, fuzz_seeds):
    for seed in fuzz_seeds:
        generator = random.Random(seed)
        monkeypatch.setattr(pieces, "BLOCK_BYTES", generator.choice([16, 61, 1000, 1 << 20]))
        monkeypatch.setattr(pieces, "PIECE_BYTES", generator.choice([1, 300, 5000]))
        events = random_events(generator)[:40]
        for each in generator.sample(events, 6):
            each["name"] = generator.choice(LOOKALIKES)
            each["args"]["note"] = generator.choice([*LOOKALIKES, {"deep": [{"a": 1}, {"b": {}}]}])
        first = min(each["ts"] for each in events)
        expected = [
            (e["name"], e["pid"], e["tid"], (e["ts"] - first) * 1000, (e["ts"] - first + e["dur"]) * 1000)
            for e in events
        ]
        assert spans_in(save(tmp_path, laid_out(events, generator))) == (3, sorted(expected)), seed


@pytest.fixture
def five_batches(tmp_path, monkeypatch):
    """A trace, and the sizes of the batches that this process decodes itself."""
    monkeypatch.setattr(decoders, "PIECES_ALONE", {"fork": 0, "spawn": 0})
    monkeypatch.setattr(decoders, "_PIECES_A_BATCH", 4)
    own = []
    monkeypatch.setattr(decoders, "read_pieces", lambda texts: own.append(len(texts)) or read_pieces(texts))
    # Each event has about 1,100 bytes, and the last batch is half full.
    count = int(4.5 * decoders._PIECES_A_BATCH * pieces.PIECE_BYTES / 1100)
    events = [op(f"op{index % 97}" + "x" * 1000, 10 * index, 1 + index % 7) for index in range(count)]
    return save(tmp_path, events), own


def test_batches_decoded_in_other_processes_give_the_same_facts(five_batches):
    path, own = five_batches
    alone = read(path, cores=1)
    assert len(own) == 5
    assert read(path, cores=3) == alone
    # Each of the two others takes two at once. The last goes to one that is done, if any is.
    assert len(own) <= 5 + 1


def test_decoders_that_a_worker_starts_give_the_same_report(tmp_path):
    """On Linux they are forked, and then even a trace this short is shared."""
    events = [op(f"op{index % 97}" + "x" * 1000, 10 * index, 1 + index % 7) for index in range(20_000)]
    path = save(tmp_path, events)
    assert path.stat().st_size > 1.25 * decoders.PIECES_ALONE["fork"] * pieces.PIECE_BYTES
    assert report_of(path, jobs=3).sections == report_of(path, jobs=1).sections


def test_the_share_of_a_decoder_that_is_killed_is_not_lost(five_batches, monkeypatch):
    path, own = five_batches
    alone, send = read(path, cores=1), decoders._Others.send

    def send_and_kill(others, texts):
        sent = send(others, texts)
        for process in set(multiprocessing.active_children()) - before:
            process.kill()
        return sent

    before = set(multiprocessing.active_children())
    monkeypatch.setattr(decoders._Others, "send", send_and_kill)
    assert read(path, cores=2) == alone
    assert len(own) == 5 + 5


def test_without_a_temporary_folder_one_process_decodes_all(five_batches, monkeypatch, tmp_path):
    path, own = five_batches
    alone = read(path, cores=1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    assert read(path, cores=2) == alone
    assert len(own) == 5 + 5


@pytest.mark.parametrize("origin", [0, 8_796_093_022_000, 1_700_000_000_000_000])
def test_times_keep_their_nanoseconds_however_large(tmp_path, origin):
    starts = [0, 1, 999, 1001, 123_457, 300_000_001]
    text = text_of([op("a", f"<{origin + Decimal(start) / 1000}>", 0.001) for start in starts])
    _, found = spans_in(save(tmp_path, text.replace(b'"<', b"").replace(b'>"', b"")))
    assert [each[3:] for each in found] == [(start, start + 1) for start in starts]


def test_numbers_may_be_text(collected):
    events = [op("outer", "10", "30.5", tid="main"), op("inner", 12, 1e1, tid="main"), op(7, 0, 1)]
    assert {each.name: each.self_us for each in collected(events).facts.ops} == {
        "outer": 20.5,
        "inner": 10,
        "7": 1,
    }


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"src\Utils\train.py(3): f", r"src\Utils\train.py(3): f"),
        (b'say "hi", twice', 'say "hi", twice'),
        (b'{"mode": "fast", "n": 2}', '{"mode": "fast", "n": 2}'),
        (b"ends in \\", "ends in \\"),
        (b"two\nlines", "two\nlines"),
        (b"caf\xe9", "caf\ufffd"),
    ],
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_name_that_kineto_did_not_escape_is_repaired(collected, written, name, place):
    events = [THREE[0], THREE[2]]
    events.insert(place, THREE[1])
    found = collected(text_of(events).replace(b"NAME", written))
    assert {each.name: each.self_us for each in found.facts.ops} == {"aten::a": 10, name: 20, "aten::c": 40}
    assert codes(found) == ["repaired"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"args": {}', b'"args": {"x": nan}'),
        (b'"args": {}', b'"args": {"x": }'),
        (b"}, {", b"} {"),
        (b"}, {", b"},, {"),
    ],
)
def test_other_slips_of_the_writer_are_repaired(collected, old, new):
    found = collected(text_of(THREE).replace(old, new))
    assert (values(found)["cpu_self_us"], codes(found)) == (70, ["repaired"])


def test_a_cut_at_any_byte_keeps_every_whole_event(tmp_path):
    events = [each | {"args": inputs([2, 3])} for each in THREE]
    text = text_of(events)
    ends = [text.index(json.dumps(each).encode()) + len(json.dumps(each)) for each in events]
    for cut in range(ends[0], ends[-1] + 1):
        found = read_trace(save(tmp_path, text[:cut]), "trace.json", Limits())
        assert (found.cut_off, len(found.host)) == (True, sum(end <= cut for end in ends)), cut


def test_a_cut_gzip_keeps_what_came_before(collected):
    packed = gzip.compress(text_of([op(f"aten::{n}", 10 * n, 5) for n in range(1000)]))
    found = collected(packed[: len(packed) // 2])
    assert 300 < values(found)["cpu_ops"] < 700 and finding(found, "truncated").severity == "error"


@pytest.mark.parametrize("time", [b'"ts": "soon"', b'"ts": 1e99', b'"ts": null', b'"ts" 20 @'])
def test_an_event_that_cannot_be_read_is_an_error_and_the_rest_count(collected, time):
    found = collected(text_of(THREE).replace(b'"ts": 20', time))
    assert by_name(found.facts.ops).keys() == {"aten::a", "aten::c"} and values(found)["events"] == 3
    assert finding(found, "damaged").severity == "error"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "the file is empty"),
        (b"\x89PNG", 'no "traceEvents"'),
        (b'{"loss": 0.1}', 'no "traceEvents"'),
        (b'{"traceEvents": []}', "no event with a duration"),
        (b"[1, 2, 3]", "no event with a duration"),
        (b'{"traceEvents": [{"ph": "X", "na', "breaks off"),
        (b"\x1f\x8bnot gzip at all", "gzip data breaks off"),
        (text_of(THREE).replace(b"{}", b'{"x": ' + b"[" * 5000 + b"]" * 5000 + b"}"), "nest"),
    ],
    ids=range(8),
)
def test_what_is_no_trace_gets_an_error_with_the_file_and_a_fix(collected, content, said):
    with pytest.raises(InputError, match=rf"^trace\.json: .*{said}.*; \w+"):
        collected(content)


@pytest.mark.parametrize("limit", [{"items": 2}, {"expanded_bytes": 100}, {"record_bytes": 50}])
def test_a_limit_refuses_by_name(tmp_path, limit):
    with pytest.raises(InputError, match=f"limit {next(iter(limit))} "):
        read_trace(save(tmp_path, THREE, "t.json.gz"), "t.json.gz", Limits(**limit))


def test_quick_makes_one_section_of_a_jobs_ranks_and_one_of_each_other_trace(tmp_path):
    ranks = [save(tmp_path, THREE, f"host{n}.json.gz", rank=n, world_size=2) for n in (0, 1)]
    others = [save(tmp_path, step(1, 0, 5), name) for name in ("a.json", "b.txt")]
    assert all(map(recognise, ranks + others)) and not recognise(save(tmp_path, b'{"ph": 7}', "water.json"))
    found = group_files(Recognised(ranks + others, tmp_path))
    assert [each.files for each in found] == [ranks, others[:1], others[1:]]


@pytest.mark.parametrize("name", ["train", "train_slow"])
def test_a_trace_is_freed_as_soon_as_it_is_summarised(name):
    """The garbage collector does not count the size of arrays, so a cycle would make memory grow with the ranks."""
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Trace for each in gc.get_objects())
        read(ROOT / "configs" / "inputs" / "kineto" / f"{name}.json.gz")
        assert sum(type(each) is Trace for each in gc.get_objects()) == before
    finally:
        gc.enable()


def as_pairs(events):
    """Each span as a `B` and an `E`, in order of time. An `E` has no name or category, as the format allows."""
    marks = []
    for each in flat(events):
        place, end = {"pid": each["pid"], "tid": each["tid"]}, each["ts"] + each["dur"]
        begin = {key: value for key, value in each.items() if key != "dur"} | {"ph": "B"}
        marks += [((each["ts"], 1, -end), begin), ((end, 0, 0), {"ph": "E", "ts": end, **place})]
    return [event for _, event in sorted(marks, key=lambda mark: mark[0])]


@pytest.mark.parametrize("piece_bytes", [1, 1 << 19])
def test_begin_and_end_pairs_give_what_whole_events_give(collected, monkeypatch, piece_bytes):
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 200)
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    events = [
        [
            annotation(f"ProfilerStep#{at}", at, 100),
            op("aten::linear", at, 50),
            op("aten::mm", at, 30),
            launch("gemm", at, at + 9, 70),
        ]
        for at in (0, 100, 200)
    ]
    whole, paired = collected(events), collected(as_pairs(events))
    assert (paired.facts.ops, paired.facts.steps, paired.findings) == (
        whole.facts.ops,
        whole.facts.steps,
        whole.findings,
    )


def test_a_begin_without_an_end_counts_no_time(collected):
    events = as_pairs([op("aten::relu", 0, 5), op("aten::mm", 10, 5), op("aten::add", 20, 5)])[1:-1]
    found = collected(events)
    assert {each.name: each.total_us for each in found.facts.ops} == {"aten::mm": 5, "aten::add": 0}
    assert codes(found) == ["repaired"]


@pytest.mark.parametrize("piece_bytes", [1, 1 << 19])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"of": [rows]}], ids=["list", "nested"])
def test_objects_like_events_outside_the_list_are_no_damage(collected, monkeypatch, piece_bytes, wrap):
    monkeypatch.setattr(pieces, "BLOCK_BYTES", 200)
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    others = wrap([op("outside", n, 1) for n in range(40)])
    fields = {"before": others, "traceEvents": [op("aten::mm", 10 * n, 5) for n in range(3)], "after": others}
    found = collected(json.dumps(fields | {"distributedInfo": {"rank": 5}}).encode())
    assert (codes(found), values(found)["events"], found.facts.ranks[0].rank) == ([], 3, 5)


def test_the_trace_of_another_profiler_is_refused(collected):
    named = {"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}}
    events = [
        {"ph": "X", "pid": 701, "tid": 1, "ts": n, "dur": 1, "name": "PjitFunction(step)"} for n in range(5)
    ]
    with pytest.raises(InputError, match="another profiler wrote it, such as JAX's"):
        collected([named, events])
