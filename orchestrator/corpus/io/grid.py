"""What a file format's reader is told, and what it hands over: a header, and rows that are read lazily."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import counted, first_few

# For characters that are hard to type in a shell or in YAML.
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "\\\\": "\\"}


@dataclass(frozen=True)
class Layout:
    # Line breaks in quotes are meant: in a tab-separated file, or where the lines look like rows.
    multiline: bool = False
    # Names for a file that has no header. A first row that repeats them is a header all the same.
    columns: tuple[str, ...] = ()
    # There is no header, and the columns are called 1, 2, 3 and so on.
    headerless: bool = False
    skip_bad_lines: bool = False
    sheet: str | None = None
    # None is UTF-8.
    encoding: str | None = None
    # None leaves it to the content.
    delimiter: str | None = None
    # None is the double quote. With the empty text, nothing quotes.
    quotechar: str | None = None
    escapechar: str | None = None

    @property
    def has_header(self) -> bool:
        return not (self.columns or self.headerless)


# A file with a header and nothing amiss.
PLAIN = Layout()


def parse_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding, such as cp1252, latin-1 or utf-16.") from None
    return name


def parse_character(written: str) -> str:
    character = _SPELLED.get(written.lower(), written)
    if len(character) != 1 or character in "\r\n\0":
        raise ValueError(f"{written!r} must be one character within a line, or the word tab or space.")
    return character


def parse_quotechar(written: str) -> str:
    return "" if written.lower() in ("", "none") else parse_character(written)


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
class Occurrences:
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
