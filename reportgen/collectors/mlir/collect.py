"""From files to facts, metrics and findings."""

from collections.abc import Collection, Sequence
from pathlib import Path

from reportgen.collector import Collected, Job
from reportgen.collectors.mlir.analysis import Analysis, analyse
from reportgen.collectors.mlir.facts import MemoryFacts
from reportgen.collectors.mlir.findings import (
    Case,
    build_findings,
    fit_findings,
    missing_finding,
    unreadable_file,
    unusable_log,
)
from reportgen.collectors.mlir.findings.size import opportunities
from reportgen.collectors.mlir.inputs import LOG_NAME, net_folder
from reportgen.collectors.mlir.metrics import breakdowns, conditions, metrics
from reportgen.collectors.mlir.model_log import ModelLog, parse_log, why_unusable
from reportgen.collectors.mlir.modules import parse_modules, read_text
from reportgen.collectors.mlir.nets import Net, as_nets, device_memory, fits, missing_nets
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.same_addr import check_option
from reportgen.collectors.mlir.trim import Room, in_detail, totals
from reportgen.core.garbage import no_cycle_search
from reportgen.core.text import and_more, code
from reportgen.errors import InputError
from reportgen.model import SEVERITIES, Finding

_DRAWN_MODULES = 16
_LISTED_MODULES = 200


@no_cycle_search()
def collect(options: MlirOptions, job: Job) -> Collected[MemoryFacts]:
    analyses, failures = _analyse_files(options, job)
    unreadable = [unreadable_file(job.name(path), error) for path, error in failures.items()]
    check_option(options, [(analysis.module.name, analysis.program) for analysis in analyses])
    log, about_log = _model_log(job, analyses)
    nets = as_nets(analyses)
    missing = missing_nets(analyses, log)
    lacking = missing or _lost_files(job, failures)
    incomplete = f"the figures lack {and_more(lacking, 3)}" if lacking else ""
    device = device_memory(nets, log, incomplete)
    fitting = tuple(fits(nets, log, incomplete, options.device_memory))

    ranked = sorted(nets, key=_urgency)
    shown = [net for net in ranked if not net.is_folded][:_LISTED_MODULES]
    listed, drawn = [net for net in nets if net in shown], shown[:_DRAWN_MODULES]
    room = Room().shared_by(len(drawn))
    modules = [in_detail(net, room) if net in drawn else totals(net) for net in listed]
    cases = [
        Case(net, options, is_alone=len(nets) == 1, number=listed.index(net) if net in drawn else None)
        for net in ranked
    ]
    left_out = tuple(finding.subject for finding in [*about_log, *unreadable][:_LISTED_MODULES])
    findings = [
        *unreadable,
        *missing_finding(missing),
        *about_log,
        *fit_findings(fitting, device),
        *build_findings(cases),
    ]
    return Collected(
        facts=MemoryFacts(len(nets), tuple(modules), options.capacity, device, left_out, fitting),
        metrics=metrics(analyses, device),
        findings=sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)),
        breakdowns=breakdowns(nets, device),
        conditions=conditions(analyses, device),
        opportunities=opportunities(analyses),
    )


def _analyse_files(options: MlirOptions, job: Job) -> tuple[list[Analysis], dict[Path, InputError]]:
    """Files with the same text are one net, as the compiler writes each twice."""
    analyses: list[Analysis] = []
    failures: dict[Path, InputError] = {}
    seen: set[str] = set()
    for path in (path for path in job.files if path.name != LOG_NAME or len(job.files) == 1):
        name = job.name(path)
        job.progress(name)
        try:
            text = read_text(path, name, job.limits)
            if text not in seen:
                analyses += [analyse(module, options) for module in parse_modules(text, name, job.limits)]
                seen.add(text)
        except InputError as error:
            failures[path] = error
    if not analyses:
        raise next(iter(failures.values()), InputError("path names no final.mlir; add one"))
    return analyses, failures


def _lost_files(job: Job, failures: Collection[Path]) -> list[str]:
    """A damaged copy of a net loses nothing if its other copy was read."""
    read = {net_folder(path) for path in job.files if path not in failures} - {None}
    return [code(job.name(path)) for path in failures if net_folder(path) not in read]


def _model_log(job: Job, analyses: Sequence[Analysis]) -> tuple[ModelLog | None, list[Finding]]:
    for path in job.files:
        if path.name == LOG_NAME:
            name = job.name(path)
            try:
                log = parse_log(read_text(path, name, job.limits), name)
            except InputError:
                return None, [unusable_log(name, "it is empty or cannot be read as text")]
            why = why_unusable(log, analyses)
            return (None, [unusable_log(name, why)]) if why else (log, [])
    return None, []


def _urgency(net: Net) -> tuple[bool, bool, int]:
    faults = net.analysis.faults
    return not faults.count, not faults.harmless, -net.analysis.needed_bytes
