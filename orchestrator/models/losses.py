"""Losses for every kind of target.

A loss is a function of a `LossInput`, or a class whose instances are. It returns a value for each row and
column, or for each row of a multi-class target, and the labelled ones are averaged. One that needs the whole
batch returns a scalar.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# Keeps the gradient of x^γ finite for γ < 1, where it is infinitely steep at zero, and a logarithm finite.
FLOOR = 1e-12


class _Bounds:
    """Stands for an `annotated_types.Interval`, a package that training does without."""

    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, **bounds: float) -> None:
        self._bounds = bounds

    def __iter__(self) -> Iterator[object]:
        from annotated_types import Interval

        return iter(Interval(**self._bounds))


@dataclass(frozen=True)
class LossInput:
    """One target's part of a batch. A binary target has one column, and the others one for each label."""

    # [rows, columns], in fp32.
    logits: Tensor
    # [rows, columns], from 0 to 1, and 0 where `known` is false.
    labels: Tensor
    # [rows, columns]: false where a label is missing or does not apply.
    known: Tensor
    # True for a multi-class target, whose columns share a softmax. Otherwise each has a sigmoid.
    exclusive: bool
    # [columns]: how many of the fold's training rows have each label, and how many are known not to.
    positives: Tensor
    negatives: Tensor

    @cached_property
    def log_p(self) -> Tensor:
        return self.logits.log_softmax(-1) if self.exclusive else logsigmoid(self.logits)

    @cached_property
    def log_not_p(self) -> Tensor:
        return (-self.log_p.expm1()).clamp_min(FLOOR).log() if self.exclusive else logsigmoid(-self.logits)


def plain(batch: LossInput) -> Tensor:
    return _cross_entropy(batch, 1.0, 1.0)


def focal(
    batch: LossInput,
    *,
    alpha: Annotated[float, _Bounds(gt=0, lt=1)] = 0.25,
    gamma: Annotated[float, _Bounds(ge=0)] = 2.0,
) -> Tensor:
    """Lin et al., 2017. α weighs positives against negatives, so a multi-class target has no use for it."""
    if batch.exclusive:
        return _cross_entropy(batch, _focus(batch.log_p, gamma), 0.0)
    positive, negative = alpha * _focus(batch.log_p, gamma), (1 - alpha) * _focus(batch.log_not_p, gamma)
    return _cross_entropy(batch, positive, negative)


def weighted(batch: LossInput) -> Tensor:
    """Positives weigh (N - f) / f; the classes of a multi-class target N / (K · f)."""
    positives, negatives = batch.positives.clamp_min(1), batch.negatives.clamp_min(1)
    return _cross_entropy(batch, (positives.mean() if batch.exclusive else negatives) / positives, 1.0)


def dice(batch: LossInput, *, smooth: Annotated[float, _Bounds(gt=0)] = 1.0) -> Tensor:
    """Li et al., 2020: one minus each label's smoothed Dice coefficient, row by row."""
    p, y = batch.log_p.exp(), batch.labels
    return 1 - (2 * p * y + smooth) / (p * p + y * y + smooth)


def asymmetric(
    batch: LossInput,
    *,
    gamma_positive: Annotated[float, _Bounds(ge=0)] = 0.0,
    gamma_negative: Annotated[float, _Bounds(ge=0)] = 4.0,
    margin: Annotated[float, _Bounds(ge=0, lt=1)] = 0.05,
) -> Tensor:
    """Ridnik et al., 2021: easy negatives fade fast, and those below `margin` count for nothing."""
    shifted = (batch.log_not_p.exp() + margin).clamp(FLOOR, 1).log() if margin else batch.log_not_p
    positive = batch.labels * _focus(batch.log_p, gamma_positive) * batch.log_p
    return -(positive + (1 - batch.labels) * _focus(shifted, gamma_negative) * shifted)


LOSSES: dict[str, Callable[..., Tensor]] = {
    "plain": plain,
    "focal": focal,
    "weighted": weighted,
    "dice": dice,
    "asymmetric": asymmetric,
}


def _cross_entropy(batch: LossInput, positive: Tensor | float, negative: Tensor | float) -> Tensor:
    """With these weights. Under a softmax the negatives need no term of their own."""
    terms = -positive * batch.labels * batch.log_p
    return terms if batch.exclusive else terms - negative * (1 - batch.labels) * batch.log_not_p


def _focus(log_p: Tensor, gamma: float) -> Tensor | float:
    """(1 - p)^γ"""
    return (-log_p.expm1()).clamp_min(FLOOR).pow(gamma) if gamma else 1.0


class MeanLoss:
    """A loss on one target: its mean over the labelled decisions, and zero if there are none.

    A row of a multi-class target is one decision. Otherwise each column is one.
    """

    def __init__(
        self,
        loss: Callable[[LossInput], Tensor],
        training_labels: Tensor,
        exclusive: bool,
        device: torch.device,
    ) -> None:
        self._loss, self._exclusive = loss, exclusive
        self._counts = [each.nansum(dim=0).to(device) for each in (training_labels, 1 - training_labels)]

    def __call__(self, logits: Tensor, labels: Tensor, micro_batch: slice = slice(None)) -> Tensor:
        """Where `logits` are those of a `micro_batch` of the rows, it is that one's part of the mean."""
        known, own = ~labels.isnan(), labels[micro_batch].nan_to_num(0.0)
        values = self._loss(
            LossInput(logits.float(), own, known[micro_batch], self._exclusive, *self._counts)
        )
        decisions = known[:, :1] if self._exclusive else known
        counted = decisions[micro_batch]
        if not isinstance(values, Tensor):
            raise ValueError(f"a loss must return a tensor, and this gave a {type(values).__name__}")
        if values.ndim == 0:
            values = values.expand(counted.shape)
        elif values.shape == (len(own),) and counted.shape[1] == 1:
            values = values.unsqueeze(1)
        elif values.shape != own.shape:
            raise ValueError(
                f"the loss gave the shape {tuple(values.shape)} for logits of {tuple(logits.shape)}. "
                "It must give theirs, or a scalar"
            )
        return torch.where(counted, values, 0.0).sum() / decisions.sum().clamp_min(1)
