"""`reportgen run`."""

import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import click
from msgspec import structs

from reportgen.cli.deliver import Extras, checked, deliver
from reportgen.cli.options import FILE, baseline_options, output_options
from reportgen.config import Config, config_from_mapping, load_config
from reportgen.config.settings import Settings
from reportgen.core.redaction import without_secrets
from reportgen.core.text import printable
from reportgen.errors import UsageError, reason
from reportgen.files import check_targets
from reportgen.run.earlier import steps_of_baseline
from reportgen.run.gather import gather
from reportgen.run.launch import command_line, launch

_SIGNAL_EXIT_CODES = 128


@click.command("run", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("typed", metavar="SCRIPT ARGS...", nargs=-1, required=True, type=click.UNPROCESSED)
@output_options
@baseline_options
@click.option(
    "--config", "config_path", type=FILE, help="A config with budgets. It does not need `sections`."
)
@click.option("--steps", type=click.IntRange(min=1), default=5, show_default=True, help="Steps to record.")
@click.option("--stop", is_flag=True, help="End the script once its steps are recorded.")
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="A folder to keep the traces in."
)
def command(
    typed: tuple[str, ...],
    config_path: Path | None,
    steps: int,
    stop: bool,
    keep: Path | None,
    output: Path | None,
    baseline: str | None,
    archive: str | None,
    **extra_paths: Path | None,
) -> None:
    """Run an unchanged script, time its steps, record a few, and report on it.

    \b
      reportgen run train.py --lr 3e-4
      reportgen run -m package.train
      reportgen run -- torchrun --nproc-per-node 8 train.py

    If the script fails, its exit code is passed on. reportgen itself prints only to standard error.
    """
    line = command_line(typed)
    script = next((word for word in typed if word.endswith(".py")), " ".join(typed[:2]))
    config = load_config(config_path, {}) if config_path else config_from_mapping({}, Path.cwd(), {})
    if config.settings.title == Settings().title:
        config = replace(config, settings=structs.replace(config.settings, title=Path(script).name))
    # A mistake in the options must show before hours of training.
    config, output = checked(config, output, Extras(**extra_paths), baseline, archive)
    check_targets([output, *extra_paths.values()], {Path(script): "the script"})
    for target in filter(None, [output, config.archive, *extra_paths.values()]):
        _check_folder(target)
    baselines = steps_of_baseline(config)
    with tempfile.TemporaryDirectory(prefix="reportgen-", ignore_cleanup_errors=True) as scratch:
        journals, folder = Path(scratch, "journals"), (keep or Path(scratch, "run")).absolute()
        try:
            journals.mkdir()
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{folder}: cannot be written: {reason(error)}") from None
        started = time.monotonic()
        code = launch(line, journals, steps, baselines, stop=stop)
        duration_us = 1e6 * (time.monotonic() - started)
        try:
            sections = gather(journals, folder, list(typed), code, duration_us)
            with redirect_stdout(sys.stderr):
                config = _with_sections(config, sections, has_failed=code != 0)
                deliver(
                    config,
                    None,
                    output=output,
                    baseline=None,
                    archive=None,
                    jobs=None,
                    no_cache=True,
                    **extra_paths,
                )
        except (SystemExit, Exception) as ending:
            if code == 0:
                raise
            if isinstance(ending, Exception):
                click.echo(f"error: {printable(without_secrets(str(ending)))}", err=True)
            raise SystemExit(code if code > 0 else _SIGNAL_EXIT_CODES - code) from None


def _check_folder(target: Path) -> None:
    folder = next(each for each in target.absolute().parents if each.exists())
    if not (target.exists() or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise UsageError(f"{target}: cannot be written in {folder}; choose another path")


def _with_sections(config: Config, sections: list[dict[str, object]], *, has_failed: bool) -> Config:
    """A section of the config replaces ours with the same id. The run's own stays, as it tells of a crash."""
    ours = config_from_mapping({"sections": sections}, Path.cwd()).sections
    given = {section.id: section for section in config.sections}
    first = replace(ours[0], id="run-2") if "run" in given else ours[0]
    joined = [first, *(given.pop(each.id, each) for each in ours[1:])]
    settings = config.settings
    if has_failed and settings.fail_on == "never":
        settings = structs.replace(settings, fail_on="error")
    return replace(config, settings=settings, sections=(*joined, *given.values()))
