import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import transformers
import yaml

from orchestrator import load_ensemble
from orchestrator.corpus.load import load_corpus
from orchestrator.distilling import student as students
from orchestrator.distilling import targets
from orchestrator.distilling.sizing import Allowance, sized, teachers_encoders
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.ensembling.timing import Timer
from orchestrator.recipe import Recipe
from orchestrator.search import space_files
from orchestrator.serving.manifest import Manifest
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.operating_points import Goal
from orchestrator.voting.selection import Rule
from tests.corpus.layouts import CATEGORY_CUES, DAYS, PLACES
from tests.sweeping import LEARNS, plan, run_trials
from tests.tiny_encoders import write_encoder


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny, made_up_data):
    """Given a task, a workspace with its ensemble."""
    folder = tmp_path_factory.mktemp("teachers")
    workspace = Workspace(folder / "runs")

    def make(task):
        if task not in workspace.swept_tasks():
            planner = plan(folder, task, made_up_data, LEARNS | {"encoder": tiny["bert"]}, trials=1)
            sweep = run_trials(planner).sweep
            workspace.remember_ensemble(sweep.task, save(workspace, sweep, choose(sweep, Rule()), "text"))
        return workspace.root

    return make


@pytest.fixture
def distill(here, taught, tiny, tmp_path, monkeypatch):
    # A random encoder needs a far higher rate than a pretrained one.
    built_in = yaml.safe_load(space_files.find_yaml("student", "search_spaces").read_text())
    built_in["parameters"] |= {"learning_rate": 0.003}
    (tmp_path / "student.yaml").write_text(yaml.safe_dump(built_in))
    monkeypatch.setattr("orchestrator.distilling.student.SPACE", str(tmp_path / "student.yaml"))

    def run(task, *more, kind="bert", teacher=None, **options):
        where = ("-o", tmp_path / "out", "--workspace", taught(task))
        return here("distill", teacher or task, *where, "--model", tiny[kind], *more, **options)

    return run


def three_classes(folder):
    cues = list(CATEGORY_CUES)[:3]
    rows = [(f"{cue} at the {place} on {day}", cue) for cue in cues for place in PLACES for day in DAYS]
    pd.DataFrame(rows, columns=["text", "kind"]).to_csv(folder / "kinds.csv", index=False)
    (folder / "kinds.yaml").write_text("train: kinds.csv\ntargets: {kind: }\n")
    return str(folder / "kinds.yaml")


@pytest.mark.parametrize(("task", "kind"), [("pcl_sub1", "bert"), ("pcl_sub2", "roberta"), (None, "roberta")])
def test_a_pipeline_gives_the_labels_that_were_scored(distill, made_up_data, tmp_path, task, kind):
    task = task or three_classes(tmp_path)
    report = json.loads(distill(task, "--json", "--epochs", 6, kind=kind).stdout)
    corpus = load_corpus(task, made_up_data)
    [target], [(split, rows)] = corpus.targets.scored, corpus.heldout.items()
    scores = {model: own[target.name]["score"] for model, own in report["heldout"][split].items()}
    assert scores["student"] > max(0.5, 0.9 * scores["ensemble"]) and report["pipeline"]
    assert report["score_kept"][split] == pytest.approx(scores["student"] / scores["ensemble"])

    assert "token_type_ids" in transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("pity", "plain")
    student = load_ensemble(tmp_path / "out")
    ours, [(_, answers)] = student.predict(rows.texts), student.labeller.answers(rows.texts[:1])
    theirs = transformers.pipeline("text-classification", model=str(tmp_path / "out"), top_k=None)(
        list(rows.texts), truncation=True
    )
    shares = pd.DataFrame([{each["label"]: each["score"] for each in row} for row in theirs])
    [probabilities], thresholds = answers[0, 0], student.labeller.manifest.members[0].member.thresholds
    probabilities, thresholds = (each[corpus.targets.columns(target)] for each in (probabilities, thresholds))
    strength = probabilities / thresholds
    if target.kind == "multilabel":
        assert (ours[list(target.labels)].to_numpy() == (shares[list(target.labels)] >= 0.5).to_numpy()).all()
    else:
        assert list(ours[target.name]) == list(shares.idxmax(axis=1))
    against = (
        strength.sum() - strength if target.kind == "multiclass" else (1 - probabilities) / (1 - thresholds)
    )
    labels = list(target.labels[-target.width :])
    np.testing.assert_allclose(shares.loc[0, labels], strength / (strength + against), atol=1e-4)


def test_several_targets_make_a_folder_for_predict_and_export(distill, here, made_up_data, tmp_path):
    texts = [*load_corpus("olid", made_up_data).heldout["2019"].texts[:2], "=report", "", "on fire"]
    pd.DataFrame({"id": range(5), "tweet": texts}).to_csv(tmp_path / "more.csv", sep=";", index=False)
    said = distill("olid", "--unlabelled", tmp_path / "more.csv", "--epochs", 1).stdout
    assert (
        "Left out 2 unlabelled texts with a copy in a held-out split" in said and "and 3 other texts" in said
    )
    assert "the student keeps" in said and "times as fast" in said and "pipeline" not in said
    here("predict", tmp_path / "out", tmp_path / "more.csv", "-o", tmp_path / "labels.csv")
    assert set(pd.read_csv(tmp_path / "labels.csv").subtask_a) <= {"NOT", "OFF"}
    exported = here(
        "export", tmp_path / "out", "-o", tmp_path / "onnx", "--rows", tmp_path / "more.csv", "--json"
    )
    assert set(json.loads(exported.stdout)["agreement"].values()) == {1}


def test_a_student_has_probabilities_and_its_teachers_goals_from_rows_that_it_never_saw(
    distill, here, taught, with_database, tmp_path, monkeypatch
):
    workspace = Workspace(with_database(taught("olid")))
    sweep, learnt = workspace.current_sweep("olid"), []
    goal = Goal("review", "subtask_a", "OFF", "recall", 0.5, 0.6)
    folder = save(workspace, sweep, replace(choose(sweep, Rule()), goals=(goal,)), "tweet")
    train = students.train_student
    monkeypatch.setattr(students, "train_student", lambda *given: learnt.extend(given[3:5]) or train(*given))
    printed = json.loads(distill("olid", "--json", "--register", "small", teacher=folder).stdout)
    assert printed["mlflow_model"] == "models:/small/1" and set(printed["latency_ms"]) == {
        "student",
        "ensemble",
    }
    transfer_set, withheld = learnt
    assert withheld.texts and set(withheld.texts).isdisjoint(transfer_set.texts)
    ours, theirs = (
        load_ensemble(each).predict(withheld.texts, probabilities=True) for each in (tmp_path / "out", folder)
    )
    assert list(ours.columns) == list(theirs.columns) and "review" in ours
    assert ours["subtask_a_probability_OFF"][withheld.labels[:, 0] == 1].mean() > 0.6


def test_a_moved_folder_teaches_through_unlabelled_texts(distill, taught, made_up_data, tmp_path):
    moved = shutil.copytree(Workspace(taught("pcl_sub1")).latest_ensemble("pcl_sub1"), tmp_path / "moved")
    assert "--unlabelled FILE" in distill("pcl_sub1", teacher=moved, expect=2).stderr
    texts = load_corpus("pcl_sub1", made_up_data).train.texts
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "more.csv", index=False)
    assert (
        "no probabilities" in distill("pcl_sub1", "--unlabelled", tmp_path / "more.csv", teacher=moved).stdout
    )
    ours, theirs = (load_ensemble(each).predict(texts)["pcl"] for each in (tmp_path / "out", moved))
    assert (ours == theirs).mean() > 0.9


def test_the_word_embeddings_alone_are_left_as_they_were(distill, tiny, tmp_path):
    distill("pcl_sub1", "--epochs", 1)
    before, after = (
        transformers.AutoModel.from_pretrained(each).embeddings for each in (tiny["bert"], tmp_path / "out")
    )
    assert before.word_embeddings.weight.equal(after.word_embeddings.weight)
    assert not before.position_embeddings.weight.equal(after.position_embeddings.weight)


def test_a_limit_on_latency_keeps_as_many_layers_as_it_allows(distill, tmp_path, monkeypatch):
    def ten_ms_a_layer(self, encoder, window, depths):
        return {depth: (np.full(3, depth / 100), []) for depth in depths}

    monkeypatch.setattr(Timer, "trunk", ten_ms_a_layer)
    assert "Give --max-latency 18ms" in distill("pcl_sub1", "--max-latency", "5ms", expect=2).stderr
    said = distill("pcl_sub1", "--max-latency", "30ms", "--time-budget", "1h", "--epochs", 1).stdout
    assert "The lower 2 of the 3 layers of" in said and "It trained on 2,000 rows" in said
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    assert len(classifier.base_model.encoder.layer) == 2
    assert "no time to train" in distill("pcl_sub1", "--time-budget", "1s", expect=2).stderr


def test_the_ensembles_own_layers_go_before_the_default_encoder_where_enough_of_them_fit(taught, monkeypatch):
    workspace = Workspace(taught("pcl_sub1"))
    sweep, recipe = workspace.current_sweep("pcl_sub1"), Recipe("small")
    teacher = Manifest.read(save(workspace, sweep, choose(sweep, Rule(), with_tfidf=False), "text"))
    [own] = teachers_encoders(workspace, sweep, teacher, recipe)
    default = replace(own, recipe=recipe)
    monkeypatch.setattr(
        Timer, "trunk", lambda _, e, w, depths: {d: (np.full(3, d / 100), []) for d in depths}
    )

    def chosen(latency, seconds, teachers):
        found = sized(
            default,
            [own],
            ["a text"] * 100,
            teacher,
            Allowance(latency, time.monotonic() + seconds),
            teachers,
            100,
        )
        return found.recipe.encoder == own.recipe.encoder, found.layers

    assert chosen(0.03, 1e4, 0) == chosen(None, 1e4, 0.12) == (True, 2)
    assert chosen(0.02, 1e4, 0) == (False, 1) and chosen(None, 0, 1) == (False, 3)


def test_a_decoder_is_a_student_too_though_not_for_a_pipeline(
    distill, tiny, made_up_data, tmp_path, monkeypatch
):
    monkeypatch.setitem(tiny, "qwen3", write_encoder(tmp_path / "qwen3", "qwen3"))
    report = json.loads(distill("pcl_sub1", "--json", "--prefix", "report ", kind="qwen3").stdout)
    [member] = load_ensemble(tmp_path / "out").labeller.manifest.members
    assert (member.recipe.pooling, member.recipe.prefix) == ("last", "report ")
    assert report["score_kept"]["dev"] > 0.9 and not report["pipeline"]


def test_the_teachers_own_sweep_is_used_after_another_has_begun(tmp_path, tiny, made_up_data):
    def planned(seed):
        return plan(tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny["bert"]}, 1, seed=seed)

    workspace, sweep = Workspace(tmp_path / "runs"), run_trials(planned(0)).sweep
    folder = save(workspace, sweep, choose(sweep, Rule(), with_tfidf=False), "text")
    assert planned(1).sweep.folder != sweep.folder == targets.teachers_sweep(workspace, folder).folder


def test_mistakes_are_named_and_write_nothing(distill, here, tiny, made_up_data, tmp_path, monkeypatch):
    assert "absent.csv" in distill("pcl_sub1", "--unlabelled", tmp_path / "absent.csv", expect=2).stderr
    monkeypatch.setattr(targets, "MOST_UNLABELLED", 2)
    (tmp_path / "more.csv").write_text("text\na\nb\nc\n")
    assert "limit is 2." in distill("pcl_sub1", "--unlabelled", tmp_path / "more.csv", expect=2).stderr
    plan(tmp_path, "olid", made_up_data, {"encoder": tiny["bert"]})
    unbuilt = here("distill", "-o", tmp_path / "out", "--workspace", tmp_path / "runs", expect=2)
    assert "has no ensemble yet" in unbuilt.stderr and not (tmp_path / "out").exists()
