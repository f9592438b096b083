"""A run for each ensemble, with its scores, plots, report and model, and filling in missing runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import Timeout
from mlflow import MlflowClient

from orchestrator.errors import UserError
from orchestrator.serving.manifest import SCORES, Manifest
from orchestrator.storage.files import atomic, read_json
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.experiment import Experiment, Point, mlflow_name
from orchestrator.tracking.models import local_folder, log_model
from orchestrator.tracking.ownership import writing
from orchestrator.tracking.store import (
    cause_of,
    experiment_name,
    left_behind,
    long_waits,
    named_server,
    short_waits,
    tracking_uri,
)
from orchestrator.tracking.trials import fill_in, metric_names

if TYPE_CHECKING:
    from orchestrator.ensembling.result import Result

REPORT = "report.html"
MEASURES = ("precision", "recall", "score", "low", "high")


def record_result(
    workspace: Workspace,
    sweep: Sweep,
    result: "Result",
    report: Path,
    register_as: str | None,
    warn: Callable[[str], None],
    *,
    upload_report: bool = False,
) -> str | None:
    """Fills in the task's record and adds the ensemble. The model's URI, or None if MLflow failed.

    The report quotes training texts, so a store outside the workspace gets it only with `upload_report`.
    """
    with short_waits():
        try:
            repair_database(workspace, warn)
            fill_in(workspace, sweep)
            if not named_server():
                fill_in_ensembles(workspace, sweep, but=result.path)
        except Exception as error:  # MLflow, its database and its HTTP client share no base class.
            warn(left_behind(cause_of(error)))
        try:
            withheld = named_server() and not upload_report
            model = _record(Experiment(workspace, sweep), result, None if withheld else report, register_as)
        except Exception as error:
            warn(f"The ensemble is not in MLflow, and the same command adds it later: {cause_of(error)}")
            return None
    if withheld:
        warn("The report quotes training texts, so MLflow was not sent it. --upload-report sends it.")
    return model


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


def fill_in_ensembles(workspace: Workspace, sweep: Sweep, but: Path | None = None) -> None:
    """Gives a run to each saved ensemble of the task that has none. The caller holds its `publishing` lock.

    The workspace keeps neither an ensemble's plots nor the flags that chose its members.
    """
    runs = Experiment(workspace, sweep).runs("tags.kind = 'ensemble'", deleted_too=True)
    ended = (run for run in runs if run.info.status == "FINISHED" or run.info.lifecycle_stage == "deleted")
    recorded = {Path(run.data.tags.get("path", "")).name for run in ended}
    for folder in reversed(workspace.ensembles_of(sweep.task)):
        if folder == but or folder.name in recorded or not (behind := workspace.sweep_behind(folder)):
            continue
        try:
            manifest = Manifest.read(folder)
            scores, experiment = read_json(folder / SCORES), Experiment(workspace, Sweep(behind))
        except UserError:
            # The commands that use it say what is wrong with it.
            continue
        report = workspace.report_file(sweep.task, folder)
        with _run(
            experiment, folder, scores, metric_names(manifest.targets), report if report.exists() else None
        ) as run:
            if not manifest.outside:
                log_model(experiment, run, folder, None)


def _record(
    experiment: Experiment, result: "Result", report: Path | None, register_as: str | None
) -> str | None:
    """Returns the URI of the logged model. One that needs outside predictions is not logged."""
    # Imported here because `ui` does without matplotlib.
    from orchestrator.reporting.plots import plots

    rule = result.choice.rule
    parameters = {
        "selection": "listed" if rule.everyone else f"top {rule.top}" if rule.top else "greedy",
        "max_members": rule.max_members,
        "per": rule.per,
        **metric_names(result.targets),
    }
    with _run(experiment, result.path, result.stored_json(), parameters, report) as run:
        with long_waits():
            for name, figure in plots(result):
                experiment.client.log_figure(run, figure, f"plots/{mlflow_name(name)}.png")
        is_whole = not Manifest.read(result.path).outside
        return log_model(experiment, run, result.path, register_as) if is_whole else None


@contextmanager
def _run(
    experiment: Experiment,
    folder: Path,
    scores: dict[str, Any],
    parameters: Mapping[str, Any],
    report: Path | None,
) -> Iterator[str]:
    """It is finished when the block is."""
    members = ", ".join(str(member["trial"]) for member in scores["members"])
    with writing(experiment.workspace, experiment.task, "ensemble"):
        run = experiment.start(f"ensemble {folder.name[:6]}", "ensemble", {"path": str(folder)})
        status = "FAILED"
        try:
            experiment.log(run, {"members": members, **parameters, **experiment.provenance}, _metrics(scores))
            experiment.log_dataset(run)
            with long_waits():
                experiment.client.log_dict(run, scores, SCORES)
                if report:
                    _log_report(experiment, run, report)
            yield run
            status = "FINISHED"
        finally:
            experiment.client.set_terminated(run, status)


def _log_report(experiment: Experiment, run: str, report: Path) -> None:
    if not named_server() and (folder := local_folder(experiment.client.get_run(run).info.artifact_uri)):
        # MLflow would let every user read it.
        with atomic(folder / REPORT, private=True) as temporary:
            temporary.write_bytes(report.read_bytes())
    else:
        experiment.client.log_text(run, report.read_text(encoding="utf-8"), REPORT)


def _metrics(scores: dict[str, Any]) -> Iterator[Point]:
    yield from _points("", scores, MEASURES)
    for system, own in scores["comparisons"].items():
        yield from _points(f"{system}.", own, ["score"])


def _points(prefix: str, scores: dict[str, Any], measures: Iterable[str]) -> Iterator[Point]:
    for target, score in scores["estimate"].items():
        yield f"{prefix}estimate.{mlflow_name(target)}", score, 0
    for split, targets in scores["heldout"].items():
        for target, measured in targets.items():
            for part in measures:
                yield f"{prefix}{mlflow_name(split)}.{mlflow_name(target)}.{part}", measured[part], 0


def _fill_in_task(workspace: Workspace, task: str) -> None:
    # Only new work on a task brings back an experiment that the user deleted.
    found = MlflowClient(tracking_uri(workspace)).get_experiment_by_name(experiment_name(task))
    if found is not None and found.lifecycle_stage == "deleted":
        return
    sweep = workspace.current_sweep(task)
    fill_in(workspace, sweep)
    # An `ensemble` that holds the lock does the same.
    with suppress(Timeout), workspace.publishing(task).acquire(blocking=False):
        fill_in_ensembles(workspace, sweep)
