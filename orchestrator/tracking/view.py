"""The address of the view that MLflow's UI opens on: a sweep's complete trials, the best first."""

from collections.abc import Sequence
from urllib.parse import quote, urlencode

from mlflow import MlflowClient

from orchestrator.recipe import FIELDS, Recipe
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.experiment import mlflow_name, sweep_tag
from orchestrator.tracking.store import tracking_uri

# Without it the UI opens in its GenAI view, which hides the runs.
WORKFLOW = {"workflowType": "machine_learning"}


def first_view(workspace: Workspace, sweep: Sweep | None) -> str:
    """The part of the link from its `#`."""
    found = sweep and MlflowClient(tracking_uri(workspace)).get_experiment_by_name(sweep.task)
    if not (sweep and found and found.lifecycle_stage == "active"):
        return f"#/experiments?{urlencode(WORKFLOW)}"
    trials, scored = sweep.trials(), sweep.targets.scored
    metrics = ["score", *(f"score.{mlflow_name(target.name)}" for target in scored if len(scored) > 1)]
    columns = [f"metrics.`{name}`" for name in (*metrics, "training_seconds")]
    columns += [f"params.`{name}`" for name in _telling_parameters(trials)]
    # A pruned trial's score is of fewer folds, and could head the list.
    complete = " and tags.state = 'complete'" * any(trial.state == "complete" for trial in trials)
    query = {
        "searchFilter": f"tags.kind = 'trial' and tags.sweep = '{sweep_tag(sweep)}'{complete}",
        "orderByKey": "metrics.`score`",
        "orderByAsc": "false",
        "selectedColumns": ",".join([*columns, "attributes.`Dataset`"]),
    }
    return f"#/experiments/{found.experiment_id}/runs?{urlencode(WORKFLOW | query, quote_via=quote)}"


def _telling_parameters(trials: Sequence[Trial]) -> list[str]:
    """The encoder, and those in which the tuned trials differ."""
    settings = [trial.recipe.settings() for trial in trials if isinstance(trial.recipe, Recipe)]
    names = dict.fromkeys([*FIELDS, *(name for each in settings for name in each)])
    return [name for name in names if name == "encoder" or len({each.get(name) for each in settings}) > 1]
