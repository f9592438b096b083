"""Writing predictions as a CSV file in which a spreadsheet finds no formula."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pandas as pd

from orchestrator.errors import UserError
from orchestrator.files import atomic

# A signed number, such as the label -1, is no formula and stays as it is.
# Some programs trim a cell first, and some take the full-width signs for the plain ones.
FORMULA = r"(?![-+](?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\Z)(?:[\t\r]|\s*[=+\-@＝＋－＠])"


def check_output(path: Path, source: Path) -> None:
    """Before the long work."""
    try:
        # The output is renamed into place, which would replace a link such as /dev/stdout, or a device.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise UserError(f"{path} is a folder, a link or a device. Give -o the name of a plain file.")
        if path.exists() and source.exists() and path.samefile(source):
            raise UserError(f"{path} is the input file. Give -o another name.")
        if path.suffix.lower() in (".tsv", ".xlsx", ".json", ".jsonl", ".parquet"):
            raise UserError(f"Predictions are written as CSV. Give -o {path.with_suffix('.csv')}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Writes parts of one table as they come. Returns how many cells got an apostrophe to keep them text."""
    changed = 0
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            if number == 0:
                header, changed = _as_text(pd.Series(frame.columns, dtype="str"))
                _append(header.to_frame().T, file)
            safe = frame.copy()
            for name in frame.select_dtypes("str"):
                safe[name], more = _as_text(frame[name])
                changed += more
            _append(safe, file)
    return changed


def _append(frame: pd.DataFrame, file: TextIO) -> None:
    # With any other line end, a lone carriage return in a cell is left unquoted and splits its row.
    frame.to_csv(file, index=False, header=False, lineterminator="\r\n")


def _as_text(cells: pd.Series) -> tuple[pd.Series, int]:
    # Python's own expressions: Arrow's have no look-ahead.
    formulas = cells.astype(object).str.match(FORMULA, na=False).astype(bool)
    return cells.mask(formulas, "'" + cells), int(formulas.sum())
