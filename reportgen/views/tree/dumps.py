"""The overview of all dumps, and the tables of each that is drawn."""

from reportgen.collectors.tree.facts import DumpDetail, DumpRow, Entry, MicroBatch, TreeFacts
from reportgen.core.units import counted
from reportgen.renderers.charts import heat_map
from reportgen.renderers.svg import Chart
from reportgen.views.kit import Column, Page, Table, Text, prefixed
from reportgen.views.tree.trees import TreeView

_TABLE_ROWS = 100
_MAP_FROM = 13
_RATIO = "Input tokens over packed tokens."
_ENTRY: list[Column[Entry]] = [
    Column("Key", field="key", code=True),
    Column("Shape", field=lambda entry: None if entry.shape is None else str(list(entry.shape))),
    Column("Type", field="type"),
    Column("Device", field=lambda entry: entry.device or None),
]


def _status(row: DumpRow) -> Text:
    if row.faulty:
        totals = row.totals
        wrong = totals.wrong_tokens is not None or totals.not_finite_values or totals.wrong_positions
        return Text("wrong" if wrong or row.replica_of else "damaged", "error")
    if row.unchecked:
        reasons = "; ".join(f"{each.check}: {each.reason}" for each in row.unchecked)
        lacking = "" if row.totals.wrong_tokens is None else ", ".join(row.unchecked_names)
        return Text(f"{lacking} not checked".strip(), "warning", tip=reasons)
    return Text("right", "good")


def overview_lead(facts: TreeFacts) -> str:
    if len(facts.details) == facts.dump_count:
        return f"{counted(facts.dump_count, 'dump')}, with the tokens of each."
    return (
        f"Every readable dump was checked. Drawn below: {len(facts.details):,} of {facts.dump_count:,}, the "
        "faulty first, then the most wasteful. `max_detailed`, `call` and `rank` choose others."
    )


def _replicas(row: DumpRow) -> str:
    ranks = f"rank{'' if row.replicas.count == 1 else 's'} {row.replicas}" if row.replicas.count else ""
    return (
        ", ".join(filter(None, [row.replica_of and f"not counted: a replica of {row.replica_of}", ranks]))
        or "none"
    )


def overview_table(facts: TreeFacts, page: Page) -> Table:
    drawn = {detail.row.name for detail in facts.details}

    def name(row: DumpRow) -> Text:
        return Text(row.name, href=f"#{page.anchor(row.anchor())}" if row.name in drawn else "")

    replicas = Column("Replicas", field=_replicas, help="Other ranks that dumped exactly the same.")
    columns: list[Column[DumpRow]] = [
        Column("Dump", field=name),
        Column("Checks", field=_status),
        *([replicas] if facts.replica_count else []),
        Column("Sequences", "count", field="totals.sequences"),
        Column("Trees", "count", field="totals.trees"),
        Column("Dummies", "count", field="totals.dummy_trees"),
        Column("Input tokens", "count", field="totals.input_tokens"),
        Column("Packed", "count", field="totals.packed_tokens"),
        Column("Saved", "count", field="totals.saved_tokens"),
        Column("Ratio", "ratio", field="totals.compression_ratio", help=_RATIO),
        Column(
            "Sharing lost",
            "count",
            field="totals.lost_tokens",
            help="Tokens computed again because a prefix lies in several trees.",
        ),
        Column(
            "Unused",
            "percent",
            field="totals.padding_percent",
            bar=True,
            help="Padding and dummy trees, of the computed tokens.",
        ),
    ]
    rows = sorted(
        facts.dumps, key=lambda row: (not row.faulty, row.name not in drawn and facts.dump_count > 12)
    )
    return Table(columns, rows[:_TABLE_ROWS], facts.dump_count)


def overview_map(facts: TreeFacts) -> Chart | None:
    """For runs whose table is too long to read at a glance."""
    cells = {(row.rank, row.call): row.totals.padding_percent for row in facts.dumps}
    ranks = sorted({row.rank for row in facts.dumps if row.rank is not None})
    calls = sorted({row.call for row in facts.dumps if row.call is not None})
    if not _MAP_FROM <= len(cells) == len(facts.dumps) or not 0 < len(ranks) * len(calls) <= 20_000:
        return None
    return heat_map(
        [[cells.get((rank, call)) for call in calls] for rank in ranks],
        [f"rank {rank}" for rank in ranks],
        [f"call {call}" for call in calls],
        "percent",
        "Unused share of the computed tokens, by call and rank",
    )


class DumpView:
    def __init__(self, detail: DumpDetail, number: int, page: Page) -> None:
        drawn = [batch for batch in detail.micro_batches if batch.mask]
        self.id, self.detail, self.lead = detail.row.anchor(), detail, _lead(detail, len(drawn))
        self.trees = [
            TreeView(batch, detail.row.anchor(batch.index), f"{number}t{batch.index}.", page.section.findings)
            for batch in sorted(drawn, key=lambda batch: not batch.faults)
        ]
        own = {
            "forest": _forest(detail, page),
            "split-table": _splits(detail),
            "inputs": Table(_ENTRY, detail.inputs, detail.input_count),
            "outputs": _tensors(detail),
        }
        self.tables = prefixed(f"{self.id}-", own)
        self.tables |= {f"{tree.id}-nodes": tree.trie.table() for tree in self.trees if tree.trie}


def _lead(detail: DumpDetail, drawn: int) -> str:
    row = detail.row
    parts = [
        f"This dump is {_status(row).text}." if row.faulty else "" if row.unchecked else "Every check passed."
    ]
    if row.totals.wrong_tokens is None:
        parts.append(f"Nothing could be checked against the trie: {row.unchecked[0].reason}.")
    else:
        parts += [f"The {each.check} check could not run: {each.reason}." for each in row.unchecked]
    if 0 < drawn < (row.totals.trees or 0):
        parts.append(
            f"{drawn:,} of its {counted(row.totals.trees or 0, 'tree')} are drawn, faulty ones first."
        )
    return " ".join(filter(None, parts))


def _splits(detail: DumpDetail) -> Table:
    columns = [
        Column("Sequence", field=lambda at: f"#{at.sequence}"),
        Column("In tree", "index", field="tree"),
        Column("Shares a prefix with", field=lambda at: f"#{at.other_sequence}"),
        Column("Of tree", "index", field="other_tree"),
        Column("Tokens computed again", "count", field="tokens", bar=True),
    ]
    return Table(columns, detail.splits)


def _tensors(detail: DumpDetail) -> Table:
    """Micro-batches mostly hold the same shapes, so each distinct entry is listed once."""
    holders: dict[Entry, list[int]] = {}
    for batch in detail.micro_batches:
        for entry in batch.entries:
            holders.setdefault(entry, []).append(batch.index)

    def held_by(entry: Entry) -> str:
        everywhere = len(holders[entry]) == len(detail.micro_batches) == detail.row.totals.micro_batches
        return "all" if everywhere else ", ".join(map(str, holders[entry]))

    return Table([*_ENTRY, Column("In micro-batches", field=held_by)], list(holders)[:24], len(holders))


def _forest(detail: DumpDetail, page: Page) -> Table:
    def name(batch: MicroBatch) -> Text:
        return Text(
            f"{'dummy' if batch.tokens == 0 else 'tree'} {batch.index}",
            "error" if batch.faults else "",
            href=f"#{page.anchor(detail.row.anchor(batch.index))}" if batch.mask else "",
        )

    def saved(batch: MicroBatch) -> int | None:
        return batch.trie.input_tokens - batch.trie.packed_tokens if batch.trie else None

    def ratio(batch: MicroBatch) -> float | None:
        return batch.trie.input_tokens / batch.tokens if batch.trie and batch.tokens else None

    def computed(batch: MicroBatch) -> float | None:
        return 100 * blocks.computed / blocks.total if (blocks := batch.blocks) else None

    columns: list[Column[MicroBatch]] = [
        Column("Micro-batch", field=name),
        Column("Sequences", "count", field="trie.sequences.count"),
        Column("Nodes", "count", field="trie.node_count"),
        Column("Depth", "count", field="trie.levels", help="Nodes on its longest path."),
        Column("Input tokens", "count", field="trie.input_tokens"),
        Column("Packed", "count", field="tokens"),
        Column("Saved", "count", field=saved),
        Column("Ratio", "ratio", field=ratio, help=_RATIO),
        Column(
            "Padding", "count", field=lambda at: None if at.tokens is None else at.size - at.tokens, bar=True
        ),
        Column(
            "Blocks computed",
            "percent",
            field=computed,
            help="128 × 128 blocks of its mask that hold a true cell.",
        ),
    ]
    return Table(columns, detail.micro_batches, detail.row.totals.micro_batches)
