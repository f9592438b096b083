"""From a sweep to cuts, probabilities, reasons, the next labels and the next model, by the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orchestrator import load_ensemble
from orchestrator.ensembling import latency
from orchestrator.reporting.page import write_report
from orchestrator.serving.speed import Speed
from orchestrator.tracking.ensembles import record_result
from orchestrator.voting.costs import Cost
from tests.storage.workspaces import write_table

POINTS = "--precision", "remove=high:0.6", "--recall", "review=high:0.7", "--precision", "auto=0.999"


@pytest.fixture
def swept(lab):
    write_table(Path("tickets.csv"), 210)
    recipes = [{"epochs": 4}, {"encoder": "tfidf", "c": 3, "naive_bayes": False}]
    lab.sweep("--space", lab.space(recipes=recipes), "--folds", 2)
    return lab


def test_cuts_and_probabilities_are_the_same_from_the_command_python_and_onnx(swept):
    built = swept.json("ensemble", *POINTS)
    points = built["operating_points"]
    assert [each["reachable"] for each in points.values()] == [True, True, False]
    assert points["remove"]["precision"] > 0.6 and points["review"]["recall"] > 0.7
    assert "unreachable" in [each["kind"] for each in built["warnings"]]
    line = "test.csv", "-o", "out.csv", "--probabilities", "--explain"
    assert "auto: a precision of 99.9%" in swept.run("predict", "tickets", *line).stderr
    out, test = pd.read_csv("out.csv"), pd.read_csv("test.csv")
    assert list(out.columns[4:]) == [
        *points,
        "label_probability_high",
        "label_probability_low",
        "label_words",
    ]
    for name in ("remove", "review"):
        assert (out[name] == (out["label_probability_high"] >= points[name]["threshold"])).all()
    assert points["review"]["heldout"]["test"]["recall"] == out["review"][test["label"] == "high"].mean()
    assert (out["label_words"].str.split("|").str[0] == test["text"].str.split().str[0]).mean() > 0.9
    pd.testing.assert_frame_equal(
        load_ensemble(built["path"]).predict_proba(test), out.filter(like="probability")
    )
    swept.run("export", "tickets", "-o", "exported")
    swept.run("predict", "exported", *line)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv").iloc[:, :-1], out.iloc[:, :-1], atol=1e-4)
    scored = swept.json("evaluate", "exported", "test.csv", "--against", "tickets")
    assert scored["scores"]["label"]["score"] == built["heldout"]["test"]["label"]["score"]
    assert scored["difference"]["label"]["score"] == 0
    out.assign(checked=1).to_csv("out.csv", index=False)
    assert "--force" in swept.refusal("predict", "tickets", *line)


def test_the_label_errors_have_the_users_ids(swept):
    errors = pd.read_csv(swept.json("ensemble")["label_errors"]).merge(pd.read_csv("tickets.csv"), on="id")
    assert len(errors) >= 5 and (errors["id"].str[1:].astype(int) % 7 == 6).all()
    assert (errors["given"] == errors["label"]).all() and (errors["text_x"] == errors["text_y"]).all()
    assert (errors["suggested"] != errors["given"]).all() and errors[
        "given_probability"
    ].is_monotonic_increasing


def test_a_soft_vote_is_saved_and_scored_with_no_new_pass(swept, monkeypatch):
    hard = swept.json("ensemble")
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.ensembling.heldout.all_answers", None)
        patch.setattr("orchestrator.ensembling.previous.all_answers", None)
        soft = swept.json("ensemble", "--vote", "soft")
    assert hard["previous"] is None and soft["previous"]["path"] == hard["path"] != soft["path"]
    assert soft["estimate"] == hard["comparisons"]["soft_vote"]["estimate"]
    assert soft["comparisons"]["hard_vote"]["estimate"] == hard["estimate"]
    score = hard["comparisons"]["soft_vote"]["heldout"]["test"]["label"]["score"]
    assert swept.json("evaluate", "tickets", "test.csv")["scores"]["label"]["score"] == score


def test_a_successor_is_compared_on_rows_that_neither_trained_on(swept):
    first = swept.json("ensemble")
    old, test = pd.read_csv("tickets.csv"), pd.read_csv("test.csv")
    # Ten of the new test rows were training rows, and the new labels are all wrong.
    pd.concat([old[:10], test]).to_csv("test.csv", index=False)
    old[10:].assign(label=np.where(old[10:]["label"] == "low", "high", "low")).to_csv(
        "tickets.csv", index=False
    )
    swept.sweep("--space", swept.space(recipes=[{"epochs": 4}]), "--folds", 2)
    second = swept.json("ensemble")
    gap = second["previous"]["difference"]["test"]["label"]
    assert second["previous"]["path"] == first["path"] and 25 < gap["rows"] <= 30 and gap["high"] < 0
    assert gap["other"] == first["heldout"]["test"]["label"]["without_copies"]["score"]
    assert "worse_than_previous" in [each["kind"] for each in second["warnings"]]
    assert (
        swept.json("evaluate", "tickets", "test.csv", "--against", first["path"])["difference"]["label"]
        == gap
    )
    printed = swept.run("ensemble", "--recall", "review=high:0.5").stdout
    assert printed.index("for the previous ensemble") < printed.index("Saved in")
    assert "had the operating points review" in swept.run("ensemble").stdout


def test_the_registered_version_is_the_one_compared_with_before_it_is_replaced(
    swept, with_database, monkeypatch
):
    with_database(Path("runs"))
    monkeypatch.setattr("orchestrator.tracking.ensembles.record_result", record_result)
    monkeypatch.setattr("orchestrator.reporting.page.write_report", write_report)
    registered, latest = (
        swept.json("ensemble", "--register", "live"),
        swept.json("ensemble", "--vote", "soft"),
    )
    done = swept.run("ensemble", "--top", 1, "--register", "live", "--json")
    new = json.loads(done.stdout)
    assert new["previous"]["path"] == registered["path"] != latest["path"]
    assert done.stderr.index("for the previous ensemble") < done.stderr.index("models:/live/2")


def test_suggestions_are_new_unlabelled_rows_with_the_inputs_columns(swept):
    model = load_ensemble(swept.json("ensemble")["path"])
    pool = pd.read_csv(write_table(Path("pool.csv"), 60, seed=5, first_id=5000))[
        ["other", "id", "text", "label"]
    ]
    pool.loc[3:, "label"] = None
    pool.loc[3:6, "text"] = (
        "",
        pd.read_csv("tickets.csv")["text"][0],
        pool["text"][10],
        pool["text"][10].upper(),
    )
    pool.loc[20, "text"] = "nothing that it knows"
    pool.to_csv("pool.csv", index=False)
    printed = swept.json("suggest", "tickets", "pool.csv", "-n", 8, "-o", "next.csv")
    assert printed["left_out"] == {"labelled": 3, "empty": 1, "known": 1, "repeated": 2}
    picked, expected = pd.read_csv("next.csv"), model.suggest(pool, 8)
    assert list(picked.columns) == list(pool.columns) and picked["id"].tolist() == expected["id"].tolist()
    doubt = model.predict_proba(pool).min(axis=1)
    assert 20 in expected.index and doubt[expected.index].mean() > doubt.mean()
    assert "--force" in swept.refusal("suggest", "tickets", "pool.csv", "-o", "next.csv")
    assert model.suggest(["pity", "pity", "plain"]).sort_index().to_dict() == {0: "pity", 2: "plain"}


def test_a_mistaken_goal_stops_ensemble_before_it_chooses(swept, monkeypatch):
    monkeypatch.setattr("orchestrator.cli.member_flags.choose", None)
    assert "Did you mean 'high'" in swept.refusal("ensemble", "--precision", "remove=hihg:0.9")
    assert "has a column 'label'" in swept.refusal("ensemble", "--precision", "label=high:0.9")


def test_a_limit_on_latency_is_met_or_says_what_would_be(swept):
    refusal = swept.refusal("ensemble", "--max-latency", "0.001ms")
    assert "These members take" in refusal and "orchestrator distill tickets" in refusal
    assert not list(Path("runs").glob("tasks/*/ensembles/*"))
    swept.sweep("--space", swept.space({"dropout": [0.0, 0.1]}), "--trials", 2, "--folds", 2)
    assert "The fastest ensemble takes" in swept.refusal("ensemble", "--max-latency", "0.001ms")
    free, limited = swept.json("ensemble"), swept.json("ensemble", "--max-latency", "100s")
    assert limited["path"] == free["path"] and limited["max_latency"]["cost"] == 0
    assert 0 < limited["latency_ms"] <= limited["latency_p95_ms"] and free["max_latency"] is None


@pytest.mark.parametrize(("measured_ms", "kept"), [(800, True), (1100, False)])
def test_a_member_that_was_timed_a_little_too_slow_is_judged_by_the_saved_ensemble(
    swept, monkeypatch, measured_ms, kept
):
    swept.sweep("--space", swept.space({"dropout": [0.0, 0.1]}), "--trials", 2, "--folds", 2)
    line = "ensemble", "--max-members", 1
    [best] = [each["trial"] for each in swept.json(*line)["members"]]

    def costs(sweep, candidates):
        return {each.number: Cost({}, np.full(3, 1.1 if each.number == best else 0.1)) for each in candidates}

    times = iter([measured_ms, 100])
    monkeypatch.setattr(latency, "candidate_costs", costs)
    monkeypatch.setattr(latency, "one_core_speed", lambda *_: Speed(next(times), 2000, 1))
    limited = swept.json(*line, "--max-latency", "1s")
    assert ([each["trial"] for each in limited["members"]] == [best]) is kept
    assert limited["latency_ms"] <= 900


def test_without_ids_a_label_error_has_its_rows_number_in_the_whole_table(lab):
    table = pd.read_csv(write_table(Path("mixed.csv"), 280)).drop(columns="id")
    table.assign(part=["test", "train", "train", "train", "train"] * 56).to_csv("mixed.csv", index=False)
    space = lab.space(recipes=[{"encoder": "tfidf", "c": 3, "naive_bayes": False}])
    lab.run("sweep", "mixed.csv", "--label", "label", "--split", "part", "--space", space, "--folds", 2)
    errors = pd.read_csv(lab.json("ensemble")["label_errors"])
    assert len(errors) and table["text"][errors["id"] - 1].tolist() == errors["text"].tolist()
