"""Reads CSV as programs and spreadsheets save it: any usual separator, decimal commas, and a title on top."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from reportgen.collectors.metrics.names import direction_of, is_known_unit, named, tidy
from reportgen.collectors.metrics.options import DecimalMark
from reportgen.collectors.metrics.reading.cells import (
    AmbiguousNumberError,
    Value,
    decimal_mark_shown,
    read_cell,
)
from reportgen.collectors.metrics.reading.readings import Readings, are_finite
from reportgen.collectors.metrics.reading.roles import STEP_NAMES
from reportgen.collectors.metrics.reading.table import GrowingTable, Table
from reportgen.core.text import code, one_line
from reportgen.errors import InputError

# In a tie the comma loses, because it is also a decimal mark.
_SEPARATORS = ("\t", ";", "|", ",")
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[;,\t]*(?=[\r\n])', re.IGNORECASE)
_ONLY_PLAIN = re.compile(r"[0-9.eE+-]*")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_ROWS_SEARCHED = 40
_CELLS_SEARCHED = 200
_CELLS_IN_A_BLOCK = 50_000


class _Line(NamedTuple):
    number: int
    cells: list[str]


def spreadsheet_table(text: str, found: Readings) -> Table:
    found.format = "CSV"
    stated = _SEPARATOR_LINE.match(text)
    content = (text[stated.end() :] if stated else text).encode()
    separator = stated[1] if stated else _separator(content, found)
    header = _header(list(islice(_lines(content, separator, found), _ROWS_SEARCHED)), found)
    decimal = found.options.decimal or _decimal_mark(content, separator, header.number, found)
    names = _column_names(header, found)
    lines = _lines(content, separator, found, has_one_column=len(names) == 1)
    body: Iterator[_Line] = (
        line for line in lines if line.number > header.number and line.cells != header.cells
    )
    if not text.endswith(("\r", "\n")):
        body = (
            line
            for line, after in pairwise(chain(body, [None]))
            if line and (after or _is_whole(line, names, found))
        )
    first = list(islice(body, 1))
    units = _units(first[0].cells) if first else []
    body = chain([] if units else first, body)
    table = GrowingTable()
    while block := list(islice(body, 1 + _CELLS_IN_A_BLOCK // len(names))):
        _add_block(table, names, block, decimal, found)
    return replace(table.finished("line", is_grid=True), units=dict(zip(names, units, strict=False)))


def _lines(
    content: bytes, separator: str, found: Readings, *, has_one_column: bool = False
) -> Iterator[_Line]:
    """The rows that hold anything but a comment. In a single column, pandas writes NaN as `""`."""
    keeps_empty = has_one_column and b'""' in content
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            is_filled = any(map(str.strip, cells)) or (keeps_empty and cells)
            if is_filled and not (cells[0].startswith("# ") and not any(cells[1:])):
                yield _Line(reader.line_num, cells)
    except csv.Error as error:
        raise found.error(
            f"not valid CSV ({error}); look for a quote that is not closed", reader.line_num
        ) from None


def _is_number(cell: str) -> bool:
    return not isinstance(read_cell(cell, "point"), str | None)


def _separator(content: bytes, found: Readings) -> str:
    """The one that gives the most numbers."""

    def score(separator: str) -> tuple[int, bool, bool]:
        try:
            lines = list(islice(_lines(content, separator, found), _ROWS_SEARCHED))
        except InputError:
            # With the wrong separator, a wide row is one cell that is too long.
            return -1, separator == ",", False
        numbers = sum(_is_number(cell) for line in lines for cell in line.cells[:_CELLS_SEARCHED])
        if separator == "," and found.options.decimal == "comma":
            numbers = min(numbers, 1)
        splits = [len(line.cells) > 1 for line in lines]
        return numbers, any(splits) and separator != ",", all(splits)

    return max(_SEPARATORS, key=score)


def _header(lines: Sequence[_Line], found: Readings) -> _Line:
    """The widest row of words that has numbers below it. Narrower rows above it are a title."""
    has_numbers = [any(map(_is_number, line.cells)) for line in lines]
    if not any(has_numbers):
        raise found.error("it holds no number; a CSV file needs a row of names, then rows of values")

    def likeness(index: int) -> tuple[int, ...]:
        """After the width come the signs that tell the header from a title, or from a row of text."""
        cells, width = lines[index].cells, _width(lines[index])
        return (
            sum(1 for cell in cells if cell.strip()),
            bool(named(cells, [*STEP_NAMES, "value"])),
            not any(has_numbers[above] and _width(lines[above]) >= width for above in range(index)),
            any(map(direction_of, cells[1:])),
            has_numbers[index + 1],
        )

    candidates = [
        index
        for index, line in enumerate(lines)
        if not has_numbers[index] and any(has_numbers[index:])
        if not any(cell.strip() and read_cell(cell, "point") is None for cell in line.cells)
    ]
    header = lines[max(candidates, key=likeness)] if candidates else None
    below = [line for line in lines if not header or line.number > header.number]
    is_title = header is not None and _width(header) == 1 and all(_width(line) > 1 for line in below)
    if header and not is_title:
        return header
    if all(_width(line) == 2 and not _is_number(line.cells[0]) for line in below):
        # pandas heads a series that has no name with ",0".
        is_headed = below[0].cells == ["", "0"]
        return _Line(below[0].number - (not is_headed), ["name", "value"])
    advice = "add one"
    if is_title and not found.options.decimal:
        advice += ", or set `decimal: comma` if this is one column with decimal commas"
    raise found.error(f"no row above the values has a name for each column; {advice}", below[0].number)


def _width(line: _Line) -> int:
    return max(index for index, cell in enumerate(line.cells, 1) if cell.strip())


def _column_names(header: _Line, found: Readings) -> list[str]:
    # numpy.savetxt writes its header as a comment.
    names = [tidy(header.cells[0].removeprefix("# ")), *map(tidy, header.cells[1:])]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise found.error(f'{count} columns are named "{one_line(name, 80)}"; rename them', header.number)
    return names


def _decimal_mark(content: bytes, separator: str, header_line: int, found: Readings) -> DecimalMark | None:
    """None if the file shows both marks or neither. Then a number such as 1,250 cannot be read."""
    if (b"," not in content and separator != ";") or (separator == "," and b'"' not in content):
        return "point"
    shown: set[DecimalMark] = set()
    has_commas = False
    # With one kind of mark in the whole file, the first cell that proves it is enough.
    has_one_kind = b"." not in content or b"," not in content
    for line in _lines(content, separator, found):
        if shown and has_one_kind:
            break
        # Unless the file has semicolons, only a number with a comma raises the question.
        if line.number <= header_line or (
            separator != ";" and "," not in "".join(line.cells) and "point" in shown
        ):
            continue
        for cell in line.cells:
            if mark := decimal_mark_shown(cell):
                shown.add(mark)
            has_commas = has_commas or ("," in cell and _is_number(cell))
    if not has_commas and separator != ";":
        return "point"
    return shown.pop() if len(shown) == 1 else None


def _units(cells: list[str]) -> list[str]:
    """If this is a row of units, such as `-,[ms],GB/s`, the unit of each column."""
    units = [cell.strip(" ()[]-–") for cell in cells]
    is_unit = [
        cell.strip().startswith(("(", "[")) or is_known_unit(unit)
        for cell, unit in zip(cells, units, strict=True)
    ]
    is_row_of_units = all(known or not unit for known, unit in zip(is_unit, units, strict=True))
    return units if is_row_of_units and any(cells) and not any(map(_is_number, cells)) else []


def _add_block(
    table: GrowingTable, names: list[str], block: list[_Line], decimal: DecimalMark | None, found: Readings
) -> None:
    rows = range(len(table.places), len(table.places) + len(block))
    table.places.extend(line.number for line in block)
    columns = zip_longest(*(line.cells for line in block), fillvalue="")
    for index, (heading, cells) in enumerate(zip_longest(names, columns, fillvalue="")):
        # pandas writes its index under an empty name, so the first column may lack one.
        if index and not heading:
            _refuse_numbers(cells, block, found)
            if not any(cells):
                continue
        name = heading or (f"note in column {index + 1}" if index else "")
        if decimal and (plain := _plain_numbers(cells, decimal)):
            table.columns[name].add_numbers(compress(rows, cells), plain[0], has_fractions=plain[1])
        else:
            column, values = table.columns[name], _values(cells, block, decimal, found)
            for row, cell in zip(rows, cells, strict=False):
                column.add(row, values[cell])


def _plain_numbers(cells: Sequence[str], decimal: DecimalMark) -> "tuple[array[float], bool] | None":
    """The fast way, for cells that a program wrote: their numbers, and whether any has a fraction."""
    if decimal == "comma":
        cells = [cell.translate(_SWAPPED_MARKS) for cell in cells]
    text = "".join(cells)
    try:
        numbers = array("d", map(float, filter(None, cells))) if _ONLY_PLAIN.fullmatch(text) else None
    except ValueError:
        return None
    return (
        (numbers, "." in text or "e" in text.lower())
        if numbers and are_finite(np.asarray(numbers)).all()
        else None
    )


def _values(
    cells: Sequence[str], block: list[_Line], decimal: DecimalMark | None, found: Readings
) -> dict[str, Value]:
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = read_cell(cell, decimal)
        except AmbiguousNumberError as error:
            mark = "comma" if "," in str(error) else "point"
            raise found.error(
                f'in "{error}" the {mark} could be a decimal mark or a thousands separator; '
                "set `decimal: point` or `decimal: comma` in the section",
                block[cells.index(cell)].number,
            ) from None
    return values


def _refuse_numbers(cells: Sequence[str], block: list[_Line], found: Readings) -> None:
    if stray := next(filter(_is_number, dict.fromkeys(cells)), None):
        raise found.error(
            f'the value "{one_line(stray, 40)}" has no column name above it; name the column, '
            "or put numbers that contain a comma in quotes",
            block[cells.index(stray)].number,
        )


def _is_whole(last: _Line, names: list[str], found: Readings) -> bool:
    """For a last line that has no line end. It is reported if it is cut off."""
    if not any(names[len(last.cells) :]) or not any(map(_is_number, last.cells)):
        return True
    message = (
        f"{code(found.name)} ends in the middle of line {last.number:,}, so its last values are missing."
    )
    remedy = "Build the report after the job has finished writing."
    found.report("error", "unreadable", message, remedy, figure=f"line {last.number:,}")
    return False
