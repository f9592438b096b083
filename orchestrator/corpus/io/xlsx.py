"""Reading an xlsx workbook: which sheet, where its header is, and each cell as the text that was typed."""

import re
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, time
from decimal import Decimal
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from orchestrator.corpus.io.grid import Grid, Layout, Occurrences, Record, filled_rows, one_column_rows
from orchestrator.corpus.io.headers import (
    HEADER_WITHIN,
    ID_NAMES,
    column_key,
    given_names,
    header_by_names,
    header_by_shape,
    repeats_names,
    title_notes,
)
from orchestrator.corpus.io.limits import SAVE_AS_STREAM, check_size
from orchestrator.errors import UserError, counted, first_few, quoted, suggest

# A spreadsheet rounds a number to this many digits.
DIGITS = 15
# How xlsx spells a control character, such as a carriage return.
_ESCAPED = re.compile("_x(00[01][0-9A-Fa-f])_")
# openpyxl lets through whatever its zip and XML libraries raise.
_DAMAGE = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    LookupError,
    ValueError,
    TypeError,
    expat.ExpatError,
)


def read_workbook(path: Path, expected: Collection[str], layout: Layout) -> Grid:
    keys = set(map(column_key, expected))
    with _damage_named(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, SAVE_AS_STREAM, sum(part.file_size for part in archive.infolist()))
        with _open_workbook(path) as book:
            title, top, notes = _choose_sheet(path, book.worksheets, keys, layout)
    if layout.has_header or repeats_names(top[0].cells, layout.columns):
        header = _header(top, keys) if layout.has_header else top[0]
        names, skip = header.cells, header.line
        titles = [" ".join(row.cells).strip() for row in top if row.line < skip and row.filled]
        notes += title_notes(path, titles, skip, "row")
    else:
        names, skip = given_names(path, max(len(row.cells) for row in top), layout), 0
    records = _records(path, title, names, skip, keys, notes)
    rows = one_column_rows(records) if len(names) == 1 else filled_rows(path, records, notes)
    return Grid(names, rows, notes, "row")


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UserError(
            f"Cannot read {path} as xlsx ({error}). Save it again with no password, or as CSV (UTF-8)."
        ) from None


def _open_workbook(path: Path, results: bool = False) -> closing[Any]:
    """It holds either the formulas or their saved `results`."""
    # Its warnings are about styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        return closing(openpyxl.load_workbook(path, read_only=True, data_only=results, keep_links=False))


def _choose_sheet(
    path: Path, sheets: Sequence[Any], keys: set[str], layout: Layout
) -> tuple[str, list[Record], list[str]]:
    """The sheet's title, its first rows, and a note if there are others."""
    if layout.sheet is not None:
        sheets = [_named_sheet(path, sheets, layout.sheet)]
    tops = {sheet.title: top for sheet in sheets if (top := _top(path, sheet))}
    if not tops:
        raise UserError(
            f"{path} is empty." if layout.sheet is None else f"{path}: {layout.sheet!r} is empty."
        )
    visible = [sheet.title for sheet in sheets if sheet.title in tops and sheet.sheet_state == "visible"]
    matches = {
        title: (keys - set(ID_NAMES)) & set(map(column_key, _header(tops[title], keys).cells))
        for title in visible or tops
    }
    # It must have every wanted column that another sheet has, and more.
    title = max(matches, key=lambda each: len(matches[each]))
    if not all(found < matches[title] for other, found in matches.items() if other != title):
        raise UserError(
            f"{path} has several sheets: {first_few(map(quoted, matches), 20)}. Choose one with --sheet."
        )
    others = first_few(quoted(other) for other in tops if other != title)
    note = f"{path.name}: read the sheet {quoted(title)}, not {others}. Choose another with --sheet."
    return title, tops[title], [note] if others else []


def _named_sheet(path: Path, sheets: Sequence[Any], name: str) -> Any:
    by_title = {sheet.title: sheet for sheet in sheets}
    for title in sorted(by_title, key=lambda title: title != name):
        if column_key(title) == column_key(name):
            return by_title[title]
    raise UserError(f"{path} has no sheet {name!r}. {suggest(name, by_title)}")


def _top(path: Path, sheet: Any) -> list[Record]:
    return list(
        islice(dropwhile(lambda row: not row.cells, _SheetCells(path, sheet).records()), HEADER_WITHIN)
    )


class _SheetCells:
    def __init__(self, path: Path, sheet: Any) -> None:
        self._path, self._sheet = path, sheet
        self._rounded, self._errors, self._uncomputed = Occurrences(), Occurrences(), Occurrences()
        # For each column, from 0, the number of formulas that have no saved result.
        self.uncomputed_in = Counter[int]()

    def records(self) -> Iterator[Record]:
        """Every row, up to its last filled cell."""
        # A second reading of the file, which begins only if there is a formula.
        results, results_read = self._results(), 0
        for number, row in enumerate(_rows(self._sheet), 1):
            saved = row
            if any(cell.data_type == "f" for cell in row):
                saved, results_read = next(islice(results, number - results_read - 1, None)), number
            cells = [self._text(cell, result) for cell, result in zip(row, saved, strict=True)]
            while cells and not cells[-1].strip():
                cells.pop()
            yield Record(number, cells)

    def notes(self) -> list[str]:
        remarks = (
            (self._uncomputed, "formula", "with no saved result, read as written"),
            (self._errors, "cell", "with an error such as #N/A, read as written"),
            (
                self._rounded,
                "number",
                f"of over {DIGITS} digits, which a spreadsheet rounds unless stored as text",
            ),
        )
        return [
            f"{self._path.name}: {counted(cells.count, noun)} {remark} ({cells})."
            for cells, noun, remark in remarks
            if cells.count
        ]

    def _results(self) -> Iterator[Any]:
        with _open_workbook(self._path, results=True) as book:
            yield from _rows(book[self._sheet.title])

    def _text(self, cell: Any, result: Any) -> str:
        value = result.value
        # The type "str" with no value is a formula that gave the empty text.
        if cell.data_type == "f" and value is None and result.data_type != "str":
            # Most often a text that starts with "=", which pandas stores as a formula.
            self._uncomputed.add(cell.coordinate)
            self.uncomputed_in[cell.column - 1] += 1
            return str(getattr(cell.value, "text", cell.value))
        if result.data_type == "e":
            self._errors.add(cell.coordinate)
        if isinstance(value, float) and 10**DIGITS <= abs(value) < float("inf"):
            self._rounded.add(cell.coordinate)
            return f"{Decimal(repr(value)):.0f}"
        return "" if value is None else _as_typed(value, cell)


def _rows(sheet: Any) -> Iterator[Any]:
    # Some programs store a wrong size, and openpyxl would stop reading there.
    sheet.reset_dimensions()
    return iter(sheet.iter_rows())


def _as_typed(value: Any, cell: Any) -> str:
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if isinstance(value, int | float):
        digits = f"{value:.{DIGITS}g}" if isinstance(value, float) else str(value)
        # The format 000 shows 7 as 007.
        padded = digits.isdecimal() and not cell.number_format.strip("0")
        return digits.zfill(len(cell.number_format)) if padded else digits
    return str(value)


def _header(top: Sequence[Record], keys: set[str]) -> Record:
    if named := header_by_names(top, keys):
        return named.record
    # Rows end at their last filled cell, so most may be narrower than the header.
    usual = header_by_shape(top) or top[0]
    return next(row for row in top if row.filled >= usual.filled)


def _records(
    path: Path, title: str, names: Sequence[str], skip: int, keys: set[str], notes: list[str]
) -> Iterator[Record]:
    width, rows, beside = len(names), 0, Occurrences()
    with _damage_named(path), _open_workbook(path) as book:
        sheet = _SheetCells(path, book[title])
        merged = _Merges(_merged_ranges(book[title]), names, skip)
        for number, cells, _ in islice(sheet.records(), skip, None):
            rows += bool(cells)
            if len(cells) > width:
                beside.add(number)
            yield Record(number, merged.filled(number, cells[:width] + [""] * (width - len(cells))))
    for index, name in enumerate(names):
        if column_key(name) in keys and sheet.uncomputed_in[index] > max(1, rows / 2):
            raise UserError(
                f"{path}: the column {quoted(name)} holds formulas whose results were never saved. "
                "Open the file in a spreadsheet program and save it."
            )
    notes += sheet.notes()
    if merged.rows.count:
        notes.append(
            f"{path.name}: a merged cell's value was also read in {counted(merged.rows.count, 'row')} "
            f"that it spans ({merged.rows})."
        )
    if beside.count:
        notes.append(
            f"{path.name}: cells to the right of the table were not read, in {counted(beside.count, 'row')} "
            f"({beside}). Give their column a name to read them."
        )


class _Merges:
    """Gives each cell of a merged range the value that the sheet stores in its first."""

    def __init__(self, ranges: Sequence[Any], names: Sequence[str], skip: int) -> None:
        named = [index for index, name in enumerate(names) if name.strip()]
        self._starting = defaultdict(list)
        for each in ranges:
            indices = [index for index in named if each.min_col <= index + 1 <= each.max_col]
            # One across the whole table is a heading or a footnote, and no label.
            if each.min_row > skip and 0 < len(indices) < len(named):
                self._starting[each.min_row].append((each.min_col - 1, indices, each.max_row))
        # For each column, the latest merged value and the last row that it spans.
        self._values: dict[int, tuple[str, int]] = {}
        self.rows = Occurrences()

    def filled(self, number: int, cells: list[str]) -> list[str]:
        """To be given the rows in order. One with nothing of its own is the lower part of a tall row."""
        for first, indices, last in self._starting.pop(number, ()):
            self._values |= dict.fromkeys(indices, (cells[first], last))
        filled = list(cells)
        for index, (value, last) in self._values.items():
            if number <= last and any(cells):
                filled[index] = value
        if filled != cells:
            self.rows.add(number)
        return filled


def _merged_ranges(sheet: Any) -> list[CellRange]:
    """A read-only sheet does not offer them, since they are stored after its rows."""
    ranges = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            ranges.append(CellRange(attributes["ref"]))

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with sheet._get_source() as source:
        parser.ParseFile(source)
    return ranges
