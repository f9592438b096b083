"""Turning a table's label cells into the matrix layout, and checking them against the hierarchy."""

import math
from collections import Counter, defaultdict

import numpy as np

from orchestrator.corpus.tables import Table
from orchestrator.corpus.task import Grade, TargetSpec, Task, label_key
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError, suggest
from orchestrator.targets import Kind, Mask, Matrix, Target, Targets

MAX_LABELS = 1000
FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def build_targets(task: Task, train: Table | None) -> Targets:
    """Labels that the task file does not list are those of the training rows."""
    built: dict[str, Target] = {}
    for name, spec in task.spec.targets.items():
        labels = spec.columns or spec.labels
        if train:
            for column in spec.label_columns(name):
                train.require(column)
            labels = labels or _labels_found(name, spec, train)
        elif not labels:
            raise UserError(f"{task.path}: targets.{name}.labels: list the labels.")
        kind: Kind = spec.kind or ("binary" if len(labels) == 2 else "multiclass")
        if kind == "binary" and not spec.multilabel and len(labels) != 2:
            raise UserError(
                f"{name} is binary, but has {len(labels)} classes: {first_few(map(quoted, labels))}. "
                "Mend the labels, or set `kind: multiclass`."
            )
        when = tuple(
            _parent_label(task, name, built[spec.parent], label) for label in spec.when if spec.parent
        )
        kind = "multilabel" if spec.multilabel else kind
        built[name] = Target(name, kind, labels, spec.metric, spec.parent, when, spec.auxiliary)
    return Targets(tuple(built.values()))


def encode_labels(task: Task, targets: Targets, table: Table, notes: list[str]) -> Matrix:
    """Adds to `notes` what the user should know: merged spellings and absent columns."""
    labels = np.full((len(table.rows), targets.width), np.nan, dtype=np.float32)
    for target in targets:
        spec = task.spec.targets[target.name]
        if table.find(spec.label_columns(target.name)) is None:
            notes.append(f"{table.path.name} has no column for {target.name}, which is not scored on it.")
            continue
        block = _flag_block(spec, table) if spec.columns else _name_block(target, spec, table, notes)
        ruled_out = excluded(targets, target, labels)
        given = (block == 1).any(axis=1) if spec.multilabel else ~np.isnan(block[:, 0])
        if (wrong := np.flatnonzero(given & ruled_out)).size:
            raise UserError(
                f"{table.places[wrong[0]]}: {target.name} has a label, but applies only where "
                f"{_broken_condition(targets, target, labels[wrong[:1]])} "
                f"({counted(wrong.size, 'such row')}). Mend one of the two labels."
            )
        if spec.multilabel:
            if not spec.columns:
                # Under a missing parent an empty cell says nothing, not "none of the labels".
                block[~given & ~targets.allowed(target, labels)] = np.nan
            block[ruled_out] = 0
        labels[:, targets.columns(target)] = block
    return labels


def excluded(targets: Targets, target: Target, labels: Matrix) -> Mask:
    """The rows on which an ancestor's label rules `target` out. A missing label rules nothing out."""
    if target.parent is None:
        return np.zeros(len(labels), dtype=bool)
    parent = targets[target.parent]
    known = ~np.isnan(labels[:, targets.columns(parent).start])
    return np.asarray((known & ~targets.allowed(target, labels)) | excluded(targets, parent, labels))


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


def _broken_condition(targets: Targets, target: Target, row: Matrix) -> str:
    """The condition of the highest ancestor that rules `target` out on this row."""
    parent = targets[str(target.parent)]
    if excluded(targets, parent, row).all():
        return _broken_condition(targets, parent, row)
    return f"{parent.name} is {' or '.join(target.when)}"


def _grade_values(grade: Grade, table: Table) -> Matrix:
    values = np.full(len(table.rows), np.nan, dtype=np.float32)
    for row, cell in enumerate(table.column(grade.column)):
        if not cell.strip():
            continue
        value = _number(cell)
        if not grade.low <= value <= grade.high:
            raise UserError(
                f"{table.places[row]}: {grade.column} is {quoted(cell)}; it must be a number from "
                f"{grade.low:g} to {grade.high:g}, with a point for decimals."
            )
        values[row] = (value - grade.low) / (grade.high - grade.low)
    return values


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _names_in(cell: str, spec: TargetSpec) -> list[str] | None:
    """The labels in a cell as they are spelled there, or None if it is missing."""
    if cell.strip() in spec.missing:
        return None
    if spec.multilabel:
        return [name.strip() for name in cell.split(spec.separator) if name.strip()]
    return [cell] if cell.strip() else None


def _labels_found(name: str, spec: TargetSpec, train: Table) -> tuple[str, ...]:
    column = spec.column or name
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in Counter(train.column(column)).items():
        for label in _names_in(cell, spec) or ():
            spellings[label_key(label)][label.strip()] += count
    labels = [counter.most_common(1)[0][0] for counter in spellings.values()]
    total = sum(counter.total() for counter in spellings.values())
    if not labels:
        raise UserError(f"The column {column!r} of {train.path} has no labels. Name another for {name}.")
    if len(labels) == 1 and not spec.multilabel:
        raise UserError(
            f"{name} has one class only in {train.path}: {quoted(labels[0])} ({counted(total, 'row')}). "
            "Add rows of another class."
        )
    if len(labels) > MAX_LABELS or len(labels) == total > 20:
        raise UserError(
            f"The column {column!r} of {train.path} has {len(labels):,} different values, so it looks like "
            f"an id or a text. Name a column of labels for {name} (at most {MAX_LABELS:,} different ones)."
        )
    numeric = not any(math.isnan(_number(label)) for label in labels)
    return tuple(sorted(labels, key=_number) if numeric else sorted(labels, key=str.casefold))


def _parent_label(task: Task, child: str, parent: Target, written: str) -> str:
    for label in parent.labels:
        if label_key(label) == label_key(written):
            return label
    raise UserError(
        f"{task.path}: targets.{child}.when: {parent.name} has no label {written!r}. "
        + suggest(written, parent.labels)
    )


def _name_block(target: Target, spec: TargetSpec, table: Table, notes: list[str]) -> Matrix:
    cells = table.column(spec.column or target.name)
    positions = {label_key(label): index for index, label in enumerate(target.labels)}
    counts = Counter(cells)
    encoded = np.zeros((len(counts), len(target.labels)), dtype=np.float32)
    respelled: Counter[tuple[str, str]] = Counter()
    for row, (cell, count) in zip(encoded, counts.items(), strict=True):
        names = _names_in(cell, spec)
        if names is None:
            row[:] = np.nan
        for name in names or ():
            if (position := positions.get(label_key(name))) is None:
                rows = sum(name in (_names_in(other, spec) or ()) for other in cells)
                known = "in its `labels`" if spec.labels else "in the training rows"
                raise UserError(
                    f"{table.places[cells.index(cell)]}: {target.name} is {quoted(name)} "
                    f"({counted(rows, 'row')}), which is not {known}. {suggest(name, target.labels)} "
                    "If it means that there is no label, list it under `missing`."
                )
            row[position] = 1
            if name != target.labels[position]:
                respelled[name, target.labels[position]] += count
    notes += [
        f"{table.path.name}: read {name!r} as {label!r} in {target.name} ({counted(count, 'row')})."
        for (name, label), count in respelled.items()
    ]
    order = {cell: index for index, cell in enumerate(counts)}
    return encoded[[order[cell] for cell in cells], -target.width :]


def _flag_block(spec: TargetSpec, table: Table) -> Matrix:
    block = np.empty((len(table.rows), len(spec.columns)), dtype=np.float32)
    for index, column in enumerate(spec.columns):
        cells = table.column(column)
        values: dict[str, float] = {}
        for cell in dict.fromkeys(cells):
            if not cell.strip() or cell.strip() in spec.missing:
                values[cell] = math.nan
            elif label_key(cell) in FLAGS:
                values[cell] = FLAGS[label_key(cell)]
            else:
                raise UserError(
                    f"{table.places[cells.index(cell)]}: {column} is {quoted(cell)}; "
                    "it must be 0, 1 or empty."
                )
        block[:, index] = [values[cell] for cell in cells]
    return block
