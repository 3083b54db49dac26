"""Checks the mask, position ids and tokens of one micro-batch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from reportgen.collectors.tree.archive import Archive
from reportgen.collectors.tree.dump import Dump, Fingerprint, PackedBatch
from reportgen.collectors.tree.facts import Entry, Fault, Ids
from reportgen.collectors.tree.masks.check import MaskSummary, check_mask, implied_mask, survey_mask
from reportgen.collectors.tree.masks.stored import open_mask
from reportgen.collectors.tree.options import TreeOptions
from reportgen.collectors.tree.tokens import TokenCheck, check_positions, replaced_positions
from reportgen.collectors.tree.trie import Layout, Trie, rows_through, sequences_through
from reportgen.collectors.tree.values import TreeRows

MaskState = Literal["whole", "partial", "unreadable", "absent"]
"""How much of the mask the dump gives."""


@dataclass(frozen=True)
class BatchAudit:
    size: int
    entries: tuple[Entry, ...]
    tokens: int | None
    trie: Trie | None
    mask: MaskSummary | None
    mask_state: MaskState
    faults: tuple[Fault, ...]

    @property
    def rows(self) -> TreeRows:
        return TreeRows(
            rows_through(self.trie or ()), any(fault.kind == "left_padding" for fault in self.faults)
        )


class BatchCheck:
    """For the micro-batches of one dump, in their order."""

    def __init__(self, archive: Archive, dump: Dump, options: TreeOptions, fingerprint: Fingerprint) -> None:
        self._archive, self._dump, self._fingerprint = archive, dump, fingerprint
        self._has_all_masks = all(batch.mask is not None for batch in dump.batches)
        self._granularity = options.mask_granularity
        self.tokens = TokenCheck(
            dump.sequences,
            lambda row: archive.read(dump.input_ids.narrow(0, row, row + 1))[0],
            options.show_tokens,
        )

    def run(self, tree: int, trie: Trie | None) -> BatchAudit:
        batch = self._dump.batches[tree]
        layout = None if trie is None else Layout(trie, batch.size)
        mask, state, token_count = self._mask(batch, layout, tree)
        faults = [*(mask.faults if mask else ()), *self._positions(batch, layout, tree)]
        packed = self._archive.read(batch.input_ids).astype(np.int64)
        self._fingerprint.add("the packed `input_ids`", packed)
        if layout:
            faults += self.tokens.check_tree(layout, packed, tree)
            self._fingerprint.add("the tries", layout.depth, *(node.sequence_ids for node in layout.trie))
        return BatchAudit(batch.size, batch.entries, token_count, trie, mask, state, tuple(faults))

    def _mask(
        self, batch: PackedBatch, layout: Layout | None, tree: int
    ) -> tuple[MaskSummary | None, MaskState, int | None]:
        """Also returns the number of packed tokens, which the mask gives if there is no trie."""
        mask = None
        state: MaskState = "absent"
        if batch.mask is not None:
            mask = open_mask(self._archive, batch.mask, batch.size, layout, f"the mask of output_mbs[{tree}]")
            state = "unreadable" if mask is None else "whole" if mask.complete else "partial"
        if layout is None:
            summary, token_count = survey_mask(mask, self._granularity) if mask else (None, None)
            return summary, state, token_count
        summary = (
            check_mask(mask, layout, tree, self._granularity)
            if mask
            else implied_mask(layout, self._granularity)
        )
        if state == "whole" and self._has_all_masks:
            # The tries are compared already, so the faults say all that is left about a mask.
            self._fingerprint.add("the masks", repr(summary.faults).encode())
        return summary, state, sum(node.size for node in layout.trie)

    def _positions(self, batch: PackedBatch, layout: Layout | None, tree: int) -> list[Fault]:
        faults = []
        if batch.position_ids:
            found = self._archive.read(batch.position_ids).astype(np.int64)
            self._fingerprint.add("`position_ids`", found)
            faults = check_positions(found, layout, tree) if layout else []
        if batch.replacing_positions and (faults or not batch.position_ids):
            sequences = sequences_through(layout.trie) if layout else Ids()
            return [replaced_positions(batch.replacing_positions, batch.size, tree, sequences)]
        return faults
