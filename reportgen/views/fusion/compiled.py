"""What `torch.compile` is predicted to give, and Inductor's real kernels beside the prediction."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from reportgen.collectors.fusion.facts import Compiled, FusionFacts, Gain, heaviest
from reportgen.core.units import counted, human
from reportgen.views.fusion import words
from reportgen.views.kit import Column, Table, Text

_ROWS = 60


def gains(facts: FusionFacts) -> dict[str, object]:
    if not (prediction := facts.prediction):
        return {}
    before = facts.unfused
    after = facts.under("compile")
    lead = (
        f"`torch.compile` is predicted to save {human(max(before.time_us - after.time_us, 0), 'us')} of "
        f"{human(before.time_us, 'us')} for free, with {counted(prediction.kernels, 'kernel')}, "
        f"{prediction.library_calls:,} of them in libraries. "
    )
    if prediction.by_hand:
        lead += f"The best hand-written kernel could save {human(prediction.by_hand[0].saved_us, 'us')} more."
    else:
        lead += "Joining two of its kernels by hand would save no more time."
    return {
        "gains_lead": lead,
        "free": _gains("Fused into one kernel", prediction.free, "It fuses nothing here."),
        "by-hand": _gains("Kernels to join", prediction.by_hand, "No join of two kernels would save time."),
    }


def _gains(header: str, found: Sequence[Gain], empty: str) -> Table:
    columns: list[Column[Gain]] = [
        Column(header, field="pattern", code=True),
        Column("Places", "count", field="places"),
        Column(
            "Time saved", "us", field="saved_us", bar=True, help="Of the estimated time, in all these places."
        ),
        Column("Traffic saved", "bytes", field="saved_bytes"),
    ]
    return Table(columns, found, empty=empty)


def comparison(facts: FusionFacts) -> dict[str, object]:
    if not (compiled := facts.compiled):
        return {}
    percent = next(each.percent for each in compiled.agreements if each.strategy == facts.strategy)
    counts_copies = facts.strategy == "compile" and not facts.edited
    predicted = facts.prediction.kernels if facts.prediction and counts_copies else facts.totals.subgraphs
    about = (
        f"For {words.short(compiled.device)}, Inductor makes {counted(compiled.kernels, 'kernel')}, "
        f"{compiled.library_calls:,} of them library calls; `{facts.strategy}` predicts {predicted:,}."
    )
    if percent is not None:
        about += f" They agree on {human(percent, 'percent')} of the edges between operators."
    if compiled.library_calls and facts.strategy in ("fusion", "epilogue"):
        about += " In its default mode, Inductor runs the tail of a library call as a kernel of its own."
    if compiled.unplaced_operators:
        about += f" {counted(compiled.unplaced_operators, 'operator')} could not be found in a kernel."
    return {"compiled_lead": about, "agreement": _agreements(compiled), "kernels": _kernels(facts)}


def _agreements(compiled: Compiled) -> Table:
    return Table(
        [
            Column("Strategy", field="strategy"),
            Column("Agreement", "percent", field="percent", bar=True),
            Column("Edges both fuse", "count", field="both"),
            Column("Both cut", "count", field="neither"),
            Column("Only predicted", "count", field="predicted_only"),
            Column("Only Inductor", "count", field="compiled_only"),
        ],
        compiled.agreements,
    )


class _Match(NamedTuple):
    predicted: str
    made: str
    same: bool


def _kernels(facts: FusionFacts) -> Table:
    operators = facts.graph.operators
    members: defaultdict[int, list[int]] = defaultdict(list)
    for index, operator in enumerate(operators):
        for kernel in operator.kernels:
            members[kernel].append(index)
    patterns = {
        kernel: words.short("_".join(operators[index].label for index in held[:40]))
        for kernel, held in members.items()
    }
    counts: Counter[_Match] = Counter()
    firsts: dict[_Match, str] = {}
    for subgraph in facts.subgraphs:
        # An operator that is computed again in later kernels belongs to its first.
        kernels = sorted(
            {operators[index].kernels[0] for index in subgraph.operators if operators[index].kernels}
        )
        same = [tuple(members[kernel]) for kernel in kernels] == [subgraph.operators]
        key = _Match(
            subgraph.pattern,
            " | ".join(patterns[kernel] for kernel in kernels[:6]) + " | …" * (len(kernels) > 6),
            same,
        )
        counts[key] += 1
        firsts.setdefault(key, heaviest(operators[index] for index in subgraph.operators).name)
    columns: list[Column[_Match]] = [
        Column("Subgraph", field=lambda each: words.short(firsts[each]), layer=True, help=words.NAMED_AFTER),
        Column("Predicted", field=lambda each: words.short(each.predicted), code=True),
        Column(
            "Inductor's kernels",
            field=lambda each: each.made or None,
            code=True,
            help="The kernels that hold these operators, with all that they hold.",
        ),
        Column("Places", "count", field=counts.__getitem__),
        Column("Match", field=lambda each: Text("same", "good") if each.same else Text("differs", "muted")),
    ]
    return Table(columns, [each for each, _ in counts.most_common(_ROWS)], len(counts))
