"""Notes on the job as a whole: which files and ranks are missing, doubled or left out."""

from collections.abc import Iterator
from itertools import islice

from reportgen.collectors.kineto.diagnoses.evidence import Evidence, Symptom, some
from reportgen.collectors.kineto.tables.operators import ANNOTATIONS, KERNELS, OPS
from reportgen.core.text import code, matches
from reportgen.core.units import counted
from reportgen.model import Severity

_WHY_SKIPPED = {
    "front end": "it is the trace of a server's front end, which is no rank",
    "merged copy": "it is a merged copy of the other traces",
    "part of merged": "the merged trace beside it holds the same events",
}


def _note(severity: Severity, subject: str, message: str, remedy: str, evidence: str = "capture") -> Symptom:
    return Symptom(subject, message, remedy, evidence, severity=severity, completeness=True)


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
            f"rank{'s' * (size - found > 1)} {some(missing, size - found)}. "
            "A straggler among the missing ranks cannot be seen.",
            "Export a trace on every rank into one folder."
            + ("" if expected else f" If you profile only some on purpose, set `expect_ranks: {found}`."),
        )._replace(figure=figure)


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
