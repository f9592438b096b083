"""Opening a table file of any supported format, for whole tables and streams alike."""

import stat
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.io.delimited import read_delimited
from orchestrator.corpus.io.grid import Grid, Layout, Occurrences, Record
from orchestrator.corpus.io.headers import noting_spills, without_total
from orchestrator.corpus.io.json_rows import read_json_rows
from orchestrator.corpus.io.limits import TRAIN_ON_LESS, check_file_size, within_limits
from orchestrator.corpus.io.lines import UTF_8, is_gzipped, unpacked_name
from orchestrator.errors import UserError, counted, first_few

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOK = (".xlsx", ".xlsm")
UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers")
ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
READABLE = (*DELIMITED, *JSON, *PARQUET, *WORKBOOK)
BAD_LINES_NAMED = 20
# After this many, a file in which most lines are bad is not read to its end.
BAD_LINES_TO_JUDGE = 1000


def open_grid(path: Path, expected: Collection[str], layout: Layout, whole: bool = False) -> Grid:
    """Rows with a fault come only under `skip_bad_lines`. The size limits apply to a table read `whole`."""
    check_readable(path)
    if whole:
        check_file_size(path, TRAIN_ON_LESS)
    suffix = format_suffix(path)
    # Two readers are imported here because their libraries are slow to import, and most tables are text.
    if suffix in PARQUET:
        from orchestrator.corpus.io.parquet import read_parquet

        grid = read_parquet(path, whole)
    elif suffix in WORKBOOK:
        from orchestrator.corpus.io.xlsx import read_workbook

        grid = read_workbook(path, expected, layout)
    elif suffix in JSON:
        grid = read_json_rows(path, layout.encoding or UTF_8)
    else:
        grid = read_delimited(path, expected, layout)
    if suffix not in PARQUET + JSON and len(grid.header) > 1:
        grid = replace(grid, rows=noting_spills(path, grid, without_total(path, grid)))
    rows = _minding_faults(path, grid, layout.skip_bad_lines)
    return replace(grid, rows=within_limits(path, rows) if whole else rows)


def format_suffix(path: Path) -> str:
    return unpacked_name(path).suffix.lower()


def refuse_folder(path: Path) -> None:
    if path.is_dir():
        inside = sorted(each.name for each in path.glob("[!.]*") if format_suffix(each) in READABLE)
        raise UserError(
            f"{path} is a folder. Give one table file{f' in it ({first_few(inside)})' if inside else ''}. "
            "If the rows are in several files, or each text is a file, join them into one table first."
        )


def check_readable(path: Path) -> None:
    try:
        refuse_folder(path)
        # A file is read more than once, which a pipe does not allow.
        if not stat.S_ISREG(path.stat().st_mode):
            raise UserError(f"{path} is a pipe or a device. Give the name of a plain file.")
        path.open("rb").close()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    suffix = format_suffix(path)
    if suffix in UNSUPPORTED:
        raise UserError(f"Cannot read {path}. Save it as CSV (UTF-8), TSV, xlsx, JSON Lines or Parquet.")
    if suffix in ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it, and give the table file that it holds.")
    if is_gzipped(path) and suffix in PARQUET + WORKBOOK:
        raise UserError(
            f"Cannot read {path}: only text may be gzipped. Unpack it or, if the packing is the format's "
            "own, take .gz off its name."
        )


def _minding_faults(path: Path, grid: Grid, skip: bool) -> Iterator[Record]:
    bad, good, first = Occurrences(BAD_LINES_NAMED), 0, ""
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
            "Check the header, and whether the file needs --columns, --delimiter, --escapechar "
            "or --multiline."
        )
    if bad.count:
        which = first if bad.count == 1 else f"{bad}; {first}"
        grid.notes.append(f"{path.name}: skipped {counted(bad.count, f'malformed {grid.unit}')} ({which}).")
