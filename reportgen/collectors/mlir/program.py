"""A module as it runs: its steps, and its tensors with their lifetimes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from reportgen.collectors.mlir.attributes import TensorType
from reportgen.collectors.mlir.facts import Role
from reportgen.collectors.mlir.parser import Operation


class Span(Struct, frozen=True, gc=False):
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
    end: int
    """The address after its last byte. It is stored, as it is asked for very often."""
    size_bytes: int
    """Zero when the type does not tell; `Program.unsized` then lists the tensor."""
    role: Role
    first_step: int
    last_step: int
    writer: int | None
    """The index of the one tensor whose bytes it is, or shows a part of. None for a join of several."""
    family: int | None = None
    """The index of the oldest tensor that in-place ops tie it to. None if it is tied to no other."""
    family_name: str = ""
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

    def shares_bytes(self, other: "Tensor") -> bool:
        in_one_memory = self.in_weight_memory == other.in_weight_memory
        return in_one_memory and max(self.address, other.address) < min(self.end, other.end)

    @property
    def steps_live(self) -> int:
        steps = 0
        for span in self.live:
            steps += span.last_step - span.first_step + 1
        return steps

    def live_among(self, steps: Sequence[int]) -> Iterator[range]:
        """The places, among these rising steps, of those at which it is live."""
        for span in self.live:
            yield range(bisect_left(steps, span.first_step), bisect_right(steps, span.last_step))


@dataclass(slots=True, eq=False)
class Subnet:
    """A function that the runtime launches by itself. The steps of its branches are not its own."""

    mode: str
    """`TPU_STATIC`, `TPU_DYNAMIC`, `CPU`, `SWITCH` or `MERGE`."""
    first_step: int
    last_step: int


class Step(Struct, frozen=True, gc=False):
    operation: Operation
    subnet: Subnet | None = None


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    """Weights too, in order of birth."""
    inputs: list[Tensor | None] = field(default_factory=list)
    outputs: Sequence[Tensor | None] = ()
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
