"""What `-o` may replace, on a stored workspace. tests/serving/test_predict.py has the formats."""

import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from orchestrator import load_ensemble
from orchestrator.storage.workspace import Workspace

STORED = Path(__file__).parents[1] / "fixtures" / "release-1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The current folder, with the workspace `runs` and the tables where it expects them."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    (folder / "workspace").rename(folder / "runs")
    for path in (*folder.glob("runs/tasks/*/task.yaml"), *folder.glob("runs/tasks/*/last-sweep.json")):
        path.write_text(path.read_text().replace("/made-up", str(folder)))
    monkeypatch.chdir(folder)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("model", "output", "cause"),
    [
        ("tickets", "tickets.csv", "is the training table of the task 'tickets'"),
        ("tickets", "labelled/../train.csv", "is the training table of the task 'synthetic'"),
        ("student", "test.csv", "is a held-out table"),
        ("student", "linked.csv", "is the input file"),
        ("synthetic.yaml", "synthetic.yaml", "is the file that names the task"),
        ("ensemble", "ensemble/tfidf.safetensors", "is inside the model's folder"),
        ("tickets", "runs/mlflow.db", "is the workspace's mlflow.db"),
    ],
)
def test_predict_replaces_no_input_even_by_force(here, stored, model, output, cause):
    (stored / "linked.csv").hardlink_to(stored / "new.csv")
    before = contents(stored)
    assert cause in here("predict", model, "new.csv", "-o", output, "--force", expect=2).stderr
    assert contents(stored) == before


def test_an_earlier_output_that_was_trained_on_is_an_input(here, stored):
    shutil.copy("labelled/tickets.csv", "tickets.csv")
    assert "training table" in here("predict", "tickets", "new.csv", "-o", "tickets.csv", expect=2).stderr
    model = Workspace(stored / "runs").latest_ensemble("tickets")
    refused = here("predict", model, "new.csv", "-o", "tickets.csv", "--workspace", "other", expect=2)
    assert "training table" in refused.stderr


def test_predict_says_which_ensemble_a_task_stands_for(here, stored):
    model = Workspace(stored / "runs").latest_ensemble("tickets")
    said = here("predict", "tickets", "new.csv", "-o", "out.csv").stderr
    assert f"current sweep of 'tickets': {model}" in said


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export ensemble --rows new.csv -o ensemble", "is the model's folder"),
        ("export ensemble --rows new.csv -o ensemble/members", "is inside the model's folder"),
        ("export ensemble --rows labelled/tickets.csv -o labelled", "which is the input file"),
        ("export tickets -o runs", "which is the model's folder"),
        ("export tickets -o runs/cache", "is the workspace's cache"),
        ("distill tickets --model student -o student", "is the folder of --model"),
        ("distill tickets -o ..", "which is the model's folder"),
    ],
)
def test_a_folder_with_an_input_is_refused_even_by_force(here, stored, line, cause):
    assert cause in here(*line.split(), "--force", expect=2).stderr


@pytest.mark.parametrize(
    "line", ["export tickets -o student", "distill tickets -o export", "distill tickets -o ensemble"]
)
def test_a_model_of_another_kind_is_no_earlier_output(here, stored, line):
    assert "or --force" in here(*line.split(), expect=2).stderr


@pytest.mark.parametrize("line", ["export tickets -o export", "export tickets -o ensemble --force"])
def test_an_export_takes_the_old_models_place_and_leaves_other_files(here, stored, line):
    folder = stored / line.split()[3]
    (folder / "notes.txt").write_text("mine")
    here(*line.split())
    names = {"export.json", "model.onnx", "model.onnx.data", "tfidf.safetensors", "notes.txt"}
    assert {path.name for path in folder.iterdir()} == names and not list(stored.glob(".*"))
    assert load_ensemble(folder).predict(["north0 north1 north2"])["queue"].tolist() == ["north"]


def test_another_programs_folder_loses_only_files_of_the_same_names(here, stored):
    (folder := stored / "mine").mkdir()
    for name in ("ensemble.json", "config.json", "members", "model.onnx"):
        (folder / name).write_text("{}")
    here("export", "tickets", "-o", folder, "--force")
    kept = {path.name for path in folder.iterdir() if path.read_bytes() == b"{}"}
    assert kept == {"ensemble.json", "config.json", "members"}


def test_a_student_takes_an_earlier_ones_place(here, stored):
    here("distill", "tickets", "-o", "student", "--model", "made-up/tiny", "--epochs", 1)
    assert load_ensemble("student").predict([]).columns[0] == "queue"


def test_submit_replaces_only_an_earlier_submission(here, stored, made_up_data):
    """The stored ensemble of one binary target stands in for one of OLID's first level."""
    Path("level.yaml").write_text(
        "name: synthetic\nreader: olid\ntargets: {subtask_a: {labels: [NOT, OFF]}}\n"
    )
    line, path = ("submit", "level.yaml", "--data", made_up_data), Path("submissions/offenseval2020_a.zip")
    here(*line)
    here(*line)
    with ZipFile(path, "a") as archive:
        archive.writestr("paper.pdf", "mine")
    before = contents(path.parent)
    assert "--force" in here(*line, expect=2).stderr and contents(path.parent) == before
    here(*line, "--force")
    with ZipFile(path) as archive:
        assert archive.namelist() == ["offenseval2020_a.csv"]
