"""Reads a config, or raises one `ConfigError` that lists all its mistakes."""

import os
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from reportgen.config.judging import read_budgets, read_groups, read_ignores
from reportgen.config.reader import INVALID, Entry, Reader
from reportgen.config.sections import Declared, read_sections
from reportgen.config.settings import Config, SectionConfig, Settings
from reportgen.config.source import Source, compose, read_source
from reportgen.core.limits import Limits, default_limits
from reportgen.core.units import human
from reportgen.errors import ConfigError, reason
from reportgen.files import resolve
from reportgen.judge.rules import baseline_problem
from reportgen.model import Branding

__all__ = ["Config", "SectionConfig", "config_from_mapping", "load_config", "read_value"]

_LARGEST_LOGO = 256 << 10
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def load_config(path: Path, live: Declared | None = None) -> Config:
    """`live` lists the sections that the caller makes from Python objects. Budgets can name them too.

    If it is empty, those sections are not known yet, and budgets can name any section.
    """
    return _read(read_source(path, default_limits()), path.absolute().parent, path, live)


def config_from_mapping(mapping: Mapping[str, Any], base: Path, live: Declared | None = None) -> Config:
    """Reads and checks a config that was made in Python. Environment variables are not expanded in it."""
    try:
        plain = msgspec.to_builtins(dict(mapping), enc_hook=os.fspath)
    except TypeError as error:
        raise ConfigError(
            [f"config: it may hold only text, numbers, paths, lists and dicts: {error}"]
        ) from None
    root = yaml.representer.SafeRepresenter(sort_keys=False).represent_data(plain)
    return _read(Source("config", root), base.absolute(), None, live)


def read_value(text: str, name: str) -> Any:
    """A value from the command line, read as a config reads `args:`. `name` says where it came from."""
    root = compose(text, name, default_limits())
    if root is None:
        return None
    reader = Reader(Source(name, root))
    value = reader.read(root, msgspec.inspect.AnyType(), "its value")
    if reader.mistakes:
        raise ConfigError(reader.mistakes)
    return value


def _read(source: Source, base: Path, path: Path | None, live: Declared | None) -> Config:
    reader = Reader(source)
    entries = reader.entries(source.root, "a config")
    if entries is None:
        raise ConfigError(reader.mistakes)
    if "traceevents" in entries:
        raise ConfigError(
            [f"{source.name}: this is a trace, not a config; use `reportgen quick {source.name}`"]
        )
    has_sections = live is None or "sections" in entries
    sections, declared = read_sections(reader, entries.get("sections")) if has_sections else ((), {})
    if live is not None:
        declared = declared | live if live else {}
    # These are read entry by entry, so that one wrong entry does not hide the mistakes of the next.
    budgets = read_budgets(reader, entries.pop("budgets", None), declared)
    ignores = read_ignores(reader, entries.pop("ignore", None), declared)
    groups = read_groups(reader, entries.pop("compare", None), declared)
    values = {
        key: each
        for key, each in reader.fields(entries, Settings, ["sections"]).items()
        if each is not INVALID
    }
    settings = Settings(**values, ignore=ignores, compare=groups)
    config = Config(
        path=path,
        base=base,
        settings=settings,
        sections=sections,
        limits=_limits(reader, entries, settings.limits),
        branding=_branding(reader, entries, settings, base),
        templates=_templates(reader, entries, settings, base),
        budgets=budgets,
    )
    if config.baseline and (problem := baseline_problem(config.baseline.path)):
        key = "baseline" if settings.baseline else "archive"
        reader.mistake(entries[key].value, f"{key}: {problem}")
    elif config.archive and config.archive.is_file():
        reader.mistake(entries["archive"].value, f"archive: {settings.archive} is a file; name a folder")
    if reader.mistakes:
        raise ConfigError(reader.mistakes)
    return config


def _limits(reader: Reader, entries: dict[str, Entry], configured: Limits) -> Limits:
    """A limit that the config gives wins over the environment, even if it equals the default."""
    node = entries["limits"].value if "limits" in entries else None
    given = reader.entries(node, "limits") if isinstance(node, yaml.MappingNode) else None
    chosen = {
        name: getattr(configured, name)
        for name, entry in (given or {}).items()
        if name in Limits.__struct_fields__ and not reader.is_blank(entry.value)
    }
    return msgspec.structs.replace(default_limits(), **chosen)


def _branding(reader: Reader, entries: dict[str, Entry], settings: Settings, base: Path) -> Branding:
    logo = accent = None
    if settings.logo:
        try:
            logo = _logo_url(resolve(base, settings.logo))
        except ValueError as error:
            reader.mistake(entries["logo"].value, f"logo: {settings.logo}: {error}")
    if settings.accent:
        digits = settings.accent.strip().lstrip("#").lower()
        accent = "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))
    elif "accent" in entries and entries["accent"].value.value == "":
        reader.mistake(
            entries["accent"].key, 'accent: put the colour in quotes, "#0b6bcb", as # starts a comment'
        )
    return Branding(logo, accent)


def _logo_url(path: Path) -> str:
    """The image as a `data:` URL. Raises ValueError with what is wrong."""
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_LOGO + 1)
    except OSError as error:
        raise ValueError(f"{reason(error)}; check the path") from None
    if len(content) > _LARGEST_LOGO:
        raise ValueError(
            f"larger than {human(_LARGEST_LOGO, 'bytes')}; scale it down to about 100 pixels high"
        )
    kind = next((kind for start, kind in _SIGNATURES.items() if content.startswith(start)), None)
    if kind is None and b"<svg" not in content[:4096]:
        raise ValueError("not a PNG, JPEG, GIF, WebP or SVG image")
    return f"data:image/{kind or 'svg+xml'};base64,{b64encode(content).decode('ascii')}"


def _templates(reader: Reader, entries: dict[str, Entry], settings: Settings, base: Path) -> Path | None:
    folder = resolve(base, settings.templates) if settings.templates else None
    if folder and not folder.is_dir():
        reader.mistake(
            entries["templates"].value, f"templates: {settings.templates} is not a folder; check the path"
        )
    elif folder:
        from reportgen.outputs.templating import override_problems

        for problem in override_problems(folder):
            reader.mistake(entries["templates"].value, f"templates: {problem}")
    return folder
