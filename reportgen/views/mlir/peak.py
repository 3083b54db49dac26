"""What is live at the peak, and the steps that tie for it."""

from reportgen.collectors.mlir.facts import ModuleFacts, Peak, PeakShare, TensorFacts, TiedStep
from reportgen.core.text import and_more, code
from reportgen.core.units import counted, human
from reportgen.views.kit import Cell, Column, Table, Text
from reportgen.views.mlir.tensors import Keys, label, share_table

_MOST_NAMED_STEPS = 12


def lead(module: ModuleFacts, keys: Keys) -> str:
    peak = module.peak
    if not peak:
        return ""
    if len(peak.ties) == 1:
        return (
            f"The peak is at step {peak.step}, the {peak.op} on line {peak.line}, with "
            f"{counted(peak.tensor_count, 'tensor')} live."
        )
    common = [share for share in peak.shares if share.tied_steps == peak.tie_count and share.own_bytes]
    names = and_more([code(label(keys.tensors[share.tensor])) for share in common], 3)
    if common:
        size = human(sum(share.own_bytes for share in common), "bytes")
        shared = f"Only {size} is live at all of them ({names})."
    else:
        shared = "No tensor is live at all of them."
    floor = f" The next highest step has {human(peak.next_bytes, 'bytes')}." if peak.next_bytes else ""
    return f"{tied_steps(peak)}. The peak falls only if each of them does. {shared}{floor}"


def tied_steps(peak: Peak) -> str:
    steps = [str(tie.step) for tie in peak.ties]
    named = and_more(steps, _MOST_NAMED_STEPS, total=peak.tie_count)
    return f"{peak.tie_count:,} steps tie for the peak: {named}"


def ties(module: ModuleFacts, keys: Keys) -> Table | None:
    peak = module.peak
    if not peak or len(peak.ties) == 1:
        return None

    def largest(tie: TiedStep) -> list[TensorFacts]:
        return [keys.tensors[each] for each in tie.largest]

    columns: list[Column[TiedStep]] = [
        Column("Step", "index", field="step"),
        Column("Layer", field="layer", layer=True),
        Column("Op", field=lambda tie: tie.op.removeprefix("tpu.")),
        Column("Line", "index", field="line"),
        Column("Largest live tensors", field=lambda tie: ", ".join(map(label, largest(tie))), code=True),
    ]
    lights = [" ".join(map(keys.of, largest(tie))) for tie in peak.ties]
    return Table(columns, peak.ties, peak.tie_count, lights=lights)


def at_peak(module: ModuleFacts, keys: Keys) -> Table | None:
    if not (peak := module.peak):
        return None
    shares = {share.tensor: share for share in peak.shares}
    tied: Column[TensorFacts] = Column(
        "Tied steps",
        "count",
        field=lambda each: shares[each.id].tied_steps,
        help="At how many of them it is live",
    )
    why: Column[TensorFacts] = Column(
        "Why it is live", field=lambda each: _why_live(each, shares[each.id], peak.step)
    )
    return share_table(peak.shares, keys, [tied, why] if len(peak.ties) > 1 else [why], peak.tensor_count)


def _why_live(tensor: TensorFacts, share: PeakShare, step: int) -> Cell:
    if not share.own_bytes:
        return Text("shares another's bytes", "muted")
    if share.next_read == step:
        return "read here" if tensor.last_step == step else f"read here, kept until step {tensor.last_step}"
    if tensor.first_step == step:
        return "made here"
    if tensor.role in ("input", "output"):
        return f"model {tensor.role}"
    return f"waits for step {tensor.last_step if share.next_read is None else share.next_read}"
