"""The `reportgen` command. Each subcommand is the `command` of the module with its name."""

import errno
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from reportgen.core.version import __version__
from reportgen.errors import ConfigError, ReportgenError, reason

# The commands are listed here so that --help does not have to import them.
_COMMANDS = {
    "build": "Build the report that a config describes.",
    "quick": "Build a report from input files, with no config.",
    "run": "Run an unchanged training script, and report on it.",
    "init": "Write a config to start from.",
    "check": "Validate a config and find its inputs, without building.",
    "schema": "Print the config's JSON Schema.",
    "extract": "Print the data inside a report, as JSON.",
    "diff": "Say what changed between two reports or inputs.",
    "compare": "Show variants side by side.",
    "export": "Write a table, or an archive's history, as CSV.",
    "archive": "Keep nightly reports, with an index and trends.",
    "email": "Write a report as an email, or send it.",
    "repack": "Write a copy of a final.mlir with a smaller placement.",
    "tree": "Show tree-packing dumps in the terminal.",
    "fusion": "Show a model's fusion in the terminal.",
}
_INTERRUPTED = 130
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Interrupt(KeyboardInterrupt):
    """If a plain one passes through `exec`, as many imports do, Python ignores our exit code and ends by SIGINT."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in _COMMANDS:
            command = import_module(f"reportgen.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ReportgenError as error:
            prefix = "" if isinstance(error, ConfigError) else "error: "
            click.echo(prefix + _shown(str(error)), err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("Interrupted. No file was left half written.", err=True)
            ctx.exit(_INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("REPORTGEN_DEBUG") or _is_full_output(error):
                raise
            # Python would exit with 1, which users would mistake for a broken budget.
            what = _shown(f"{type(error).__name__}: {error}")[:500]
            click.echo(f"error: unexpected {what}; set REPORTGEN_DEBUG=1 to see a traceback", err=True)
            ctx.exit(ReportgenError.exit_code)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, message="reportgen %(version)s")
def cli() -> None:
    """Turn Kineto traces, tree-packing dumps, FX graphs and TPU-MLIR memory maps into one HTML report.

    \b
    Exit codes:
      0  the run passed
      1  a budget was broken, or a finding reached fail_on
      2  the config or the command line is wrong
      3  a section could not be collected, or the command could not do its job
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal keeps its encoding and never fails on a character; a pipe or log gets UTF-8.
            keep = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=stream.encoding if keep else "utf-8", errors="backslashreplace")
    # CI cancels a job with SIGTERM, which needs the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    # Drawing makes many long-lived objects and few cycles, so frequent garbage collection is wasted.
    gc.set_threshold(500_000)
    try:
        cli(prog_name="reportgen")
    except OSError as error:
        if not _is_full_output(error):
            raise
        # Python flushes standard output once more when it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        with suppress(OSError):
            remedy = "free some space, or send it somewhere else"
            click.echo(f"error: standard output cannot be written: {reason(error)}; {remedy}", err=True)
        sys.exit(ReportgenError.exit_code)
    finally:
        # Python would otherwise search all objects for cycles, several times, as it exits.
        gc.freeze()


def _shown(message: str) -> str:
    # Imported only now, so that --help starts fast.
    from reportgen.core.redaction import without_secrets
    from reportgen.core.text import printable

    return printable(without_secrets(message))


def _interrupt(number: int, frame: object) -> NoReturn:
    raise _Interrupt


def _is_full_output(error: Exception) -> bool:
    """Writing a file raises a `ReportgenError` instead, so this error comes from standard output."""
    return isinstance(error, OSError) and error.errno in _NO_SPACE and error.filename is None
