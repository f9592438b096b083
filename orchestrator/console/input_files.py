"""The files that a command's output must never replace: what it reads, and what its model learnt from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.exporting.destination import Input
from orchestrator.workspace.layout import Workspace

# A workspace may be a folder that holds the user's own files too.
STORED = ("tasks", "cache", "claims", "mlflow-artifacts", "mlflow-writers", "mlflow.db", "workspace.json")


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
            "a list of labels": [target.label_names for target in spec.targets.values()],
        }
        for role, files in roles.items():
            for file in filter(None, files):
                with suppress(UserError):
                    yield Input(locate(file, task, data or copy.parent), f"{role} of the task {name!r}")
