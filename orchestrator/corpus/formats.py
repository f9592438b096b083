"""Opening a table file of any supported format, for whole tables and streams alike."""

import stat
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.delimited import read_delimited
from orchestrator.corpus.grid import Grid, Record, Tally
from orchestrator.corpus.json_rows import read_json_rows
from orchestrator.corpus.layout import Layout
from orchestrator.corpus.table_limits import TRAIN_ON_LESS, check_size, within_limits
from orchestrator.corpus.wording import counted
from orchestrator.errors import UserError

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOK = (".xlsx", ".xlsm")
UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".gz", ".bz2", ".xz", ".zst")
BAD_LINES_NAMED = 20
# After this many, a file in which most lines are bad is not read to its end.
BAD_LINES_TO_JUDGE = 1000


def open_grid(path: Path, expected: Collection[str], layout: Layout, whole: bool = False) -> Grid:
    """Rows with a fault come only under `skip_bad_lines`. The size limits apply to a table read `whole`."""
    size = _size(path)
    if whole:
        check_size(path, TRAIN_ON_LESS, size)
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED:
        raise UserError(f"Cannot read {path}. Save it as CSV (UTF-8), TSV, xlsx, JSON Lines or Parquet.")
    # Two readers are imported here because their libraries are slow to import, and most tables are text.
    if suffix in PARQUET:
        from orchestrator.corpus.parquet import read_parquet

        grid = read_parquet(path, whole)
    elif suffix in WORKBOOK:
        from orchestrator.corpus.workbook import read_workbook

        grid = read_workbook(path, expected, layout)
    elif suffix in JSON:
        grid = read_json_rows(path)
    else:
        grid = read_delimited(path, expected, layout)
    rows = _minding_faults(path, grid, layout.skip_bad_lines)
    return replace(grid, rows=within_limits(path, rows) if whole else rows)


def _size(path: Path) -> int:
    try:
        status = path.stat()
        # A file is read more than once, which a pipe does not allow.
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path} is a folder, a pipe or a device. Give the name of a plain file.")
        path.open("rb").close()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return status.st_size


def _minding_faults(path: Path, grid: Grid, skip: bool) -> Iterator[Record]:
    bad, good, first = Tally(BAD_LINES_NAMED), 0, ""
    for row in grid.rows:
        if row.fault is None:
            good += 1
        elif skip:
            bad.add(row.line)
            first = first or f"{grid.unit} {row.line}: {row.fault.cause}"
            if bad.count > max(good, BAD_LINES_TO_JUDGE):
                break
        else:
            raise UserError(
                f"{path}, {grid.unit} {row.line}: {row.fault.cause}. {row.fault.remedy}, "
                "or go on without such lines: --skip-bad-lines (`skip_bad_lines: true` in a task file)."
            )
        yield row
    if bad.count > good:
        raise UserError(
            f"{path}: most {grid.unit}s are malformed, too many to skip. The first is {first}. "
            "Check the header and the delimiter, and whether the file needs --columns or --multiline."
        )
    if bad.count:
        which = first if bad.count == 1 else f"{bad}; {first}"
        grid.notes.append(f"{path.name}: skipped {counted(bad.count, f'malformed {grid.unit}')} ({which}).")
