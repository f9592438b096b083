"""Reading a Parquet file a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.corpus.grid import Grid, Record
from orchestrator.corpus.table_limits import TRAIN_ON_LESS, check_size
from orchestrator.corpus.typed_cells import cell_text
from orchestrator.errors import UserError

ROWS_PER_READ = 1024
# With no buffer Arrow reads a row group whole, and pandas puts a million rows in one.
BUFFER_BYTES = 2**16


def read_parquet(path: Path, whole: bool) -> Grid:
    """`whole` tells that the rows will be held in memory, so that their size is checked first."""
    with _opened(path) as file:
        stored, schema = file.metadata, file.schema_arrow
        if whole:
            size = sum(stored.row_group(group).total_byte_size for group in range(stored.num_row_groups))
            check_size(path, TRAIN_ON_LESS, size, stored.num_rows, stored.num_rows * len(schema))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
    # pandas stores an index of evenly spaced numbers as its bounds, and any other as a column.
    counters = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in index
        if isinstance(level, dict) and level["name"] is not None
    }
    counters = {name: numbers for name, numbers in counters.items() if len(numbers) == stored.num_rows}
    places = [place for place, name in enumerate(schema.names) if not name.startswith("__index_level_")]
    header = [*counters, *(schema.names[place] for place in places)]
    return Grid(header, _records(path, list(counters.values()), places), [], "row")


def _records(path: Path, counters: list[range], places: list[int]) -> Iterator[Record]:
    done = 0
    with _opened(path) as file:
        for batch in file.iter_batches(ROWS_PER_READ, use_threads=False):
            columns = [numbers[done : done + len(batch)] for numbers in counters]
            columns += [batch.column(place).to_pylist() for place in places]
            for number, values in enumerate(zip(*columns, strict=True), done + 1):
                yield Record(number, list(map(cell_text, values)))
            done += len(batch)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from None
