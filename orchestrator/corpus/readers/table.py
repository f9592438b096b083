"""A user's own tables, named in the task file or by flags."""

from dataclasses import replace
from pathlib import Path

from orchestrator.corpus.headers import ID_NAMES, TEXT_NAMES, column_key
from orchestrator.corpus.readers.label_files import with_labels
from orchestrator.corpus.readers.splits import Splits, refuse_unused_split, split_by_column, split_column
from orchestrator.corpus.structured_cells import with_label_lists
from orchestrator.corpus.tables import Table, read_table
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError


def read_tables(task: Task, data: Path) -> Splits:
    table = _read(locate(task.spec.train or "", task, data), task)
    table = with_label_lists(table, task)
    if not task.spec.split:
        refuse_unused_split(task, table)
    column = split_column(task.spec, table)
    return split_by_column(table, column) if column else Splits(table, {})


def add_heldout_tables(splits: Splits, task: Task, data: Path) -> Splits:
    """Adds those that the task names to what its reader found."""
    heldout = dict(splits.heldout)
    for split, name in task.spec.heldout.items():
        path = locate(name, task, data)
        if split in heldout:
            raise UserError(f"Both {splits.train.path} and {path} have the rows of {split!r}. Give only one.")
        if labels := task.spec.heldout_labels.get(split):
            table = with_labels(_read_unlabelled(path, task), locate(labels, task, data), task)
        else:
            table = _read(path, task)
        heldout[split] = with_label_lists(table, task)
    moved = [
        f"{name} is gone, so {locate(name, task, data)} was read in its place."
        for name in _file_names(task)
        if (written := Path(name).expanduser()).is_absolute() and not written.is_file()
    ]
    return replace(splits, heldout=heldout, notes=[*splits.notes, *moved])


def locate(name: str, task: Task, data: Path) -> Path:
    written = Path(name).expanduser()
    ending = _own_ending(written, task) if written.is_absolute() else written
    candidates = dict.fromkeys([task.path.parent / written, data / ending, data / task.name / ending])
    for path in candidates:
        if path.is_file():
            return path
    if written.is_absolute():
        raise UserError(
            f"{task.path} names the file {name}, which is gone, and {data} has no {ending}. "
            f"Put it back, or give the folder that now holds {ending} with --data."
        )
    raise UserError(
        f"{task.path} names the file {name}, which is not at {' or '.join(map(str, candidates))}. "
        "Put it beside the task file, or give its folder with --data."
    )


def _file_names(task: Task) -> list[str]:
    spec = task.spec
    label_names = (target.label_names for target in spec.targets.values())
    names = (spec.train, *spec.heldout.values(), *spec.heldout_labels.values(), *label_names)
    return list(dict.fromkeys(filter(None, names)))


def _own_ending(path: Path, task: Task) -> Path:
    """The file's name, with as many folders as tell train/rows.csv from the task's test/rows.csv."""
    others = {Path(name).expanduser() for name in _file_names(task)} - {path}
    for length in range(1, len(path.parts)):
        if all(other.parts[-length:] != path.parts[-length:] for other in others):
            return Path(*path.parts[-length:])
    return path.relative_to(path.anchor)


def _read_unlabelled(path: Path, task: Task) -> Table:
    """With no header, it may have all the training table's columns, or all but the labels."""
    labels = set(map(column_key, task.spec.label_columns))
    others = tuple(name for name in task.spec.columns if column_key(name) not in labels)
    try:
        return _read(path, task)
    except UserError:
        if not others:
            raise
    return _read(path, replace(task, spec=task.spec.model_copy(update={"columns": others})))


def _read(path: Path, task: Task) -> Table:
    spec = task.spec
    expected = [*(spec.text or TEXT_NAMES), *([spec.id] if spec.id else ID_NAMES), *spec.label_columns]
    return read_table(path, [*expected, *filter(None, (spec.group, spec.split))], spec.layout)
