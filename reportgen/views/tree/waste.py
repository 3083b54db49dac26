"""Where the computed tokens go, by cause, by rank and at other capacities."""

from reportgen.collectors.tree.facts import BLOCK, Repacking, Totals, TreeFacts, WhatIf
from reportgen.core.units import counted, human
from reportgen.renderers import svg
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.palette import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, YELLOW
from reportgen.renderers.svg import Chart, Kind
from reportgen.views.kit import Column, Quantity, Table, Text

_PADDING, _DUMMIES = Kind("padding", GREY), Kind("dummy trees", PURPLE)


def _lost_between_ranks(facts: TreeFacts) -> int:
    lost = facts.between_ranks.lost_tokens if facts.between_ranks else 0
    return min(lost, facts.totals.packed_tokens or 0)


def answer(facts: TreeFacts) -> str:
    totals = facts.totals
    bound = "at least " if facts.incomplete else ""
    computed = f"The device computes {bound}{totals.padded_tokens:,} tokens for {bound}{totals.input_tokens:,} of input"
    if ratio := totals.effective_ratio:
        computed += (
            f", a gain of {human(ratio, 'ratio')}"
            if ratio >= 1
            else ", so sharing saves less than padding adds"
        )
    computed += " in the dumps that were read." if facts.incomplete and ratio else "."
    if totals.packed_tokens is None or not totals.padded_tokens:
        return f"{computed} Where they go is unknown without the tries."
    causes = {
        "padding": totals.padding_tokens,
        "dummy trees": totals.dummy_tokens,
        "prefixes repeated in another tree": totals.lost_tokens,
        "prefixes repeated on another rank": _lost_between_ranks(facts),
    }
    shares = [
        f"{human(100 * tokens / totals.padded_tokens, 'percent')} {cause}"
        for cause, tokens in sorted(causes.items(), key=lambda item: -(item[1] or 0))
        if tokens
    ]
    return f"{computed} Of those computed: {', '.join(shares) or 'none is wasted'}."


def tokens_chart(facts: TreeFacts) -> Chart | None:
    totals = facts.totals
    if totals.packed_tokens is None:
        return None
    lost, between = totals.lost_tokens or 0, _lost_between_ranks(facts)
    packed = {
        Kind("distinct", BLUE): max(totals.packed_tokens - lost - between, 0),
        **({Kind("repeated on another rank", YELLOW): between} if between else {}),
        Kind("repeated in another tree", ORANGE): lost,
    }
    rows = [
        Row("Input", [*packed.values(), max(totals.saved_tokens or 0, 0), 0, 0]),
        Row("Computed", [*packed.values(), 0, totals.padding_tokens or 0, totals.dummy_tokens or 0]),
    ]
    kinds = [*packed, Kind("saved by sharing", GREEN), _PADDING, _DUMMIES]
    return stacked_bars(rows, kinds, "count", "Tokens before and after packing")


def blocks_chart(totals: Totals) -> Chart | None:
    blocks = totals.blocks
    if not blocks or not blocks.total:
        return None
    counts = [blocks.full, blocks.partial, blocks.empty]
    full, partial, empty = (human(100 * count / blocks.total, "percent") for count in counts)
    kinds = [Kind(f"full, {full}", BLUE), Kind(f"partial, {partial}", SKY), Kind(f"empty, {empty}", GREY)]
    return stacked_bars([Row("Blocks", counts)], kinds, "count", "Blocks of the masks")


def ranks_table(facts: TreeFacts) -> Table:
    columns = [
        Column("Rank", field=lambda load: f"rank {load.rank}"),
        Column("Packed tokens", "count", field="packed_tokens", bar=True),
        Column(
            "Blocks computed",
            "count",
            field="computed_blocks",
            bar=True,
            help="128 × 128 blocks that hold a true cell.",
        ),
        Column("Dummy trees", "count", field="dummy_trees"),
        Column("Calls as the busiest", "count", field="busiest_calls"),
    ]
    return Table(columns, facts.ranks, facts.rank_count)


def capacities_answer(trial: WhatIf, dump_count: int) -> str:
    best, present = trial.best, trial.present
    saving = 100 * (1 - best.padded_tokens / present.padded_tokens) if present.padded_tokens else 0
    change = "Sorting the rows by their tokens" if best.sorted_rows else f"A capacity of {best.capacity:,}"
    if best.regrouped:
        change = "Regrouping the rows across the ranks"
    parts = [
        f"{change} would compute {human(saving, 'percent')} fewer tokens."
        if saving
        else "No change that was tried computes fewer tokens than the present packing."
    ]
    if trial.block_size != BLOCK:
        parts.append(f"The packer takes only multiples of its block size, {trial.block_size:,}.")
    if trial.dumps < dump_count:
        parts.append(f"This covers {trial.dumps:,} of the {counted(dump_count, 'dump')}.")
    if not trial.reproduces_dumps:
        parts.append(
            f"This is only a guide: the replay computes {present.padded_tokens:,} tokens where the dumps have "
            f"{trial.padded_tokens:,}, so another packer made them or some ranks were not read."
        )
    return " ".join(parts)


def capacities_chart(trial: WhatIf) -> Chart:
    rows = [
        Row(trial.label(each), [each.packed_tokens, each.padding_tokens, each.dummy_tokens])
        for each in trial.repackings
    ]
    kinds = [Kind("packed", BLUE), _PADDING, _DUMMIES]
    return stacked_bars(rows, kinds, "count", "Computed tokens after each change", width=svg.HALF)


def capacities_table(trial: WhatIf) -> Table:
    def change(each: Repacking) -> Quantity | None:
        percent = 100 * (each.padded_tokens / (trial.present.padded_tokens or 1) - 1)
        return None if each is trial.present else Quantity(percent, "percent", signed=True)

    columns: list[Column[Repacking]] = [
        Column("Capacity", field=lambda each: Text(trial.label(each), "good" if each is trial.best else "")),
        Column("Trees", "count", field="trees"),
        Column("Dummies", "count", field="dummy_trees"),
        Column("Computed", "count", field="padded_tokens"),
        Column("Change", "percent", field=change),
    ]
    return Table(columns, trial.repackings)
