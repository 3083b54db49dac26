"""From the bytes of a config file to YAML nodes, which know their lines."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from reportgen.core.decoding import decode_text
from reportgen.core.limits import Limits, environment_name
from reportgen.errors import ConfigError, did_you_mean, reason

_LARGEST_CONFIG = 8 << 20
# libyaml is many times faster. PyYAML's own parser forgives more of what people type, and explains more.
_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LARGE_CONFIG = 32 << 10
_DEEPEST_DEFAULT = 5
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?:(:?[-?])([^{}\n]*))?\}")
# `${NAME}` is not valid YAML inside `{…}`, so it is replaced by these private-use characters during parsing.
# This also keeps a variable's value from being read as YAML.
_HIDDEN = re.compile("\U000f0000([0-9]+)\U000f0001")
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "'`'": "remove the ``` lines of Markdown, or put a value that starts with ` in quotes",
    "scanning an alias": "put a value that starts with * in quotes",
    "undefined alias": "put a value that starts with * in quotes",
    "escape": "write a path with backslashes in single quotes, or with /",
    "mapping values are not allowed": 'check the indentation, and put text that holds ": " in quotes',
    "nesting depth": "the file is nested too deeply to be a config",
    "single document": "keep one document, without a second ---",
}


@dataclass(frozen=True)
class Source:
    name: str
    root: yaml.Node
    variables: tuple[re.Match[str], ...] = ()

    def place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}" if node.start_mark else self.name

    def text(self, node: yaml.Node) -> str:
        """A scalar with its environment variables filled in. Raises ValueError for one that is unset."""
        if not self.variables:
            return str(node.value)
        return _filled(node.value, self.variables)


def _filled(text: str, variables: Sequence[re.Match[str]]) -> str:
    return _HIDDEN.sub(lambda found: _variable_value(variables, int(found[1])), text)


def _variable_value(variables: Sequence[re.Match[str]], number: int) -> str:
    name, operator, fallback = variables[number].groups()
    if name is None:
        return "${"
    value = os.environ.get(name)
    if value or (value is not None and not (operator or "").startswith(":")):
        return value
    if operator and operator.endswith("-"):
        return _filled(fallback, variables)
    hint = did_you_mean(name, os.environ, cutoff=0.85) or f"; set it, or give a default: ${{{name}:-value}}"
    raise ValueError(
        f"the environment variable {name} is not set{f' ({fallback})' if fallback else ''}{hint}"
    )


def read_source(path: Path, limits: Limits) -> Source:
    name = str(path)
    try:
        with path.open("rb") as stream:
            raw = stream.read(_LARGEST_CONFIG + 1)
    except OSError as error:
        raise ConfigError(
            [f"{name}: {reason(error)}; `reportgen init` writes a config to start from"]
        ) from None
    if len(raw) > _LARGEST_CONFIG or raw.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise ConfigError(
            [f"{name}: this is not a YAML config; for an input file use `reportgen quick {name}`"]
        )

    variables: list[re.Match[str]] = []

    def hide(variable: re.Match[str]) -> str:
        variables.append(variable)
        return f"\U000f0000{len(variables) - 1}\U000f0001"

    text = _HIDDEN.sub("", _tidy(_decode(raw, name)))
    # A default can hold a variable itself, as in `${DATA:-${HOME}/data}`. The innermost is hidden first.
    for _ in range(_DEEPEST_DEFAULT):
        text = _VARIABLE.sub(hide, text)
    if (root := compose(text, name, limits)) is None:
        raise ConfigError([f"{name}:1: the config is empty; `reportgen init` writes one to start from"])
    return Source(name, root, tuple(variables))


def _decode(raw: bytes, name: str) -> str:
    try:
        return decode_text(raw, "strict")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            [f"{name}:{line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8"]
        ) from None


def _tidy(text: str) -> str:
    """Removes the invisible characters that editors and web pages add."""
    text = re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").replace("\u00a0", " ").rstrip("\x1a")
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    return re.sub(r"(?<=:)\t+", " ", text)


def compose(text: str, name: str, limits: Limits) -> yaml.Node | None:
    """The YAML nodes of `text`, or None if it has none. Raises `ConfigError`."""
    loader = _FAST_LOADER if len(text) > _LARGE_CONFIG else yaml.SafeLoader
    try:
        _check_events(yaml.parse(text, Loader=loader), name, limits)
        root: yaml.Node | None = yaml.compose(text, Loader=loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        what = ", ".join(filter(None, [error.context, error.problem]))
        hint = next(
            (hint for sign, hint in _HINTS.items() if sign in what), "check brackets, quotes and indentation"
        )
        opened = error.context_mark
        since = f" (from line {opened.line + 1})" if opened and mark and opened.line != mark.line else ""
        raise ConfigError(
            [f"{name}:{mark.line + 1 if mark else 1}: not valid YAML: {what}{since}; {hint}"]
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(
            [f"{name}:{line}: YAML forbids the character U+{error.character:04X}; remove it"]
        ) from None
    except (ValueError, OverflowError) as error:
        raise ConfigError([f"{name}: not valid YAML: {error}; {_HINTS['escape']}"]) from None
    except RecursionError:
        raise ConfigError([f"{name}: nested too deeply to be a config"]) from None
    if root is not None:
        _check_aliases(root, name, limits)
    return root


def _check_events(events: Iterable[yaml.Event], name: str, limits: Limits) -> None:
    """Refuses a file that is too large or too deep as soon as that shows, before any node is built."""
    count = depth = 0
    for event in events:
        count += isinstance(event, yaml.NodeEvent)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_size(count, depth, name, event.start_mark, limits)


def _check_aliases(root: yaml.Node, name: str, limits: Limits) -> None:
    """Counts each alias at its full size. This also stops one that contains itself."""
    pending = [(root, 1)]
    count = 0
    while pending:
        node, depth = pending.pop()
        count += 1
        _check_size(count, depth, name, node.start_mark, limits)
        if isinstance(node, yaml.MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]


def _check_size(count: int, depth: int, name: str, mark: Any, limits: Limits) -> None:
    if count > limits.config_nodes:
        what, limit = "the number of values in the config, with its aliases expanded,", "config_nodes"
    elif depth > limits.nesting:
        what, limit = "the depth of this value", "nesting"
    else:
        return
    # `limits:` cannot help here, because the config has not been read yet.
    remedy = f"if you trust the file, raise it with {environment_name(limit)}"
    raise ConfigError(
        [f"{name}:{mark.line + 1}: {what} exceeds the limit {limit} of {getattr(limits, limit):,}; {remedy}"]
    )
