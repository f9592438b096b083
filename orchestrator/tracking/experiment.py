"""A task's MLflow experiment, and what every run in it says about where it came from."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag, ViewType

from orchestrator.storage.files import digest
from orchestrator.storage.provenance import calls_of, versions
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.database import prepare_database
from orchestrator.tracking.ownership import workspace_key
from orchestrator.tracking.store import artifact_location, experiment_name, named_server, tracking_uri

LONGEST_NAME = 60
LONGEST_PARAMETER = 6000
LONGEST_TAG = 5000
# Few enough for a busy server to answer within the timeout.
RUNS_IN_A_PAGE = 250

# A name, a value and a step.
Point = tuple[str, float, int]


class Experiment:
    def __init__(self, workspace: Workspace, sweep: Sweep | str) -> None:
        """A task's name alone serves for runs that belong to no sweep."""
        self.workspace, self.task = workspace, sweep if isinstance(sweep, str) else sweep.task
        # Two processes that create the database, or the experiment, at once would collide.
        with FileLock(workspace.mlflow_lock):
            prepare_database(workspace)
            self.client = MlflowClient(tracking_uri(workspace))
            self.id = self._open(workspace, self.task)
            self._owner = {"workspace": workspace_key(workspace)} if named_server() else {}
        self.versions, self.sweep_tag = _version_tags(versions()), ""
        if isinstance(sweep, Sweep):
            design, self.sweep_tag, self._sweep = sweep.design, sweep_tag(sweep), sweep
            self.provenance = {
                "data_hash": design.data_hash,
                "seed": design.seed,
                "folds": design.validated_folds,
            }

    def start(self, name: str, kind: str, tags: Mapping[str, str], started: float | None = None) -> str:
        every_tag = {
            "kind": kind,
            "task": self.task,
            "sweep": self.sweep_tag,
            **self._owner,
            **self.versions,
            **tags,
        }
        run = self.client.create_run(self.id, started and milliseconds(started), every_tag, name)
        return str(run.info.run_id)

    def origin_of(self, trial: int) -> dict[str, str]:
        """Tags on the call that began it."""
        for call in reversed(calls_of(self._sweep.folder)):
            if call.first_trial <= trial:
                tags = {"command": call.command, "space": call.space, "space_file": call.space_text}
                return {name: each[:LONGEST_TAG] for name, each in tags.items()} | _version_tags(
                    call.versions
                )
        return {}

    def log_dataset(self, run: str) -> None:
        """Its name and hash, and none of its rows."""
        dataset = Dataset(self.task, self._sweep.design.data_hash, "code", json.dumps({"tags": {}}))
        self.client.log_inputs(run, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])

    def log(
        self,
        run: str,
        parameters: Mapping[str, Any] | None = None,
        metrics: Iterable[Point] = (),
        tags: Mapping[str, str] | None = None,
        at: float | None = None,
    ) -> None:
        """MLflow stores a point once if it is sent again with the same `at`."""
        moment = milliseconds(at or time.time())
        self.client.log_batch(
            run,
            [Metric(name, value, moment, step) for name, value, step in metrics],
            [Param(name, str(value)[:LONGEST_PARAMETER]) for name, value in (parameters or {}).items()],
            [RunTag(name, value) for name, value in (tags or {}).items()],
        )

    def unlogged(self, run: str, metrics: list[Point]) -> list[Point]:
        logged = {
            (name, point.step)
            for name in {name for name, _, _ in metrics}
            for point in self.client.get_metric_history(run, name)
        }
        return [(name, value, step) for name, value, step in metrics if (name, step) not in logged]

    def runs(self, query: str, deleted_too: bool = False) -> Iterator[Run]:
        """Leaves out those of other workspaces."""
        view, page = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY, None
        while True:
            runs = self.client.search_runs([self.id], query, view, RUNS_IN_A_PAGE, page_token=page)
            for run in runs:
                if all(run.data.tags.get(tag) == own for tag, own in self._owner.items()):
                    yield run
            if not (page := runs.token):
                return

    def discard(self, run: Run) -> None:
        """MLflow keeps a deleted run as it was, so it is closed first."""
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")
        self.client.delete_run(run.info.run_id)

    def _open(self, workspace: Workspace, task: str) -> str:
        found = self.client.get_experiment_by_name(name := experiment_name(task))
        if found is None:
            # Without this tag the UI opens in its GenAI view, which hides the runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(self.client.create_experiment(name, artifact_location(workspace, task), tags))
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def _version_tags(found: Mapping[str, str]) -> dict[str, str]:
    return {f"version.{name}": each for name, each in found.items()}


def sweep_tag(sweep: Sweep) -> str:
    return digest(str(sweep.folder)) if named_server() else sweep.folder.name


def mlflow_name(name: str) -> str:
    """A user's name in the few characters that MLflow allows. Different names stay different."""
    plain = re.sub(r"[^\w-]+", "_", name)[:LONGEST_NAME]
    return plain if plain == name else f"{plain}-{digest(name)[:4]}"


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
