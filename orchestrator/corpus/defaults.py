"""Deciding from the training rows what a task leaves unsaid. Each decision gets a note."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.headers import TEXT_NAMES, column_key
from orchestrator.corpus.label_cells import (
    BRACKETS,
    DEFAULT_SEPARATOR,
    FLAGS,
    SEPARATORS,
    TICKS,
    find_separator,
    flag_in,
    names_in,
    split_cell,
    ticks_in,
)
from orchestrator.corpus.readers.table import locate
from orchestrator.corpus.tables import Table, columns_of
from orchestrator.corpus.target_building import labels_found
from orchestrator.corpus.task import TargetSpec, Task, label_key
from orchestrator.corpus.text_lines import read_lines
from orchestrator.corpus.typed_cells import ListCell
from orchestrator.corpus.wording import counted, first_few, quoted
from orchestrator.errors import UserError

# Spellings that often mean "no label". They are classes until the user says otherwise.
BLANKS = ("null", "na", "n/a", "#n/a", "nan", "<na>", "\\n", "?", "-")
# A child that is this much rarer under one of its parent's labels than under another is there by mistake.
STRAY = 0.1
# Where a smaller share of the filled cells join labels, they may be slips in a column of single labels.
LEAST_JOINED_SHARE = 0.01
# The commonest cells are evidence enough, and a column of ids or texts is refused the sooner.
CELLS_TO_JUDGE = 20_000


def with_defaults(task: Task, train: Table, data: Path) -> Task:
    notes = list(task.notes)
    text = task.spec.text or (_usual_text_column(task, train, notes),)
    _check_roles(task, text, train)
    targets: dict[str, TargetSpec] = {}
    for name, spec in task.spec.targets.items():
        if spec.label_names:
            spec = spec.model_copy(
                update={"labels": _read_names(locate(spec.label_names, task, data), notes)}
            )
        spec = _with_blank(name, spec, train, notes)
        if not (spec.columns or spec.blank):
            spec = _with_separator(task, name, spec, train, notes)
        if spec.metric == "f1" and not (spec.positive or spec.multilabel or task.spec.targets[name].labels):
            spec = _with_positive(task, name, spec, train, notes)
        if spec.parent and targets[spec.parent].multilabel:
            raise UserError(f"{name}'s parent {spec.parent!r} is multi-label. It must have one label a row.")
        if spec.parent and not spec.when:
            spec = _with_condition(task, name, spec, targets[spec.parent], train, notes)
        targets[name] = spec
    spec_in_full = task.spec.model_copy(update={"text": text, "targets": targets})
    return replace(task, spec=spec_in_full, notes=tuple(notes))


def _usual_text_column(task: Task, train: Table, notes: list[str]) -> str:
    labels = set(map(column_key, task.spec.label_columns))
    for name in TEXT_NAMES:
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
    for role, name in (("the id", spec.id), ("the group", spec.group), ("the split", spec.split)):
        if name:
            roles.setdefault(train.require(name), role)
    for name in spec.label_columns:
        if role := roles.get(train.require(name), ""):
            raise UserError(
                f"The column {name!r} of {train.path} is given as {role} and as a label. "
                f"Name another for one of them. {columns_of(train)}"
            )


def _read_names(path: Path, notes: list[str]) -> tuple[str, ...]:
    names = [line.strip() for line in "\n".join(read_lines(path)).rstrip().split("\n")]
    seen = set()
    for number, name in enumerate(names, 1):
        if not name or label_key(name) in seen:
            fault = f"{quoted(name)} is listed twice" if name else "the line is empty"
            raise UserError(f"{path}, line {number}: {fault}. Write one name a line, that of 0 first.")
        seen.add(label_key(name))
    if len(names) < 2:
        raise UserError(f"{path} has one line. Write one name a line, that of 0 first.")
    notes.append(f"{path.name}: 0 is {quoted(names[0])}, and {len(names) - 1} is {quoted(names[-1])}.")
    return tuple(names)


def _with_blank(name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    """Ticks and blanks with no 0 anywhere: a blank is the negative, or there would be none to learn from."""
    if spec.blank or spec.label_names or (spec.multilabel and not spec.columns):
        return spec
    ticks = ticks_in((cell for each in spec.label_columns(name) for cell in train.column(each)), spec.missing)
    if spec.columns:
        blanks = ["0"]
    elif spec.labels:
        blanks = [label for label in spec.labels if label_key(label) not in ticks]
    else:
        blanks = [TICKS[tick] for tick in ticks]
    if not ticks or len(blanks) != 1:
        return spec
    notes.append(f"{name} has only ticks and blanks, so a blank is a negative, not a missing label.")
    return spec.model_copy(update={"blank": blanks[0]})


def _with_separator(task: Task, name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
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
    separator = find_separator(cells, spec)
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
