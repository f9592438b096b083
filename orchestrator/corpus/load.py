"""From a task to its corpus, with extra and weakly labelled rows if they are asked for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from orchestrator.corpus import format_1
from orchestrator.corpus.bundles import find_bundles
from orchestrator.corpus.cleaning import BY_COLUMN, NORMALISING, row_text
from orchestrator.corpus.copies import text_keys
from orchestrator.corpus.defaults import with_defaults
from orchestrator.corpus.extra import with_originals
from orchestrator.corpus.folds import HOLDOUT_SPLIT, hold_out
from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.io.values import prose
from orchestrator.corpus.labels.cells import first_number
from orchestrator.corpus.labels.matrix import encode_grades, encode_labels
from orchestrator.corpus.labels.targets import build_targets, with_trees
from orchestrator.corpus.profile import copies, quality_notes
from orchestrator.corpus.readers.registry import READERS, WEAK_READERS
from orchestrator.corpus.readers.splits import Splits
from orchestrator.corpus.readers.table import add_heldout_tables, extra_tables
from orchestrator.corpus.task import Task, TaskSpec
from orchestrator.corpus.task_names import safe_name
from orchestrator.errors import UserError, counted, suggest
from orchestrator.rows import CopyCounts, Corpus, LabelCells, Rows, TrainingTable, joined
from orchestrator.targets import Mask, Targets, label_key
from orchestrator.yaml_files import find_yaml, load_yaml


def load_task(task: str) -> Task:
    """A built-in task or a task file."""
    path = find_yaml(task, "tasks")
    spec = load_yaml(path, TaskSpec)
    if spec.reader not in READERS:
        raise UserError(
            f"{path}: reader: there is no reader {spec.reader!r}. {suggest(spec.reader, READERS)}"
        )
    return Task(safe_name(spec.name or path.stem), path, spec)


def task_name(task: str) -> str:
    """Checks the task file and reads no data. The name is safe as that of a folder."""
    return load_task(task).name


def load_corpus(task: str | Task, data: Path, weak: str | None = None) -> Corpus:
    """`data` holds the corpus's files, or is a parent of their folder. `weak` names a selection."""
    loaded = load_task(task) if isinstance(task, str) else task
    return parted(read_corpus(loaded, data, weak), loaded)


def parted(read: Corpus, task: Task) -> Corpus:
    """With its automatic hold-out, and with what its extra rows would give away."""
    return with_originals(hold_out(read, task))


def read_corpus(task: Task, data: Path, weak: str | None = None, as_format_1: bool = False) -> Corpus:
    """The rows as the files have them, before any are held out automatically.

    `as_format_1` reads them as for a sweep that was begun in a workspace of that format.
    """
    weak = weak or task.spec.weak
    if weak is not None and task.spec.reader not in WEAK_READERS:
        raise UserError(f"{task.name} has no weakly labelled rows to select from. Run it without them.")
    splits = add_heldout_tables(READERS[task.spec.reader](task, data), task, data)
    extra = extra_tables(task, data)
    if empty := [each.path for each in (splits.train, *splits.heldout.values(), *extra) if not each.rows]:
        raise UserError(f"{empty[0]} has no rows.")
    task = with_defaults(task, splits.train, data)
    targets = build_targets(task, splits.train)
    notes = [*splits.notes, *task.notes]
    spec, table = task.spec, TrainingTable(task.spec.id, label_cells=_label_cells(task.spec))
    cleaning = spec.cleaning if as_format_1 else _cleaning(spec)
    train = _rows(task, targets, splits.train, cleaning, notes)
    targets = with_trees(targets, train.labels, notes)
    train = replace(train, soft_labels=encode_grades(task, targets, splits.train, train.labels))
    heldout = {split: _rows(task, targets, rows, cleaning, notes) for split, rows in splits.heldout.items()}
    folds = _folds(task, splits.train)
    for split in _splits_to_train_on(task, splits):
        rows = _graded(task, targets, splits.heldout[split], heldout.pop(split))
        if not set(rows.ids).isdisjoint(train.ids):
            # Rows with one id would share a fold.
            rows = replace(rows, ids=tuple(f"{split}:{each}" for each in rows.ids))
        train = joined(train, rows)
        folds = folds and folds + _moved_folds(task, splits.heldout[split], rows, sorted(set(folds)))
        notes.append(f"The {counted(len(rows), 'row')} of {split} are training rows, and no longer held out.")
    train = replace(train, folds=folds)
    added = [_extra_rows(task, targets, each, cleaning, notes) for each in extra]
    sources = tuple(cell for each in extra for cell in _sources(task, each))
    # To make room for the search for copies.
    del splits, extra
    corpus = Corpus(task.name, targets, train, heldout, cleaning, None, tuple(notes), spec.text, table)
    corpus = replace(corpus, extra=joined(*added), sources=sources) if added else corpus
    if as_format_1:
        corpus = replace(corpus, train=replace(train, bundles=format_1.bundles(corpus)), as_format_1=True)
    else:
        corpus = _with_bundles(corpus)
    if weak is None:
        return corpus
    return add_weak_rows(corpus, *WEAK_READERS[spec.reader](task, targets, data, weak))


def add_weak_rows(corpus: Corpus, selected: Rows, notes: Sequence[str]) -> Corpus:
    """As extra rows, but for those whose text is held out, or has a better label as a training row's."""
    in_heldout, in_training = _weak_overlap(corpus, selected)
    keep = ~(in_heldout | in_training)
    left_out = (
        f"Left out {counted(int(in_heldout.sum()), 'weak row')} whose text is in a held-out split, "
        f"and {int((in_training & ~in_heldout).sum()):,} whose text is a training row's."
    )
    if not keep.any():
        raise UserError(" ".join([*notes, left_out, "No weak row remains: try another selection, or none."]))
    weak = Rows(
        tuple(compress(selected.ids, keep)), tuple(compress(selected.texts, keep)), selected.labels[keep]
    )
    extra = joined(*filter(None, [corpus.extra]), weak)
    return replace(corpus, extra=extra, notes=(*corpus.notes, *notes, left_out))


def _label_cells(spec: TaskSpec) -> tuple[LabelCells, ...]:
    return tuple(
        LabelCells(
            name,
            *(each.column, each.columns, each.separator, each.missing, each.blank),
            each.labels if each.label_names else (),
            first_number(each),
        )
        for name, each in spec.targets.items()
    )


def _splits_to_train_on(task: Task, splits: Splits) -> list[str]:
    """Rows that would be held out automatically are among the training rows already."""
    known = list(splits.heldout) or [HOLDOUT_SPLIT]
    for split in (each for each in task.spec.train_on if each not in known):
        raise UserError(f"{task.name} has no held-out split {split!r} to train on. {suggest(split, known)}")
    return [split for split in splits.heldout if split in task.spec.train_on]


def _extra_rows(
    task: Task, targets: Targets, table: Table, cleaning: tuple[str, ...], notes: list[str]
) -> Rows:
    """They need no id, group or grade."""
    lacking = {key: None for key in ("id", "group") if not table.find([getattr(task.spec, key) or ""])}
    task = replace(task, spec=task.spec.model_copy(update=lacking))
    return _graded(task, targets, table, _rows(task, targets, table, cleaning, notes))


def _graded(task: Task, targets: Targets, table: Table, rows: Rows) -> Rows:
    graded = all(table.find([each.soft.column]) for each in task.spec.targets.values() if each.soft)
    return replace(rows, soft_labels=encode_grades(task, targets, table, rows.labels)) if graded else rows


def _sources(task: Task, table: Table) -> list[str]:
    return table.column(task.spec.source) if task.spec.source else [""] * len(table.rows)


def _folds(task: Task, table: Table) -> tuple[str, ...] | None:
    if not (column := task.spec.fold_column):
        return None
    if "" in (cells := tuple(map(label_key, table.column(column)))):
        place, rows = table.places[cells.index("")], counted(cells.count(""), "such row")
        raise UserError(f"{place}: {column} is empty ({rows}). Give each training row a fold.")
    return cells


def _moved_folds(task: Task, table: Table, rows: Rows, names: list[str]) -> tuple[str, ...]:
    """A held-out row that is in none of the folds gets one by its text, and so shares it with its copies."""
    column = table.find([str(task.spec.fold_column)])
    cells = map(label_key, table.column(column) if column else [""] * len(rows))
    dealt = (names[key % len(names)] for key in text_keys(rows.texts, ()).tolist())
    return tuple(cell if cell in names else other for cell, other in zip(cells, dealt, strict=True))


def _cleaning(spec: TaskSpec) -> tuple[str, ...]:
    """Normalising comes last, since `emoji_to_words` needs the characters that join an emoji's parts."""
    wanted = spec.normalise and not set(spec.cleaning) & set(NORMALISING)
    return (*[BY_COLUMN] * (len(spec.text) > 1), *spec.cleaning, *["normalise"] * wanted)


def _with_bundles(corpus: Corpus) -> Corpus:
    found = find_bundles(corpus)
    duplicates, conflicts = copies(found.keys, corpus.train.labels)
    corpus = replace(
        corpus,
        train=replace(corpus.train, bundles=found.numbers),
        copies=CopyCounts(duplicates, found.near_copies, len(conflicts)),
    )
    return replace(corpus, notes=(*corpus.notes, *quality_notes(corpus, conflicts, found.notes)))


def _rows(task: Task, targets: Targets, table: Table, cleaning: tuple[str, ...], notes: list[str]) -> Rows:
    notes += table.notes
    parts = (map(prose, table.column(name)) for name in task.spec.text)
    texts = tuple(row_text(cells, cleaning) for cells in zip(*parts, strict=True))
    if not any(map(str.strip, texts)):
        columns = " and ".join(task.spec.text)
        raise UserError(f"{columns} is empty in every row of {table.path}. Name the column of texts.")
    labels = encode_labels(task, targets, table, notes)
    if all(np.isnan(labels[:, targets.columns(target)]).all() for target in targets.scored):
        names = " or ".join(target.name for target in targets.scored)
        second_file = "--test-labels" if task.from_flags else "`heldout_labels`"
        raise UserError(
            f"{table.path} has no labels for {names}. Add them, give their file with {second_file}, "
            "or take the file out of the task."
        )
    return Rows(table.ids(task.spec.id), texts, labels, groups=_groups(task, table, notes))


def _groups(task: Task, table: Table, notes: list[str]) -> tuple[str, ...] | None:
    if not (column := task.spec.group):
        return None
    if not table.find([column]):
        notes.append(
            f"{table.path.name} has no column {column}, so it may share groups with the training rows."
        )
        return None
    groups = tuple(map(str.strip, table.column(column)))
    if empty := groups.count(""):
        notes.append(
            f"{table.path.name}: {column} is empty on {counted(empty, 'row')}, each a group of its own."
        )
    return groups


def _weak_overlap(corpus: Corpus, selected: Rows) -> tuple[Mask, Mask]:
    heldout = [text for rows in corpus.heldout.values() for text in rows.texts]
    keys_of = format_1.text_keys if corpus.as_format_1 else text_keys
    keys = keys_of(selected.texts, corpus.cleaning)
    in_heldout, in_training = (
        np.isin(keys, keys_of(texts, corpus.cleaning)) for texts in (heldout, corpus.train.texts)
    )
    return in_heldout, in_training
