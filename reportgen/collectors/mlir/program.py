"""A module as it runs: its steps, and its tensors with their lifetimes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from reportgen.collectors.mlir.facts import Role
from reportgen.collectors.mlir.parser import Operation
from reportgen.collectors.mlir.tensor_types import TensorType


class Span(NamedTuple):
    """Steps in a row during which a tensor has its bytes."""

    first_step: int
    last_step: int
    written: bool = True
    """The bytes are written at the first step. Otherwise they were there already."""


class Tensor(Struct, eq=False, gc=False):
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
    in_weight_memory: bool = False
    """Its address is in a memory that only weights use."""
    read_at: list[int] = []
    last_reader: int = 0
    """The position in the file of the op that reads it last, which may be inside a region."""
    layer: str = ""
    """For a weight, the first layer that computes with it."""
    inner_op: str = ""
    """For the result of a region, the op inside that computes it."""
    kept_through: int = -1
    """It must still be intact when this step has ended, for the caller or for a loop's next round."""
    live: Sequence[Span] = ()
    """When it counts as live: from the first step to the last, except in a branch that does not use it."""
    needed: Sequence[Span] = ()
    """The parts of `live` during which a write to its bytes changes a result."""

    end: int = 0
    """The address after its last byte. It is stored, as it is asked for very often."""

    def __post_init__(self) -> None:
        self.end = self.address + self.size_bytes

    def shares_bytes(self, other: "Tensor") -> bool:
        in_one_memory = self.in_weight_memory == other.in_weight_memory
        return in_one_memory and max(self.address, other.address) < min(self.end, other.end)

    def is_live_at(self, step: int) -> bool:
        return any(span.first_step <= step <= span.last_step for span in self.live)


@dataclass(slots=True, eq=False)
class Subnet:
    """A function that the runtime launches by itself. The steps of its branches are not its own."""

    mode: str
    """`TPU_STATIC`, `TPU_DYNAMIC`, `CPU`, `SWITCH` or `MERGE`."""
    first_step: int
    last_step: int


class Step(Struct, frozen=True, gc=False):
    operation: Operation
    name: str
    subnet: Subnet | None = None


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
    subnets: list[Subnet] = field(default_factory=list)
    choices: list[list[range]] = field(default_factory=list)
    """For each `If`, the steps of each of its branches. An `If` comes before those inside it."""
    has_loop: bool = False
    mentions: dict[int, Sequence[Tensor | None]] = field(default_factory=dict)
    """By position in the file, the tensors whose types a function or a top-level op spells out, in order."""

    @property
    def has_control_flow(self) -> bool:
        return self.has_loop or bool(self.choices)
