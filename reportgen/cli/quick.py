"""`reportgen quick`."""

from pathlib import Path

import click

from reportgen.cli.deliver import deliver, delivery_options
from reportgen.config import config_from_mapping
from reportgen.pipeline.discover import discover, title_for


@click.command("quick")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@delivery_options
def command(
    paths: tuple[str, ...], output: Path | None, json_path: Path | None, jobs: int | None, no_cache: bool
) -> None:
    """Build a report from files or folders, recognising each input by its content.

    It never runs a model's code. The report goes to report.html unless -o says otherwise.
    """
    config = config_from_mapping(
        {"title": title_for(paths), "sections": discover(paths, Path.cwd())}, Path.cwd()
    )
    deliver(config, output or Path(config.settings.output), json_path, jobs, no_cache)
