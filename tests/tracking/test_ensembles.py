"""What an ensemble's run holds, who can read it, and how it comes back when the database is lost."""

import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.errors import DataWarning
from orchestrator.recipe import NgramRecipe
from orchestrator.serving.manifest import SCORES
from orchestrator.storage.files import write_json
from orchestrator.storage.workspace import LastCall, Workspace
from orchestrator.tracking.ensembles import fill_in_all, record_result
from orchestrator.tracking.experiment import Experiment
from tests.reporting.made_up import result_of, rows_of, split_of, swept
from tests.serving.ensembles import TARGETS, write_ensemble
from tests.tracking.servers import runs_of

TEXT = "Ann Example owes us money"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return write_ensemble(tmp_path_factory.mktemp("saved") / "model", [NgramRecipe(1, False)])


@pytest.fixture
def built(tmp_path, saved, empty_database, monkeypatch):
    """As `ensemble` leaves it. A text is in the rows, in the report and in a warning."""
    umask = os.umask(0o022)
    # Copying the whole package is slow. This one was installed for its owner alone.
    (tmp_path / "package").mkdir(0o700)
    (tmp_path / "package" / "__init__.py").touch(0o600)
    monkeypatch.setattr("orchestrator.tracking.models.PACKAGE", tmp_path / "package")
    rows = replace(rows_of(TARGETS, 60), texts=tuple(f"{TEXT} {row}" for row in range(60)))
    sweep = swept(tmp_path / "runs", TARGETS, rows, signals=(1,))
    workspace = Workspace.holding(sweep)
    workspace.remember(sweep.task, LastCall(sweep.folder.name, sweep.task, "", None, "text", 0))
    shutil.copy(empty_database, workspace.mlflow_database)
    folder = shutil.copytree(saved, workspace.ensemble_folder(sweep.task, f"abcdef12-{sweep.folder.name}"))
    # As release 1 saved them.
    for weights in folder.rglob("*.safetensors"):
        weights.chmod(0o600)
    split = replace(split_of(TARGETS, rows.labels, rows.labels), shift=(DataWarning("shift", TEXT),))
    result = replace(result_of(sweep), path=folder, heldout={"test": split})
    write_json(folder / SCORES, result.stored_json())
    report = workspace.report_file(sweep.task, folder)
    report.parent.mkdir()
    report.write_text(f"<p>{TEXT}</p>")
    # They take a second, and hold only what scores.json does.
    monkeypatch.setattr("orchestrator.reporting.plots.plots", lambda _: [])
    said = []

    def record(name=None, **options):
        return record_result(workspace, sweep, result, report, name, said.append, **options)

    yield SimpleNamespace(workspace=workspace, sweep=sweep, record=record, said=said)
    os.umask(umask)


def holding_text(folder):
    return [path for path in folder.rglob("*") if path.is_file() and TEXT.encode() in path.read_bytes()]


def test_a_server_gets_no_text_unless_the_report_is_asked_for(built, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("//", "//ann:zebraquokka@"))
    assert built.record("private") == "models:/private/1"
    assert list(server.folder.rglob(SCORES)) and not holding_text(server.folder)
    assert built.record(upload_report=True)
    assert [path.name for path in holding_text(server.folder)] == ["report.html"]
    assert len(built.said) == 1 and "--upload-report" in built.said[0]
    stored = (path for folder in (server.folder, built.workspace.root) for path in folder.rglob("*"))
    assert not any(b"zebraquokka" in path.read_bytes() for path in stored if path.is_file())


def test_the_workspaces_report_is_its_owners_and_its_model_everyones(built):
    assert built.record() and not built.said
    [report] = holding_text(built.workspace.mlflow_artifacts)
    assert (report.name, report.stat().st_mode & 0o777) == ("report.html", 0o600)
    [models] = built.workspace.mlflow_artifacts.glob("*/models")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in models.rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_a_logged_model_with_a_cut_file_is_logged_afresh(built):
    first = built.record()
    [described] = built.workspace.mlflow_artifacts.rglob("MLmodel")
    (described.parent / "code" / "cached.pyc").touch()
    assert built.record() == first
    described.write_bytes(described.read_bytes()[:50])
    assert built.record() not in (first, None)


def test_a_saved_ensemble_without_a_run_gets_the_one_that_it_would_have_had(built):
    for _ in range(2):
        fill_in_all(built.workspace, pytest.fail)
    client = Experiment(built.workspace, built.sweep).client
    [rebuilt] = runs_of(client, built.sweep, "ensemble")
    model = built.record()
    recorded = runs_of(client, built.sweep, "ensemble")[0]
    assert rebuilt.data.metrics == recorded.data.metrics and rebuilt.data.metrics["test.rude.score"] == 1
    assert rebuilt.info.run_name == "ensemble abcdef" and rebuilt.data.params["members"] == "0"
    assert model == f"models:/{client.get_run(rebuilt.info.run_id).outputs.model_outputs[0].model_id}"
    assert {each.path for each in client.list_artifacts(rebuilt.info.run_id)} == {SCORES, "report.html"}
    for run in (rebuilt, recorded):
        client.delete_run(run.info.run_id)
    fill_in_all(built.workspace, pytest.fail)
    assert not runs_of(client, built.sweep, "ensemble")
