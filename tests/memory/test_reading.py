"""Files as people save them, and files that are damaged or hostile."""

import copy
import gzip
import os
import pickle
import random
from contextlib import suppress

import msgspec
import pytest

from reportgen.collectors.memory.facts import SnapshotFacts
from reportgen.core.limits import Limits
from reportgen.core.unpickle import unpickle_plain
from reportgen.errors import InputError
from reportgen.pipeline.discover import discover
from reportgen.views.memory.charts import overlay
from reportgen.views.memory.page import view
from tests.memory.allocator import MIB, Allocator, at, codes, read, save, snapshot_of
from tests.support import HOSTILE, ROOT, build_report, check_page

INPUTS = ROOT / "configs" / "inputs" / "memory"


def real(name):
    return pickle.loads((INPUTS / f"{name}.pickle").read_bytes())


def written(folder, data, name="snapshot.pickle"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_gives_the_same_result(tmp_path, protocol):
    path = written(tmp_path, pickle.dumps(real("eval_with_grad"), protocol))
    assert read(path) == read(INPUTS / "eval_with_grad.pickle")


def test_quick_recognises_a_snapshot_by_its_content(tmp_path):
    path = written(tmp_path, gzip.compress((INPUTS / "oom_fragmented.pickle").read_bytes()), "dump.bin")
    written(tmp_path, pickle.dumps({"segments": ["a", "b"]}), "other.pickle")
    assert [(each["collector"], each["path"]) for each in discover([str(tmp_path)], tmp_path)] == [
        ("memory", ["dump.bin"])
    ]
    assert read(path) == read(INPUTS / "oom_fragmented.pickle")


def test_the_segments_alone_give_the_last_state(analysed):
    segments = real("oom_fragmented")["segments"]
    for block in segments[0]["blocks"]:
        del block["address"]
    result = analysed(segments)
    assert (codes(result), result.metrics["live_bytes"]) == (["incomplete"], 600 * MIB)
    assert {box.offset for box in result.facts.details[0].address_map.blocks} == {
        n * 100 * MIB for n in range(1, 12, 2)
    }


def test_a_history_without_stacks_has_its_peak_and_the_optimizers_steps(analysed):
    bare = real("healthy")
    for each in [
        *bare["device_traces"][0],
        *(block for segment in bare["segments"] for block in segment["blocks"]),
    ]:
        del each["frames"]
    result = analysed(bare)
    assert (result.metrics["peak_bytes"], result.metrics["steps"], codes(result)) == (4173638712, 5, [])
    assert list(result.breakdowns["peak_roles"].values) == ["unknown"]


@pytest.mark.parametrize("start", range(100, 2900, 233))
def test_a_healthy_history_that_wraps_anywhere_has_no_finding(analysed, start):
    snapshot = real("healthy")
    del snapshot["device_traces"][0][:start]
    result = analysed(snapshot)
    assert (codes(result), result.lingering, result.metrics["peak_bytes"]) == ([], [], 4173638712)
    assert result.breakdowns["peak_roles"].values["parameters"] == 165864448


def test_a_librarys_line_follows_the_users(analysed):
    device = Allocator()
    library = "C:\\Users\\ann\\env\\Lib\\site-packages\\"
    frames = [
        *at(1, "linear", f"{library}torch\\nn\\functional.py"),
        *at(2, "forward", f"{library}zoo\\net.py"),
    ]
    device.malloc(
        MIB, [*at(0, "malloc", "Allocator.cpp"), *frames, *at(3, "main", "C:\\Users\\ann\\train.py")]
    )
    assert list(analysed(device).breakdowns["peak_lines"].values) == [
        "train.py:3 → zoo/net.py:2 (activations)"
    ]


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_that_names_a_class_is_refused_and_not_run(tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="names a class or function"):
        read(written(tmp_path, pickle.dumps(real("oom_fragmented") | {"extra": MakesFolder()}, protocol)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("length", [1, 7, 1000, 100_000, -1])
def test_a_file_that_is_cut_short_says_so(tmp_path, length):
    with pytest.raises(InputError, match=r"snapshot\.pickle: the pickle is damaged or cut short"):
        read(written(tmp_path, (INPUTS / "healthy.pickle").read_bytes()[:length]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (gzip.compress(b"x" * 999)[:20], "gzip file is damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (pickle.dumps({"loss": 1}), "no CUDA memory snapshot"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "0 devices with memory"),
        (
            pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "size": -1}]]}),
            "impossible size",
        ),
        (pickle.dumps({"segments": [], "device_traces": [[{}] * 5000] * 5000}), "over and over"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_kind_of_file_gets_its_reason(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, content))


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04}r\xff\xff\xff\xff.",
        b"\x80\x04})" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\x04})" + b"2\x86" * 200 + b"Ns.",
        b"\x80\x04}K\x01K\x01\x86\x94" + b"".join(b"h%c\x86\x94" % n for n in range(200)) + b"Ns.",
    ],
    ids=["huge memo index", "deep tuple as key", "exponential tuple as key", "the same through the memo"],
)
def test_pickles_that_crash_or_hang_the_standard_reader_are_harmless(data):
    assert isinstance(unpickle_plain(data, "file", Limits()), dict)


def test_a_pickle_that_swells_is_stopped_at_the_limit():
    with pytest.raises(InputError, match="loaded_bytes"):
        unpickle_plain(b"\x80\x04" + b"}" * MIB + b".", "file", Limits(loaded_bytes=4 * MIB))


def test_torchs_files_take_the_fast_way():
    """The slow reader would exceed this limit."""
    snapshot = real("healthy") | {"name": "x" * 70_000, "float": 0.5}
    for protocol in (2, 4, 5):
        assert unpickle_plain(pickle.dumps(snapshot, protocol), "file", Limits(loaded_bytes=1)) == snapshot


def test_hostile_names_stay_text(tmp_path):
    device = Allocator()
    for _ in range(4):
        for text in HOSTILE:
            device.malloc(MIB, at(1, text, f"{text}.py"))
        device.free(device.malloc(MIB, at(2)))
    save(tmp_path / "snapshot.pickle", device)
    html = check_page(build_report({"collector": "memory", "path": "snapshot.pickle"}, base=tmp_path))
    assert "<script>window.ran" not in html and "<img src=x" not in html and len(html) < MIB


def test_fuzzed_bytes_end_in_a_result_or_an_input_error(tmp_path, fuzz_seeds):
    whole = (INPUTS / "oom_fragmented.pickle").read_bytes()
    for seed in fuzz_seeds:
        rng, data = random.Random(seed), bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 5])):
            place, source = rng.randrange(len(data)), rng.randrange(len(data))
            data[place : place + 1] = rng.choice([rng.randbytes(1), b"\0", b"", data[source : source + 6]])
        with suppress(InputError):
            drawn(read(written(tmp_path, data)))


def test_fuzzed_values_end_in_a_result_or_an_input_error(analysed, fuzz_seeds):
    device = Allocator(expandable=True)
    for _ in range(4):
        device.annotate("Optimizer.step#Adam.step", "START")
        device.free(device.malloc(30 * MIB, at(1, "forward")), device.malloc(MIB))
        device.malloc(MIB, at(2))
        device.empty_cache()
        device.annotate("Optimizer.step#Adam.step", "END")
    wholes = [
        pickle.dumps(each) for each in (snapshot_of(device), real("oom_fragmented"), real("eval_with_grad"))
    ]
    odd = [
        None,
        -1,
        0,
        1,
        1 << 41,
        1 << 62,
        1 << 70,
        0.5,
        float("nan"),
        "",
        "x",
        "oom",
        "alloc",
        "segment_free",
        [],
        {},
        [1],
    ]
    for seed in fuzz_seeds:
        rng = random.Random(seed)
        snapshot = pickle.loads(rng.choice(wholes))
        for _ in range(rng.choice([1, 1, 2, 5])):
            parent, key = _some_place(snapshot, rng)
            if rng.random() < 0.3:
                del parent[key]
            else:
                other, other_key = _some_place(snapshot, rng)
                parent[key] = copy.deepcopy(rng.choice([*odd, *[other[other_key]] * 5]))
            if not snapshot:
                break
        with suppress(InputError):
            drawn(analysed(snapshot))


def _some_place(parent, rng):
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key]) or rng.random() < 0.1:
            return parent, key
        parent = parent[key]


def drawn(result):
    view(msgspec.json.decode(msgspec.json.encode(result.facts), type=SnapshotFacts), None)
    overlay(result.facts)
