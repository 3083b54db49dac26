"""Reads each file and summarises its ranks: here, in other processes or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from reportgen.collector import Job
from reportgen.collectors.kineto.diagnoses import DIAGNOSES
from reportgen.collectors.kineto.discover import Member
from reportgen.collectors.kineto.discover.sniff import cycle_of, phase_of_file, place_in
from reportgen.collectors.kineto.facts import Detail
from reportgen.collectors.kineto.job.pricing import Plan, plan_for
from reportgen.collectors.kineto.model import RankModel, Source
from reportgen.collectors.kineto.model.steps import Hints
from reportgen.collectors.kineto.options import KinetoOptions
from reportgen.collectors.kineto.read import ranks_in, read_trace
from reportgen.collectors.kineto.read.disk import set_aside
from reportgen.collectors.kineto.tables import TABLES
from reportgen.collectors.kineto.tables.detail import detail
from reportgen.collectors.kineto.tables.files import File, Total, Unreadable, file_of, totals_of
from reportgen.collectors.kineto.tables.table import Part
from reportgen.core.garbage import no_cycle_search
from reportgen.core.limits import Limits
from reportgen.core.processes import in_order, start_method
from reportgen.errors import InputError, ReportgenError

Found = TypeVar("Found")
_WORTH_PROCESSES_BYTES = 2 << 20
_CORES_FOR_ONE_FILE = 3
ALL_TABLES = tuple(dict.fromkeys([*TABLES, *(table for each in DIAGNOSES for table in each.tables)]))


class Task(NamedTuple):
    member: Member
    name: str
    options: KinetoOptions
    limits: Limits
    bars: int
    """Of one timeline."""
    drawn_ranks: tuple[int, ...] | None
    """None stands for the first two in the file."""
    captures: tuple[tuple[Path, str], ...]
    """The traces of its graph captures, with their names for messages."""
    steps_before: int = 0


class Drawing(NamedTuple):
    """What only a few ranks get."""

    detail: Detail
    plan: Plan | None


class Summary(NamedTuple):
    file: File
    totals: dict[str, Total]
    parts: dict[str, Part]
    """By table."""
    drawing: Drawing | None


Result = list[Summary] | Unreadable


def summaries(tasks: Sequence[Task], job: Job) -> Iterator[Result]:
    """In the order of the tasks, whatever runs them, so that sums come out the same to the last bit."""
    if tasks and (options := tasks[0].options).executor == "dask":
        from reportgen.collectors.kineto.job.cluster import on_cluster

        yield from on_cluster(
            _summarise_on_worker, tasks, options.scheduler, job.cores, options.worker_timeout
        )
    elif _is_worth_processes(tasks, job.cores):
        yield from _in_processes(tasks, min(job.cores, len(tasks)))
    else:
        for task in tasks:
            yield summarise_file(task, job.cores, lambda events: job.progress(f"{events:,} events"))


def _is_worth_processes(tasks: Sequence[Task], cores: int) -> bool:
    """A few files are read faster one after another, each with all cores."""
    paths = [task.member.path for task in tasks]
    if min(len(paths), cores) < 2 or len(paths) * _CORES_FOR_ONE_FILE <= cores:
        return False
    return sum(path.stat().st_size for path in paths if path.exists()) > _WORTH_PROCESSES_BYTES


def _in_processes(tasks: Iterable[Task], processes: int) -> Iterator[Result]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(processes, mp_context=get_context(start_method()))
    try:
        yield from in_order(lambda task: pool.submit(summarise_file, task), tasks, 3 * processes)
    except BrokenProcessPool:
        raise ReportgenError(
            "A process that read a trace was killed, most likely for lack of memory; lower --jobs."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _summarise_on_worker(task: Task) -> Result:
    if task.member.path.exists():
        # A Dask worker searches for cycles far more often than a section's own worker.
        with no_cycle_search():
            return summarise_file(task)
    fix = "put the traces where every worker has them at the same path"
    return Unreadable(task.name, InputError(f"{task.name}: a Dask worker cannot see it; {fix}"))


def summarise_file(task: Task, cores: int = 1, progress: Callable[[int], None] | None = None) -> Result:
    member, options = task.member, task.options
    try:
        whole = read_trace(member.path, task.name, task.limits, cores, progress)
        captures = {name: read_trace(path, name, task.limits, cores) for path, name in task.captures}
    except InputError as error:
        return Unreadable(task.name, error)
    hints = Hints(options.step_range, options.collectives, phase_of_file(member.path), task.steps_before)
    found: list[Summary] = []
    for label, trace in ranks_in(whole):
        stated = trace.header.rank
        source = Source(
            task.name,
            label,
            rank=(member.rank or 0) if stated is None or member.overrides else stated,
            cycle=cycle_of(member.path),
            replica=(place_in(label).pp or 0, 0) if label else member.replica,
            world=member.replica[1] if member.overrides else 0,
        )
        is_drawn = len(found) < 2 if task.drawn_ranks is None else source.rank in task.drawn_ranks
        rank = RankModel(trace, source, hints, options, captures, cores)
        found.append(summarise(rank, task.bars * is_drawn))
    return found


def summarise(rank: RankModel, bars: int) -> Summary:
    def stage(compute: Callable[[RankModel], Found]) -> Found:
        set_aside(rank)
        return compute(rank)

    def draw() -> Drawing | None:
        return Drawing(stage(partial(detail, bars=bars)), stage(plan_for)) if bars else None

    def tabulate() -> tuple[File, dict[str, Total], dict[str, Part]]:
        return stage(file_of), stage(totals_of), {table.name: stage(table.of) for table in ALL_TABLES}

    drawing, tables = rank.together(draw, tabulate)
    return Summary(*tables, drawing)
