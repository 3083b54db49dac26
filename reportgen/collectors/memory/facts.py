"""What a `memory` section stores. A *moment* is a number of allocator events from the history's start."""

from typing import Literal

from reportgen.model import Record

ROLES = (
    "parameters",
    "optimizer state",
    "other",
    "unknown",
    "kept across steps",
    "gradients",
    "activations",
    "temporaries",
)
"""From the longest-lived to the shortest, as charts stack them. Facts store a role by its place here."""
PARAMETERS, OPTIMIZER_STATE, OTHER, UNKNOWN, KEPT, GRADIENTS, ACTIVATIONS, TEMPORARIES = range(len(ROLES))

HOLES, FAILURE = "holes", "failure"
"""The names by which findings ring the holes in the address map, and the failed request in the timeline."""

Cause = Literal["too_large", "leak", "fragmentation", "other_process"]


class Stack(Record, frozen=True):
    line: str
    """The user's own source line, such as `src/train.py:48`."""
    function: str = ""
    frames: tuple[str, ...] = ()
    """The innermost first."""
    inside: str = ""
    """The line of a library other than torch that `line` led to, such as a model of transformers."""

    @property
    def site(self) -> str:
        return f"{self.line} → {self.inside}" if self.inside else self.line


class LineShare(Record, frozen=True):
    """The blocks of one role that one source line allocated."""

    stack: int
    """That of its largest block, as an index into the device's `stacks`."""
    role: int
    size_bytes: int
    blocks: int


class Contents(Record, frozen=True):
    """What is alive at one moment."""

    moment: int
    step: int | None
    """Counted from 1, in the history."""
    role_bytes: tuple[int, ...]
    reserved_bytes: int
    lines: tuple[LineShare, ...]
    line_count: int

    @property
    def live_bytes(self) -> int:
        return sum(self.role_bytes)


class Timeline(Record, frozen=True):
    """The highest and the lowest point of each stretch of the history."""

    moments: tuple[int, ...]
    role_bytes: tuple[tuple[int, ...], ...]
    reserved_bytes: tuple[int, ...]
    step_ends: tuple[int, ...]
    """Empty if there are too many to draw."""


class Box(Record, frozen=True, array_like=True):
    """A block, a segment or a hole in the address map, from its first moment to the one after its last."""

    start: int
    end: int
    offset: int
    """The address, without the gaps between segments."""
    size_bytes: int
    role: int = UNKNOWN
    stack: int = 0


class AddressMap(Record, frozen=True):
    start: int
    end: int
    segments: tuple[Box, ...]
    blocks: tuple[Box, ...]
    block_count: int
    holes: tuple[Box, ...] = ()
    """The largest of those that a finding is about."""


class Pool(Record, frozen=True):
    """The segments of one stream and pool, when the snapshot was taken."""

    stream: int
    private: str
    """The id of a private pool, such as a CUDA graph's."""
    segments: int
    reserved_bytes: int
    live_bytes: int


class Growth(Record, frozen=True):
    """Memory that outlives its step."""

    kind: Literal["tensors", "graph", "freed_late"]
    stack: int
    step_bytes: int
    steps: int
    held_bytes: int
    """The most that it held."""


class Failure(Record, frozen=True):
    """An out-of-memory error."""

    stack: int
    asked_bytes: int
    cause: Cause
    contents: Contents
    survived: bool = False
    """The program caught the error and went on."""


class Device(Record, frozen=True):
    name: str
    events: int
    steps: int
    steps_from: str
    live_bytes: int
    reserved_bytes: int
    peak_bytes: int | None
    peak_reserved_bytes: int | None
    growth_bytes: float | None
    failed_allocations: int


class DeviceDetail(Record, frozen=True):
    device: Device
    stacks: tuple[Stack, ...]
    contents: Contents
    """At the peak, or without a history at the end."""
    timeline: Timeline | None
    address_map: AddressMap
    pools: tuple[Pool, ...]
    growths: tuple[Growth, ...] = ()
    failure: Failure | None = None


class SnapshotFacts(Record, frozen=True):
    devices: tuple[Device, ...]
    details: tuple[DeviceDetail, ...]
    """Of the devices that findings name, and then of those with the highest peaks."""
    unreadable: tuple[str, ...] = ()
