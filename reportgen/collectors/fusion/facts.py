"""What a fusion section stores. Operators, tensors and subgraphs refer to each other by position."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import field

from reportgen.model import Record
from reportgen.roofline.calls import Kind as Kind

Strategy = Literal["unfused", "fusion", "epilogue", "compile"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)

Backend = Literal["cpu", "gpu"]
"""Whose rules of Inductor the strategy `compile` follows."""

Bound = Literal["compute", "memory", "unknown"]
Cause = Literal[
    "unfused",
    "output",
    "unused",
    "fork",
    "join",
    "alone",
    "kind",
    "heavy",
    "broadcast",
    "on_chip",
    "split",
    "library",
]

Mode = Literal["eval", "train"]
Phase = Literal["forward", "backward", "recompute"]
Role = Literal["weights", "optimizer", "inputs", "gradients", "activations", "temporaries"]
"""What memory holds. The forward pass makes activations, the backward pass gradients, and
it and the optimiser's step temporaries."""
Grounds = Literal["example", "routing", "assumed"]
"""Where values came from: the example inputs, an even spread of tokens over experts, or stand-ins."""
Caveat = Literal[
    "autocast",
    "autocast_lost",
    "cpu_dropout",
    "unfused_attention",
    "math_attention",
    "unrolled_recurrence",
    "flex_attention",
    "grouped_experts",
    "tensor_subclass",
    "packed_weights",
    "exported",
]
"""A way in which the captured graph may differ from a real run."""

LARGE_SUBGRAPH = 10
"""A subgraph of more operators is unlikely to become one kernel."""


class Hardware(Record, frozen=True):
    name: str
    peak_flops_per_s: float
    bytes_per_s: float
    on_chip_bytes: int | None
    """The fast memory of one core, in which a fused kernel holds its tile or row."""
    dtype: str = ""
    """The precision for which the peak is given."""
    source: str = ""
    default: bool = False
    """The config named no hardware."""
    other_peaks: dict[str, float] = field(default_factory=dict)
    """FLOP/s by precision, for the products that do not run in `dtype`."""
    memory_bytes: int | None = None
    launch_us: float | None = None
    """What it costs to start one kernel."""
    memory_sizes: tuple[int, ...] = ()
    """Those that the preset comes with, if `memory_bytes` is one of them."""

    @property
    def ridge(self) -> float:
        """The intensity above which a subgraph is compute-bound."""
        return self.peak_flops_per_s / self.bytes_per_s

    def flops_at_peak(self, operator: "Operator") -> float:
        """The FLOPs in `dtype` that would take as long as the operator's own."""
        own_peak = self.other_peaks.get(operator.precision)
        return operator.flops * self.peak_flops_per_s / own_peak if own_peak else operator.flops

    def operator_us(self, operator: "Operator") -> float:
        return self.time_us(self.flops_at_peak(operator), operator.size_bytes)

    def time_us(self, flops: float, size_bytes: int) -> float:
        return max(flops / self.peak_flops_per_s, size_bytes / self.bytes_per_s) * 1e6

    def bound(self, flops: float, size_bytes: int) -> Bound:
        return "compute" if flops / self.peak_flops_per_s > size_bytes / self.bytes_per_s else "memory"


class Tensor(Record, frozen=True):
    """A piece of memory with one content: views share it, and an in-place operator makes a new one."""

    size_bytes: int
    role: Literal["result", "weight", "input"] = "result"
    kept: bool = False
    """It is written to memory under any fusion, as a model output is."""


class Access(Record, frozen=True):
    tensor: int
    size_bytes: int
    part: int = 0
    """Tells apart different slices of one tensor. 0 is the whole."""


class Operator(Record, frozen=True):
    name: str
    """What `split_after` and `fuse` call it: its module's path, or that and the function."""
    label: str
    """Its name in a pattern, such as `Conv`."""
    kind: Kind
    target: str
    """The ATen operator."""
    module: str
    node: int
    shape: tuple[int, ...]
    dtype: str
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    macs: int = 0
    flops: int = 0
    """0 when the kind is unknown."""
    row_bytes: int = 0
    """For a normalisation or a reduction: how much of its input goes into one statistic."""
    measured_us: float | None = None
    spread_us: float = 0
    kernels: tuple[int, ...] = ()
    """The kernels of `Compiled` that hold its work, by order of launch."""
    phase: Phase = "forward"
    precision: str = ""
    """For an operator with MACs: the precision that they run in, such as `bfloat16`, `tf32` or `float8`."""

    @property
    def size_bytes(self) -> int:
        return sum(access.size_bytes for access in (*self.reads, *self.writes))


def heaviest(operators: Iterable[Operator]) -> Operator:
    """The operator that a subgraph is named after. The choice does not depend on the hardware."""
    return max(operators, key=lambda each: (each.macs, each.size_bytes))


class Node(Record, frozen=True):
    """A line of the FX graph. It may compute no operator (a view) or several (an opened leaf)."""

    name: str
    target: str


class Graph(Record, frozen=True):
    nodes: tuple[Node, ...]
    operators: tuple[Operator, ...]
    """In execution order."""
    tensors: tuple[Tensor, ...]
    classes: dict[str, str] = field(default_factory=dict)
    """The class of each module that computes something, by path, in the order of their first calls."""


class Ending(Record, frozen=True):
    cause: Cause
    at: str = ""
    """The label of the operator that could not be taken in, or that stands alone."""


class Subgraph(Record, frozen=True):
    operators: tuple[int, ...]
    pattern: str
    macs: int
    flops: int
    unfused_bytes: int
    external_bytes: int
    bound: Bound
    time_us: float
    ending: Ending

    @property
    def likeness(self) -> tuple[object, ...]:
        return self.pattern, self.flops, self.unfused_bytes, self.external_bytes, self.ending.cause

    @property
    def saved_bytes(self) -> int:
        return self.unfused_bytes - self.external_bytes

    @property
    def reduction_percent(self) -> float:
        return 100 * self.saved_bytes / self.unfused_bytes if self.unfused_bytes else 0

    @property
    def intensity(self) -> float | None:
        return self.flops / self.external_bytes if self.external_bytes and self.bound != "unknown" else None


class Alike(Record, frozen=True):
    """Subgraphs of one pattern, cost and ending, as the layers of a model repeat them."""

    first: Subgraph
    """Without its operators, which an excerpt may lack."""
    position: int
    name: str
    """The name of its heaviest operator, or in older reports of its first."""
    size: int
    count: int


class Totals(Record, frozen=True):
    """One partition on one piece of hardware."""

    strategy: Strategy
    hardware: str
    subgraphs: int
    macs: int
    flops: int
    external_bytes: int
    time_us: float
    memory_bound_subgraphs: int
    memory_bound_us: float
    achieved_us: float | None = None
    """On a GPU preset: the time at the rates that real kernels reach, without the cost of starting them."""

    @property
    def memory_bound_percent(self) -> float:
        return 100 * self.memory_bound_us / self.time_us if self.time_us else 0


class Pattern(Record, frozen=True):
    pattern: str
    subgraphs: int
    unfused_bytes: int
    external_bytes: int
    time_us: float


class Gain(Record, frozen=True):
    """What fusing one pattern saves in all its places."""

    pattern: str
    places: int
    saved_us: float | None
    """None where an early report did not record it."""
    saved_bytes: int


class MissedFusion(Record, frozen=True):
    """Two neighbouring subgraphs that could be joined, standing for all pairs like them."""

    producer: str
    consumer: str
    """Operators of the first such pair, as `fuse` takes them."""
    producer_pattern: str
    consumer_pattern: str
    ending: Ending
    saved_bytes: int
    """What joining the first pair saves."""
    pairs: int
    gain: Gain
    """What joining all of them saves."""
    fuse: tuple[tuple[str, str], ...] = ()
    """Only for the first in the ranking: a value for the option `fuse` that joins the pairs."""
    fuse_gain: Gain | None = None
    """What that value saves. It may leave some pairs out."""
    by_compile: Literal["all", "edge", "nothing"] | None = None
    """What `torch.compile` is predicted to fuse: both subgraphs, the operators beside the cut, or nothing."""


class Balance(Record, frozen=True):
    smallest: int
    largest: int
    mean: float
    median: float
    histogram: tuple[tuple[int, int], ...]
    """Operators in a subgraph, and how many subgraphs have that many."""
    singles: tuple[Pattern, ...]
    large: tuple[Pattern, ...]
    patterns: tuple[Pattern, ...]
    """The ten most frequent."""
    missed: tuple[MissedFusion, ...]

    @property
    def single_count(self) -> int:
        return sum(count for size, count in self.histogram if size == 1)

    @property
    def large_count(self) -> int:
        return sum(count for size, count in self.histogram if size > LARGE_SUBGRAPH)


class Unknown(Record, frozen=True):
    """Operators of one target that have no cost rule, or whose size depends on the data."""

    target: str
    count: int
    first: str
    size_bytes: int
    sized: bool
    may_multiply: bool = False
    """It takes two matrices, so it may hold a matrix product."""


class Measurement(Record, frozen=True):
    device: str
    runs: int
    total_us: float
    spread_us: float


class Agreement(Record, frozen=True):
    """Of the edges between two operators, how many a strategy and the compiler each keep in one kernel."""

    strategy: Strategy
    both: int
    predicted_only: int
    compiled_only: int
    neither: int

    @property
    def percent(self) -> float | None:
        edges = self.both + self.predicted_only + self.compiled_only + self.neither
        return 100 * (self.both + self.neither) / edges if edges else None


class Compiled(Record, frozen=True):
    """What Inductor made of the same graph."""

    device: str
    kernels: int
    library_calls: int
    """Those of the kernels that it leaves to a library, such as cuDNN or oneDNN."""
    unplaced_operators: int
    """Folded away, or in a kernel that does not name its origin."""
    agreements: tuple[Agreement, ...]


class Prediction(Record, frozen=True):
    """What default `torch.compile` is predicted to do, whichever strategy the section uses."""

    kernels: int
    """More than its subgraphs where a kernel holds no operator of its own, as one that lays out a weight."""
    library_calls: int
    free: tuple[Gain, ...]
    """Its fusions that save most time."""
    by_hand: tuple[Gain, ...]
    """The joins of two of its kernels that would save most time."""
    backend: Backend = "cpu"


class Decision(Record, frozen=True):
    """A line of the model's code that reads a tensor's values, and what it got."""

    place: str
    source: str
    kind: Literal["branch", "number", "size"]
    outcomes: tuple[str, ...]
    """The first few that differ."""
    grounds: Grounds
    times: int = 1

    @property
    def outcome(self) -> str:
        """Such as `False`, or `size [32, 2]`."""
        return ("size " if self.kind == "size" else "") + " or ".join(self.outcomes)


class Holder(Record, frozen=True):
    """Memory of one role in the modules of one class whose paths differ only in their numbers."""

    modules: str
    """Such as `layers.*.mlp`."""
    module_class: str
    role: Role
    tensors: int
    size_bytes: int


class Checkpoint(Record, frozen=True):
    """What activation checkpointing of some modules would gain and cost."""

    modules: str
    """As the option `checkpoint` takes them."""
    count: int
    peak_bytes: int
    added_us: float
    """Their forward pass once more, unfused."""


class BatchFit(Record, frozen=True):
    given: int
    largest: int
    """0 when not even one sample fits."""
    exact: bool = True
    """False when it is a lower bound, because the model does other work at other batch sizes."""
    dimension: int = 0
    """Of the first input."""


class Memory(Record, frozen=True):
    """What is alive while the operators run one after another."""

    peak_bytes: int
    peak_operator: int
    """One past the last operator stands for the optimiser's step, here and in `steps`."""
    peak_name: str
    at_peak: dict[Role, int]
    holders: tuple[Holder, ...]
    """The largest holders of memory at the peak."""
    steps: tuple[int, ...]
    """Positions of operators. In a long graph, those at which memory is highest or lowest."""
    alive: dict[Role, tuple[int, ...]]
    """Bytes at each of `steps`."""
    backward_from: int | None = None
    batch: BatchFit | None = None
    checkpoints: tuple[Checkpoint, ...] = ()
    """The greatest gain first."""
    from_last_use: bool = False
    """The graph was exported, so each tensor counts as freed after its last use."""
    allowed_bytes: int = 0
    """What a GPU needs besides the tensors when its memory is full: context, workspaces and cached segments."""
    batch_is_unclear: bool = False
    """More than one dimension of the inputs could be the batch."""


class Capture(Record, frozen=True):
    model: str
    method: Literal["symbolic", "eager", "export", "pt2"]
    inputs: tuple[str, ...]
    parameters: int
    fallback_reason: str = ""
    """Why the graph has no nodes from symbolic tracing, or why it was exported."""
    mode: Mode = "eval"
    optimizer: str | None = None
    decisions: tuple[Decision, ...] = ()
    caveats: tuple[Caveat, ...] = ()


class FusionFacts(Record, frozen=True):
    capture: Capture
    hardware: Hardware
    strategy: Strategy
    operator_count: int
    """The operators of the whole model. When `graph` has fewer, it and `subgraphs` are an excerpt."""
    graph: Graph
    subgraphs: tuple[Subgraph, ...]
    """In the order of their first operators."""
    unedited: tuple[int, ...]
    """For each operator, the subgraph that the strategy gave it before `split_after` and `fuse`."""
    edited: bool
    totals: Totals
    strategies: tuple[Totals, ...]
    """Each strategy without edits."""
    targets: tuple[tuple[Hardware, Totals], ...]
    """The chosen strategy, without edits, on each preset."""
    traffic: tuple[Pattern, ...]
    """The patterns that move most bytes before fusion."""
    costliest: tuple[Alike, ...]
    alike_count: int
    """How many different subgraphs there are, of which `costliest` may hold only some."""
    balance: Balance
    unknown: tuple[Unknown, ...] = ()
    measurement: Measurement | None = None
    compiled: Compiled | None = None
    measured_from: str | None = None
    memory: Memory | None = None
    """None when a size depends on the data, and in reports from before it was recorded."""
    prediction: Prediction | None = None
    """None in reports from before it was recorded."""

    def realistic_us(self, totals: Totals) -> float | None:
        """The time at the rates that kernels reach, or else at the peaks, plus the cost of starting each."""
        launch_us = self.hardware.launch_us
        time_us = totals.time_us if totals.achieved_us is None else totals.achieved_us
        return None if launch_us is None else time_us + launch_us * totals.subgraphs

    @property
    def usable_bytes(self) -> int | None:
        """The highest peak that fits in the hardware's memory."""
        capacity = self.hardware.memory_bytes
        return capacity - self.memory.allowed_bytes if capacity and self.memory else None

    @property
    def does_not_fit(self) -> bool:
        return bool(
            self.memory and self.usable_bytes is not None and self.memory.peak_bytes > self.usable_bytes
        )

    def under(self, strategy: Strategy) -> Totals:
        return next(totals for totals in self.strategies if totals.strategy == strategy)

    @property
    def unfused(self) -> Totals:
        return self.under("unfused")

    @property
    def saved_percent(self) -> float:
        before = self.unfused.external_bytes
        return 100 * (before - self.totals.external_bytes) / before if before else 0

    @property
    def complete(self) -> bool:
        return len(self.graph.operators) == self.operator_count
