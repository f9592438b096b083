"""A run for each trial of a sweep."""

import math
import time
from dataclasses import dataclass, field

from mlflow.entities import Run

from orchestrator.tracking.experiment import Experiment, Point, milliseconds, safe_name
from orchestrator.tracking.folds import earlier_folds, record_fold, runs_under
from orchestrator.workspace.records import FoldReport, Trial
from orchestrator.workspace.sweeps import Sweep

STATUSES = {
    "running": "RUNNING",
    "waiting": "KILLED",
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "fail": "FAILED",
}
NEW = {"state": "new", "folds_done": "0"}
CHANGING_TAGS = (*NEW, "error", "collapsed", "cross_fitted")
# Marks a run that was deleted here. One that the user deleted is not made again.
REPLACED = "replaced"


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
        runs = experiment.runs(f"tags.kind = 'trial' and tags.sweep = '{experiment.sweep_key}'", True)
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
            self.client.set_terminated(self._recorded[number].run, "KILLED")
            self._recorded[number].status = "KILLED"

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
        earlier = earlier_folds(self.experiment, run) if metrics and recorded.in_doubt else {}
        for fold in range(recorded.folds_done, trial.folds_done):
            record_fold(self.experiment, run, trial.number, fold, reports[fold], earlier.get(fold))
        for name in recorded.tags.keys() - tags.keys():
            self.client.delete_tag(run, name)
        if metrics and recorded.in_doubt:
            metrics, recorded.in_doubt = self.experiment.unlogged(run, metrics), False
        parameters = {} if recorded.has_parameters else trial.recipe.settings() | self.experiment.provenance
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
        run = self.experiment.start(
            f"trial {trial.number}", "trial", {"trial": str(trial.number), **NEW}, started
        )
        self._recorded[trial.number] = _Recorded(run, started)
        return self._recorded[trial.number]

    def _set_status(self, recorded: _Recorded, status: str, ended: float) -> None:
        if status == recorded.status:
            return
        if status == "RUNNING":
            self.client.update_run(recorded.run, status)
        else:
            self.client.set_terminated(recorded.run, status, milliseconds(ended))
        recorded.status = status

    def _discard(self, run: str) -> None:
        self.client.set_tag(run, REPLACED, "true")
        for each in (*runs_under(self.experiment, run), self.client.get_run(run)):
            self.experiment.discard(each)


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
    return [
        *(("score", trial.history[fold], fold + 1) for fold in range(folds_recorded, done)),
        *((f"score.{safe_name(name)}", score, done) for name, score in trial.target_scores.items()),
        ("training_seconds", sum(report.seconds for report in reports), done),
    ]
