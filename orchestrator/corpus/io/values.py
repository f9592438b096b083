"""JSON and Parquet values as cells, with an object's fields as columns such as `data.text`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

# An object with more fields than this, over all rows, is data such as counts by word, and gives no columns.
MOST_FIELDS = 200
DEEPEST = 8


class Number(str):
    """A JSON number as it was written."""

    __slots__ = ()


class ListCell(str):
    """A list, spelled as JSON. Its type tells it from a text that only looks like one."""

    __slots__ = ()


class ClassName(str):
    """What the file itself declares to be the name of one class."""

    __slots__ = ()


# Numbers stay as they were written.
DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None, strict=False)


def cell_text(value: Any) -> str:
    if isinstance(value, ClassName):
        return ClassName(cell_text(str(value)))
    if isinstance(value, str):
        # JSON can spell half of an emoji, as in a truncated tweet, and no tokenizer takes that.
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return ListCell(_as_json(value))
    if isinstance(value, bool | dict):
        return _as_json(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def list_items(cell: ListCell) -> list[str]:
    """The filled items, with those of inner lists."""
    items = []
    for item in map(cell_text, DECODER.decode(cell)):
        items += list_items(item) if isinstance(item, ListCell) else [item]
    return [item for item in items if item.strip()]


def prose(cell: str) -> str:
    """A text column's cell as a model reads it: a list has an item a line."""
    return "\n".join(list_items(cell)) if isinstance(cell, ListCell) else cell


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


def _as_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_json(str(key))}: {_as_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Number):
        return value
    if value is None or value != value:
        return "null"
    return json.dumps(value if isinstance(value, int | float) else cell_text(value), ensure_ascii=False)


def _names(prefix: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth:
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from _names(f"{prefix}.{key}", inner, depth - 1)
