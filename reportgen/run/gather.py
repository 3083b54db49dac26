"""Turns the journals of a script's processes into files, and those into the sections of a config."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from reportgen.capture.trace_file import write_trace
from reportgen.collectors.run.log import Crash, Kind, RankLog, RunLog, Trace
from reportgen.errors import ReportgenError
from reportgen.files import write_atomically
from reportgen.run.journal import LOGS, WORKERS

Entry = dict[str, Any]

_OUR_FILES = re.compile(r"rank[0-9]+\.(json\.gz|snapshot\.pickle)")
_MOST_LOGS = 8
_STALLED = 1.25
_STEPS_FOR_A_TYPICAL_ONE = 4
# These differ every night, and change nothing about the work.
_NAMES_OF_OUTPUTS = re.compile(
    r"(?i)(.*[._-])?(o|out|output|outdir|logdir|(out|output|log|logging|save|run|root)[_-](dir|path|name|id))"
)


@dataclass
class _Process:
    begin: Entry = field(default_factory=dict)
    steps: list[tuple[int, Kind, float, int]] = field(default_factory=list)
    memory: list[tuple[int, str, int, int]] = field(default_factory=list)
    conditions: Entry = field(default_factory=dict)
    traces: list[Entry] = field(default_factory=list)
    compiles: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return int(self.begin.get("rank", 0))

    @property
    def log(self) -> RankLog:
        workers = self.conditions.get(WORKERS, 0)
        waits_us = tuple(each[3] for each in self.steps) if workers else ()
        return RankLog(
            self.rank, tuple(each[:3] for each in self.steps), tuple(self.memory), workers, waits_us
        )

    @property
    def trace(self) -> Entry | None:
        return max(reversed(self.traces), key=_worth, default=None)


def _worth(trace: Entry) -> tuple[object, ...]:
    """The script's own trace is best, then one of the baseline's steps. One cut short may show no typical step."""
    steps = trace.get("last", 0) - trace.get("first", 0) + 1
    return (
        trace.get("is_scripts", False),
        trace.get("is_baselines", False),
        min(steps, _STEPS_FOR_A_TYPICAL_ONE),
        trace.get("is_settled", True),
        steps,
    )


def gather(
    journals: Path, folder: Path, typed: Sequence[str], exit_code: int, duration_us: float
) -> list[dict[str, object]]:
    """Writes `run.json`, the traces and the snapshots to `folder`, and returns the sections that read them."""
    processes = list(map(_read, sorted(journals.glob("*.jsonl"))))
    # A launcher, a helper or an attempt that was restarted can share a rank with the process that did the work.
    by_work = sorted(processes, key=lambda each: (each.begin.get("steps_by") == "optimizer", len(each.steps)))
    workers = {each.rank: each for each in by_work if each.begin or each.traces}
    workers = dict(sorted(workers.items()))
    entries: list[Entry] = [entry | {"process": each} for each in processes for entry in each.others]
    faults = [entry["fault"] for entry in entries if "fault" in entry]

    written = []
    for rank, worker in workers.items():
        try:
            written += _write_trace(worker, journals, folder / f"rank{rank}.json.gz")
        except (OSError, ValueError, ReportgenError) as error:
            faults.append(f"the trace of rank {rank} could not be kept: {error}")
    traces = list(written)
    for entry in entries:
        if "snapshot" in entry:
            written.append(path := folder / f"rank{entry['rank']}.snapshot.pickle")
            shutil.copyfile(journals / entry["snapshot"], path)
    for path in folder.iterdir() if written else ():
        if _OUR_FILES.fullmatch(path.name) and path not in written:
            path.unlink()

    first = next(iter(workers.values()), _Process())
    log = RunLog(
        command=tuple(typed),
        exit_code=exit_code,
        duration_us=round(duration_us),
        steps_by=first.begin.get("steps_by", ""),
        ranks=tuple(each.log for each in workers.values()),
        conditions={name: str(value) for name, value in first.conditions.items()} | _arguments(typed),
        trace=msgspec.convert(first.trace, Trace) if first.trace and traces else None,
        crash=_crash(entries) if exit_code else None,
        faults=tuple(dict.fromkeys(faults)),
        is_explained=any(entry.get("has_failure") for entry in entries),
        is_stopped=any("is_stopped" in entry for entry in entries),
    )
    # A file's name in a message can hold bytes that are no text.
    write_atomically(folder / "run.json", json.dumps(msgspec.to_builtins(log)).encode("ascii"))

    sections: list[dict[str, object]] = [{"id": "run", "collector": "run", "path": folder / "run.json"}]
    if traces:
        # The ranks of other machines are in the reports of those machines.
        some = (
            {"ranks": list(workers)} if len(workers) < first.begin.get("ranks", 1) and not exit_code else {}
        )
        sections.append({"id": "kineto", "collector": "kineto", "path": traces, **some})
    if snapshots := sorted(set(written) - set(traces)):
        sections.append({"id": "memory", "collector": "memory", "path": snapshots})
    return [*sections, *_metrics_sections([Path(entry["log"]) for entry in entries if "log" in entry])]


def _read(path: Path) -> _Process:
    process = _Process()
    for line in path.read_bytes().splitlines():
        # The last line of a process that was killed can be cut off.
        with suppress(ValueError):
            entry = json.loads(line)
            if "begin" in entry:
                process = _Process(entry["begin"], compiles=process.compiles, others=process.others)
            elif "steps" in entry:
                process.steps += entry["steps"]
                process.memory.append(entry["memory"])
                process.conditions |= entry["conditions"]
            elif "trace" in entry:
                process.traces.append(entry["trace"])
            elif "compiles" in entry:
                process.compiles += entry["compiles"]
            else:
                process.others.append(entry)
    return process


def _write_trace(worker: _Process, journals: Path, path: Path) -> list[Path]:
    if not (trace := worker.trace):
        return []
    times, log = trace["unprofiled_us"], worker.log
    # The few steps before the trace can all have found their batch ready.
    if times and log.workers and median(log.paces_us) > _STALLED * median(times):
        times = log.paces_us[:: -(-len(log.paces_us) // len(times))]
    write_trace(
        journals / trace["file"],
        path,
        unprofiled_us=times,
        compiles=worker.compiles,
        unfinished_step=trace.get("unfinished_step"),
    )
    return [path]


def _crash(entries: Sequence[Entry]) -> Crash | None:
    """The first is the cause. Other ranks and the launcher fail because of it."""
    first = min((entry for entry in entries if "crash" in entry), key=lambda entry: entry["at"], default=None)
    if not first:
        return None
    texts = {key: text.encode("utf-8", "backslashreplace").decode() for key, text in first["crash"].items()}
    return Crash(**texts, rank=first["process"].begin.get("rank"))


def _arguments(typed: Sequence[str]) -> dict[str, str]:
    """Each of the script's options is a condition of its own, so that a comparison names the one that changed."""
    script = next(
        (i for i, word in enumerate(typed) if word.endswith(".py") or typed[i - 1 : i] == ["-m"]), 0
    )
    values: dict[str, list[str]] = {}
    name = ""
    for word in typed[script + 1 :]:
        if found := re.fullmatch(r"(?s)(--?[A-Za-z][\w.-]*|[\w.+]+(?==))(?:=(.*))?", word):
            name = found[1]
            values.setdefault(name, []).extend(filter(None, [found[2]]))
        elif name:
            values[name].append(word)
        else:
            values[f"argument {len(values) + 1}"] = [word]
    given = {name: " ".join(each) for name, each in values.items() if not _NAMES_OF_OUTPUTS.fullmatch(name)}
    # A condition that only one run has is not compared, so a new option shows in the list of names.
    return {name: value for name, value in given.items() if value} | {
        "options": ", ".join(sorted(given)) or "none"
    }


def _metrics_sections(logs: Sequence[Path]) -> Iterator[dict[str, object]]:
    """Of several logs with one name, such as those of checkpoints, the last holds the whole run."""
    latest: dict[tuple[int, str], Path] = {}
    for path in sorted((each for each in logs if each.is_file()), key=lambda each: each.stat().st_mtime_ns):
        found = LOGS.search(str(path))
        if found and found.lastindex and path.stat().st_size:
            latest[found.lastindex, found[found.lastindex]] = path
    for number, ((_, name), path) in enumerate(sorted(latest.items())[:_MOST_LOGS], 1):
        section_id = "metrics" if number == 1 else f"metrics-{number}"
        yield {"id": section_id, "collector": "metrics", "path": path, "title": f"Results: {name}"}
