"""Turning label cells, hard or graded, into the label matrix, and checking them against the hierarchy."""

import math
import shlex
from collections import Counter

import numpy as np

from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.labels.cells import (
    BRACKETS,
    DEFAULT_SEPARATOR,
    NO_LABEL,
    FlagsCell,
    as_number,
    first_number,
    flag_in,
    has_lists,
    is_missing,
    names_in,
)
from orchestrator.corpus.labels.checks import refuse_unfinished
from orchestrator.corpus.task import Grade, TargetSpec, Task
from orchestrator.errors import UserError, counted, quoted, suggest
from orchestrator.targets import Mask, Matrix, Target, Targets, label_key

MOST_SPELLINGS = 10


def encode_labels(
    task: Task, targets: Targets, table: Table, notes: list[str], fixed_targets: bool = False
) -> Matrix:
    """Adds to `notes` what the user should know: merged spellings and absent columns.

    No flag can change `fixed_targets`, which are a saved model's.
    """
    labels = np.full((len(table.rows), targets.width), np.nan, dtype=np.float32)
    for target in targets:
        spec = task.spec.targets[target.name]
        if table.find(spec.label_columns(target.name)) is None:
            notes.append(
                f"{table.path.name} has no column for {target.name}, so its rows have no label for it."
            )
            continue
        block = _flag_block(spec, table) if spec.columns else _name_block(task, target, table, notes)
        ruled_out = excluded(targets, target, labels)
        given = (block == 1).any(axis=1) if spec.multilabel else ~np.isnan(block[:, 0])
        if spec.blank and (spec.columns or not spec.multilabel):
            given &= ~_read_blanks(task, targets, target, table, labels, block, notes)
        if (wrong := np.flatnonzero(given & ruled_out)).size:
            broken = _broken_link(targets, target, labels[wrong[:1]])
            wider = f", or allow such rows with {_wider_condition(task, targets, broken, labels[wrong])}"
            raise UserError(
                f"{table.places[wrong[0]]}: {target.name} has a label, but applies only where "
                f"{broken.parent} is {' or '.join(broken.when)} ({counted(wrong.size, 'such row')}). "
                f"Mend one of the two labels{wider * (not fixed_targets)}."
            )
        if spec.multilabel:
            if not spec.columns:
                # Under a missing parent an empty cell says nothing, not "none of the labels".
                block[~given & ~targets.allowed(target, labels)] = np.nan
            block[ruled_out] = 0
        labels[:, targets.columns(target)] = block
    return labels


def encode_grades(task: Task, targets: Targets, table: Table, labels: Matrix) -> Matrix | None:
    """A row with no grade keeps its hard label."""
    grades = {name: spec.soft for name, spec in task.spec.targets.items() if spec.soft}
    if not grades:
        return None
    soft = labels.copy()
    for name, grade in grades.items():
        values = _grade_values(grade, table)
        column = soft[:, targets.columns(targets[name]).start]
        np.copyto(column, values, where=~np.isnan(values) & ~np.isnan(column))
    return soft


def excluded(targets: Targets, target: Target, labels: Matrix) -> Mask:
    """The rows on which an ancestor's label rules `target` out. A missing label rules nothing out."""
    if target.parent is None:
        return np.zeros(len(labels), dtype=bool)
    parent = targets[target.parent]
    known = ~np.isnan(labels[:, targets.columns(parent).start])
    return np.asarray((known & ~targets.allowed(target, labels)) | excluded(targets, parent, labels))


def _read_blanks(
    task: Task,
    targets: Targets,
    target: Target,
    table: Table,
    labels: Matrix,
    block: Matrix,
    notes: list[str],
) -> Mask:
    """The rows with no cell filled. They lose their label in `block` where nobody can have meant it."""
    spec = task.spec.targets[target.name]
    empty = np.array(
        [[not cell.strip() for cell in table.column(name)] for name in spec.label_columns(target.name)]
    ).T
    untouched = np.asarray(empty.all(axis=1))
    applies = targets.allowed(target, labels) & ~excluded(targets, target, labels)
    # A table with nothing but blanks has not been labelled.
    unlabelled = untouched & (untouched.all() | ~applies)
    block[unlabelled] = np.nan
    if count := int(empty[~unlabelled].sum()):
        notes.append(
            f"{table.path.name}: read {counted(count, 'empty cell')} of {target.name} as {spec.blank!r}."
        )
    return untouched


def _broken_link(targets: Targets, target: Target, row: Matrix) -> Target:
    """The highest of `target` and its ancestors that its own parent rules out on this row."""
    parent = targets[str(target.parent)]
    return _broken_link(targets, parent, row) if excluded(targets, parent, row).all() else target


def _wider_condition(task: Task, targets: Targets, child: Target, rows: Matrix) -> str:
    """The setting under which `child` applies on these rows too."""
    parent = targets[str(child.parent)]
    found = (parent.per_label(rows[:, targets.columns(parent)]) == 1).any(axis=0)
    when = [label for label, seen in zip(parent.labels, found, strict=True) if seen or label in child.when]
    # The flag parts its labels at commas.
    if task.from_flags and not any("," in label for label in when):
        return "--parent " + shlex.quote(f"{child.name}={parent.name}:{','.join(when)}")
    return f"`when: {when}` for {child.name}" + " in a task file" * task.from_flags


def _name_block(task: Task, target: Target, table: Table, notes: list[str]) -> Matrix:
    spec = task.spec.targets[target.name]
    cells = table.column(spec.column or target.name)
    positions = {label_key(label): index for index, label in enumerate(target.labels)}
    counts = Counter(cells)
    if spec.multilabel:
        spec = _as_spelled_in(table, target, spec, counts, notes)
        refuse_unfinished(task, target.name, spec, table, cells)
    encoded = np.zeros((len(counts), len(target.labels)), dtype=np.float32)
    respelled: Counter[tuple[str, str]] = Counter()
    for row, (cell, count) in zip(encoded, counts.items(), strict=True):
        names = names_in(cell, spec)
        if names is None:
            row[:] = np.nan
        elif isinstance(cell, FlagsCell) and spec.multilabel:
            known = {label_key(name) for name in cell.flags}
            row[[key not in known for key in positions]] = np.nan
        for name in names or ():
            if (position := positions.get(label_key(name))) is None:
                rows = sum(times for other, times in counts.items() if name in (names_in(other, spec) or ()))
                raise UserError(
                    f"{table.places[cells.index(cell)]}: {target.name} is {quoted(name)} "
                    f"({counted(rows, 'row')}), {_unknown_label(task, target, name)}"
                )
            row[position] = 1
            if name != target.labels[position]:
                respelled[name, target.labels[position]] += count
    notes += [
        f"{table.path.name}: read {name!r} as {label!r} in {target.name} ({counted(count, 'row')})."
        for (name, label), count in respelled.most_common(MOST_SPELLINGS)
    ]
    if len(respelled) > MOST_SPELLINGS:
        more = counted(len(respelled) - MOST_SPELLINGS, "more spelling")
        notes.append(f"{table.path.name}: merged {more} of {target.name} in the same way.")
    order = {cell: index for index, cell in enumerate(counts)}
    return encoded[[order[cell] for cell in cells], -target.width :]


def _as_spelled_in(
    table: Table, target: Target, spec: TargetSpec, cells: Counter[str], notes: list[str]
) -> TargetSpec:
    """A held-out table may have lists where the training table joins names, or the other way round."""
    if has_lists(cells):
        return spec.model_copy(update={"missing": (*spec.missing, "")})
    filled = set(map(str.strip, cells)) - {"", NO_LABEL}
    if spec.separator != BRACKETS:
        return spec
    if not any(DEFAULT_SEPARATOR in cell for cell in filled - set(target.labels)):
        return spec
    blanks = ", and an empty cell as none of them" * ("" not in spec.missing)
    notes.append(f"{table.path.name}: read {target.name} as labels joined by {DEFAULT_SEPARATOR}{blanks}.")
    return spec.model_copy(update={"separator": DEFAULT_SEPARATOR})


def _unknown_label(task: Task, target: Target, name: str) -> str:
    spec = task.spec.targets[target.name]
    if has_lists([name]):
        several = task.setting("kind", "multilabel", target.name)
        return f"where the training rows have one class each. Keep one here too, or set {several}."
    if spec.label_names:
        first = first_number(spec)
        why = f"but {spec.label_names} names the numbers from {first} to {first + len(target.labels) - 1}. "
        why += "It needs a line for each." if label_key(name).isdecimal() else "This cell is no such number."
    else:
        known = "in its `labels`" if spec.labels else "in the training rows"
        why = f"which is not {known}. {suggest(name, target.labels)}"
    return f"{why} To leave such rows unlabelled, set {task.setting('missing', name.strip(), target.name)}."


def _flag_block(spec: TargetSpec, table: Table) -> Matrix:
    block = np.empty((len(table.rows), len(spec.columns)), dtype=np.float32)
    for index, column in enumerate(spec.columns):
        cells = table.column(column)
        values: dict[str, float] = {}
        for cell in dict.fromkeys(cells):
            if is_missing(cell, spec):
                values[cell] = math.nan
            elif not cell.strip():
                values[cell] = 0 if spec.blank else math.nan
            elif (flag := flag_in(cell, spec)) is not None:
                values[cell] = flag
            else:
                raise UserError(
                    f"{table.places[cells.index(cell)]}: {column} is {quoted(cell)}; "
                    "it must be 0, 1 or empty."
                )
        block[:, index] = [values[cell] for cell in cells]
    return block


def _grade_values(grade: Grade, table: Table) -> Matrix:
    values = np.full(len(table.rows), np.nan, dtype=np.float32)
    for row, cell in enumerate(table.column(grade.column)):
        if not cell.strip():
            continue
        value = as_number(cell)
        if not grade.low <= value <= grade.high:
            raise UserError(
                f"{table.places[row]}: {grade.column} is {quoted(cell)}; it must be a number from "
                f"{grade.low:g} to {grade.high:g}, with a point for decimals."
            )
        values[row] = (value - grade.low) / (grade.high - grade.low)
    return values
