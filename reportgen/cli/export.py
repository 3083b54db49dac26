"""`reportgen export`."""

from pathlib import Path

import click

from reportgen.archive.layout import is_archive
from reportgen.archive.reader import select_series
from reportgen.cli.options import FILE, PATH
from reportgen.core.stored import read_document
from reportgen.core.text import one_line
from reportgen.core.units import counted
from reportgen.errors import InputError, UsageError, did_you_mean
from reportgen.files import check_targets, write_atomically
from reportgen.model import Document
from reportgen.outputs.csv import to_csv
from reportgen.pipeline.tables import COMMON_TABLES, Tables
from reportgen.views.archive.records import history_records, run_records
from reportgen.views.records import Records, records

_ARCHIVE_TABLES = {"metrics": history_records, "history": history_records, "runs": run_records}


@click.command("export")
@click.argument("source", metavar="REPORT_OR_ARCHIVE", type=PATH)
@click.option("--table", default="metrics", metavar="NAME", show_default=True, help="NAME or SECTION.NAME.")
@click.option("--list", "list_tables", is_flag=True, help="List the names of the tables instead.")
@click.option("--series", help="Of an archive: only this series.")
@click.option("-o", "--output", type=FILE, help="Where to write the CSV.  [default: standard output]")
def command(source: Path, table: str, list_tables: bool, series: str | None, output: Path | None) -> None:
    """Write a table of a report, or the history of an archive's metrics, as CSV.

    Names are whole and values are exact. A report has the tables metrics, findings and budgets, and every
    table of its page. An archive has metrics and runs.
    """
    check_targets([output], {source: "the report"})
    if source.is_dir():
        found = _from_archive(source, table, series)
        names = ["metrics", "runs"]
    elif series:
        raise UsageError("--series is for an archive, and this is one report; remove it")
    else:
        document = read_document(source)
        names = _names(document, Tables(document)) if list_tables else []
        found = _from_report(document, "metrics" if list_tables else table)
    if list_tables:
        click.echo("\n".join(map(one_line, names)))
        return
    content = to_csv(found.columns, (row.values() for row in found.rows))
    if output:
        write_atomically(output, content)
    else:
        # A program that reads the pipe would take the byte order mark for a part of the first name.
        click.echo(content.decode("utf-8-sig").encode(), nl=False)
    if found.left_out:
        click.echo(
            f"note: to bound its size, the report left out {counted(found.left_out, 'more row')}", err=True
        )


def _from_archive(folder: Path, table: str, series: str | None) -> Records:
    if table not in _ARCHIVE_TABLES:
        raise UsageError(
            f'an archive has the tables metrics and runs; for "{table}", give one of its reports'
        )
    if not (catalogs := select_series(folder, series)) and not is_archive(folder):
        raise InputError(f"{folder}: this folder is not an archive; give an archive, or the path of a report")
    return _ARCHIVE_TABLES[table](catalogs)


def _names(document: Document, tables: Tables) -> list[str]:
    ids = [section.id for section in document.sections]
    return [*tables.names(None), *(f"{each}.{name}" for each in ids for name in tables.names(each))]


def _from_report(document: Document, typed: str) -> Records:
    tables = Tables(document)
    section_id, _, name = typed.partition(".")
    if document.section(section_id) and (name in COMMON_TABLES or name in tables.names(section_id)):
        return tables.get(section_id, name)
    if typed in COMMON_TABLES or typed in tables.names(None):
        return tables.get(None, typed)
    found = {
        each.id: tables.get(each.id, typed) for each in document.sections if typed in tables.names(each.id)
    }
    if not found:
        names = _names(document, tables)
        hint = did_you_mean(typed, [*names, *(each.partition(".")[2] for each in names)])
        raise UsageError(f'the report has no table "{typed}"{hint or "; --list shows their names"}')
    return _joined(found) if len(found) > 1 else next(iter(found.values()))


def _joined(by_section: dict[str, Records]) -> Records:
    """The tables of one name in several sections, one below the other."""
    columns = list(dict.fromkeys(column for each in by_section.values() for column in each.columns))
    rows = ([section, *map(row.get, columns)] for section, each in by_section.items() for row in each.rows)
    return records(["section", *columns], rows, sum(each.left_out for each in by_section.values()))
