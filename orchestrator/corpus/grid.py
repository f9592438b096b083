"""What the reader of each file format hands over: a header, and rows that are read as they are asked for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.corpus.wording import counted, first_few


class Fault(NamedTuple):
    cause: str
    remedy: str


class Record(NamedTuple):
    line: int
    cells: list[str]
    # Why the cells cannot be used.
    fault: Fault | None = None

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    # Each is as wide as the header, or has a fault.
    rows: Iterator[Record]
    # Complete once the last row has been read.
    notes: list[str]
    # What a record's `line` counts.
    unit: str = "line"
    # How many columns at the header's end are fields of other columns, under dotted names.
    dotted: int = 0


@dataclass
class Tally:
    """Counts things and keeps the first few, so that a note about a file of any length takes no memory."""

    shown: int = 5
    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, item: object) -> None:
        self.count += 1
        if len(self.first) <= self.shown:
            self.first.append(str(item))

    def __str__(self) -> str:
        return first_few(self.first, self.shown)


def filled_rows(path: Path, records: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """For a table of several columns, where a row with no cell filled is spacing."""
    between = pending = 0
    for record in records:
        if record.fault or any(map(str.strip, record.cells)):
            between, pending = between + pending, 0
            yield record
        else:
            pending += 1
    if between:
        notes.append(f"{path.name}: skipped {counted(between, 'row')} with no cell filled.")


def one_column_rows(records: Iterable[Record]) -> Iterator[Record]:
    """An empty line between rows is an empty text; empty lines at the end are not rows."""
    pending = 0
    for record in records:
        if record.fault or (record.cells and record.cells[0].strip()):
            yield from (Record(line, [""]) for line in range(record.line - pending, record.line))
            yield record
            pending = 0
        else:
            pending += 1
