"""`reportgen fusion`."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from reportgen.collector import Job
from reportgen.collectors.fusion.collect import analyse
from reportgen.collectors.fusion.facts import STRATEGIES, Mode
from reportgen.collectors.fusion.options import (
    DtypeName,
    FloatName,
    FusionOptions,
    OptimizerName,
    model_files,
)
from reportgen.config import read_value
from reportgen.core.text import one_line
from reportgen.errors import ConfigError, UsageError, did_you_mean
from reportgen.files import check_targets, write_atomically
from reportgen.fusion import checked_options
from reportgen.roofline.hardware import PresetName
from reportgen.views.fusion import terminal, words
from reportgen.views.fusion.dot import dot_text
from reportgen.views.fusion.screen import standard_output

_SETTABLE = (
    "autocast",
    "tf32",
    "costs",
    "device_memory",
    "batch_dim",
    "fused_optimizer",
    "launch_cost",
    "split_after",
    "fuse",
)
_SHAPE = re.compile(
    r"(?:(?P<name>[^\W\d]\w*)\s*=)?\s*[\[(]?(?P<sizes>[0-9\s,x×X]*?)[\])]?\s*(?::\s*(?P<dtype>\w+))?"
)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets `--input-shape 1 3 224 224` stand for `--input-shape 1,3,224,224`."""
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--input-shape"] and word[:1].isdecimal():
                joined[-1] += f" {word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


@click.command("fusion", cls=_Command)
@click.option(
    "--model",
    required=True,
    metavar="M",
    help="file.py:name, package.module:name, a torchvision name or a .pt2 file.",
)
@click.option("--strategy", type=click.Choice([*STRATEGIES, "all"]), default="fusion", show_default=True)
@click.option("--visualize", is_flag=True, help="The FX graph beside its subgraphs.")
@click.option("--compare", is_flag=True, help="A table of the strategies' totals.")
@click.option("--compare-visual", is_flag=True, help="FX, unfused and fused in three columns.")
@click.option("--analyze-balance", is_flag=True, help="Subgraph sizes, patterns and missed fusions.")
@click.option(
    "--analyze-memory", is_flag=True, help="What is alive at the peak, and what checkpointing gains."
)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="train adds the backward pass. Default: eval."
)
@click.option(
    "--optimizer",
    type=click.Choice(get_args(OptimizerName)),
    help="Add its state and its step to the memory.",
)
@click.option("--checkpoint", multiple=True, metavar="MODULES", help="Checkpoint these, such as 'layers.*'.")
@click.option("--decode", metavar="batch=8,context=2048", help="One decode step of a Hugging Face model.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help=f"Another key of the config, such as tf32=false: {', '.join(_SETTABLE)}.",
)
@click.option("--max-nodes", type=click.IntRange(1), metavar="N", help="List only the first N nodes.")
@click.option(
    "--input-shape",
    "shapes",
    multiple=True,
    metavar="SHAPE",
    help="Once for each input: 1,3,224,224 or input_ids=1,128:int64.",
)
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="KEY=VALUE",
    help="For the class or factory; the value is YAML.",
)
@click.option(
    "--dtype", type=click.Choice(get_args(FloatName)), help="Cast weights and floating-point inputs."
)
@click.option(
    "--hardware",
    metavar="H",
    help=f"{', '.join(get_args(PresetName))}, or peak=100TFLOP/s,bandwidth=1TB/s[,on_chip=128KiB]. Default: a100.",
)
@click.option(
    "--dot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="F",
    help="Write the graph for Graphviz.",
)
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw in ASCII, as on a terminal without Unicode.")
@click.option("--no-pager", is_flag=True, help="Print everything at once.")
def command(
    strategy: str,
    visualize: bool,
    compare: bool,
    compare_visual: bool,
    analyze_balance: bool,
    analyze_memory: bool,
    max_nodes: int | None,
    dot: Path | None,
    ascii_only: bool,
    no_pager: bool,
    **section: Any,
) -> None:
    """Show which of a model's operators fuse, and what that saves. This runs the model's code, unless it is a .pt2."""
    if dot and strategy == "all":
        raise UsageError("--dot draws one strategy; choose it with --strategy")
    options = _options(**section)
    if dot:
        check_targets([dot], dict.fromkeys(model_files(options, Path.cwd()), "the model"))
    analysis = analyse(options, Job(Path.cwd()))
    shown = [analysis.facts(each) for each in STRATEGIES if strategy in (each, "all")]
    capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    colour = (capable or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
    screen = standard_output(ascii_only or None, narrowest=60, colour=colour)
    parts = [terminal.capture_text(shown[0], screen)]
    for facts in shown:
        parts.append(screen.paragraph(words.headline(facts)))
        if visualize:
            parts.append(terminal.partition_text(facts, screen, max_nodes))
        if compare_visual and (facts.strategy != "unfused" or len(shown) == 1):
            parts.append(terminal.columns_text(facts, screen, max_nodes))
        if analyze_balance:
            parts.append(terminal.balance_text(facts, screen))
    parts.append((terminal.memory_text if analyze_memory else terminal.peak_text)(shown[0], screen))
    if compare or not (visualize or compare_visual or analyze_balance or analyze_memory or dot):
        parts.append(terminal.strategies_text(shown[0], screen))
    if dot:
        write_atomically(dot, dot_text(shown[0]).encode())
    text = "\n\n".join(parts)
    if not no_pager and sys.stdout.isatty() and text.count("\n") >= shutil.get_terminal_size().lines:
        click.echo_via_pager(text, color=screen.colour)
    else:
        click.echo(text, color=screen.colour)


def _options(
    *,
    shapes: Sequence[str],
    arguments: Sequence[str],
    settings: Sequence[str],
    hardware: str | None,
    decode: str | None,
    **same_in_config: Any,
) -> FusionOptions:
    further = dict(_key_and_value("--set", each) for each in settings)
    for key in further.keys() - set(_SETTABLE):
        raise UsageError(f'--set: "{one_line(key, 80)}" is none of {", ".join(_SETTABLE)}')
    keys = same_in_config | {
        "inputs": [_input(shape) for shape in shapes],
        "args": dict(_key_and_value("--arg", each) for each in arguments),
        "hardware": hardware
        and (_figures("--hardware", hardware) if "=" in hardware else hardware.strip().lower()),
        "decode": decode and _figures("--decode", decode),
    }
    try:
        return checked_options({key: value for key, value in keys.items() if value} | further)
    except ConfigError as error:
        raise UsageError(error.mistakes[0].removeprefix("config: ")) from None


def _input(typed: str) -> dict[str, Any]:
    found = _SHAPE.fullmatch(typed.strip()[:500])
    if not found:
        raise UsageError(
            f'--input-shape: "{one_line(typed, 80)}" is not a shape; write 1,3,224,224 or input_ids=1,128:int64'
        )
    if found["dtype"] and found["dtype"] not in (known := get_args(DtypeName)):
        hint = did_you_mean(found["dtype"], known) or f"; use one of {', '.join(known)}"
        raise UsageError(f'--input-shape: unknown dtype "{found["dtype"]}"{hint}')
    sizes = [int(size) for size in re.findall("[0-9]+", found["sizes"])]
    return {"shape": sizes, "dtype": found["dtype"], "name": found["name"]}


def _key_and_value(flag: str, typed: str) -> tuple[str, Any]:
    key, equals, value = typed.partition("=")
    try:
        if equals:
            return key.strip(), read_value(value, flag)
    except ConfigError:
        pass
    raise UsageError(f'{flag}: "{one_line(typed, 80)}" is not KEY=VALUE with a YAML value, as in layers=4')


def _figures(flag: str, typed: str) -> dict[str, Any]:
    """From `peak=40TFLOP/s,on-chip=1MiB`."""
    pairs = (_key_and_value(flag, part) for part in typed.split(","))
    return {key.replace("-", "_"): value for key, value in pairs}
