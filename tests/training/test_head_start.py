import pytest
import torch

from orchestrator.models.backbones import backbone_of
from orchestrator.models.encoders import Encoder
from orchestrator.recipe import Recipe
from tests.training.folds import trained


@pytest.mark.parametrize(("pooling", "moved"), [("first", [False, True]), ("mean", [False, False])])
@pytest.mark.parametrize("head", ["mtl", "single"])
def test_only_the_cheap_top_learns_in_a_head_start(new_fold, pooling, moved, head):
    still = {"tuned_layers": 2, "pooling": pooling, "head": head, "learning_rate": 1e-30, "epochs": 1}
    job = new_fold(**still, head_start=6400)
    with_start, without = trained(job), trained(new_fold(**still))
    pretrained = backbone_of(Encoder.read(job.encoder)).upper(1, 2).state_dict()
    names = [f"layers.{layer}.output.dense.weight" for layer in range(2)]
    for tower in range(3 if head == "single" else 1):
        assert [
            not torch.equal(with_start.weights[f"towers.{tower}.{n}"], pretrained[n]) for n in names
        ] == moved
    assert with_start.weights.keys() == without.weights.keys()
    assert with_start.report.curve[0][1] < without.report.curve[0][1]


@pytest.mark.parametrize(("layers", "pooling"), [(0, "mean"), (1, "first"), ("all", "first")])
def test_it_is_no_part_of_a_recipe_with_no_layer_to_join_later(layers, pooling):
    recipe = Recipe("", layers, pooling=pooling, head_start=100)
    assert recipe.for_head_start() is None and "head_start" not in recipe.settings()
