"""How a table is declared, and the one way in which rows are merged."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from reportgen.collectors.kineto.model import RankModel
from reportgen.model import Record

Row = TypeVar("Row", bound=Record)
Merge = Callable[[Any, Any], Any]


class Part(NamedTuple):
    """The rows of one table that one rank sends to the merge."""

    rows: list[Any]
    complete: bool


@dataclass(frozen=True, eq=False)
class Table(Generic[Row]):
    name: str
    """If the facts have a field of this name, the rows are stored there."""
    compute: Callable[[RankModel], Iterable[Row]]
    """Gives the heaviest rows first. It is not asked for more than the cap, so it can be a generator."""
    key: str = ""
    """The fields that identify a row. Without any, all rows merge into one."""
    merge: Mapping[str, Merge] = field(default_factory=dict)
    """By field. The other fields keep the first rank's value."""
    weight: Callable[[Row], Any] = lambda row: 0
    stored: int | None = None
    """The caps, each of which keeps the heaviest rows: in the report, from one rank, and while ranks are merged."""
    per_rank: int = 5000
    held: int = 10_000
    arrange: "Callable[[Rows[Row]], Iterable[Record]] | None" = None
    """Makes what is stored, if that is not just the heaviest rows in order."""

    def of(self, rank: RankModel) -> Part:
        rows = list(islice(self.compute(rank), self.per_rank + 1))
        return Part(rows[: self.per_rank], len(rows) <= self.per_rank)


class Rows(Generic[Row]):
    """The rows of one table, merged. Iterating gives them in the order of their first appearance."""

    def __init__(self, table: Table[Row], rows: Iterable[Row] = ()) -> None:
        self.table, self.complete = table, True
        self.by_key: dict[Any, Row] = {}
        self.add(rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.by_key.values())

    def __len__(self) -> int:
        return len(self.by_key)

    def add(self, rows: Iterable[Row], complete: bool = True) -> None:
        table = self.table
        key_of = attrgetter(*table.key.split()) if table.key else type
        for row in rows:
            if (before := self.by_key.get(key := key_of(row))) is not None:
                merged = {
                    name: how(getattr(before, name), getattr(row, name)) for name, how in table.merge.items()
                }
                row = replace(before, **merged)
            self.by_key[key] = row
        self.complete &= complete and len(self) <= 2 * table.held
        if len(self) > 2 * table.held:
            self.by_key = {key_of(row): row for row in self.top(table.held)}

    def top(self, most: int | None = None) -> tuple[Row, ...]:
        return tuple(sorted(self, key=self.table.weight, reverse=True)[:most])

    @property
    def heaviest(self) -> Row | None:
        return max(self, key=self.table.weight, default=None)

    def stored(self) -> tuple[Any, ...]:
        return tuple(self.table.arrange(self)) if self.table.arrange else self.top(self.table.stored)


class Tables:
    """All tables of a job. `tables[OPS]` gives the rows of one."""

    def __init__(self, tables: Iterable[Table[Any]]) -> None:
        self.by_name = {table.name: Rows(table) for table in tables}

    def __getitem__(self, table: Table[Row]) -> Rows[Row]:
        return self.by_name[table.name]


def summed(fields: str, **others: Merge) -> dict[str, Merge]:
    """For `Table.merge`. Times keep three decimals, and a value that no rank knows stays None."""

    def total(left: float | None, right: float | None) -> float | None:
        return None if left is None and right is None else round((left or 0) + (right or 0), 3)

    return dict.fromkeys(fields.split(), total) | others


def inner(
    key: str, merge: Mapping[str, Merge], most: int, weight: Callable[[Any], float] = lambda row: 0
) -> Merge:
    """Merges a field that holds rows itself."""
    table: Table[Any] = Table("", lambda rank: (), key, merge, weight)
    return lambda left, right: Rows(table, left + right).top(most)
