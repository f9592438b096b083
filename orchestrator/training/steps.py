"""One step of training: a batch's gradient, and the update."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol, cast

import torch
from torch import Tensor

from orchestrator.models.batch import Batch
from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix
from orchestrator.training.checkpoints import TrainingState
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher

GRADIENT_NORM = 1.0


class Inputs(Protocol):
    """Token ids or a trunk's output, by row."""

    @property
    def lengths(self) -> Indices: ...

    def batch(self, rows: Indices) -> Batch: ...


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: Matrix
    soft_labels: Matrix | None
    # The rows to train on. No label outside them is read.
    rows: Indices


class Steps:
    """A step's gradient is added up over micro-batches where memory calls for them."""

    def __init__(
        self,
        state: TrainingState,
        recipe: Recipe,
        examples: Examples,
        hardware: Hardware,
        batcher: MicroBatcher,
    ) -> None:
        self._state, self._hardware, self._batcher = state, hardware, batcher
        self._network, self._inputs = state.network, examples.inputs
        soft = examples.soft_labels if recipe.soft_labels else None
        self._truth = examples.labels if soft is None else soft
        self._losses = self._network.losses(
            recipe, torch.from_numpy(examples.labels[examples.rows]), hardware.device
        )

    def take(self, number: int, rows: Indices) -> Tensor:
        """Returns the loss."""
        loss = self._batcher.run(self._inputs.lengths[rows], partial(self._add_up, rows))
        _update(self._state, number)
        return loss

    def _add_up(self, rows: Indices, micro_batches: list[slice]) -> Tensor:
        """Returns the loss, and leaves its scaled gradient on the network."""
        # Here, since an attempt that ran out of memory leaves part of a gradient behind.
        self._network.zero_grad()
        labels = self._hardware.send(torch.from_numpy(self._truth[rows]))
        return torch.stack([self._backward(rows, labels, micro_batch) for micro_batch in micro_batches]).sum()

    def _backward(self, rows: Indices, labels: Tensor, micro_batch: slice) -> Tensor:
        batch = self._inputs.batch(rows[micro_batch]).map(self._hardware.send)
        with self._hardware.autocast():
            logits = self._network(batch)
        parts = zip(self._losses, logits, self._network.outputs, strict=True)
        total = torch.stack(
            [loss(some, labels[:, output.columns], micro_batch) for loss, some, output in parts]
        ).sum()
        self._state.scaler.scale(total).backward()
        return total.detach()


def _update(state: TrainingState, number: int) -> None:
    optimizer = cast(torch.optim.Optimizer, state.optimizer)
    state.scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(state.network.parameters(), GRADIENT_NORM, foreach=True)
    state.scaler.step(optimizer, number)
    state.scaler.update()
    state.network.zero_grad()
