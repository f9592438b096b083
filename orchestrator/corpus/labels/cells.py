"""The labels in one cell, and the lists and objects that JSON, Python, NumPy, R and PostgreSQL print.

`ast.literal_eval` knows none of the last three, and reads NumPy's `['a' 'b']` as the one name `ab`.
"""

import ast
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from orchestrator.corpus.io.values import DECODER, ListCell, cell_text, list_items
from orchestrator.corpus.task import TargetSpec
from orchestrator.targets import label_key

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

FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
# Each check mark, and the name of the class that is left blank beside it.
CHECK_MARKS = {"true": "false", "yes": "no", "y": "n"} | dict.fromkeys("1x✓✔☑✅", "0")
DEFAULT_SEPARATOR = "|"
# Stands for the separator of cells that are lists.
BRACKETS = "[]"
EMPTY_LIST = "[]"
# As a multi-label target's `blank`: an empty cell has none of the labels.
NO_LABELS = "none"
# The cell of a row that nobody labelled, since an empty one can mean "none of the labels".
NO_LABEL = "\0"
# Spellings that often mean "no label". They are classes until the user says otherwise.
BLANKS = ("null", "na", "n/a", "#n/a", "nan", "<na>", "\\n", "?", "-")


class SpelledList(ListCell):
    """A list of names that a text file spelled in square brackets."""

    __slots__ = ()


class FlagsCell(str):
    """A JSON object of true and false by label. It says nothing of the labels that it leaves out."""

    __slots__ = ()

    @property
    def flags(self) -> dict[str, bool]:
        return dict(json.loads(self))


class NumberedFromOne(TargetSpec):
    """A target whose `label_names` turned out to name the numbers from 1."""


def names_in(cell: str, spec: TargetSpec) -> list[str] | None:
    """The labels in a cell as they are spelled there, or None if it is missing."""
    if is_missing(cell, spec):
        return None
    if isinstance(cell, ListCell | FlagsCell):
        names = split_cell(cell, BRACKETS)
        if isinstance(cell, FlagsCell) and not (names or spec.multilabel):
            names = [denial for name in cell.flags if (denial := f"not {name}") in spec.labels]
        if len(names) == 1 and is_missing(names[0], spec):
            return None
        if not spec.multilabel and len(names) != 1:
            return [cell] if names else None
    elif spec.multilabel:
        names = split_cell(cell, spec.separator or DEFAULT_SEPARATOR)
        # Where "none of them" is written [], an empty cell says nothing.
        if spec.separator == BRACKETS and not cell.strip():
            return None
        if not cell.strip() and spec.blank not in (None, NO_LABELS):
            return [str(spec.blank)]
    elif cell.strip():
        names = [cell]
    else:
        return [spec.blank] if spec.blank else None
    return [_named(name, spec) for name in names] if spec.label_names else names


def split_cell(cell: str, separator: str) -> list[str]:
    if isinstance(cell, FlagsCell):
        parts = [name for name, holds in cell.flags.items() if holds]
    elif isinstance(cell, ListCell):
        parts = list_items(cell)
    elif separator != BRACKETS:
        parts = cell.split(separator)
    else:
        items = literal(cell.strip()) if cell.lstrip().startswith("[") else None
        parts = [cell] if items is None else list(map(cell_text, items))
    return [part.strip() for part in parts if part.strip()]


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


def is_missing(cell: str, spec: TargetSpec) -> bool:
    return cell == NO_LABEL or cell.strip() in spec.missing


def flag_in(cell: str, spec: TargetSpec) -> int | None:
    """The 0 or 1 that is written in a cell of a column per label, if either is."""
    key = label_key(cell)
    return 1 if spec.blank and key in CHECK_MARKS else FLAGS.get(key)


def check_marks_in(cells: Iterable[str], missing: Iterable[str]) -> set[str]:
    """The keys of the check marks, if the cells are check marks and blanks and nothing else."""
    keys = {label_key(cell) for cell in set(map(str.strip, cells)).difference(missing)}
    return keys - {""} if "" in keys and keys <= {"", *CHECK_MARKS} else set()


def has_lists(cells: Iterable[str]) -> bool:
    return any(isinstance(cell, ListCell | FlagsCell) for cell in cells)


def filled_cells(column: Iterable[str], spec: TargetSpec) -> Counter[str]:
    """The rows of each cell that is neither empty nor missing."""
    cells: Counter[str] = Counter()
    for cell, rows in Counter(column).items():
        if cell.strip() and not is_missing(cell, spec):
            cells[cell if has_lists([cell]) else cell.strip()] += rows
    return cells


def first_number(spec: TargetSpec) -> int:
    return int(isinstance(spec, NumberedFromOne))


def as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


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


def _named(number: str, spec: TargetSpec) -> str:
    key = label_key(number)
    index = int(key) - first_number(spec) if key.isdecimal() and len(key) < 10 else -1
    return spec.labels[index] if 0 <= index < len(spec.labels) else number
