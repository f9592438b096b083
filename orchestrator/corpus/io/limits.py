"""How large a table may be where it is held in memory. docs/data.md states these."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.corpus.io.grid import Record
from orchestrator.corpus.io.lines import unpacked_size
from orchestrator.errors import UserError

MOST_BYTES = 1_000_000_000
MOST_ROWS = 5_000_000
MOST_CELLS = 100_000_000
# The width of an Excel sheet.
MOST_COLUMNS = 16_384

TRAIN_ON_LESS = "Train on a sample of its rows, or drop the columns that the task does not use."
SAVE_AS_STREAM = "Save it as CSV, JSON Lines or Parquet, which `predict` reads at any size."


def check_size(path: Path, remedy: str, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    for found, most, unit in (
        (size, MOST_BYTES, "bytes"),
        (rows, MOST_ROWS, "rows"),
        (cells, MOST_CELLS, "cells"),
    ):
        if found > most:
            raise UserError(f"{path} holds more than {most:,} {unit}, which is the limit. {remedy}")


def check_file_size(path: Path, remedy: str) -> None:
    check_size(path, remedy, unpacked_size(path, MOST_BYTES))


def within_limits(path: Path, records: Iterable[Record]) -> Iterator[Record]:
    """For what a file's size does not show: very short rows, or one long text that Parquet stores once."""
    size = cells = 0
    for rows, record in enumerate(records, 1):
        size += sum(map(len, record.cells))
        cells += len(record.cells)
        if size > MOST_BYTES or rows > MOST_ROWS or cells > MOST_CELLS:
            check_size(path, TRAIN_ON_LESS, size, rows, cells)
        yield record
