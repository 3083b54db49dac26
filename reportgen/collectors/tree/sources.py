"""Which files make up which dump."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reportgen.collectors.tree.options import TreeOptions
from reportgen.core.text import and_more, one_line
from reportgen.errors import InputError
from reportgen.files import display_name, find_files, resolve

_CALL_AND_RANK = re.compile(r"call([0-9]{1,15})_rank([0-9]{1,15})")
_TRIE_SUFFIX = "_trie.pkl"


@dataclass(frozen=True)
class Source:
    """The two files of a dump. Either may be missing."""

    name: str
    call: int | None
    rank: int | None
    tensors: Path

    @property
    def step(self) -> object:
        """Equal for the dumps that the ranks of one run wrote in the same call."""
        return self.tensors if self.call is None else (self.tensors.parent, self.call)

    @property
    def tries(self) -> Path:
        return self.tensors.with_name(self.tensors.stem + _TRIE_SUFFIX)


def find_sources(options: TreeOptions, base: Path) -> list[Source]:
    files = find_files(base, options.path, named_like_a_dump, "tree-packing dump (call{N}_rank{R}.pt)")
    sources = _named_apart([_source(path) for path in dict.fromkeys(map(_tensor_file, files))], base)
    chosen = [
        each for each in sources if options.call in (None, each.call) and options.rank in (None, each.rank)
    ]
    if not chosen:
        wanted = _label(options.call, options.rank)
        present = and_more([one_line(each.name, 60) for each in sources], 8)
        raise InputError(
            f"{display_name(files[0].parent, base)}: no dump is of {wanted}; there are {present}"
        )
    return chosen


def missing_dumps(sources: Sequence[Source]) -> dict[object, list[str]]:
    """By step, the ranks that it lacks, although another call has them or they leave a gap between the others."""
    runs: dict[Path, dict[int, set[int]]] = {}
    for source in sources:
        if source.call is not None and source.rank is not None:
            runs.setdefault(source.tensors.parent, {}).setdefault(source.call, set()).add(source.rank)
    missing: dict[object, list[str]] = {}
    for folder, calls in runs.items():
        ranks = set.union(*calls.values())
        # Dumping one rank of each tensor-parallel group, or a few ranks of many, is a choice.
        if step := math.gcd(*(rank - min(ranks) for rank in ranks)):
            evenly = range(min(ranks) % step, max(ranks) + 1, step)
            ranks.update(evenly if len(evenly) <= 2 * len(ranks) else ())
        for call, present in calls.items():
            missing[folder, call] = [_label(call, rank) for rank in sorted(ranks - present)]
    return missing


def input_files(options: TreeOptions, base: Path) -> list[Path]:
    files = [
        path for each in find_sources(options, base) for path in (each.tensors, each.tries) if path.exists()
    ]
    tokenizer = tokenizer_file(options, base)
    return [*files, tokenizer] if tokenizer else files


def tokenizer_file(options: TreeOptions, base: Path) -> Path | None:
    if options.tokenizer is None or not options.show_tokens:
        return None
    path = resolve(base, options.tokenizer)
    path = path / "tokenizer.json" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"{display_name(path, base)}: no such file; `tokenizer` names a local tokenizer.json"
        )
    return path


def recognise(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"PK"):
        return b"/data.pkl" in head and (
            b"input_data" in head or b"output_mbs" in head or named_like_a_dump(path)
        )
    return head.startswith(b"\x80") and b"TrieNode" in head and path.name.endswith(_TRIE_SUFFIX)


def named_like_a_dump(path: Path) -> bool:
    return bool(_CALL_AND_RANK.search(path.name)) and path.name.endswith((".pt", _TRIE_SUFFIX))


def _tensor_file(path: Path) -> Path:
    return (
        path.with_name(path.name.removesuffix(_TRIE_SUFFIX) + ".pt")
        if path.name.endswith(_TRIE_SUFFIX)
        else path
    )


def _label(call: int | None, rank: int | None) -> str:
    return " ".join(
        f"{word} {number}" for word, number in (("call", call), ("rank", rank)) if number is not None
    )


def _source(path: Path) -> Source:
    if found := _CALL_AND_RANK.search(path.name):
        call, rank = int(found[1]), int(found[2])
        return Source(_label(call, rank), call, rank, path)
    return Source(display_name(path, path.parent), None, None, path)


def _named_apart(sources: Sequence[Source], base: Path) -> list[Source]:
    """Dumps of the same call and rank from several folders are named by their paths."""
    uses = Counter(each.name for each in sources)
    return [
        replace(each, name=display_name(each.tensors, base)) if uses[each.name] > 1 else each
        for each in sources
    ]
