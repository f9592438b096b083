"""Writing predictions as CSV or xlsx, so that a spreadsheet finds no formula in them."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from orchestrator.errors import UserError

# A signed number, such as the label -1, is no formula and stays as it is.
# Some programs trim a cell first, and some take the full-width signs for the plain ones.
FORMULA = r"(?![-+](?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\Z)(?:[\t\r]|\s*[=+\-@＝＋－＠])"
# Without brackets, `|` or `!`, an id calls no function and no program, and a join needs it unchanged.
FORMULA_IN_ID = r"(?![\w@.+-]+\Z)" + FORMULA
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# xlsx spells what XML cannot hold as _xHHHH_, and so too the start of a text that looks like that.
NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """The first column holds ids. Returns how many cells got an apostrophe to keep them text."""
    changed = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            if number == 0:
                header, changed = _as_text(pd.Series(frame.columns, dtype="str"), FORMULA)
                _append(header.to_frame().T, file)
            safe = frame.copy()
            for name in frame.select_dtypes("str"):
                safe[name], more = _as_text(
                    frame[name], FORMULA_IN_ID if name == frame.columns[0] else FORMULA
                )
                changed += more
            _append(safe, file)
    return changed


def _append(frame: pd.DataFrame, file: TextIO) -> None:
    # With any other line end, a lone carriage return in a cell is left unquoted and splits its row.
    frame.to_csv(file, index=False, header=False, lineterminator="\r\n")


def _as_text(cells: pd.Series, formula: str) -> tuple[pd.Series, int]:
    # Python's own expressions: Arrow's have no look-ahead.
    formulas = cells.astype(object).str.match(formula, na=False).astype(bool)
    return cells.mask(formulas, "'" + cells), int(formulas.sum())


def check_sheet(path: Path, header: Sequence[str], count: int, copied: Iterable[Sequence[str]]) -> None:
    """Before the long work. `copied` has each row's first cells, which are those from the input."""
    remedy = f"Give -o {path.with_suffix('.csv')}, or a .parquet or .jsonl file"
    for found, most, what in ((count, SHEET_ROWS - 1, "rows"), (len(header), SHEET_COLUMNS, "columns")):
        if found > most:
            raise UserError(f"The output has {found:,} {what}, and a worksheet holds {most:,}. {remedy}.")
    for number, cells in enumerate(copied, 1):
        for name, cell in zip(header, cells, strict=False):
            # Excel counts an emoji as two, and openpyxl cuts a longer cell in silence.
            if len(_escaped(cell).encode("utf-16-le")) > 2 * CELL_CHARACTERS:
                raise UserError(
                    f"In row {number:,}, {name!r} is longer than the {CELL_CHARACTERS:,} characters that a "
                    f"worksheet's cell holds. {remedy}, or do not keep that column."
                )


def write_xlsx(frames: Iterable[pd.DataFrame], path: Path) -> None:
    # Imported here because it is slow to import, and most outputs are CSV.
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _escaped(value))
        # Left alone, `=1` would be a formula and `#N/A` an error.
        text.data_type = "s"
        return text if value else None

    try:
        for number, frame in enumerate(frames):
            if number == 0:
                # openpyxl keeps the rows in a temporary file, which a kill must not leave out of our reach.
                with _temporary_files_in(path.parent):
                    sheet.append(list(map(cell, frame.columns)))
            for row in plain_rows(frame):
                sheet.append(list(map(cell, row)))
    finally:
        sheet.close()
    book.save(path)


def plain_rows(frame: pd.DataFrame) -> list[list[Any]]:
    """Of Python's own values, with None for what is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def _escaped(text: str) -> str:
    return NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual
