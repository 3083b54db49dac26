"""The style sheet and the scripts of a page: the files in static/, and those that plug-ins bring."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, Template, TemplateNotFound, TemplateSyntaxError
from markupsafe import Markup

from reportgen.core.decoding import decode_text
from reportgen.core.registry import AnyCollector, working_collectors
from reportgen.core.units import SCALES, SUFFIXES
from reportgen.outputs.templating import BAR_STEPS, STATIC
from reportgen.renderers.palette import luminance

_STYLES = ("tokens", "page", "components", "evidence", "changes", "print")
_SCRIPTS = (
    "core",
    "numbers",
    "names",
    "tooltip",
    "pick",
    "axes",
    "painters",
    "causes",
    "gantt",
    "choice",
    "charts",
    "tables",
    "search",
    "evidence",
    "places",
    "links",
)
_COMMENT = re.compile(r"//.*|/\*.*\*/")
_MOST_AIMED = 42
_PACKAGING_HINT = "add it to the package data of the plug-in, and install the plug-in again"
# Luminances at which text has a contrast of 4.5 or more on each theme's surfaces.
_DARKEST_ON_DARK = 0.30
_LIGHTEST_ON_LIGHT = 0.14


def page_head(features: Iterable[str] = (), accent: str | None = None) -> dict[str, Any]:
    """The variables of templates/base.html.

    `features` are names of collectors, or of other pages, whose files in static/sections/ join in.
    """
    features = set(features)
    units = json.dumps({"scales": SCALES, "suffixes": SUFFIXES})
    own = "\n".join([f'"use strict";const RG={{units:{units}}};', *_read(_SCRIPTS, features, "js")])
    # Each file of a plug-in stays apart, so that a fault in one stops no other.
    scripts = [own, *_plug_in_files(features, "scripts")]
    hashes = " ".join(f"'sha256-{b64encode(sha256(each.encode()).digest()).decode()}'" for each in scripts)
    policy = (
        f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return {"policy": Markup(policy), "style": _style(features, accent), "scripts": [*map(Markup, scripts)]}


def _style(features: set[str], accent: str | None) -> Markup:
    parts = _read(_STYLES, features, "css")
    parts += [f".bar{step}{{--bar:{100 * step // BAR_STEPS}%}}" for step in range(1, BAR_STEPS + 1)]
    # Without scripts, the ring of the finding that a link leads to shows its label.
    aimed = ",".join(f".n{number}:target~.canvas .n{number}" for number in range(1, _MOST_AIMED + 1))
    parts.append(f"html:not(.js) :is({aimed}) text{{display:inline}}")
    parts += _plug_in_files(features, "styles")
    # The colour of a stored report was not checked by this run, and may have been edited.
    if accent and re.fullmatch("#[0-9a-fA-F]{6}", accent):
        light, dark = _readable(accent, 0), _readable(accent, 255)
        parts.append(f":root{{--accent-light:{light};--accent-dark:{dark}}}")
    return Markup("\n".join(parts))


def missing_files(collector: AnyCollector) -> Iterator[str]:
    """A sentence for each template, script or style sheet that a collector names and that is not installed."""
    template = [collector.template] if isinstance(collector.template, Path) else []
    for kind, paths in (
        ("template", template),
        ("script", collector.scripts),
        ("style sheet", collector.styles),
    ):
        for path in map(Path, paths):
            if not path.is_file():
                yield f"the collector's {kind} {path.name} is not installed; {_PACKAGING_HINT}"


def template_of(collector: AnyCollector, jinja: Environment) -> Template:
    if isinstance(collector.template, Path):
        return jinja.from_string(decode_text(collector.template.read_bytes()))
    return jinja.get_template(str(collector.template))


def template_problems(collector: AnyCollector, jinja: Environment) -> Iterator[str]:
    """What is wrong with a collector's template, as far as that shows without drawing it."""
    template = collector.template
    try:
        if isinstance(template, str) or (template and template.is_file()):
            template_of(collector, jinja)
    except TemplateNotFound:
        yield f'there is no template "{template}"; a plug-in must give its own template as a Path'
    except TemplateSyntaxError as error:
        yield f"{Path(str(template)).name}:{error.lineno}: {error.message}"


def _plug_in_files(features: set[str], kind: Literal["scripts", "styles"]) -> Iterator[str]:
    for collector in working_collectors(features).values():
        for path in getattr(collector, kind):
            # Drawing the section reports a missing file.
            with suppress(OSError):
                yield _inlined(decode_text(Path(path).read_bytes()))


def _inlined(code: str) -> str:
    """The text exactly as a browser will read it inside <script> or <style>, so that its hash is right."""
    code = re.sub(r"\r\n?", "\n", code).replace("\0", "\ufffd").replace("<!--", "\\x3C!--")
    return re.sub(r"</(?=script|style)", r"<\\/", code, flags=re.IGNORECASE)


def _read(names: Iterable[str], features: set[str], suffix: str) -> list[str]:
    own = [path for path in STATIC.glob(f"sections/*.{suffix}") if path.stem.partition("-")[0] in features]
    paths = [*(STATIC / f"{name}.{suffix}" for name in names), *sorted(own)]
    return [_without_comments(path.read_text(encoding="utf-8")) for path in paths]


def _without_comments(code: str) -> str:
    """Only lines that hold nothing else go, and the indentation."""
    lines = (line.lstrip() for line in code.splitlines())
    return "\n".join(line for line in lines if line and not _COMMENT.fullmatch(line))


def _readable(colour: str, towards: int) -> str:
    """The colour, mixed with just enough black (0) or white (255) to be read as text."""
    channels = bytes.fromhex(colour[1:])
    for step in range(21):
        mixed = "#" + bytes(round(part + (towards - part) * step / 20) for part in channels).hex()
        if luminance(mixed) >= _DARKEST_ON_DARK if towards else luminance(mixed) <= _LIGHTEST_ON_LIGHT:
            break
    return mixed
