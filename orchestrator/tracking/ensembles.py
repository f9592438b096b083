"""A run for an ensemble: its members, scores, plots, report and model."""

from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.ensembling.result import SYSTEMS, Result
from orchestrator.reporting.plots import plots
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.experiment import Experiment, Point, safe_name
from orchestrator.tracking.models import log_model
from orchestrator.tracking.outages import cause_of, left_behind, long_waits, short_waits
from orchestrator.tracking.ownership import writing
from orchestrator.tracking.task_record import fill_in
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep


def record_result(
    workspace: Workspace,
    sweep: Sweep,
    result: Result,
    report: Path,
    register_as: str | None,
    warn: Callable[[str], None],
) -> str | None:
    """Fills in the task's record and adds the ensemble. The model's URI, or None if MLflow failed."""
    with short_waits():
        try:
            repair_database(workspace, warn)
            fill_in(workspace, sweep)
        except Exception as error:  # MLflow, its database and its HTTP client share no base class.
            warn(left_behind(cause_of(error)))
        try:
            return record_ensemble(Experiment(workspace, sweep), result, report, register_as)
        except Exception as error:
            warn(f"The ensemble is not in MLflow, and the same command adds it later: {cause_of(error)}")
            return None


def record_ensemble(experiment: Experiment, result: Result, report: Path, register_as: str | None) -> str:
    """Returns the URI of the logged model."""
    client, rule = experiment.client, result.choice.rule
    parameters = {
        "members": ", ".join(str(member.trial) for member in result.choice.members),
        "selection": "listed" if rule.everyone else f"top {rule.top}" if rule.top else "greedy",
        "max_members": rule.max_members,
        "per": rule.per,
        **experiment.provenance,
    }
    with writing(experiment.workspace, experiment.task, "ensemble"):
        run = experiment.start(f"ensemble {result.path.name[:6]}", "ensemble", {"path": str(result.path)})
        status = "FAILED"
        try:
            experiment.log(run, parameters, _metrics(result))
            with long_waits():
                client.log_dict(run, result.to_json(), "scores.json")
                for name, figure in plots(result):
                    client.log_figure(run, figure, f"plots/{safe_name(name)}.png")
                client.log_text(run, report.read_text(encoding="utf-8"), "report.html")
            model = log_model(experiment, run, result.path, register_as)
            status = "FINISHED"
        finally:
            client.set_terminated(run, status)
    return model


def _metrics(result: Result) -> Iterator[Point]:
    for system in SYSTEMS:
        prefix = "" if system == "hard_vote" else f"{system}."
        scores = result.of_system(system)
        for target, score in scores["estimate"].items():
            yield f"{prefix}estimate.{safe_name(target)}", score, 0
        for split, targets in scores["heldout"].items():
            for target, measured in targets.items():
                for part in ["score"] if prefix else measured:
                    yield f"{prefix}{safe_name(split)}.{safe_name(target)}.{part}", measured[part], 0
