"""`reportgen email`."""

import os
import re
from collections import defaultdict
from datetime import datetime
from email.headerregistry import Address
from pathlib import Path
from typing import Any, get_args

import click

from reportgen.archive.layout import data_digest
from reportgen.cli.options import PATH
from reportgen.core.stored import read_stored
from reportgen.core.text import one_line
from reportgen.core.units import human
from reportgen.errors import ReportgenError, UsageError
from reportgen.files import check_targets, write_atomically
from reportgen.outputs.email.addresses import parse_addresses
from reportgen.outputs.email.login import PASSWORD_VARIABLE, USER_VARIABLE, login_from_environment
from reportgen.outputs.email.message import Attachment, Envelope, write_email
from reportgen.outputs.email.smtp import Server, Tls, send
from reportgen.pipeline.draw import draw_again
from reportgen.pipeline.provenance import created
from reportgen.views.archive.mail import history_up_to

_HOST_AND_PORT = re.compile(
    r"(?:\[([0-9a-fA-F:]{2,39})\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", re.ASCII
)


@click.command("email", context_settings={"show_default": True})
@click.argument("report", type=PATH)
@click.option(
    "--to", multiple=True, required=True, metavar="ADDRESS", help="A recipient. Repeat it for more."
)
@click.option("--from", "sender", metavar="ADDRESS", help="[default: the SMTP user, or reportgen@localhost]")
@click.option("--subject", help="[default: the verdict, the title and the main cause]")
@click.option("-o", "--output", type=PATH, help="Write the message to this .eml file.")
@click.option("--smtp", metavar="HOST:PORT", help="Send it through this server.")
@click.option("--only-on-failure", is_flag=True, help="Do nothing if the run passed.")
@click.option("--archive", type=PATH, help="Add trends from this archive.")
@click.option("--link", metavar="URL", help="Where the report can be read online.")
@click.option("--tls", type=click.Choice(get_args(Tls)), default="auto", help="How to encrypt.")
@click.option("--ca-file", type=PATH, help="Trust these certificates instead of the system's.")
@click.option("--timeout", "timeout_s", type=float, default=30, help="Seconds to wait for each answer.")
@click.option("--retries", type=click.IntRange(0, 20), default=2, help="Retries after a temporary failure.")
@click.option("--retry-wait", "retry_wait_s", type=float, default=5, help="Seconds before the first retry.")
def command(
    report: Path,
    to: tuple[str, ...],
    sender: str | None,
    subject: str | None,
    output: Path | None,
    smtp: str | None,
    only_on_failure: bool,
    archive: Path | None,
    link: str | None,
    **connection: Any,
) -> None:
    """Write REPORT as an email, or send it.

    The body gives the verdict, the changes and the findings, and the report is attached.
    To log in, set REPORTGEN_SMTP_USER and either REPORTGEN_SMTP_PASSWORD or, for OAuth, REPORTGEN_SMTP_TOKEN.
    """
    if (output is None) == (smtp is None):
        raise UsageError("give either -o FILE.eml to write the message, or --smtp HOST:PORT to send it")
    if link and not re.fullmatch(r"https?://[^\s\x00-\x1f\x7f]{1,1000}", link):
        raise UsageError(f'--link "{one_line(link, 100)}" is not an http or https address')
    check_targets([output], {report: "the report itself"})
    envelope = Envelope(
        _sender(sender), parse_addresses(to, "--to"), datetime.fromisoformat(created()), subject
    )
    server = None if smtp is None else _server(smtp, connection)

    stored = read_stored(report)
    document = stored.document
    if only_on_failure and document.exit_code == 0:
        click.echo("The run passed, so there is no email.")
        return
    page = draw_again(document).encode("utf-8") if stored.is_json else stored.content
    history = history_up_to(archive, document, data_digest(stored.json)) if archive else None
    if history and not history.streak:
        click.echo(
            one_line(f"note: {archive} has no earlier run of this series, so there is no trend"), err=True
        )
    message = write_email(document, envelope, Attachment(report.stem, page), history, link)
    if server:
        _send(message, envelope, server)
    elif output:
        write_atomically(output, message)
        click.echo(f"Email: {one_line(str(output))} ({human(len(message), 'bytes')})")


def _sender(typed: str | None) -> Address:
    user = os.environ.get(USER_VARIABLE, "")
    text, origin = (
        (user, USER_VARIABLE) if not typed and "@" in user else (typed or "reportgen@localhost", "--from")
    )
    first, *others = parse_addresses([text], origin)
    if others:
        raise UsageError(
            f'{origin} takes one address; put a name with a comma in quotes: "A, B" <c@example.com>'
        )
    return first


def _server(typed: str, connection: dict[str, Any]) -> Server:
    found = _HOST_AND_PORT.fullmatch(typed.strip())
    if not found or not 0 < int(found[3]) < 65536:
        # What was typed is not repeated, as it may be a URL with a password.
        raise UsageError(
            f"--smtp takes HOST:PORT, such as smtp.example.com:587; a login comes from {USER_VARIABLE} and "
            f"{PASSWORD_VARIABLE}"
        )
    if not (0 < connection["timeout_s"] <= 3600 and 0 <= connection["retry_wait_s"] <= 3600):
        raise UsageError("--timeout and --retry-wait take seconds, up to 3600, and the timeout cannot be 0")
    return Server(found[1] or found[2], int(found[3]), login=login_from_environment(), **connection)


def _send(message: bytes, envelope: Envelope, server: Server) -> None:
    recipients = [address.addr_spec for address in envelope.recipients]
    delivery = send(
        message, envelope.sender.addr_spec, recipients, server, lambda line: click.echo(line, err=True)
    )
    if delivery.accepted:
        click.echo(
            f"Sent to {', '.join(delivery.accepted)} through {server} ({human(len(message), 'bytes')})"
        )
    by_reason = defaultdict(list)
    for address, why in delivery.refused.items():
        by_reason[why].append(address)
    if by_reason:
        raise ReportgenError(
            "\n".join(f"{server}: not sent to {', '.join(each)}: {why}" for why, each in by_reason.items())
        )
