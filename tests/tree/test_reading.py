"""Odd, damaged and hostile files."""

import collections
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

from reportgen.collector import Job
from reportgen.collectors.tree import COLLECTOR
from reportgen.core.limits import MIB, Limits
from reportgen.core.unpickle import Placeholder, unpickle
from reportgen.errors import InputError, LimitError
from tests.tree.packing import FORK, Packed, trie_file
from tests.tree.running import collect, errors, faults, rewrite


class Hostile:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def inside_a_larger_storage(mask):
    whole = torch.ones(2 * len(mask), 40 * len(mask), dtype=torch.bool)
    view = whole[1::2, 7 : 7 + 3 * len(mask) : 3]
    view.copy_(mask)
    return view


@pytest.mark.parametrize(
    "stored",
    [
        lambda mask: mask.t().contiguous().t(),
        inside_a_larger_storage,
        lambda mask: mask.bfloat16(),
        lambda mask: mask.long(),
        lambda mask: torch.where(mask, 0.0, -torch.inf).bfloat16(),
        lambda mask: mask[None, None],
        lambda mask: torch.nn.Parameter(mask.half()),
        lambda mask: mask.to(torch.uint16),
    ],
    ids=["transposed", "sliced", "bf16", "int64", "additive", "4-D", "parameter", "untyped storage"],
)
def test_a_mask_reads_the_same_however_it_is_stored(tmp_path, stored):
    packed = Packed([sorted(sequence * 5) for sequence in FORK], 384)
    mask = packed.mbs[0]["attention_mask"]
    mask[200, 120] = True
    packed.mbs[0]["attention_mask"] = stored(mask)
    packed.save(tmp_path)
    result = collect(tmp_path)
    assert [(f.kind, f.count, f.position, f.column) for f in faults(result).values()] == [
        ("leak", 1, 200, 120)
    ]
    assert result.metrics["mask_true_cells"] == int(mask.sum())


def test_shared_expanded_and_cuda_tagged_storages_work_stored_or_deflated(tmp_path):
    packed = Packed(FORK, dummies=1)
    batch = packed.mbs[0]
    batch["input_ids"], batch["position_ids"] = torch.stack(
        [batch["input_ids"], batch["position_ids"]], 2
    ).unbind(2)
    packed.mbs[1]["attention_mask"] = torch.zeros(1, 1, dtype=torch.bool).expand(128, 128)
    packed.input_data["input_ids"] = packed.input_data["input_ids"].int().t().contiguous().t()
    path = packed.save(tmp_path)
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        rewrite(path, lambda _, data: data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:3"), compression)
        result = collect(tmp_path)
        assert not errors(result) and result.metrics["mask_wrong_cells"] == 0
        assert result.facts.details[0].inputs[0].device == "cuda:3"


def test_a_dump_from_a_big_endian_machine_gives_the_same_result(tmp_path):
    packed = Packed(FORK).with_loss_inputs()
    batch = packed.mbs[0]
    batch["logprobs"][40] = 0.75
    batch["attention_mask"][31, 22] = True
    batch["attention_mask"] = torch.where(batch["attention_mask"], 0.0, -torch.inf).bfloat16()
    packed.save(tmp_path / "little")
    tensors = [
        value for part in (packed.input_data, batch) for value in part.values() if torch.is_tensor(value)
    ]
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        cells = tensor.view(torch.uint8).view(-1, tensor.element_size())
        cells.copy_(cells.flip(1))
    path = packed.save(tmp_path / "big")
    rewrite(path, lambda name, data: b"big" if name.endswith("/byteorder") else data)
    assert torch.load(path)["output_mbs"][0]["logprobs"][40] == 0.75, "torch reads it as big-endian too"
    big = collect(tmp_path / "big")
    assert big == collect(tmp_path / "little")
    assert set(faults(big)) == {"leak", "value"} and big.metrics["ideal_packed_tokens"] == 45


def test_a_dump_that_appears_after_the_inputs_were_hashed_is_left_out(tmp_path):
    options = COLLECTOR.options(path=(".",))
    Packed(FORK).save(tmp_path, call=1)
    job = Job(tmp_path, COLLECTOR.inputs(options, tmp_path))
    Packed(FORK).save(tmp_path, call=2)
    assert COLLECTOR.collect(options, job).facts.dump_count == 1


def test_a_hostile_pickle_runs_nothing_and_shows_as_a_placeholder(tmp_path):
    marker = tmp_path / "ran"
    payloads = [Hostile(os.mkdir, str(marker)), Hostile(exec, f"open({str(marker)!r}, 'w').close()")]
    packed = Packed(FORK)
    packed.input_data["extra"], packed.roots[0].extra = payloads[1], payloads
    packed.save(tmp_path / "dumps")
    result = collect(tmp_path / "dumps")
    assert not errors(result)
    assert result.facts.details[0].inputs[-1].type.endswith(".exec")
    assert not marker.exists()
    pickle.loads(pickle.dumps(payloads[0]))
    assert marker.exists(), "the payload is live under the ordinary reader"


def test_neither_torch_nor_a_module_that_the_file_names_is_imported(tmp_path):
    Packed(FORK).save(tmp_path)
    script = (
        "import sys, pathlib; from tests.tree.running import collect\n"
        "assert collect(pathlib.Path(sys.argv[1])).metrics['mask_wrong_cells'] == 0\n"
        "assert not {'torch', 'tests.tree.packing'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_reads_as_the_standard_reader_has_it(protocol):
    shared = [1.5, None, True, "é" * 300]
    numbers = [0, 255, 256, 65_536, -1, 1 << 70, *range(3000)]
    value = {
        "a": shared,
        2: (shared, (), (1,), (1, 2, 3, 4)),
        "n": numbers,
        "o": collections.OrderedDict(x=1),
    }
    value["lists"] = [[number] for number in range(400)] * 2
    assert unpickle(pickle.dumps(value, protocol), "file", Limits()) == value
    assert isinstance(unpickle(pickle.dumps(np.arange(3), protocol), "file", Limits()), Placeholder)


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04}r\xff\xff\xff\xff.",
        b"\x80\x04})" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\x04})" + b"2\x86" * 200 + b"Ns.",
    ],
    ids=["huge memo index", "deep tuple as key", "exponential tuple as key"],
)
def test_pickles_that_crash_or_hang_the_standard_reader_are_harmless(data):
    assert isinstance(unpickle(data, "file", Limits()), dict)


def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    resource = pytest.importorskip("resource")
    size = 1 << 19
    huge = Packed(FORK)
    huge.mbs[0] = {
        "input_ids": torch.zeros(1, 1, dtype=torch.long).expand(1, size),
        "attention_mask": torch.zeros(1, 1, dtype=torch.bool).expand(size, size),
    }
    huge.save(tmp_path, call=1)
    for call, bomb in ((2, b"\x80\x02" + b"}" * 30 * MIB), (3, b"N" * 100 * MIB)):
        path = Packed(FORK).save(tmp_path, call)
        rewrite(path, lambda name, data, bomb=bomb: bomb if ".pkl" in name else data, zipfile.ZIP_DEFLATED)
    Packed(FORK).save(tmp_path, call=4)
    script = (
        "import sys, pathlib; from tests.tree.running import collect, errors\n"
        "print(*(finding.message for finding in errors(collect(pathlib.Path(sys.argv[1])))), sep='\\n')"
    )
    lines = subprocess.run(
        [sys.executable, "-c", script, tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (600 * MIB,) * 2),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout.splitlines()
    for line, limit in zip(lines, ["expanded_bytes", "loaded_bytes", "expansion_ratio"], strict=True):
        assert f"exceeds the limit {limit}" in line


def test_limits_are_the_jobs(tmp_path):
    Packed(FORK).save(tmp_path)
    with pytest.raises(LimitError, match="items"):
        collect(tmp_path, Limits(items=2))


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
    "text": (lambda path: path.write_bytes(b"hello"), "not a file from `torch.save`"),
    "legacy": (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "legacy"),
    "checkpoint": (lambda path: torch.save({"weight": torch.ones(2)}, path), "not a tree-packing dump"),
    "no storage": (lambda path: rewrite(path, lambda n, data: None if n.endswith("/4") else data), "missing"),
    "missing": (lambda path: path.unlink(), "cannot be read"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_dump_is_a_finding_among_others_and_an_error_alone(tmp_path, kind):
    folder = tmp_path / "dumps of été"
    damage, words = DAMAGE[kind]
    damage(Packed(FORK).save(folder, call=2))
    with pytest.raises(InputError, match=f"^dumps of été/call2_rank0.pt: .*{words}"):
        collect(tmp_path, path=folder.name)
    Packed(FORK).save(folder, call=1)
    result = collect(tmp_path, path=folder.name)
    assert [(finding.code, finding.subject) for finding in errors(result)] == [
        ("tree.unreadable", "call 2 rank 0")
    ]
    assert result.metrics["dumps"] == 1


@pytest.mark.parametrize("content", [b"", b"\x80\x04]\x94(", pickle.dumps([1]), pickle.dumps([])])
def test_a_damaged_trie_file_is_an_error_and_the_tensors_are_still_reported(tmp_path, content):
    trie_file(Packed(FORK).save(tmp_path)).write_bytes(content)
    result = collect(tmp_path)
    (finding,) = errors(result)
    assert finding.code == "tree.unreadable" and "call1_rank0_trie.pkl" in finding.message
    assert result.metrics["packed_tokens"] == 45


def test_a_byte_that_changed_on_disk_is_told_from_a_fault_of_the_packer(tmp_path):
    packed = Packed(FORK)
    path = packed.save(tmp_path)
    data = bytearray(path.read_bytes())
    data[data.index(packed.mbs[0]["attention_mask"].numpy().tobytes()) + 31 * 128 + 22] = 1
    path.write_bytes(data)
    mismatch, damage = errors(collect(tmp_path))
    assert mismatch.code == "tree.mask_mismatch" and "checksum" in damage.message


def test_call_and_rank_choose_the_inputs_and_a_wrong_choice_lists_what_there_is(tmp_path):
    for call, rank in ((1, 0), (10, 0), (2, 0), (2, 1)):
        Packed(FORK).save(tmp_path, call, rank)
    chosen = COLLECTOR.inputs(COLLECTOR.options(path=(".",), call=2, rank=1), tmp_path)
    assert [path.name for path in chosen] == ["call2_rank1.pt", "call2_rank1_trie.pkl"]
    assert [row.call for row in collect(tmp_path, rank=0).facts.dumps] == [1, 2, 10]
    with pytest.raises(InputError, match="no dump is of call 3; there are call 1 rank 0, call 2 rank 0"):
        collect(tmp_path, call=3)


def test_the_same_call_and_rank_in_two_folders_stay_apart(tmp_path):
    for folder in ("a", "b"):
        Packed(FORK).save(tmp_path / folder)
    result = collect(tmp_path, path="*/*.pt")
    assert [row.name for row in result.facts.dumps] == ["a/call1_rank0.pt", "b/call1_rank0.pt"]
    assert result.metrics["rank_imbalance"] is None


def test_dumps_are_recognised_by_content_and_checkpoints_are_not(tmp_path):
    renamed = Packed(FORK).save(tmp_path).rename(tmp_path / "batch.bin")
    torch.save({"weight": torch.ones(2)}, tmp_path / "model.pt")
    assert COLLECTOR.recognise(renamed) and COLLECTOR.recognise(tmp_path / "call1_rank0_trie.pkl")
    assert not COLLECTOR.recognise(tmp_path / "model.pt")
