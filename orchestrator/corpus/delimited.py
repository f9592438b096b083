"""Reading CSV, TSV and lines of text as rows that fit the header."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

from orchestrator.corpus.fasttext import is_fasttext, read_fasttext
from orchestrator.corpus.fields import csv_records, unquote
from orchestrator.corpus.grid import Fault, Grid, Record, Tally, filled_rows, one_column_rows
from orchestrator.corpus.headers import HEADER_WITHIN, column_key
from orchestrator.corpus.layout import Layout
from orchestrator.corpus.shapes import NO_DELIMITER, SPACES, Shape, find_shape
from orchestrator.corpus.stray_quotes import StrayQuotes
from orchestrator.corpus.text_lines import UTF_8, stream_lines, unpacked_name
from orchestrator.corpus.wording import counted
from orchestrator.errors import UserError

# As where several exports were joined. It would otherwise become a row, and a class.
REPEATED_HEADER = Fault("a repeat of the header", "Delete it")

# Reads the lines below the header, anew at each call.
Body = Callable[[], Iterator[str]]


def read_delimited(path: Path, expected: Collection[str], layout: Layout) -> Grid:
    """`expected` are names that the header may hold: they tell it from the title rows above it."""

    def lines() -> Iterator[str]:
        return stream_lines(path, layout.encoding or UTF_8)

    def body() -> Iterator[str]:
        return islice(lines(), shape.skip, None)

    top = list(islice(dropwhile(lambda at: not at[1].strip(), enumerate(lines(), 1)), HEADER_WITHIN))
    if not top:
        raise UserError(f"{path} is empty.")
    if is_fasttext([line for _, line in top], expected, layout):
        return read_fasttext(path, lines(), top[0][1], expected, layout)
    notes: list[str] = []
    shape = find_shape(path, top, set(map(column_key, expected)), layout, notes)
    if len(shape.names) == 1:
        quoting = layout.multiline or unpacked_name(path).suffix.lower() == ".csv"
        rows = one_column_rows(_whole_lines(body, shape, quoting))
    else:
        rows = _fitted(filled_rows(path, _split(body, shape, layout.multiline), notes), shape, layout)
    return Grid(shape.names, _noting_line_breaks(path, rows, notes), notes)


def _split(body: Body, shape: Shape, multiline: bool) -> Iterator[Record]:
    if multiline or shape.by_line(multiline):
        return shape.records(body(), multiline)
    stray = StrayQuotes(shape.dialect, len(shape.names), lambda: shape.records(body(), multiline))
    return csv_records(body(), shape.skip + 1, shape.dialect, stray.fault)


def _whole_lines(body: Body, shape: Shape, quoting: bool) -> Iterator[Record]:
    def as_csv() -> Iterator[Record]:
        return csv_records(body(), shape.skip + 1, shape.dialect._replace(delimiter=NO_DELIMITER))

    # Unless the user said how fields are quoted, quotes that are not valid CSV are text, and a row is a line.
    if not shape.dialect.usual_quoting or (quoting and not any(record.fault for record in as_csv())):
        return (record._replace(cells=[NO_DELIMITER.join(record.cells)]) for record in as_csv())
    return (Record(number, [unquote(line)]) for number, line in enumerate(body(), shape.skip + 1))


def _fitted(records: Iterable[Record], shape: Shape, layout: Layout) -> Iterator[Record]:
    """Empty fields may be missing or spare after the last named column."""
    width = len(shape.names)
    named = max(index for index, name in enumerate(shape.names) if name.strip()) + 1
    for record in records:
        cells = record.cells
        if cells == shape.names and layout.has_header:
            yield record._replace(fault=REPEATED_HEADER)
        elif record.fault or len(cells) == width:
            yield record
        elif len(cells) < named or any(map(str.strip, cells[width:])):
            yield record._replace(fault=_misfit(cells, named, shape.dialect.delimiter, layout))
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


def _noting_line_breaks(path: Path, rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """Two stray quotes can join rows into one that is valid CSV, so joined lines are always reported."""
    broken, returns = Tally(), Tally()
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
