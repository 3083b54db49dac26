"""`reportgen init`."""

import json
from pathlib import Path

import click
import msgspec
import yaml

from reportgen.cli.options import FILE
from reportgen.config import config_from_mapping
from reportgen.errors import UsageError
from reportgen.files import check_targets, write_atomically
from reportgen.pipeline.collect import files_read
from reportgen.pipeline.discover import discover, passed_over, title_for

_EXAMPLE = {"id": "step", "collector": "kineto", "path": "traces/*.json.gz"}
_CONFIG = """\
# Paths are relative to this file. `reportgen schema` lists every key.
title: {title}
output: report.html
fail_on: error  # or warning, or never

sections:
{sections}
# Other kinds of section:
#   - {{id: packing, collector: tree, path: dumps/}}
#   - {{id: memory, collector: mlir, path: final.mlir}}
#   - {{id: model, collector: fusion, model: "net.py:build", inputs: [{{shape: [1, 3, 224, 224]}}]}}
#   - {{id: eval, collector: metrics, path: results.json}}

# To fail when a number gets worse:
# baseline: previous/report.html
# budgets:
#   - {{metric: SECTION.METRIC, max_increase: 5%}}
"""


@click.command("init")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("-o", "--output", type=FILE, default="config.yaml", show_default=True)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(paths: tuple[str, ...], output: Path, force: bool) -> None:
    """Write a config to start from, with a section for each input that is found in the PATHs."""
    if output.exists() and not force:
        raise UsageError(f"{output} exists; pass --force to replace it, or -o to write another")
    sections = msgspec.to_builtins(discover(paths, output.absolute().parent) if paths else [_EXAMPLE])
    read = files_read(config_from_mapping({"sections": sections}, output.absolute().parent))
    check_targets([output], read)
    for finding in passed_over(paths, [*read, output]):
        click.echo(f"{finding.message} {finding.remedy}")
    # In a config the ids stay as they are, so they are the surer way to find a section in the baseline.
    sections = [{key: value for key, value in each.items() if key != "pair_by"} for each in sections]
    listed = yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, width=1000)
    text = _CONFIG.format(
        title=json.dumps(title_for(paths) or "Nightly report"),
        sections="".join(f"  {line}" for line in listed.splitlines(keepends=True)),
    )
    write_atomically(output, text.replace("${", "$${").encode("utf-8"))
    click.echo(f"Wrote {output}. {'Next' if paths else 'Set its path, then'}: reportgen build {output}")
