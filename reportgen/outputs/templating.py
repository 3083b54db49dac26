"""The Jinja environment, and where the templates and static files are."""

from collections.abc import Iterator, MutableMapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, TemplateSyntaxError
from markupsafe import Markup

from reportgen.core import units
from reportgen.core.stored import pack
from reportgen.core.text import one_line, printable, shorten
from reportgen.errors import did_you_mean, reason

_PACKAGE = Path(__file__).parent.parent
# A wheel carries both folders inside the package; a checkout has them at its top.
_ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent
TEMPLATES = _ASSETS / "templates"
STATIC = _ASSETS / "static"
COMPILED = _ASSETS / "compiled_templates"

BAR_STEPS = 50
"""How many classes, bar1 and up, shade a table cell by its share."""
_LONGEST_TEXT = 4000


def environment(overrides: Sequence[Path] = ()) -> Environment:
    """Templates in `overrides` win. One can extend the template it replaces as `default/NAME`."""
    return _built_in() if not overrides else _new(overrides)


def override_problems(folder: Path) -> Iterator[str]:
    """The mistakes that show without drawing. A file that replaces nothing is fine if another includes it."""
    jinja, known, sources = environment([folder]), _built_in().list_templates(), {}
    for name in FileSystemLoader(folder).list_templates():
        if name.endswith(".html"):
            try:
                jinja.get_template(name)
                sources[name] = (folder / name).read_text(encoding="utf-8")
            except TemplateSyntaxError as error:
                yield f"{name}:{error.lineno}: {error.message}"
            except UnicodeDecodeError:
                yield f"{name}: save it as UTF-8"
            except OSError as error:
                yield f"{name}: {reason(error)}"
    for name in sources:
        if name not in known and not any(name in text for text in sources.values()):
            hint = did_you_mean(name, known) or "; give it the name of the template that it should replace"
            yield f"{name} replaces no template, and none includes it{hint}"


@cache
def _built_in() -> Environment:
    return _new(())


def compile_built_in(folder: Path) -> None:
    """Writes each built-in template as Python code. Installing runs this, so that a build need not."""
    jinja, loader = _new(()), _Loader(TEMPLATES)
    for name in loader.list_templates():
        source, filename, _ = loader.get_source(jinja, name)
        code = jinja.compile(source, name, filename, raw=True)
        (folder / _compiled_name(name, source)).write_text(code, encoding="utf-8")


def _compiled_name(name: str, source: str) -> str:
    """The code depends on the template, on Jinja's version and on the settings in this file."""
    parts = [name.encode(), source.encode(), jinja2.__version__.encode(), Path(__file__).read_bytes()]
    return f"t{sha256(b'/'.join(parts)).hexdigest()[:32]}.py"


class _Loader(FileSystemLoader):
    def get_source(self, environment: Environment, template: str) -> Any:
        if template.startswith("default/"):
            return FileSystemLoader(TEMPLATES).get_source(environment, template.removeprefix("default/"))
        return super().get_source(environment, template)

    def load(
        self, environment: Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> Template:
        source, filename, _ = self.get_source(environment, name)
        compiled = COMPILED / _compiled_name(name, source)
        # This loader uses the bytecode that pip wrote for the file.
        if compiled.is_file() and (code := SourceFileLoader(name, str(compiled)).get_code(name)):
            code = code.replace(co_filename=filename)
            return environment.template_class.from_code(environment, code, {} if globals is None else globals)
        return super().load(environment, name, globals)


def _new(overrides: Sequence[Path]) -> Environment:
    jinja = Environment(
        loader=_Loader([*overrides, TEMPLATES], encoding="utf-8-sig"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_safe_to_show,
        auto_reload=False,
        # The search for constants takes longer than they save.
        optimized=False,
    )
    jinja.filters.update(
        human=units.human,
        exact=units.exact,
        signed=units.signed,
        counted=units.counted,
        number=_number,
        one_line=one_line,
        prose=_prose,
        markdown=_markdown,
        pack=lambda value: Markup(pack(value)),
    )
    return jinja


def _safe_to_show(value: object) -> object:
    """Shortens whatever a template prints, and spells out its control characters."""
    return printable(shorten(value, _LONGEST_TEXT)) if type(value) is str else value


def _number(value: float | None, unit: str = "count") -> Markup:
    """A humanised number with its exact value on hover."""
    shown = units.human(value, unit)
    if value is None or units.exact(value, unit) == shown:
        return Markup.escape(shown)
    return Markup('<data value="{}" title="{}">{}</data>').format(value, units.exact(value, unit), shown)


def _prose(text: str) -> Markup:
    """A message in which `this` is code, and nothing else is markup."""
    pieces = printable(shorten(text, _LONGEST_TEXT)).split("`")
    if len(pieces) % 2 == 0:
        return Markup.escape("`".join(pieces))
    return Markup().join(
        Markup('<code dir="ltr">{}</code>').format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _markdown(text: str) -> Markup:
    """Renders a note. HTML in it stays text. An image would need a request, so it becomes a link."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")
    tokens = parser.parse(printable(shorten(text, 100_000)))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            # A note's headings must not look more important than the page's own.
            token.tag = "p"
            token.attrs = {"class": "lead-in"} if token.nesting == 1 else {}
    return Markup(parser.renderer.render(tokens, parser.options, {}))
