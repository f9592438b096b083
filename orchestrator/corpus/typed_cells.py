"""The text of a JSON or Parquet value."""

import json
from typing import Any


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
