"""`reportgen check`."""

from pathlib import Path

import click

from reportgen.cli.options import FILE
from reportgen.config import load_config
from reportgen.core.text import printable
from reportgen.core.units import counted
from reportgen.errors import ReportgenError
from reportgen.outputs.assets import missing_files, template_problems
from reportgen.outputs.templating import environment
from reportgen.pipeline.baseline import ThisRun, find_baseline
from reportgen.pipeline.collect import input_files


@click.command("check")
@click.argument("config_path", metavar="CONFIG", type=FILE)
def command(config_path: Path) -> None:
    """Validate CONFIG and find its inputs, without reading them or running a model.

    It exits with 2 if the config is wrong, and with 3 if an input or a plug-in's file is missing or the
    baseline is damaged.
    """
    config = load_config(config_path)
    files = 0
    problems = []
    jinja = environment([config.templates] if config.templates else [])
    for section in config.sections:
        found = [*missing_files(section.collector), *template_problems(section.collector, jinja)]
        try:
            files += len(input_files(section, config.base))
        except ReportgenError as error:
            found.append(str(error))
        problems += [f'{section.place}: section "{section.id}": {problem}' for problem in found]
    if problems:
        click.echo(printable("\n".join(problems)), err=True)
        raise SystemExit(ReportgenError.exit_code)
    baseline = find_baseline(config.baseline, config.base, ThisRun(config.settings.series), config.limits)
    for finding in baseline.findings:
        click.echo(f"{finding.severity}: {finding.message}", err=finding.severity == "error")
    if any(finding.severity == "error" for finding in baseline.findings):
        raise SystemExit(ReportgenError.exit_code)
    counts = [counted(len(config.sections), "section"), counted(files, "input file")]
    counts += [counted(len(config.budgets), "budget")] if config.budgets else []
    click.echo(f"{config_path} is valid: {', '.join(counts)}")
