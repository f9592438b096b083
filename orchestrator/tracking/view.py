"""The address of the view that MLflow's UI opens on: a sweep's complete trials, the best first."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow import MlflowClient

from orchestrator.recipe import FIELDS, Recipe
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.experiment import mlflow_name, sweep_tag
from orchestrator.tracking.store import experiment_name, tracking_uri

# Without it the UI opens in its GenAI view, which hides the runs.
WORKFLOW = "workflowType=machine_learning"
# A tag holds 5,000 characters.
MOST_COLUMNS = 50


def first_view(workspace: Workspace, sweep: Sweep | None, view: Mapping[str, Any]) -> str:
    """The part of the link from its `#`. A link can name columns only through a view that is stored."""
    client = MlflowClient(tracking_uri(workspace))
    found = sweep and client.get_experiment_by_name(experiment_name(sweep.task))
    if not (sweep and found and found.lifecycle_stage == "active"):
        return f"#/experiments?{WORKFLOW}"
    client.set_experiment_tag(found.experiment_id, f"mlflow.sharedViewState.{sweep.name}", json.dumps(view))
    return f"#/experiments/{found.experiment_id}/runs?{WORKFLOW}&viewStateShareKey={sweep.name}"


def leaderboard_view(sweep: Sweep) -> dict[str, Any]:
    trials, scored = sweep.trials(), sweep.targets.scored
    metrics = ["score", *(f"score.{mlflow_name(target.name)}" for target in scored if len(scored) > 1)]
    columns = [f"metrics.`{name}`" for name in metrics]
    columns += [f"params.`{name}`" for name in _telling_parameters(trials)]
    # A pruned trial's score is of fewer folds, and could head the list.
    complete = " and tags.state = 'complete'" * any(trial.state == "complete" for trial in trials)
    return {
        "searchFilter": f"tags.kind = 'trial' and tags.sweep = '{sweep_tag(sweep)}'{complete}",
        "orderByKey": "metrics.`score`",
        "orderByAsc": False,
        "selectedColumns": columns[:MOST_COLUMNS],
    }


def _telling_parameters(trials: Sequence[Trial]) -> list[str]:
    """The encoder if there are several, and those in which the tuned trials differ."""
    settings = [trial.recipe.settings() for trial in trials if isinstance(trial.recipe, Recipe)]
    names = dict.fromkeys([*FIELDS, *(name for each in settings for name in each)])
    several = len({trial.recipe.settings()["encoder"] for trial in trials}) > 1
    return [
        name
        for name in names
        if len({each.get(name) for each in settings}) > 1 or (several and name == "encoder")
    ]
