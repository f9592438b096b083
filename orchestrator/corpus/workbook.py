"""Reading an xlsx workbook: which sheet, where its header is, and the rows below."""

import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from orchestrator.corpus.grid import Grid, Record, Tally, filled_rows, one_column_rows
from orchestrator.corpus.headers import (
    HEADER_WITHIN,
    ID_NAMES,
    column_key,
    given_names,
    header_by_names,
    header_by_shape,
    repeats_names,
    title_notes,
)
from orchestrator.corpus.layout import Layout
from orchestrator.corpus.sheet_cells import SheetCells, damage_named, merged_ranges, open_workbook
from orchestrator.corpus.table_limits import SAVE_AS_STREAM, check_size
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError, suggest


def read_workbook(path: Path, expected: Collection[str], layout: Layout) -> Grid:
    keys = set(map(column_key, expected))
    with damage_named(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, SAVE_AS_STREAM, sum(part.file_size for part in archive.infolist()))
        with open_workbook(path) as book:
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
        islice(dropwhile(lambda row: not row.cells, SheetCells(path, sheet).records()), HEADER_WITHIN)
    )


def _header(top: Sequence[Record], keys: set[str]) -> Record:
    if named := header_by_names(top, keys):
        return named.record
    # Rows end at their last filled cell, so most may be narrower than the header.
    usual = header_by_shape(top) or top[0]
    return next(row for row in top if row.filled >= usual.filled)


def _records(
    path: Path, title: str, names: Sequence[str], skip: int, keys: set[str], notes: list[str]
) -> Iterator[Record]:
    width, rows, beside = len(names), 0, Tally()
    with damage_named(path), open_workbook(path) as book:
        sheet = SheetCells(path, book[title])
        merged = _Merges(merged_ranges(book[title]), names, skip)
        for number, cells, _ in islice(sheet.records(), skip, None):
            rows += bool(cells)
            if len(cells) > width:
                beside.add(number)
            yield Record(number, merged.filled(number, cells[:width] + [""] * (width - len(cells))))
    for place, name in enumerate(names):
        if column_key(name) in keys and sheet.uncomputed_in[place] > max(1, rows / 2):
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
        named = [place for place, name in enumerate(names) if name.strip()]
        self._starting = defaultdict(list)
        for each in ranges:
            places = [place for place in named if each.min_col <= place + 1 <= each.max_col]
            # One across the whole table is a heading or a footnote, and no label.
            if each.min_row > skip and 0 < len(places) < len(named):
                self._starting[each.min_row].append((each.min_col - 1, places, each.max_row))
        # For each column, the latest merged value and the last row that it spans.
        self._values: dict[int, tuple[str, int]] = {}
        self.rows = Tally()

    def filled(self, number: int, cells: list[str]) -> list[str]:
        """To be given the rows in order. One with nothing of its own is the lower part of a tall row."""
        for first, places, last in self._starting.pop(number, ()):
            self._values |= dict.fromkeys(places, (cells[first], last))
        filled = list(cells)
        for place, (value, last) in self._values.items():
            if number <= last and any(cells):
                filled[place] = value
        if filled != cells:
            self.rows.add(number)
        return filled
