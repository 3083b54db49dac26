"""From files to facts, metrics and findings."""

from collections.abc import Collection, Sequence
from pathlib import Path

from reportgen.collector import Collected, Job
from reportgen.collectors.mlir import findings
from reportgen.collectors.mlir.facts import MemoryFacts
from reportgen.collectors.mlir.inputs import LOG_NAME, net_folder
from reportgen.collectors.mlir.metrics import breakdowns, conditions, metrics
from reportgen.collectors.mlir.model_log import ModelLog, parse_log, why_unusable
from reportgen.collectors.mlir.modules import parse_modules, read_text
from reportgen.collectors.mlir.nets import Net, device_memory, fits, missing_nets, relate
from reportgen.collectors.mlir.options import MlirOptions, parse_pairs
from reportgen.collectors.mlir.trim import Room, in_detail, totals
from reportgen.core.garbage import no_cycle_search
from reportgen.core.text import and_more, code, matches, one_line
from reportgen.errors import InputError, did_you_mean
from reportgen.model import SEVERITIES, Finding

_DRAWN_MODULES = 16
_LISTED_MODULES = 200


@no_cycle_search()
def collect(options: MlirOptions, job: Job) -> Collected[MemoryFacts]:
    nets, failures = _analyse_files(options, job)
    unreadable = [findings.unreadable_file(job.name(path), error) for path, error in failures.items()]
    _check_same_addr(options, nets)
    relate(nets)
    log, about_log = _model_log(job, nets)
    missing = missing_nets(nets, log)
    lacking = missing or _lost_files(job, failures)
    incomplete = f"the figures lack {and_more(lacking, 3)}" if lacking else ""
    device = device_memory(nets, log, incomplete)
    fitting = tuple(fits(nets, log, incomplete, options.device_memory))

    ranked = sorted(nets, key=lambda net: (not net.faults.count, not net.faults.harmless, -net.needed_bytes))
    shown = [net for net in ranked if not net.is_folded][:_LISTED_MODULES]
    listed, drawn = [net for net in nets if net in shown], shown[:_DRAWN_MODULES]
    for net in drawn:
        net.number = listed.index(net)
    room = Room().shared_by(len(drawn))
    modules = tuple(in_detail(net, room) if net in drawn else totals(net) for net in listed)
    left_out = tuple(finding.subject for finding in [*about_log, *unreadable][:_LISTED_MODULES])
    found = [
        *unreadable,
        *findings.missing_nets(missing),
        *about_log,
        *findings.of_fits(fitting, device),
        *findings.of_nets(ranked),
    ]
    return Collected(
        facts=MemoryFacts(len(nets), modules, device, options.capacity, left_out, fitting),
        metrics=metrics(nets, device),
        findings=sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)),
        breakdowns=breakdowns(nets, device),
        conditions=conditions(nets, device),
        opportunities=findings.opportunities(nets),
    )


def _analyse_files(options: MlirOptions, job: Job) -> tuple[list[Net], dict[Path, InputError]]:
    """Files with the same text are one net, as the compiler writes each twice."""
    nets: list[Net] = []
    failures: dict[Path, InputError] = {}
    seen: set[str] = set()
    for path in (path for path in job.files if path.name != LOG_NAME or len(job.files) == 1):
        name = job.name(path)
        job.progress(name)
        try:
            text = read_text(path, name, job.limits)
            if text not in seen:
                nets += [Net(module, options) for module in parse_modules(text, name, job.limits)]
                seen.add(text)
        except InputError as error:
            failures[path] = error
    if not nets:
        raise next(iter(failures.values()), InputError("path names no final.mlir; add one"))
    return nets, failures


def _lost_files(job: Job, failures: Collection[Path]) -> list[str]:
    """A damaged copy of a net loses nothing if its other copy was read."""
    read = {net_folder(path) for path in job.files if path not in failures} - {None}
    return [code(job.name(path)) for path in failures if net_folder(path) not in read]


def _model_log(job: Job, nets: Sequence[Net]) -> tuple[ModelLog | None, list[Finding]]:
    for path in job.files:
        if path.name == LOG_NAME:
            name = job.name(path)
            try:
                log = parse_log(read_text(path, name, job.limits))
            except InputError:
                return None, [findings.unusable_log(name, "it is empty or cannot be read as text")]
            why = why_unusable(log, nets)
            return (None, [findings.unusable_log(name, why)]) if why else (log, [])
    return None, []


def _check_same_addr(options: MlirOptions, nets: Sequence[Net]) -> None:
    """Each pattern must match a net, and each of its pairs must exist in one of those."""
    for pattern, text in options.same_addr_by_net.items():
        programs = [net.program for net in nets if matches(pattern, net.module.name)]
        if not programs:
            hint = did_you_mean(pattern, [net.module.name for net in nets]) or "; correct it"
            raise InputError(f'same_addr: no net is named "{one_line(pattern, 80)}"{hint}')
        for source, output in parse_pairs(text):
            if not any(source < len(each.inputs) and output < len(each.outputs) for each in programs):
                raise InputError(
                    f"same_addr: the net has no input {source} or no output {output}; both count from 0"
                )
