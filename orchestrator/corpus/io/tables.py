"""A table held in memory, with every cell as the text that was written."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.corpus.io.headers import ID_NAMES, column_key
from orchestrator.errors import UserError, first_few, quoted, suggest

ROWS_PER_BLOCK = 1024


class Place(NamedTuple):
    path: Path
    number: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number}"


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # Where each row starts, for messages.
    places: Sequence[Place]
    notes: Sequence[str] = ()
    # From 1, where its rows are a part of a file's.
    numbers: Sequence[int] = ()

    def find(self, names: Iterable[str]) -> str | None:
        """The first of `names` that is a column, in the header's spelling; case and padding are ignored."""
        for name in names:
            matches = [column for column in self.header if column_key(column) == column_key(name)]
            if len(matches) > 1 and matches.count(name) != 1:
                raise UserError(
                    f"{self.path} has {len(matches)} columns called {name!r}. Rename all but one."
                )
            if matches:
                return name if name in matches else matches[0]
        return None

    def require(self, name: str) -> str:
        found = self.find([name])
        if found is None:
            raise UserError(
                f"{self.path} has no column {name!r}. "
                + suggest(name, (column.strip()[:40] for column in self.header if column.strip()))
                + " For several text columns, repeat --text."
                * (all(self.find([each]) for each in name.split(",")))
                + " If the file has no header, name its columns with --columns."
                + _layout_hint(self.header)
            )
        return found

    def column(self, name: str) -> list[str]:
        index = self.header.index(self.require(name))
        if isinstance(self.rows, Columns):
            return list(self.rows.columns[index])
        return [row[index] for row in self.rows]

    def id_column(self, name: str | None) -> str | None:
        """With no `name`, a usual one if there is any."""
        return self.find(ID_NAMES) if name is None else self.require(name)

    def ids(self, name: str | None) -> tuple[str, ...]:
        """The id column's cells, or else row numbers from 1."""
        found = self.id_column(name)
        return tuple(
            map(str, self.numbers or range(1, len(self.rows) + 1)) if found is None else self.column(found)
        )


class Columns(Sequence[list[str]]):
    """A sequence of rows."""

    def __init__(self, rows: Iterable[Sequence[str]], width: int) -> None:
        self.columns: list[list[str]] = [[] for _ in range(width)]
        self._count, unread = 0, iter(rows)
        while block := list(islice(unread, ROWS_PER_BLOCK)):
            self._count += len(block)
            for column, cells in zip(self.columns, zip(*block, strict=True), strict=True):
                # Equal cells, such as labels, become one object. A typed cell may equal a plain one.
                shared: dict[str, str] = {}
                column += [shared.setdefault(cell, cell) if type(cell) is str else cell for cell in cells]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(self._count)[row]]
        return [column[row] for column in self.columns]

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, zip(*self.columns, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def columns_of(table: Table) -> str:
    return (
        f"Its columns are {first_few((quoted(name.strip(), 40) for name in table.header), 40)}."
        + _layout_hint(table.header)
    )


def _layout_hint(header: Sequence[str]) -> str:
    if header and header[0].startswith("'") and header[-1].endswith("'"):
        return ' If single quotes enclose its fields, give --quotechar "\'".'
    return " If it has several columns, give the character between them with --delimiter." * (
        len(header) == 1
    )
