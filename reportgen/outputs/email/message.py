"""Writes the MIME message: two bodies, their charts, and the report."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from email.charset import Charset
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage, MIMEPart
from email.policy import SMTP
from email.utils import format_datetime
from functools import partial
from hashlib import sha256
from textwrap import fill
from typing import NamedTuple

from reportgen.core.text import one_line
from reportgen.model import Document
from reportgen.outputs.email.content import Content, History
from reportgen.outputs.templating import environment
from reportgen.wording.summary import Summary

LARGEST_BODY_BYTES = 95_000
"""The size as it is sent, in quoted-printable. Gmail cuts off a message at 102,400 bytes."""
# Headers with text from a report are encoded here; the library would decode and obey an encoded word in one.
# Only the part of an address before its @ has no encoding, and travels as UTF-8.
_POLICY = SMTP.clone(refold_source="none", utf8=True)
_LONGEST_SUBJECT = 160


@dataclass(frozen=True)
class Envelope:
    sender: Address
    recipients: Sequence[Address]
    date: datetime
    subject: str | None = None


class Attachment(NamedTuple):
    name: str
    content: bytes


class _BodyLimits(NamedTuple):
    rows: int
    """The most entries in each list."""
    characters: int
    """The longest that one entry's message may be."""


_BODY_LIMITS = (_BodyLimits(10, 700), _BodyLimits(6, 400), _BodyLimits(3, 200), _BodyLimits(1, 60))


def write_email(
    document: Document,
    envelope: Envelope,
    report: Attachment,
    history: History | None = None,
    link: str | None = None,
) -> bytes:
    """The same arguments give the same bytes."""
    summary = Summary(document)
    content = Content(summary, history or History())
    name = (re.sub(r"[^A-Za-z0-9._-]+", "-", report.name.removesuffix(".html")).strip("-.") or "report")[:50]
    for body in _ever_shorter(summary, content, f"{name}.html", link):
        if sum(len(part.as_bytes()) for part in body.iter_parts()) <= LARGEST_BODY_BYTES:
            break
    page = list(body.iter_parts())[-1]
    for cid, figure in {
        each.content_id: each for each in (*content.figures, *content.history.figures)
    }.items():
        filename = f"chart-{cid[:6]}.png"
        page.add_related(
            figure.png.content, "image", "png", cid=f"<{cid}>", disposition="inline", filename=filename
        )
    attached = MIMEPart(_POLICY)
    attached.set_content(report.content, "text", "html", filename=f"{name}.html", params={"charset": "utf-8"})

    message = EmailMessage(_POLICY)
    for header, value in _headers(summary, envelope, report):
        message.set_raw(header, value)
    message.make_mixed()
    message.attach(body)  # type: ignore[arg-type]
    message.attach(attached)  # type: ignore[arg-type]
    for number, part in enumerate(each for each in message.walk() if each.is_multipart()):
        # Neither base64 nor quoted-printable can hold "=_".
        part.set_boundary(f"=_reportgen_{number}_")
        if part.get_content_subtype() == "related":
            part.set_param("type", "text/html")
    return message.as_bytes()


def _ever_shorter(
    summary: Summary, content: Content, attachment: str, link: str | None
) -> Iterator[MIMEPart]:
    jinja = environment()
    for limits in _BODY_LIMITS:
        variables = {
            "mail": content,
            "told": summary,
            "document": summary.document,
            "most": limits.rows,
            "clip": partial(one_line, limit=limits.characters),
            "name": partial(one_line, limit=min(limits.characters, 100)),
            "wrapped": _wrapped,
            "attachment": attachment,
            "link": link,
        }
        body = MIMEPart(_POLICY)
        body.set_content(jinja.get_template("email/body.txt").render(variables), cte="quoted-printable")
        html = jinja.get_template("email/body.html").render(variables)
        body.add_alternative(html, subtype="html", cte="quoted-printable")
        yield body


def _wrapped(text: str, lead: str = "") -> str:
    """Wraps text for the plain body. Later lines are indented by the width of `lead`."""
    return fill(
        lead + text.replace("`", ""),
        76,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _headers(summary: Summary, envelope: Envelope, report: Attachment) -> list[tuple[str, str]]:
    document, subject = summary.document, envelope.subject
    if subject is None:
        lead = one_line(summary.lead.replace("`", ""), 400)
        subject = f"[{summary.state.word.upper()}] {one_line(document.title, 60)}: {lead}"
        if len(subject) > _LONGEST_SUBJECT:
            subject = f"{subject[: _LONGEST_SUBJECT - 1].rstrip()}…"
    headers = [
        ("From", _mailbox(envelope.sender)),
        ("To", ",\n ".join(map(_mailbox, envelope.recipients))),
        ("Subject", _unstructured(one_line(subject, 500))),
        ("Date", format_datetime(envelope.date)),
    ]
    identity = sha256(ascii(headers).encode("ascii") + report.content).hexdigest()[:32]
    return [
        *headers,
        ("Message-ID", f"<{identity}@{envelope.sender.domain}>"),
        # Keeps out-of-office replies from answering every night.
        ("Auto-Submitted", "auto-generated"),
        ("X-Reportgen-Verdict", document.verdict),
        ("MIME-Version", "1.0"),
    ]


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _unstructured(text: str) -> str:
    charset = Charset("us-ascii" if _is_plain(text) else "utf-8")
    return Header(text, charset, header_name="Subject").encode(splitchars=" ")


def _mailbox(address: Address) -> str:
    if _is_plain(address.display_name):
        return str(address)
    return f"{Header(address.display_name, 'utf-8', header_name='From').encode()}\n <{address.addr_spec}>"
