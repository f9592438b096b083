"""Bringing the record of all of a task's sweeps in line with the workspace's files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from filelock import Timeout
from mlflow.entities import Run

from orchestrator.tracking.experiment import Experiment, sweep_key
from orchestrator.tracking.ownership import writing
from orchestrator.tracking.trials import TrialRuns
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep


class TaskRecord:
    """Only for the holder of the lock on the task's trial runs."""

    def __init__(self, workspace: Workspace, sweep: Sweep) -> None:
        self._workspace, self._sweep = workspace, sweep
        self._experiment = Experiment(workspace, sweep)
        self.runs = TrialRuns(self._experiment, sweep)

    def catch_up(self, trials: Iterable[Trial]) -> Iterator[None]:
        """`trials` are this sweep's. It yields before each trial, where the caller may break off."""
        yield from _record(self.runs, trials)
        for other in self._workspace.sweeps_of(self._sweep.task):
            if other.folder != self._sweep.folder:
                runs = TrialRuns(Experiment(self._workspace, other), other)
                yield from _record(runs, other.trials_at_rest())
        # Every fold has its finished run by now, so these are second ones.
        for run in _left_running(self._experiment, "fold"):
            self._experiment.discard(run)
        close_killed_ensembles(self._experiment)


def fill_in(workspace: Workspace, sweep: Sweep) -> None:
    """For a command other than `sweep`. While one of those runs, the trials are left to it."""
    if not workspace.is_sweeping(sweep.task):
        with suppress(Timeout), writing(workspace, sweep.task, "trial").acquire(blocking=False):
            for _ in TaskRecord(workspace, sweep).catch_up(sweep.trials_at_rest()):
                pass
            return
    close_killed_ensembles(Experiment(workspace, sweep))


def close_killed_ensembles(experiment: Experiment) -> None:
    client, lock = experiment.client, writing(experiment.workspace, experiment.task, "ensemble")
    with suppress(Timeout), lock.acquire(blocking=False):
        for run in _left_running(experiment, "ensemble"):
            for model in client.search_logged_models([experiment.id], f"source_run_id = '{run.info.run_id}'"):
                if model.status == "PENDING":
                    client.finalize_logged_model(model.model_id, "FAILED")
            client.set_terminated(run.info.run_id, "KILLED")


def _record(runs: TrialRuns, trials: Iterable[Trial]) -> Iterator[None]:
    for trial in sorted(filter(runs.is_behind, trials), key=lambda trial: not runs.is_open(trial.number)):
        yield
        runs.record(trial)


def _left_running(experiment: Experiment, kind: str) -> list[Run]:
    ours = {sweep_key(sweep) for sweep in experiment.workspace.sweeps_of(experiment.task)}
    runs = experiment.runs(f"attributes.status = 'RUNNING' and tags.kind = '{kind}'")
    return [run for run in runs if run.data.tags.get("sweep") in ours]
