"""A file's labels, read as the model's training table was, with those that the model never saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from orchestrator.corpus.defaults import with_blank
from orchestrator.corpus.io.tables import Table, columns_of
from orchestrator.corpus.io.texts import TextFile
from orchestrator.corpus.labels.cells import BLANKS, DEFAULT_SEPARATOR, NumberedFromOne, has_lists, names_in
from orchestrator.corpus.labels.matrix import encode_labels
from orchestrator.corpus.labels.separators import SEPARATORS
from orchestrator.corpus.labels.structured import with_label_lists
from orchestrator.corpus.labels.targets import MAX_CELLS, MAX_LABELS
from orchestrator.corpus.options import TargetOptions, settings_by_target
from orchestrator.corpus.readers.table import with_labels
from orchestrator.corpus.task import TargetSpec, Task, TaskSpec
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.rows import LabelCells, Rows
from orchestrator.serving.columns import Described
from orchestrator.targets import Mask, Target, Targets, label_key
from orchestrator.voting.relabelling import widened


@dataclass(frozen=True)
class LabelledFile:
    table: Table
    # The model's scored targets, each with the file's further labels after its own.
    targets: Targets
    # Those that have a label for some target, and which of the table's rows they are.
    rows: Rows
    kept: Mask
    # By target, the rows of each label that the model never saw.
    unseen: dict[str, dict[str, int]]
    notes: list[str]


def label_names(model: Described, options: TargetOptions) -> list[str]:
    """What the header may call the labels."""
    stored = (name for each in model.table.label_cells for name in (each.column, *each.columns) if name)
    given = (name for each in options.label for name in each.rpartition("=")[2].split(","))
    return [*given, *stored, *(target.name for target in model.targets.scored)]


def read_labelled(
    file: TextFile, model: Described, targets: Targets, options: TargetOptions, labels: Path | None = None
) -> LabelledFile:
    """`targets` are the model's, with the metrics to score by. `labels` is a file to join by id."""
    table, notes = file.table(), list(file.notes)
    cells, read = _with_options(model, options, table), len(table.notes)
    if labels:
        specs = {each.name: _spec(each, cells[each.name]) for each in targets.scored}
        table = with_labels(table, labels, _task(file, specs))
    named = dict(settings_by_target("label", options.label, cells))
    cells |= {
        t.name: _found_in(table, targets, t, cells[t.name]) for t in targets.scored if t.name not in named
    }
    specs = {each.name: _spec(each, cells[each.name]) for each in targets.scored}
    table = with_label_lists(table, _task(file, specs))
    for column in filter(None, (cells[name].column for name in named)):
        table.require(column)
    present = [each for each in targets.scored if table.find(specs[each.name].label_columns(each.name))]
    if not present:
        first = targets.scored[0].name
        flag = f"--label {first}=COLUMN" if len(targets.scored) > 1 else "--label COLUMN"
        raise UserError(f"{file.path} has no column for {first}. Name it with {flag}. {columns_of(table)}")
    notes += table.notes[read:]
    # Release 1 did not store how its table held them.
    for target in () if model.table.label_cells else present:
        specs[target.name] = with_blank(target.name, specs[target.name], table, notes)
    unseen = {}
    for target in (each for each in present if not specs[each.name].columns):
        counts = Counter(table.column(specs[target.name].column or target.name))
        specs[target.name] = _as_written(target, specs[target.name], counts, notes)
        if found := _unseen(target, specs[target.name], counts, table):
            unseen[target.name] = found
    wider = widened(targets, unseen)
    if len(table.rows) * wider.width > MAX_CELLS:
        raise UserError(f"{file.path} has too many rows. Score a sample of {MAX_CELLS // wider.width:,}.")
    matrix = encode_labels(_task(file, specs), wider, table, notes, fixed_targets=True)
    rows = Rows(*file.ids_and_texts(), matrix)
    if not (kept := rows.labelled).any():
        raise UserError(f"No row of {file.path} has a label.")
    if not kept.all():
        ids = first_few(np.array(rows.ids)[~kept][:6].tolist())
        notes.append(
            f"{file.path.name}: {counted(int((~kept).sum()), 'row')} with no label, not scored (id {ids})."
        )
    return LabelledFile(table, wider, rows.take(kept), kept, unseen, notes)


def _with_options(model: Described, options: TargetOptions, table: Table) -> dict[str, LabelCells]:
    stored = {each.target: each for each in model.table.label_cells}
    cells = {each.name: stored.get(each.name, LabelCells(each.name)) for each in model.targets.scored}
    if len(cells) > 1 and (bare := [each for each in options.label if "=" not in each]):
        raise UserError(f"Say which target {bare[0]!r} is, as in --label {next(iter(cells))}={bare[0]}.")
    for name, column in settings_by_target("label", options.label, cells):
        several = "," in column and not table.find([column])
        columns = tuple(map(table.require, column.split(","))) if several else ()
        cells[name] = replace(cells[name], column=None if several else column, columns=columns)
    for name, separator in settings_by_target("separator", options.separator, cells):
        cells[name] = replace(cells[name], separator=separator)
    for name, blank in settings_by_target("blank", options.blank, cells):
        cells[name] = replace(cells[name], blank=blank, missing=tuple(filter(None, cells[name].missing)))
    for name, cell in settings_by_target("missing", options.missing, cells):
        blank_label = cells[name].blank if cell.strip() else None
        cells[name] = replace(cells[name], missing=(*cells[name].missing, cell.strip()), blank=blank_label)
    return cells


def _found_in(table: Table, targets: Targets, target: Target, cells: LabelCells) -> LabelCells:
    """Unless it has the training table's columns, a file may have those that `predict` would write."""
    if table.find(cells.columns or [(cells.column or target.name).split(".")[0]]):
        return cells
    if target.kind == "multilabel" and table.find(flags := targets.label_columns(target)):
        return LabelCells(target.name, columns=tuple(flags), missing=cells.missing)
    if cells.column and table.find([cells.column]):
        return cells
    return replace(cells, column=None, columns=(), blank=None if cells.columns else cells.blank)


def _spec(target: Target, cells: LabelCells) -> TargetSpec:
    columns = cells.columns
    if columns and (target.kind != "multilabel" or len(columns) != target.width):
        wanted = f"{target.width} columns of 0 and 1, or one" if target.kind == "multilabel" else "one column"
        raise UserError(f"--label names {len(columns)} columns, and {target.name} takes {wanted}.")
    by_key = {label_key(name): name for name in columns}
    if columns:
        # A label's own name keeps its place, and other names fill the rest in their order.
        keys = list(map(label_key, target.labels))
        others = (name for name in columns if label_key(name) not in keys or by_key[label_key(name)] != name)
        columns = tuple(by_key.get(key) or next(others, "") for key in keys)
    return (NumberedFromOne if cells.first_number else TargetSpec).model_construct(
        kind=target.kind,
        labels=cells.numbered or target.labels,
        label_names="the model" if cells.numbered else None,
        column=cells.column,
        columns=columns,
        separator=cells.separator if target.kind == "multilabel" else None,
        missing=cells.missing,
        blank=cells.blank,
        parent=target.parent,
    )


def _task(file: TextFile, specs: dict[str, TargetSpec]) -> Task:
    layout = file.layout
    keys = {key: getattr(layout, key) for key in ("encoding", "delimiter", "skip_bad_lines")}
    spec = TaskSpec.model_construct(targets=specs, id=file.id_name, **keys)
    return Task(file.path.stem, file.path, spec, from_flags=True)


def _as_written(target: Target, spec: TargetSpec, cells: Counter[str], notes: list[str]) -> TargetSpec:
    """With the separator that gives the model's labels, and the spellings of "no label" that are none."""
    known = set(map(label_key, target.labels))
    for cell, rows in cells.items():
        if cell.strip().casefold() in set(BLANKS) - known and cell.strip() not in spec.missing:
            notes.append(f"{target.name}: read {quoted(cell)} as no label ({counted(rows, 'row')}).")
            spec = spec.model_copy(update={"missing": (*spec.missing, cell.strip())})
    if target.kind != "multilabel" or has_lists(cells):
        return spec
    if not (spec.blank or any(map(str.strip, cells))):
        return spec.model_copy(update={"missing": (*spec.missing, "")})

    def understood(option: TargetSpec) -> int:
        return sum(
            n * (label_key(name) in known)
            for cell, n in cells.items()
            for name in names_in(cell, option) or ()
        )

    separators = (spec.separator or DEFAULT_SEPARATOR, *SEPARATORS)
    return max((spec.model_copy(update={"separator": each}) for each in separators), key=understood)


def _unseen(target: Target, spec: TargetSpec, cells: Counter[str], table: Table) -> dict[str, int]:
    """The commonest first."""
    known, spelled, rows = set(map(label_key, target.labels)), dict[str, str](), Counter[str]()
    for cell, count in cells.most_common():
        for name in _names(cell, spec, target, table):
            rows[spelled.setdefault(label_key(name), name.strip())] += count
    unseen = {label: count for label, count in rows.most_common() if label_key(label) not in known}
    if unseen and (len(unseen) == len(rows) or len(unseen) > MAX_LABELS):
        raise UserError(
            f"The column {spec.column or target.name!r} of {table.path} holds "
            f"{first_few(map(quoted, unseen))}, and the model's labels are "
            f"{first_few(map(quoted, target.labels))}. Use its names, or give another column with --label."
        )
    return unseen


def _names(cell: str, spec: TargetSpec, target: Target, table: Table) -> Sequence[str]:
    names = names_in(cell, spec) or ()
    if has_lists(names):
        place = table.places[table.column(spec.column or target.name).index(cell)]
        raise UserError(f"{place}: {target.name} is {quoted(cell)}, and the model gives one class. Keep one.")
    return names
