"""A finished report: its verdict, its page and its tables."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from reportgen.core.stored import file_content
from reportgen.files import check_targets, write_atomically
from reportgen.model import Breakdown, Document, Section, Verdict
from reportgen.pipeline.baseline import with_overwritten
from reportgen.pipeline.draw import Drawn, draw_again, draw_within
from reportgen.pipeline.tables import Tables
from reportgen.views.records import FlatRecord
from reportgen.wording.summary import headline


@dataclass(frozen=True, repr=False)
class Report:
    document: Document
    templates: Path | None = None
    max_size: int | None = None
    is_stored: bool = False
    """It was read from a file, so drawing it cannot change its verdict."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """What it was made from. `save` does not overwrite them."""
    loaded_from: Path | None = field(default=None, compare=False)
    data_digest: str = field(default="", compare=False)
    """Of the JSON that it was read from. An earlier version's differs from what this one would write."""
    baseline_path: Path | None = field(default=None, compare=False)
    whole_breakdowns: Mapping[str, dict[str, Breakdown]] = field(default_factory=dict, compare=False)
    """By section, with the parts that the document leaves out. Budgets need them if it is judged again."""

    @property
    def title(self) -> str:
        return self.document.title

    @property
    def verdict(self) -> Verdict:
        return self._final.verdict

    @property
    def exit_code(self) -> int:
        """What `reportgen build` would exit with."""
        return self._final.exit_code

    @property
    def sections(self) -> tuple[Section, ...]:
        return self.document.sections

    def section(self, section_id: str) -> Section:
        if section := self.document.section(section_id):
            return section
        raise KeyError(f'no section "{section_id}"; there are {", ".join(each.id for each in self.sections)}')

    def table(self, section_id: str | None, name: str) -> list[FlatRecord]:
        """One flat dict for each row, with full names and exact values. `pandas.DataFrame` takes the list.

        `name` is `metrics`, `findings` or another of `table_names(section_id)`. With None as the section, the
        table is that of the whole report. An unknown section or name raises `KeyError`.
        """
        return self._tables.get(section_id, name).rows

    def table_names(self, section_id: str | None = None) -> list[str]:
        return self._tables.names(section_id)

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.document)

    def html(self) -> str:
        if self.is_stored and not (self.max_size or self.templates):
            return draw_again(self.document)
        return self._drawn.html

    @cached_property
    def _drawn(self) -> Drawn:
        return draw_within(self.document, self.max_size, self.templates)

    @property
    def _final(self) -> Document:
        """A page that exceeds `max_size`, or that own templates cannot draw, adds a finding."""
        may_change = (self.max_size or self.templates) and not self.is_stored
        return self._drawn.document if may_change else self.document

    def save(self, path: str | PathLike[str]) -> Path:
        """Writes the page, or the JSON if the name ends in `.json`."""
        path = Path(path)
        check_targets([path], dict.fromkeys(self.files, "an input of this report"))
        stored = replace(self, document=with_overwritten(self.document, self.baseline_path, [path]))
        write_atomically(path, file_content(path, stored._final, stored.html))
        return path

    def __repr__(self) -> str:
        return f"<Report {self.title!r}: {self.verdict}, {headline(self._final)}>"

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles and the notebook's apart.
        return (
            f'<iframe title="{html.escape(self.title)}" srcdoc="{html.escape(self.html())}" '
            'sandbox="allow-scripts allow-downloads allow-popups" width="100%" height="800" frameborder="0"></iframe>'
        )
