"""What a Kineto section stores.

Times are microseconds. Unless a name says otherwise they are totals over the whole trace and all ranks:
`KinetoFacts.per_step` gives the figure for one step of one rank.
"""

import json
import zlib
from typing import Literal

from reportgen.model import Record
from reportgen.roofline.calls import Family

DeviceKind = Literal["gpu", "mtia", "cpu"]
WorkKind = Literal["compute", "communication", "copy", "wait"]
PathKind = Literal["host", "launch", "compute", "communication", "copy", "gap"]
Level = Literal["minimal", "standard", "maximal"]
Feature = Literal["steps", "device", "shapes", "stacks", "modules", "memory", "counters"]
Phase = Literal["prefill", "decode"]
StepSource = Literal["config", "profiler", "vllm", "sglang", "generate", "repeated"]
RankBasis = Literal["collectives", "stages", "steps"]
BAR_KINDS = (
    "step",
    "annotation",
    "operator",
    "runtime",
    "compute",
    "communication",
    "copy",
    "wait",
    "other",
    "product",
    "attention",
    "convolution",
    "normalisation",
    "elementwise",
    "reduction",
)
"""Timelines store positions in this, so new kinds go last. `compute` is a kernel of no known kind."""
LONGEST_BAR_NAME = 160
"""Of the names that a timeline has no room to keep whole."""
MOST_LAUNCHERS = 12
OUTSIDE_OPERATORS = "(Python, in no operator)"
"""Stands for a name where the host is in no operator and no annotation."""
Sizes = tuple[int | tuple[int, ...], ...]
"""Those of one tensor, or of each tensor in a list."""


def _per_second(amount: float | None, time_us: float) -> int | None:
    return round(amount / time_us * 1e6) if amount and time_us else None


class Split(Record, frozen=True):
    """Disjoint parts of a stretch of device time. Without a device, operators count as compute."""

    compute_us: float = 0
    overlapped_us: float = 0
    """Compute and communication at once."""
    exposed_us: float = 0
    """Communication with no compute beside it."""
    copy_us: float = 0
    idle_us: float = 0

    @property
    def parts(self) -> tuple[float, ...]:
        return (self.compute_us, self.overlapped_us, self.exposed_us, self.copy_us, self.idle_us)

    @property
    def total_us(self) -> float:
        return sum(self.parts)


class Idle(Record, frozen=True):
    """Idle time, by what the event after it waited for."""

    host_us: float = 0
    kernel_us: float = 0
    other_us: float = 0

    @property
    def total_us(self) -> float:
        return self.host_us + self.kernel_us + self.other_us


class Share(Record, frozen=True):
    name: str
    time_us: float


class StepMarks(Record, frozen=True):
    """Which ranges of the trace were taken as its steps."""

    source: StepSource
    name: str


class StepTimes(Record, frozen=True):
    """Medians over all steps, or over those of one phase. Each step counts with its slowest rank."""

    count: int
    pace_us: float
    wall_us: float
    phase: Phase | None = None


class Step(Record, frozen=True):
    number: int
    wall_us: float
    """From its start on the host until its device work ends, on its slowest rank."""
    rank: int
    """The slowest."""
    split: Split
    """Of the time from the end of the step before to its own end, as the mean of the rank's devices."""
    phase: Phase | None = None


class Stream(Record, frozen=True):
    name: str
    events: int
    busy_us: float
    idle: Idle
    max_queue: int


class Launches(Record, frozen=True):
    count: int
    median_delay_us: float
    """From the return of the launch call to the start on the device."""
    p95_delay_us: float
    mean_queue: float
    """Events launched but not yet started, as each launch finds them."""
    max_queue: int


class Rank(Record, frozen=True):
    """One trace file."""

    rank: int
    file: str
    events: int
    device: str
    split: Split
    """Of its steps, like `KinetoFacts.split`."""
    idle: Idle | None = None
    launches: Launches | None = None
    step_median_us: float | None = None
    step_pace_us: float | None = None


class StepGrid(Record, frozen=True):
    """A row for each rank and a column for each step. None where a rank lacks the step."""

    ranks: tuple[int, ...]
    steps: tuple[int, ...]
    wall_us: tuple[tuple[float | None, ...], ...]
    splits: tuple[tuple[Split | None, ...], ...]


class Excess(Record, frozen=True):
    """An activity that takes longer in one rank or step than in the others."""

    name: str
    time_us: float
    usual_us: float


class Straggler(Record, frozen=True):
    """Times are per step."""

    rank: int
    delay_us: float
    waited_for: bool
    """The others wait for it in collectives. Otherwise its steps are just longer."""
    causes: tuple[Excess, ...]
    waiting_ranks: tuple[int, ...] = ()
    """The first of those that wait for it, where its process group is only a part of the job."""
    waiting: int | None = None
    """How many ranks wait for it in that group."""


class Pipeline(Record, frozen=True):
    """The bubble of a pipeline: the time in which its stages have nothing to compute."""

    waiting_us: float
    """In sends and receives, and in the collectives at the end of a step."""
    draining_us: float
    """Idle at the end of a step, while other stages finish."""

    @property
    def bubble_us(self) -> float:
        return self.waiting_us + self.draining_us


class FileFaults(Record, frozen=True):
    """A file that was left out or needed corrections. The numbers count events."""

    file: str
    state: str
    events: int | None = None
    lost: int = 0
    repaired: int = 0
    overlong: int = 0
    missing_kernels: int = 0
    early: int = 0
    unknown: int = 0


class Op(Record, frozen=True):
    name: str
    count: int
    self_us: float
    total_us: float
    device_us: float = 0
    """Of the device work that it launched itself."""
    backward_host_us: float = 0
    """Of the backward operators that it gave rise to."""
    backward_device_us: float = 0
    source: str = ""
    """The user's frame under which it spent most. For a backward operator, that of its forward one."""
    step_us: float | None = None
    """Self time in one step of one rank."""


class Annotation(Record, frozen=True):
    name: str
    count: int
    total_us: float
    device_us: float = 0


class Kernel(Record, frozen=True):
    name: str
    kind: WorkKind
    count: int
    total_us: float
    max_us: float
    grid: str = ""
    launch: str = ""
    """The grid, block and the like of the launches that took most."""
    step_us: float | None = None
    launchers: tuple[Share, ...] = ()
    """The operators that launched most of its time, the largest first."""


class ModuleOp(Record, frozen=True):
    """An outermost forward operator of a module, with everything nested in it."""

    name: str
    calls: int
    host_us: float
    device_us: float = 0


class Module(Record, frozen=True):
    """Times are those of its operators, without Python between them, and include its submodules.

    Where the trace has steps, only what ran in one counts.
    """

    path: tuple[str, ...]
    """From the root. Eager frames give `("Net_0", "Conv2d_3")`: a class, numbered in the order of first
    calls. TorchScript gives attribute names after the root's class: `("Net", "layer1", "0")`."""
    type: str = ""
    calls: int | None = None
    """Only eager frames tell."""
    forward_host_us: float = 0
    forward_device_us: float = 0
    backward_host_us: float = 0
    backward_device_us: float = 0
    ops: tuple[ModuleOp, ...] = ()
    """Directly inside it, in the order of their first calls."""

    @property
    def host_us(self) -> float:
        return self.forward_host_us + self.backward_host_us

    @property
    def device_us(self) -> float:
        return self.forward_device_us + self.backward_device_us


class Frame(Record, frozen=True):
    """A node of the flame graph. They are listed parents first, each followed by its descendants."""

    name: str
    depth: int
    host_us: float = 0
    device_us: float = 0
    operator: bool = False


class Shape(Record, frozen=True):
    """The calls of one operator with the same input shapes, types and strides."""

    op: str
    inputs: str
    count: int
    host_us: float
    device_us: float = 0
    """Like `host_us`, it includes nested operators."""
    strides: str = ""
    non_contiguous: tuple[int, ...] = ()
    """Positions among the inputs."""
    concrete: str = ""
    """Those of the calls that took most."""
    flops: float | None = None
    """Of all these calls."""
    extra: str = ""
    """Keyword arguments and other metadata."""
    record_ids: str = ""

    @property
    def time_us(self) -> float:
        return self.device_us or self.host_us

    @property
    def flops_per_s(self) -> int | None:
        return _per_second(self.flops, self.time_us)


class Collective(Record, frozen=True):
    name: str
    count: int
    total_us: float
    size_bytes: int | None = None
    """Of one call."""
    dtype: str = ""
    group_size: int | None = None
    fastest_us: float = 0
    """The call with the least waiting for other ranks in it."""

    @property
    def sent_bytes(self) -> float:
        """By each rank in one call. An all-reduce sends each byte twice, and a rank keeps its own part."""
        name, size, others = (
            self.name.lower().replace("_", ""),
            self.size_bytes or 0,
            1 - 1 / (self.group_size or 1),
        )
        if "allreduce" in name:
            return 2 * size * others
        return size * others if any(word in name for word in ("gather", "scatter", "alltoall")) else size

    @property
    def mean_bytes_per_s(self) -> int | None:
        return _per_second((self.size_bytes or 0) * self.count, self.total_us)

    @property
    def best_bytes_per_s(self) -> int | None:
        return _per_second(self.size_bytes, self.fastest_us)

    @property
    def bus_bytes_per_s(self) -> int | None:
        """What the links carried at best."""
        return _per_second(self.sent_bytes, self.fastest_us) if self.group_size else None


class Counter(Record, frozen=True):
    owner: str
    """The operator or kernel."""
    counter: str
    count: int
    total: float


class Argument(Record, frozen=True):
    """A key of `args` that no other table has a place for."""

    category: str
    key: str
    count: int
    values: str
    example: str
    """The name of an event that has it."""


class Sync(Record, frozen=True):
    """The places where the host waited for the device."""

    op: str
    call: str
    count: int
    blocked_us: float
    stake_us: float
    """Device idle time after it, as far as the host could have worked ahead instead of waiting."""
    source: str = ""


class Holder(Record, frozen=True):
    op: str
    module: str
    blocks: int
    size_bytes: int


class Memory(Record, frozen=True):
    device: str
    peak_bytes: int
    peak_at_us: float
    holders: tuple[Holder, ...]
    unlisted_bytes: int
    """Of holders that were left out."""
    earlier_bytes: int
    """Allocated before the trace began."""
    times_us: tuple[float, ...]
    allocated_bytes: tuple[int, ...]
    reserved_bytes: tuple[int, ...]


class PathPart(Record, frozen=True):
    kind: PathKind
    name: str
    time_us: float


class CriticalPath(Record, frozen=True):
    step: int | None
    """None where the trace has no steps and the path runs through all of it."""
    length_us: float
    by_kind: dict[PathKind, float]
    parts: tuple[PathPart, ...]


class Origin(Record, frozen=True):
    """The operator that an event is, or that launched it. What the trace does not record is empty."""

    op: str
    inputs: str = ""
    module: str = ""
    source: str = ""
    within: str = ""
    """The outermost operator around it, which is the one that the user's code called."""


class StepSpan(Record, frozen=True):
    """From the first to the last event that one step launched on a stream."""

    number: int
    start_ns: int
    end_ns: int


class Lane(Record, frozen=True):
    """A thread or stream, as columns with an entry for each bar, in order of time."""

    name: str
    gaps_ns: tuple[int, ...]
    """Each start less the one before, which stores smaller than the starts."""
    durations_ns: tuple[int, ...]
    rows: tuple[int, ...]
    labels: tuple[int, ...]
    """An index into `Timeline.names`."""
    merged: tuple[int, ...]
    """How many short events a bar stands for; 0 where it is one event's own."""
    origins: tuple[int, ...] = ()
    """An index into `Timeline.origins`; -1 where there is none, and -2 where it was left out."""
    steps: tuple[int, ...] = ()
    """The number of the step that ran or launched it, or -1."""
    launch_lanes: tuple[int, ...] = ()
    """On a stream, the index of the lane that holds its launch call, or -1."""
    launch_leads_ns: tuple[int, ...] = ()
    """On a stream, how long before the bar's start its launch call began."""
    step_spans: tuple[StepSpan, ...] = ()


class Timeline(Record, frozen=True):
    lanes: tuple[Lane, ...]
    names: tuple[str, ...]
    kinds: tuple[int, ...]
    """For each name, an index into `BAR_KINDS`."""
    events: int
    single: int
    """Events with a bar of their own."""
    merged: int
    """Events in merged bars. The rest lie inside another bar, or on a lane that was left out."""
    longest_merged_us: float
    start_us: float = 0
    end_us: float = 0
    lanes_left_out: int = 0
    origins: tuple[Origin, ...] = ()


class Detail(Record, frozen=True):
    """What only a few ranks get. Times count from the rank's first event."""

    rank: int
    timeline: Timeline
    streams: tuple[Stream, ...] = ()
    queue_times_us: tuple[float, ...] = ()
    queue_depths: tuple[int, ...] = ()
    critical_path: CriticalPath | None = None
    memory: tuple[Memory, ...] = ()


class Capture(Record, frozen=True):
    level: Level
    features: tuple[Feature, ...]
    python_frames: int = 0
    categories: dict[str, int] = {}  # noqa: RUF012
    """Events by category."""
    header: dict[str, str] = {}  # noqa: RUF012
    """What the first trace says of its software."""


class Peaks(Record, frozen=True):
    name: str
    flops_per_s: dict[str, float]
    """By precision. Figures from the config have the one key `any`."""
    bytes_per_s: float
    origin: Literal["name", "size", "config"]
    """What told which device it is."""
    source: str = ""
    cache_bytes: int = 0
    units: int = 0

    def peak(self, precision: str) -> float | None:
        return self.flops_per_s.get(precision) or self.flops_per_s.get("any")

    def roof_us(self, flops: float, size_bytes: float, precision: str) -> float | None:
        """The shortest time for this work. None where there is arithmetic at a precision that has no peak."""
        peak = self.peak(precision)
        if flops and not peak:
            return None
        return 1e6 * max(flops / peak if peak else 0, size_bytes / self.bytes_per_s)


def call_key(op: str, dims: tuple[Sizes, ...]) -> str:
    """Short, because shapes can be long."""
    return f"{zlib.crc32(json.dumps([op, dims]).encode()):08x}"


class RooflineRow(Record, frozen=True):
    """The calls of one operator with the same inputs. It holds only the device work that they launch themselves."""

    op: str
    dims: tuple[Sizes, ...]
    """The trace's `Input Dims`."""
    calls: int
    device_us: float
    """Summed over the calls."""
    flops: int | None
    """Of one call, like `bytes` and `roof_us`. None where no rule applies."""
    bytes: int | None
    kind: Family
    dtypes: str = ""
    precision: str = ""
    roof_us: float | None = None
    bound: Literal["compute", "memory"] | None = None
    causal: bool = False
    """Attention under a causal mask, which skips about half of `flops`."""
    module: str = ""
    """The class of the module in which it took most."""
    source: str = ""

    @property
    def at_roof_us(self) -> float | None:
        """Of all calls."""
        return self.roof_us and self.roof_us * self.calls

    @property
    def lost_us(self) -> float | None:
        return None if self.at_roof_us is None else max(self.device_us - self.at_roof_us, 0)

    @property
    def flops_per_s(self) -> float:
        return (self.flops or 0) * self.calls / self.device_us * 1e6

    @property
    def bytes_per_s(self) -> float:
        return (self.bytes or 0) * self.calls / self.device_us * 1e6


class KindTime(Record, frozen=True):
    """Summed over steps and ranks."""

    kind: Family
    time_us: float
    lost_us: float = 0
    """The part that is above the operators' times at their roofs."""
    unjudged_us: float = 0
    """The part for which no roof is known."""


class Uncosted(Record, frozen=True):
    name: str
    why: Literal["no operator", "no shapes", "no rule"]
    time_us: float


class GraphCapture(Record, frozen=True):
    launches: int
    """Of CUDA graphs, in the traces."""
    matched: int
    """Those whose kernels got their operators from a capture."""
    given: bool
    mismatch: str = ""
    """Why the first of the others did not line up."""


class Place(Record, frozen=True):
    """Where a diagnosis found its fault, over all layers. Figures are for one step."""

    module: str
    source: str
    what: str
    """The operators."""
    count: float
    kernels: float
    time_us: float
    fixed_us: float
    size_bytes: float | None = None
    fixed_bytes: float | None = None
    reason: str = ""
    cause: str = ""
    """Which case of its diagnosis this is, such as `unaligned`. It chooses the remedy."""
    op: str = ""
    """The operator, where one stands for the place."""

    @property
    def saved_us(self) -> float:
        return self.time_us - self.fixed_us

    @property
    def saved_bytes(self) -> float:
        return (self.size_bytes or 0) - (self.fixed_bytes or 0)


class Gain(Record, frozen=True):
    action: str
    label: str
    alone_us: float
    """What a step would take with only this action."""
    together_us: float
    """With this action and all that are listed before it."""
    assumes: str
    at_best: bool = False
    """The gain is an upper limit."""
    line: str = ""
    """The code to write."""
    where: str = ""
    other_percent: float | None = None
    """The gain if the profiler slowed the host as it usually does. None where that is known, or changes little."""
    moves: tuple[str, ...] = ()
    """The rows of the roofline whose GPU time it shortens or removes, each as its `call_key`."""


class Outlook(Record, frozen=True):
    """What the replay of one rank predicts. Times are for one step, or for the whole of a trace without steps."""

    rank: int
    step_us: float
    """Today, without `outside_us`."""
    outside_us: float
    """The wait for device work that is not in the file."""
    gains: tuple[Gain, ...]
    """The largest first."""
    floor_us: float | None
    """With all actions, no host time, and every operator that has a roof at that roof."""
    unjudged_us: float
    """The work in a step that has no roof, and is in the floor as it was recorded."""
    steps: tuple[int, ...]
    """The steps that were replayed."""
    measured_us: float
    replayed_us: float
    """The mean of those steps with nothing changed."""

    places: dict[str, tuple[Place, ...]] = {}  # noqa: RUF012
    """By diagnosis."""
    traced_us: float | None = None
    """The step under the profiler, where `step_us` was timed without it."""
    likely_us: float | None = None
    """What the step likely takes without the profiler, where it was not timed and the host matters."""

    def gain(self, action: str) -> Gain | None:
        return next((each for each in self.gains if each.action == action), None)

    def percents(self, gain: Gain) -> tuple[float, float]:
        """The least and the most that an action gains."""
        traced = self.percent(gain.alone_us)
        other = traced if gain.other_percent is None else gain.other_percent
        return min(traced, other), max(traced, other)

    def percent(self, time_us: float) -> float:
        """How much shorter than today's step this is."""
        return 100 * (1 - time_us / self.step_us)


class Efficiency(Record, frozen=True):
    peaks: Peaks | None
    """None for a device that is not known."""
    kinds: tuple[KindTime, ...] = ()
    uncosted: tuple[Uncosted, ...] = ()
    """The largest."""
    uncosted_us: float = 0
    graphs: GraphCapture | None = None
    outlook: Outlook | None = None

    @property
    def total_us(self) -> float:
        return sum(each.time_us for each in self.kinds)


class Compilation(Record, frozen=True):
    """The time that `torch.compile` spent compiling in one step of one rank."""

    rank: int
    step: int | None
    """None where the trace has no steps."""
    time_us: float
    is_repeat: bool
    """The function was compiled before, or the warm-up was already over."""
    function_ids: tuple[str, ...] = ()
    """torch's compile ids, such as `0/1`: the function's number, and how often it was compiled before."""
    source: str = ""

    @property
    def name(self) -> str:
        return f"Rank {self.rank}" if self.step is None else f"Step {self.step}, rank {self.rank}"


class GraphBreak(Record, frozen=True):
    """A compiled region that resumes another one."""

    region: str
    """The compile id of the function that was interrupted."""
    breaks: int
    """In one step."""
    eager: tuple[str, ...] = ()
    """The operators that ran outside a graph just before it."""
    source: str = ""

    @property
    def name(self) -> str:
        return f"Function {self.region}".strip()


class CompileCause(Record, frozen=True):
    """Why torch compiled a function again, or broke its graph, by torch's own account."""

    kind: str
    """`recompile` or `break`."""
    topic: str
    """What kind of reason it is, such as `size` or `branch`. Empty for one that is not known."""
    function: str
    place: str
    code: str
    reason: str
    """The first guard that failed, or what broke the graph."""
    count: int
    time_us: float = 0
    last_step: int | None = None
    """None if it was before the recorded steps."""
    is_eager: bool = False
    """torch gave up, and runs the function without compiling it."""
    hint: str = ""

    @property
    def name(self) -> str:
        return f"{'Graph break' if self.kind == 'break' else 'Recompile'} in {self.function}, {self.place}"

    @property
    def is_expected(self) -> bool:
        """Training and evaluation each need a graph."""
        return self.topic == "mode" and self.count <= 2 and not self.is_eager


class KeptMemory(Record, frozen=True):
    """Memory that one operator allocated in a step, and that was still in use when the trace ended."""

    op: str
    """The operator that allocated it."""
    called: str
    """The operator that the user called, if that is another one."""
    size_bytes: int
    """In one step."""
    place: str = ""


class MemoryGrowth(Record, frozen=True):
    rank: int
    device: str
    step_bytes: float
    """The median rise from the end of one step to the end of the next."""
    rising_steps: int
    compared_steps: int
    allocated_bytes: int
    """At the end of the last step."""
    capacity_bytes: int | None = None
    kept: tuple[KeptMemory, ...] = ()


class WorkFacts(Record, frozen=True):
    compilations: tuple[Compilation, ...] = ()
    graph_breaks: tuple[GraphBreak, ...] = ()
    growth: MemoryGrowth | None = None
    compile_causes: tuple[CompileCause, ...] = ()


class KinetoFacts(Record, frozen=True, kw_only=True):
    device_kind: DeviceKind
    capture: Capture
    ranks: tuple[Rank, ...]
    rank_count: int
    step_count: int
    """Steps that ran an operator or launched device work."""
    samples: int
    """Those steps, counted once for each rank that has them; without steps, the ranks."""
    cpu_self_us: float
    device_us: float
    """Summed durations of everything in `kernels`, listed or not."""
    ops: tuple[Op, ...]
    split: Split = Split()
    """Summed over `samples`."""
    steps: tuple[Step, ...] = ()
    step_marks: StepMarks | None = None
    step_times: tuple[StepTimes, ...] = ()
    """First of all steps, then of each phase."""
    grid: StepGrid | None = None
    straggler: Straggler | None = None
    further_stragglers: tuple[Straggler, ...] = ()
    has_faint_straggler: bool = False
    """A rank is late, but too little to be reported."""
    rank_basis: RankBasis | None = None
    """What was compared to find a straggler."""
    pipeline: Pipeline | None = None
    faults: tuple[FileFaults, ...] = ()
    world_size: int | None = None
    kernels: tuple[Kernel, ...] = ()
    annotations: tuple[Annotation, ...] = ()
    modules: tuple[Module, ...] = ()
    """Parents first, each followed by its descendants, in the order of their first calls."""
    flame: tuple[Frame, ...] = ()
    shapes: tuple[Shape, ...] = ()
    products: tuple[Shape, ...] = ()
    """The shapes whose FLOPs are known."""
    collectives: tuple[Collective, ...] = ()
    collective_totals: tuple[Share, ...] = ()
    """By name, over all sizes."""
    counters: tuple[Counter, ...] = ()
    arguments: tuple[Argument, ...] = ()
    syncs: tuple[Sync, ...] = ()
    idle_during: tuple[Share, ...] = ()
    """What the host was doing while the device waited for it."""
    details: tuple[Detail, ...] = ()
    idle: Idle | None = None
    idle_ignores_steps: bool = False
    """`idle` and `idle_during` are of each device's first event to its last, as they are without steps."""
    roofline: tuple[RooflineRow, ...] = ()
    """The most time first."""
    efficiency: Efficiency
    work: WorkFacts
    unprofiled_step_us: float | None = None
    phases: tuple[Share, ...] = ()
    """Of one step: the device's time in each phase, and then its waits for `input`, for the `host` and in `gaps`."""
    left_out: dict[str, int] = {}  # noqa: RUF012
    """By the name of a field above, how many of its smallest rows are missing, at least."""

    @property
    def stragglers(self) -> tuple[Straggler, ...]:
        return (self.straggler, *self.further_stragglers) if self.straggler else ()

    def per_step(self, total_us: float) -> float:
        """A total as the mean of one step on one rank; of one rank's whole run where there are no steps."""
        return total_us / self.samples
