"""`reportgen build`."""

from pathlib import Path
from typing import Any

import click

from reportgen.cli.deliver import FILE, deliver, delivery_options
from reportgen.config import load_config


@click.command("build")
@click.argument("config_path", metavar="CONFIG", type=FILE)
@delivery_options
def command(config_path: Path, **options: Any) -> None:
    """Build the report that CONFIG describes."""
    deliver(load_config(config_path), **options)
