"""`reportgen diff`."""

from pathlib import Path

import click

from reportgen.api.comparing import diff
from reportgen.cli.deliver import Extras, write_report
from reportgen.cli.options import PATH, output_options
from reportgen.cli.verdict import print_comparison, print_verdict
from reportgen.files import check_targets
from reportgen.wording.summary import Summary


@click.command("diff")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@output_options
def command(old: Path, new: Path, output: Path | None, **extra_paths: Path | None) -> None:
    """Say what changed from OLD to NEW.

    Each is a report, its JSON, or an input that `quick` takes. OLD can also be an archive, for its baseline.
    -o writes NEW's report with OLD as its baseline. It exits 0 whatever changed: to fail a job, use
    `build --baseline`.
    """
    extras = Extras(**extra_paths)
    check_targets([output, *extras], dict.fromkeys([old, new], "one of the two reports"))
    report = diff(old, new)
    check_targets([output, *extras], dict.fromkeys(report.files, "an input"))
    summary = Summary(report.document)
    size_bytes = write_report(summary, output, extras)
    print_comparison(summary)
    print_verdict(summary, output, size_bytes, changes=False)
