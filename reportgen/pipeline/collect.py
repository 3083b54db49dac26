"""Collects a config's sections in parallel. If one fails, the others are still collected."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.config import Config, SectionConfig
from reportgen.core.redaction import without_local_folders
from reportgen.core.registry import installed
from reportgen.core.text import one_line, printable
from reportgen.errors import InputError, ReportgenError, reason
from reportgen.judge.throughput import with_throughput
from reportgen.model import Input, Section
from reportgen.pipeline.cache import Cache, facts_key
from reportgen.pipeline.causes import with_causes
from reportgen.pipeline.digests import InputFiles
from reportgen.pipeline.process import Worker
from reportgen.pipeline.worker import EMPTY, Failure, SectionResult, Task


class Progress:
    """Receives the progress of the sections, from several threads. This base class shows nothing."""

    def started(self, section_id: str) -> None: ...

    def note(self, section_id: str, text: str) -> None: ...

    def finished(self, section: Section, cached: bool) -> None: ...


@dataclass(frozen=True)
class Outcome:
    section: Section
    versions: dict[str, str]
    files: tuple[Path, ...] = ()
    """What was read for it, and so must not be overwritten."""


class HeadStart(NamedTuple):
    worker: Worker | None
    """It is already running, and takes the first section."""
    chores: Iterable[None]
    """Each step does a little work in this process while it waits for the workers."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def input_files(section: SectionConfig, base: Path) -> tuple[Path, ...]:
    try:
        return tuple(section.collector.inputs(section.options, base))
    except ReportgenError:
        raise
    except Exception as error:
        raise InputError(f"its inputs could not be listed: {type(error).__name__}: {error}") from error


def files_read(config: Config) -> dict[Path, str]:
    """The config and its inputs, for `check_targets` before any slow work."""
    files = {config.path: "the config"} if config.path else {}
    for section in config.sections:
        with suppress(ReportgenError):
            files |= dict.fromkeys(input_files(section, config.base), "an input")
    return files


def collect_sections(
    config: Config, jobs: int, cache: Cache | None, progress: Progress, head_start: HeadStart | None = None
) -> list[Outcome]:
    worker, chores = head_start or HeadStart(None, ())
    at_once = min(jobs, len(config.sections))
    run = _Run(config, -(-jobs // at_once), cache, progress)
    pool = ThreadPoolExecutor(at_once)
    try:
        outcomes = [
            pool.submit(run.collect, section, None if index else worker)
            for index, section in enumerate(config.sections)
        ]
        # Until then the chores would compete with the first thread for the interpreter's lock.
        run.under_way.wait()
        for _ in chores:
            if all(outcome.done() for outcome in outcomes):
                break
        return [outcome.result() for outcome in outcomes]
    finally:
        # After Ctrl-C, this is what makes each thread stop its worker.
        run.cancelled.set()
        pool.shutdown(cancel_futures=True)
        if cache:
            cache.trim()


@dataclass(frozen=True)
class _Run:
    config: Config
    cores_each: int
    cache: Cache | None
    progress: Progress
    cancelled: threading.Event = field(default_factory=threading.Event)
    under_way: threading.Event = field(default_factory=threading.Event)
    """A worker has its task, or a section has ended without one."""

    def collect(self, wanted: SectionConfig, worker: Worker | None) -> Outcome:
        files: tuple[Path, ...] = ()
        try:
            self.progress.started(wanted.id)
            files = input_files(wanted, self.config.base)
            inputs, result, cached = self._result(wanted, files, worker)
        except ReportgenError as error:
            inputs, result, cached = (), Failure(str(error)), False
        except OSError as error:
            inputs, result, cached = (), Failure(f"Its worker could not be started: {reason(error)}."), False
        finally:
            self.under_way.set()
            if worker:
                worker.close()
        section = self._section(wanted, inputs, result)
        section = with_throughput(section, wanted.per_step, wanted.collector.step_times)
        if not self.cancelled.is_set():
            self.progress.finished(section, cached)
        return Outcome(section, result.versions if isinstance(result, SectionResult) else {}, files)

    def _result(
        self, wanted: SectionConfig, paths: tuple[Path, ...], running: Worker | None
    ) -> tuple[tuple[Input, ...], SectionResult | Failure, bool]:
        job = Job(self.config.base, paths, self.cores_each, self.config.limits)
        task = Task(wanted.collector_name, installed()[wanted.collector_name].value, wanted.options, job)
        files = InputFiles(job, self.cache)
        cache = self.cache if wanted.collector.cacheable(wanted.options) else None
        if cache and (known := files.remembered()) and (found := cache.facts(facts_key(task, known))):
            return known, found, True

        # Hashing and collecting run together, so that a miss costs no extra pass.
        with running or Worker() as worker:
            worker.start(task, lambda text: self.progress.note(wanted.id, text))
            self.under_way.set()
            inputs = files.read(self.cancelled)
            if not all(file.sha256 for file in inputs):
                cache = None
            if cache and (found := cache.facts(facts_key(task, inputs))):
                return inputs, found, True
            result = worker.wait(self.cancelled)
        if changed := files.changed(inputs, self.cancelled):
            raise InputError(
                f"{job.name(changed)}: the file changed while it was being read, so no figure from it can be "
                "trusted; build again when the program that writes it has finished"
            )
        result = with_causes(result, job)
        if cache and isinstance(result, SectionResult):
            cache.keep_facts(facts_key(task, inputs), result)
        return inputs, result, False

    def _section(
        self, wanted: SectionConfig, inputs: tuple[Input, ...], result: SectionResult | Failure
    ) -> Section:
        found = result if isinstance(result, SectionResult) else SectionResult(EMPTY, {})
        return replace(
            found.section(wanted.id, wanted.collector_name, wanted.collector, inputs),
            status="ok" if isinstance(result, SectionResult) else "failed",
            title=one_line(wanted.title or self._default_title(wanted)),
            note=printable(wanted.note),
            pair_by=wanted.pair_by,
            error=printable(without_local_folders(result.reason, self.config.base))
            if isinstance(result, Failure)
            else None,
        )

    def _default_title(self, wanted: SectionConfig) -> str:
        alike = sum(section.collector is wanted.collector for section in self.config.sections)
        return wanted.collector.title if alike == 1 else f"{wanted.collector.title}: {wanted.id}"
