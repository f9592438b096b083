"""From a task's name or file to its corpus."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator.corpus.labels import build_targets, encode_grades, encode_labels
from orchestrator.corpus.readers.registry import READERS, WEAK_READERS
from orchestrator.corpus.summary import quality_notes
from orchestrator.corpus.tables import Table
from orchestrator.corpus.task import Task, TaskSpec
from orchestrator.corpus.weak import add_weak_rows
from orchestrator.errors import UserError, suggest
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Targets
from orchestrator.yaml_files import find_yaml, load_yaml


def load_task(task: str) -> Task:
    path = find_yaml(task, "tasks")
    spec = load_yaml(path, TaskSpec)
    if spec.reader not in READERS:
        raise UserError(
            f"{path}: reader: there is no reader {spec.reader!r}. {suggest(spec.reader, READERS)}"
        )
    # 60 characters stay within a file name's 255 bytes in any script.
    name = re.sub(r"[^\w.-]+", "_", spec.name or path.stem)[:60].strip(".-")
    return Task(name or "task", path, spec)


def task_name(task: str) -> str:
    """Checks the task file and reads no data. The name is safe as that of a folder."""
    return load_task(task).name


def text_column(task: str) -> str:
    return load_task(task).spec.text


def load_corpus(task: str, data: Path, weak: str | None = None) -> Corpus:
    """`data` holds the corpus's files, or is a parent of their folder. `weak` names a selection."""
    loaded = load_task(task)
    if weak is not None and loaded.spec.reader not in WEAK_READERS:
        raise UserError(f"{loaded.name} has no weakly labelled rows to select from. Run it without them.")
    splits = READERS[loaded.spec.reader](loaded, data)
    for table in (splits.train, *splits.heldout.values()):
        if not table.rows:
            raise UserError(f"{table.path} has no rows.")
    splits.train.require(loaded.spec.text)
    targets = build_targets(loaded, splits.train)
    notes = list(splits.notes)
    train = _rows(loaded, targets, splits.train, notes)
    train = replace(train, soft_labels=encode_grades(loaded, targets, splits.train, train.labels))
    heldout = {split: _rows(loaded, targets, table, notes) for split, table in splits.heldout.items()}
    corpus = Corpus(loaded.name, targets, train, heldout, loaded.spec.cleaning)
    corpus = replace(corpus, notes=(*notes, *quality_notes(corpus)))
    if weak is None:
        return corpus
    return add_weak_rows(corpus, *WEAK_READERS[loaded.spec.reader](loaded, targets, data, weak))


def _rows(task: Task, targets: Targets, table: Table, notes: list[str]) -> Rows:
    notes += table.notes
    texts = tuple(table.column(task.spec.text))
    labels = encode_labels(task, targets, table, notes)
    if all(np.isnan(labels[:, targets.columns(target)]).all() for target in targets.scored):
        names = " or ".join(target.name for target in targets.scored)
        raise UserError(
            f"{table.path} has no labels for {names}. Add them, or take the file out of the task."
        )
    return Rows(table.ids(task.spec.id)[1], texts, labels)
