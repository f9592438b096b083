"""Reading CSV, TSV and lines of text: the delimiter, the header, and rows that fit it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from orchestrator.corpus.fields import csv_records, loose_split, split_tsv_line, unquote
from orchestrator.corpus.grid import Fault, Grid, Record, Tally, filled_rows, one_column_rows
from orchestrator.corpus.headers import (
    HEADER_WITHIN,
    column_key,
    given_names,
    header_by_names,
    header_by_shape,
    repeats_names,
    title_notes,
    usual_width,
)
from orchestrator.corpus.layout import Layout
from orchestrator.corpus.readers.headerless import known_layout
from orchestrator.corpus.text_lines import stream_lines
from orchestrator.corpus.wording import counted, quoted
from orchestrator.errors import UserError

DELIMITERS = (",", "\t", ";", "|")
# Stands for the delimiter of a one-column file, in which a comma is text.
NO_DELIMITER = "\x1f"
# As where several exports were joined. It would otherwise become a row, and a class.
REPEATED_HEADER = Fault("a repeat of the header", "Delete it")
# What an editor leaves in place of a tab.
_SPACES = re.compile(" {2,}")

NumberedLines = Sequence[tuple[int, str]]


class Shape(NamedTuple):
    delimiter: str
    names: Sequence[str]
    # How many lines come before the first row.
    skip: int
    # A space after the delimiter is no part of the field.
    padded: bool = False


def read_delimited(path: Path, expected: Collection[str], layout: Layout) -> Grid:
    """`expected` are names that the header may hold: they tell it from the title rows above it."""
    top = list(
        islice(dropwhile(lambda at: not at[1].strip(), enumerate(stream_lines(path), 1)), HEADER_WITHIN)
    )
    if not top:
        raise UserError(f"{path} is empty.")
    notes: list[str] = []
    if known := known_layout([line for _, line in top]):
        names, skip = known[0], top[0][0] - 1 + known[1]
        shape = Shape("\t", names if layout.has_header else given_names(path, len(names), layout), skip)
    elif layout.has_header:
        shape = _with_header(path, top, set(map(column_key, expected)), notes)
    else:
        shape = _without_header(path, top, layout)
    if len(shape.names) == 1:
        rows = one_column_rows(_whole_lines(path, shape.skip, layout.multiline))
    else:
        records = filled_rows(path, _split(_body(path, shape.skip), shape, layout.multiline), notes)
        rows = _fitted(records, shape, layout)
    return Grid(shape.names, _noting_line_breaks(path, rows, notes), notes)


def _with_header(path: Path, top: NumberedLines, keys: set[str], notes: list[str]) -> Shape:
    delimiter, header = _find_header(path, top, keys)
    place = header.line - top[0][0]
    line = top[place][1]
    notes += title_notes(path, [text for _, text in top[:place] if text.strip(" \t,;")], header.line, "line")
    if len(header.cells) == 1:
        return Shape(NO_DELIMITER, [unquote(line)], header.line)
    names = header.cells
    if delimiter == "\t":
        width, _ = usual_width([Record(number, split_tsv_line(text)) for number, text in top[place + 1 :]])
        if parted := _parted_at_spaces(names, keys, width):
            names = parted
            notes.append(
                f"{path.name}, line {header.line}: the header has spaces where a tab belongs; "
                f"read its columns as {', '.join(map(quoted, names))}."
            )
    return Shape(delimiter, names, header.line, _is_padded([line], delimiter))


def _find_header(path: Path, top: NumberedLines, keys: set[str]) -> tuple[str, Record]:
    splits = {each: [Record(number, loose_split(line, each)) for number, line in top] for each in DELIMITERS}
    plain_text = path.suffix.lower() == ".txt"
    named = {each: found for each in DELIMITERS if (found := header_by_names(splits[each], keys, plain_text))}
    if named:
        delimiter = max(named, key=lambda each: named[each].rank)
        return delimiter, named[delimiter].record
    if not plain_text:
        delimiter, _ = _steadiest_delimiter(top, multiline=False)
        if delimiter != NO_DELIMITER and (header := header_by_shape(splits[delimiter])):
            return delimiter, header
    return NO_DELIMITER, Record(top[0][0], [top[0][1]])


def _parted_at_spaces(names: Sequence[str], keys: set[str], width: int) -> list[str] | None:
    """The header parted at runs of spaces, if that uncovers an expected name and fits rows of `width`."""
    parted = [
        part
        for name in names
        for part in ([name] if column_key(name) in keys else _SPACES.split(name.strip()))
    ]
    # Names past the rows' width belong to columns that were cut, as the labels are from a test file.
    fits = len(parted) == width or (len(names) == width and parted[: width - 1] == list(names[:-1]))
    uncovered = (keys - set(map(column_key, names))) & set(map(column_key, parted[:width]))
    return parted[:width] if fits and uncovered else None


def _without_header(path: Path, top: NumberedLines, layout: Layout) -> Shape:
    number, first = top[0]
    for delimiter in DELIMITERS:
        if repeats_names(cells := loose_split(first, delimiter), layout.columns):
            return Shape(delimiter, cells, number, _is_padded([first], delimiter))
    if len(layout.columns) == 1:
        return Shape(NO_DELIMITER, layout.columns, 0)
    delimiter, width = _steadiest_delimiter(top, layout.multiline, len(layout.columns))
    padded = _is_padded([line for _, line in top], delimiter)
    return Shape(delimiter, given_names(path, width, layout), 0, padded)


def _steadiest_delimiter(top: NumberedLines, multiline: bool, wanted: int = 0) -> tuple[str, int]:
    """The delimiter that gives most rows one width, and that width. A file's name is no guide."""
    lines, found = [line for _, line in top], []
    for delimiter in DELIMITERS:
        shape = Shape(delimiter, (), 0, _is_padded(lines, delimiter))
        width, share = usual_width(list(_split(lines, shape, multiline)))
        if width > 1 and share >= 0.5:
            # Of all delimiters, a tab is the least likely to be text.
            found.append(((width == wanted, share, delimiter == "\t", width), delimiter, width))
    return max(found, key=lambda each: each[0])[1:] if found else (NO_DELIMITER, 1)


def _is_padded(lines: Sequence[str], delimiter: str) -> bool:
    """As in `id, text`."""
    return delimiter != "\t" and all(line.count(f"{delimiter} ") == line.count(delimiter) for line in lines)


def _body(path: Path, skip: int) -> Iterator[str]:
    return islice(stream_lines(path), skip, None)


def _split(lines: Iterable[str], shape: Shape, multiline: bool) -> Iterator[Record]:
    if shape.delimiter == "\t" and not multiline:
        width = len(shape.names)
        return (
            Record(number, split_tsv_line(line, width)) for number, line in enumerate(lines, shape.skip + 1)
        )
    return csv_records(lines, shape.skip + 1, shape.delimiter, shape.padded)


def _whole_lines(path: Path, skip: int, multiline: bool) -> Iterator[Record]:
    def as_csv() -> Iterator[Record]:
        return csv_records(_body(path, skip), skip + 1, NO_DELIMITER)

    # Quotes that are not valid CSV are text, and then a row is a line.
    if (multiline or path.suffix.lower() == ".csv") and not any(record.fault for record in as_csv()):
        return (Record(record.line, [NO_DELIMITER.join(record.cells)]) for record in as_csv())
    return (Record(number, [unquote(line)]) for number, line in enumerate(_body(path, skip), skip + 1))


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
            yield record._replace(fault=_misfit(cells, named, shape.delimiter, layout))
        else:
            yield Record(record.line, cells[:width] + [""] * (width - len(cells)))


def _misfit(cells: Sequence[str], width: int, delimiter: str, layout: Layout) -> Fault:
    measure = "the header has" if layout.has_header else "the other rows have"
    cause = f"{counted(len(cells), 'field')}, but {measure} {width}"
    if breaks := sum(cell.count("\n") for cell in cells):
        cause += f" (quotes join it to {counted(breaks, 'more line')})"
    if len(cells) > width:
        return Fault(cause, f"Put quotes around a field that holds {delimiter!r}")
    if delimiter != "\t":
        return Fault(cause, f"Add the missing {delimiter!r} or put quotes around a text that has line breaks")
    if not layout.multiline and any(cell.count('"') % 2 for cell in cells):
        return Fault(cause, "If quoted texts have line breaks, give --multiline. Else add the missing tab")
    if sum(len(_SPACES.split(cell)) for cell in cells) == width:
        return Fault(f"{cause}; it has spaces where tabs belong", "Put the tabs back")
    return Fault(cause, "Add the missing tab")


def _noting_line_breaks(path: Path, rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """Two stray quotes can join rows into one that is valid CSV, so joined lines are always reported."""
    broken = Tally()
    for row in rows:
        if not row.fault and "\n" in "".join(row.cells):
            broken.add(row.line)
        yield row
    if broken.count:
        notes.append(
            f"{path.name}: line breaks inside quotes in {counted(broken.count, 'row')}, "
            f"first on line {broken.first[0]}."
        )
