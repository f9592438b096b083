from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from orchestrator import UserError, load_ensemble
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.voting.selection import Rule
from tests.sweeping import plan, run_trials


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tiny, made_up_data):
    """An encoder that has had no time to learn."""
    parameters = {"encoder": tiny["bert"], "tuned_layers": 0, "pooling": "mean", "epochs": 1}
    planner = run_trials(plan(tmp_path_factory.mktemp("tfidf"), "olid", made_up_data, parameters))
    return planner.job_builder.workspace, planner.sweep


def test_tfidf_is_the_ensemble_where_no_encoder_beats_it(swept):
    workspace, sweep = swept
    choice = choose(sweep, Rule())
    assert choice.verdict.startswith("No encoder beats TF-IDF out of fold")
    [member] = choice.members
    assert choice.candidates[member.trial].name.startswith("TF-IDF")
    assert choice.estimates["hard_vote"]["subtask_a"].score == 1

    folder = save(workspace, sweep, choice, "title", "tweet")
    assert {path.suffix for path in folder.rglob("*") if path.is_file()} == {".safetensors", ".json"}
    ensemble = load_ensemble(folder)
    [(rows, answers)] = ensemble.labeller.answers(sweep.train.texts)
    for (number, fold), matrix in answers.items():
        own = sweep.folds[rows] == fold
        np.testing.assert_allclose(matrix[own], choice.candidates[number].probabilities[rows][own], atol=1e-6)

    frame = pd.DataFrame({"Title": ["awful", None], "tweet": ["insult them", "lovely kind"]}, index=[4, 2])
    assert ensemble.predict(frame)["subtask_a"].to_dict() == {4: "OFF", 2: "NOT"}
    with pytest.raises(UserError, match="no column 'title'"):
        ensemble.predict(frame[["tweet"]])


@pytest.mark.parametrize(("rule", "with_tfidf"), [(Rule(), False), (Rule(top=3), True)])
def test_it_can_be_kept_out_and_the_verdict_stays(swept, rule, with_tfidf):
    choice = choose(swept[1], rule, with_tfidf)
    assert list(choice.candidates) == [0] and "No encoder beats" in choice.verdict


def test_tfidf_stands_where_all_trials_collapse(swept):
    sweep = swept[1]
    [trial] = sweep.trials()
    try:
        sweep.save_trial(replace(trial, collapsed_folds=(0, 1, 2)))
        assert "none has a complete trial that tells the rows apart" in choose(sweep, Rule()).verdict
        with pytest.raises(UserError, match="has collapsed"):
            choose(sweep, Rule(), with_tfidf=False)
    finally:
        sweep.save_trial(trial)
