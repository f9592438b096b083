import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from orchestrator import UserError, load_ensemble
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.models.bert import Bert, Layer
from orchestrator.voting.selection import Rule
from tests.serving.ensembles import TEXTS
from tests.sweeping import LEARNS, plan, run_trials


@pytest.fixture(scope="module")
def saved(tmp_path_factory, tiny, made_up_data):
    """Every shape of member: a head alone, tuned layers, a deeper trunk, no trunk, and another family."""
    recipes = [
        {"tuned_layers": 0, "trunk_share": 0.34},
        {"trunk_share": 0.34, "head": "single"},
        {"head": "hmtl"},
        {"tuned_layers": "all", "learning_rate": 0.003},
        {"encoder": tiny["deberta"], "tuned_layers": "all", "learning_rate": 0.003},
    ]
    parameters = LEARNS | {"encoder": tiny["roberta"], "epochs": 4}
    planner = run_trials(
        plan(tmp_path_factory.mktemp("saved"), "olid", made_up_data, parameters, recipes=recipes)
    )
    sweep = planner.sweep
    return sweep, save(planner.job_builder.workspace, sweep, choose(sweep, Rule()), "tweet")


def test_each_saved_model_gives_the_probabilities_it_gave_in_training(saved):
    sweep, folder = saved
    [(rows, answers)] = load_ensemble(folder).labeller.answers(sweep.train.texts)
    assert len(answers) == 5 * 3
    for (trial, fold), matrix in answers.items():
        own = sweep.folds[rows] == fold
        np.testing.assert_allclose(matrix[own], sweep.out_of_fold(trial, 3)[rows][own], atol=5e-3)


def test_the_chosen_thresholds_are_those_loaded(saved):
    loaded = [each.member.thresholds for each in load_ensemble(saved[1]).labeller.manifest.members]
    np.testing.assert_array_equal(loaded, [each.thresholds for each in choose(saved[0], Rule()).members])


def test_members_with_one_trunk_share_a_pass(saved, monkeypatch):
    depths, forward = [], Bert.forward
    layers, through_layer = [], Layer.forward

    def counted(self, batch):
        depths.append(len(self.model.encoder.layer))
        return forward(self, batch)

    def counted_layer(self, *arguments):
        layers.append(self)
        return through_layer(self, *arguments)

    monkeypatch.setattr(Bert, "forward", counted)
    monkeypatch.setattr(Layer, "forward", counted_layer)
    load_ensemble(saved[1]).predict(["awful weather"])
    assert sorted(depths) == [1] + [3] * 3
    # The deeper trunk goes on from the other. Folds share three towers and a layer, but no whole model.
    assert len(layers) == 2 + 3 + 1 + 3 * 3


def test_predict_keeps_rows_and_gates_children(saved):
    texts = ["awful insult them at the bridge on monday", "lovely kind at the school on friday", ""]
    frame = load_ensemble(saved[1]).predict(pd.Series(texts, index=[7, 3, 5]))
    assert frame.index.tolist() == [7, 3, 5] and frame["subtask_a"].notna().all()
    assert frame.loc[7, ["subtask_a", "subtask_b"]].tolist() == ["OFF", "TIN"]
    assert frame.loc[3, "subtask_a"] == "NOT" and frame.loc[3, ["subtask_b", "subtask_c"]].isna().all()
    assert load_ensemble(saved[1]).predict([]).columns.tolist() == frame.columns.tolist()


def test_cleaning_is_applied_at_prediction(saved):
    [(_, answers)] = load_ensemble(saved[1]).labeller.answers(
        ["@USER @USER @USER awful 🔥", "@USER awful fire"]
    )
    for matrix in answers.values():
        np.testing.assert_allclose(matrix[0], matrix[1], atol=1e-5)


def test_a_missing_text_is_refused(saved):
    with pytest.raises(UserError, match="Item 1 is None"):
        load_ensemble(saved[1]).predict(["fine", None])


def test_it_holds_only_safetensors_and_json(saved):
    assert {path.suffix for path in saved[1].rglob("*") if path.is_file()} == {".safetensors", ".json"}


def test_a_later_format_and_a_missing_model_are_named(saved, tmp_path):
    copy = shutil.copytree(saved[1], tmp_path / "copy")
    (copy / "members" / "trial-2-fold-1.safetensors").unlink()
    with pytest.raises(UserError, match=r"trial-2-fold-1\.safetensors is missing"):
        load_ensemble(copy)
    (copy / "ensemble.json").write_text(json.dumps({"format": 8}))
    with pytest.raises(UserError, match=r"format 8.*Upgrade"):
        load_ensemble(copy)
    (copy / "ensemble.json").write_text(json.dumps({"format": 1}))
    with pytest.raises(UserError, match=r"format 1.*`ensemble` again"):
        load_ensemble(copy)


def test_collapsed_models_never_vote(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "tuned_layers": 0, "epochs": [5, 6]}
    sweep = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters)).sweep
    first, second = sweep.trials()
    sweep.save_trial(replace(first, collapsed_folds=(0, 1, 2)))
    sweep.save_trial(replace(second, collapsed_folds=(1,)))
    choice = choose(sweep, Rule(top=2))
    assert [(member.trial, choice.voting_folds(member)) for member in choice.members] == [(1, (0, 2))]
    assert "left out: trial 0" in choice.notes[0]


def test_a_listed_system_keeps_collapsed_models_and_says_when_it_is_not_whole(tmp_path, tiny, made_up_data):
    parameters, recipes = (
        LEARNS | {"encoder": tiny["bert"], "tuned_layers": 0},
        [{"epochs": 1}, {"epochs": 2}],
    )
    sweep = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters, trials=1, recipes=recipes)).sweep
    sweep.save_trial(replace(sweep.trials()[0], collapsed_folds=(1,)))
    choice = choose(sweep, Rule())
    assert [choice.voting_folds(member) for member in choice.members] == [(0, 1, 2)]
    assert "1 of its 2 recipes" in choice.notes[0] and "on fold 1" in choice.notes[1]


def test_a_deleted_cache_is_named_and_the_sweep_restores_it(tmp_path, tiny, made_up_data):
    arguments = (tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny["bert"]})
    planner = run_trials(plan(*arguments))
    saving = (planner.job_builder.workspace, planner.sweep, choose(planner.sweep, Rule(top=1)), "text")
    shutil.rmtree(tmp_path / "runs" / "cache")
    with pytest.raises(UserError, match=r"encoder\.json is missing.*`sweep`"):
        save(*saving)
    plan(*arguments)
    assert load_ensemble(save(*saving)).predict(["pity"])["pcl"].notna().all()


def test_an_ensemble_of_format_4_gives_the_same_labels(mixed, tmp_path):
    path = shutil.copytree(mixed, tmp_path / "copy") / "ensemble.json"
    stored = json.loads(path.read_text())
    del stored["linear_members"]
    for member in (*stored["members"], *stored["ngram_members"]):
        del member["votes"]
    path.write_text(json.dumps(stored | {"format": 4}))
    pd.testing.assert_frame_equal(
        load_ensemble(path.parent).predict(TEXTS), load_ensemble(mixed).predict(TEXTS)
    )
