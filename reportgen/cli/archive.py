"""`reportgen archive`."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import msgspec

from reportgen.archive import layout
from reportgen.archive.baseline import baseline_of
from reportgen.archive.history import when
from reportgen.archive.reader import find_run, judged_sections, require_archive, select_series
from reportgen.archive.records import Acceptance, Run
from reportgen.cli.options import PATH
from reportgen.core.redaction import redacted_text
from reportgen.core.stored import pretty, read_stored
from reportgen.core.text import one_line
from reportgen.core.units import counted, human
from reportgen.errors import InputError, UsageError
from reportgen.pipeline import archiving
from reportgen.pipeline.provenance import created
from reportgen.pipeline.pruning import Policy, prune

_folder = click.option("--dir", "folder", type=PATH, required=True, help="The archive's folder.")
_series = click.option("--series", help="Only this series.")
_HOURS = {"h": 1, "hour": 1, "": 24, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8766, "year": 8766}


@click.group("archive")
def command() -> None:
    """Keep nightly reports in a folder of plain files, with an index and trends."""


@command.command("add")
@click.argument("reports", metavar="REPORT...", type=PATH, nargs=-1, required=True)
@_folder
def add_command(reports: tuple[Path, ...], folder: Path) -> None:
    """Keep each REPORT byte for byte, and rebuild the index."""
    for run, series, new in archiving.add_all(folder, map(read_stored, reports)):
        _say(f"{'Added to' if new else 'Already in'} series {one_line(series, 100)}: {folder / run.path}")
    _say(f"Index: {folder / layout.INDEX}")


@command.command("list")
@_folder
@_series
@click.option("--json", "as_json", is_flag=True, help="Print the runs as JSON.")
def list_command(folder: Path, series: str | None, as_json: bool) -> None:
    """List the runs, oldest first."""
    require_archive(folder)
    catalogs = select_series(folder, series)
    if as_json:
        rows = [
            {"series": each.series, **msgspec.structs.asdict(run), "baseline": run is baseline}
            for each, baseline in ((each, baseline_of(each)) for each in catalogs)
            for run in each.runs
        ]
        click.echo(pretty(msgspec.json.encode(rows)), nl=False)
        return
    for catalog in catalogs:
        _say(f"{one_line(catalog.series, 100)}: {counted(len(catalog.runs), 'run')}")
        baseline = baseline_of(catalog)
        for run in catalog.runs:
            _say(_row(run, run is baseline))
    if not catalogs:
        _say("The archive holds no run.")


@command.command("accept")
@click.argument("reference", metavar="[RUN]", default="latest")
@_folder
@_series
@click.option("--reason", default="", help="Why, for the index to show.")
@click.option("--undo", is_flag=True, help="Take an acceptance back.")
def accept_command(reference: str, folder: Path, series: str | None, reason: str, undo: bool) -> None:
    """Make a run the new normal: the baseline until a later one passes.

    RUN is `latest` (the default), a date, or the start of a commit or of a run's id.
    """
    require_archive(folder)
    found = [(each, run) for each in select_series(folder, series) if (run := find_run(each.runs, reference))]
    if not found:
        raise UsageError(
            f'no run is "{one_line(reference, 80)}"; see `reportgen archive list --dir {folder}`'
        )
    if len(found) > 1:
        names = ", ".join(one_line(each.series, 60) for each, _ in found[:10])
        raise UsageError(f'several series have a run "{one_line(reference, 80)}" ({names}); give --series')
    catalog, run = found[0]
    if undo and not run.accepted:
        raise UsageError(f"run {run.id} is not accepted; see `reportgen archive list --dir {folder}`")
    if not undo and (failed := [each.id for each in judged_sections(folder, run) if each.status != "ok"]):
        raise UsageError(
            f'run {run.id} could not collect section "{one_line(failed[0], 80)}"; accept a run that is whole'
        )
    archiving.accept(folder, run, None if undo else Acceptance(created(), one_line(redacted_text(reason))))
    baseline = baseline_of(select_series(folder, catalog.series)[0])
    _say(f"{'No longer accepted' if undo else 'Accepted'}: {run.id}")
    _say(f"The baseline of series {one_line(catalog.series, 100)} is {baseline.id if baseline else 'none'}.")


@command.command("verify")
@_folder
def verify_command(folder: Path) -> None:
    """Check that every report is as it was added, and that the index is current."""
    runs, problems = archiving.verify(folder)
    for problem in problems:
        _say(problem)
    if problems:
        raise InputError(f"{folder}: {counted(len(problems), 'problem')}")
    _say(f"{counted(runs, 'report')} intact, and the index is current.")


@command.command("rebuild")
@_folder
def rebuild_command(folder: Path) -> None:
    """Build the index again from the stored reports and what pruning kept."""
    runs = [run for catalog in archiving.rebuild(folder) for run in catalog.runs]
    unreadable = [run for run in runs if run.verdict is None]
    for run in unreadable:
        _say(f"{run.path}: {run.headline}")
    _say(f"Index of {counted(len(runs), 'run')}: {folder / layout.INDEX}")
    if unreadable:
        raise InputError(
            f"{folder}: the trends lack {counted(len(unreadable), 'report')} that cannot be read"
        )


@command.command("prune")
@_folder
@_series
@click.option(
    "--keep", type=click.IntRange(min=0), metavar="N", help="Keep the newest N reports of each series."
)
@click.option(
    "--older-than", "age", metavar="AGE", help="Delete only reports older than this: 36h, 90d, 12w, 1y."
)
@click.option(
    "--spare", multiple=True, metavar="RUN", help="Keep this run too, such as one that a config pins."
)
@click.option("--with-baseline", is_flag=True, help="Delete the baseline of a series too.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and change nothing.")
def prune_command(
    folder: Path,
    series: str | None,
    keep: int | None,
    age: str | None,
    spare: tuple[str, ...],
    with_baseline: bool,
    dry_run: bool,
) -> None:
    """Delete old reports. Their metrics and verdicts stay in the trends.

    Given both --keep and --older-than, a report stays if either keeps it.
    `--keep 0 --with-baseline` removes a series whole.
    """
    if keep is None and age is None:
        raise UsageError("say what to keep, with --keep N or --older-than AGE")
    policy = Policy(keep, None if age is None else _ago(age), spare, not with_baseline)
    expired = prune(folder, policy, series, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    for run, spared in expired:
        _say(f"Kept {run.path}: {spared}" if spared else f"{verb} {run.path}")
    sizes = [0 if run.missing else run.bytes for run, spared in expired if not spared]
    _say(f"{verb} {counted(len(sizes), 'run')}, {human(sum(sizes), 'bytes')}.")


def _ago(age: str) -> datetime:
    found = re.fullmatch(r"([0-9]{1,6}) ?([a-z]*)", age.strip().lower())
    unit = found[2] if found else ""
    hours = found and _HOURS.get(unit[:-1] if len(unit) > 3 and unit.endswith("s") else unit)
    if not found or not hours:
        raise UsageError(f'--older-than "{one_line(age, 40)}" is not an age such as 36h, 90d, 12w or 1y')
    return datetime.now(UTC) - timedelta(hours=min(int(found[1]) * hours, 1000 * _HOURS["y"]))


def _row(run: Run, is_baseline: bool) -> str:
    flags = {"baseline": is_baseline, "accepted": run.accepted, "missing": run.missing, "pruned": run.pruned}
    notes = "".join(f"[{flag}] " for flag, holds in flags.items() if holds)
    verdict, headline = run.state.word.upper() if run.verdict else "?", run.headline.replace("`", "")
    return f"  {when(run)}  {verdict:8}  {(run.commit or '-')[:12]:12}  {run.id}  {notes}{headline}"


def _say(line: str) -> None:
    click.echo(one_line(line, 4000))
