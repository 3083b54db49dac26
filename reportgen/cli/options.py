"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., None])
PATH = click.Path(readable=False, path_type=Path)
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def _with_options(command: CommandT, *options: Callable[[Any], Any]) -> CommandT:
    for option in reversed(options):
        command = option(command)
    return command


def output_options(command: CommandT) -> CommandT:
    return _with_options(
        command,
        click.option(
            "-o",
            "--output",
            type=FILE,
            help="Where to write the report. A name that ends in .json gives JSON.",
        ),
        click.option("--json", type=FILE, help="Also write the report's data as JSON."),
        click.option("--markdown", type=FILE, help="Also write a summary for a CI job or a pull request."),
        click.option("--junit", type=FILE, help="Also write JUnit XML, with a case per section and budget."),
    )


def baseline_options(command: CommandT) -> CommandT:
    return _with_options(
        command,
        click.option("--baseline", metavar="PATH", help="A report, its JSON or an archive to compare with."),
        click.option(
            "--archive", metavar="DIR", help="Compare with this archive, and then add the run to it."
        ),
    )


def delivery_options(command: CommandT) -> CommandT:
    return _with_options(
        command,
        output_options,
        baseline_options,
        click.option("-j", "--jobs", type=click.IntRange(min=1), help="Cores to use.  [default: all]"),
        click.option("--no-cache", is_flag=True, help="Read every input again, and do not use the cache."),
    )
