"""What the first lines of delimited text show: its delimiter, its header, and where its rows start."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.corpus.io.grid import Layout, Record
from orchestrator.corpus.io.headers import (
    ID_NAMES,
    column_key,
    given_names,
    header_by_names,
    header_by_shape,
    repeats_names,
    title_notes,
    usual_width,
)
from orchestrator.corpus.io.lines import (
    ESCAPED_QUOTE,
    Dialect,
    all_quoted,
    csv_records,
    escapes_quotes,
    loose_split,
    split_tsv_line,
    unpacked_name,
    unquote,
)
from orchestrator.errors import UserError, quoted

PCL_COLUMNS = ("par_id", "art_id", "keyword", "country", "text", "grade")
_PCL_ROW = re.compile(r"(?:t_)?\d+\t@@\d+\t")

DELIMITERS = (",", "\t", ";", "|")
# Stands for the delimiter of a one-column file, in which a comma is text.
NO_DELIMITER = "\x1f"
# What an editor leaves in place of a tab.
SPACES = re.compile(" {2,}")
# What NumPy's `savetxt` puts before the header.
COMMENT = "# "

NumberedLines = Sequence[tuple[int, str]]


class Sniffed(NamedTuple):
    dialect: Dialect
    names: Sequence[str]
    # How many lines come before the first row.
    skip: int
    # Every name is in quotes, so the file's writer quotes its fields.
    quoted_names: bool = False

    def by_line(self, multiline: bool) -> bool:
        """Most tab-separated files are raw, with a row a line and quotes that are text."""
        return self.dialect.delimiter == "\t" and self.dialect.usual_quoting and not multiline

    def records(self, lines: Iterable[str], multiline: bool) -> Iterator[Record]:
        if not self.by_line(multiline):
            return csv_records(lines, self.skip + 1, self.dialect)
        return (
            Record(
                number,
                split_tsv_line(line, len(self.names)),
                ESCAPED_QUOTE if self.quoted_names and escapes_quotes(line) else None,
            )
            for number, line in enumerate(lines, self.skip + 1)
        )


def sniff(path: Path, top: NumberedLines, keys: set[str], layout: Layout, notes: list[str]) -> Sniffed:
    """`keys` are names that the header may hold: they tell it from the title rows above it."""
    given = list(filter(None, (layout.delimiter, _dialect("", layout).quotechar, layout.escapechar)))
    if len(set(given)) < len(given):
        raise UserError("--delimiter, --quotechar and --escapechar must be three different characters.")
    if layout.delimiter in (None, "\t") and (known := _known_layout([line for _, line in top])):
        names = known[0] if layout.has_header else given_names(path, len(known[0]), layout)
        return Sniffed(_dialect("\t", layout), names, top[0][0] - 1 + known[1])
    if layout.has_header:
        return _with_header(path, top, keys, layout, notes)
    return _without_header(path, top, layout)


def pcl_disclaimer_length(lines: Sequence[str]) -> int:
    """Copies circulate with and without the lines that the distributed files start with."""
    if not (lines[0].startswith("--") and "DISCLAIMER" in lines[0]):
        return 0
    return next((index for index, line in enumerate(lines[:4]) if "\t" in line), 4)


def _dialect(delimiter: str, layout: Layout, lines: Sequence[str] = ()) -> Dialect:
    """It is padded if `lines` are like `id, text`."""
    padded = delimiter != "\t" and all(line.count(f"{delimiter} ") == line.count(delimiter) for line in lines)
    quotechar = '"' if layout.quotechar is None else layout.quotechar
    return Dialect(delimiter, quotechar, layout.escapechar, padded and bool(lines))


def _known_layout(lines: Sequence[str]) -> tuple[Sequence[str], int] | None:
    """The names of the columns, and the number of lines above the first row."""
    skip = pcl_disclaimer_length(lines)
    if skip < len(lines) and _PCL_ROW.match(lines[skip]) and lines[skip].count("\t") in (4, 5):
        return PCL_COLUMNS[: lines[skip].count("\t") + 1], skip
    return None


def _with_header(path: Path, top: NumberedLines, keys: set[str], layout: Layout, notes: list[str]) -> Sniffed:
    top = [(number, _uncommented(line, keys, layout)) for number, line in top]
    delimiter, header = _find_header(path, top, keys, layout)
    index = header.line - top[0][0]
    line, below = top[index][1], [text for _, text in top[index + 1 :]]
    notes += title_notes(path, [text for _, text in top[:index] if text.strip(" \t,;")], header.line, "line")
    if len(header.cells) == 1:
        dialect = _dialect(NO_DELIMITER, layout)
        return Sniffed(dialect, [unquote(line)] if dialect.usual_quoting else header.cells, header.line)
    sniffed = Sniffed(
        _dialect(delimiter, layout, [line]), header.cells, header.line, all_quoted(line, delimiter)
    )
    if delimiter == "\t":
        width, _ = usual_width([Record(0, split_tsv_line(text)) for text in below])
        if parted := _parted_at_spaces(sniffed.names, keys, width):
            notes.append(
                f"{path.name}, line {header.line}: the header has spaces where a tab belongs; "
                f"read its columns as {', '.join(map(quoted, parted))}."
            )
            return sniffed._replace(names=parted)
    if _has_row_names(sniffed, below, layout):
        notes.append(f"{path.name}: the header is one name short, so took the first field as R's row names.")
        return sniffed._replace(names=["", *sniffed.names])
    return sniffed


def _uncommented(line: str, keys: set[str], layout: Layout) -> str:
    """A header without its comment mark, if that hides an expected name or would be a column."""
    if not line.startswith(COMMENT):
        return line
    rest = line.removeprefix(COMMENT)
    for delimiter in [layout.delimiter] if layout.delimiter else DELIMITERS:
        names = list(map(column_key, loose_split(rest, _dialect(delimiter, layout))))
        if keys.intersection(names if delimiter == " " else names[:1]):
            return rest
    return line


def _find_header(path: Path, top: NumberedLines, keys: set[str], layout: Layout) -> tuple[str, Record]:
    splits = {
        each: [Record(number, loose_split(line, _dialect(each, layout))) for number, line in top]
        for each in _delimiters(top, layout)
    }
    plain_text = unpacked_name(path).suffix.lower() == ".txt" and not layout.delimiter
    named = {each: found for each in splits if (found := header_by_names(splits[each], keys, plain_text))}
    if named:
        delimiter = max(named, key=lambda each: named[each].rank)
        return delimiter, named[delimiter].record
    if not plain_text:
        delimiter, _ = _steadiest_delimiter(top, layout)
        if delimiter != NO_DELIMITER and (header := header_by_shape(splits[delimiter])):
            return delimiter, header
    return NO_DELIMITER, Record(top[0][0], [top[0][1]])


def _delimiters(top: NumberedLines, layout: Layout) -> Sequence[str]:
    if layout.delimiter:
        return [layout.delimiter]
    # As R's `write.table` writes by default.
    spaced = '" "' in top[0][1] and all_quoted(top[0][1], " ")
    return [" "] if spaced else DELIMITERS


def _steadiest_delimiter(top: NumberedLines, layout: Layout) -> tuple[str, int]:
    """The delimiter that gives most rows one width, and that width. A file's name is no guide."""
    lines, found = [line for _, line in top], []
    for delimiter in _delimiters(top, layout):
        sniffed = Sniffed(_dialect(delimiter, layout, lines), (), 0)
        width, share = usual_width(list(sniffed.records(lines, layout.multiline and not layout.has_header)))
        if width > 1 and (share >= 0.5 or layout.delimiter):
            # Of all delimiters, a tab is the least likely to be text.
            found.append(((width == len(layout.columns), share, delimiter == "\t", width), delimiter, width))
    return max(found, key=lambda each: each[0])[1:] if found else (NO_DELIMITER, 1)


def _parted_at_spaces(names: Sequence[str], keys: set[str], width: int) -> list[str] | None:
    """The header parted at runs of spaces, if that uncovers an expected name and fits rows of `width`."""
    parted = [
        part
        for name in names
        for part in ([name] if column_key(name) in keys else SPACES.split(name.strip()))
    ]
    # Names past the rows' width belong to columns that were cut, as the labels are from a test file.
    fits = len(parted) == width or (len(names) == width and parted[: width - 1] == list(names[:-1]))
    uncovered = (keys - set(map(column_key, names))) & set(map(column_key, parted[:width]))
    return parted[:width] if fits and uncovered else None


def _has_row_names(sniffed: Sniffed, below: Sequence[str], layout: Layout) -> bool:
    """R's `write.table` gives them no place in the header. An unquoted comma in a text must not pass."""
    wider = sniffed._replace(names=["", *sniffed.names])
    rows = [row.cells for row in wider.records(below, layout.multiline) if row.filled and not row.fault]
    fitting = [cells for cells in rows if len(cells) == len(wider.names)]
    if 2 * len(fitting) <= len(rows) or not any(cells[-1].strip() for cells in fitting):
        return False
    if len({cells[0] for cells in fitting}) < len(fitting):
        return False
    if sniffed.quoted_names:
        return below[0].startswith('"')
    # Under the name of an id, numbers may be the ids, in rows that have a field too many.
    numbered = 2 if column_key(sniffed.names[0]).endswith(ID_NAMES) else 1
    numbers = all(cell.isdecimal() for cells in fitting for cell in cells[:numbered])
    return numbers and len(fitting) > 2 and sniffed.dialect.delimiter == "\t"


def _without_header(path: Path, top: NumberedLines, layout: Layout) -> Sniffed:
    number, first = top[0]
    for delimiter in _delimiters(top, layout):
        cells = loose_split(first.removeprefix(COMMENT), _dialect(delimiter, layout))
        if repeats_names(cells, layout.columns):
            return Sniffed(_dialect(delimiter, layout, [first]), cells, number)
    if len(layout.columns) == 1:
        return Sniffed(_dialect(NO_DELIMITER, layout), layout.columns, 0)
    delimiter, width = _steadiest_delimiter(top, layout)
    return Sniffed(
        _dialect(delimiter, layout, [line for _, line in top]), given_names(path, width, layout), 0
    )
