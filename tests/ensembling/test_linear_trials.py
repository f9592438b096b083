"""A sweep of TF-IDF and linear heads, from the choice of members to the student."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orchestrator import UserError, load_ensemble
from orchestrator.distilling.targets import labelled_targets
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.recipe import LinearRecipe, NgramRecipe, reads_ngrams
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.trials import fill_in
from orchestrator.training.devices import Hardware
from orchestrator.voting.selection import Rule
from tests.commands.conftest import here  # noqa: F401
from tests.reporting.made_up import Page
from tests.storage.workspaces import write_table
from tests.sweeping import FP32, LEARNS, plan, run_trial
from tests.tiny_encoders import write_encoder
from tests.tracking.servers import runs_of

TRIALS = 4


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tiny, with_database):
    """A head on each of two encoders, TF-IDF, and a head on all three."""
    folder = tmp_path_factory.mktemp("linear")
    write_table(folder / "train.csv", 120)
    write_table(folder / "test.csv", 40, seed=1, first_id=1000)
    (folder / "tickets.yaml").write_text("train: train.csv\nheldout: {test: test.csv}\ntargets: {label: }\n")
    # The second has a final norm, and is read below its top.
    encoders = [tiny["bert"], write_encoder(folder / "modernbert", "modernbert")]
    linear = [{"encoder": encoders[0]}, {"encoder": encoders[1], "depths": [0.34, 0.67]}]
    with_database(folder / "runs")
    task, parameters = str(folder / "tickets.yaml"), LEARNS | {"encoder": encoders}
    planner = plan(folder, task, folder, parameters, trials=2 * TRIALS, folds=2, linear=linear)
    # The other half would tune networks.
    for _ in range(TRIALS):
        run_trial(planner, planner.next(math.inf))
    return planner.sweep


@pytest.fixture
def sweep(swept, tmp_path):
    root = shutil.copytree(Workspace.holding(swept).root, tmp_path / "runs")
    return Workspace(root).latest_sweep("tickets")[0]


@pytest.fixture
def run(sweep, here, without_pictures):  # noqa: F811
    return lambda *line: here(*line, "--workspace", Workspace.holding(sweep).root)


def test_each_saved_model_gives_the_probabilities_it_gave_in_the_sweep(sweep):
    workspace, choice = Workspace.holding(sweep), choose(sweep, Rule(top=TRIALS))
    folder = save(workspace, sweep, choice, "text")
    shutil.rmtree(workspace.root / "cache")
    ensemble = load_ensemble(folder).labeller
    read = {(len(each.encoders), each.recipe.tfidf) for each in ensemble.manifest.linear_members}
    assert read == {(1, False), (2, True)} and len(ensemble.manifest.ngram_members) == 1
    [(rows, answers)] = ensemble.answers(sweep.train.texts)
    assert len(answers) == 2 * TRIALS
    for (trial, fold), matrix in answers.items():
        own = sweep.folds[rows] == fold
        assert matrix.std() > 0.05
        np.testing.assert_allclose(matrix[own], sweep.out_of_fold(trial, 2)[rows][own], atol=5e-3)


def test_no_tfidf_leaves_out_all_that_reads_it_but_is_still_compared_with_it(sweep):
    choice = choose(sweep, Rule(), with_tfidf=False)
    assert [len(each.recipe.encoders) for each in choice.candidates.values()] == [1, 1]
    assert isinstance(choice.baseline.trial.recipe, NgramRecipe)
    folder = save(Workspace.holding(sweep), sweep, choice, "text")
    assert not list(folder.glob("tfidf*")) and len(load_ensemble(folder).predict(["pity"])) == 1

    for trial in sweep.trials():
        if not reads_ngrams(trial.recipe):
            sweep.save_trial(replace(trial, state="pruned"))
    with pytest.raises(UserError, match=r"reads TF-IDF.*--no-tfidf"):
        choose(sweep, Rule(), with_tfidf=False)


def test_the_sweeps_own_tfidf_serves_even_once_its_weights_are_freed(sweep, run, monkeypatch):
    # They are most of the time, and the next test looks at them.
    monkeypatch.setattr("orchestrator.reporting.page.write_report", lambda *_: None)
    monkeypatch.setattr("orchestrator.tracking.ensembles.record_result", lambda *_, **__: None)
    # As they were trained, whatever this CPU has.
    monkeypatch.setattr(Hardware, "detect", lambda: FP32)

    def ensemble(*flags):
        done = run("ensemble", "--json", *flags)
        printed = json.loads(done.stdout)
        shutil.rmtree(printed["path"])
        return done.stderr, [printed[key] for key in ("members", "heldout", "comparisons")]

    _, before = ensemble("--top", TRIALS)
    run("disk", "--free", "weights", "trunks", "tokens")
    assert not any(sweep.kept_weights(trial.number) for trial in sweep.trials())
    said, after = ensemble("--top", TRIALS)
    assert after == before and said.count("has come out the same") == TRIALS
    # As no member, it is fitted again only to be compared with.
    assert ensemble("--no-tfidf")[1][2]["tfidf"] == before[2]["tfidf"]
    assert [path.name for path in (sweep.folder / "tfidf").iterdir()] == ["trials"]


def test_they_are_reported_recorded_exported_and_distilled(sweep, run, tiny, tmp_path):
    workspace, trials = Workspace.holding(sweep), sweep.trials()
    head = next(trial for trial in trials if isinstance(trial.recipe, LinearRecipe))
    sweep.save_trial(replace(head, number=TRIALS, recipe=replace(head.recipe, audition=40), state="pruned"))
    for fold in range(2):
        shutil.copytree(*(sweep.weights_file(number, fold).parent for number in (head.number, TRIALS)))
    printed = json.loads(run("ensemble", "--top", TRIALS, "--json").stdout)
    page = Page(Path(printed["report"]).read_text(encoding="utf-8"))
    assert "4 complete trials and 1 audition," in page.words("top")
    assert "bert + modernbert + TF-IDF, linear head" in page.words("members")
    assert len(page.rows("members")) == TRIALS and "unknown" not in page.words("sizes")

    fill_in(workspace, sweep)
    runs = runs_of(Experiment(workspace, sweep).client, sweep, "trial")
    recorded = {int(each.data.tags["trial"]): each.data for each in runs}
    for trial in trials:
        assert recorded[trial.number].params["encoder"] == trial.recipe.settings()["encoder"]
        assert recorded[trial.number].metrics["score"] == pytest.approx(trial.score)
    assert printed["mlflow_model"]

    teacher, texts = load_ensemble(printed["path"]).labeller, list(sweep.heldout()["test"].texts)
    run("export", "tickets", "-o", tmp_path / "export")
    labels = load_ensemble(tmp_path / "export").predict(texts)["label"]
    pd.testing.assert_series_equal(labels, teacher.predict(texts)["label"])

    taught = labelled_targets(sweep, teacher.manifest)
    assert len(taught) == len(sweep.train) and np.isfinite(taught.soft_labels).all()
    run("distill", "tickets", "-o", tmp_path / "student", "--model", tiny["bert"], "--epochs", 1)
    student = load_ensemble(tmp_path / "student").labeller
    assert len(student.manifest.voters) == 1 and student.predict(texts)["label"].notna().all()
