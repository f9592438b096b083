"""The fields of a row's objects as columns, under names such as `data.text`."""

from collections.abc import Iterator, Mapping
from typing import Any

# An object with more fields than this, over all rows, is data such as counts by word, and gives no columns.
MOST_FIELDS = 200
DEEPEST = 8


class InnerNames:
    """Collects the dotted names of the rows that it is shown."""

    def __init__(self) -> None:
        self._by_column: dict[str, dict[str, None]] = {}

    def add(self, row: Mapping[str, Any]) -> None:
        for column, value in row.items():
            if (
                isinstance(value, dict)
                and len(names := self._by_column.setdefault(column, {})) <= MOST_FIELDS
            ):
                names.update(dict.fromkeys(_names(column, value, DEEPEST)))

    def __iter__(self) -> Iterator[str]:
        return (name for names in self._by_column.values() if len(names) <= MOST_FIELDS for name in names)


def field(row: Any, name: str) -> Any:
    """None if the row lacks it. A key may hold dots itself."""
    if not isinstance(row, dict):
        return None
    if name in row or "." not in name:
        return row.get(name)
    inner = (field(row[key], name[len(key) + 1 :]) for key in row if name.startswith(f"{key}."))
    return next((value for value in inner if value is not None), None)


def _names(prefix: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from _names(f"{prefix}.{key}", inner, depth - 1)
