"""From what was typed to a stored task, a data folder or an ensemble."""

import os
from collections.abc import Callable
from pathlib import Path

from orchestrator.corpus.task_names import (
    named_like_a_table,
    named_like_a_task_file,
    safe_name,
    table_task_name,
)
from orchestrator.errors import UserError
from orchestrator.workspace.layout import Workspace


def stored_name(task: str | None) -> str | None:
    """A task file stands for the task that it describes, and a table, even a deleted one, for its stem."""
    if task is None:
        return None
    path = Path(task).expanduser()
    if named_like_a_table(path):
        return table_task_name(path)
    if not path.is_file():
        return safe_name(task) if task and path.name == task else task
    # Imported here because a plain name needs no task file read.
    from orchestrator.corpus.load import task_name

    try:
        return task_name(task)
    except UserError:
        if named_like_a_task_file(path):
            raise
        return safe_name(path.stem)


def task_named(given: str | None, workspace: Workspace) -> str | None:
    """As `stored_name`, but a file stands for the task that was swept from it, whatever that is called."""
    name = stored_name(given)
    if given is None or name is None:
        return None
    path = Path(given).expanduser()
    if not (named_like_a_table(path) or path.is_file()):
        return name
    # Imported here because a plain name needs no task file read.
    from orchestrator.console.task_sources import task_swept_from

    return task_swept_from(given, workspace, name)


def data_folder(given: Path | None, workspace: Workspace, task: str) -> Path:
    last = workspace.last_call(task)
    chosen = given or os.environ.get("ORCHESTRATOR_DATA") or (last and last.data) or "data"
    return Path(chosen).expanduser().resolve()


def ensemble_folder(
    task_or_folder: str, workspace: Path, tell: Callable[[str], None] = lambda note: None
) -> Path:
    """A swept task wins over a folder of the same name, unless that folder is an ensemble.

    For a task, `tell` hears which of its ensembles it is.
    """
    given = Path(task_or_folder).expanduser()
    if (given / "ensemble.json").is_file():
        return given
    opened = Workspace(workspace)
    name = task_named(task_or_folder, opened) or ""
    looks_like_a_folder = given.is_dir() or given.name != name
    is_file = given.is_file() or named_like_a_table(given)
    if not is_file and looks_like_a_folder and name not in opened.swept_tasks():
        return given
    folder = opened.latest_ensemble(name, tell)
    if is_file and (sweep := opened.sweep_behind(folder)):
        from orchestrator.console.task_sources import check_learnt_from

        check_learnt_from(task_or_folder, opened, name, sweep)
    return folder
