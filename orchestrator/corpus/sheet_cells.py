"""The cells of one xlsx sheet, as the text that a person typed."""

import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from orchestrator.corpus.grid import Record, Tally
from orchestrator.corpus.wording import counted
from orchestrator.errors import UserError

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


@contextmanager
def damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UserError(
            f"Cannot read {path} as xlsx ({error}). Save it again with no password, or as CSV (UTF-8)."
        ) from None


def open_workbook(path: Path, results: bool = False) -> closing[Any]:
    """It holds either the formulas or their saved `results`."""
    # Its warnings are about styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        return closing(openpyxl.load_workbook(path, read_only=True, data_only=results, keep_links=False))


class SheetCells:
    def __init__(self, path: Path, sheet: Any) -> None:
        self._path, self._sheet = path, sheet
        self._rounded, self._errors, self._uncomputed = Tally(), Tally(), Tally()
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
        with open_workbook(self._path, results=True) as book:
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


def merged_ranges(sheet: Any) -> list[CellRange]:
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
