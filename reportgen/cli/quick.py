"""`reportgen quick`."""

from pathlib import Path
from typing import Any

import click

from reportgen.cli.deliver import deliver, delivery_options
from reportgen.config import config_from_mapping
from reportgen.pipeline.discover import discover, title_for


@click.command("quick")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@delivery_options
def command(paths: tuple[str, ...], **options: Any) -> None:
    """Build a report from files or folders, recognising each input by its content.

    It never runs a model's code. The report goes to report.html unless -o says otherwise.
    """
    config = config_from_mapping(
        {"title": title_for(paths), "sections": discover(paths, Path.cwd())}, Path.cwd()
    )
    deliver(config, **options)
