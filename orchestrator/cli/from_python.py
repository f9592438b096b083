"""A Python call's DataFrames and options, as a command's files and flags."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from orchestrator.errors import UserError


def write_table(frame: pd.DataFrame, path: Path) -> Path:
    """JSON Lines, which holds lists and columns of mixed types. The index stands in for an id column."""
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Give a pandas DataFrame, not a {type(frame).__name__}.")
    if frame.empty or not frame.columns.is_unique:
        raise UserError("The DataFrame needs rows, and a different name for each column.")
    if "id" not in (str(column).strip().casefold() for column in frame.columns):
        frame = frame.assign(id=[str(key) for key in frame.index])
    frame.to_json(path, orient="records", lines=True, date_format="iso", default_handler=str)
    return path


def as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    for key, given in options.items():
        # `from` is a word of Python's, so its option is `from_`.
        flag = f"--{key.rstrip('_').replace('_', '-')}"
        values = (
            given.values() if isinstance(given, Mapping) else given if isinstance(given, list) else [given]
        )
        if any(isinstance(each, pd.DataFrame) for each in values):
            raise UserError(f"Here `{key}` takes the paths of files. Save the DataFrame, and give its path.")
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name, value in given.items()]
        elif key in ("members", "trials") and isinstance(given, list | tuple):
            given = ",".join(map(str, given))
        if given is True:
            yield flag
        elif given is not None and given is not False:
            many = isinstance(given, Iterable) and not isinstance(given, str)
            yield from (f"{flag}={value}" for value in (given if many else [given]))
