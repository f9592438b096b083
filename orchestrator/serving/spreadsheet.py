"""Writing predictions as a CSV file in which a spreadsheet finds no formula."""

import tempfile
from pathlib import Path

import pandas as pd

from orchestrator.errors import UserError
from orchestrator.files import atomic

# A signed number, such as the label -1, is no formula and stays as it is.
FORMULA = r"(?![-+]\d+\.?\d*\Z)[=+\-@\t\r]"


def check_output(path: Path, source: Path) -> None:
    """Before the long work."""
    try:
        # The output is renamed into place, which would replace a link such as /dev/stdout, or a device.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise UserError(f"{path} is a folder, a link or a device. Give -o the name of a plain file.")
        if path.exists() and path.samefile(source):
            raise UserError(f"{path} is the input file. Give -o another name.")
        if path.suffix.lower() in (".tsv", ".xlsx", ".json", ".jsonl", ".parquet"):
            raise UserError(f"Predictions are written as CSV. Give -o {path.with_suffix('.csv')}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def write_csv(frame: pd.DataFrame, path: Path) -> int:
    """Returns how many cells got an apostrophe in front to keep them text."""
    header, changed = _as_text(pd.Series(frame.columns, dtype="str"))
    safe = frame.copy()
    for name in frame.select_dtypes("str"):
        safe[name], more = _as_text(frame[name])
        changed += more
    with atomic(path) as draft:
        # With any other line end, a lone carriage return in a cell is left unquoted and splits its row.
        safe.to_csv(draft, index=False, header=header.tolist(), compression=None, lineterminator="\r\n")
    return changed


def _as_text(cells: pd.Series) -> tuple[pd.Series, int]:
    # Python's own expressions: Arrow's have no look-ahead.
    formulas = cells.astype(object).str.match(FORMULA, na=False).astype(bool)
    return cells.mask(formulas, "'" + cells), int(formulas.sum())
