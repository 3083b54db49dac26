"""Finds the ranks of a call that packed the same batch, as tensor-parallel ranks do.

A dump does not say how the ranks are grouped, so the groups are found from the data.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from reportgen.collectors.tree.audit import Audit
from reportgen.collectors.tree.dump import INPUT
from reportgen.collectors.tree.facts import ReplicaDifference
from reportgen.collectors.tree.trie import ids_of

_GROUP_SIZES = (128, 64, 32, 16, 8, 4, 2)
"""AReaL needs a tensor-parallel size that divides 128, and such ranks have consecutive numbers."""
_MAX_PARTS = 6


def is_exact_copy(audit: Audit, other: Audit) -> bool:
    """Ranks without any token are not replicas, because every idle rank looks the same."""
    if audit.fingerprint != other.fingerprint or audit.source.rank == other.source.rank:
        return False
    sound = not (audit.problem or other.problem)
    return sound and audit.faults == other.faults and audit.totals.input_tokens > 0


def separate_replicas(call: Sequence[Audit]) -> tuple[list[Audit], int]:
    """The dumps without exact copies, and how many ranks the groups of replicas lack to be equally large.

    It notes in each row which ranks are its copies, and which dump counts in its place.
    """
    groups, listed = _groups(call), set()
    for group in groups:
        copies: dict[Audit, list[int]] = {}
        for audit in group:
            if first := next((each for each in copies if is_exact_copy(audit, each)), None):
                copies[first].append(audit.source.rank or 0)
            else:
                copies[audit] = []
        # The dump that counts is a correct one if there is any, and then the one that most ranks agree on.
        reference = min(
            copies, key=lambda each: (each.row.faulty, -len(copies[each]), len(each.row.unchecked))
        )
        for audit, ranks in copies.items():
            listed.add(audit)
            audit.row = replace(audit.row, replicas=ids_of(ranks))
            if audit is not reference:
                parts, name = _different_parts(audit, reference), reference.row.name
                audit.row = replace(audit.row, replica_of=name, faulty=audit.row.faulty or bool(parts))
                if parts:
                    audit.difference = ReplicaDifference(
                        audit.row.name, name, 1 + len(copies[reference]), parts
                    )
    vacancies = max(map(len, groups), default=0) * len(groups) - len(call)
    return [audit for audit in call if audit in listed], vacancies


def _different_parts(audit: Audit, reference: Audit) -> tuple[str, ...]:
    """A part that only one of them dumped is no difference."""
    parts = [
        part for part, value in audit.fingerprint.items() if reference.fingerprint.get(part, value) != value
    ]
    return (INPUT,) if INPUT in parts else tuple(parts[:_MAX_PARTS])


def _groups(call: Sequence[Audit]) -> list[list[Audit]]:
    """The sets of ranks that should hold the same batch."""
    if len({audit.source.rank for audit in call}) < len(call):
        # Files with the same call and rank come from different runs.
        return [[audit] for audit in call]
    busy = [audit for audit in call if audit.totals.input_tokens]
    holders = Counter(audit.batch for audit in busy)
    batch_of = {audit.source: audit.batch for audit in busy}
    # Normally every batch is held by equally many ranks, and then no rank can have the wrong one.
    if len(set(holders.values())) > 1 or set(holders.values()) == {1}:
        for block in _tensor_parallel_blocks(busy):
            counts = Counter(audit.batch for audit in block)
            usual = max(counts, key=lambda batch: (counts[batch], holders[batch]))
            batch_of.update((audit.source, usual) for audit in block)
    groups: dict[object, list[Audit]] = defaultdict(list)
    for audit in call:
        groups[batch_of.get(audit.source, audit.source)].append(audit)
    return list(groups.values())


def _tensor_parallel_blocks(call: Sequence[Audit]) -> list[list[Audit]]:
    """The ranks in blocks of the largest size that the data supports, or no blocks.

    A smaller size wins if it blames fewer ranks. One rank with the next group's batch is a likelier fault than
    three with the same wrong one.
    """
    best: list[list[Audit]] = []
    for size in _GROUP_SIZES:
        blocks: dict[int, list[Audit]] = defaultdict(list)
        for audit in call:
            blocks[(audit.source.rank or 0) // size].append(audit)
        several = [block for block in blocks.values() if len(block) > 1]
        if size > 2:
            most = [Counter(audit.batch for audit in block).most_common(1)[0][1] for block in several]
            fits = any(count > size // 2 for count in most) and all(
                count > size // 2 or count == len(block) for count, block in zip(most, several, strict=True)
            )
        else:
            # A pair has no majority, so at least half of the pairs must agree.
            fits = 2 * sum(_nearly_equal(*block) for block in several) >= len(several)
        if several and fits and (not best or (size > 2 and 0 < _outvoted(several) < _outvoted(best))):
            best = several
    return best


def _outvoted(blocks: Sequence[Sequence[Audit]]) -> int:
    """The number of ranks that do not hold the most common batch of their block."""
    return sum(len(block) - max(Counter(audit.batch for audit in block).values()) for block in blocks)


def _nearly_equal(first: Audit, second: Audit) -> bool:
    """Whether their rows have the same lengths, and at most one row, or one in ten, has other tokens."""
    ours, theirs = first.row_hashes, second.row_hashes
    if [length for length, _ in ours] != [length for length, _ in theirs]:
        return False
    different = sum(one != other for one, other in zip(ours, theirs, strict=True))
    return different <= max(len(ours) // 10, 1) and 2 * different < len(ours)
