"""Tables of modules, tensors and weights."""

from collections.abc import Sequence

from reportgen.collectors.mlir.facts import MemoryFacts, ModuleFacts, PeakShare, TensorFacts
from reportgen.views.kit import Cell, Column, Page, Quantity, Table, Text
from reportgen.views.mlir.keys import Keys, op_of, way_back

_TENSOR = Column("Tensor", layer=True)
_DESCRIPTION = (Column("Op"), Column("Shape and type", code=True), Column("In the file", code=True))


def modules(facts: MemoryFacts, page: Page) -> Table:
    columns = [
        Column("Module"),
        Column("Declared", "bytes", bar=True),
        Column("Peak live", "bytes"),
        Column("Weights", "bytes"),
        Column("Timesteps", "count"),
        Column("Faults", "count", help="Overlaps, and tensors outside their region"),
    ]
    rows = [
        [
            Text(module.name, href=f"#{page.anchor(f'm{number}')}" if module.regions else ""),
            module.declared_bytes,
            module.allocation.peak_live_bytes if module.allocation else None,
            module.weight_bytes,
            module.steps,
            Quantity(faults := module.overlaps + module.outside, "count", "error" if faults else ""),
        ]
        for number, module in enumerate(facts.modules)
    ]
    return Table(columns, rows, facts.module_count)


def at_peak(module: ModuleFacts, keys: Keys) -> Table:
    columns = [
        _TENSOR,
        Column(
            "Adds",
            "bytes",
            bar=True,
            help="Bytes that tensors share count once, so this column sums to the peak",
        ),
        Column("Why it is live"),
        *_DESCRIPTION,
    ]
    peak = module.peak
    if not peak:
        return Table(columns, [], empty="The activation region holds no tensor.")
    tensors = [keys.tensors[share.tensor] for share in peak.shares]
    rows = [
        [
            _name(tensor),
            share.own_bytes,
            _why_live(tensor, share, peak.step),
            *_described(tensor),
        ]
        for tensor, share in zip(tensors, peak.shares, strict=True)
    ]
    return _linked(columns, rows, tensors, keys, peak.tensor_count)


def ranked(ids: Sequence[int], keys: Keys) -> Table:
    columns = [
        _TENSOR,
        Column("Size", "bytes", bar=True),
        Column("Born", "index", help="The timestep that makes it"),
        Column("Steps live", "count", bar=True),
        *_DESCRIPTION,
    ]
    tensors = [keys.tensors[each] for each in ids]
    rows = [
        [_name(t), t.size_bytes, t.first_step, t.last_step - t.first_step + 1, *_described(t)]
        for t in tensors
    ]
    return _linked(columns, rows, tensors, keys)


def weights(module: ModuleFacts) -> Table:
    columns = [
        Column("Layer", layer=True),
        Column("Weights", "bytes", bar=True),
        Column("Tensors", "count"),
        Column("Largest", layer=True),
        Column("Shape and type", code=True, help="Of the largest, as the compiler has reordered it"),
    ]
    rows: list[list[Cell]] = [
        [layer.layer, layer.size_bytes, layer.tensor_count, layer.largest, f"{layer.shape} {layer.dtype}"]
        for layer in module.weights
    ]
    return Table(columns, rows, module.weighted_layers, empty="The module has no weights.")


def _linked(
    columns: Sequence[Column],
    rows: Sequence[Sequence[Cell]],
    tensors: Sequence[TensorFacts],
    keys: Keys,
    total_rows: int | None = None,
) -> Table:
    return Table(columns, rows, total_rows, [keys.of(t) for t in tensors], [keys.lit_by(t) for t in tensors])


def _name(tensor: TensorFacts) -> Cell:
    return Text(tensor.name, "error" if tensor.fault else "")


def _described(tensor: TensorFacts) -> list[Cell]:
    where = way_back(tensor.value, tensor.location, tensor.line)
    return [op_of(tensor), f"{tensor.shape} {tensor.dtype}", where]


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
