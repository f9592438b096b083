"""A run for an ensemble: its members, scores, plots, report and model."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.ensembling.result import SYSTEMS, Result
from orchestrator.reporting.plots import plots
from orchestrator.tracking.experiment import Experiment, safe_name
from orchestrator.tracking.models import log_model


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
    run = experiment.start(f"ensemble {result.path.name[:6]}", "ensemble", {"path": str(result.path)})
    status = "FAILED"
    try:
        experiment.log(run, parameters, _metrics(result))
        client.log_dict(run, result.to_json(), "scores.json")
        for name, figure in plots(result):
            client.log_figure(run, figure, f"plots/{safe_name(name)}.png")
        client.log_text(run, report.read_text(encoding="utf-8"), "report.html")
        model = log_model(experiment, run, result.path, register_as)
        status = "FINISHED"
    finally:
        client.set_terminated(run, status)
    return model


def _metrics(result: Result) -> Iterator[tuple[str, float, int]]:
    for system in SYSTEMS:
        prefix = "" if system == "hard_vote" else f"{system}."
        scores = result.of_system(system)
        for target, score in scores["estimate"].items():
            yield f"{prefix}estimate.{safe_name(target)}", score, 0
        for split, targets in scores["heldout"].items():
            for target, measured in targets.items():
                for part in ["score"] if prefix else measured:
                    yield f"{prefix}{safe_name(split)}.{safe_name(target)}.{part}", measured[part], 0
