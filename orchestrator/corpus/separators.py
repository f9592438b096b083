"""Telling from a column's cells whether they list several labels, and what joins them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from orchestrator.corpus.label_cells import (
    BLANKS,
    BRACKETS,
    DEFAULT_SEPARATOR,
    FLAGS,
    bracketed,
    has_lists,
    split_cell,
)
from orchestrator.corpus.tables import Table
from orchestrator.corpus.task import TargetSpec, Task, label_key
from orchestrator.corpus.typed_cells import ListCell, list_items
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError

SEPARATORS = (DEFAULT_SEPARATOR, ";", ",")
# Fewer cells than this that join labels are more likely slips.
LEAST_JOINED = 3
# Where a smaller share of the filled cells join labels, they may be slips in a column of single labels.
LEAST_JOINED_SHARE = 0.01
# The commonest cells are evidence enough, and a column of ids or texts is refused the sooner.
CELLS_TO_JUDGE = 20_000
_DECIMAL_COMMA = re.compile(r"-?\d+,(0|5|25|75)")


def with_separator(task: Task, name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    column = train.column(spec.column or name)
    every = Counter(cell if isinstance(cell, ListCell) else cell.strip() for cell in column)
    empty = every.pop("", 0) * ("" not in spec.missing)
    cells = Counter(dict(every.most_common(CELLS_TO_JUDGE)))
    for cell in spec.missing:
        cells.pop(cell, 0)
    listed = bool(task.spec.targets[name].labels)
    if not listed:
        notes += [
            f"{name}: read {quoted(cell)} as a label ({counted(rows, 'row')}). If it means that there is "
            f"none, set {task.setting('missing', cell, name)}."
            for cell, rows in cells.items()
            if cell.casefold() in BLANKS
        ]
    if spec.separator or (not spec.multilabel and (spec.kind or listed)):
        return spec
    separator = _find_separator(cells, spec)
    if spec.multilabel and separator == DEFAULT_SEPARATOR:
        return spec
    if separator is None:
        notes += [] if listed else _joined_hint(task, name, spec, cells)
        return spec
    example = max(cells, key=lambda cell: (min(len(split_cell(cell, separator)), 2), cells[cell]))
    if separator == BRACKETS:
        _refuse_vectors(name, cells, example, train)
    elif not (spec.multilabel or spec.label_names):
        _refuse_slips(task, name, cells, separator, empty, train)
    note = f"{name}: read {quoted(example)} as {counted(len(split_cell(example, separator)), 'label')}"
    if empty and separator != BRACKETS:
        note += f", and an empty cell ({counted(empty, 'row')}) as none of the labels"
        note += f". If those rows are unlabelled, set {task.setting('missing', '', name)}"
    if not (spec.multilabel or spec.label_names):
        note += f". For one class a cell, set {task.setting('kind', 'multiclass', name)}"
    notes.append(f"{note}.")
    return spec.model_copy(update={"separator": separator})


def _find_separator(cells: Mapping[str, int], spec: TargetSpec) -> str | None:
    """`cells` counts the rows of each filled cell. None if they may be single labels."""
    if has_lists(cells):
        one_each = all(len(list_items(cell)) == 1 for cell in cells if isinstance(cell, ListCell))
        return None if one_each and not spec.multilabel else BRACKETS
    # "[urgent]" alone may be a class's name.
    if all(map(bracketed, cells)) and any(re.search(r"""[,'"\d]|\[\]""", cell) for cell in cells):
        return BRACKETS
    if spec.multilabel and any(DEFAULT_SEPARATOR in cell for cell in cells):
        return DEFAULT_SEPARATOR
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


def _joined_hint(task: Task, name: str, spec: TargetSpec, cells: Counter[str]) -> list[str]:
    for separator in SEPARATORS:
        for cell in cells:
            if len(split_cell(cell, separator)) > 1:
                return [
                    f"{name}: read {quoted(cell)} as one {'label' if spec.multilabel else 'class'}. "
                    f"If it lists several labels, set {task.setting('separator', separator, name)}."
                ]
    return []


def _refuse_slips(
    task: Task, name: str, cells: Counter[str], separator: str, empty: int, train: Table
) -> None:
    """A few cells must not decide the target's kind, and with it what every empty cell means."""
    joined = Counter({cell: rows for cell, rows in cells.items() if separator in cell})
    if joined.total() >= LEAST_JOINED_SHARE * cells.total():
        return
    column = train.column(task.spec.targets[name].column or name)
    first = next(place for place, cell in zip(train.places, column, strict=True) if cell.strip() in joined)
    listed = first_few(f"{quoted(cell)} ({counted(rows, 'row')})" for cell, rows in joined.most_common())
    one = task.setting("missing", joined.most_common(1)[0][0], name)
    several = task.setting("separator", separator, name)
    if empty:
        several += (
            f"; an empty cell ({counted(empty, 'row')}) then means none of the labels, unless you add "
            + task.setting("missing", "", name)
        )
    raise UserError(
        f"{first}: {name} joins labels in only {joined.total():,} of {cells.total():,} filled cells: "
        f"{listed}. If a row has one class, mend those cells, or leave them unlabelled, as with "
        f"{one}. If it may have several, set {several}."
    )


def _refuse_vectors(name: str, cells: Counter[str], example: str, train: Table) -> None:
    """Read as names, [0, 1, 0] would be the two labels 0 and 1."""
    lists = [[label_key(item) for item in split_cell(cell, BRACKETS)] for cell in cells]
    if all(len(items) == len(lists[0]) > 1 and set(items) <= set(FLAGS) for items in lists):
        raise UserError(
            f"{name} in {train.path} holds lists of flags, such as {quoted(example)}, which name no label. "
            "Give each flag a column of its own, or list the names of a row's labels."
        )
