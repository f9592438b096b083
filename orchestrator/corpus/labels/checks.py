"""Label cells that can be read, but may not mean what they seem: scores, placeholders and unfinished rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.labels.cells import (
    BLANKS,
    BRACKETS,
    EMPTY_LIST,
    NO_LABELS,
    as_number,
    filled_cells,
    names_in,
    split_cell,
)
from orchestrator.corpus.task import TargetSpec, Task
from orchestrator.errors import UserError, counted, quoted
from orchestrator.targets import label_key

# With fewer values, as in 0, 0.5 and 1, each is as likely a class.
LEAST_SCORES = 5
LEAST_RUN = 10
# How seldom a run of blanks must come about by chance, to be taken for rows that nobody reached.
CHANCE = 1e-6
_SCORE = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?%?", re.IGNORECASE)
# As in `billing:0.8` and `billing (80%)`.
_SCORED_NAME = re.compile(r"(\w[^,;|:=()\[\]]{0,80}?) ?[:=(\[] ?([01]?[.,]\d+|\d[\d.]* ?%)")
# With a larger share, -1 beside 0 and 1 is the negative end of a scale.
RARE = 0.1


def placeholder_notes(task: Task, name: str, spec: TargetSpec, train: Table) -> list[str]:
    cells = filled_cells(train.column(spec.column or name), spec)
    others = {label_key(cell) for cell in cells} - {"-1"}
    # Classes numbered from 0 or 1, where -1 and 1 alone are two classes.
    numbered = len(others) > 1 and all(re.fullmatch(r"[\d,;| ]+", key) for key in others)
    if others == {"0", "1"}:
        numbered = sum(rows for cell, rows in cells.items() if label_key(cell) == "-1") < RARE * cells.total()
    named = not any(map(_SCORE.fullmatch, others))
    return [
        f"{name}: read {quoted(cell)} as a label ({counted(rows, 'row')}). If it means that there is "
        f"none, set {task.setting('missing', cell, name)}."
        for cell, rows in cells.items()
        if cell.casefold() in BLANKS or (label_key(cell) == "-1" and (numbered or named))
    ]


def refuse_scores(task: Task, name: str, spec: TargetSpec, train: Table) -> None:
    if spec.kind or spec.separator or spec.labels:
        return
    cells = filled_cells(train.column(spec.column or name), spec)
    _refuse_scored_names(task, name, cells, train)
    values = {each for cell in cells for each in split_cell(cell, BRACKETS) if each.casefold() not in BLANKS}
    # Such as "unsure".
    if len(words := {value for value in values if not re.search(r"\d", value)}) <= 2:
        values -= words
    if len(values) < LEAST_SCORES or not all(map(_SCORE.fullmatch, values)):
        return
    numbers = {value: as_number(value.replace(",", ".").rstrip("% ")) for value in values}
    if all(number % 1 == 0 and "%" not in value for value, number in numbers.items()):
        return
    # 4,27 may join two labels. Those mostly stand alone too, and none is joined to itself or padded.
    pairs = [value.split(",") for value in values if "," in value]
    parts = {part for pair in pairs for part in pair}
    decimal = any(whole == rest or re.match(r"0\d", rest) for whole, rest in pairs)
    halves = {rest for _, rest in pairs} <= {"0", "5", "25", "75"}
    if not (decimal or halves) and len(parts & values) >= 0.6 * len(parts):
        return
    ordered = sorted(values, key=numbers.__getitem__)
    raise UserError(
        f"The column {spec.column or name!r} of {train.path} looks like a score: it has {len(values):,} "
        f"numbers from {ordered[0]} to {ordered[-1]}, and a target needs classes. Add a column that cuts the "
        "score into classes, such as low and high, and name that; with two, `soft` in a task file learns "
        "from the score as well. If each number is a class, set "
        f"{task.setting('kind', 'multiclass', name)}."
    )


def _refuse_scored_names(task: Task, name: str, cells: Counter[str], train: Table) -> None:
    """Not so "Low (10%)" and "High (90%)", where a name always has the same number."""
    scored = {cell: found for cell in cells if (found := _SCORED_NAME.findall(cell))}
    names = Counter(label for label, _ in {pair for found in scored.values() for pair in found})
    if 2 * len(scored) > len(cells) and sum(scores > 1 for scores in names.values()) > 1:
        raise UserError(
            f"{name} in {train.path} holds names with scores, such as {quoted(next(iter(scored)))}. Keep "
            "only the names of a row's labels. If the number is part of a class's name, set "
            f"{task.setting('kind', 'multiclass', name)}."
        )


def refuse_unfinished(task: Task, name: str, spec: TargetSpec, table: Table, cells: Sequence[str]) -> None:
    """In a multi-label column, rows that nobody reached look like rows with none of the labels."""
    # Under a parent, a table sorted by it has such a run.
    if spec.blank or spec.parent:
        return
    names = {cell: names_in(cell, spec) for cell in set(cells)}
    blanks = {cell for cell, found in names.items() if found == [] and cell.strip() in ("", EMPTY_LIST)}
    # Lists of one label or none get a note on their empty ones.
    if EMPTY_LIST in blanks and all(len(found or ()) < 2 for found in names.values()):
        return
    for end, ordered in (("last", cells[::-1]), ("first", cells)):
        run = len(list(takewhile(blanks.__contains__, ordered)))
        elsewhere = sum(cell in blanks for cell in ordered[run:])
        if LEAST_RUN <= run < len(cells) and ((elsewhere + 1) / (len(cells) - run + 2)) ** run < CHANCE:
            raise UserError(
                f"{table.places[-run if end == 'last' else 0]}: {name} is empty on the {end} {run:,} rows "
                f"of {len(cells):,}, and on {elsewhere:,} of the others. If those are not labelled yet, set "
                f"{task.setting('missing', ordered[0].strip(), name)}. If they have none of the labels, set "
                f"{task.setting('blank', NO_LABELS, name)}."
            )
