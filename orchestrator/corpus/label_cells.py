"""The labels in one cell."""

import ast
import math
import re
import warnings
from collections.abc import Iterable

from orchestrator.corpus.task import TargetSpec, label_key
from orchestrator.corpus.typed_cells import ListCell, list_items

FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
# Each way to tick a cell, and the name of the class that is left blank beside it.
TICKS = {"true": "false", "yes": "no", "y": "n"} | dict.fromkeys("1x✓✔☑✅", "0")
DEFAULT_SEPARATOR = "|"
# Stands for the separator of cells that spell a list as JSON, Python or NumPy do.
BRACKETS = "[]"
# The cell of a row that nobody labelled, since an empty one can mean "none of the labels".
NO_LABEL = "\0"
# Spellings that often mean "no label". They are classes until the user says otherwise.
BLANKS = ("null", "na", "n/a", "#n/a", "nan", "<na>", "\\n", "?", "-")
_ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,]+)""")


def is_missing(cell: str, spec: TargetSpec) -> bool:
    return cell == NO_LABEL or cell.strip() in spec.missing


def flag_in(cell: str, spec: TargetSpec) -> int | None:
    """The 0 or 1 that is written in a cell of a column per label, if either is."""
    key = label_key(cell)
    return 1 if spec.blank and key in TICKS else FLAGS.get(key)


def ticks_in(cells: Iterable[str], missing: Iterable[str]) -> set[str]:
    """The keys of the ticks, if the cells are ticks and blanks and nothing else."""
    keys = {label_key(cell) for cell in set(map(str.strip, cells)).difference(missing)}
    return keys - {""} if "" in keys and keys <= {"", *TICKS} else set()


def has_lists(cells: Iterable[str]) -> bool:
    return any(isinstance(cell, ListCell) for cell in cells)


def names_in(cell: str, spec: TargetSpec) -> list[str] | None:
    """The labels in a cell as they are spelled there, or None if it is missing."""
    if is_missing(cell, spec):
        return None
    if isinstance(cell, ListCell):
        names = split_cell(cell, BRACKETS)
        if len(names) == 1 and is_missing(names[0], spec):
            return None
        if not spec.multilabel and len(names) != 1:
            return [str(cell)] if names else None
    elif spec.multilabel:
        names = split_cell(cell, spec.separator or DEFAULT_SEPARATOR)
        # Where "none of them" is written [], an empty cell says nothing.
        if spec.separator == BRACKETS and not cell.strip():
            return None
    elif cell.strip():
        names = [cell]
    else:
        return [spec.blank] if spec.blank else None
    return [_named(name, spec.labels) for name in names] if spec.label_names else names


def split_cell(cell: str, separator: str) -> list[str]:
    if isinstance(cell, ListCell):
        parts = list_items(cell)
    else:
        parts = _spelled_items(cell.strip()) if separator == BRACKETS else cell.split(separator)
    return [part.strip() for part in parts if part.strip()]


def bracketed(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _spelled_items(cell: str) -> list[str]:
    if not bracketed(cell):
        return [cell]
    if re.fullmatch(r"[-\d\s.]*", cell[1:-1]):
        return cell[1:-1].split()
    return [_unquoted(item) for item in _ITEM.findall(cell[1:-1])]


def _unquoted(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"" or item[-1] != item[0]:
        return item
    if "\\" not in item:
        return item[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            text = str(ast.literal_eval(item.replace("\\/", "/")))
    except (SyntaxError, ValueError):
        return item[1:-1]
    # JSON spells an emoji as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _named(number: str, names: tuple[str, ...]) -> str:
    key = label_key(number)
    return names[int(key)] if key.isdecimal() and len(key) < 10 and int(key) < len(names) else number


def as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
