"""What the traces recorded: their features, hardware counters, and the arguments that no other table has."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import add, attrgetter, or_
from typing import get_args

from reportgen.collectors.kineto import facts
from reportgen.collectors.kineto.facts import Argument, Capture, DeviceKind, Feature, Level
from reportgen.collectors.kineto.model import RankModel
from reportgen.collectors.kineto.read.trace import MOST_KEYS
from reportgen.collectors.kineto.tables.operators import input_shapes, shape_groups
from reportgen.collectors.kineto.tables.table import Rows, Table, summed
from reportgen.model import Record

_MOST_SHAPES = 20_000


class Recording(Record, frozen=True):
    features: frozenset[Feature]
    device_kinds: frozenset[DeviceKind]
    python_frames: int
    categories: dict[str, int]
    shape_groups: int
    input_shapes: frozenset[str]

    @property
    def device_kind(self) -> DeviceKind:
        return "gpu" if "gpu" in self.device_kinds else "mtia" if "mtia" in self.device_kinds else "cpu"

    def capture(self, software: dict[str, str]) -> Capture:
        level: Level = "standard" if self.features & {"shapes", "stacks", "modules"} else "minimal"
        return Capture(
            "maximal" if "counters" in self.features else level,
            tuple(feature for feature in get_args(Feature) if feature in self.features),
            self.python_frames,
            dict(Counter(self.categories).most_common(30)),
            software,
        )


class _Key(Record, frozen=True):
    category: str
    key: str
    count: int
    values: tuple[str, ...]
    example: str


def _recording(rank: RankModel) -> Iterator[Recording]:
    run, trace = rank.run, rank.trace
    present: dict[Feature, object] = {
        "steps": run.steps.numbers,
        "device": run.device_kind != "cpu",
        "shapes": trace.host.inputs.any(),
        "stacks": len(trace.frames) or trace.host.stack.any(),
        "modules": rank.origin.modules.found,
        "memory": len(trace.allocations.start),
        "counters": trace.tallies.counters,
    }
    yield Recording(
        features=frozenset(feature for feature, found in present.items() if found),
        device_kinds=frozenset([run.device_kind]),
        python_frames=len(trace.frames),
        categories=trace.tallies.categories,
        shape_groups=len(shape_groups(rank).order),
        input_shapes=input_shapes(run),
    )


def _counters(rank: RankModel) -> Iterator[facts.Counter]:
    return (facts.Counter(*key, *figures) for key, figures in rank.trace.tallies.counters.items())


def _of_each_counter(rows: Rows[facts.Counter]) -> list[facts.Counter]:
    """Each counter's largest owners first, so that no counter is crowded out by another's big numbers."""
    by_counter = defaultdict(list)
    for row in rows:
        by_counter[row.counter].append(row)
    placed = [
        pair for own in by_counter.values() for pair in enumerate(sorted(own, key=lambda row: -row.total))
    ]
    kept = sorted(placed, key=lambda pair: (pair[0] > 0 and not pair[1].total, pair[0]))[: rows.table.stored]
    return sorted((row for _, row in kept), key=lambda row: (row.counter, -row.total))


def _keys(rank: RankModel) -> Iterator[_Key]:
    for place, seen in rank.trace.tallies.arguments.items():
        yield _Key(*place, seen.count, tuple(seen.values), seen.example)


def _arguments(rows: Rows[_Key]) -> Iterator[Argument]:
    for row in rows.top(rows.table.stored):
        yield Argument(row.category, row.key, row.count, " | ".join(row.values), row.example)


RECORDING = Table(
    "recording",
    _recording,
    merge={
        "features": or_,
        "device_kinds": or_,
        "python_frames": add,
        "categories": add,
        "shape_groups": max,
        "input_shapes": lambda known, more: known | more if len(known) < _MOST_SHAPES else known,
    },
)
COUNTERS = Table(
    "counters",
    _counters,
    key="owner counter",
    merge={"count": add, "total": add},
    stored=80,
    per_rank=MOST_KEYS,
    arrange=_of_each_counter,
)
ARGUMENTS = Table(
    "arguments",
    _keys,
    key="category key",
    merge=summed("count", values=lambda known, more: tuple(dict.fromkeys(known + more))[:4]),
    weight=attrgetter("count"),
    stored=60,
    per_rank=MOST_KEYS,
    arrange=_arguments,
)
