"""Reading a whole table of any supported format into memory."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.corpus.io.formats import open_grid
from orchestrator.corpus.io.grid import PLAIN, Layout
from orchestrator.corpus.io.lines import split_tsv_line
from orchestrator.corpus.io.tables import Columns, Place, Table
from orchestrator.errors import UserError, counted


def read_table(path: Path, expected: Collection[str] = (), layout: Layout = PLAIN) -> Table:
    """`expected` are names that the header may hold: they tell it from titles, and one sheet from another."""
    grid = open_grid(path, expected, layout, whole=True)
    numbers = array("q")

    def good_rows() -> Iterator[list[str]]:
        for number, cells, fault in grid.rows:
            if fault is None:
                numbers.append(number)
                yield cells

    rows = Columns(good_rows(), len(grid.header))
    return Table(path, grid.header, rows, _Places(path, numbers, grid.unit), grid.notes)


def fixed_table(
    path: Path, lines: Sequence[str], header: Sequence[str], skip: int = 0, raw: bool = False
) -> Table:
    """Tab-separated lines whose columns are known beforehand. In a `raw` file every quote is text."""
    rows, places = [], []
    for number, line in enumerate(lines[skip:], skip + 1):
        if not line.strip():
            continue
        cells = line.split("\t") if raw else split_tsv_line(line, len(header))
        if len(cells) != len(header):
            raise UserError(
                f"{path}, line {number}: {counted(len(cells), 'field')} where {len(header)} belong "
                f"({', '.join(header)}). Mend the line, or get a fresh copy of the file."
            )
        rows.append(cells)
        places.append(Place(path, number))
    return Table(path, header, rows, places)


@dataclass(frozen=True)
class _Places(Sequence[Place]):
    """Made as they are asked for, to save memory."""

    path: Path
    numbers: Sequence[int]
    unit: str

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return replace(self, numbers=self.numbers[row])
        return Place(self.path, self.numbers[row], self.unit)
