"""The labels in one cell, and telling from a column's cells whether they list several."""

import ast
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping

from orchestrator.corpus.tables import LIST_SEPARATOR
from orchestrator.corpus.task import TargetSpec, label_key

FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
SEPARATORS = (LIST_SEPARATOR, ";", ",")
# Stands for the separator of cells that spell a list as JSON, Python or NumPy do.
BRACKETS = "[]"
# The cell of a row that nobody labelled, since an empty one can mean "none of the labels".
NO_LABEL = "\0"
# Fewer cells than this that join labels are more likely slips.
LEAST_JOINED = 3
_ITEM = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,]+)""")
_DECIMAL_COMMA = re.compile(r"-?\d+,(0|5|25|75)")


def is_missing(cell: str, spec: TargetSpec) -> bool:
    return cell == NO_LABEL or cell.strip() in spec.missing


def names_in(cell: str, spec: TargetSpec) -> list[str] | None:
    """The labels in a cell as they are spelled there, or None if it is missing."""
    if is_missing(cell, spec):
        return None
    if spec.multilabel:
        names = split_cell(cell, spec.separator or LIST_SEPARATOR)
        # Where "none of them" is written [], an empty cell says nothing.
        if spec.separator == BRACKETS and not cell.strip():
            return None
    elif cell.strip():
        names = [cell]
    else:
        return None
    return [_named(name, spec.labels) for name in names] if spec.label_names else names


def split_cell(cell: str, separator: str) -> list[str]:
    parts = _list_items(cell.strip()) if separator == BRACKETS else cell.split(separator)
    return [part.strip() for part in parts if part.strip()]


def find_separator(cells: Mapping[str, int], spec: TargetSpec, has_lists: bool) -> str | None:
    """`cells` counts the rows of each filled cell. None if they may be single labels.

    A format that `has_lists` hands them over joined by `LIST_SEPARATOR`, which then needs no evidence.
    """
    # "[urgent]" alone may be a class's name.
    if all(map(_bracketed, cells)) and any(re.search(r"""[,'"\d]|\[\]""", cell) for cell in cells):
        return BRACKETS
    if (spec.multilabel or has_lists) and any(LIST_SEPARATOR in cell for cell in cells):
        return LIST_SEPARATOR
    for separator in SEPARATORS:
        if spec.label_names and any(re.fullmatch(rf"\d+( ?[{separator}] ?\d+)+", cell) for cell in cells):
            return separator
        if _joins_labels(cells, separator, 1 if spec.multilabel else LEAST_JOINED):
            return separator
    return None


def _joins_labels(cells: Mapping[str, int], separator: str, least: int) -> bool:
    """Labels recur in other company and in other places; the parts of "Billing, refunds" do not."""
    joined = [cell for cell in cells if separator in cell]
    if sum(cells[cell] for cell in joined) < least or all(map(_DECIMAL_COMMA.fullmatch, joined)):
        return False
    combinations: Counter[tuple[str, ...]] = Counter()
    for cell, rows in cells.items():
        combinations[tuple(part.casefold() for part in split_cell(cell, separator))] += rows
    company: Counter[str] = Counter()
    places: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for parts in combinations:
        company.update(set(parts))
        for place, part in enumerate(parts):
            places[part].add((place, len(parts)))
    uses = [(part, rows) for parts, rows in combinations.items() if len(parts) > 1 for part in parts]
    total = sum(rows for _, rows in uses)
    recurring = sum(rows for part, rows in uses if company[part] > 1)
    moving = sum(rows for part, rows in uses if len(places[part]) > 1)
    return total > 0 and recurring >= 0.75 * total and moving >= 0.5 * total


def _bracketed(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _list_items(cell: str) -> list[str]:
    if not _bracketed(cell):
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
