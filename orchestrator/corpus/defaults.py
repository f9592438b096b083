"""Deciding from the training rows what a task leaves unsaid. Each decision gets a note."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.io.headers import TEXT_NAMES, column_key
from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.io.tables import Table, columns_of
from orchestrator.corpus.io.values import ClassName
from orchestrator.corpus.labels.cells import (
    BLANKS,
    CHECK_MARKS,
    FLAGS,
    NumberedFromOne,
    check_marks_in,
    flag_in,
    names_in,
)
from orchestrator.corpus.labels.checks import placeholder_notes, refuse_scores
from orchestrator.corpus.labels.separators import with_separator
from orchestrator.corpus.labels.targets import labels_found
from orchestrator.corpus.readers.splits import split_column
from orchestrator.corpus.readers.table import locate
from orchestrator.corpus.task import TargetSpec, Task
from orchestrator.errors import UserError, quoted
from orchestrator.plugins import is_plugin
from orchestrator.targets import label_key

# A child that is this much rarer under one of its parent's labels than under another is there by mistake.
STRAY = 0.1


def with_defaults(task: Task, train: Table, data: Path) -> Task:
    notes = list(task.notes)
    text = task.spec.text or (_usual_text_column(task, train, notes),)
    _check_roles(task, text, train)
    targets: dict[str, TargetSpec] = {}
    for name, spec in task.spec.targets.items():
        if spec.label_names:
            spec = spec.model_copy(update={"labels": _read_names(locate(spec.label_names, task, data))})
        spec = with_blank(name, spec, train, notes)
        if not (spec.columns or _has_class_names(train.column(spec.column or name))):
            refuse_scores(task, name, spec, train)
            notes += [] if task.spec.targets[name].labels else placeholder_notes(task, name, spec, train)
            spec = with_separator(task, name, spec, train, notes)
        if spec.label_names:
            spec = _with_first_number(name, spec, train, notes)
        # A user's metric may be of the positive class too, which must not be left to the alphabet.
        one_sided = spec.metric == "f1" or is_plugin(spec.scored_by)
        if one_sided and not (spec.positive or spec.multilabel or task.spec.targets[name].labels):
            spec = _with_positive(task, name, spec, train, notes)
        if spec.parent and targets[spec.parent].multilabel:
            raise UserError(f"{name}'s parent {spec.parent!r} is multi-label. It must have one label a row.")
        if spec.parent and not spec.when:
            spec = _with_condition(task, name, spec, targets[spec.parent], train, notes)
        targets[name] = spec
    spec_in_full = task.spec.model_copy(update={"text": text, "targets": targets})
    return replace(task, spec=spec_in_full, notes=tuple(notes))


def _has_class_names(cells: list[str]) -> bool:
    return any(isinstance(cell, ClassName) for cell in cells)


def _usual_text_column(task: Task, train: Table, notes: list[str]) -> str:
    labels = set(map(column_key, task.spec.label_columns))
    # An export may keep its text in an object, as `data.text`.
    inner = [name for name in train.header if column_key(name).endswith(".text")]
    for name in (*TEXT_NAMES, *inner * (len(inner) == 1)):
        if name not in labels and train.find([name]):
            if name != "text":
                notes.append(
                    f"Took {name} as the text. For another column: {task.setting('text', 'COLUMN')}."
                )
            return name
    raise UserError(
        f"Say which column of {train.path} holds the text, with {task.setting('text', 'COLUMN')}. "
        + columns_of(train)
    )


def _check_roles(task: Task, text: tuple[str, ...], train: Table) -> None:
    spec = task.spec
    roles = {train.require(name): "the text" for name in text}
    if len(roles) < len(text):
        raise UserError(f"A text column is given twice: {', '.join(text)}. Give each once.")
    for role, name in (
        ("the id", spec.id),
        ("the group", spec.group),
        ("the fold", spec.fold_column),
        ("the split", split_column(spec, train)),
    ):
        if name:
            roles.setdefault(train.require(name), role)
    for name in spec.label_columns:
        if role := roles.get(train.require(name), ""):
            raise UserError(
                f"The column {name!r} of {train.path} is given as {role} and as a label. "
                f"Name another for one of them. {columns_of(train)}"
            )


def _read_names(path: Path) -> tuple[str, ...]:
    names = [line.strip() for line in "\n".join(read_lines(path)).rstrip().split("\n")]
    seen = set()
    for number, name in enumerate(names, 1):
        if not name or label_key(name) in seen:
            fault = f"{quoted(name)} is listed twice" if name else "the line is empty"
            raise UserError(f"{path}, line {number}: {fault}. Write one name a line, that of 0 first.")
        seen.add(label_key(name))
    if len(names) < 2:
        raise UserError(f"{path} has one line. Write one name a line, that of 0 first.")
    return tuple(names)


def _with_first_number(name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    """N names are those of 0 to N - 1, unless the rows have no 0 and reach N."""
    unnamed = spec.model_copy(update={"label_names": None})
    cells = set(train.column(spec.column or name))
    keys = {label_key(label) for cell in cells for label in names_in(cell, unnamed) or ()}
    numbers = {int(key) for key in keys if key.isdecimal() and len(key) < 10}
    first = int(0 not in numbers and max(numbers, default=0) >= len(spec.labels))
    last = first + len(spec.labels) - 1
    note = (
        f"{Path(str(spec.label_names)).name}: {first} is {quoted(spec.labels[0])}, and {last} is "
        f"{quoted(spec.labels[-1])}."
    )
    if numbers and not first and 0 not in numbers:
        note += (
            " No row has 0: if the numbers start at 1, remove the names that no row has from the file's end."
        )
    notes.append(note)
    return NumberedFromOne.model_construct(**dict(spec)) if first else spec


def with_blank(name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    """Check marks and blanks with no 0 anywhere: a blank is the negative, or there would be none."""
    if spec.blank or spec.label_names or (spec.multilabel and not spec.columns):
        return spec
    marks = check_marks_in(
        (cell for each in spec.label_columns(name) for cell in train.column(each)), spec.missing
    )
    if spec.columns:
        blanks = ["0"]
    elif spec.labels:
        blanks = [label for label in spec.labels if label_key(label) not in marks]
    else:
        blanks = [CHECK_MARKS[mark] for mark in marks]
    if not marks or len(blanks) != 1:
        return spec
    notes.append(f"{name} has only check marks and blanks, so a blank is a negative, not a missing label.")
    return spec.model_copy(update={"blank": blanks[0]})


def _with_positive(task: Task, name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    counts = labels_found(name, spec, train)
    if len(counts) != 2:
        return spec
    keys = set(map(label_key, counts))
    affirming = [label for label in counts if flag_in(label, spec)]
    if len(affirming) == 1 and (spec.blank or keys <= {*FLAGS, "-1"}):
        return spec.model_copy(update={"positive": affirming[0]})
    other, rarer = sorted(counts, key=lambda label: -counts[label])
    notes.append(
        f"{name}: took the rarer class, {quoted(rarer)}, as the positive one. For the other, set "
        f"{task.setting('positive', other, name)}."
    )
    return spec.model_copy(update={"positive": rarer})


def _with_condition(
    task: Task, name: str, spec: TargetSpec, parent: TargetSpec, train: Table, notes: list[str]
) -> TargetSpec:
    """The parent's labels under which the child has labels."""
    above = str(spec.parent)
    classes = labels_found(above, parent, train)
    spelled = {label_key(label): label for label in classes}
    labelled: Counter[str] = Counter()
    columns = (train.column(column) for column in (parent.column or above, *spec.label_columns(name)))
    for (top, *cells), rows in Counter(zip(*columns, strict=True)).items():
        given = any(flag_in(cell, spec) for cell in cells) if spec.columns else names_in(cells[0], spec)
        if given and any(map(str.strip, cells)) and (tops := names_in(top, parent)):
            labelled[spelled[label_key(tops[0])]] += rows
    if not labelled:
        raise UserError(f"No row of {train.path} has labels for both {name} and its parent {above}.")
    rates = {label: labelled[label] / rows for label, rows in classes.items()}
    when = tuple(label for label, rate in rates.items() if rate >= STRAY * max(rates.values()))
    if len(when) == len(classes):
        cells_of_child = dict.fromkeys(map(str.strip, train.column(spec.label_columns(name)[0])))
        for cell in cells_of_child:
            if cell.casefold() in BLANKS and cell not in spec.missing:
                raise UserError(
                    f"{name} has a label under every label of its parent {above}, since {quoted(cell)} is "
                    f"one. If it means that there is none, set {task.setting('missing', cell, name)}."
                )
        notes.append(f"{name} has labels under every label of {above}.")
    else:
        notes.append(f"The rows show that {name} applies where {above} is {' or '.join(when)}.")
    return spec.model_copy(update={"when": when})
