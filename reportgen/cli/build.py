"""`reportgen build`."""

from pathlib import Path

import click

from reportgen.cli.deliver import FILE, deliver, delivery_options
from reportgen.config import load_config
from reportgen.files import resolve


@click.command("build")
@click.argument("config_path", metavar="CONFIG", type=FILE)
@delivery_options
def command(
    config_path: Path, output: Path | None, json_path: Path | None, jobs: int | None, no_cache: bool
) -> None:
    """Build the report that CONFIG describes."""
    config = load_config(config_path)
    deliver(config, output or resolve(config.base, config.settings.output), json_path, jobs, no_cache)
