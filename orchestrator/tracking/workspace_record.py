"""Bringing the workspace's own MLflow database in line with the files of all its tasks."""

from collections.abc import Callable
from contextlib import suppress

from filelock import Timeout
from mlflow import MlflowClient

from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.ensembles import fill_in_ensembles
from orchestrator.tracking.store import cause_of, short_waits, tracking_uri
from orchestrator.tracking.trials import fill_in


def fill_in_all(workspace: Workspace, warn: Callable[[str], None]) -> None:
    """A task that cannot be read stops no other."""
    behind = {}
    with short_waits():
        for task in workspace.swept_tasks():
            try:
                _fill_in_task(workspace, task)
            except Exception as error:  # MLflow, its database and the workspace's files share no base class.
                behind[task] = cause_of(error)
    if behind:
        warn(f"MLflow's record of {', '.join(behind)} may be behind: {next(iter(behind.values()))}")


def _fill_in_task(workspace: Workspace, task: str) -> None:
    # Only new work on a task brings back an experiment that the user deleted.
    found = MlflowClient(tracking_uri(workspace)).get_experiment_by_name(task)
    if found is not None and found.lifecycle_stage == "deleted":
        return
    sweep = workspace.current_sweep(task)
    fill_in(workspace, sweep)
    # An `ensemble` that holds the lock does the same.
    with suppress(Timeout), workspace.publishing(task).acquire(blocking=False):
        fill_in_ensembles(workspace, sweep)
