"""Fused AdamW and its schedule."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from orchestrator.models.network import Network
from orchestrator.recipe import Recipe

WARMUP_SHARE = 0.1


class AdamW:
    """What `torch.optim.AdamW(fused=True)` computes, by the function that it calls.

    That class imports torch's compiler, which costs a worker as much as torch itself. It also makes its
    moments in the first update, where running out of memory would leave a step half taken.
    """

    # GradScaler then hands over its verdict as `found_inf`, and does not wait for the GPU to read it.
    _step_supports_amp_scaling = True

    def __init__(self, network: Network, recipe: Recipe, steps: int) -> None:
        self._recipe, self._steps = recipe, steps
        pretrained = set(network.towers.parameters())
        trained = [p for p in network.parameters() if p.requires_grad]
        rates = {True: recipe.learning_rate, False: recipe.head_learning_rate or recipe.learning_rate}
        # Biases and norm gains are not decayed.
        self.param_groups: list[dict[str, Any]] = [
            {"params": parameters, "lr": rate, "weight_decay": recipe.weight_decay if decayed else 0.0}
            for in_towers, rate in rates.items()
            for decayed in (True, False)
            if (parameters := [p for p in trained if (p in pretrained, p.ndim > 1) == (in_towers, decayed)])
        ]
        self.means = {p: torch.zeros_like(p) for p in trained}
        self.squares = {p: torch.zeros_like(p) for p in trained}
        self.updates = {p: p.new_zeros(()) for p in trained}

    def tensors(self) -> dict[str, Tensor]:
        """All of its state: the schedule depends on the step's number alone."""
        kinds = {"mean": self.means, "square": self.squares, "updates": self.updates}
        return {
            f"{kind}.{index}": tensor
            for kind, tensors in kinds.items()
            for index, tensor in enumerate(tensors.values())
        }

    @torch.no_grad()
    def step(self, number: int) -> None:
        for group in self.param_groups:
            reached = [p for p in group["params"] if p.grad is not None]
            adamw(
                params=reached,
                grads=[p.grad for p in reached],
                exp_avgs=[self.means[p] for p in reached],
                exp_avg_sqs=[self.squares[p] for p in reached],
                max_exp_avg_sqs=[],
                state_steps=[self.updates[p] for p in reached],
                fused=True,
                grad_scale=getattr(self, "grad_scale", None),
                found_inf=getattr(self, "found_inf", None),
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group["lr"] * self._rate_factor(number),
                weight_decay=group["weight_decay"],
                eps=1e-8,
                maximize=False,
            )

    def _rate_factor(self, step: int) -> float:
        if self._recipe.schedule == "constant":
            return 1.0
        warmup = max(1, round(WARMUP_SHARE * self._steps))
        return (step + 1) / warmup if step < warmup else (self._steps - step) / max(1, self._steps - warmup)
