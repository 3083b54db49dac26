"""Notes on the input: the files and events that are missing or were corrected, and how recording distorts times."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from reportgen.collectors.kineto.diagnoses.evidence import WARNED_SHARE, Evidence, Symptom, numbered, some
from reportgen.collectors.kineto.facts import FileFaults
from reportgen.collectors.kineto.tables.files import File, Merged
from reportgen.collectors.kineto.tables.operators import ANNOTATIONS, KERNELS, OPS
from reportgen.collectors.kineto.tables.rooflines import beats_the_peak
from reportgen.core.text import code, matches
from reportgen.core.units import counted, human
from reportgen.model import Severity

DISTORTING_SHARE = 0.05
"""From this share of launches without a kernel, the device's idle time means nothing."""
_WARNED_UNREAD_SHARE = 0.05
_WHY_SKIPPED = {
    "front end": "it is the trace of a server's front end, which is no rank",
    "merged copy": "it is a merged copy of the other traces",
    "part of merged": "the merged trace beside it holds the same events",
}


def _in_each_file(check: Callable[[File], Iterator[Symptom]]) -> Callable[[Evidence], Iterator[Symptom]]:
    return lambda evidence: (symptom for file in evidence.merged.files for symptom in check(file))


def _on_file(severity: Severity, file: File, message: str, remedy: str, figure: str = "") -> Symptom:
    return _note(severity, file.row.file, message, remedy, "file-table", figure)


def _note(
    severity: Severity, subject: str, message: str, remedy: str, evidence: str = "capture", figure: str = ""
) -> Symptom:
    return Symptom(subject, message, remedy, evidence, figure=figure, severity=severity, completeness=True)


def _time(nanoseconds: int) -> str:
    return human(nanoseconds / 1000, "us")


def _has_no_work(file: File) -> bool:
    return not (file.has_operators or file.row.idle)


def looks_idle(file: File) -> bool:
    """So many of its kernels are missing that its device's idle time means nothing."""
    return lacks_many_kernels(file) and file.row.launches is not None


def lacks_many_kernels(file: File) -> bool:
    return bool(file.missing and file.missing.lost >= DISTORTING_SHARE * file.missing.launches)


@_in_each_file
def truncated(file: File) -> Iterator[Symptom]:
    if file.cut_off:
        events = counted(file.row.events, "event")
        yield _on_file(
            "error",
            file,
            f"{code(file.row.file)} breaks off after {events}. Those are all counted, but its totals are too low.",
            "Let the job finish `export_chrome_trace` before you stop it. Check that the disk has free space "
            "and that the file was copied whole.",
            events,
        )


@_in_each_file
def damaged(file: File) -> Iterator[Symptom]:
    name, said, remedy = code(file.row.file), [], "Copy or record the trace again."
    lost = counted(count := file.tallies.lost + file.corrections.untimed, "event")
    if file.header.overwritten:
        said.append(
            f"{name} has more data after the end of its trace, so two processes most likely wrote to it. "
            "Only the first trace counts, and the other one is lost."
        )
        remedy = "Give each rank a file of its own, such as `rank{rank}.json`, and record again."
    if count:
        example = file.corrections.untimed_example
        said.append(
            f"{lost} of {name} could not be read or had no valid time"
            + (f", such as {code(example)}" if example else "")
            + ". They are left out, so its totals may be too low and its idle time too high."
        )
    if said:
        yield _on_file("error", file, " ".join(said), remedy, lost if count else "")


@_in_each_file
def no_work(file: File) -> Iterator[Symptom]:
    if _has_no_work(file) and not file.cut_off:
        yield _on_file(
            "error",
            file,
            f"{code(file.row.file)} holds no operator and no kernel, so its times measure no work.",
            "The profiler records operators only on the thread that started it. Run the work on that thread, "
            "and include `ProfilerActivity.CPU` in `activities`.",
        )


@_in_each_file
def repaired(file: File) -> Iterator[Symptom]:
    events, example = (
        counted(file.tallies.repaired, "event") * bool(file.tallies.repaired),
        file.tallies.repaired_example,
    )
    if places := " and ".join(filter(None, (events, "its header" * file.header.repaired))):
        first = f" The first is {code(example)}." if example else ""
        yield _on_file(
            "warning",
            file,
            f"{code(file.row.file)} is not a valid trace: {places} had to be repaired.{first}",
            "Kineto does not escape the names that it writes. The figures are complete, but other viewers "
            "may refuse the file.",
            events,
        )


@_in_each_file
def impossible_duration(file: File) -> Iterator[Symptom]:
    if longest := file.corrections.longest:
        others = file.corrections.overlong - 1
        yield _on_file(
            "warning",
            file,
            f"{code(longest.name)} in {code(file.row.file)} claims to take {_time(longest.claimed_ns)}, "
            f"which the events after it contradict. It counts as {_time(longest.kept_ns)}."
            + (f" The same was done for {counted(others, 'other event')}." if others else "")
            + " A device event is cut where the next one starts, so kernel time and busy time may be too high.",
            "The profiler recorded a wrong end. Record again if this event matters.",
            _time(longest.claimed_ns),
        )


@_in_each_file
def missing_kernels(file: File) -> Iterator[Symptom]:
    if missing := file.missing:
        figure = f"{missing.lost:,} of {counted(missing.launches, 'kernel launch', 'kernel launches')}"
        numbers = [file.steps.numbers[position] for position in missing.steps]
        steps = f" ({numbered('step', numbers)})" if numbers else ""
        effect = "Kernel time and busy time are too low, and idle time is too high."
        if file.row.launches is None:
            effect = "The trace has no GPU work at all, so the figures describe only the host."
        elif lacks_many_kernels(file):
            effect += " Idle time is therefore not diagnosed."
        yield _on_file(
            "warning" if lacks_many_kernels(file) else "info",
            file,
            f"The kernel is missing for {figure} in {code(file.row.file)}{steps}. {effect}",
            "Record fewer steps, with `warmup=1` in the schedule. Check the job's log for warnings from "
            "CUPTI or ROCTracer, and that no other profiler is attached.",
            figure,
        )


@_in_each_file
def clock_skew(file: File) -> Iterator[Symptom]:
    found = file.corrections
    if found.early:
        moved = (
            f" The device's events were moved {_time(found.shift_ns)} later, which is the least that fits."
        )
        yield _on_file(
            "warning" if found.shift_ns else "info",
            file,
            f"In {code(file.row.file)}, {counted(found.early, 'device event starts', 'device events start')} up to "
            f"{_time(found.lead_ns)} before the launch, so the clocks of host and device disagree."
            f"{moved if found.shift_ns else ''} Durations are right, but launch delays, the division into "
            "steps and the causes of idle time are uncertain.",
            "Record a shorter trace, or try a newer version of PyTorch and of the driver.",
            _time(found.lead_ns),
        )


@_in_each_file
def mixed_processes(file: File) -> Iterator[Symptom]:
    if file.corrections.shared_ids:
        yield _on_file(
            "warning",
            file,
            f"{code(file.row.file)} holds several processes that use the same correlation ids, and it does not "
            "say which rank each is. Totals are right, but kernels may be charged to the wrong operator or step.",
            "Give the files of the single ranks instead of the merged one.",
        )


@_in_each_file
def unread_events(file: File) -> Iterator[Symptom]:
    name, unread, said = code(file.row.file), sum(file.tallies.unread.values()), []
    figure = counted(unread or file.tallies.npu_tasks, "event")
    if unread:
        kinds = some([code(each) if each else "no category" for each in file.tallies.unread])
        said.append(
            f"No figure includes {figure} of {name}, because reportgen does not read their kind: {kinds}."
        )
    if file.tallies.npu_tasks:
        said.append(
            f"{counted(file.tallies.npu_tasks, 'event')} without a category in {name} count as an Ascend device's "
            "work, going by their arguments. The device's runtime calls are not read, so blocking calls are unknown, "
            "and launch delay counts from the operator's start."
        )
    if said:
        yield _on_file(
            "warning" if unread >= _WARNED_UNREAD_SHARE * file.row.events else "info",
            file,
            " ".join(said),
            "If device work is among the events that were not read, use the device maker's own tools for it.",
            figure,
        )


def unseen_work(evidence: Evidence) -> Iterator[Symptom]:
    waits_us = [file.outside_us for file in evidence.merged.files]
    time = human(max(waits_us), "us")
    message = (
        f"The first step waits {time} for the device, which most likely runs earlier work that is not in the "
        "trace. That wait counts in the step's latency, but not in the step time."
    )
    remedy = "Use a whole trace rather than a part that was cut out, and check whether another process uses the device."
    note = _note("info", "device", message, remedy, figure=time)
    yield note._replace(share=evidence.share(sum(waits_us)), threshold=WARNED_SHARE)


def heavy_capture(evidence: Evidence) -> Iterator[Symptom]:
    facts, figure, is_faint = evidence.facts, "", False
    if "counters" in facts.capture.features:
        what = "Hardware counters were recorded, which can run each kernel several times"
    elif facts.capture.python_frames:
        figure = counted(facts.capture.python_frames, "Python call")
        what = f"Tracing {figure} slows the host"
        # That does not show while the device is kept busy.
        is_faint = facts.device_kind != "cpu" and evidence.share(facts.split.idle_us) <= WARNED_SHARE
    else:
        return
    message = f"{what}. These times are likely longer than those of a run without the profiler."
    remedy = (
        "Use this trace to find where time goes, and one without `with_stack` or counters to say how much."
    )
    yield _note("info", "capture", message, remedy, figure=figure)._replace(is_faint=is_faint)


def capture_mismatch(evidence: Evidence) -> Iterator[Symptom]:
    if (graphs := evidence.facts.efficiency.graphs) and graphs.mismatch:
        message = f"The graph capture does not line up with the trace: {graphs.mismatch}."
        if left := graphs.launches - graphs.matched:
            message += f" The kernels of {counted(left, 'graph launch', 'graph launches')} got no operators."
    elif beats_the_peak(evidence.merged):
        message = (
            "The graph capture does not match the trace: with its shapes, the matmuls would run faster than the "
            "device's peak. Its FLOPs are left out."
        )
    else:
        return
    remedy = "Set `graph_capture` to the capture of the same model, version and batch size."
    yield _note("warning", "graph_capture", message, remedy, "kinds")


def unreadable(evidence: Evidence) -> Iterator[Symptom]:
    for name, error in evidence.merged.unreadable:
        yield _note("error", name, f"{error}.", "The figures leave this file out.", "file-table")


def left_out(evidence: Evidence) -> Iterator[Symptom]:
    for name, role in evidence.merged.skipped:
        message = f"{code(name)} is left out, because {_WHY_SKIPPED[role]}."
        yield _note("info", name, message, "To see it, give it a section of its own.", "file-table")


def duplicate_rank(evidence: Evidence) -> Iterator[Symptom]:
    for row in evidence.merged.duplicates:
        message = (
            f"{code(row.file)} is left out. Like {code(evidence.merged.by_rank[row.rank][0].row.file)} it is a trace "
            f"of rank {row.rank}, and neither its name nor its steps show that it is another cycle."
        )
        remedy = "Give each run a section of its own. If these are different ranks, put `rank<N>` in the files' names."
        yield _note("error", row.file, message, remedy, "file-table")


def joined(evidence: Evidence) -> Iterator[Symptom]:
    if cycles := [files for files in evidence.merged.by_rank.values() if len(files) > 1]:
        yield _note(
            "info" if all(file.source.cycle for files in cycles for file in files) else "warning",
            "cycles",
            f"{counted(len(cycles), 'rank has', 'ranks have')} several traces, which are added up as cycles or "
            f"stages of one run: {some([code(file.row.file) for file in cycles[0]])}.",
            "If they are different runs, give each a section of its own.",
        )


def missing_ranks(evidence: Evidence) -> Iterator[Symptom]:
    found, expected = evidence.facts.rank_count, evidence.options.expect_ranks
    if found < (size := expected or evidence.facts.world_size or 0):
        missing = list(islice((rank for rank in range(size) if rank not in evidence.merged.by_rank), 8))
        figure = f"{found:,} of {counted(size, 'rank')}"
        yield _note(
            "error" if expected else "warning",
            "ranks",
            f"There {'is a trace' if found == 1 else 'are traces'} for {figure}, but none for "
            f"{numbered('rank', missing, size - found)}. "
            "A straggler among the missing ranks cannot be seen.",
            "Export a trace on every rank into one folder."
            + ("" if expected else f" If you profile only some on purpose, set `expect_ranks: {found}`."),
            figure=figure,
        )


def mixed_jobs(evidence: Evidence) -> Iterator[Symptom]:
    sizes = sorted({file.header.world_size for file in evidence.merged.files if file.header.world_size})
    if len(sizes) > 1:
        message = (
            f"The traces name different world sizes ({some(sizes)}), so they are not the ranks of one job."
        )
        yield _note("warning", "ranks", message, "Give each job a section of its own.")


def not_in_trace(evidence: Evidence) -> Iterator[Symptom]:
    merged, options, said = evidence.merged, evidence.options, {}
    steps = {number for file in merged.files for number in file.steps.numbers}
    for option, wanted, present in (
        ("steps", options.steps, steps),
        ("ranks", options.ranks, set(merged.by_rank)),
    ):
        if missing := [each for each in wanted if each not in present]:
            said[option] = f"{some(missing)}, but the traces have {some(sorted(present)) or 'none'}"
    sources = {file.steps.marks.source for file in merged.files if file.steps.marks}
    if options.step_range and "config" not in sources:
        said["step_range"] = f"{code(options.step_range)}, but no range of that name holds any work"
    names = [*merged[KERNELS].by_key, *merged[OPS].by_key, *merged[ANNOTATIONS].by_key]
    unknown = [each for each in options.collectives if not any(matches(f"*{each}*", name) for name in names)]
    if unknown:
        said["collectives"] = f"{some([*map(code, unknown)])}, but no kernel or operator has that in its name"
    for option, text in said.items():
        yield _note("warning", option, f"`{option}:` names {text}.", f"Correct `{option}:` in the config.")


def file_faults(merged: Merged, named: Iterable[str]) -> tuple[FileFaults, ...]:
    """The files that were left out, and the counts behind the findings that have `named` one. The gravest first."""
    files = {file.row.file: file for file in merged.files}
    return (
        *(FileFaults(name, "left out: unreadable") for name, _ in merged.unreadable),
        *(FileFaults(row.file, "left out: same rank", row.events) for row in merged.duplicates),
        *(_faults(files[name]) for name in dict.fromkeys(named) if name in files),
        *(FileFaults(name, f"left out: {role}") for name, role in merged.skipped),
    )


def _faults(file: File) -> FileFaults:
    states = {
        "breaks off": file.cut_off,
        "written twice": file.header.overwritten,
        "no work": _has_no_work(file),
        "header repaired": file.header.repaired,
    }
    return FileFaults(
        file.row.file,
        next((state for state, applies in states.items() if applies), "read"),
        events=file.row.events,
        lost=file.tallies.lost + file.corrections.untimed,
        repaired=file.tallies.repaired,
        overlong=file.corrections.overlong,
        missing_kernels=file.missing.lost if file.missing else 0,
        early=file.corrections.early,
        unknown=sum(file.tallies.unread.values()) + file.tallies.npu_tasks,
    )
