"""A task's MLflow experiment, and what every run in it says about where it came from."""

import platform
import re
import time
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from orchestrator.files import digest
from orchestrator.tracking.address import artifact_location, named_server, tracking_uri
from orchestrator.tracking.relocation import follow_move
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep

LIBRARIES = ("orchestrator", "torch", "transformers", "ray", "optuna", "mlflow", "scikit-learn", "numpy")
LONGEST_NAME = 60
LONGEST_PARAMETER = 6000


class Experiment:
    def __init__(self, workspace: Workspace, sweep: Sweep) -> None:
        # Two processes that create the database, or the experiment, at once would collide.
        with FileLock(workspace.mlflow_lock):
            self.client = MlflowClient(tracking_uri(workspace))
            self.id = self._open(workspace, sweep.task)
            follow_move(workspace)
        design = sweep.design
        self.sweep_key = digest(str(sweep.folder)) if named_server() else sweep.folder.name
        self.provenance = {
            "data_hash": design.data_hash,
            "seed": design.seed,
            "folds": design.validated_folds,
        }
        self.versions = {f"version.{name}": version(name) for name in LIBRARIES}
        self.versions["version.python"] = platform.python_version()

    def start(self, name: str, kind: str, tags: Mapping[str, str], started: float | None = None) -> str:
        every_tag = {"kind": kind, "sweep": self.sweep_key, **self.versions, **tags}
        run = self.client.create_run(self.id, started and milliseconds(started), every_tag, name)
        return str(run.info.run_id)

    def log(
        self,
        run: str,
        parameters: Mapping[str, Any] | None = None,
        metrics: Iterable[tuple[str, float, int]] = (),
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """A metric is (name, value, step)."""
        now = milliseconds(time.time())
        self.client.log_batch(
            run,
            [Metric(name, value, now, step) for name, value, step in metrics],
            [Param(name, str(value)[:LONGEST_PARAMETER]) for name, value in (parameters or {}).items()],
            [RunTag(name, value) for name, value in (tags or {}).items()],
        )

    def _open(self, workspace: Workspace, task: str) -> str:
        found = self.client.get_experiment_by_name(task)
        if found is None:
            # Without this tag the UI opens in its GenAI view, which hides the runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(self.client.create_experiment(task, artifact_location(workspace, task), tags))
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def safe_name(name: str) -> str:
    """A user's name in the few characters that MLflow allows. Different names stay different."""
    plain = re.sub(r"[^\w-]+", "_", name)[:LONGEST_NAME]
    return plain if plain == name else f"{plain}-{digest(name)[:4]}"


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
