"""The time of each step. Every bar and share is of the time between the ends of two steps."""

from heapq import nlargest

from reportgen.collectors.kineto.facts import KinetoFacts, Step, StepGrid
from reportgen.core.text import and_more, code
from reportgen.core.units import human
from reportgen.model import Curve
from reportgen.renderers import palette
from reportgen.renderers.axes import Axis, Spot
from reportgen.renderers.charts import Row, stacked_bars
from reportgen.renderers.plots import Series, from_zero, plot
from reportgen.renderers.svg import Chart
from reportgen.views.kineto.common import percent, split_columns, split_kinds, table
from reportgen.views.kit import Column, Table

_MOST_BARS = 12
_MOST_STEP_ROWS = 48
_NOTABLE_OVERLAP = 1.05
_PACE = "From the end of the step before to its own end."
_LATENCY = Column("Latency", "us", field="wall_us", help="From its start on the CPU until its GPU work ends.")
_PHASES = (
    Column("Phase", field="phase"),
    Column("Steps", "count", field="count"),
    Column("Step time", "us", field="pace_us", bar=True, help=_PACE),
    _LATENCY,
)
_MARKS = {
    "config": "The steps are the ranges {name}, as `step_range` says.",
    "profiler": "The steps are the profiler's own ranges, {name}.",
    "vllm": "The steps are vLLM's ranges {name}.",
    "sglang": "The steps are SGLang's ranges {name}.",
    "generate": "The steps are the passes that generate text, one for each token. Each starts at {name}.",
    "repeated": "The steps are the calls of {name}, which repeats and holds nearly all the work. "
    "Set `step_range` to choose another range.",
}


def view(facts: KinetoFacts) -> dict[str, object]:
    many = len(facts.steps) > _MOST_BARS
    return {
        "split_lead": _lead(facts),
        "step_marks": _marks(facts),
        "step_bars": _bars(facts, each=not many),
        "step_plot": _plot(facts) if many else None,
        "step-table": _step_table(facts),
        "phase-table": Table(_PHASES, facts.step_times[1:]) if len(facts.step_times) > 2 else None,
    }


def _pace(step: Step) -> float:
    return round(step.split.total_us, 3)


def _lead(facts: KinetoFacts) -> str:
    split, whole, times = facts.split, facts.split.total_us, next(iter(facts.step_times), None)
    if not whole:
        return "The trace has no operator and no GPU work."
    on_host = facts.device_kind == "cpu"
    parts = {
        "runs operators" if on_host else "computes": split.compute_us + split.overlapped_us,
        "only communicates": split.exposed_us,
        "copies": split.copy_us,
        "is outside any operator" if on_host else "is idle": split.idle_us,
    }
    said = [f"{what} for {percent(time, whole)}" for what, time in parts.items() if time]
    listed = and_more(said, len(said))
    span = "Of a step" if facts.step_count else "From its first event to its last"
    mean = ", as the mean of the ranks" if facts.rank_count > 1 else ""
    sentences = [f"{span}, the {'CPU' if on_host else 'GPU'} {listed}{mean}."]
    if times:
        sentences.insert(0, f"A step takes {human(times.pace_us, 'us')}.")
        if times.wall_us > times.pace_us * _NOTABLE_OVERLAP:
            latency = human(times.wall_us, "us")
            sentences.append(
                f"The CPU runs ahead, so steps overlap: one takes {latency} from its start to its end."
            )
    return " ".join(sentences)


def _marks(facts: KinetoFacts) -> str:
    if marks := facts.step_marks:
        return _MARKS[marks.source].format(name=code(marks.name))
    return "The trace marks no steps. Call the profiler's `step()`, or name a range with `step_range`."


def _bars(facts: KinetoFacts, each: bool) -> Chart:
    rows = []
    for step in facts.steps if each else ():
        name = f"Step {step.number}"
        rows.append(Row(f"{name}, {step.phase}" if step.phase else name, step.split.parts, name))
    mean = Row(
        "Mean step" if facts.steps else "Whole trace", [facts.per_step(part) for part in facts.split.parts]
    )
    # The bars of several ranks show the slowest, so the mean adds something.
    rows += [mean] if not rows or facts.rank_count > 1 else []
    return stacked_bars(rows, split_kinds(facts), "us", "How each step's time divides")


def _plot(facts: KinetoFacts) -> Chart:
    numbers, pace = [step.number for step in facts.steps], list(map(_pace, facts.steps))
    lines = [
        Series("Step time", numbers, pace),
        Series("Idle", numbers, [step.split.idle_us for step in facts.steps], palette.GREY),
    ]
    spots = [Spot(f"Step {number}", number - 0.5, number + 0.5) for number in numbers]
    steps = Axis(numbers[0], numbers[-1], "index", "Step")
    return plot(lines, steps, from_zero(max(pace), "us"), "Time of each step", spots=spots)


def _step_table(facts: KinetoFacts) -> Table | None:
    grid, steps = facts.grid, facts.steps
    each_rank = _steps_of_each_rank(facts, grid) if grid else []
    columns: list[Column[Step]] = [
        Column("Step", "index", field="number"),
        Column("Phase", field="phase"),
        Column("Rank" if each_rank else "Slowest rank", field=lambda step: str(step.rank) if grid else None),
        Column("Step time", "us", field=_pace, bar=True, help=_PACE),
        _LATENCY,
        *split_columns(facts),
    ]
    if each_rank:
        return table(columns, each_rank)
    slowest = steps if len(steps) <= _MOST_STEP_ROWS else nlargest(_MOST_STEP_ROWS, steps, key=_pace)
    return table(columns, slowest, facts.step_count)


def _steps_of_each_rank(facts: KinetoFacts, grid: StepGrid) -> list[Step]:
    """Empty where they are too many to list."""
    if len(grid.ranks) * len(grid.steps) > _MOST_STEP_ROWS or len(grid.steps) != facts.step_count:
        return []
    phases = {step.number: step.phase for step in facts.steps}
    return [
        Step(number, wall_us, rank, split, phases.get(number))
        for column, number in enumerate(grid.steps)
        for row, rank in enumerate(grid.ranks)
        if (split := grid.splits[row][column]) and (wall_us := grid.wall_us[row][column]) is not None
    ]


def overlay(facts: KinetoFacts) -> dict[str, Curve]:
    """The curves by which variants of a trace are drawn over each other."""
    order = tuple(range(1, len(facts.steps) + 1))
    times = tuple(step.wall_us for step in facts.steps)
    curves = {
        "steps": Curve("Time of each step, until its GPU work ends", "us", "recorded step", order, times)
    }
    devices = [memory for detail in facts.details[:1] for memory in detail.memory]
    if memory := max(devices, key=lambda each: each.peak_bytes, default=None):
        curves["memory"] = Curve(
            "Allocated memory", "bytes", "time", memory.times_us, memory.allocated_bytes, x_unit="us"
        )
    return curves
