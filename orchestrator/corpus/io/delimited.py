"""Reading CSV, TSV and lines of text as rows that fit the header."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import dropwhile, islice, starmap
from pathlib import Path

from orchestrator.corpus.io.fasttext import is_fasttext, read_fasttext
from orchestrator.corpus.io.grid import Fault, Grid, Layout, Occurrences, Record, filled_rows, one_column_rows
from orchestrator.corpus.io.headers import HEADER_WITHIN, column_key
from orchestrator.corpus.io.lines import UTF_8, Dialect, csv_records, stream_lines, unpacked_name, unquote
from orchestrator.corpus.io.sniffing import NO_DELIMITER, SPACES, Sniffed, sniff
from orchestrator.errors import UserError, counted

SAMPLE_ROWS = 10_000
# Labels and ids are no longer than this.
LONGEST_VALUE = 80
# So many lines that are all as wide as the table are rows, even with values that no other row has.
MANY_LINES = 5
# A number with a comma, among words.
_FIGURE = re.compile(r"\s\d+,\d")
_NUMBER = re.compile(r"\d+")

# As where several exports were joined. It would otherwise become a row, and a class.
REPEATED_HEADER = Fault("a repeat of the header", "Delete it")

# Reads the lines below the header, anew at each call.
Body = Callable[[], Iterator[str]]


def read_delimited(path: Path, expected: Collection[str], layout: Layout) -> Grid:
    """`expected` are names that the header may hold: they tell it from the title rows above it."""

    def lines() -> Iterator[str]:
        return stream_lines(path, layout.encoding or UTF_8)

    def body() -> Iterator[str]:
        return islice(lines(), sniffed.skip, None)

    top = list(islice(dropwhile(lambda at: not at[1].strip(), enumerate(lines(), 1)), HEADER_WITHIN))
    if not top:
        raise UserError(f"{path} is empty.")
    if is_fasttext([line for _, line in top], expected, layout):
        return read_fasttext(path, lines(), top[0][1], expected, layout)
    notes: list[str] = []
    sniffed = sniff(path, top, set(map(column_key, expected)), layout, notes)
    if len(sniffed.names) == 1:
        quoting = layout.multiline or unpacked_name(path).suffix.lower() == ".csv"
        rows = one_column_rows(_whole_lines(body, sniffed, quoting))
    else:
        rows = _fitted(filled_rows(path, _split(body, sniffed, layout.multiline), notes), sniffed, layout)
    return Grid(sniffed.names, _noting_line_breaks(path, rows, notes), notes)


def _whole_lines(body: Body, sniffed: Sniffed, quoting: bool) -> Iterator[Record]:
    def as_csv() -> Iterator[Record]:
        return csv_records(body(), sniffed.skip + 1, sniffed.dialect._replace(delimiter=NO_DELIMITER))

    # Unless the user said how fields are quoted, quotes that are not valid CSV are text, and a row is a line.
    if not sniffed.dialect.usual_quoting or (quoting and not any(record.fault for record in as_csv())):
        return (record._replace(cells=[NO_DELIMITER.join(record.cells)]) for record in as_csv())
    return (Record(number, [unquote(line)]) for number, line in enumerate(body(), sniffed.skip + 1))


def _fitted(records: Iterable[Record], sniffed: Sniffed, layout: Layout) -> Iterator[Record]:
    """Empty fields may be missing or spare after the last named column."""
    width = len(sniffed.names)
    named = max(index for index, name in enumerate(sniffed.names) if name.strip()) + 1
    for record in records:
        cells = record.cells
        if cells == sniffed.names and layout.has_header:
            yield record._replace(fault=REPEATED_HEADER)
        elif record.fault or len(cells) == width:
            yield record
        elif len(cells) < named or any(map(str.strip, cells[width:])):
            yield record._replace(fault=_misfit(cells, named, sniffed.dialect.delimiter, layout))
        else:
            yield Record(record.line, cells[:width] + [""] * (width - len(cells)))


def _misfit(cells: Sequence[str], width: int, delimiter: str, layout: Layout) -> Fault:
    measure = "the header has" if layout.has_header else "the other rows have"
    cause = f"{counted(len(cells), 'field')}, but {measure} {width}"
    if breaks := sum(cell.count("\n") for cell in cells):
        cause += f" (quotes join it to {counted(breaks, 'more line')})"
    if len(cells) > width and not layout.escapechar and any(cell.endswith("\\") for cell in cells):
        return Fault(cause, f"If a backslash marks the {delimiter!r} of a text, give --escapechar '\\'")
    if len(cells) > width:
        return Fault(cause, f"Put quotes around a field that holds {delimiter!r}")
    if delimiter != "\t":
        return Fault(cause, f"Add the missing {delimiter!r} or put quotes around a text that has line breaks")
    if not layout.multiline and any(cell.count('"') % 2 for cell in cells):
        return Fault(cause, "If quoted texts have line breaks, give --multiline. Else add the missing tab")
    if sum(len(SPACES.split(cell)) for cell in cells) == width:
        return Fault(f"{cause}; it has spaces where tabs belong", "Put the tabs back")
    return Fault(cause, "Add the missing tab")


def _split(body: Body, sniffed: Sniffed, multiline: bool) -> Iterator[Record]:
    if multiline or sniffed.by_line(multiline):
        return sniffed.records(body(), multiline)
    stray = _StrayQuotes(sniffed.dialect, len(sniffed.names), lambda: sniffed.records(body(), multiline))
    return csv_records(body(), sniffed.skip + 1, sniffed.dialect, stray.fault)


class _StrayQuotes:
    """Prose holds delimiters too, so a line must also have a label or an id where the other rows do."""

    def __init__(self, dialect: Dialect, width: int, records: Callable[[], Iterable[Record]]) -> None:
        self._dialect, self._width, self._records = dialect, width, records

    def fault(self, cells: list[str]) -> Fault | None:
        for index, cell in enumerate(cells if len(cells) == self._width else ()):
            if "\n" in cell and self._holds_rows(cells, index):
                lines = counted(cell.count("\n"), "more line")
                return Fault(
                    f"a quote opens here and swallows what seem to be other rows ({lines})",
                    "If this is one text, give --multiline. If not, remove the stray quote, "
                    "or give --quotechar none where all quotes are text",
                )
        return None

    def _holds_rows(self, cells: list[str], index: int) -> bool:
        lines = [line.split(self._dialect.delimiter) for line in cells[index].split("\n")]
        if self._dialect.padded:
            lines = [[field.lstrip(" ") for field in line] for line in lines]
        before, after = list(range(index)), list(range(index + 1, self._width))
        # Each line as a row, with the other columns for which the quotes hold its cells.
        rows = [(line, before + after) for line in lines[1:-1] if any(map(str.strip, line))]
        rows += [(cells[:index] + lines[0], after), (lines[-1] + cells[index + 1 :], before)]
        rows = [(row, others) for row, others in rows if others]
        fitting = [(row, others) for row, others in rows if len(row) == self._width]
        if 2 * len(fitting) <= len(rows):
            return False
        # Prose has a space or the line's end after a comma.
        tight = all(row[0].strip() and row[1][:1].strip() for row, _ in fitting)
        if tight and len(fitting) == len(rows) >= MANY_LINES and any(starmap(self._terse, fitting)):
            return True
        # One line is little to go by.
        if len(fitting) == 1 and (not tight or _FIGURE.search(self._dialect.delimiter.join(fitting[0][0]))):
            return False
        familiar = sum(
            any(self._belongs(row[column], column, cells[column]) for column in others)
            for row, others in fitting
        )
        return 2 * familiar >= len(rows)

    def _terse(self, row: list[str], others: list[int]) -> bool:
        """Whether the row has about as few words as the others, in the columns whose values recur."""
        return all(
            distinct or any(len(row[column].split()) <= len(value.split()) + 1 for value in values)
            for column in others
            for values, distinct in [self._columns[column]]
        )

    def _belongs(self, cell: str, column: int, neighbour: str) -> bool:
        values, distinct = self._columns[column]
        if distinct and _NUMBER.search(neighbour):
            alike = _NUMBER.sub("0", cell) == _NUMBER.sub("0", neighbour)
            return alike and abs(len(cell) - len(neighbour)) <= 1 and cell not in values
        return bool(cell.strip()) and (cell in values or cell == neighbour)

    @cached_property
    def _columns(self) -> list[tuple[set[str], bool]]:
        """Each column's short values, and whether none recurs, as in a column of ids."""
        columns: list[list[str]] = [[] for _ in range(self._width)]
        for record in islice(self._records(), SAMPLE_ROWS):
            for values, cell in zip(columns, record.cells, strict=False):
                if len(cell) <= LONGEST_VALUE:
                    values.append(cell)
        return [(set(values), len(set(values)) == len(values)) for values in columns]


def _noting_line_breaks(path: Path, rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """Two stray quotes can join rows into one that is valid CSV, so joined lines are always reported."""
    broken, returns = Occurrences(), Occurrences()
    for row in rows:
        content = "" if row.fault else "".join(row.cells)
        if "\n" in content:
            broken.add(row.line)
        if "\r" in content:
            returns.add(row.line)
            row = row._replace(cells=[cell.replace("\r", "\n") for cell in row.cells])
        yield row
    for found, what in (
        (broken, "line breaks inside quotes"),
        (returns, "a carriage return within the text"),
    ):
        if found.count:
            notes.append(
                f"{path.name}: {what} in {counted(found.count, 'row')}, first on line {found.first[0]}."
            )
