"""What an earlier release stored opens whole, and gives what it gave."""

import json
import shutil
import sys
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import optuna
import pandas as pd
import pytest
import yaml
from sklearn.metrics import f1_score

from orchestrator import UserError, ensemble, load_ensemble, predict, status
from orchestrator.corpus.copies import has_copy_in
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_task
from orchestrator.search import format_1
from orchestrator.search.space_files import load_space
from orchestrator.storage.workspace import Workspace, sqlite_url
from orchestrator.tracking.store import tracking_uri
from orchestrator.tracking.trials import fill_in
from tests.commands.conftest import here, without_ray  # noqa: F401
from tests.storage.workspaces import sweep_here, write_table
from tests.sweeping import prepare, run_trials

FIXTURES = Path(__file__).parent / "fixtures"
# Those that a user may rely on. How a trial is scored may improve.
TRIAL_KEYS = ("number", "state", "recipe", "folds_done", "error")


@pytest.fixture(params=["release-1"])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.fixture
def call(stored, capsys):
    """Runs a command in this process, and gives what it printed."""

    def run(command, *arguments):
        capsys.readouterr()
        line = [*map(str, arguments), "--workspace", str(stored / "workspace")]
        command.main(command.parser().parse_args(line))
        return capsys.readouterr().out

    return run


def assert_holds(found, expected):
    """A later release may add keys, and another processor may round otherwise."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def printed(stored, name):
    return json.loads((stored / name).read_text())


@pytest.mark.parametrize(
    ("task", "file", "states"),
    [
        ((), "status.json", {"complete", "pruned", "waiting"}),
        (("tickets",), "printed/status-tickets.json", {"complete"}),
    ],
)
def test_status_lists_the_same_trials(stored, call, task, file, states):
    expected = printed(stored, file)
    assert {trial["state"] for trial in expected["trials"]} == states
    expected["trials"] = [{key: trial[key] for key in TRIAL_KEYS} for trial in expected["trials"]]
    assert_holds(json.loads(call(status, *task, "--json")), expected)


@pytest.mark.parametrize("name", ["synthetic", "tickets", "ensemble", "export", "student"])
def test_a_stored_model_writes_the_same_file(stored, call, name):
    if is_folder := (stored / name).is_dir():
        shutil.rmtree(stored / "workspace")
    output = stored / "labelled" / f"{name}.csv"
    expected = output.read_bytes()
    kept = ["--keep", "text"] * (name == "tickets")
    call(predict, stored / name if is_folder else name, stored / "new.csv", "-o", output, *kept)
    assert output.read_bytes() == expected


@pytest.mark.parametrize("name", ["ensemble", "export"])
def test_a_stored_model_still_sees_doubled_spaces_and_invisible_characters(stored, name):
    plain = cells(stored / "new.csv")["text"][0]
    texts = [plain, plain.replace(" ", "  "), plain.replace(" ", "\u200b ", 3)]
    assert load_ensemble(stored / name).predict(texts)["spaced"].tolist() == ["no", "yes", "yes"]


@pytest.mark.parametrize("name", ["ensemble", "export", "student"])
def test_a_stored_model_says_that_it_must_be_built_again_to_give_probabilities(stored, call, name):
    with pytest.raises(UserError, match="must be built again"):
        load_ensemble(stored / name).predict_proba(["north0"])
    with pytest.raises(UserError, match="must be built again"):
        call(predict, stored / name, stored / "new.csv", "-o", stored / "out.csv", "--probabilities")


def test_the_saved_ensemble_has_every_kind_of_member_and_its_reported_score(stored, call):
    encoders = [json.loads(path.read_text()) for path in stored.glob("ensemble/encoders/*/encoder.json")]
    assert {encoder["splittable"] for encoder in encoders} == {True, False}
    assert printed(stored, "ensemble/ensemble.json")["ngram_members"]
    call(predict, stored / "ensemble", stored / "test.csv", "-o", stored / "now.csv")
    voted = cells(stored / "now.csv")
    pd.testing.assert_frame_equal(voted, cells(stored / "predictions.csv"))
    reported = printed(stored, "ensemble/scores.json")["heldout"]["test"]["label"]["score"]
    given = cells(stored / "test.csv")["label"]
    assert f1_score(given, voted["label"], average="macro") == pytest.approx(reported)


def test_the_student_is_a_transformers_model_too(stored):
    from transformers import pipeline

    classify = pipeline("text-classification", model=str(stored / "student"), truncation=True)
    texts, expected = cells(stored / "new.csv")["text"], cells(stored / "labelled/student.csv")["label"]
    filled = texts != ""
    assert [answer["label"] for answer in classify(texts[filled].tolist())] == expected[filled].tolist()


def test_the_mlflow_model_gives_the_same_labels_through_this_releases_loader(stored, monkeypatch):
    import mlflow.pyfunc

    (stored / "mlflow-model" / "code").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path])
    model = mlflow.pyfunc.load_model(str(stored / "mlflow-model"), suppress_warnings=True)
    assert model.loader_module == "orchestrator.tracking.model_loader"
    answer = model.predict(cells(stored / "new.csv")[["text"]])
    assert answer.to_csv(index=False) == (stored / "labelled" / "mlflow-model.csv").read_text()


@pytest.mark.parametrize("task", ["synthetic", "tickets"])
def test_the_workspace_builds_an_ensemble_again_and_keeps_its_record(stored, call, task):
    from mlflow import MlflowClient

    workspace, before = Workspace(stored / "workspace"), printed(stored, f"printed/ensemble-{task}.json")
    earlier = workspace.latest_ensemble(task)
    labels = load_ensemble(earlier).predict(cells(stored / "new.csv")["text"])
    result = json.loads(call(ensemble, task, "--json"))
    # Members and thresholds may be chosen better, but from the same rows and trials.
    assert_holds(result["task"], before["task"])
    for target, scores in before["heldout"]["test"].items():
        assert result["heldout"]["test"][target]["score"] == pytest.approx(scores["score"], abs=0.15)
        assert result["estimate"][target] == pytest.approx(before["estimate"][target], abs=0.1)
    assert result["mlflow_model"] and Path(result["report"]).is_file()
    pd.testing.assert_frame_equal(load_ensemble(earlier).predict(cells(stored / "new.csv")["text"]), labels)

    client = MlflowClient(tracking_uri(workspace), tracking_uri(workspace))
    runs = client.search_runs([client.get_experiment_by_name(task).experiment_id], "tags.kind = 'trial'")
    assert len(runs) == len(workspace.latest_sweep(task)[0].trials())
    assert client.get_model_version("synthetic", "1").source.startswith(workspace.root.as_uri())


def test_the_sweep_carries_on_and_keeps_its_folds(stored):
    workspace = Workspace(stored / "workspace")
    sweep, _ = workspace.latest_sweep("synthetic")
    *finished, interrupted = sweep.trials()
    reports = {path: path.read_bytes() for path in sweep.folder.glob("trials/*/fold-*/fold.json")}
    space, wanted = load_space(str(stored / "space.yaml"), []), len(finished) + 2
    task, folds = load_task(str(stored / "synthetic.yaml")), sweep.design.folds

    corpus = format_1.begun_corpus(workspace, task, stored, None, folds, 0)
    with workspace.sweeping(task.name):
        planner = run_trials(prepare(workspace, corpus, assign_folds(corpus, folds, 0), 0, space, wanted))
    assert planner.sweep.folder == sweep.folder
    *kept, resumed, new = sweep.trials()
    assert list(map(attrgetter(*TRIAL_KEYS), kept)) == list(map(attrgetter(*TRIAL_KEYS), finished))
    assert {path: path.read_bytes() for path in reports} == reports
    assert resumed.recipe == interrupted.recipe
    assert resumed.folds_done > 1 and new.recipe not in {trial.recipe for trial in (*kept, resumed)}
    heard = optuna.load_study(study_name=None, storage=sqlite_url(sweep.study_file)).trials
    assert [trial.user_attrs["number"] for trial in heard] == list(range(wanted))


def test_runs_keep_their_notes_when_their_trials_are_scored_again(stored):
    from mlflow import MlflowClient

    workspace = Workspace(stored / "workspace")
    sweep, _ = workspace.latest_sweep("tickets")
    fill_in(workspace, sweep)
    client = MlflowClient(tracking_uri(workspace))
    where = (
        [client.get_experiment_by_name("tickets").experiment_id],
        "tags.trial = '0' and tags.kind = 'trial'",
    )
    [before] = client.search_runs(*where)
    client.set_tag(before.info.run_id, "note", "the one to beat")

    trial = sweep.trials()[0]
    sweep.save_trial(replace(trial, history=tuple(score - 0.1 for score in trial.history), cross_fitted=True))
    fill_in(workspace, sweep)
    [after] = client.search_runs(*where)
    assert (after.info.run_id, after.data.tags["note"]) == (before.info.run_id, "the one to beat")
    assert after.data.metrics["score"] == pytest.approx(trial.score - 0.1)


@pytest.mark.usefixtures("without_ray")
def test_a_sweep_with_copies_keeps_its_hold_out_and_a_new_one_does_not_inherit_it(stored, here):  # noqa: F811
    workspace = Workspace(stored / "workspace")
    old, _ = workspace.latest_sweep("tickets")
    held = old.heldout()["test"].texts
    table = [stored / "tickets.csv", "--text", "body", "--label", "queue", "--id", "post_id", "--folds", 3]
    where = ["--workspace", workspace.root]

    def sweep(space, trials):
        done = here("sweep", *table, "--space", stored / space, "--trials", trials, *where)
        assert "Traceback" not in done.stdout + done.stderr
        return done.stdout

    said = sweep("space.yaml", 2)
    assert format_1.NOTE in said and "Carrying on" in said
    carried, _ = workspace.latest_sweep("tickets")
    assert (carried.folder, carried.cleaning, carried.heldout()["test"].texts) == (old.folder, (), held)

    space = yaml.safe_load((stored / "space.yaml").read_text())
    (stored / "fixed.yaml").write_text(yaml.safe_dump({**space, "threshold": 0.5}))
    said = sweep("fixed.yaml", 1)
    new, _ = workspace.latest_sweep("tickets")
    assert format_1.NOTE not in said and new.cleaning == ("normalise",)
    assert set(workspace.sweep_folders("tickets")) == {old.folder, new.folder}
    leaks = (has_copy_in(each.heldout()["test"].texts, each.train.texts, ()).any() for each in (old, new))
    assert list(leaks) == [True, False]


def test_a_new_sweep_that_does_not_normalise_is_not_taken_for_an_old_one(tmp_path, tiny):
    table = write_table(tmp_path / "logs.csv")
    sweep_here(tmp_path / "runs", tiny["bert"], table, "--no-normalise", "--holdout", 0, trials=0)
    workspace = Workspace(tmp_path / "runs")
    sweep, call = workspace.latest_sweep("logs")
    assert sweep.cleaning == ()
    assert format_1.begun_corpus(workspace, load_task(call.source), tmp_path, None, 2, 0) is None


def test_an_old_sweep_is_found_without_its_sweep_json(stored):
    workspace = Workspace(stored / "workspace")
    (workspace.current_sweep("synthetic").folder / "sweep.json").unlink()
    assert format_1.begun_corpus(workspace, load_task(str(stored / "synthetic.yaml")), stored, None, 3, 0)


def test_migrating_keeps_each_sweeps_task_and_its_id_column(stored):
    workspace = Workspace(stored / "workspace")
    with workspace.working("synthetic"):
        sweep, call = workspace.latest_sweep("tickets")
    assert call.id_column == "post_id" and load_task(str(sweep.folder / "task.yaml")).spec.id == "post_id"
