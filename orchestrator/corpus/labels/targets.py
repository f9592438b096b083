"""A task's targets and category trees, from what it lists and what its training rows hold."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.labels.cells import as_number, has_lists, names_in
from orchestrator.corpus.labels.metric import with_metric
from orchestrator.corpus.task import TargetSpec, Task
from orchestrator.errors import UserError, counted, first_few, quoted, suggest
from orchestrator.targets import Kind, Matrix, Target, Targets, label_key

MAX_LABELS = 1000
# Labels, probabilities and votes are dense matrices of rows by labels, at 4 bytes a cell.
MAX_CELLS = 100_000_000
# With fewer values than this, that most of them differ says nothing about a column.
FEW_VALUES = 10


def build_targets(task: Task, train: Table | None) -> Targets:
    """Labels that the task does not list are those of the training rows."""
    built: dict[str, Target] = {}
    for name, spec in task.spec.targets.items():
        labels = spec.columns or spec.labels
        if train:
            labels = labels or tuple(labels_found(name, spec, train))
            _check_size(name, len(labels), sum(target.width for target in built.values()), train)
        elif not labels:
            raise UserError(f"{task.path}: targets.{name}.labels: list the labels.")
        kind = _kind(task, name, labels)
        if spec.positive:
            positive = _label_called(spec.positive, labels, f"{name} has no label")
            labels = (*(label for label in labels if label != positive), positive)
        lacks = f"{task.path}: targets.{name}.when: " * (not task.from_flags) + f"{spec.parent} has no label"
        when = tuple(_label_called(label, built[str(spec.parent)].labels, lacks) for label in spec.when)
        target = Target(name, kind, labels, parent=spec.parent, when=when, auxiliary=spec.auxiliary)
        built[name] = with_metric(task, replace(target, descriptions=_descriptions(task, name, labels)))
    return Targets(tuple(built.values()))


def with_trees(targets: Targets, labels: Matrix, notes: list[str]) -> Targets:
    """Adds a note for each tree that the training rows show."""
    found = Targets(tuple(replace(target, under=_under(targets, target, labels)) for target in targets))
    notes += [
        f"The classes of {target.name} form a tree under {target.parent}: a prediction takes only a class "
        "that the training rows have under the predicted parent."
        for target in found
        if target.under
    ]
    return found


def labels_found(name: str, spec: TargetSpec, train: Table) -> dict[str, int]:
    """The rows of each label, under its commonest spelling, sorted by label."""
    column = spec.column or name
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    cells = Counter(train.column(column))
    for cell, count in cells.items():
        for label in names_in(cell, spec) or ():
            if has_lists([label]):
                raise UserError(
                    f"{train.places[train.column(column).index(cell)]}: {name} is {quoted(cell)}, which has "
                    "several labels. Keep one a row, or make the target multilabel."
                )
            spellings[label_key(label)][label.strip()] += count
        if len(spellings) > 10 * MAX_LABELS:
            raise UserError(_no_labels(train, column, f"over {10 * MAX_LABELS:,}"))
    counts = {counter.most_common(1)[0][0]: counter.total() for counter in spellings.values()}
    total = sum(counts.values())
    if not counts:
        raise UserError(f"The column {column!r} of {train.path} has no labels. Name another for {name}.")
    if len(counts) == 1 and not spec.multilabel:
        raise UserError(
            f"{name} has one class only in {train.path}: {quoted(next(iter(counts)))} "
            f"({counted(total, 'row')}). Add rows of another class."
        )
    if len(counts) >= FEW_VALUES and len(counts) > total * 0.45:
        raise UserError(_no_labels(train, column, f"{len(counts):,}"))
    numeric = not any(math.isnan(as_number(label)) for label in counts)
    order = sorted(counts, key=as_number) if numeric else sorted(counts, key=str.casefold)
    return {label: counts[label] for label in order}


def _no_labels(train: Table, column: str, values: str) -> str:
    return (
        f"The column {column!r} of {train.path} has {values} different values in "
        f"{counted(len(train.rows), 'row')}, so it looks like an id or a text. Name a column of labels, "
        f"which recur: at most {MAX_LABELS:,} different ones."
    )


def _check_size(name: str, labels: int, earlier: int, train: Table) -> None:
    if labels > MAX_LABELS:
        raise UserError(
            f"{name} has {labels:,} different labels in {train.path}, and a target may have {MAX_LABELS:,}. "
            "If the column holds ids, name another; else merge the rare labels."
        )
    if len(train.rows) * (earlier + labels) > MAX_CELLS:
        raise UserError(
            f"{train.path} has {len(train.rows):,} rows and {earlier + labels:,} labels, and rows times "
            f"labels may be {MAX_CELLS:,}. Keep {MAX_CELLS // (earlier + labels):,} rows, or merge labels."
        )


def _kind(task: Task, name: str, labels: tuple[str, ...]) -> Kind:
    spec = task.spec.targets[name]
    kind: Kind = (
        "multilabel" if spec.multilabel else spec.kind or ("binary" if len(labels) == 2 else "multiclass")
    )
    listed = first_few(map(quoted, labels))
    if kind == "binary" and len(labels) != 2:
        raise UserError(
            f"{name} is binary, but has {len(labels)} classes: {listed}. "
            f"Mend the labels, or leave out {task.setting('kind', 'binary', name)}."
        )
    if kind != "binary" and (spec.positive or spec.metric == "f1"):
        raise UserError(
            f"The metric f1 and a positive label are for a binary target, but {name} is {kind}: {listed}. "
            f"Without them it is scored by {'macro_f1' if spec.scored_by == 'f1' else spec.scored_by}."
        )
    return kind


def _descriptions(task: Task, name: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    lacks, given = f"{task.path}: targets.{name}.descriptions: there is no label", task.spec.targets[name]
    described = {_label_called(label, labels, lacks): text for label, text in given.descriptions.items()}
    if len(described) < len(given.descriptions):
        raise UserError(f"{task.path}: targets.{name}.descriptions: a label is described twice. Keep one.")
    return tuple(described.get(label, "") for label in labels) if described else ()


def _label_called(written: str, labels: tuple[str, ...], lacks: str) -> str:
    for label in labels:
        if label_key(label) == label_key(written):
            return label
    raise UserError(f"{lacks} {written!r}. {suggest(written, labels)}")


def _under(targets: Targets, target: Target, labels: Matrix) -> tuple[tuple[str, ...], ...]:
    if target.kind != "multiclass" or target.parent is None or len(target.when) < 2:
        return ()
    parent = targets[target.parent]
    above, own = (
        np.nan_to_num(each.per_label(labels[:, targets.columns(each)])) for each in (parent, target)
    )
    together = own.T @ above > 0
    # Most, not all: a class such as "other" may be under several.
    if parent.auxiliary or np.mean(together.sum(axis=1) == 1) <= 0.5:
        return ()
    return tuple(
        tuple(parent.labels[index] for index in np.flatnonzero(row)) or target.when for row in together
    )
