"""A damaged or deleted mlflow.db is set aside, and the record is rebuilt from the workspace."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from orchestrator.tracking import database
from orchestrator.tracking.background import recording
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.ensembles import fill_in_all
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.trials import fill_in
from tests.tracking.made_up import store_trial
from tests.tracking.servers import assert_complete_record


@pytest.fixture
def quickly_made(monkeypatch, empty_database):
    monkeypatch.setattr(database, "_create", lambda path, _: shutil.copy(empty_database, path))


def test_a_sweep_rebuilds_a_cut_database_that_its_process_had_open(local):
    workspace, sweep = local
    store_trial(sweep, 0, "complete")
    fill_in(workspace, sweep)
    Experiment(*local).client.create_registered_model("tickets")
    path, said = workspace.mlflow_database, []
    path.write_bytes(cut := path.read_bytes()[:50_000])
    for number in (1, 2):
        with recording(workspace, sweep, said.append) as on_trial:
            on_trial(store_trial(sweep, number, "complete"))
    [note] = said
    assert f"{path} is damaged" in note and "mlflow.db.damaged-1" in note and "--register" in note
    assert path.with_name("mlflow.db.damaged-1").read_bytes() == cut
    client = Experiment(*local).client
    assert_complete_record(client, sweep)
    assert client.create_registered_model("tickets").name == "tickets"


def test_each_kind_of_damage_is_found_and_no_damaged_file_is_lost(local, quickly_made):
    workspace, _ = local
    path, said = workspace.mlflow_database, []
    whole = path.read_bytes()
    cuts = [whole[:size] for size in (0, 1, 100, 4096, len(whole) // 2, len(whole) - 4096, len(whole) - 1)]
    damaged = [*cuts, b"not a database\n" * 500, whole[:8192] + bytes(8192) + whole[16384:]] * 2
    for content in damaged:
        path.write_bytes(content)
        repair_database(workspace, said.append)
        assert path.read_bytes() == whole
    repair_database(workspace, said.append)
    assert len(said) == len(damaged)
    assert sorted(each.read_bytes() for each in workspace.root.glob("mlflow.db.damaged-*")) == sorted(damaged)


def test_a_deleted_database_is_named_and_its_journal_is_not_played_into_the_new_one(local, quickly_made):
    workspace, sweep = local
    store_trial(sweep, 0, "complete")
    workspace.mlflow_database.unlink()
    said = []
    repair_database(workspace, said.append)
    assert not said, "it had never been made"
    workspace.mlflow_artifacts.mkdir()
    workspace.mlflow_database.rename(workspace.root / "mlflow.db-journal")
    repair_database(workspace, said.append)
    fill_in_all(workspace, said.append)
    assert len(said) == 1 and f"{workspace.mlflow_database} is missing" in said[0]
    assert (workspace.root / "mlflow.db.damaged-1-journal").exists()
    assert_complete_record(Experiment(*local).client, sweep)


def test_a_deleted_experiment_is_not_brought_back_by_looking(local):
    experiment = Experiment(*local)
    experiment.client.delete_experiment(experiment.id)
    fill_in_all(local[0], pytest.fail)
    assert experiment.client.get_experiment(experiment.id).lifecycle_stage == "deleted"


def test_a_database_in_the_middle_of_a_write_is_not_damaged(local):
    workspace, _ = local
    with closing(sqlite3.connect(workspace.mlflow_database)) as writer:
        writer.execute("UPDATE experiments SET name = 'other'")
        repair_database(workspace, pytest.fail)
    assert not list(workspace.root.glob("*damaged*"))
