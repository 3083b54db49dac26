"""Reads one dump and runs every check on it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.collector import Job
from reportgen.collectors.tree import sharing
from reportgen.collectors.tree.dump import Dump, PackedBatch, read_dump, read_roots
from reportgen.collectors.tree.facts import (
    Blocks,
    DumpRow,
    Entry,
    Fault,
    Ids,
    Repacking,
    Split,
    Totals,
    Unchecked,
)
from reportgen.collectors.tree.masks import DumpedMask, MaskSummary, check_mask, implied_mask, survey_mask
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sources import Source
from reportgen.collectors.tree.tensors import Archive, open_archive
from reportgen.collectors.tree.tokens import TokenCheck, check_positions
from reportgen.collectors.tree.trie import InvalidTrie, Layout, Trie, ids_of, read_trie
from reportgen.errors import InputError


@dataclass(frozen=True)
class BatchAudit:
    size: int
    entries: tuple[Entry, ...]
    tokens: int | None
    trie: Trie | None = None
    mask: MaskSummary | None = None
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Audit:
    """What is kept of every dump."""

    source: Source
    row: DumpRow
    faults: tuple[Fault, ...]
    capacity: int
    longest_sequence: int
    repackings: tuple[Repacking, ...]
    saved_by_sharers: Counter[int]
    """Tokens saved, by how many sequences share them."""
    displaced_rows: Ids
    damage: str
    """What is wrong with the files, if they could be read in part."""
    invalid_trie: str


@dataclass(frozen=True)
class Evidence:
    """What is kept only of the dumps that are drawn."""

    inputs: tuple[Entry, ...]
    input_count: int
    lengths: tuple[int, int, int]
    batches: tuple[BatchAudit, ...]
    splits: tuple[Split, ...]


def audit_dump(source: Source, options: TreeOptions, job: Job) -> tuple[Audit, Evidence]:
    with open_archive(source.tensors, job.name(source.tensors), job.limits) as archive:
        dump = read_dump(archive)
        tries, damage, invalid_trie = _tries(source, dump, job)
        tokens = TokenCheck(
            dump.sequences,
            lambda row: archive.read(dump.input_ids.narrow(0, row, row + 1))[0],
            options.show_tokens,
        )
        batches = [
            _survey_batch(archive, batch, options)
            if tries is None
            else _check_batch(archive, batch, Layout(tries[tree], batch.size), tree, tokens, options)
            for tree, batch in enumerate(dump.batches)
        ]
        faults = [fault for batch in batches for fault in batch.faults]
        faults += [] if tries is None else tokens.dropped()
        if faults and not archive.checksums_hold():
            damage = (
                f"{archive.name}: the values fail the zip's checksum, so they changed after it was written"
            )
    prefixes = sharing.Prefixes(dump.sequences)
    lengths = np.sort(dump.sequences.lengths).tolist() or [0]
    capacity = max((batch.size for batch in batches), default=0)
    replayable = capacity >= max(lengths[-1], 1) and len(lengths) <= sharing.MAX_REPLAYED_SEQUENCES
    totals = _totals(dump, batches, prefixes, None if tries is None else tokens.wrong_positions)
    unchecked = _unchecked(dump, tries is not None, "its trie is unusable" if damage or invalid_trie else "")
    audit = Audit(
        source,
        DumpRow(
            source.name, source.call, source.rank, totals, bool(faults or damage or invalid_trie), unchecked
        ),
        tuple(faults),
        capacity,
        longest_sequence=lengths[-1],
        repackings=_repackings(prefixes, capacity, lengths[-1], options) if replayable else (),
        saved_by_sharers=_saved_by_sharers(tries or ()),
        displaced_rows=ids_of(np.flatnonzero(dump.sequences.displaced)),
        damage=damage,
        invalid_trie=invalid_trie,
    )
    splits = sharing.find_splits(prefixes, tokens.tree_of) if replayable and totals.lost_tokens else []
    spread = lengths[0], lengths[(len(lengths) - 1) // 2], lengths[-1]
    return audit, Evidence(dump.inputs, dump.input_count, spread, tuple(batches), tuple(splits))


def _tries(source: Source, dump: Dump, job: Job) -> tuple[list[Trie] | None, str, str]:
    """The tries, or None; then why their file is unreadable, and why they are invalid."""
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


def _check_batch(
    archive: Archive, batch: PackedBatch, layout: Layout, tree: int, tokens: TokenCheck, options: TreeOptions
) -> BatchAudit:
    if batch.mask:
        mask = check_mask(DumpedMask(archive, batch.mask), layout, tree, options.mask_granularity)
    else:
        mask = implied_mask(layout, options.mask_granularity)
    faults = list(mask.faults)
    if batch.position_ids:
        faults += check_positions(archive.read(batch.position_ids).astype(np.int64), layout, tree)
    faults += tokens.check_tree(layout, archive.read(batch.input_ids).astype(np.int64), tree)
    packed_tokens = sum(node.size for node in layout.trie)
    return BatchAudit(batch.size, batch.entries, packed_tokens, layout.trie, mask, tuple(faults))


def _survey_batch(archive: Archive, batch: PackedBatch, options: TreeOptions) -> BatchAudit:
    if batch.mask is None:
        return BatchAudit(batch.size, batch.entries, None)
    mask, tokens = survey_mask(DumpedMask(archive, batch.mask), options.mask_granularity)
    return BatchAudit(batch.size, batch.entries, tokens, mask=mask)


def _unchecked(dump: Dump, has_tries: bool, why_not: str) -> tuple[Unchecked, ...]:
    if not has_tries:
        reason = why_not or "there is no trie file"
        return Unchecked("mask", reason), Unchecked("positions", reason), Unchecked("tokens", reason)
    unchecked = []
    if not all(batch.mask for batch in dump.batches):
        some = any(batch.mask for batch in dump.batches)
        unchecked.append(
            Unchecked("mask", "some masks were not dumped" if some else "no dense mask was dumped")
        )
    if not all(batch.position_ids for batch in dump.batches):
        unchecked.append(Unchecked("positions", "position ids were not dumped"))
    return tuple(unchecked)


def sum_if_known(values: Iterable[int | None]) -> int | None:
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def sum_of_blocks(blocks: Sequence[Blocks | None]) -> Blocks | None:
    known = [each for each in blocks if each]
    if len(known) < len(blocks):
        return None
    return Blocks(sum(b.empty for b in known), sum(b.partial for b in known), sum(b.full for b in known))


def _totals(
    dump: Dump, batches: Sequence[BatchAudit], prefixes: sharing.Prefixes, wrong_tokens: int | None
) -> Totals:
    packed_tokens = sum_if_known(batch.tokens for batch in batches)
    has_tries = wrong_tokens is not None
    faults = [fault for batch in batches for fault in batch.faults]
    return Totals(
        micro_batches=len(batches),
        sequences=len(dump.sequences),
        input_tokens=len(dump.sequences.tokens),
        ideal_packed_tokens=prefixes.distinct_tokens,
        padded_tokens=sum(batch.size for batch in batches),
        trees=None if packed_tokens is None else sum(batch.tokens != 0 for batch in batches),
        nodes=sum_if_known(None if batch.trie is None else len(batch.trie) for batch in batches),
        packed_tokens=packed_tokens,
        dummy_tokens=None
        if packed_tokens is None
        else sum(batch.size for batch in batches if not batch.tokens),
        mask_true_cells=sum_if_known(batch.mask.true_cells if batch.mask else None for batch in batches),
        mask_wrong_cells=sum(fault.count for fault in faults if fault.crop)
        if has_tries and any(batch.mask for batch in dump.batches)
        else None,
        wrong_positions=sum(fault.count for fault in faults if fault.kind == "position")
        if has_tries and any(batch.position_ids for batch in dump.batches)
        else None,
        wrong_tokens=wrong_tokens,
        blocks=sum_of_blocks([batch.mask.blocks if batch.mask else None for batch in batches]),
    )


def _repackings(
    prefixes: sharing.Prefixes, capacity: int, longest: int, options: TreeOptions
) -> tuple[Repacking, ...]:
    tried = {capacity, *(options.capacities or sharing.capacities_around(capacity))}
    possible = sorted(each for each in tried if each >= longest)
    return *sharing.repack(prefixes, possible), *sharing.repack(prefixes, [capacity], sorted_rows=True)


def _saved_by_sharers(tries: Iterable[Trie]) -> Counter[int]:
    saved: Counter[int] = Counter()
    for trie in tries:
        for node in trie:
            if (sharers := len(node.sequence_ids)) > 1:
                saved[sharers] += node.size * (sharers - 1)
    return saved
