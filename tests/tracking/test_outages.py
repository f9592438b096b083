"""A store that is down, hung or locked costs no training, and its record is complete afterwards."""

import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from orchestrator.storage.workspace import Workspace
from orchestrator.tracking import background
from orchestrator.tracking.background import recording
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.store import RETRIES, TIMEOUT, long_waits, short_waits
from orchestrator.tracking.trials import TrialRuns, fill_in
from tests.serving.ensembles import swept
from tests.sweeping import plan, run_trials
from tests.tracking.made_up import store_trial
from tests.tracking.servers import assert_complete_record, eventually, runs_of


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(background, "RETRY_SECONDS", (0.2,))


def statuses(client, sweep, kind="trial"):
    return [run.info.status for run in runs_of(client, sweep, kind)]


def test_training_goes_on_while_the_server_is_down(server, tmp_path, tiny, made_up_data, capfd):
    rates = {"low": 1e-4, "high": 0.03, "log": True}
    heads = {"encoder": tiny["bert"], "tuned_layers": 0, "epochs": 1, "learning_rate": rates}
    planner, said = plan(tmp_path, "pcl_sub1", made_up_data, heads, folds=2), []
    workspace, sweep = Workspace.holding(planner.sweep), planner.sweep
    client = Experiment(workspace, sweep).client

    def train(total):
        planner.wanted = total
        on_trial(run_trials(planner).trials[total - 1])

    with recording(workspace, sweep, said.append) as on_trial:
        train(1)
        eventually(lambda: statuses(client, sweep, "fold"))
        server.stop()
        train(2)
        eventually(lambda: said)
        train(3)
        server.start()
        eventually(lambda: len(said) > 1)
        assert_complete_record(client, sweep)
        train(4)
    assert planner.finished == 4 and "is behind" in said[0] and said[1:] == ["MLflow's record has caught up."]
    assert_complete_record(client, sweep)
    assert "View run" not in capfd.readouterr().out


def test_ctrl_c_closes_the_running_trials(server, tmp_path):
    workspace, sweep = swept(tmp_path)
    client = Experiment(workspace, sweep).client
    with pytest.raises(KeyboardInterrupt), recording(workspace, sweep, print) as on_trial:
        on_trial(store_trial(sweep, 0, "running", []))
        eventually(lambda: statuses(client, sweep) == ["RUNNING"])
        raise KeyboardInterrupt
    assert statuses(client, sweep) == ["SCHEDULED"]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, OSError])
def test_a_hung_server_holds_up_neither_the_search_nor_its_end(server, tmp_path, monkeypatch, ending):
    workspace, sweep = swept(tmp_path)
    said, client = [], Experiment(workspace, sweep).client
    monkeypatch.setenv(TIMEOUT, "100000")
    monkeypatch.setattr(background, "HURRIED_SECONDS", 0.2)
    monkeypatch.setattr(background, "STALLED_SECONDS", 0.2 if ending is OSError else 100_000)
    with server.hung(), pytest.raises(ending), recording(workspace, sweep, said.append) as on_trial:
        on_trial(store_trial(sweep, 0, "complete"))
        raise ending
    assert len(said) == 1 and "next `sweep` or `ensemble` fills it in" in said[0]
    monkeypatch.setattr(background, "STALLED_SECONDS", 60)
    with recording(workspace, sweep, said.append):
        pass
    assert len(said) == 1
    assert_complete_record(client, sweep)


def test_another_workspace_on_the_server_is_left_alone_even_under_the_same_path(server, tmp_path):
    theirs = swept(tmp_path / "runs")
    experiment = Experiment(*theirs)
    TrialRuns(experiment, theirs[1]).record(store_trial(theirs[1], 0, "running", []))
    experiment.start("ensemble", "ensemble", {})
    shutil.rmtree(tmp_path / "runs")
    workspace, sweep = swept(tmp_path / "runs")
    store_trial(sweep, 0, "complete")
    fill_in(workspace, sweep)
    assert sorted(statuses(experiment.client, sweep)) == ["FINISHED", "RUNNING"]
    assert statuses(experiment.client, sweep, "ensemble") == ["RUNNING"]


def test_a_locked_database_loses_nothing(local, monkeypatch):
    workspace, sweep = local
    said = []
    # Each attempt would wait for the lock for five seconds, twice.
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, timeout=0.2))
    monkeypatch.setattr(background, "FAILURES_UNSAID", 0)
    with closing(sqlite3.connect(workspace.mlflow_database)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with recording(workspace, sweep, said.append) as on_trial:
            on_trial(store_trial(sweep, 0, "complete"))
            eventually(lambda: said)
            holder.rollback()
    assert "database is locked" in said[0] and said[1:] == ["MLflow's record has caught up."]
    assert_complete_record(Experiment(*local).client, sweep)


def test_the_users_own_waits_are_kept(monkeypatch):
    monkeypatch.setenv(RETRIES, "4")
    monkeypatch.delenv(TIMEOUT, raising=False)
    with short_waits():
        with long_waits():
            assert (os.environ[TIMEOUT], os.environ[RETRIES]) == ("300", "4")
        assert (os.environ[TIMEOUT], os.environ[RETRIES]) == ("10", "4")
    assert TIMEOUT not in os.environ and os.environ[RETRIES] == "4"
