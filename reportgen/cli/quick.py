"""`reportgen quick`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from reportgen.cli.options import delivery_options
from reportgen.core.registry import installed, load_collector
from reportgen.pipeline.head_start import early_worker, prepare_collecting


@click.command("quick")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@delivery_options
def command(paths: tuple[str, ...], **options: Any) -> None:
    """Build a report from files or folders, recognising each input by its content.

    It never runs a model's code. The report goes to report.html unless -o says otherwise.
    """
    with early_worker() as worker:
        # The imports come only now, so that the worker does its own at the same time.
        from reportgen.pipeline.discover import discover, passed_over, title_for

        sections = discover(paths, Path.cwd())
        prepare_collecting(worker, load_collector(installed()[str(sections[0]["collector"])]))
        from reportgen.cli.deliver import deliver
        from reportgen.config import config_from_mapping
        from reportgen.pipeline.collect import files_read

        config = config_from_mapping({"title": title_for(paths), "sections": sections}, Path.cwd())
        config = replace(config, findings=passed_over(paths, files_read(config)))
        deliver(config, worker, **options)
