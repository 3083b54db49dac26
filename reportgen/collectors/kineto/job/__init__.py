"""Kineto traces to facts: summarise each file, merge the ranks, then detect, price and word the findings."""

from collections.abc import Sequence

from msgspec.structs import replace

from reportgen.collector import Collected, Job
from reportgen.collectors.kineto.diagnoses.recording import looks_idle
from reportgen.collectors.kineto.discover import capture_files, captures_of, members, without
from reportgen.collectors.kineto.facts import KinetoFacts, Straggler
from reportgen.collectors.kineto.job.assemble import RankComparison, assemble
from reportgen.collectors.kineto.job.findings import conclude
from reportgen.collectors.kineto.job.metrics import breakdowns, conditions, metrics, specs, with_bounds
from reportgen.collectors.kineto.job.pricing import Predictor
from reportgen.collectors.kineto.job.stragglers import balance
from reportgen.collectors.kineto.job.tasks import ALL_TABLES, Drawing, Task, summaries
from reportgen.collectors.kineto.options import MOST_DRAWN_RANKS, KinetoOptions
from reportgen.collectors.kineto.tables.compiling import COMPILATIONS
from reportgen.collectors.kineto.tables.files import File, Merged, Unreadable
from reportgen.collectors.kineto.tables.rooflines import beats_the_peak
from reportgen.collectors.kineto.tables.work import stored_work
from reportgen.errors import InputError

TIMELINE_BARS = 36_000
"""Shared by the drawn ranks."""


def collect(options: KinetoOptions, job: Job) -> Collected[KinetoFacts]:
    tasks, merged, drawings = _merged(options, job)
    across = RankComparison.of(merged)
    found = balance(merged, across)
    files = _drawn_files(merged, options, found.straggler)
    drawn = _drawings(files, drawings, tasks, job)
    facts = assemble(merged, across, found, [each.detail for each in drawn])
    facts = replace(facts, unprofiled_step_us=options.unprofiled_step or _timed_step_us(merged))
    late = found.straggler and found.straggler.rank
    # The rank that sets the pace is replayed. One that lost many kernels would replay as an idle device.
    pacer = next((index for index, file in enumerate(files) if file.row.rank == late), 0)
    plan = None if looks_idle(files[pacer]) or beats_the_peak(merged) else drawn[pacer].plan
    concluded = conclude(facts, merged, options, plan and Predictor(plan, facts))
    return Collected(
        concluded.facts,
        with_bounds(metrics(merged, across, facts), merged),
        concluded.findings,
        breakdowns(merged, facts),
        conditions(merged, facts),
        opportunities=concluded.opportunities,
        work=stored_work(
            merged, facts.capture.header, [each for each in merged[COMPILATIONS] if each.is_repeat]
        ),
        lingering=concluded.lingering,
        specs=specs(merged, facts),
    )


def _timed_step_us(merged: Merged) -> float | None:
    """That of the slowest rank, as `record` and `profile` store it."""
    return max(filter(None, (file.header.unprofiled_step_us for file in merged.files)), default=None)


def _merged(options: KinetoOptions, job: Job) -> tuple[list[Task], Merged, dict[str, Drawing]]:
    captures = capture_files(job.base, options.graph_capture)
    everyone = members(without(job.files, captures))
    ranks = [member for member in everyone if member.role == "rank"]
    several = len(ranks) > 1 or any(member.is_merged for member in ranks)
    bars = TIMELINE_BARS // (len(set(options.ranks)) or 1 + several)
    tasks = [
        Task(
            member._replace(path=member.path.absolute()),
            job.name(member.path),
            options,
            job.limits,
            bars,
            # Which ranks deserve a timeline is known only afterwards; this guess saves reading them twice.
            drawn_ranks=options.ranks or (None if index < 2 else ()),
            captures=tuple((path.absolute(), job.name(path)) for path in captures_of(member.path, captures)),
        )
        for index, member in enumerate(ranks)
    ]
    merged, drawings = Merged(ALL_TABLES), dict[str, Drawing]()
    merged.skipped += [(job.name(member.path), member.role) for member in everyone if member.role != "rank"]
    for done, result in enumerate(summaries(tasks, job), 1):
        if isinstance(result, Unreadable):
            merged.unreadable.append(result)
        for file, totals, parts, drawing in () if isinstance(result, Unreadable) else result:
            merged.add(file, totals, parts)
            # A timeline holds step numbers, so it does not serve for a file whose steps were numbered anew.
            if drawing and merged.files[-1].steps is file.steps and len(drawings) < MOST_DRAWN_RANKS:
                drawings[file.row.file] = drawing
        if len(tasks) > 1:
            job.progress(f"{done} of {len(tasks)} traces")
    if not merged.files:
        raise merged.unreadable[0].error
    return tasks, merged, drawings


def _drawn_files(merged: Merged, options: KinetoOptions, straggler: Straggler | None) -> list[File]:
    present = sorted(merged.by_rank)
    ranks = [rank for rank in present if rank in options.ranks]
    if not ranks:
        ranks = (
            present
            if len(present) == 2
            else sorted({present[0], straggler.rank if straggler else present[0]})
        )
    return [
        max(merged.by_rank[rank], key=lambda file: len(set(options.steps).intersection(file.steps.numbers)))
        for rank in ranks
    ]


def _drawings(
    files: Sequence[File], known: dict[str, Drawing], tasks: Sequence[Task], job: Job
) -> list[Drawing]:
    """Reads those files once more that were not drawn at first."""
    again = []
    for task in tasks:
        if own := [file for file in files if file.source.file == task.name and file.row.file not in known]:
            steps_before = min(own[0].steps.marked, default=1) - 1
            again.append(
                task._replace(drawn_ranks=tuple(file.row.rank for file in own), steps_before=steps_before)
            )
    for result in summaries(again, job):
        if isinstance(result, Unreadable):
            raise InputError(f"{result.name} changed while it was being read; run again once it is whole")
        known = known | {file.row.file: drawing for file, *_, drawing in result if drawing}
    return [known[file.row.file] for file in files]
