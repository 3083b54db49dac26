"""Adds up the micro-batches of a dump, and the dumps of a section."""

from collections.abc import Iterable, Sequence
from typing import Any

from reportgen.collectors.tree.batches import BatchAudit
from reportgen.collectors.tree.dump import Dump
from reportgen.collectors.tree.facts import Blocks, Check, DumpRow, FaultKind, Totals
from reportgen.collectors.tree.sharing import Prefixes

FAULT_COUNTS: dict[str, Check | None] = {
    "mask_wrong_cells": "mask",
    "wrong_positions": "positions",
    "wrong_tokens": "tokens",
    "wrong_values": "values",
    "not_finite_values": None,
}
"""With the check that must have run on every dump for the count to be whole."""


def sum_if_known(values: Iterable[int | None]) -> int | None:
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def _sum_of_checked(values: Iterable[int | None]) -> int | None:
    """Faults count wherever a check ran, even if it did not run everywhere."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _sum_of_blocks(blocks: Sequence[Blocks | None]) -> Blocks | None:
    known = [each for each in blocks if each]
    if len(known) < len(blocks):
        return None
    return Blocks(sum(b.empty for b in known), sum(b.partial for b in known), sum(b.full for b in known))


def dump_totals(
    dump: Dump, batches: Sequence[BatchAudit], prefixes: Prefixes, wrong_tokens: int | None
) -> Totals:
    """`wrong_tokens` is None if there are no tries."""
    packed_tokens = sum_if_known(batch.tokens for batch in batches)
    has_tries = wrong_tokens is not None

    def wrong(*kinds: FaultKind, checked: bool) -> int | None:
        count = sum(fault.count for batch in batches for fault in batch.faults if fault.kind in kinds)
        return count if count or checked else None

    has_masks = any(batch.mask_state == "whole" for batch in batches)
    has_positions = any(batch.position_ids for batch in dump.batches)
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
        mask_wrong_cells=wrong("leak", "future", "padding", "missing", checked=has_tries and has_masks),
        wrong_positions=wrong("position", "replaced_positions", checked=has_tries and has_positions),
        wrong_tokens=wrong_tokens,
        blocks=_sum_of_blocks([batch.mask.blocks if batch.mask else None for batch in batches]),
        wrong_values=wrong("value", "shape", checked=has_tries),
        not_finite_values=wrong("not_finite", "not_finite_input", checked=True),
    )


def grand_totals(rows: Sequence[DumpRow]) -> Totals:
    """A replica that differs adds its faults, but not its tokens."""
    every = [row.totals for row in rows]
    parts = [row.totals for row in rows if not row.replica_of]
    sums: dict[str, Any] = {
        name: _sum_of_checked(getattr(part, name) for part in every) for name in FAULT_COUNTS
    }
    for name in set(Totals.__struct_fields__) - {*FAULT_COUNTS, "blocks"}:
        sums[name] = sum_if_known(getattr(part, name) for part in parts)
    return Totals(**sums, blocks=_sum_of_blocks([part.blocks for part in parts]))
