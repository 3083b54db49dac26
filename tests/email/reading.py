"""Runs `reportgen email`, and reads what it wrote as a mail reader would."""

import email
import email.policy
from base64 import b64encode

from click.testing import CliRunner

from reportgen.cli import cli


def run_email(report, *arguments, to="team@example.com", env=None):
    arguments = ["email", report, "--to", to, *arguments]
    return CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)


def parse(content):
    message = email.message_from_bytes(content, policy=email.policy.default)
    assert [defect for part in message.walk() for defect in part.defects] == []
    return message


def written(report, *arguments, **options):
    path = report.with_suffix(".eml")
    done = run_email(report, "-o", path, *arguments, **options)
    assert done.exit_code == 0, done.output
    return parse(path.read_bytes())


def body(message, kind):
    return message.get_body((kind,)).get_content().replace("\r\n", "\n")


def pictures(message):
    return {part["Content-ID"][1:-1]: part.get_content() for part in message.walk() if part["Content-ID"]}


def as_page(message, path):
    html = body(message, "html")
    for content_id, png in pictures(message).items():
        html = html.replace(f"cid:{content_id}", f"data:image/png;base64,{b64encode(png).decode()}")
    path.write_text(html, encoding="utf-8")
    return path
