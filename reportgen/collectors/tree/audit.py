"""Reads one dump and runs every check on it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from reportgen.collector import Job
from reportgen.collectors.tree import sharing
from reportgen.collectors.tree.archive import open_archive
from reportgen.collectors.tree.batches import BatchAudit, BatchCheck, MaskState
from reportgen.collectors.tree.dump import INPUT, Dump, Fingerprint, read_dump, read_roots
from reportgen.collectors.tree.facts import DumpRow, Entry, Fault, Ids, Repacking, Split, Unchecked
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sources import Source
from reportgen.collectors.tree.totals import dump_totals
from reportgen.collectors.tree.trie import InvalidTrie, Trie, ids_of, read_trie
from reportgen.collectors.tree.values import ValueCheck
from reportgen.core.text import and_more, code
from reportgen.errors import InputError

MAX_KEYS = 24
_WHY_NO_MASK: dict[MaskState, str] = {
    "unreadable": "the mask is of a type that cannot be read",
    "partial": "only the blocks of the BlockMask were compared, because its `mask_mod` is code",
}


@dataclass(frozen=True)
class Audit:
    """What is kept of every dump."""

    source: Source
    row: DumpRow
    faults: tuple[Fault, ...]
    has_unread_mask: bool
    """A mask was dumped, but not all of it could be read."""
    capacity: int
    block_size: int
    longest_sequence: int
    repackings: tuple[Repacking, ...]
    saved_by_sharers: Counter[int]
    """Tokens saved, by how many sequences share them."""
    displaced_rows: Ids
    damage: str
    """What is wrong with the files, if they could be read in part."""
    invalid_trie: str
    checked_keys: tuple[str, ...]
    fingerprint: dict[str, bytes]
    row_hashes: tuple[tuple[int, int], ...]
    """The length and checksum of each sequence."""

    @property
    def batch(self) -> bytes:
        """Equal for dumps with the same input tokens."""
        return self.fingerprint[INPUT]


@dataclass(frozen=True)
class Evidence:
    """What is kept only of the dumps that are drawn."""

    inputs: tuple[Entry, ...]
    input_count: int
    lengths: tuple[int, int, int]
    batches: tuple[BatchAudit, ...]
    splits: tuple[Split, ...]


def audit_dump(source: Source, options: TreeOptions, job: Job) -> tuple[Audit, Evidence, list[bytes]]:
    """Also returns the input's rows, from which the sharing between ranks is found."""
    fingerprint = Fingerprint()
    with open_archive(source.tensors, job.name(source.tensors), job.limits) as archive:
        dump = read_dump(archive)
        tries, damage, invalid_trie = _tries(source, dump, job)
        check = BatchCheck(archive, dump, options, fingerprint)
        batches = [
            check.run(tree, None if tries is None else tries[tree]) for tree in range(len(dump.batches))
        ]
        values = ValueCheck(archive, dump, fingerprint, options.show_tokens)
        values.run(None if tries is None else [batch.rows for batch in batches])
        batches = [
            replace(batch, faults=(*batch.faults, *values.faults[at])) for at, batch in enumerate(batches)
        ]
        faults = [fault for batch in batches for fault in batch.faults]
        faults += [] if tries is None else check.tokens.dropped()
        if faults and not archive.checksums_hold():
            damage = (
                f"{archive.name}: the values fail the zip's checksum, so they changed after it was written"
            )
    rows = sharing.sortable_rows(dump.sequences)
    fingerprint.add(INPUT, dump.sequences.lengths, *rows)
    prefixes = sharing.Prefixes.of(rows)
    lengths = np.sort(dump.sequences.lengths).tolist() or [0]
    capacity = max((batch.size for batch in batches), default=0)
    replayable = capacity >= max(lengths[-1], 1) and len(lengths) <= sharing.MAX_REPLAYED_SEQUENCES
    totals = dump_totals(dump, batches, prefixes, None if tries is None else check.tokens.wrong_positions)
    if tries is None:
        reason = "its trie cannot be used" if damage or invalid_trie else "there is no trie file"
        unchecked = tuple(Unchecked(name, reason) for name in ("mask", "positions", "tokens", "values"))
    else:
        unchecked = _unchecked(dump, batches, sorted(values.unchecked_keys))
    audit = Audit(
        source,
        DumpRow(
            source.name, source.call, source.rank, totals, bool(faults or damage or invalid_trie), unchecked
        ),
        tuple(faults),
        has_unread_mask=any(batch.mask_state in _WHY_NO_MASK for batch in batches),
        capacity=capacity,
        block_size=dump.block_size,
        longest_sequence=lengths[-1],
        repackings=_repackings(prefixes, capacity, dump.block_size, options) if replayable else (),
        saved_by_sharers=_saved_by_sharers(tries or ()),
        displaced_rows=ids_of(np.flatnonzero(dump.sequences.displaced)),
        damage=damage,
        invalid_trie=invalid_trie,
        checked_keys=tuple(sorted(values.checked_keys)[:MAX_KEYS]),
        fingerprint=fingerprint.parts,
        row_hashes=tuple((len(row), crc32(row)) for row in rows),
    )
    splits = sharing.find_splits(prefixes, check.tokens.tree_of) if replayable and totals.lost_tokens else []
    spread = lengths[0], lengths[(len(lengths) - 1) // 2], lengths[-1]
    return audit, Evidence(dump.inputs, dump.input_count, spread, tuple(batches), tuple(splits)), rows


def _tries(source: Source, dump: Dump, job: Job) -> tuple[list[Trie] | None, str, str]:
    """Returns the tries or None, the reason if their file is unreadable, and the reason if they are invalid."""
    roots = [batch.root for batch in dump.batches]
    if source.tries.exists():
        try:
            roots = read_roots(source.tries, job.name(source.tries), job.limits, len(dump.batches))
        except InputError as error:
            return None, str(error), ""
    elif any(root is None for root in roots):
        return None, "", ""
    tries: list[Trie] = []
    node_count = 0
    for root, batch in zip(roots, dump.batches, strict=True):
        try:
            tries.append(read_trie(root, batch.size, len(dump.sequences)))
        except InvalidTrie as error:
            return None, "", f"in tree {len(tries)}, {error}"
        node_count += len(tries[-1])
        job.limits.check("items", node_count, f"{job.name(source.tries)}: the number of its nodes")
    return tries, "", ""


def _unchecked(dump: Dump, batches: Sequence[BatchAudit], keys: Sequence[str]) -> tuple[Unchecked, ...]:
    unchecked = []
    states = {batch.mask_state for batch in batches}
    if reasons := [why for state, why in _WHY_NO_MASK.items() if state in states]:
        unchecked.append(Unchecked("mask", reasons[0]))
    elif "absent" in states:
        unchecked.append(
            Unchecked("mask", "some masks were not dumped" if "whole" in states else "no mask was dumped")
        )
    if not all(batch.position_ids or batch.replacing_positions for batch in dump.batches):
        unchecked.append(Unchecked("positions", "position ids were not dumped"))
    if keys:
        names = and_more([code(key) for key in keys], 4)
        unchecked.append(Unchecked("values", f"the micro-batches have no readable tensor for {names}"))
    return tuple(unchecked)


def _repackings(
    prefixes: sharing.Prefixes, capacity: int, block_size: int, options: TreeOptions
) -> tuple[Repacking, ...]:
    tried = sharing.capacities_to_try(capacity, block_size, options.capacities)
    possible = sorted(each for each in tried if each >= prefixes.lengths.max(initial=0))
    return *sharing.repack(prefixes, possible), *sharing.repack(prefixes, [capacity], sorted_rows=True)


def _saved_by_sharers(tries: Iterable[Trie]) -> Counter[int]:
    saved: Counter[int] = Counter()
    for trie in tries:
        for node in trie:
            if (sharers := len(node.sequence_ids)) > 1:
                saved[sharers] += node.size * (sharers - 1)
    return saved
