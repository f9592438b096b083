"""The value that a cell spells, as JSON, Python, NumPy, R and PostgreSQL print lists and objects.

`ast.literal_eval` knows none of the last three, and reads NumPy's `['a' 'b']` as the one name `ab`.
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from orchestrator.corpus.typed_cells import DECODER

# The second kind wraps a list or an object, as `array([...])` and `Counter({...})` do.
_CALL = r"(?:c|list|character|integer|numeric|set|frozenset|np\.\w+)\(|[A-Za-z_][\w.]*\((?=[\[{])"
_OPENING = re.compile(rf"{_CALL}|[\[({{]")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# A name without quotes may hold round brackets, as in `[Other (misc), Billing]`.
_BARE = r"""[^\s,:\[\](){}'"](?:[^,\[\](){}]|\([^,\[\](){}]*\))*"""
_TOKEN = re.compile(rf"dtype=[^)]*|{_OPENING.pattern}|[ub]?{_QUOTED}|{_BARE}|\S", re.DOTALL)
_ENCODED_TWICE = re.compile(rf"(?=.[\[{{].*[]}}].$){_QUOTED}", re.DOTALL)
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_CONSTANTS = {"true": True, "false": False} | dict.fromkeys(("none", "null", "nan", "na", "<na>"))
_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)L?")


def opens(cell: str) -> bool:
    return bool(_OPENING.match(cell) or _ENCODED_TWICE.fullmatch(cell))


def quoted_names(cell: str) -> list[str]:
    """Those of `'a', 'b'`. Empty if the cell holds anything else."""
    names = re.findall(_QUOTED, cell)
    return [] if re.sub(_QUOTED, "", cell).strip(" ,;|") else list(map(_unquoted, names))


def literal(cell: str) -> list[Any] | dict[str, Any] | None:
    """None unless the whole cell is one list or object. Numbers stay as they were written."""
    if not opens(cell):
        return None
    if _ENCODED_TWICE.fullmatch(cell):
        return literal(_unquoted(cell))
    with suppress(ValueError, RecursionError):
        return DECODER.decode(cell)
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
    wraps = len(opening) > 1 and len(items) == 1 and isinstance(items[0], list | dict)
    return keyed or (items[0] if wraps else items)


def _values(tokens: list[str]) -> list[Any]:
    if tokens[-1][-1] in _CLOSING:
        scalar = tokens[-1].startswith("np.") and tokens[-1] != "np.array("
        value = _container(tokens)
        return list(value) if scalar else [value]
    token = tokens.pop().strip()
    if re.fullmatch(f"[ub]?{_QUOTED}", token, re.DOTALL):
        return [_unquoted(token.lstrip("ub"))]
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
