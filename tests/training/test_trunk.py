from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from orchestrator import load_ensemble
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.models.network import pretrained_network
from orchestrator.models.pooling import POOLINGS
from orchestrator.recipe import Recipe
from orchestrator.search.preparation import encoder_notes
from orchestrator.training.trunk_files import TrunkStates, read_pooled
from orchestrator.voting.selection import Rule
from tests.sweeping import LEARNS, do, plan, run_trials
from tests.tiny_encoders import write_encoder

# The cache is in half precision.
TOLERANCE = {"atol": 5e-3, "rtol": 0}


def uncached(folder, texts, layer):
    """By transformers alone, a text at a time and so with no padding."""
    model = transformers.AutoModel.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return [
            model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[layer]
            for text in texts
        ]


@pytest.mark.parametrize("kind", ["bert", "roberta"])
@pytest.mark.parametrize(("frozen", "tuned"), [(2, 1), (1, 1), (1, 2), (2, 0)])
def test_the_cached_trunk_gives_the_uncached_outputs(
    tmp_path, tiny, made_up_data, monkeypatch, kind, frozen, tuned
):
    monkeypatch.setattr("orchestrator.training.trunk.LEAST_CHUNK_TOKENS", 1)
    monkeypatch.setattr("orchestrator.training.trunk.MOST_CHUNKS", 4)
    # With a layer to tune, the pass keeps the tokens' states beside any pooled vectors.
    parameters = {"encoder": tiny[kind], "tuned_layers": 1, "trunk_share": frozen / 3}
    job_builder = plan(tmp_path, "pcl_sub1", made_up_data, parameters).job_builder
    recipe = Recipe(tiny[kind], tuned_layers=tuned, trunk_share=frozen / 3, pooling="mean")
    jobs = job_builder.jobs(0, recipe)
    do(jobs.chunks)
    assert len(jobs.chunks) == 4

    rows, trunk, (_, tokens) = np.arange(0, 160, 7), jobs.folds[0].trunk, job_builder.tokens(recipe)
    expected = uncached(tiny[kind], [job_builder.sweep.train.texts[row] for row in rows], frozen + tuned)
    encoder = job_builder.encoders[tiny[kind]]
    network = pretrained_network(recipe, job_builder.sweep.targets, encoder).eval()
    batch = TrunkStates(trunk, tokens, frozen).batch(rows)
    mask = batch.mask
    assert not mask.all()
    with torch.no_grad():
        for found, real, wanted in zip(network.towers[0](batch), mask, expected, strict=True):
            torch.testing.assert_close(found[real], wanted[0], **TOLERANCE)
        first_only = pretrained_network(
            replace(recipe, pooling="first"), job_builder.sweep.targets, encoder
        ).eval()
        wanted = torch.cat([each[:, 0] for each in expected])
        torch.testing.assert_close(first_only.towers[0](batch)[:, 0], wanted, **TOLERANCE)
    for name in encoder.cached_poolings if not tuned else ():
        wanted = torch.cat([POOLINGS[name](each, torch.ones(each.shape[:2])) for each in expected])
        np.testing.assert_allclose(read_pooled(trunk, tokens.keys[rows], frozen, name), wanted, **TOLERANCE)


def test_trials_share_one_trunk_and_store_only_what_they_trained(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "trunk_share": 0.67, "tuned_layers": [0, 1], "epochs": 1}
    sweep = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters)).sweep
    assert len(sweep.trials()) == 2
    assert (
        len(list(tmp_path.glob("runs/cache/trunks/*")))
        == len(list(tmp_path.glob("runs/cache/tokens/*")))
        == 1
    )
    for trial in sweep.trials():
        names = load_file(sweep.weights_file(trial.number, 0))
        assert (
            len({name.split(".")[3] for name in names if name.startswith("towers")})
            == trial.recipe.tuned_layers
        )


def test_an_encoder_that_cannot_be_split_is_fully_fine_tuned(tmp_path, tiny, made_up_data):
    rates = [{"when": {"tuned_layers": "all"}, "values": 0.003}, {"values": 0.5}]
    albert = write_encoder(tmp_path / "albert", "albert")
    parameters = LEARNS | {"encoder": albert, "learning_rate": rates, "weight_decay": 0}
    planner = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters))
    [trial] = planner.sweep.trials()
    assert (trial.recipe.tuned_layers, trial.recipe.learning_rate) == ("all", 0.003) and trial.score > 0.9
    assert any("fully fine-tuned" in note for note in encoder_notes(planner))
    assert not list(tmp_path.glob("runs/cache/trunks/*"))
    trained = load_file(planner.sweep.weights_file(0, 0))
    for name, before in transformers.AutoModel.from_pretrained(
        albert, add_pooling_layer=False
    ).named_parameters():
        assert before.ndim == 1 or not torch.equal(trained[f"towers.0.model.{name}"], before), name


@pytest.mark.parametrize("kind", ["modernbert", "qwen3"])
def test_other_families_learn_on_a_cached_trunk_and_are_served_as_they_were_trained(
    tmp_path, made_up_data, kind
):
    parameters = LEARNS | {"encoder": write_encoder(tmp_path / kind, kind), "trunk_share": 0.67}
    recipes = [{"tuned_layers": 0, "epochs": 20}, {"pooling": "first", "head_start": 64}]
    planner = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters, recipes=recipes, folds=2))
    sweep, (head, tuned) = planner.sweep, planner.sweep.trials()
    assert len(list(tmp_path.glob("runs/cache/trunks/*"))) == 1 and min(head.score, tuned.score) > 0.7
    assert tuned.recipe.pooling == {"modernbert": "first", "qwen3": "last"}[kind]

    folder = save(planner.job_builder.workspace, sweep, choose(sweep, Rule()), "text")
    [(rows, answers)] = load_ensemble(folder).labeller.answers(sweep.train.texts)
    assert len(answers) == 4
    for (trial, fold), matrix in answers.items():
        own = sweep.folds[rows] == fold
        np.testing.assert_allclose(matrix[own], sweep.out_of_fold(trial, 2)[rows][own], atol=5e-3)


def test_the_first_token_saves_most_on_the_hand_written_backbone(tmp_path, tiny, made_up_data):
    builder = plan(
        tmp_path, "pcl_sub1", made_up_data, {"encoder": [tiny["bert"], tiny["deberta"]]}
    ).job_builder

    def saving(kind):
        first, mean = (builder.jobs(0, Recipe(tiny[kind], 1, pooling=each)) for each in ("first", "mean"))
        return mean.folds[0].work - first.folds[0].work

    assert saving("bert") > saving("deberta") > 0
