"""The text of a JSON or Parquet value."""

import json
from typing import Any

# Joins the items of a list.
LIST_SEPARATOR = "|"


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        # JSON can spell half of an emoji, as in a truncated tweet, and no tokenizer takes that.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return LIST_SEPARATOR.join(map(cell_text, value))
    if isinstance(value, bool | dict):
        return cell_text(json.dumps(value, ensure_ascii=False, default=str))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
