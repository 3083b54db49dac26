"""The process in which one section is collected.

Its parent sends pickles: the names of any modules to import ahead, then one `Task`. It answers in JSON lines:
any number of `Note`s, then a `SectionResult` or a `Failure`.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from reportgen.collector import Collected, Job
from reportgen.core.processes import LIFELINE
from reportgen.core.registry import AnyCollector, collector_at
from reportgen.core.text import printable, shorten, stored_name
from reportgen.errors import ReportgenError, reason
from reportgen.model import (
    NOT_FINITE,
    Finding,
    Input,
    Record,
    Section,
)
from reportgen.options import Options
from reportgen.pipeline.numbers import (
    not_finite_findings,
    plain_number,
    stored_breakdown,
    stored_curve,
    stored_metrics,
)

EMPTY = Section("", "", "ok", (), {}, (), {})
_LONGEST_MESSAGE = 2000
_REUSED_BYTES = 16 << 20


@dataclass(frozen=True)
class Task:
    collector: str
    reference: str
    options: Options
    job: Job


class Note(Record, frozen=True, tag=True):
    text: str


class Failure(Record, frozen=True, tag=True):
    reason: str


class SectionResult(Record, frozen=True, tag=True):
    """What a collector returned, in stored form."""

    found: Section
    """`section` adds what the config and the collector's declaration say."""
    versions: dict[str, str]

    def section(
        self, section_id: str, collector_name: str, collector: AnyCollector, inputs: tuple[Input, ...] = ()
    ) -> Section:
        return msgspec.structs.replace(
            self.found,
            id=section_id,
            collector=collector_name,
            inputs=inputs,
            title=collector.title,
            facts_version=collector.facts_version,
            names_from_input=collector.names_from_input,
            covers_run=collector.covers_run,
        )


def _bounded(finding: Finding) -> Finding:
    message, remedy = (
        printable(shorten(text, _LONGEST_MESSAGE)) for text in (finding.message, finding.remedy)
    )
    return msgspec.structs.replace(
        finding, subject=stored_name(finding.subject), message=message, remedy=remedy
    )


def stored_result(collector: AnyCollector, collected: Collected[Any]) -> SectionResult:
    known = collected.specs if collector.names_from_input else collector.metrics
    specs = {**collector.metrics, **{name: spec for name, spec in collected.specs.items() if name in known}}
    codes = {NOT_FINITE, *collector.findings}
    undeclared = [name for name in collected.metrics if name not in specs]
    if undeclared and collector.names_from_input:
        raise ReportgenError(
            f'the collector returned "{undeclared[0]}", which `Collected.specs` must describe'
        )
    undeclared += [finding.code for finding in collected.findings if finding.code not in codes]
    if undeclared:
        raise ReportgenError(f'the collector returned "{undeclared[0]}", which its declaration must list')
    found = msgspec.structs.replace(
        EMPTY,
        data=msgspec.to_builtins(collected.facts, enc_hook=plain_number),
        metrics=stored_metrics(specs, collected),
        findings=tuple(map(_bounded, [*not_finite_findings(collected), *collected.findings])),
        breakdowns={key: stored_breakdown(each) for key, each in collected.breakdowns.items()},
        conditions=dict(collected.conditions),
        work=collected.work,
        lingering=tuple(sorted(set(collected.lingering))),
        curves={stored_name(name): stored_curve(each) for name, each in collected.curves.items()},
        opportunities=tuple(
            msgspec.structs.replace(each, sentence=printable(shorten(each.sentence, _LONGEST_MESSAGE)))
            for each in collected.opportunities
        ),
    )
    return SectionResult(found, {name: str(version) for name, version in collected.versions.items()})


def _explain(error: BaseException, job: Job) -> str:
    if isinstance(error, ReportgenError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The collector ran out of memory; lower --jobs, or give the section fewer inputs."
    if isinstance(error, OSError) and isinstance(error.filename, str):
        return f"{job.name(Path(error.filename))}: {reason(error)}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"The collector failed with {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno}). "
        "Set REPORTGEN_DEBUG=1 to see a traceback."
    )


def _end_with_parent(lifeline: int) -> None:
    """Ends the worker when the parent ends. The pipe closes then, even if the parent was killed."""
    os.read(lifeline, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGTERM)
    os._exit(1)


def _await_task(requests: BinaryIO) -> Task:
    # What an import makes stays to the end, so the garbage collector need not search it.
    gc.disable()
    while not isinstance(request := pickle.load(requests), Task):
        # If the collector needs the module, it meets the same error and reports it.
        with suppress(Exception, SystemExit):
            import_module(request)
    gc.freeze()
    gc.enable()
    return request


def main() -> None:
    # Collectors make many long-lived objects and few cycles, so frequent garbage collection is wasted.
    gc.set_threshold(50_000)
    # Once glibc has freed a block this large, it reuses smaller ones instead of asking the system for each array.
    bytes(_REUSED_BYTES)
    # numpy's idle threads would spin for 2^28 cycles after its import, on the core that the parent needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    # What a collector or a user's model prints or reads must not touch the two pipes.
    answers, requests = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        task = _await_task(requests)
    except EOFError:
        return  # The parent has ended.
    lifeline = os.dup(requests.fileno())
    threading.Thread(target=_end_with_parent, args=(lifeline,), name=LIFELINE, daemon=True).start()

    def send(message: Note | Failure | SectionResult) -> None:
        answers.write(msgspec.json.encode(message, enc_hook=plain_number) + b"\n")
        answers.flush()

    try:
        collector = collector_at(task.collector, task.reference)
        job = replace(task.job, progress=lambda text: send(Note(printable(text))))
        send(stored_result(collector, collector.collect(task.options, job)))
    except (Exception, SystemExit) as error:
        if os.environ.get("REPORTGEN_DEBUG"):
            traceback.print_exc()
        send(Failure(printable(shorten(_explain(error, task.job), _LONGEST_MESSAGE))))
