"""Sweep, ensemble and predict, as a user runs them: through real Ray, Optuna and MLflow."""

import json
import os
import re
import shutil
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from orchestrator import ensemble
from orchestrator.corpus.load import load_corpus
from orchestrator.execution.backends import LocalRay
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.store import tracking_uri
from tests.commands.watching import CloselyWatched
from tests.sweeping import LEARNS, command, write_space

TRIALS = 10


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny, made_up_data):
    folder = tmp_path_factory.mktemp("job")
    home, workspace = folder / "home", folder / "mes données 100%20 #?"
    home.mkdir()
    parameters = LEARNS | {
        "tuned_layers": [0, 1],
        "loss": ["plain", "focal"],
        "gamma": {"low": 0.5, "high": 3},
        "soft_labels": [False, True],
        "auxiliary": [False, True],
        "epochs": 5,
        "learning_rate": {"low": 1e-6, "high": 0.01, "log": True},
    }
    start = [{"learning_rate": 0.01, "repeat": 6}, {"learning_rate": 1e-6, "repeat": 4}]
    arguments = [
        "pcl_sub1",
        "--space",
        write_space(folder, parameters, start=start),
        "--model",
        tiny["roberta"],
    ]
    arguments += ["--trials", TRIALS, "--data", made_up_data]
    # Too long to hold Ray's sockets.
    temporary = folder / ("long-" * 30)
    temporary.mkdir()
    environment = os.environ | {"HOME": str(home), "TMPDIR": str(temporary)}
    where = ("--workspace", workspace.name)
    with CloselyWatched("sweep", *arguments, *where, cwd=folder, env=environment) as sweep:
        assert sweep.finish() == 0, sweep.output
        seen = {"output": sweep.output, "left_behind": sweep.left_behind(), "watched": sweep}
    # `train` runs it as a process of its own, in test_own_table.py.
    with redirect_stdout(StringIO()) as printed, redirect_stderr(StringIO()) as said:
        ensemble.main(ensemble.parser().parse_args(["--json", "--workspace", str(workspace)]))
    assert "Traceback" not in said.getvalue()
    result = json.loads(printed.getvalue())
    return SimpleNamespace(workspace=workspace, home=home, arguments=arguments, result=result, **seen)


@pytest.fixture
def runs(job):
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(Workspace(job.workspace)))
    experiment = client.get_experiment_by_name("pcl_sub1").experiment_id
    return client, lambda kind: client.search_runs([experiment], f"tags.kind = '{kind}'")


def test_ray_stays_on_loopback_and_leaves_nothing(job):
    assert any("RayTrainWorker" in title for title in job.watched.titles)
    assert job.watched.addresses and not job.watched.beyond_loopback()
    assert not job.left_behind and not list(job.home.iterdir())


def test_workers_have_the_commands_priority(job):
    assert job.watched.worker_niceness == {os.nice(0)}


def test_only_the_driver_opens_a_database(job):
    assert job.watched.database_users == {job.watched.process.pid}


def test_progress_reads_well_when_piped(job):
    assert "\x1b" not in job.output and "\r" not in job.output and "INFO" not in job.output
    assert (
        "trial 0 complete, 5/5 folds, score" in job.output
        and "(best " in job.output
        and " left]" in job.output
    )
    assert re.search(r"workers spent [1-9]\d?% of this call", job.output)
    assert "Started a local Ray" in (job.workspace / "tasks" / "pcl_sub1" / "sweep.log").read_text()


def test_status(job, here):
    trials = json.loads(here("status", "--workspace", job.workspace, "--json").stdout)["trials"]
    assert [trial["number"] for trial in trials] == list(range(TRIALS))
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert all((trial["folds_done"] == 5) == (trial["state"] == "complete") for trial in trials)
    assert "head only" in here("status", "pcl_sub1", "--workspace", job.workspace).stdout


def test_mlflow_has_each_trial_with_its_folds_under_it(job, runs):
    client, of_kind = runs
    trials = Workspace(job.workspace).latest_sweep(None)[0].trials()
    recorded = {int(run.data.tags["trial"]): run for run in of_kind("trial")}
    folds = of_kind("fold")
    assert len(of_kind("trial")) == TRIALS
    for trial in trials:
        run = recorded[trial.number]
        assert run.info.status == "FINISHED" and run.data.tags["state"] == trial.state
        assert run.data.metrics["score"] == trial.score and run.data.params["loss"] == trial.recipe.loss
        assert (
            run.data.params["seed"] == "0" and run.data.params["data_hash"] and run.data.tags["version.torch"]
        )
        assert (
            sum(fold.data.tags["mlflow.parentRunId"] == run.info.run_id for fold in folds) == trial.folds_done
        )
    assert len(client.get_metric_history(folds[0].info.run_id, "loss")) == 5 * 8


def test_mlflow_has_the_ensemble(job, runs):
    client, of_kind = runs
    run = of_kind("ensemble")[-1]
    assert run.data.params["members"] == ", ".join(str(member["trial"]) for member in job.result["members"])
    assert run.data.metrics["dev.pcl.score"] == job.result["heldout"]["dev"]["pcl"]["score"]
    plots = {Path(each.path).name for each in client.list_artifacts(run.info.run_id, "plots")}
    assert plots == {"trials.png", "heldout-dev.png"}
    assert "report.html" in {each.path for each in client.list_artifacts(run.info.run_id)}


def test_the_same_command_again_trains_and_records_nothing_new(job, runs, here, monkeypatch):
    monkeypatch.setattr(LocalRay, "running", lambda *_: pytest.fail("Ray was started"))
    before = len(runs[1]("fold"))
    again = here("sweep", *job.arguments, "--workspace", job.workspace)
    assert " folds, score " not in again.stdout and len(runs[1]("fold")) == before
    assert "Trials: " in again.stdout and "Traceback" not in again.stdout + again.stderr


def test_the_scores(job):
    dev = job.result["heldout"]["dev"]["pcl"]
    assert job.result["estimate"]["pcl"] > 0.9 and 0.8 < dev["low"] <= dev["score"] <= dev["high"] <= 1
    assert set(job.result["comparisons"]) == {"soft_vote", "best_trial", "one_model", "tfidf"}


def test_top_takes_the_best_as_they_are(job, here):
    printed = here("ensemble", "--top", 3, "--json", "--workspace", job.workspace)
    complete = [t for t in Workspace(job.workspace).latest_sweep(None)[0].trials() if t.state == "complete"]
    best = sorted((trial.score for trial in complete), reverse=True)[:3]
    assert [member["score"] for member in json.loads(printed.stdout)["members"]] == best
    for words in ("Estimate", "Precision", "95% interval", "Soft vote", "Best single trial", "TF-IDF"):
        assert words in printed.stderr


def test_a_moved_ensemble_gives_the_reported_score_in_a_new_process(job, made_up_data, tmp_path):
    shutil.copytree(job.result["path"], tmp_path / "moved")
    dev = load_corpus("pcl_sub1", made_up_data).heldout["dev"]
    table = pd.DataFrame({"par_id": [*dev.ids, "007"], "Text": [*dev.texts, ""]})
    table.to_csv(tmp_path / "in.csv", index=False, sep=";")
    away = job.workspace.rename(tmp_path / "away")
    try:
        command("predict", "moved", "in.csv", "-o", "out.csv", cwd=tmp_path)
    finally:
        away.rename(job.workspace)
    labels = pd.read_csv(tmp_path / "out.csv", dtype={"par_id": str})
    assert labels.columns.tolist() == ["par_id", "pcl", "pcl_share_0", "pcl_share_1"]
    assert labels["par_id"].tolist() == table["par_id"].tolist() and labels["pcl"].notna().all()
    assert f1_score(dev.labels[:, 0], labels["pcl"][:-1]) == pytest.approx(
        job.result["heldout"]["dev"]["pcl"]["score"]
    )


def test_a_moved_workspace_takes_its_plots_along(job, here, tmp_path):
    from mlflow import MlflowClient

    moved = job.workspace.rename(tmp_path / "moved")
    try:
        printed = here("ensemble", "--workspace", moved).stdout
        assert f"OUT.csv --workspace {moved}`" in printed and not job.workspace.exists()
        client = MlflowClient(tracking_uri(Workspace(moved)))
        experiment = client.get_experiment_by_name("pcl_sub1").experiment_id
        runs = client.search_runs([experiment], "tags.kind = 'ensemble'")
        assert len(runs) > 1 and all(client.list_artifacts(run.info.run_id, "plots") for run in runs)
    finally:
        moved.rename(job.workspace)


def test_predict_never_overwrites_its_input(job, here, tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("text\npity\n")
    refused = here("predict", "pcl_sub1", source, "-o", source, "--workspace", job.workspace, expect=2)
    assert "is the input file" in refused.stderr and source.read_text() == "text\npity\n"
    os.mkfifo(tmp_path / "pipe")
    refused = here(
        "predict", "pcl_sub1", source, "-o", tmp_path / "pipe", "--workspace", job.workspace, expect=2
    )
    assert "plain file" in refused.stderr and (tmp_path / "pipe").is_fifo()
