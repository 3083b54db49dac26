"""`reportgen compare`."""

import re
from pathlib import Path

import click

from reportgen.api.comparing import compare
from reportgen.cli.deliver import Extras, write_report
from reportgen.cli.options import output_options
from reportgen.cli.verdict import print_verdict
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import check_targets
from reportgen.wording.summary import Summary


@click.command("compare")
@click.argument("variants", metavar="A B [C]...", nargs=-1, required=True)
@output_options
@click.option("--name", "names", multiple=True, help="What to call a variant. Give it once for each.")
@click.option("--samples-per-step", metavar="N[,N...]", help="Adds throughput. One number, or one for each.")
@click.option("--tokens-per-step", metavar="N[,N...]", help="The same, in tokens.")
def command(
    variants: tuple[str, ...],
    output: Path | None,
    names: tuple[str, ...],
    samples_per_step: str | None,
    tokens_per_step: str | None,
    **extra_paths: Path | None,
) -> None:
    """Show variants side by side, with ratios to the first.

    Each is an input file, a folder or a stored report. The report goes to report.html unless -o says otherwise.
    """
    extras, output = Extras(**extra_paths), output or Path("report.html")
    check_targets([output, *extras], dict.fromkeys(map(Path, variants), "one of the variants"))
    report = compare(
        *variants,
        names=names,
        samples_per_step=_numbers(samples_per_step, "--samples-per-step"),
        tokens_per_step=_numbers(tokens_per_step, "--tokens-per-step"),
    )
    check_targets([output, *extras], dict.fromkeys(report.files, "an input"))
    summary = Summary(report.document)
    print_verdict(summary, output, write_report(summary, output, extras))
    if report.exit_code == 3:
        raise ReportgenError("a variant could not be read, so the comparison lacks it")


def _numbers(typed: str | None, option: str) -> list[float] | None:
    if typed is None:
        return None
    pieces = typed.replace(",", " ").split()
    # `4,096` and `8,192` look like one number each, and `64,128` like two.
    if not pieces or not all(piece.isascii() and piece.isdigit() and piece[0] != "0" for piece in pieces):
        raise UsageError(
            f'{option} "{typed}": give whole numbers above 0 with commas between them, such as 4096,8192'
        )
    if re.fullmatch(r"\d{1,3},\d{3}", typed) and (whole := int("".join(pieces))).bit_count() == 1:
        raise UsageError(
            f'{option} "{typed}" can be one number or two; write {whole} or "{", ".join(pieces)}"'
        )
    return [float(piece) for piece in pieces]
