"""A real MLflow server on loopback, and a check of what a store holds."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import pytest

from orchestrator.tracking.experiment import sweep_tag
from orchestrator.tracking.trials import STATUSES
from tests.commands.watching import PATIENCE


def eventually(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


class MlflowServer:
    """Keeps its port and its store in `folder` over a restart. Importing `tracking` has made its settings."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        options = ["--backend-store-uri=sqlite:///mlflow.db", "--host=127.0.0.1", f"--port={self.port}"]
        # MLflow starts the `uvicorn` that it finds on the path.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        variables.pop("MLFLOW_TRACKING_URI", None)
        log = self.folder / "server.log"
        with log.open("a") as file:
            self.process = psutil.Popen(
                [sys.executable, "-m", "mlflow", "server", *options, "--workers=1"],
                stdout=file,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
                env=variables,
            )
        eventually(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        """As a crash would."""
        self._each(psutil.Process.kill)
        self.process.wait()
        eventually(lambda: not self._answers())

    @contextlib.contextmanager
    def hung(self):
        """It takes connections, and carries out their requests only after the block."""
        self._each(psutil.Process.suspend)
        try:
            yield
        finally:
            self._each(psutil.Process.resume)

    def _each(self, act):
        if self.process.poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)

    def _answers(self):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.uri}/health"):
                return True
        except OSError:
            return False


def runs_of(client, sweep, kind):
    """MLFLOW_TRACKING_URI must be as it was for the sweep."""
    experiment = client.get_experiment_by_name(sweep.task).experiment_id
    query = f"tags.sweep = '{sweep_tag(sweep)}' and tags.kind = '{kind}'"
    return client.search_runs([experiment], query, max_results=50_000)


def assert_complete_record(client, sweep):
    """One closed run for each trial and each of its folds, with each point once."""

    def points(run, name):
        return sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, name))

    trials, runs, folds = sweep.trials(), runs_of(client, sweep, "trial"), runs_of(client, sweep, "fold")
    runs = sorted(runs, key=lambda run: int(run.data.tags["trial"]))
    assert [int(run.data.tags["trial"]) for run in runs] == [trial.number for trial in trials]
    assert len(folds) == sum(trial.folds_done for trial in trials)
    assert "RUNNING" not in {run.info.status for run in (*runs, *folds, *runs_of(client, sweep, "ensemble"))}
    by_place = {(run.data.tags["mlflow.parentRunId"], int(run.data.tags["fold"])): run for run in folds}
    for trial, run in zip(trials, runs, strict=True):
        state, tags = "waiting" if trial.state == "running" else trial.state, run.data.tags
        assert (run.info.status, tags["state"]) == (STATUSES[state], state)
        assert tags.get("error") == (trial.error and trial.error[:1000])
        assert run.data.params["loss"] == trial.recipe.loss
        assert points(run, "score") == [(n, pytest.approx(score)) for n, score in enumerate(trial.history, 1)]
        steps = [step for step, _ in points(run, "training_seconds")]
        assert len(steps) == len(set(steps)) and max(steps, default=0) == trial.folds_done
        for fold in range(trial.folds_done):
            report, nested = sweep.fold_report(trial.number, fold), by_place[run.info.run_id, fold]
            assert nested.info.status == "FINISHED"
            assert nested.data.tags["worker"] == report.worker
            assert points(nested, "loss") == [(step, pytest.approx(loss)) for step, loss in report.curve]
