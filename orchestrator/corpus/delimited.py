"""Splitting CSV and TSV text into a header and rows, without losing or merging any."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from orchestrator.corpus.wording import counted, quoted
from orchestrator.errors import UserError

DELIMITERS = (",", "\t", ";", "|")
# Stands for the delimiter of a one-column file, in which a comma is text.
NO_DELIMITER = "\x1f"
HEADER_WITHIN = 50
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_TSV_FIELD = re.compile(r'(?:^|(?<=\t))(?:"(?:[^"]|"")*+"(?=\t|$)|[^\t]*)')


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[Record]
    notes: list[str]


def column_key(name: str) -> str:
    """What is left of a column's name without case and padding."""
    return "_".join(name.split()).casefold()


def unquote(field: str) -> str:
    """A field that is wholly and properly quoted is unquoted; any other quote is text."""
    return field[1:-1].replace('""', '"') if field[:1] == '"' and _QUOTED.fullmatch(field) else field


def split_tsv_line(line: str, width: int | None = None) -> list[str]:
    fields = line.split("\t")
    if '"' not in line:
        return fields
    # Quotes hide a tab only where the line would not fit otherwise: a raw file may open a quote
    # in one field and close it in another.
    if len(fields) != width:
        fields = _TSV_FIELD.findall(line)
    return [unquote(field) for field in fields]


def read_grid(path: Path, lines: Sequence[str], expected: Collection[str], multiline: bool) -> Grid:
    """`expected` are names that the header may hold: they tell it from the title rows above it."""
    delimiter, header = _find_header(path, lines, {column_key(name) for name in expected})
    notes = []
    if titles := [line for line in lines[: header.line - 1] if line.strip(" \t,;")]:
        notes.append(
            f"{path.name}: the header is on line {header.line}; skipped {counted(len(titles), 'line')} "
            f"above it, starting with {quoted(titles[0])}."
        )
    width = len(header.cells)
    if width == 1:
        rows = _one_column(path, lines, header.line, multiline)
        return Grid([unquote(lines[header.line - 1])], rows, notes + _line_break_note(path, rows))
    if delimiter == "\t" and not multiline:
        body = enumerate(lines[header.line :], header.line + 1)
        records = [Record(number, split_tsv_line(line, width)) for number, line in body]
    else:
        records = list(_csv_records(path, lines, header.line, delimiter))
        notes += _line_break_note(path, records)
    named = max(index for index, name in enumerate(header.cells) if name.strip()) + 1
    rows = [record for record in records if any(map(str.strip, record.cells))]
    for row in rows:
        if len(row.cells) < named or any(map(str.strip, row.cells[width:])):
            raise UserError(_misfit(path, row, named, delimiter))
        row.cells.extend([""] * (width - len(row.cells)))
    if len(rows) < len(records):
        notes.append(f"{path.name}: skipped {counted(len(records) - len(rows), 'row')} with no cell filled.")
    return Grid(header.cells, rows, notes)


def _find_header(path: Path, lines: Sequence[str], expected: set[str]) -> tuple[str, Record]:
    start = next((index for index, line in enumerate(lines) if line.strip()), None)
    if start is None:
        raise UserError(f"{path} is empty.")
    top = list(islice(enumerate(lines, 1), start, start + HEADER_WITHIN))
    splits = {
        delimiter: [Record(number, _loose_split(line, delimiter)) for number, line in top]
        for delimiter in DELIMITERS
    }
    plain_text = path.suffix.lower() == ".txt"
    found = []
    for delimiter, records in splits.items():
        for index, record in enumerate(records):
            matches = len(expected & {column_key(cell) for cell in record.cells})
            # One familiar word may be a row's text, so the lines above must look like titles.
            # A text file's empty lines part paragraphs, and set no header apart.
            set_apart = not index or not (records[index - 1].filled or plain_text)
            widest = all(above.filled < record.filled for above in records[:index])
            if matches > 1 or (matches and (set_apart or widest)):
                found.append(((matches, record.filled > 1, -index, record.filled), delimiter, record))
    if found:
        return max(found, key=lambda candidate: candidate[0])[1:]
    for delimiter, records in splits.items():
        widths = Counter(len(record.cells) for record in records if record.filled)
        if widths and (width := widths.most_common(1)[0][0]) > 1 and not plain_text:
            return delimiter, next(row for row in records if row.filled and len(row.cells) == width)
    return NO_DELIMITER, Record(start + 1, [lines[start]])


def _loose_split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [line]


def _csv_records(path: Path, lines: Sequence[str], skip: int, delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    # A header typed as `id, text` shows that a space after the delimiter is padding.
    padded = delimiter != "\t" and lines[skip - 1].count(f"{delimiter} ") == lines[skip - 1].count(delimiter)
    reader = csv.reader(
        (line + "\n" for line in lines[skip:]),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=padded and delimiter != NO_DELIMITER,
    )
    start = skip + 1
    try:
        for cells in reader:
            yield Record(start, cells)
            start = skip + reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{path}, line {start}: a field starts with a quote that does not end with the field. "
            'Put the whole field in quotes, and double each quote inside it ("").'
        ) from None


def _one_column(path: Path, lines: Sequence[str], skip: int, multiline: bool) -> list[Record]:
    """An empty line between rows is an empty text; empty lines at the end are not rows."""
    end = len(lines)
    while end > skip and not lines[end - 1].strip():
        end -= 1
    if multiline or path.suffix.lower() == ".csv":
        # Quotes that are not valid CSV are text, and then a row is a line.
        with suppress(UserError):
            records = _csv_records(path, lines[:end], skip, NO_DELIMITER)
            return [Record(line, [NO_DELIMITER.join(cells)]) for line, cells in records]
    return [Record(number, [unquote(line)]) for number, line in enumerate(lines[skip:end], skip + 1)]


def _line_break_note(path: Path, records: Sequence[Record]) -> list[str]:
    """Two stray quotes can join rows into one that is valid CSV, so joined lines are always reported."""
    broken = [record.line for record in records if any("\n" in cell for cell in record.cells)]
    if not broken:
        return []
    return [
        f"{path.name}: line breaks inside quotes in {counted(len(broken), 'row')}, first on line {broken[0]}."
    ]


def _misfit(path: Path, row: Record, width: int, delimiter: str) -> str:
    if len(row.cells) > width:
        remedy = f"Put quotes around a field that holds {delimiter!r}."
    elif delimiter == "\t":
        remedy = "Add the missing tab. For quoted line breaks, use CSV or set `multiline: true` in the task."
    else:
        remedy = f"Add the missing {delimiter!r}, or put quotes around a text that has line breaks."
    return (
        f"{path}, line {row.line}: {counted(len(row.cells), 'field')}, but the header has {width}. {remedy}"
    )
