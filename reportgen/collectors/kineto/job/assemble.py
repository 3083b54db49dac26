"""The stored facts, from the merged tables and from a comparison of the ranks' steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np
from msgspec.structs import astuple, replace

from reportgen.collectors.kineto.diagnoses.host import LOADING
from reportgen.collectors.kineto.facts import (
    Detail,
    Idle,
    Kernel,
    KinetoFacts,
    Op,
    Phase,
    Pipeline,
    Rank,
    RankBasis,
    Share,
    Split,
    Step,
    StepGrid,
    StepTimes,
    Straggler,
    WorkFacts,
)
from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.tables.breakdowns import BREAKDOWNS, PHASES
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS, COMPILE_CAUSES, GRAPH_BREAKS
from reportgen.collectors.kineto.tables.files import Merged
from reportgen.collectors.kineto.tables.memory import GROWTH
from reportgen.collectors.kineto.tables.operators import KERNELS
from reportgen.collectors.kineto.tables.recording import RECORDING
from reportgen.collectors.kineto.tables.rooflines import stored_efficiency

_MOST_RANKS = 64
_MOST_STEPS = 200
_MOST_GRID_RANKS = 64
_MOST_GRID_CELLS = 384


class Balance(NamedTuple):
    straggler: Straggler | None = None
    pipeline: Pipeline | None = None
    basis: RankBasis | None = None
    further_stragglers: tuple[Straggler, ...] = ()
    is_faint: bool = False


def split_of(parts: Array) -> Split:
    return Split(*parts.round(3).tolist())


@dataclass(frozen=True)
class RankComparison:
    """A row for each rank and a column for each step; NaN where a rank lacks the step."""

    ranks: list[int]
    numbers: list[int]
    wall_us: Array
    split_us: Array
    phases: dict[int, Phase]
    """By step number."""

    @classmethod
    def of(cls, merged: Merged) -> "RankComparison":
        ranks = sorted(merged.by_rank)
        numbers = sorted({number for file in merged.files for number in file.steps.numbers})
        wall, split = (
            np.full((len(ranks), len(numbers)), np.nan),
            np.full((len(ranks), len(numbers), 5), np.nan),
        )
        for row, rank in enumerate(ranks):
            for file in merged.by_rank[rank]:
                if file.steps.numbers:
                    columns = np.searchsorted(numbers, file.steps.numbers)
                    wall[row, columns], split[row, columns] = file.steps.wall_us, file.steps.split_us
        phases = {
            number: phase
            for file in merged.files
            for number, phase in zip(file.steps.numbers, file.steps.phases, strict=False)
            if phase
        }
        return cls(ranks, numbers, wall, split, phases)

    @cached_property
    def slowest_us(self) -> Array:
        """Each step's time from its start to its end, on its slowest rank."""
        return np.asarray(np.nanmax(self.wall_us, axis=0))

    @cached_property
    def pace_us(self) -> Array:
        """Each step's time from the end of the step before, on its slowest rank."""
        return np.asarray(np.nanmax(self.split_us.sum(axis=2), axis=0))

    def in_phase(self, phase: Phase | None) -> list[int]:
        """The columns of one phase, or of all steps."""
        return [index for index, step in enumerate(self.numbers) if phase in (None, self.phases.get(step))]

    def step_times(self) -> tuple[StepTimes, ...]:
        def median(times: Array) -> float:
            return round(float(np.median(times)), 3)

        return tuple(
            StepTimes(len(columns), median(self.pace_us[columns]), median(self.slowest_us[columns]), phase)
            for phase in (None, *get_args(Phase))
            if (columns := self.in_phase(phase))
        )

    def steps(self, most: int) -> tuple[Step, ...]:
        steps = []
        for column in self._columns(most):
            number, row = (
                self.numbers[column],
                int(np.nanargmax(self.split_us[:, column].sum(axis=1).round(3))),
            )
            wall, split = round(float(self.slowest_us[column]), 3), split_of(self.split_us[row, column])
            steps.append(Step(number, wall, self.ranks[row], split, self.phases.get(number)))
        return tuple(steps)

    def _columns(self, most: int) -> list[int]:
        """Of too many, the slowest few and an even sample."""
        if len(self.numbers) <= most:
            return list(range(len(self.numbers)))
        slowest = np.argsort(-self.pace_us, kind="stable")[: max(most // 4, 1)].tolist()
        return sorted(
            {*slowest, *np.linspace(0, len(self.numbers) - 1, most - len(slowest)).astype(int).tolist()}
        )

    def grid(self, straggler: Straggler | None) -> StepGrid | None:
        if len(self.ranks) < 2 or not self.numbers:
            return None
        rows = list(range(min(len(self.ranks), _MOST_GRID_RANKS)))
        if straggler and self.ranks.index(straggler.rank) not in rows:
            rows[-1] = self.ranks.index(straggler.rank)
        columns = self._columns(min(_MOST_GRID_CELLS // len(rows), 40))
        known = ~np.isnan(self.wall_us)
        return StepGrid(
            tuple(self.ranks[row] for row in rows),
            tuple(self.numbers[column] for column in columns),
            tuple(
                tuple(round(float(self.wall_us[r, c]), 3) if known[r, c] else None for c in columns)
                for r in rows
            ),
            tuple(
                tuple(split_of(self.split_us[r, c]) if known[r, c] else None for c in columns) for r in rows
            ),
        )


def assemble(
    merged: Merged, across: RankComparison, balance: Balance, details: Sequence[Detail]
) -> KinetoFacts:
    (recording,), straggler = merged[RECORDING], balance.straggler
    tables = {
        name: rows.stored() for name, rows in merged.by_name.items() if name in KinetoFacts.__struct_fields__
    }
    counts = {name: len(merged.by_name[name]) for name in tables}
    counts |= {
        "shapes": max(counts["shapes"], recording.shape_groups),
        "ranks": len(merged.files),
        "steps": len(across.numbers),
    }
    stored: dict[str, Any] = tables | {"ranks": _ranks(merged, straggler), "steps": across.steps(_MOST_STEPS)}
    if across.numbers:
        stored["ops"] = _with_step_times(tables["ops"], merged, "ops")
        stored["kernels"] = _with_step_times(tables["kernels"], merged, "kernels", "copies")
    idles = [astuple(file.row.idle) for file in merged.files if file.row.idle]
    return KinetoFacts(
        device_kind=recording.device_kind,
        capture=recording.capture(merged.files[0].header.software),
        rank_count=len(merged.by_rank),
        step_count=len(across.numbers),
        samples=merged.samples,
        cpu_self_us=round(merged.totals["cpu_self_us"].whole, 3),
        device_us=round(sum(kernel.total_us for kernel in merged[KERNELS]), 3),
        split=split_of(np.sum([file.steps.split_us.sum(axis=0) for file in merged.files], axis=0)),
        idle=Idle(*np.sum(idles, axis=0).round(3).tolist()) if idles else None,
        step_marks=next((file.steps.marks for file in merged.files if file.steps.marks), None),
        step_times=across.step_times(),
        grid=across.grid(straggler),
        straggler=straggler,
        further_stragglers=balance.further_stragglers,
        has_faint_straggler=balance.is_faint,
        rank_basis=balance.basis,
        pipeline=balance.pipeline,
        world_size=max(file.header.world_size or 0 for file in merged.files) or None,
        efficiency=stored_efficiency(merged),
        work=WorkFacts(
            merged[COMPILATIONS].stored(),
            merged[GRAPH_BREAKS].stored(),
            merged[GROWTH].heaviest,
            merged[COMPILE_CAUSES].stored(),
        ),
        phases=_phases(merged),
        details=tuple(details),
        left_out={
            name: count - len(stored[name]) for name, count in counts.items() if count > len(stored[name])
        },
        **stored,
    )


def _phases(merged: Merged) -> tuple[Share, ...]:
    if not (times := {each.name: each.total_us for each in merged[BREAKDOWNS["phases"]]}):
        return ()
    times["input"] = sum(each.time_us for each in merged[LOADING])
    if idles := [file.row.idle for file in merged.files if file.row.idle]:
        waiting = max(sum(each.host_us for each in idles), times["input"])
        times["host"] = waiting - times["input"]
        times["gaps"] = sum(sum(astuple(each)) for each in idles) - waiting
    names = (name for name in (*PHASES, "input", "host", "gaps") if times.get(name, 0) > 0)
    return tuple(Share(name, round(float(times[name]) / merged.samples, 3)) for name in names)


def _with_step_times(
    rows: Sequence[Op | Kernel], merged: Merged, *breakdowns: str
) -> tuple[Op | Kernel, ...]:
    times = {each.name: each.total_us for key in breakdowns for each in merged[BREAKDOWNS[key]]}
    return tuple(replace(row, step_us=round(times.get(row.name, 0) / merged.samples, 3)) for row in rows)


def _ranks(merged: Merged, straggler: Straggler | None) -> tuple[Rank, ...]:
    rows = sorted((file.row for file in merged.files), key=lambda row: row.rank)
    first = sorted(rows, key=lambda row: not (straggler and row.rank == straggler.rank))[:_MOST_RANKS]
    return tuple(sorted(first, key=lambda row: row.rank))
