"""From what was typed to a stored task, a data folder, an ensemble and the files that it was made from."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.corpus.task_names import (
    named_like_a_table,
    named_like_a_task_file,
    safe_name,
    table_task_name,
)
from orchestrator.errors import UserError
from orchestrator.exporting.destination import Input
from orchestrator.storage.workspace import Workspace

# A workspace may be a folder that holds the user's own files too. `claims` holds the leases.
STORED = ("tasks", "cache", "claims", "mlflow-artifacts", "mlflow-writers", "mlflow.db", "workspace.json")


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
    from orchestrator.cli.task_names import task_swept_from

    return task_swept_from(given, workspace, name)


def data_folder(given: Path | None, workspace: Workspace, task: str) -> Path:
    last = workspace.last_call(task)
    chosen = given or os.environ.get("ORCHESTRATOR_DATA") or (last and last.data) or "data"
    return Path(chosen).expanduser().resolve()


def ensemble_folder(
    task_or_folder: str,
    workspace: Path,
    tell: Callable[[str], None] = lambda note: None,
    sweep: str | None = None,
) -> Path:
    """A swept task wins over a folder of the same name, unless that folder is an ensemble.

    For a task, `tell` is given a note on which of its ensembles it is.
    """
    given = Path(task_or_folder).expanduser()
    if (given / "ensemble.json").is_file() or (given / "export.json").is_file():
        if sweep:
            raise UserError(f"{given} is a model already. Give --sweep with a task's name, or leave it out.")
        if (given / "ensemble.json").is_file():
            return given
    opened = Workspace(workspace, sweep)
    name = task_named(task_or_folder, opened) or ""
    looks_like_a_folder = given.is_dir() or given.name != name
    is_file = given.is_file() or named_like_a_table(given)
    if not is_file and looks_like_a_folder and name not in opened.swept_tasks():
        return given
    folder = opened.latest_ensemble(name, tell)
    if is_file and (behind := opened.sweep_behind(folder)):
        from orchestrator.cli.task_names import check_learnt_from

        check_learnt_from(task_or_folder, opened, name, behind)
    return folder


def input_files(workspace: Path, model: Path, task: str | None, files: Sequence[Path]) -> Iterator[Input]:
    """`task` is as it was typed, and may be a file. Lazy, since a new output needs no task file read."""
    yield from (Input(file, "the input file") for file in files)
    yield Input(model, "the model's folder")
    if task and (typed := Path(task).expanduser()).is_file():
        yield Input(typed, "the file that names the task")
    # A model may be given as a folder of another workspace.
    for root in dict.fromkeys([workspace.expanduser().resolve(), *model.resolve().parents[3:4]]):
        if (root / "workspace.json").is_file():
            yield from _swept_tables(root)
            yield from (Input(root / name, f"the workspace's {name}") for name in STORED)


def _swept_tables(root: Path) -> Iterator[Input]:
    # Imported here because a new output needs no task file read.
    from orchestrator.corpus.load import load_task
    from orchestrator.corpus.readers.table import locate

    for copy in (*root.glob("tasks/*/task.yaml"), *root.glob("tasks/*/sweeps/*/task.yaml")):
        name, data = copy.relative_to(root).parts[1], None
        # Damage to one task's record hides no other's tables.
        with suppress(UserError):
            data = (call := Workspace(root).last_call(name)) and Path(call.data)
        try:
            task = load_task(str(copy))
        except UserError:
            continue
        spec = task.spec
        if spec.train is None and data:
            yield Input(data, f"the data folder of the task {name!r}")
        roles: dict[str, list[str | None]] = {
            "the training table": [spec.train],
            "a held-out table": [*spec.heldout.values(), *spec.heldout_labels.values()],
            "a table of extra rows": [*spec.extra],
            "a list of labels": [target.label_names for target in spec.targets.values()],
        }
        for role, files in roles.items():
            for file in filter(None, files):
                with suppress(UserError):
                    yield Input(locate(file, task, data or copy.parent), f"{role} of the task {name!r}")
