"""Losses for every kind of target.

Each is -Σ weight · truth · (1 - p)^γ · log p over a decision's classes. A multi-class target is one
decision among its classes; a binary target, and each label of a multi-label one, is a decision between
two. A loss therefore only chooses the class weights and γ.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from orchestrator.recipe import Recipe


def plain(counts: Tensor, exclusive: bool, recipe: Recipe) -> tuple[Tensor, float]:
    return torch.ones_like(counts), 0.0


def focal(counts: Tensor, exclusive: bool, recipe: Recipe) -> tuple[Tensor, float]:
    """α weighs positives against negatives, so a multi-class target has no use for it."""
    weights = torch.ones_like(counts)
    return weights if exclusive else weights * torch.tensor([1 - recipe.alpha, recipe.alpha]), recipe.gamma


def weighted(counts: Tensor, exclusive: bool, recipe: Recipe) -> tuple[Tensor, float]:
    """Positives weigh (N - f) / f; the classes of a multi-class target N / (K · f)."""
    counts = counts.clamp_min(1)
    return (counts.mean(-1, keepdim=True) if exclusive else counts[:, :1]) / counts, 0.0


LOSSES: dict[str, Callable[[Tensor, bool, Recipe], tuple[Tensor, float]]] = {
    "plain": plain,
    "focal": focal,
    "weighted": weighted,
}


@dataclass(frozen=True)
class Loss:
    exclusive: bool
    weights: Tensor
    gamma: float

    @classmethod
    def build(cls, recipe: Recipe, training_labels: Tensor, exclusive: bool, device: torch.device) -> "Loss":
        counts = _by_class(training_labels, exclusive).nansum(dim=0)
        weights, gamma = LOSSES[recipe.loss](counts, exclusive, recipe)
        return cls(exclusive, weights.to(device), gamma)

    def __call__(self, logits: Tensor, labels: Tensor, micro_batch: slice = slice(None)) -> Tensor:
        """The mean over the labelled decisions, and zero if there are none.

        Where `logits` are those of a `micro_batch` of the rows, it is that piece's part of the mean.
        """
        logits = logits.float()
        if self.exclusive:
            log_p = logits.log_softmax(-1).unsqueeze(1)
        else:
            log_p = torch.stack([logsigmoid(-logits), logsigmoid(logits)], dim=-1)
        truth = _by_class(labels, self.exclusive)
        terms = -self.weights * truth[micro_batch].nan_to_num(0.0) * log_p
        if self.gamma:
            # The floor keeps the gradient finite for γ < 1, where x^γ is infinitely steep at zero.
            terms = terms * (-log_p.expm1()).clamp_min(1e-12).pow(self.gamma)
        return terms.sum() / (~truth[..., 0].isnan()).sum().clamp_min(1)


def _by_class(labels: Tensor, exclusive: bool) -> Tensor:
    """Labels as [rows, decisions, classes]."""
    return labels.unsqueeze(1) if exclusive else torch.stack([1 - labels, labels], dim=-1)
