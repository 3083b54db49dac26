"""What a memory section stores. Addresses are absolute; offsets count from the start of their region."""

from typing import Literal

from reportgen.model import Record

Role = Literal["activation", "input", "output", "scratch", "weight"]
RegionKind = Literal["activations", "io", "private", "l2", "weights"]
Fault = Literal["overwritten", "overwrites", "outside"]
Strategy = Literal["real", "first_fit", "largest_first", "search"]
LocalRole = Literal["loaded", "weight", "computed", "stored", "scratch"]


class TensorFacts(Record, frozen=True):
    id: int
    """Unique in its module."""
    name: str
    value: str
    """`%419`."""
    location: str
    """`#loc685`; empty where the location is written in place."""
    line: int
    op: str
    shape: str
    dtype: str
    address: int
    size_bytes: int | None
    first_step: int
    last_step: int
    """A weight is there throughout, so its two steps are its first and last use."""
    role: Role = "activation"
    family: int | None = None
    """The id of the oldest tensor that it shares bytes with in place."""
    operands: tuple[int, ...] = ()
    """Ids of the first tensors that its producer reads."""
    readers: tuple[str, ...] = ()
    """The first layers that read it."""
    reader_count: int = 0
    fault: Fault | None = None
    inner_op: str = ""
    """Where `op` is a layer group or a parallel region, the op inside that computes it."""


class Patch(Record, frozen=True, array_like=True):
    """An area of a map in which tensors lie that are not listed."""

    first_step: int
    last_step: int
    offset: int
    size_bytes: int


class RegionFacts(Record, frozen=True):
    kind: RegionKind
    name: str
    start: int
    declared_bytes: int | None
    used_bytes: int
    """Up to the end of the highest tensor."""
    peak_live_bytes: int
    peak_step: int
    tensor_count: int
    tensors: tuple[TensorFacts, ...]
    rest: tuple[Patch, ...] = ()


class Timeline(Record, frozen=True):
    """The activation region over time. Each value is the largest of `stride` steps."""

    stride: int
    live_bytes: tuple[int, ...]
    highest_offsets: tuple[int, ...]


class Allocation(Record, frozen=True):
    """`allocated_bytes` is the sum of the peak, alignment and fragmentation."""

    allocated_bytes: int
    peak_live_bytes: int
    alignment_bytes: int
    fragmentation_bytes: int

    @property
    def lower_bound_bytes(self) -> int:
        return self.peak_live_bytes + self.alignment_bytes


class PeakShare(Record, frozen=True):
    tensor: int
    own_bytes: int
    """Bytes that are shared go to the tensor that starts lowest, then the largest; all add up to the peak."""
    next_read: int | None
    """The first step, from the peak on, that reads it."""


class Peak(Record, frozen=True):
    step: int
    layer: str
    op: str
    line: int
    tensor_count: int
    shares: tuple[PeakShare, ...]


class BlockFacts(Record, frozen=True):
    name: str
    first_step: int
    last_step: int
    size_bytes: int
    tensor_count: int = 1
    pieces: tuple[Patch, ...] = ()
    """Where parts of an in-place family live for different times, each part, from the block's start."""


class Layout(Record, frozen=True):
    strategy: Strategy
    size_bytes: int
    offsets: tuple[int, ...]
    """One for each of `Replay.blocks`."""
    same_as_real: bool = False
    """Every block is at its real address."""


class Placement(Record, frozen=True):
    """A new address for every tensor of the activation region, as columns. Line and value name a tensor."""

    size_bytes: int
    lines: tuple[int, ...]
    values: tuple[str, ...]
    addresses: tuple[int, ...]


class Replay(Record, frozen=True):
    reproduced: bool
    """The smaller of the compiler's two strategies gives the declared size."""
    block_count: int
    blocks: tuple[BlockFacts, ...]
    """All, or those nearest the peak."""
    layouts: tuple[Layout, ...]
    seed: int
    orders_tried: int
    saving_bytes: int | None
    """None unless proven; `doubt` then says why."""
    doubt: str = ""
    placement: Placement | None = None
    """Where a saving is proven."""
    window: tuple[int, int] | None = None
    """The first and last step that `blocks` cover, where they are not all."""


class LayerWeights(Record, frozen=True):
    layer: str
    size_bytes: int
    tensor_count: int
    largest: str
    shape: str
    dtype: str


class LocalBuffer(Record, frozen=True):
    name: str
    value: str
    location: str
    line: int
    op: str
    shape: str
    dtype: str
    role: LocalRole
    address: int
    size_bytes: int
    """In each lane."""
    first_timestep: int
    last_timestep: int
    """Lower than the first when it lives on into the next slice's round."""
    operands: tuple[int, ...] = ()
    """Places, among its group's buffers, of those that it is computed from."""
    held: bool = False
    """Loaded once, and kept for all slices."""


class GroupFacts(Record, frozen=True):
    name: str
    step: int
    line: int
    op_count: int
    slices: dict[str, int]
    """By axis: n, c, d, h, w. Axes that are not sliced are absent."""
    timesteps: int
    loaded_bytes: int | None
    stored_bytes: int | None
    local_bytes: int
    buffers: tuple[LocalBuffer, ...] = ()
    """Empty when the group is not drawn."""


class ModuleFacts(Record, frozen=True):
    file: str
    name: str
    """Tells it from the section's other modules."""
    chip: str
    mode: str
    address_mode: str
    cores: int | None
    steps: int
    subnets: int
    dynamic: bool
    alignment_bytes: int
    local_bytes: int | None
    """The chip's local memory in each lane."""
    declared_bytes: int
    weight_bytes: int | None
    overlaps: int
    outside: int
    allocation: Allocation | None
    """None when the size of an activation is unknown."""
    group_count: int
    weighted_layers: int
    regions: tuple[RegionFacts, ...] = ()
    """Activations first. Empty, like all that follows, when the module is not drawn."""
    timeline: Timeline | None = None
    peak: Peak | None = None
    largest: tuple[int, ...] = ()
    longest_lived: tuple[int, ...] = ()
    """Tensor ids, like `largest`."""
    replay: Replay | None = None
    not_replayed: str = ""
    """Why there is no replay."""
    weights: tuple[LayerWeights, ...] = ()
    groups: tuple[GroupFacts, ...] = ()


class MemoryFacts(Record, frozen=True):
    module_count: int
    modules: tuple[ModuleFacts, ...]
    capacity_bytes: int | None = None
