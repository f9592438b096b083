"""The file that `predict` writes, in the format that its name asks for, and how an earlier one is known."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import pandas as pd

from orchestrator.corpus.formats import PARQUET, UNSUPPORTED, open_grid
from orchestrator.corpus.layout import PLAIN, Layout
from orchestrator.errors import UserError
from orchestrator.serving.spreadsheet import plain_rows, write_csv, write_xlsx

JSON_LINES, XLSX = (".jsonl", ".ndjson"), ".xlsx"
ROWS_TO_JUDGE = 100
SHARE = re.compile(r"(0(\.\d+)?|1(\.0)?)?")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() in (".tsv", ".json", ".xlsm", *UNSUPPORTED):
        raise UserError(
            f"Predictions are written as .csv, .xlsx, .jsonl or .parquet. Give -o {path.with_suffix('.csv')}."
        )


def write_predictions(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Writes parts of one table as they come. Returns how many cells got an apostrophe to keep them text."""
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        _write_parquet(frames, path)
    elif suffix in JSON_LINES:
        _write_json_lines(frames, path)
    elif suffix == XLSX:
        write_xlsx(frames, path)
    else:
        return write_csv(frames, path)
    return 0


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ExitStack() as opened:
        writer = None
        for frame in frames:
            table = pa.Table.from_pandas(frame, writer and writer.schema, preserve_index=False)
            writer = writer or opened.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _write_json_lines(frames: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for frame in frames:
            names = frame.columns.tolist()
            for row in plain_rows(frame):
                file.write(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n")


def holds_predictions(path: Path) -> bool:
    """Whether a file ends in label columns and then their vote shares, as any model's output does."""
    is_csv = path.suffix.lower() not in (*PARQUET, *JSON_LINES, XLSX)
    try:
        grid = open_grid(path, ["id"], Layout(multiline=True, delimiter=",") if is_csv else PLAIN)
        header = [name.removeprefix("'") for name in grid.header]
        if not (shares := _share_columns(header)):
            return False
        rows = [row.cells for row in islice(grid.rows, ROWS_TO_JUDGE)]
    except UserError:
        return False
    flags = [header.index(label) for name, label in shares.items() if name == f"{label}_share"]
    # A workbook that has been given more sheets is noted, and is no longer ours alone.
    return not any("--sheet" in note for note in grid.notes) and all(
        all(map(SHARE.fullmatch, cells[-len(shares) :])) and all(cells[at] in ("0", "1", "") for at in flags)
        for cells in rows
    )


def _share_columns(header: Sequence[str]) -> dict[str, str]:
    """From each to its label column. Empty unless they end the header, after an id and just those columns."""
    names, shares = set(header), {}
    for name in reversed(header):
        starts = (name[: found.start()] for found in re.finditer(r"_share(?=_|\Z)", name))
        if (label := next((start for start in starts if start in names), None)) is None:
            break
        shares[name] = label
    labels = list(dict.fromkeys(reversed(shares.values())))
    first = len(header) - len(shares) - len(labels)
    return shares if first > 0 and list(header[first : first + len(labels)]) == labels else {}
