"""Sweeps that are interrupted, run out of time or fail."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil

from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.store import tracking_uri
from tests.commands.watching import Watched, folds_in
from tests.sweeping import LEARNS, ONE_CORE, command, do, plan, run_trials, with_cache, write_space
from tests.tracking.servers import assert_complete_record


def as_in_a_terminal():
    """Tests run as a background job inherit an ignored SIGINT."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def arguments_for(folder, data, parameters, **others):
    with_cache(folder, parameters["encoder"], data)
    return (
        "pcl_sub1",
        "--space",
        write_space(folder, parameters, **others),
        "--data",
        data,
        "--workspace",
        folder,
    )


def test_ctrl_c_and_kills_cost_no_finished_fold_and_change_no_score(
    tmp_path, tiny, made_up_data, here, with_database
):
    from mlflow import MlflowClient

    rates = {"low": 0.003, "high": 0.03}
    parameters = LEARNS | {"encoder": tiny["bert"], "tuned_layers": 0, "learning_rate": rates}
    parameters["rows_per_epoch"] = 800
    workspace = with_database(tmp_path / "runs")
    arguments = (*arguments_for(workspace, made_up_data, parameters), "--workers", 1, "--trials", 100)
    with Watched("sweep", *arguments, env=ONE_CORE, preexec_fn=as_in_a_terminal) as sweep:
        sweep.until(lambda: folds_in(workspace))
        # A terminal signals the whole group.
        os.killpg(sweep.process.pid, signal.SIGINT)
        assert sweep.finish() == 130, sweep.output
        assert "run the same command" in sweep.output and "Traceback" not in sweep.output
        sweep.until_nothing_is_left()
    stored, _ = Workspace(workspace).latest_sweep(None)
    kept = folds_in(workspace)
    assert [trial.state for trial in stored.trials()] == ["waiting"]

    with Watched("sweep", *arguments, env=ONE_CORE) as sweep:
        sweep.until(lambda: folds_in(workspace) != kept)
        for process in sweep.process.children(recursive=True):
            if process.name().startswith(("ray::RayTrainW", "ray::ResourceTr")):
                process.kill()
        sweep.until(lambda: "trial 1 complete" in sweep.output)
        assert "Saved in" in here("ensemble", "--workspace", workspace).stdout
        sweep.process.kill()
        sweep.until_nothing_is_left()
    # It also closes the runs that the kill left open.
    here("ensemble", "--workspace", workspace)
    assert_complete_record(MlflowClient(tracking_uri(Workspace(workspace))), stored)
    assert kept.items() <= folds_in(workspace).items()
    listed = json.loads(here("status", "--json", "--workspace", workspace).stdout)["trials"]
    assert "running" not in {each["state"] for each in listed}

    undisturbed = run_trials(plan(tmp_path / "calm", "pcl_sub1", made_up_data, parameters, trials=2, folds=5))
    assert stored.trials()[:2] == undisturbed.sweep.trials()


def test_a_trial_that_is_taken_up_again_posts_no_finished_fold(tmp_path, tiny, made_up_data):
    assignment = plan(tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny["bert"]}).next()
    do([*assignment.jobs.chunks, assignment.jobs.folds[1]])
    assert assignment.jobs.unfinished() == [assignment.jobs.folds[0], assignment.jobs.folds[2]]


def test_a_process_started_just_before_a_kill_is_ended_too(tmp_path):
    program = f"""
import os, pathlib, subprocess
from orchestrator.execution.reaper import reaping
with reaping(pathlib.Path({str(tmp_path)!r})):
    home = {{"HOME": {str(tmp_path / "home")!r}}}
    subprocess.run("sleep 600 >&- 2>&- & echo $!", shell=True, env=os.environ | home)
    os.kill(os.getpid(), 9)
"""
    # The reaper holds the output open until it is done.
    orphan = int(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    with contextlib.suppress(psutil.NoSuchProcess):
        status = psutil.Process(orphan).status()
        os.kill(orphan, signal.SIGKILL)
        assert status == psutil.STATUS_ZOMBIE


def test_a_budget_too_short_for_a_trial_says_what_would_do(tmp_path, tiny, made_up_data, with_database):
    parameters = LEARNS | {"encoder": tiny["bert"], "epochs": 10_000, "rows_per_epoch": 10_000}
    arguments = arguments_for(with_database(tmp_path), made_up_data, parameters)
    with Watched("sweep", *arguments, "--time-budget", "35s", "--workers", 1, env=ONE_CORE) as sweep:
        assert sweep.finish() == 2, sweep.output
        assert "ended before one whole trial" in sweep.output and "--time-budget " in sweep.output
        assert not sweep.left_behind()


def test_a_short_budget_starts_no_ray_and_goes_on_past_a_failure(tmp_path, tiny, made_up_data, with_database):
    parameters = LEARNS | {"encoder": tiny["bert"], "epochs": 1, "learning_rate": [1e31, 0.01]}
    others = {"linear": [{"encoder": tiny["bert"]}], "start": [{"learning_rate": 1e31}]}
    arguments = ("--space", write_space(tmp_path, parameters, **others), "--data", made_up_data, "--folds", 2)
    workspace = with_database(tmp_path / "runs")
    done = command(
        "sweep", "pcl_sub1", *arguments, "--trials", 3, "--time-budget", "90s", "--workspace", workspace
    )
    assert "starts no Ray" in done.stdout and "lower the learning rate" in done.stdout
    trials = Workspace(workspace).latest_sweep(None)[0].trials()
    assert [trial.state for trial in trials] == ["complete", "complete", "fail", "complete"]
    assert {trial.score > 0.7 for trial in trials[:2]} == {True}


def test_when_every_trial_fails_the_sweep_stops_with_the_cause(tmp_path, tiny, made_up_data, with_database):
    parameters = LEARNS | {"encoder": tiny["bert"], "learning_rate": {"low": 1e30, "high": 1e32}}
    arguments = arguments_for(with_database(tmp_path), made_up_data, parameters)
    stopped = command("sweep", *arguments, env=ONE_CORE, expect=1)
    assert "lower the learning rate" in stopped.stderr
    assert [trial.state for trial in Workspace(tmp_path).latest_sweep(None)[0].trials()] == ["fail"] * 4
