"""Reading JSON Lines, or a JSON array of objects."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.corpus.io.grid import Fault, Grid, Record
from orchestrator.corpus.io.limits import MOST_COLUMNS, SAVE_AS_STREAM, check_file_size
from orchestrator.corpus.io.lines import first_characters, stream_lines
from orchestrator.corpus.io.values import DECODER, InnerNames, cell_text, field
from orchestrator.errors import UserError

NO_OBJECT = Fault("not a JSON object", "Write each row as one object, on one line")

Items = Iterable[tuple[int, Any]]


def read_json_rows(path: Path, encoding: str) -> Grid:
    if _starts_an_array(path, encoding):
        items = list(enumerate(_array(path, encoding), 1))
        names, dotted = _names(path, items)
        return Grid(names, _records(items, names), [], "item", dotted)
    # Any line may bring a new key, so the columns take a pass of their own.
    names, dotted = _names(path, _lines(path, encoding))
    return Grid(names, _records(_lines(path, encoding), names), [], dotted=dotted)


def _starts_an_array(path: Path, encoding: str) -> bool:
    # Not by lines, since an array is often one line of any length.
    return first_characters(path, encoding).lstrip().startswith("[")


def _array(path: Path, encoding: str) -> list[Any]:
    check_file_size(path, SAVE_AS_STREAM)
    try:
        return list(DECODER.decode("\n".join(stream_lines(path, encoding))))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}, column {error.colno}). "
            "The file must be one array of objects, or have one object a line."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply. The file must be one array of objects.") from None


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(stream_lines(path, encoding), 1):
        if line.strip():
            try:
                yield number, DECODER.decode(line)
            except (json.JSONDecodeError, RecursionError):
                yield number, None


def _names(path: Path, items: Items) -> tuple[list[str], int]:
    """With how many of them are the dotted names of inner fields."""
    latest: dict[str, Any] = {}
    inner = InnerNames()
    count = 0
    for _, item in items:
        count += 1
        if isinstance(item, dict):
            latest.update(item)
            inner.add(item)
            if len(latest) > MOST_COLUMNS:
                raise UserError(f"{path} has more than {MOST_COLUMNS:,} keys. Give all rows the same keys.")
    if not count:
        raise UserError(f"{path} is empty.")
    # One object of lists or objects is a whole table in another form, such as pandas' default.
    if not latest or (count == 1 and all(isinstance(value, dict | list) for value in latest.values())):
        raise UserError(
            f"{path} has no rows that can be read. It must have one JSON object a line, or be one array "
            'of objects, as pandas writes with orient="records".'
        )
    names = list(dict.fromkeys([*latest, *inner]))
    return names, len(names) - len(latest)


def _records(items: Items, names: list[str]) -> Iterator[Record]:
    for number, item in items:
        if isinstance(item, dict):
            yield Record(number, [cell_text(field(item, name)) for name in names])
        else:
            yield Record(number, [], NO_OBJECT)
