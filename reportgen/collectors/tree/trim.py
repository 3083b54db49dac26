"""Divides a fixed amount of detail among the trees of a dump, and reduces each trie to what is drawn of it."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.collectors.tree.archive import read_whole
from reportgen.collectors.tree.facts import DumpDetail, Node, SequencePath, TrieShape
from reportgen.collectors.tree.trie import ROOT, Integers, Trie, ids_of, rows_through
from reportgen.core.decoding import decode_text
from reportgen.core.text import one_line
from reportgen.errors import InputError

_MAX_FAULTS = 32
_MAX_OUTLINE = 256
_MAX_SPANS = 64

Decoder = Callable[[Sequence[int]], str]
_CHARACTERS_PER_TOKEN = 24


@dataclass(frozen=True)
class TokenDisplay:
    count: int
    """How many of each node's first tokens are kept."""
    decode: Decoder | None = None


@dataclass(frozen=True)
class Allowance:
    """How much of one dump is kept."""

    listed_batches: int
    drawn_trees: int
    nodes: int
    paths: int

    @classmethod
    def share(cls, dumps: int) -> "Allowance":
        """Up to four dumps share a fixed amount. A user who asks for more gets a longer page."""
        parts = min(dumps, 4)
        return cls(
            listed_batches=48 // parts, drawn_trees=16 // parts, nodes=360 // parts, paths=288 // parts
        )


EVERYTHING = Allowance(listed_batches=sys.maxsize, drawn_trees=sys.maxsize, nodes=sys.maxsize, paths=0)
"""For the terminal, which has no page to keep small and no sequences to choose."""


def trimmed(
    detail: DumpDetail, tries: Sequence[Trie] | None, allowance: Allowance, display: TokenDisplay
) -> DumpDetail:
    ranked = sorted(detail.micro_batches, key=lambda batch: (not batch.faults, batch.tokens == 0))
    drawn = [batch.index for batch in ranked if batch.tokens or batch.faults][: allowance.drawn_trees]
    drawn_tries = [tries[index] if tries else () for index in drawn]
    nodes = _fair_share(list(map(len, drawn_tries)), allowance.nodes)
    sequences = [sum(len(node.sequence_ids) for node in trie if not node.level) for trie in drawn_tries]
    paths = allowance.paths and _fair_share(sequences, allowance.paths)
    listed = []
    for batch in sorted(ranked[: allowance.listed_batches], key=lambda batch: batch.index):
        is_drawn = batch.index in drawn
        if tries:
            places = [fault.position for fault in batch.faults if fault.position is not None]
            places += [
                fault.column for fault in batch.faults if fault.kind == "leak" and fault.column is not None
            ]
            room = (nodes, paths) if is_drawn else (0, 0)
            batch = replace(batch, trie=trie_shape(tries[batch.index], display, *room, places))
        listed.append(
            replace(batch, faults=batch.faults[:_MAX_FAULTS])
            if is_drawn
            else replace(batch, mask=None, faults=())
        )
    return replace(detail, micro_batches=tuple(listed))


def _fair_share(demands: Sequence[int], supply: int) -> int:
    """The highest cap on each demand that keeps their sum within the supply."""
    for served, demand in enumerate(sorted(demands)):
        if demand * (len(demands) - served) > supply:
            return max(supply // (len(demands) - served), 1)
        supply -= demand
    return max([1, *demands])


def trie_shape(
    trie: Trie, display: TokenDisplay, max_nodes: int, max_paths: int, faulty_positions: Collection[int] = ()
) -> TrieShape:
    """Keeps the nodes with faults, then those that stand for the most input tokens."""
    faulty = {
        at for at, node in enumerate(trie) if any(node.start <= p < node.stop for p in faulty_positions)
    }
    weights = [node.size * len(node.sequence_ids) for node in trie]
    kept = sorted(range(len(trie)), key=lambda at: (at not in faulty, -weights[at]))[:max_nodes]
    last_nodes, ids = _lanes(trie)
    nodes = []
    for at in sorted(kept):
        node = trie[at]
        tokens = tuple(node.tokens[: display.count].tolist())
        nodes.append(
            Node(
                node.start,
                node.size,
                node.depth,
                node.level,
                lane=int(np.searchsorted(last_nodes, at)),
                sequences=ids_of(node.sequence_ids),
                tokens=tokens,
                text=display.decode(tokens) if display.decode else "",
                faulty=at in faulty,
            )
        )
    lengths = np.array([trie[at].depth + trie[at].size for at in last_nodes], np.int64)
    shares = np.array_split(lengths, min(len(lengths), _MAX_OUTLINE)) if trie else []
    lanes = _chosen_lanes(len(ids), max_paths, [node.lane for node in nodes if node.faulty])
    paths = [SequencePath(int(ids[at]), at, int(lengths[at]), _spans(trie, last_nodes[at])) for at in lanes]
    return TrieShape(
        sequences=ids_of(ids),
        node_count=len(trie),
        levels=max((node.level + 1 for node in trie), default=0),
        input_tokens=sum(weights),
        packed_tokens=sum(node.size for node in trie),
        nodes=tuple(nodes),
        paths=tuple(path for path in paths if len(path.spans) <= _MAX_SPANS),
        outline=tuple(int(share.max()) for share in shares) if nodes else (),
    )


def _lanes(trie: Trie) -> tuple[Integers, Integers]:
    """By lane, each sequence's last node and its id. Pre-order keeps a node's sequences together."""
    ids = rows_through(node for node in trie if node.parent == ROOT)
    last_nodes = np.zeros(len(ids), np.int64)
    for at, node in enumerate(trie):
        places = np.searchsorted(ids, node.sequence_ids).clip(max=len(ids) - 1)
        last_nodes[places[ids[places] == node.sequence_ids]] = at
    order = np.argsort(last_nodes, kind="stable")
    return last_nodes[order], ids[order]


def _chosen_lanes(count: int, limit: int, faulty: list[int]) -> list[int]:
    spread = np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()
    return sorted({*spread, *(lane for lane in faulty if lane < count)})


def _spans(trie: Trie, last: int) -> tuple[tuple[int, int], ...]:
    spans: list[tuple[int, int]] = []
    while last != ROOT:
        node = trie[last]
        adjoins = spans and spans[-1][0] == node.stop
        spans.append((node.start, spans.pop()[1] if adjoins else node.stop))
        last = node.parent
    return tuple(reversed(spans))


def load_decoder(path: Path, job: Job) -> Decoder:
    name = job.name(path)
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InputError(
            f"{name}: reading a tokenizer needs a library; run `pip install tokenizers`"
        ) from None
    content = read_whole(path, name, job.limits)
    try:
        tokenizer = Tokenizer.from_str(decode_text(content, "strict"))
    except Exception as error:  # The library has no narrower class.
        raise InputError(
            f"{name}: this is not a tokenizer.json ({one_line(str(error), 160)}); use the one beside the "
            "model"
        ) from None

    def known(token: int) -> bool:
        return 0 <= token < 1 << 32 and tokenizer.id_to_token(token) is not None

    def decode(tokens: Sequence[int]) -> str:
        # The library drops unknown ids silently, which would hide a tokenizer that is not the model's.
        pieces = [
            tokenizer.decode(list(run), skip_special_tokens=False)
            if is_known
            else "".join(f"⟨{t}⟩" for t in run)
            for is_known, run in groupby(tokens, known)
        ]
        return one_line("".join(pieces), _CHARACTERS_PER_TOKEN * max(len(tokens), 1))

    return decode
