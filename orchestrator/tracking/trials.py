"""A run for each trial of a task's sweeps, with one for each fold nested under it."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from filelock import Timeout
from mlflow.entities import Run

from orchestrator.metrics import metric_setting
from orchestrator.storage.records import FoldReport, Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Targets
from orchestrator.tracking.experiment import Experiment, Point, milliseconds, mlflow_name, sweep_tag
from orchestrator.tracking.ownership import writing

PARENT = "mlflow.parentRunId"

STATUSES = {
    "running": "RUNNING",
    "waiting": "SCHEDULED",
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "fail": "FAILED",
}
LONGEST_RUN_NAME = 250
NEW = {"state": "new", "folds_done": "0"}
CHANGING_TAGS = (*NEW, "error", "collapsed", "cross_fitted")
# Marks a run that was deleted here. One that the user deleted is not made again.
REPLACED = "replaced"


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
        _close_killed_ensembles(self._experiment)


def fill_in(workspace: Workspace, sweep: Sweep) -> None:
    """For a command other than `sweep`. While one of those runs, the trials are left to it."""
    if not workspace.is_sweeping(sweep.task):
        with suppress(Timeout), writing(workspace, sweep.task, "trial").acquire(blocking=False):
            for _ in TaskRecord(workspace, sweep).catch_up(sweep.trials_at_rest()):
                pass
            return
    _close_killed_ensembles(Experiment(workspace, sweep))


@dataclass
class _Recorded:
    run: str
    started: float
    status: str = "RUNNING"
    tags: dict[str, str] = field(default_factory=NEW.copy)
    score: float | None = None
    has_parameters: bool = False
    deleted: bool = False
    # An interrupted attempt may have written more than the tags say.
    in_doubt: bool = False

    @classmethod
    def found(cls, run: Run) -> "_Recorded":
        return cls(
            run.info.run_id,
            run.info.start_time / 1000,
            run.info.status,
            {name: value for name, value in run.data.tags.items() if name in CHANGING_TAGS},
            run.data.metrics.get("score"),
            has_parameters=bool(run.data.params),
            deleted=run.info.lifecycle_stage == "deleted",
            in_doubt=True,
        )

    @property
    def folds_done(self) -> int:
        return int(self.tags["folds_done"])

    def was_rescored(self, trial: Trial) -> bool:
        """Release 1's scores were not cross-fitted, and are worked out again when its sweep carries on."""
        return trial.cross_fitted and self.folds_done > 0 and "cross_fitted" not in self.tags

    def leads_to(self, trial: Trial) -> bool:
        """False if the trial was begun again."""
        if self.score is None or math.isnan(self.score) or self.was_rescored(trial):
            return self.folds_done <= trial.folds_done
        later = trial.history[max(self.folds_done - 1, 0) :]
        return any(math.isclose(self.score, score, abs_tol=1e-6) for score in later)


class TrialRuns:
    """Searches the store once. A failed call may have been carried out, so make a new object after one."""

    def __init__(self, experiment: Experiment, sweep: Sweep) -> None:
        self.experiment, self.client, self.sweep = experiment, experiment.client, sweep
        self._recorded: dict[int, _Recorded] = {}
        runs = experiment.runs(f"tags.kind = 'trial' and tags.sweep = '{experiment.sweep_tag}'", True)
        # A request that timed out may still make its run, after another was made in its place.
        for run in sorted(runs, key=_progress, reverse=True):
            number, found = int(run.data.tags["trial"]), _Recorded.found(run)
            if REPLACED not in run.data.tags and number not in self._recorded:
                self._recorded[number] = found
            elif not found.deleted:
                self._discard(found.run)

    def is_open(self, number: int) -> bool:
        recorded = self._recorded.get(number)
        return recorded is not None and recorded.status == "RUNNING" and not recorded.deleted

    def close_open(self) -> None:
        """One call for each, where there may be no time to record their folds."""
        for number in filter(self.is_open, self._recorded):
            self._set_status(self._recorded[number], STATUSES["waiting"], time.time())

    def is_behind(self, trial: Trial) -> bool:
        if (recorded := self._recorded.get(trial.number)) is None:
            return True
        same = (recorded.status, recorded.tags) == (STATUSES[trial.state], _tags(trial))
        return not recorded.deleted and not (same and recorded.leads_to(trial))

    def record(self, trial: Trial) -> None:
        if not self.is_behind(trial):
            return
        reports = [self.sweep.fold_report(trial.number, fold) for fold in range(trial.folds_done)]
        recorded = self._run_for(trial, reports)
        ended = max([recorded.started, *(report.started + report.seconds for report in reports)])
        run, tags, metrics = recorded.run, _tags(trial), _metrics(trial, reports, recorded.folds_done)
        if recorded.was_rescored(trial):
            # The run stays, with the user's notes on it. Of two points at one step, MLflow shows the later.
            self.experiment.log(run, metrics=_metrics(trial, reports, 0))
        earlier = _earlier_folds(self.experiment, run) if metrics and recorded.in_doubt else {}
        for fold in range(recorded.folds_done, trial.folds_done):
            _record_fold(self.experiment, run, trial.number, fold, reports[fold], earlier.get(fold))
        for name in recorded.tags.keys() - tags.keys():
            self.client.delete_tag(run, name)
        if metrics and recorded.in_doubt:
            metrics, recorded.in_doubt = self.experiment.unlogged(run, metrics), False
        settings = trial.recipe.settings() | self.experiment.provenance | metric_names(self.sweep.targets)
        parameters = {} if recorded.has_parameters else settings
        if parameters:
            self.experiment.log_dataset(run)
        # After the folds, since `folds_done` is what says that they were written.
        self.experiment.log(run, parameters, metrics, tags, at=ended)
        recorded.tags, recorded.score, recorded.has_parameters = tags, trial.score, True
        self._set_status(recorded, STATUSES[trial.state], ended)

    def _run_for(self, trial: Trial, reports: list[FoldReport]) -> _Recorded:
        if recorded := self._recorded.get(trial.number):
            if recorded.leads_to(trial):
                return recorded
            # MLflow cannot take a point back.
            self._discard(recorded.run)
        started = min((report.started for report in reports), default=time.time())
        tags = {"trial": str(trial.number), **self.experiment.origin_of(trial.number), **NEW}
        name = f"trial {trial.number}: {trial.recipe.brief()}"[:LONGEST_RUN_NAME]
        run = self.experiment.start(name, "trial", tags, started)
        self._recorded[trial.number] = _Recorded(run, started)
        return self._recorded[trial.number]

    def _set_status(self, recorded: _Recorded, status: str, ended: float) -> None:
        if status == recorded.status:
            return
        if status in (STATUSES["running"], STATUSES["waiting"]):
            self.client.update_run(recorded.run, status)
        else:
            self.client.set_terminated(recorded.run, status, milliseconds(ended))
        recorded.status = status

    def _discard(self, run: str) -> None:
        self.client.set_tag(run, REPLACED, "true")
        for each in (*_runs_under(self.experiment, run), self.client.get_run(run)):
            self.experiment.discard(each)


def metric_names(targets: Targets) -> dict[str, str]:
    """Parameters that say what a run's scores are of."""
    return {f"metric.{mlflow_name(target.name)}": metric_setting(target) for target in targets.scored}


def _record(runs: TrialRuns, trials: Iterable[Trial]) -> Iterator[None]:
    for trial in sorted(filter(runs.is_behind, trials), key=lambda trial: not runs.is_open(trial.number)):
        yield
        runs.record(trial)


def _left_running(experiment: Experiment, kind: str) -> list[Run]:
    ours = {sweep_tag(sweep) for sweep in experiment.workspace.sweeps_of(experiment.task)}
    runs = experiment.runs(f"attributes.status = 'RUNNING' and tags.kind = '{kind}'")
    return [run for run in runs if run.data.tags.get("sweep") in ours]


def _close_killed_ensembles(experiment: Experiment) -> None:
    client, lock = experiment.client, writing(experiment.workspace, experiment.task, "ensemble")
    with suppress(Timeout), lock.acquire(blocking=False):
        for run in _left_running(experiment, "ensemble"):
            for model in client.search_logged_models([experiment.id], f"source_run_id = '{run.info.run_id}'"):
                if model.status == "PENDING":
                    client.finalize_logged_model(model.model_id, "FAILED")
            client.set_terminated(run.info.run_id, "KILLED")


def _progress(run: Run) -> tuple[bool, bool, int]:
    tags = run.data.tags
    return tags["state"] != NEW["state"], run.info.lifecycle_stage == "active", int(tags["folds_done"])


def _tags(trial: Trial) -> dict[str, str]:
    tags = {"state": trial.state, "folds_done": str(trial.folds_done)}
    if trial.error:
        tags["error"] = trial.error[:1000]
    if trial.cross_fitted:
        tags["cross_fitted"] = "true"
    if trial.collapsed:
        tags["collapsed"] = "true"
    return tags


def _metrics(trial: Trial, reports: list[FoldReport], folds_recorded: int) -> list[Point]:
    if folds_recorded == (done := trial.folds_done):
        return []
    if trial.is_audition:
        # Its sample has more of the rare labels, so under `score` it would head a sorted list of trials.
        return [("audition_score", trial.history[fold], fold + 1) for fold in range(folds_recorded, done)]
    return [
        *(("score", trial.history[fold], fold + 1) for fold in range(folds_recorded, done)),
        *((f"score.{mlflow_name(name)}", score, done) for name, score in trial.target_scores.items()),
        ("training_seconds", sum(report.seconds for report in reports), done),
    ]


def _earlier_folds(experiment: Experiment, parent: str) -> dict[int, Run]:
    """Of two runs of one fold, the finished one."""
    runs = sorted(_runs_under(experiment, parent), key=lambda run: run.info.status == "FINISHED")
    return {int(run.data.tags["fold"]): run for run in runs}


def _runs_under(experiment: Experiment, parent: str) -> list[Run]:
    return list(experiment.runs(f"tags.{PARENT} = '{parent}' and tags.kind = 'fold'"))


def _record_fold(
    experiment: Experiment, parent: str, trial: int, fold: int, report: FoldReport, earlier: Run | None
) -> None:
    """`earlier` is the run that an interrupted attempt began."""
    curve, ended = [("loss", loss, step) for step, loss in report.curve], report.started + report.seconds
    if earlier is None:
        tags = {PARENT: parent, "fold": str(fold), "hardware": report.hardware, "worker": report.worker}
        run = experiment.start(f"trial {trial} fold {fold}", "fold", tags, report.started)
    elif earlier.info.status == "FINISHED":
        return
    else:
        run = earlier.info.run_id
        curve = experiment.unlogged(run, curve)
    experiment.log(run, metrics=curve, at=ended)
    experiment.client.set_terminated(run, end_time=milliseconds(ended))
