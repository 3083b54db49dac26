"""Notes on one trace: what was lost, repaired or corrected, and how the recording itself distorts the times."""

from collections.abc import Callable, Iterator

from reportgen.collectors.kineto.diagnoses.evidence import WARNED_SHARE, Evidence, Symptom, some
from reportgen.collectors.kineto.facts import FileFaults
from reportgen.collectors.kineto.tables.files import File
from reportgen.collectors.kineto.tables.rooflines import GRAPHS, beats_the_peak
from reportgen.core.text import code, shorten
from reportgen.core.units import counted, human
from reportgen.model import Severity

DISTORTING_SHARE = 0.05
"""From this share of launches without a kernel, the device's idle time means nothing."""
_WARNED_UNREAD_SHARE = 0.05


def _in_each_file(check: Callable[[File], Iterator[Symptom]]) -> Callable[[Evidence], Iterator[Symptom]]:
    return lambda evidence: (symptom for file in evidence.merged.files for symptom in check(file))


def _note(severity: Severity, file: File, message: str, remedy: str, figure: str = "") -> Symptom:
    return Symptom(
        file.row.file, message, remedy, "file-table", figure=figure, severity=severity, completeness=True
    )


def _time(nanoseconds: int) -> str:
    return human(nanoseconds / 1000, "us")


def _has_no_work(file: File) -> bool:
    return not (file.has_operators or file.row.idle)


def lacks_many_kernels(file: File) -> bool:
    return bool(file.missing and file.missing.lost >= DISTORTING_SHARE * file.missing.launches)


@_in_each_file
def truncated(file: File) -> Iterator[Symptom]:
    if file.cut_off:
        events = counted(file.row.events, "event")
        yield _note(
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
            + (f", such as {code(shorten(example, 90))}" if example else "")
            + ". They are left out, so its totals may be too low and its idle time too high."
        )
    if said:
        yield _note("error", file, " ".join(said), remedy, lost if count else "")


@_in_each_file
def no_work(file: File) -> Iterator[Symptom]:
    if _has_no_work(file) and not file.cut_off:
        yield _note(
            "error",
            file,
            f"{code(file.row.file)} holds no operator and no kernel, so its times measure no work.",
            "The profiler records operators only on the thread that started it. Run the work on that thread, "
            "and include `ProfilerActivity.CPU` in `activities`.",
        )


@_in_each_file
def repaired(file: File) -> Iterator[Symptom]:
    places = [counted(file.tallies.repaired, "event")] * bool(file.tallies.repaired) + [
        "its header"
    ] * file.header.repaired
    if places:
        example = (
            f" The first is {code(shorten(file.tallies.repaired_example, 120))}."
            if file.tallies.repaired_example
            else ""
        )
        yield _note(
            "warning",
            file,
            f"{code(file.row.file)} is not a valid trace: {' and '.join(places)} had to be repaired.{example}",
            "Kineto does not escape the names that it writes. The figures are complete, but other viewers "
            "may refuse the file.",
            places[0] if file.tallies.repaired else "",
        )


@_in_each_file
def impossible_duration(file: File) -> Iterator[Symptom]:
    if longest := file.corrections.longest:
        others = file.corrections.overlong - 1
        yield _note(
            "warning",
            file,
            f"{code(shorten(longest.name, 90))} in {code(file.row.file)} claims to take {_time(longest.claimed_ns)}, "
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
        steps = f" (step{'s' * (len(numbers) > 1)} {some(numbers)})" if numbers else ""
        effect = "Kernel time and busy time are too low, and idle time is too high."
        if file.row.launches is None:
            effect = "The trace has no GPU work at all, so the figures describe only the host."
        elif lacks_many_kernels(file):
            effect += " Idle time is therefore not diagnosed."
        yield _note(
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
        yield _note(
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
        yield _note(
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
        yield _note(
            "warning" if unread >= _WARNED_UNREAD_SHARE * file.row.events else "info",
            file,
            " ".join(said),
            "If device work is among the events that were not read, use the device maker's own tools for it.",
            figure,
        )


def file_faults(file: File) -> FileFaults:
    """The counts behind a file's findings."""
    state = "breaks off" if file.cut_off else "written twice" if file.header.overwritten else "read"
    state = "no work" if state == "read" and _has_no_work(file) else state
    return FileFaults(
        file.row.file,
        "header repaired" if file.header.repaired and state == "read" else state,
        events=file.row.events,
        lost=file.tallies.lost + file.corrections.untimed,
        repaired=file.tallies.repaired,
        overlong=file.corrections.overlong,
        missing_kernels=file.missing.lost if file.missing else 0,
        early=file.corrections.early,
        unknown=sum(file.tallies.unread.values()) + file.tallies.npu_tasks,
    )


def unseen_work(evidence: Evidence) -> Iterator[Symptom]:
    time = human(max(file.outside_us for file in evidence.merged.files), "us")
    yield Symptom(
        "device",
        f"The first step waits {time} for the device, which most likely runs earlier work that is not in the "
        "trace. That wait counts in the step's latency, but not in the step time.",
        "Use a whole trace rather than a part that was cut out, and check whether another process uses the device.",
        "capture",
        figure=time,
        share=evidence.share(sum(file.outside_us for file in evidence.merged.files)),
        threshold=WARNED_SHARE,
        severity="info",
        completeness=True,
    )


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
    yield Symptom(
        "capture",
        f"{what}. These times are likely longer than those of a run without the profiler.",
        "Use this trace to find where time goes, and one without `with_stack` or counters to say how much.",
        "capture",
        figure=figure,
        is_faint=is_faint,
        severity="info",
        completeness=True,
    )


def capture_mismatch(evidence: Evidence) -> Iterator[Symptom]:
    if (graphs := evidence.merged[GRAPHS].heaviest) and graphs.mismatch:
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
    yield Symptom("graph_capture", message, remedy, "kinds", severity="warning", completeness=True)
