"""How the page names a tensor, the keys by which choosing one lights its neighbours, and the tables of tensors."""

from collections.abc import Iterable, Sequence

from reportgen.collectors.mlir.facts import LayerWeights, ModuleFacts, PeakShare, TensorFacts, TiedStep
from reportgen.core.text import and_more, code
from reportgen.core.units import counted, human
from reportgen.views.kit import Cell, Column, Table, Text

_MOST_NAMED_STEPS = 12


class Keys:
    def __init__(self, number: int, module: ModuleFacts) -> None:
        self.prefix = f"m{number}"
        self.tensors = {tensor.id: tensor for region in module.regions for tensor in region.tensors}
        self._consumers: dict[int, list[int]] = {}
        for tensor in self.tensors.values():
            for operand in tensor.operands:
                self._consumers.setdefault(operand, []).append(tensor.id)

    def of(self, tensor: TensorFacts) -> str:
        return f"{self.prefix}t{tensor.id}"

    def lit_by(self, tensor: TensorFacts) -> str:
        """Itself, what it is made from, what is made from it, and the layer groups that do either."""
        made = [tensor, *(self.tensors[each] for each in self._consumers.get(tensor.id, [])[:200])]
        read = [self.tensors[each] for each in tensor.operands if each in self.tensors]
        groups = [self.of_step(each.first_step) for each in made if each.op == "tpu.Group"]
        return " ".join(dict.fromkeys([*map(self.of, made + read), *groups]))

    def of_step(self, step: int) -> str:
        return f"{self.prefix}s{step}"


def label(tensor: TensorFacts) -> str:
    """What every chart and table calls it. A member of a family is `member (in family)`, unless the caller names it."""
    is_member = tensor.family_name not in ("", tensor.name) and tensor.role not in ("input", "output")
    return f"{tensor.name} (in {tensor.family_name})" if is_member else tensor.name


def op_of(tensor: TensorFacts) -> str:
    """`Softmax`, or `Softmax in Group`."""
    return " in ".join(op.removeprefix("tpu.") for op in (tensor.inner_op, tensor.op) if op)


def way_back(value: str, location: str, line: int) -> str:
    """What to search the file for."""
    return ", ".join(filter(None, [value, location, f"line {line}"]))


def stretches(tensor: TensorFacts) -> list[tuple[int, int]]:
    """The first and last step of each stretch in which it is live."""
    firsts = [tensor.first_step, *(last + 1 for _, last in tensor.gaps)]
    lasts = [*(first - 1 for first, _ in tensor.gaps), tensor.last_step]
    return list(zip(firsts, lasts, strict=True))


def name(tensor: TensorFacts) -> Text:
    return Text(label(tensor), "error" if tensor.fault else "", layer=tensor.name, also=[tensor.name])


def _table(
    ids: Iterable[int], keys: Keys, own: Sequence[Column[TensorFacts]], total: int | None = None
) -> Table:
    """`own` are the columns between a tensor's name and its description."""
    columns: list[Column[TensorFacts]] = [
        Column("Tensor", field=name, layer=True),
        *own,
        Column("Op", field=op_of),
        Column("Shape and type", field=lambda each: f"{each.shape} {each.dtype}", code=True),
        Column("In the file", field=lambda each: way_back(each.value, each.location, each.line), code=True),
    ]
    tensors = [keys.tensors[each] for each in ids]
    return Table(columns, tensors, total, list(map(keys.of, tensors)), list(map(keys.lit_by, tensors)))


def share_table(
    shares: Sequence[PeakShare],
    keys: Keys,
    more: Sequence[Column[TensorFacts]] = (),
    total: int | None = None,
) -> Table:
    adds = {share.tensor: share.own_bytes for share in shares}
    summed = "Bytes that tensors share count once, so this column can be summed"
    columns: list[Column[TensorFacts]] = [
        Column("Adds", "bytes", field=lambda each: adds[each.id], bar=True, help=summed),
        *more,
    ]
    return _table(adds, keys, columns, total)


def ranked(ids: Sequence[int], keys: Keys) -> Table:
    columns: list[Column[TensorFacts]] = [
        Column("Size", "bytes", field="size_bytes", bar=True),
        Column("Born", "index", field="first_step", help="The timestep that makes it"),
        Column(
            "Steps live", "count", field=lambda each: sum(b - a + 1 for a, b in stretches(each)), bar=True
        ),
    ]
    return _table(ids, keys, columns)


def weights(module: ModuleFacts) -> Table:
    columns: list[Column[LayerWeights]] = [
        Column("Layer", field="layer", layer=True),
        Column("Weights", "bytes", field="size_bytes", bar=True),
        Column("Tensors", "count", field="tensor_count"),
        Column("Largest", field="largest", layer=True),
        Column(
            "Shape and type",
            field=lambda each: f"{each.shape} {each.dtype}",
            code=True,
            help="Of the largest, as the compiler has reordered it",
        ),
    ]
    return Table(columns, module.weights, module.weighted_layers, empty="The module has no weights.")


def peak_lead(module: ModuleFacts, keys: Keys) -> str:
    peak = module.peak
    if not peak:
        return ""
    if len(peak.ties) == 1:
        return (
            f"The peak is at step {peak.step}, the {peak.op} on line {peak.line}, with "
            f"{counted(peak.tensor_count, 'tensor')} live."
        )
    shared = "No tensor is live at all of them."
    if peak.common:
        names = and_more(
            [code(label(keys.tensors[each])) for each in peak.common], 3, total=peak.common_count
        )
        shared = f"Only {human(peak.common_bytes, 'bytes')} is live at all of them ({names})."
    floor = f" The next highest step has {human(peak.next_bytes, 'bytes')}." if peak.next_bytes else ""
    steps = and_more([str(tie.step) for tie in peak.ties], _MOST_NAMED_STEPS, total=peak.tie_count)
    tied = f"{peak.tie_count:,} steps tie for the peak: {steps}."
    return f"{tied} The peak falls only if each of them does. {shared}{floor}"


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
