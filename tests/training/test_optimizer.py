import copy

import torch

from orchestrator.models.batch import Batch
from orchestrator.models.bert import Layers
from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets
from orchestrator.training.optimizer import AdamW


def test_it_takes_torchs_own_steps_and_skips_one_that_overflowed():
    recipe = Recipe("", learning_rate=0.1, weight_decay=0.2, dropout=0)
    ours = Network(recipe, Targets((Target("a", "binary", ("no", "yes")),)), Layers([]), 4)
    theirs, inputs = copy.deepcopy(ours), torch.randn(3, 1, 4)
    optimizer = AdamW(ours, recipe, steps=20)
    groups = [{"params": [p], "weight_decay": 0.2 * (p.ndim > 1)} for p in theirs.parameters()]
    reference = torch.optim.AdamW(groups, fused=True)
    scalers = torch.amp.GradScaler("cpu"), torch.amp.GradScaler("cpu")
    for step, (share, weight) in enumerate([(0.5, 1), (1, torch.inf), (1, 1), (17 / 18, 1)]):
        for network, scaler in zip((ours, theirs), scalers, strict=True):
            network.zero_grad()
            scaler.scale(
                weight * network(Batch(inputs, torch.ones(3, 1, dtype=torch.bool)))[0].sum()
            ).backward()
        for group in reference.param_groups:
            group["lr"] = 0.1 * share
        scalers[0].step(optimizer, step)
        scalers[1].step(reference)
        for scaler in scalers:
            scaler.update()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
