"""Rewrites docs/reference/ from the declarations in the code: python -m tools.reference"""

import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from reportgen.cli import cli
from reportgen.collectors.kineto.actions import ACTIONS
from reportgen.config.schema import Schema, config_schema
from reportgen.core.registry import AnyCollector, installed, load_collector
from reportgen.core.units import human
from reportgen.judge.rules import RUN_FINDINGS
from reportgen.roofline.hardware import PRESETS

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
_MARK = "<!-- `python -m tools.reference` writes this page from the declarations in the code. -->"
_TYPES = {
    "integer": "whole number",
    "boolean": "true or false",
    "object": "mapping",
    "string": "text",
    "array": "list",
}
_PRECISIONS = ("float64", "float32", "tf32", "float16", "bfloat16", "float8", "int8", "float4")


def current_pages() -> dict[str, str]:
    pages = {
        "commands.md": _commands(),
        "config.md": _config(),
        "metrics.md": _metrics(),
        "findings.md": _findings(),
        "actions.md": _actions(),
        "devices.md": _devices(),
    }
    return {name: "\n\n".join([_MARK, *filter(None, blocks)]) + "\n" for name, blocks in pages.items()}


def _collectors() -> dict[str, AnyCollector]:
    """Without the plug-ins that happen to be installed."""
    points = installed().items()
    return {name: load_collector(point) for name, point in points if point.value.startswith("reportgen.")}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines]) if lines else ""


def _names(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "Each command prints its part of this page with `--help`. See also the [exit codes](../config.md#exit-codes)."
    yield from _subcommands(cli, click.Context(cli, info_name="reportgen"))


def _subcommands(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command
        context = click.Context(command, parent, name, **command.context_settings)
        yield f"## {context.command_path.removeprefix('reportgen ')}"
        yield "    " + " ".join([context.command_path, *command.collect_usage_pieces(context)])
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            # Click prints a paragraph that starts with \b as it is.
            yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
        options = [_option(each) for each in command.params if isinstance(each, click.Option)]
        yield _table(["option", "default", "meaning"], options)
        if isinstance(command, click.Group):
            yield from _subcommands(command, context)


def _option(option: click.Option) -> list[str]:
    """Click's own help is not used, because its wording differs between versions."""
    choices = "|".join(getattr(option.type, "choices", ()))
    value = "" if option.is_flag else option.metavar or choices or option.type.name.split()[0].upper()
    default = option.to_info_dict()["default"]
    shown = "" if option.is_flag or default in (None, "") else f"`{default}`"
    meaning, _, described = (option.help or "").partition("[default: ")
    return [
        f"`{', '.join(option.opts)} {value}".strip() + "`",
        "required" if option.required else described.removesuffix("]") or shown,
        meaning.strip(),
    ]


def _config() -> Iterator[str]:
    schema, collectors = config_schema(), _collectors()
    shared = schema["properties"]["sections"]["items"]["properties"]
    shared["collector"]["enum"] = list(collectors)
    top = {key: value for key, value in schema["properties"].items() if key != "sections"}
    yield "# Config keys"
    yield "[Config](../config.md) says how a config is read. `reportgen schema` prints these keys for an editor."
    yield from _keys("Top-level keys", {"properties": top})
    yield from _keys("Keys of every section", {"properties": shared, "required": ["collector"]})
    for name in collectors:
        options = schema["$defs"][name]
        own = {key: value for key, value in options["properties"].items() if key not in shared}
        yield from _keys(f"[{name}](../{name}.md)", options | {"properties": own})


def _keys(title: str, struct: Schema) -> Iterator[str]:
    yield f"## {title}"
    yield _table(["key", "takes", "default", "meaning"], _key_rows(struct))


def _key_rows(struct: Schema, prefix: str = "") -> Iterator[list[str]]:
    for key, schema in struct["properties"].items():
        default = "required" if key in struct.get("required", ()) else _default(schema)
        meaning = schema.get("description") or schema["anyOf"][0]["description"]
        yield [f"`{prefix}{key}`", _takes(schema), default, meaning]
        if inner := _inner_struct(schema):
            yield from _key_rows(inner, f"{prefix}{key}.")


def _default(schema: Schema) -> str:
    value = schema.get("default")
    if isinstance(value, int) and value >= 1 << 20 and value % (1 << 20) == 0:
        return human(value, "bytes")
    return "" if value in (None, {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _inner_struct(schema: Schema) -> Schema | None:
    if "properties" in schema:
        return schema
    return next(filter(None, map(_inner_struct, schema.get("anyOf", ()))), None)


def _takes(schema: Schema) -> str:
    if "enum" in schema:
        return "a [preset](devices.md)" if set(schema["enum"]) == set(PRESETS) else _names(schema["enum"])
    if choices := schema.get("anyOf"):
        if choices[-1].get("title"):
            return str(choices[-1]["title"])
        if choices[0].get("type") == "array":
            return f"one or a list: {_takes(choices[0]['items'])}"
        # The schema lets any value be a variable, and null stands for the default.
        plain = [each for each in choices if each.get("type") != "null" and each.get("pattern") != r"\$\{"]
        return " or ".join(map(_takes, plain))
    kind = schema.get("type", "anything")
    return "text" if isinstance(kind, list) else _TYPES.get(kind, kind)


def _metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "A [budget](../baselines.md#budgets) names a metric as `SECTION.METRIC`. One that could not be measured is "
        "absent, never zero. Key metrics are in bold. Breakdowns explain a change, and take budgets with `name`."
    )
    for name, collector in _collectors().items():
        yield f"## [{name}](../{name}.md)"
        rows = [
            (
                f"**`{metric}`**" if spec.key else f"`{metric}`",
                spec.label,
                spec.unit,
                spec.better or "",
                spec.help,
            )
            for metric, spec in collector.metrics.items()
        ]
        yield _table(["metric", "shown as", "unit", "better", "meaning"], rows)
        if collector.names_from_input:
            yield "The input names the metrics."
        if collector.breakdowns:
            yield f"Breakdowns: {_names(collector.breakdowns)}."
        if collector.step_times:
            yield (
                "`samples_per_second` and `tokens_per_second` give the [throughput](../compare.md#throughput), "
                f"from the first of these that was measured: {_names(collector.step_times)}."
            )


def _findings() -> Iterator[str]:
    yield "# Findings"
    yield (
        "By default an error fails the run, and a warning or a note (`info`) does not. `fail_on` changes that, and "
        "[`ignore`](../baselines.md#accepting-a-finding) accepts a finding by its code. A trace's finding that has no "
        "severity here is about speed, and is a warning if its cure gains 10% of the step."
    )
    groups = {f"[{name}](../{name}.md)": each.findings for name, each in _collectors().items()}
    for title, findings in (groups | {"Any report": RUN_FINDINGS}).items():
        yield f"## {title}"
        yield _table(["code", "meaning"], [(f"`{code}`", meaning) for code, meaning in findings.items()])
    yield "`report.too_large` and `report.not_drawn` are about [drawing the page](../format.md#size)."


def _actions() -> Iterator[str]:
    yield "# Actions"
    yield (
        "A trace's report ranks these by their [predicted gain](../efficiency.md). Each is the `action` of an entry "
        "of `opportunities`. The only action of another input is [`repack`](../mlir.md#a-smaller-placement)."
    )
    rows = [
        (f"`{each.name}`", each.label, _names(f"kineto.{name}" for name in each.cures.split()))
        for each in ACTIONS
    ]
    yield _table(["action", "shown as", "[evidence](findings.md#kineto)"], rows)


def _devices() -> Iterator[str]:
    yield "# Devices"
    yield (
        "These are the presets of `hardware`. Peaks are dense, for one chip or socket, in TFLOP/s. "
        "On chip is the fast memory of one core, which only the fusion section uses. "
        "A trace's GPU is [recognised](../efficiency.md#devices)."
    )
    rows = [
        (
            f"`{name}`",
            *(f"{round(preset.tflops[each], 2):,g}" if each in preset.tflops else "" for each in _PRECISIONS),
            f"{preset.gb_per_s:,g}",
            " or ".join(map(str, preset.identity.memory_gib)) if preset.identity else "",
            human(preset.on_chip_kib * 1024, "bytes"),
            preset.source,
        )
        for name, preset in PRESETS.items()
    ]
    yield _table(["preset", *_PRECISIONS, "GB/s", "GiB", "on chip", "source"], rows)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page_name, page_text in current_pages().items():
        (FOLDER / page_name).write_text(page_text, encoding="utf-8")
