"""What a memory section stores. Addresses are absolute; offsets count from the start of their region."""

from typing import Literal

from reportgen.core.units import human
from reportgen.model import Only, Record

Role = Literal["activation", "input", "output", "scratch", "weight"]
RegionKind = Literal["activations", "io", "private", "l2", "weights"]
Fault = Literal["overwritten", "overwrites", "outside", "misplaced"]
Strategy = Literal["real", "first_fit", "largest_first", "search"]
WeightSource = Literal["declared", "log", "upper_bound"]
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
    family_name: str = ""
    """What charts and tables call its family."""
    gaps: tuple[tuple[int, int], ...] = ()
    """The first and last step of each stretch of its life in which it is not live, such as another branch."""


class Clash(Record, frozen=True, array_like=True):
    """A write over a live tensor. Both are given by id."""

    victim: int
    writer: int
    step: int


def clash_name(victim: str, writer: str) -> str:
    """What a finding calls the place on the map."""
    return f"{writer} over {victim}"


class Patch(Record, frozen=True, array_like=True):
    """An area of a map in which tensors lie that are not listed."""

    first_step: int
    last_step: int
    offset: int
    size_bytes: int


class Timeline(Record, frozen=True):
    """A region over time. Of a long run, it keeps the steps with the highest and lowest values."""

    steps: tuple[int, ...]
    live_bytes: tuple[int, ...]
    highest_offsets: tuple[int, ...]


class PeakShare(Record, frozen=True):
    tensor: int
    own_bytes: int
    """Bytes that are shared go to the tensor that starts lowest, then the largest; all add up to the peak."""
    next_read: int | None
    """The first step, from the peak on, that reads it."""
    tied_steps: int | None = None
    """At how many of the steps that tie for the peak it is live."""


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
    clashes: tuple[Clash, ...] = ()
    """Those whose writer lies here."""
    timeline: Timeline | None = None
    """For L2."""
    shares: tuple[PeakShare, ...] = ()
    """For L2, what is live at its peak. For the I/O region, its inputs and outputs."""


class Allocation(Record, frozen=True):
    """`allocated_bytes` is the sum of the peak, alignment and fragmentation."""

    allocated_bytes: int
    peak_live_bytes: int
    alignment_bytes: int
    fragmentation_bytes: int

    @property
    def lower_bound_bytes(self) -> int:
        return self.peak_live_bytes + self.alignment_bytes


class TiedStep(Record, frozen=True):
    step: int
    layer: str
    op: str
    line: int
    largest: tuple[int, ...]
    """Ids of the largest tensors that are live then."""


class Peak(Record, frozen=True):
    step: int
    layer: str
    op: str
    line: int
    tensor_count: int
    shares: tuple[PeakShare, ...]
    tie_count: int
    """How many steps have as many live bytes as this one, which is the first of them."""
    ties: tuple[TiedStep, ...] = ()
    next_bytes: int | None = None
    """The most live bytes at any other step. Shrinking only what is live at the ties gets no lower."""
    common: tuple[int, ...] = ()
    """If several steps tie, the ids of the largest tensors that are live at all of them."""
    common_count: int = 0
    common_bytes: int = 0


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
    io_bytes: int | None = None
    l2_bytes: int | None = None
    harmless_overlaps: int = 0
    """Those of `overlaps` that change no result."""
    misplaced_views: int = 0
    alike: tuple[str, ...] = ()
    """The names of the nets that differ from this one only by their layer's number."""
    shares_weights: bool = False
    """An earlier net has the same weights, so they are not counted again."""
    unknown_sizes: int = 0
    """How many tensors no check covers, because their size or address is unknown."""

    @property
    def fault_count(self) -> int:
        return self.overlaps - self.harmless_overlaps + self.outside + self.misplaced_views


class DeviceMemory(Record, frozen=True):
    """What the runtime reserves for all modules together."""

    weight_bytes: int | None
    weights_from: WeightSource
    activation_bytes: int
    io_bytes: int
    private_bytes: int
    largest_net: str
    """The one that sets the size of the activations."""
    devices: int
    is_llm: bool
    instruction_bytes: int | None
    """From `model.log`. It is not part of the total, which would otherwise change when the log is absent."""
    incomplete: str = ""
    """Which nets or files the figures lack, as a clause."""

    @property
    def only(self) -> Only:
        """How the total relates to the true one."""
        return "at_least" if self.incomplete else "at_most" if self.weights_from == "upper_bound" else None

    @property
    def parts(self) -> dict[str, int]:
        return {
            "weights": self.weight_bytes or 0,
            "activations": self.activation_bytes + self.private_bytes,
            "I/O region": self.io_bytes,
        }

    @property
    def total_bytes(self) -> int | None:
        return None if self.weight_bytes is None else sum(self.parts.values())


class Fit(Record, frozen=True):
    """What a build needs of one memory. The need lies between the two figures."""

    memory: str
    size_bytes: int
    least_bytes: int
    most_bytes: int | None
    is_from_file: bool = False
    """The file gives the memory's size, and not the config."""

    @property
    def fits(self) -> bool | None:
        if self.least_bytes > self.size_bytes:
            return False
        return True if self.most_bytes is not None and self.most_bytes <= self.size_bytes else None

    @property
    def sentence(self) -> str:
        size = human(self.size_bytes, "bytes")
        answer = {True: "fits", False: "does not fit", None: "may not fit"}[self.fits]
        return f"The build {answer} in {self.memory}, which holds {size}: it needs {self.need}."

    @property
    def need(self) -> str:
        least, most = (human(size or 0, "bytes") for size in (self.least_bytes, self.most_bytes))
        if self.most_bytes is None:
            return f"at least {least}"
        return least if self.least_bytes == self.most_bytes else f"between {least} and {most}"


class MemoryFacts(Record, frozen=True):
    module_count: int
    modules: tuple[ModuleFacts, ...]
    device: DeviceMemory
    capacity_bytes: int | None = None
    left_out: tuple[str, ...] = ()
    """The first of the files that could not be read or used."""
    fits: tuple[Fit, ...] = ()
