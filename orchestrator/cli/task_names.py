"""Which table and targets a task's name stands for, so that one name never means two things in silence."""

import filecmp
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.corpus.load import load_task
from orchestrator.corpus.task import Task
from orchestrator.corpus.task_names import named_like_a_table
from orchestrator.errors import UserError
from orchestrator.rows import Corpus, Rows
from orchestrator.storage.files import DamagedError
from orchestrator.storage.sweeps import Sweep, data_hash
from orchestrator.storage.workspace import Workspace


@dataclass(frozen=True)
class Source:
    # Absolute, unless it is found through --data. None for a corpus with a reader of its own.
    table: Path | None
    # Each target's columns. None where only a table was named.
    targets: dict[str, frozenset[str]] | None = None

    @classmethod
    def of(cls, task: Task) -> "Source":
        targets = {name: frozenset(each.label_columns(name)) for name, each in task.spec.targets.items()}
        if task.spec.train is None:
            return cls(None, targets)
        table = Path(task.spec.train).expanduser()
        found = task.path.parent / table
        return cls(found.resolve() if found.is_file() or table.is_absolute() else table, targets)

    @property
    def is_gone(self) -> bool:
        return self.table is not None and not self.table.is_file()

    def __str__(self) -> str:
        columns = sorted(column for each in (self.targets or {}).values() for column in each)
        return f"{', '.join(columns)} in {self.table or 'a built-in corpus'}"


def check_name(workspace: Workspace, task: Task, corpus: Corpus, named: bool) -> list[str]:
    """Refuses a name that stands for another table or other targets, unless the user `named` it."""
    old, new = _stored(workspace, task.name), Source.of(task)
    if old is None or _carries_on(workspace, corpus, old, new):
        return []
    if named:
        return [f"{task.name!r} was the task of {old}, and becomes that of {new}. Its sweeps are kept."]
    raise UserError(
        f"The name {task.name!r} is taken in {workspace.root}, by the task of {old}. "
        f"Give this one its own with --name NAME, or let it take that one's place with --name {task.name}."
    )


def task_swept_from(file: str, workspace: Workspace, name: str) -> str:
    """The task that a table or task file stands for. `name` is the one that it gets by default."""
    given = _given(file)
    stored = {task: source for task in workspace.swept_tasks() if (source := _stored(workspace, task))}
    tasks = [task for task, source in stored.items() if _is(given, source)]
    if name in tasks or not (tasks or name in stored):
        return name
    if len(tasks) > 1:
        raise UserError(f"{file} was swept as several tasks. Give one's name: {', '.join(tasks)}.")
    if tasks:
        return tasks[0]
    earlier = filter(None, (_stored(workspace, name, each) for each in workspace.sweep_folders(name)))
    lost_the_name = stored[name].is_gone and any(_is(given, each) for each in earlier)
    if _may_be(file, given, stored[name]) and not lost_the_name:
        return name
    raise UserError(
        f"{name!r} in {workspace.root} is the task of {stored[name]}, and not of {file}. "
        f"Give {name} if you mean that task, or sweep {file} with --name NAME."
    )


def check_learnt_from(file: str, workspace: Workspace, task: str, sweep: Path) -> None:
    """An earlier sweep's ensemble may be of a table that has since lost the name."""
    old, current = _stored(workspace, task, sweep), _stored(workspace, task)
    given = _given(file)
    if old and current and (old.targets != current.targets or not _may_be(file, given, old)):
        raise UserError(
            f"The ensemble of {task!r} has learnt {old}. Run `orchestrator ensemble {task}` "
            f"for one of {file}, or give {task} if you mean the earlier one."
        )


def _stored(workspace: Workspace, task: str, sweep: Path | None = None) -> Source | None:
    for path in workspace.task_files(task, sweep):
        with suppress(UserError):
            return Source.of(load_task(str(path)))
    return None


def _given(file: str) -> Source:
    path = Path(file).expanduser()
    if not named_like_a_table(path):
        with suppress(UserError):
            return Source.of(load_task(file))
    return Source(path.resolve())


def _is(given: Source, stored: Source) -> bool:
    return given.table == stored.table and given.targets in (None, stored.targets)


def _may_be(file: str, given: Source, stored: Source) -> bool:
    """Whether the stored table could be the given one, moved, copied or named from another folder."""
    if given.targets not in (None, stored.targets):
        return False
    if given.table is None or stored.table is None or given.table == stored.table:
        return given.table == stored.table
    if not (given.is_gone or stored.is_gone):
        return filecmp.cmp(given.table, stored.table, shallow=False)
    # One that is gone cannot be compared, so the path as it was typed has to fit.
    typed = Path(file).expanduser().parts if given.targets is None else given.table.parts[-1:]
    return stored.table.parts[-len(typed) :] == typed


def _carries_on(workspace: Workspace, corpus: Corpus, old: Source, new: Source) -> bool:
    if old == new:
        return True
    try:
        sweep = workspace.current_sweep(corpus.name)
        if sweep.design.data_hash == data_hash(corpus):
            return True
        return old.targets == new.targets and _has_rows_of(sweep, corpus, may_have_grown=old.is_gone)
    except DamagedError:
        return False


def _has_rows_of(sweep: Sweep, corpus: Corpus, may_have_grown: bool) -> bool:
    """Held-out rows count on both sides, since another --holdout moves rows between the two."""
    if not _labelled([sweep.train]) <= _labelled([corpus.train, *corpus.heldout.values()]):
        return False
    earlier = filter(None, [sweep.train, sweep.spare, *sweep.heldout().values()])
    return may_have_grown or _labelled([corpus.train]) <= _labelled(earlier)


def _labelled(parts: Iterable[Rows]) -> set[tuple[str, bytes]]:
    return {
        (text, labels.tobytes())
        for rows in (each.take(each.labelled) for each in parts)
        for text, labels in zip(rows.texts, np.nan_to_num(rows.labels, nan=-1), strict=True)
    }
