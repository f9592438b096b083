"""A run for each trial, with a run for each of its folds nested under it."""

from dataclasses import dataclass

from mlflow.entities import ViewType

from orchestrator.tracking.experiment import Experiment, milliseconds, safe_name
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep

STATUSES = {
    "running": "RUNNING",
    "waiting": "KILLED",
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "fail": "FAILED",
}


@dataclass
class _Recorded:
    run: str
    state: str
    folds_done: int
    deleted: bool = False


class TrialRuns:
    """Telling it of a trial again changes nothing, so a later call can fill in what a kill left out."""

    def __init__(self, experiment: Experiment, sweep: Sweep) -> None:
        self.experiment, self.client, self.sweep = experiment, experiment.client, sweep
        self._recorded: dict[int, _Recorded] = {}
        query, page = f"tags.kind = 'trial' and tags.sweep = '{experiment.sweep_key}'", None
        while True:
            runs = self.client.search_runs([experiment.id], query, ViewType.ALL, page_token=page)
            for run in runs:
                tags, deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
                found = _Recorded(run.info.run_id, tags["state"], int(tags["folds_done"]), deleted)
                self._recorded[int(tags["trial"])] = found
            if not (page := runs.token):
                break

    def record(self, trial: Trial) -> None:
        recorded = self._recorded.get(trial.number) or self._start(trial)
        if recorded.deleted or (recorded.state, recorded.folds_done) == (trial.state, trial.folds_done):
            return
        for fold in range(recorded.folds_done, trial.folds_done):
            self._record_fold(recorded.run, trial, fold)
        metrics = [("score", score, done) for done, score in enumerate(trial.history, 1)][
            recorded.folds_done :
        ]
        if metrics:
            scores = trial.target_scores.items()
            metrics += [(f"score.{safe_name(name)}", score, trial.folds_done) for name, score in scores]
            seconds = sum(self.sweep.fold_report(trial.number, f).seconds for f in range(trial.folds_done))
            metrics.append(("training_seconds", seconds, trial.folds_done))
        tags = {"state": trial.state, "folds_done": str(trial.folds_done)}
        if trial.error:
            tags["error"] = trial.error[:1000]
        if trial.collapsed:
            tags["collapsed"] = "true"
        if trial.state == "running":
            self.client.update_run(recorded.run, status="RUNNING")
        else:
            self.client.set_terminated(recorded.run, STATUSES[trial.state])
        # Last, since these tags are what says that the rest was written.
        self.experiment.log(recorded.run, trial.recipe.settings() | self.experiment.provenance, metrics, tags)
        recorded.state, recorded.folds_done = trial.state, trial.folds_done

    def _start(self, trial: Trial) -> _Recorded:
        tags = {"trial": str(trial.number), "state": "new", "folds_done": "0"}
        started = self.sweep.fold_report(trial.number, 0).started if trial.folds_done else None
        run = self.experiment.start(f"trial {trial.number}", "trial", tags, started)
        return self._recorded.setdefault(trial.number, _Recorded(run, "new", 0))

    def _record_fold(self, parent: str, trial: Trial, fold: int) -> None:
        report = self.sweep.fold_report(trial.number, fold)
        query = f"tags.mlflow.parentRunId = '{parent}' and tags.fold = '{fold}'"
        tags = {"mlflow.parentRunId": parent, "fold": str(fold), "hardware": report.hardware}
        earlier = self.client.search_runs([self.experiment.id], query)
        if earlier and earlier[0].info.status == "FINISHED":
            return
        name = f"trial {trial.number} fold {fold}"
        run = earlier[0].info.run_id if earlier else self.experiment.start(name, "fold", tags, report.started)
        self.experiment.log(run, metrics=[("loss", loss, step) for step, loss in report.curve])
        self.client.set_terminated(run, end_time=milliseconds(report.started + report.seconds))
