"""Reads one dump and runs every check on it."""

from collections import Counter
from collections.abc import Sequence
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.collectors.tree import sharing
from reportgen.collectors.tree.archive import open_archive
from reportgen.collectors.tree.dump import INPUT, Dump, Fingerprint, read_roots
from reportgen.collectors.tree.facts import (
    CHECK_NAMES,
    Blocks,
    DumpDetail,
    DumpRow,
    FaultKind,
    MicroBatch,
    Repacking,
    ReplicaDifference,
    Totals,
    Unchecked,
    sum_if_known,
)
from reportgen.collectors.tree.masks.check import MaskCheck
from reportgen.collectors.tree.masks.stored import MaskReader
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.sources import Source
from reportgen.collectors.tree.tokens import TokenCheck, check_positions
from reportgen.collectors.tree.trie import InvalidTrie, Layout, Trie, ids_of, read_trie, rows_through
from reportgen.collectors.tree.values import TreeRows, ValueCheck
from reportgen.core.text import and_more, code
from reportgen.errors import InputError

MAX_KEYS = 24
_MAX_SPLITS = 8
_CHANGED = "the values fail the zip's checksum, so they changed after it was written"
_WHY_UNREAD = {
    "unreadable": "the mask is of a type that cannot be read",
    "partial": "only the blocks of the BlockMask were compared, because its `mask_mod` is code",
}


class Audit:
    """What is kept of a dump. `rows` are let go once its call has them, and `detail` and `tries` unless it is drawn."""

    def __init__(self, source: Source, options: TreeOptions, job: Job) -> None:
        self.source, self.fingerprint = source, Fingerprint()
        self.damage = ""
        """What is wrong with the files, if they could be read in part."""
        self.invalid_trie = ""
        self.difference: ReplicaDifference | None = None
        self._mask_states: set[str] = set()
        self._true_cells: list[int | None] = []
        with open_archive(source.tensors, job.name(source.tensors), job.limits) as archive:
            dump = Dump(archive)
            self.tries = tries = self._read_tries(dump, job)
            tokens = TokenCheck(dump, options.show_tokens)
            batches = [
                self._check(dump, tree, tokens, options.mask_granularity) for tree in range(len(dump.batches))
            ]
            values = ValueCheck(dump, self.fingerprint, options.show_tokens)
            shifted = [any(fault.kind == "left_padding" for fault in batch.faults) for batch in batches]
            values.run(list(map(TreeRows, map(rows_through, tries or ()), shifted)))
            batches = [
                replace(batch, faults=(*batch.faults, *values.faults[batch.index])) for batch in batches
            ]
            self.faults = [fault for batch in batches for fault in batch.faults]
            self.faults += [] if tries is None else tokens.dropped()
            if self.faults and not archive.checksums_hold():
                self.damage = f"{archive.name}: {_CHANGED}"
        self.checked_keys = sorted(values.checked_keys)[:MAX_KEYS]
        self.has_unread_mask = not self._mask_states.isdisjoint(_WHY_UNREAD)
        """A mask was dumped, but not all of it could be read."""
        self.displaced_rows = ids_of(np.flatnonzero(dump.sequences.displaced))

        self.rows = dump.sequences.sortable_rows()
        self.row_hashes = [(len(row), crc32(row)) for row in self.rows]
        self.fingerprint.add(INPUT, dump.sequences.lengths, *self.rows)
        self.batch = self.fingerprint[INPUT]
        """Equal for dumps with the same input tokens."""
        prefixes = sharing.Prefixes.of(self.rows)
        self.totals = self._totals(dump, batches, prefixes.distinct_tokens, tokens.wrong_positions)
        faulty, unchecked = bool(self.faults or self.problem), self._unchecked(dump, values.unchecked_keys)
        self.row = DumpRow(source.name, source.call, source.rank, self.totals, faulty, unchecked)
        self.saved_by_sharers: Counter[int] = Counter()
        """Tokens saved, by how many sequences share them."""
        for node in (node for trie in tries or () for node in trie if len(node.sequence_ids) > 1):
            self.saved_by_sharers[len(node.sequence_ids)] += node.size * (len(node.sequence_ids) - 1)

        lengths = np.sort(dump.sequences.lengths).tolist() or [0]
        self.capacity, self.block_size, self.longest_sequence = dump.capacity, dump.block_size, lengths[-1]
        self.repackings: list[Repacking] = []
        splits = []
        if self.capacity >= max(self.longest_sequence, 1) and len(lengths) <= sharing.MAX_REPLAYED_SEQUENCES:
            tried = sharing.capacities_to_try(self.capacity, self.block_size, options.capacities)
            self.repackings += sharing.repack(
                prefixes, [each for each in tried if each >= self.longest_sequence]
            )
            self.repackings += sharing.repack(prefixes, [self.capacity], sorted_rows=True)
            splits = sharing.find_splits(prefixes, tokens.tree_of) if self.totals.lost_tokens else []
        spread = lengths[0], lengths[(len(lengths) - 1) // 2], lengths[-1]
        self.detail: DumpDetail | None = DumpDetail(
            self.row, dump.inputs, dump.input_count, spread, tuple(batches), tuple(splits[:_MAX_SPLITS])
        )

    @property
    def problem(self) -> str:
        return self.damage or self.invalid_trie

    @property
    def priority(self) -> tuple[bool, int]:
        """Sorts faulty dumps first, in the order of their findings, then those that waste the most tokens."""
        wasted = self.totals.padded_tokens - self.totals.ideal_packed_tokens
        return (False, 0) if self.row.faulty else (True, -wasted)

    def _read_tries(self, dump: Dump, job: Job) -> list[Trie] | None:
        roots, name = [batch.root for batch in dump.batches], job.name(self.source.tries)
        if self.source.tries.exists():
            try:
                roots = read_roots(self.source.tries, name, job.limits, len(roots))
            except InputError as error:
                self.damage = str(error)
        if self.damage or any(root is None for root in roots):
            return None
        tries: list[Trie] = []
        node_count = 0
        for root, batch in zip(roots, dump.batches, strict=True):
            try:
                tries.append(read_trie(root, batch.size, len(dump.sequences)))
            except InvalidTrie as error:
                self.invalid_trie = f"in tree {len(tries)}, {error}"
                return None
            node_count += len(tries[-1])
            job.limits.check("items", node_count, f"{name}: the number of its nodes")
        return tries

    def _check(self, dump: Dump, tree: int, tokens: TokenCheck, granularity: int) -> MicroBatch:
        """The mask, position ids and tokens of one micro-batch."""
        batch, archive = dump.batches[tree], dump.archive
        layout = None if self.tries is None else Layout(self.tries[tree], batch.size)
        mask, state = None, "absent"
        if batch.mask is not None:
            mask = MaskReader(archive, batch.size, f"the mask of output_mbs[{tree}]").open(batch.mask, layout)
            state = "unreadable" if mask is None else "whole" if mask.complete else "partial"
        self._mask_states.add(state)
        checked = MaskCheck(mask, layout, granularity, tree) if mask or layout else None
        self._true_cells.append(checked.true_cells if checked else None)
        faults = checked.faults if checked else []
        if layout and state == "whole" and dump.has_all_masks:
            # The tries are compared too, so the faults say all that is left about a mask.
            self.fingerprint.add("the masks", repr(faults).encode())
        positions = None
        if batch.position_ids:
            self.fingerprint.add(
                "`position_ids`", positions := archive.read(batch.position_ids).astype(np.int64)
            )
        faults += check_positions(batch, positions, layout, tree)
        self.fingerprint.add(
            "the packed `input_ids`", packed := archive.read(batch.input_ids).astype(np.int64)
        )
        if layout:
            faults += tokens.check_tree(layout, packed, tree)
            self.fingerprint.add("the tries", layout.depth, *(node.sequence_ids for node in layout.trie))
        found = MicroBatch(tree, batch.size, None, batch.entries, faults=tuple(faults))
        return (
            replace(found, tokens=checked.tokens, blocks=checked.blocks, mask=checked.picture)
            if checked
            else found
        )

    def _totals(
        self, dump: Dump, batches: Sequence[MicroBatch], ideal_tokens: int, wrong_tokens: int
    ) -> Totals:
        def wrong(*kinds: FaultKind, checked: bool) -> int | None:
            count = sum(fault.count for fault in self.faults if fault.kind in kinds)
            return count if count or checked else None

        packed_tokens = sum_if_known(batch.tokens for batch in batches)
        dummies = None if packed_tokens is None else [batch.size for batch in batches if not batch.tokens]
        has_tries, has_masks = self.tries is not None, "whole" in self._mask_states
        has_positions = any(batch.position_ids for batch in dump.batches)
        return Totals(
            micro_batches=len(batches),
            sequences=len(dump.sequences),
            input_tokens=len(dump.sequences.tokens),
            ideal_packed_tokens=ideal_tokens,
            padded_tokens=sum(batch.size for batch in batches),
            trees=None if dummies is None else len(batches) - len(dummies),
            nodes=None if self.tries is None else sum(map(len, self.tries)),
            packed_tokens=packed_tokens,
            dummy_tokens=None if dummies is None else sum(dummies),
            mask_true_cells=sum_if_known(self._true_cells),
            mask_wrong_cells=wrong("leak", "future", "padding", "missing", checked=has_tries and has_masks),
            wrong_positions=wrong("position", "replaced_positions", checked=has_tries and has_positions),
            wrong_tokens=wrong_tokens if has_tries else None,
            blocks=Blocks.summed([batch.blocks for batch in batches]),
            wrong_values=wrong("value", "shape", checked=has_tries),
            not_finite_values=wrong("not_finite", "not_finite_input", checked=True),
        )

    def _unchecked(self, dump: Dump, keys: set[str]) -> tuple[Unchecked, ...]:
        if self.tries is None:
            reason = "its trie cannot be used" if self.problem else "there is no trie file"
            return tuple(Unchecked(check, reason) for check in CHECK_NAMES)
        absent = "some masks were not dumped" if "whole" in self._mask_states else "no mask was dumped"
        reasons = _WHY_UNREAD | {"absent": absent}
        unchecked = [Unchecked("mask", why) for state, why in reasons.items() if state in self._mask_states][
            :1
        ]
        if not all(batch.position_ids or batch.replacing_positions for batch in dump.batches):
            unchecked.append(Unchecked("positions", "position ids were not dumped"))
        if keys:
            names = and_more([code(key) for key in sorted(keys)], 4)
            unchecked.append(Unchecked("values", f"the micro-batches have no readable tensor for {names}"))
        return tuple(unchecked)
