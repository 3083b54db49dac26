"""`reportgen extract`."""

from pathlib import Path

import click

from reportgen.cli.options import FILE, PATH
from reportgen.core.stored import pretty, read_stored
from reportgen.files import check_targets, write_atomically


@click.command("extract")
@click.argument("report", type=PATH)
@click.option("-o", "--output", type=FILE, help="[default: standard output]")
def command(report: Path, output: Path | None) -> None:
    """Print the data inside REPORT as JSON, the same that `build --json` writes."""
    stored = read_stored(report).json
    if output is None:
        click.echo(pretty(stored), nl=False)
    else:
        check_targets([output], {report: "the report itself"})
        write_atomically(output, pretty(stored))
