"""From the snapshots of a job to its facts, metrics and findings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collector import Collected, Job, Sampled, largest_parts
from reportgen.collectors.memory.analysis import Analysis, analyse, detail
from reportgen.collectors.memory.facts import ROLES, DeviceDetail, SnapshotFacts
from reportgen.collectors.memory.findings import PILE_CODES, findings
from reportgen.collectors.memory.options import MemoryOptions
from reportgen.collectors.memory.snapshot import read_snapshot
from reportgen.core.text import code
from reportgen.core.units import counted
from reportgen.errors import InputError, reason
from reportgen.model import SEVERITIES, Breakdown, Finding

_MOST_DETAILS = 3
_MOST_DEVICES = 64


class _Result(NamedTuple):
    """What is kept of a device while the next snapshots are read."""

    detail: DeviceDetail
    findings: list[Finding]
    breakdowns: dict[str, Breakdown]
    growth: Sampled | None
    lingering: set[str]
    is_partial: bool
    expandable: bool

    @property
    def highest_bytes(self) -> int:
        return self.detail.contents.live_bytes


def collect(options: MemoryOptions, job: Job) -> Collected[SnapshotFacts]:
    results: list[_Result] = []
    problems: dict[str, str] = {}
    for path in job.files:
        name = job.name(path)
        job.progress(f"reading {name}")
        try:
            recordings = read_snapshot(path, name, job.limits)
            if not 0 < len(recordings) <= _MOST_DEVICES:
                raise InputError(
                    f"{name}: the snapshot has {counted(len(recordings), 'device')} with memory; "
                    "dump it after the work, in the process that ran it"
                )
        except (InputError, OSError) as error:
            problems[name] = f"{name}: {reason(error)}" if isinstance(error, OSError) else str(error)
            continue
        prefix = f"{name}, " if len(job.files) > 1 else ""
        results += [
            _result(analyse(f"{prefix}GPU {each.index}", each, options.capacity)) for each in recordings
        ]
    if not results:
        raise InputError(next(iter(problems.values())))

    ranked = sorted(results, key=lambda each: -each.highest_bytes)
    found = list(_merged(ranked))
    shown = list({id(each): each for each in [*(result for result, _ in found), *ranked]}.values())[
        :_MOST_DETAILS
    ]
    remedy = "The figures leave this rank out. Dump or copy it again."
    return Collected(
        SnapshotFacts(
            tuple(each.detail.device for each in results),
            tuple(each.detail for each in shown),
            tuple(problems),
        ),
        _metrics(results, len(job.files) - len(problems), bool(problems)),
        [
            *(_with_evidence(finding, result, shown) for result, finding in found),
            *(
                Finding("error", "memory.unreadable", name, text, remedy, "unreadable")
                for name, text in problems.items()
            ),
        ],
        breakdowns=next((each.breakdowns for each in ranked if each.breakdowns), {}),
        conditions={
            "devices": str(len(results)),
            "expandable segments": "on" if any(each.expandable for each in results) else "off",
        },
        lingering=sorted({each for result in results for each in result.lingering}),
    )


def _result(analysis: Analysis) -> _Result:
    history, growths = analysis.history, analysis.step_growths
    shares = analysis.shares(analysis.peak_moment)
    lines = (
        (f"{history.calls[each.stack].stack.site} ({ROLES[each.role]})", each.size_bytes) for each in shares
    )
    roles = ((ROLES[each.role], each.size_bytes) for each in shares)
    breakdowns = {
        "peak_lines": largest_parts("Peak by line", "bytes", lines, "peak_bytes", most=200),
        "peak_roles": largest_parts("Peak by role", "bytes", roles, "peak_bytes", most=len(ROLES)),
    }
    is_partial = history.gap == "stopped_early"
    return _Result(
        detail(analysis),
        list(findings(analysis)),
        {
            key: replace(each, only="at_least" if is_partial else None)
            for key, each in breakdowns.items()
            if history.events
        },
        Sampled.median_of(growths) if growths else None,
        {PILE_CODES[pile.kind] for pile in analysis.small_piles},
        bool(history.gap),
        history.recording.settings.expandable_segments,
    )


def _merged(results: Sequence[_Result]) -> Iterator[tuple[_Result, Finding]]:
    """The ranks of a job mostly have the same faults. Each is told once, for the device with the highest peak."""
    alike: dict[tuple[str, str], list[tuple[_Result, Finding]]] = {}
    pairs = [(result, finding) for result in results for finding in result.findings]
    for result, finding in sorted(pairs, key=lambda pair: SEVERITIES.index(pair[1].severity)):
        alike.setdefault((finding.code, finding.subject), []).append((result, finding))
    for (result, finding), *others in alike.values():
        if len(results) > 1:
            also = f", and likewise on {counted(len(others), 'other device')}" if others else ""
            finding = replace(
                finding, message=f"{finding.message} This is on {code(result.detail.device.name)}{also}."
            )
        yield result, finding


def _with_evidence(finding: Finding, result: _Result, shown: Sequence[_Result]) -> Finding:
    for number, each in enumerate(shown):
        if each is result:
            return replace(finding, evidence=f"d{number}-{finding.evidence}")
    return replace(finding, evidence="devices", about=(result.detail.device.name,))


def _metrics(results: Sequence[_Result], ranks: int, lacks_ranks: bool) -> dict[str, float | Sampled | None]:
    """A job runs out of memory on its fullest device, so each figure is the largest of all devices."""
    devices = [each.detail.device for each in results]

    def highest(field: str, is_partial: bool = False) -> float | Sampled | None:
        value = max((found for each in devices if (found := getattr(each, field)) is not None), default=None)
        if value is None or not (is_partial or lacks_ranks):
            return value
        why = "a snapshot could not be read" if lacks_ranks else "a device's history is missing or incomplete"
        return Sampled(value, only="at_least", only_because=why)

    is_partial, has_history = any(each.is_partial for each in results), any(each.events for each in devices)
    growths = [each.growth for each in results if each.growth]
    return {
        "peak_bytes": highest("peak_bytes", is_partial),
        "peak_reserved_bytes": highest("peak_reserved_bytes", is_partial),
        "live_bytes": highest("live_bytes"),
        "reserved_bytes": highest("reserved_bytes"),
        "growth_bytes": max(growths, key=lambda each: each.value, default=None),
        "failed_allocations": sum(each.failed_allocations for each in devices) if has_history else None,
        "steps": max(each.steps for each in devices) or None,
        "devices": len(devices),
        "ranks": ranks,
    }
