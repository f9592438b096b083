"""A run for each finished fold, nested under its trial's."""

from mlflow.entities import Run

from orchestrator.tracking.experiment import Experiment, milliseconds
from orchestrator.workspace.records import FoldReport

PARENT = "mlflow.parentRunId"


def runs_under(experiment: Experiment, parent: str) -> list[Run]:
    return list(experiment.runs(f"tags.{PARENT} = '{parent}' and tags.kind = 'fold'"))


def earlier_folds(experiment: Experiment, parent: str) -> dict[int, Run]:
    """Of two runs of one fold, the finished one."""
    runs = sorted(runs_under(experiment, parent), key=lambda run: run.info.status == "FINISHED")
    return {int(run.data.tags["fold"]): run for run in runs}


def record_fold(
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
