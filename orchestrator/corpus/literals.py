"""The value that a cell spells, as JSON, Python, NumPy, R and PostgreSQL print lists and objects.

`ast.literal_eval` knows none of the last three, and reads NumPy's `['a' 'b']` as the one name `ab`.
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from orchestrator.corpus.typed_cells import DECODER

_CALL = r"(?:c|list|character|integer|numeric|set|frozenset|array|np\.\w+)\("
_OPENING = re.compile(rf"{_CALL}|[\[({{]")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# A name without quotes may hold round brackets, as in `[Other (misc), Billing]`.
_BARE = r"""[^\s,:\[\](){}'"](?:[^,\[\](){}]|\([^,\[\](){}]*\))*"""
_TOKEN = re.compile(rf"dtype=[^)]*|{_OPENING.pattern}|u?{_QUOTED}|{_BARE}|\S", re.DOTALL)
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_CONSTANTS = {"true": True, "false": False} | dict.fromkeys(("none", "null", "nan", "na", "<na>"))
_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)L?")


def opens(cell: str) -> bool:
    return _OPENING.match(cell) is not None


def literal(cell: str) -> list[Any] | dict[str, Any] | None:
    """None unless the whole cell is one list or object. Numbers stay as they were written."""
    if not opens(cell):
        return None
    with suppress(ValueError, RecursionError):
        return DECODER.decode(cell)  # type: ignore[no-any-return]
    if re.fullmatch(r"(character|integer|numeric)\(0\)", cell):
        return []
    tokens = _TOKEN.findall(cell)[::-1]
    with suppress(ValueError, IndexError, RecursionError):
        value = _container(tokens)
        return None if tokens else value
    return None


def _container(tokens: list[str]) -> list[Any] | dict[str, Any]:
    """Takes its tokens from the end of the list."""
    opening = tokens.pop()
    items: list[Any] = []
    keyed: dict[str, Any] = {}
    while (token := tokens[-1]) != _CLOSING[opening[-1]]:
        if token == "," or token.startswith("dtype="):
            tokens.pop()
        elif token == ":":
            tokens.pop()
            key = str(items.pop())
            [keyed[key]] = _values(tokens)
        else:
            items += _values(tokens)
    tokens.pop()
    if keyed and items:
        raise ValueError(opening)
    wraps = opening in ("array(", "frozenset(") and len(items) == 1 and isinstance(items[0], list)
    return keyed or (items[0] if wraps else items)


def _values(tokens: list[str]) -> list[Any]:
    if _OPENING.fullmatch(tokens[-1]):
        scalar = tokens[-1].startswith("np.")
        value = _container(tokens)
        return list(value) if scalar else [value]
    token = tokens.pop().strip()
    if re.fullmatch(f"u?{_QUOTED}", token, re.DOTALL):
        return [_unquoted(token.removeprefix("u"))]
    # NumPy prints dots in place of the middle of a long array.
    if token in ("]", ")", "}", "'", '"') or "..." in token.split() or re.search(r"""[:=]\s*['"\d]""", token):
        raise ValueError(token)
    words = token.split()
    if all(word.casefold() in _CONSTANTS or _NUMBER.fullmatch(word) for word in words):
        return [_CONSTANTS.get(word.casefold(), word.rstrip("L.")) for word in words]
    return [token]


def _unquoted(token: str) -> str:
    if "\\" not in token:
        return token[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            text = str(ast.literal_eval(token.replace("\\/", "/")))
    except (SyntaxError, ValueError):
        return token[1:-1]
    # JSON spells an emoji as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
