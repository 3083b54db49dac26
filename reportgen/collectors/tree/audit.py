"""Reads one dump and runs every check on it."""

from collections.abc import Sequence
from statistics import median_low
from typing import Literal
from zlib import crc32

import numpy as np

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
from reportgen.collectors.tree.trie import InvalidTrie, Layout, Trie, ids_of, read_trie
from reportgen.collectors.tree.values import ValueCheck
from reportgen.core.text import and_more, code
from reportgen.errors import InputError

MAX_KEYS = 24
_MAX_SPLITS = 8
_CHANGED = "the values fail the zip's checksum, so they changed after it was written"
_MaskState = Literal["whole", "partial", "unreadable", "absent"]
"""How much of a mask the dump gives."""
_WHY_UNREAD: dict[_MaskState, str] = {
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
        self._mask_states: set[_MaskState] = set()
        self._true_cells: list[int | None] = []
        with open_archive(source.tensors, job.name(source.tensors), job.limits) as archive:
            dump = Dump(archive)
            self.tries = self._read_tries(dump, job)
            tokens = TokenCheck(dump, options.show_tokens)
            values = ValueCheck(dump, self.fingerprint, options.show_tokens)
            batches = [self._check(dump, tree, tokens, options) for tree in range(len(dump.batches))]
            batches = values.run(batches, self.tries or ())
            self.faults = [fault for batch in batches for fault in batch.faults]
            self.faults += [] if self.tries is None else tokens.dropped()
            if self.faults and not archive.checksums_hold():
                self.damage = f"{archive.name}: {_CHANGED}"
        self.checked_keys = sorted(values.checked_keys)[:MAX_KEYS]
        self.has_unread_mask = not self._mask_states.isdisjoint(_WHY_UNREAD)
        """A mask was dumped, but not all of it could be read."""
        self.displaced_rows = ids_of(np.flatnonzero(dump.sequences.displaced))
        self.saved_by_sharers = sharing.saved_by_sharers(self.tries or ())

        self.rows = dump.sequences.sortable_rows()
        self.row_hashes = [(len(row), crc32(row)) for row in self.rows]
        self.fingerprint.add(INPUT, dump.sequences.lengths, *self.rows)
        self.batch = self.fingerprint[INPUT]
        """Equal for dumps with the same input tokens."""

        prefixes, lengths = sharing.Prefixes.of(self.rows), sorted(dump.sequences.lengths.tolist()) or [0]
        self.capacity, self.block_size, self.longest_sequence = dump.capacity, dump.block_size, lengths[-1]
        self.repackings = sharing.trials(prefixes, dump.capacity, dump.block_size, options.capacities)
        self.totals = self._totals(dump, batches, prefixes.distinct_tokens, tokens.wrong_positions)
        faulty, unchecked = bool(self.faults or self.problem), self._unchecked(dump, values.unchecked_keys)
        self.row = DumpRow(source.name, source.call, source.rank, self.totals, faulty, unchecked)

        has_splits = self.repackings and self.totals.lost_tokens
        splits = sharing.find_splits(prefixes, tokens.tree_of)[:_MAX_SPLITS] if has_splits else []
        spread = lengths[0], median_low(lengths), lengths[-1]
        self.detail: DumpDetail | None = DumpDetail(
            self.row, dump.inputs, dump.input_count, spread, tuple(batches), tuple(splits)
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

    def _check(self, dump: Dump, tree: int, tokens: TokenCheck, options: TreeOptions) -> MicroBatch:
        """The mask, position ids and tokens of one micro-batch."""
        batch, archive = dump.batches[tree], dump.archive
        layout = None if self.tries is None else Layout(self.tries[tree], batch.size)
        mask = None
        state: _MaskState = "absent"
        if batch.mask is not None:
            mask = MaskReader(archive, batch.size, f"the mask of output_mbs[{tree}]").open(batch.mask, layout)
            state = "unreadable" if mask is None else "whole" if mask.complete else "partial"
        self._mask_states.add(state)
        checked = MaskCheck(mask, layout, options.mask_granularity, tree) if mask or layout else None
        self._true_cells.append(checked.true_cells if checked else None)
        faults = checked.faults if checked else []
        if layout and state == "whole" and dump.has_all_masks:
            # The tries are compared too, so the faults say all that is left about a mask.
            self.fingerprint.add("the masks", repr(faults).encode())
        positions = archive.read(batch.position_ids).astype(np.int64) if batch.position_ids else None
        if positions is not None:
            self.fingerprint.add("`position_ids`", positions)
        faults += check_positions(batch, positions, layout, tree)
        packed = archive.read(batch.input_ids).astype(np.int64)
        self.fingerprint.add("the packed `input_ids`", packed)
        if layout:
            faults += tokens.check_tree(layout, packed, tree)
            self.fingerprint.add("the tries", layout.depth, *(node.sequence_ids for node in layout.trie))
        count, blocks, picture = (checked.tokens, checked.blocks, checked.picture) if checked else (None,) * 3
        return MicroBatch(tree, batch.size, count, batch.entries, blocks, mask=picture, faults=tuple(faults))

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
        why = next((why for state, why in reasons.items() if state in self._mask_states), "")
        unchecked = [Unchecked("mask", why)] if why else []
        if not all(batch.position_ids or batch.replacing_positions for batch in dump.batches):
            unchecked.append(Unchecked("positions", "position ids were not dumped"))
        if keys:
            names = and_more([code(key) for key in sorted(keys)], 4)
            unchecked.append(Unchecked("values", f"the micro-batches have no readable tensor for {names}"))
        return tuple(unchecked)
