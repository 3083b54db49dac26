"""How the page names a tensor, the keys by which choosing one lights its neighbours, and the tables of tensors."""

from collections.abc import Iterable, Sequence

from reportgen.collectors.mlir.facts import LayerWeights, ModuleFacts, PeakShare, TensorFacts
from reportgen.views.kit import Column, Table, Text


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
        Column("Steps live", "count", field=lambda each: each.last_step - each.first_step + 1, bar=True),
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
