"""Reading a Parquet file a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.corpus.io.grid import Grid, Record
from orchestrator.corpus.io.limits import TRAIN_ON_LESS, check_size
from orchestrator.corpus.io.values import ClassName, InnerNames, cell_text, field
from orchestrator.errors import UserError, first_few

ROWS_PER_READ = 1024
# Few, since a small file may repeat one very long text on every row.
ROWS_PER_MEASURE = 64
# With no buffer Arrow reads a row group whole, and pandas puts a million rows in one.
BUFFER_BYTES = 2**16


def read_parquet(path: Path, whole: bool) -> Grid:
    """`whole` tells that the rows will be held in memory, so that their size is checked first."""
    with _opened(path) as file:
        stored, schema = file.metadata, file.schema_arrow
        if whole:
            size = sum(stored.row_group(group).total_byte_size for group in range(stored.num_row_groups))
            check_size(path, TRAIN_ON_LESS, size, stored.num_rows, stored.num_rows * len(schema))
            _check_decoded_size(path, file)
        index = (schema.pandas_metadata or {}).get("index_columns", [])
    # pandas stores an index of evenly spaced numbers as its bounds, and any other as a column.
    counters = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in index
        if isinstance(level, dict) and level["name"] is not None
    }
    counters = {name: numbers for name, numbers in counters.items() if len(numbers) == stored.num_rows}
    indices = [
        position for position, name in enumerate(schema.names) if not name.startswith("__index_level_")
    ]
    inner = InnerNames()
    inner.add({each.name: _outline(each.type) for each in schema})
    dotted = [name for name in inner if name not in schema.names]
    features = {name: each for name, each in _features(schema).items() if '"ClassLabel"' in json.dumps(each)}
    header = [*counters, *(schema.names[position] for position in indices), *dotted]
    note = (
        f"{path.name}: read the numbers of {first_few(features)} as the file names them, and -1 as no label."
    )
    rows = _records(path, list(counters.values()), indices, dotted, features)
    return Grid(header, rows, [note] if features else [], "row", len(dotted))


def _check_decoded_size(path: Path, file: pq.ParquetFile) -> None:
    """The footer counts a value once, however many rows repeat it."""
    size = 0
    for batch in file.iter_batches(ROWS_PER_MEASURE, use_threads=False):
        for column in batch.columns:
            size += (column.dictionary_decode() if pa.types.is_dictionary(column.type) else column).nbytes
        check_size(path, TRAIN_ON_LESS, size)


def _outline(kind: pa.DataType) -> dict[str, Any] | None:
    return {each.name: _outline(each.type) for each in kind} if pa.types.is_struct(kind) else None


def _features(schema: pa.Schema) -> dict[str, Any]:
    """What Hugging Face's `datasets` stores about each column."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _named(value: Any, feature: Any) -> Any:
    """With each ClassLabel's number replaced by its name."""
    if isinstance(feature, list) and feature:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        items = [_named(item, feature.get("feature", feature)) for item in value]
        return None if value == [-1] and items == [None] else items
    if isinstance(value, dict):
        # A Sequence of objects is stored as an object of lists.
        inner = feature.get("feature", feature) if "_type" in feature else feature
        return {key: _named(item, inner.get(key)) for key, item in value.items()}
    if feature.get("_type") != "ClassLabel" or not isinstance(value, int):
        return value
    names = feature.get("names") or ()
    return None if value < 0 else ClassName(names[value]) if value < len(names) else value


def _records(
    path: Path, counters: list[range], indices: list[int], dotted: list[str], features: dict[str, Any]
) -> Iterator[Record]:
    done = 0
    with _opened(path) as file:
        names = [file.schema_arrow.names[position] for position in indices]
        for batch in file.iter_batches(ROWS_PER_READ, use_threads=False):
            columns = [batch.column(position).to_pylist(maps_as_pydicts="lossy") for position in indices]
            for index, name in enumerate(names):
                if name in features:
                    columns[index] = [_named(value, features[name]) for value in columns[index]]
            if dotted:
                rows = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
                columns += [[field(row, name) for row in rows] for name in dotted]
            ids = [numbers[done : done + len(batch)] for numbers in counters]
            for number, values in enumerate(zip(*ids, *columns, strict=True), done + 1):
                yield Record(number, list(map(cell_text, values)))
            done += len(batch)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from None
