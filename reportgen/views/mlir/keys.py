"""The words by which choosing a tensor lights its producer's operands and its consumers' results."""

from reportgen.collectors.mlir.facts import ModuleFacts, TensorFacts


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
        related = [tensor.id, *tensor.operands, *self._consumers.get(tensor.id, [])[:200]]
        return " ".join(self.of(self.tensors[each]) for each in related if each in self.tensors)


def way_back(value: str, location: str, line: int) -> str:
    """What to search the file for."""
    return ", ".join(filter(None, [value, location, f"line {line}"]))
