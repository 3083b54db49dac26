"""A module as it runs: its steps, and its tensors with their lifetimes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reportgen.collectors.mlir.facts import Role
from reportgen.collectors.mlir.parser import Operation
from reportgen.collectors.mlir.tensor_types import TensorType


@dataclass(slots=True, eq=False)
class Tensor:
    index: int
    name: str
    value: str
    location: str
    producer: Operation
    type: TensorType
    address: int
    size_bytes: int
    """Zero when the type does not tell; `Program.unsized` then lists the tensor."""
    role: Role
    first_step: int
    last_step: int
    may_alias: bool = False
    """The op that makes it can work in place."""
    operands: Sequence["Tensor"] = ()
    """What its producer reads."""
    read_at: list[int] = field(default_factory=list)
    layer: str = ""
    """For a weight, the first layer that computes with it."""
    inner_op: str = ""
    """For the result of a region, the op inside that computes it."""

    @property
    def end(self) -> int:
        return self.address + self.size_bytes


@dataclass(frozen=True, slots=True)
class Step:
    operation: Operation
    name: str


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    """Weights too, in order of birth."""
    inputs: list[Tensor | None] = field(default_factory=list)
    outputs: list[Tensor | None] = field(default_factory=list)
    unsized: list[Tensor] = field(default_factory=list)
    unplaced: list[str] = field(default_factory=list)
    """Names of tensors whose address is in a form that is not understood."""
    groups: list[tuple[int, Operation]] = field(default_factory=list)
    """Each layer group, with its timestep."""
    weight_loads: set[int] = field(default_factory=set)
    """Positions in the file of the loads that read a weight."""
    branches: bool = False
