"""What `build` and `quick` share: their options, and the way from a config to files and closing lines."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import click

from reportgen.cli.progress import show_progress
from reportgen.cli.verdict import print_verdict
from reportgen.config import Config
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import write_all_atomically
from reportgen.outputs.stored import to_json
from reportgen.pipeline.build import build_document
from reportgen.pipeline.collect import input_files
from reportgen.pipeline.draw import draw_within

CommandT = TypeVar("CommandT", bound=Callable[..., None])
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def delivery_options(command: CommandT) -> CommandT:
    options = [
        click.option("-o", "--output", type=FILE, help="Where to write the report."),
        click.option("--json", "json_path", type=FILE, help="Also write the report's data as JSON."),
        click.option("-j", "--jobs", type=click.IntRange(min=1), help="Cores to use.  [default: all]"),
        click.option("--no-cache", is_flag=True, help="Neither read nor write the cache of collected facts."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def deliver(
    config: Config, output: Path, json_path: Path | None, jobs: int | None, no_cache: bool
) -> NoReturn:
    _check_targets(config, [path for path in (output, json_path) if path])
    with show_progress() as progress:
        document = build_document(config, jobs=jobs, cache=not no_cache, progress=progress)
    drawn = draw_within(document, config.settings.max_size, config.templates)
    contents = {output: drawn.html.encode("utf-8")}
    if json_path:
        contents[json_path] = to_json(drawn.document)
    write_all_atomically(contents)
    print_verdict(drawn.document, output, len(contents[output]))
    raise SystemExit(drawn.document.exit_code)


def _check_targets(config: Config, targets: list[Path]) -> None:
    """Before the work, and so that a slip of the hand cannot overwrite a trace."""
    taken = {os.path.realpath(config.path): "the config"} if config.path else {}
    for section in config.sections:
        with suppress(ReportgenError):
            taken |= dict.fromkeys(map(os.path.realpath, input_files(section, config.base)), "an input")
    for target in targets:
        if clash := "a folder" if target.is_dir() else taken.get(os.path.realpath(target)):
            raise UsageError(f"{target} is {clash}; choose another path to write to")
        taken[os.path.realpath(target)] = "named for two outputs"
