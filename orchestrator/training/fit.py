"""The training loop, and the trained network's probabilities for a fold's rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from orchestrator.models.batch import Batch
from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batches import SAMPLERS, inference_batches, training_batches
from orchestrator.training.checkpoints import Checkpoint, DivergedError, TrainingState
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher, is_out_of_memory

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


def fit(
    network: Network,
    recipe: Recipe,
    examples: Examples,
    hardware: Hardware,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
    batcher: MicroBatcher,
    checkpoint: Checkpoint | None,
) -> list[tuple[int, float]]:
    """Train in place, from where `checkpoint` left off, and return the loss curve.

    `on_progress` is called with the fraction complete after each step, and may raise to stop.
    """
    steps_per_epoch = -(-recipe.drawn_per_epoch(len(examples.rows)) // recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    state = TrainingState(network, recipe, steps, hardware, rng)
    gradients = Gradients(network, recipe, examples, hardware, state.scaler, batcher)
    for epoch in range(state.resume(checkpoint) if checkpoint else 0, recipe.epochs):
        for step, rows in enumerate(_batches(network, recipe, examples, rng), epoch * steps_per_epoch):
            state.history.record(step, gradients.compute(rows))
            _update(state, step)
            on_progress((step + 1) / steps)
        network.zero_grad()
        # After the last epoch too, for a kill during the prediction that follows.
        if checkpoint:
            state.save_if_due(checkpoint, epoch + 1)
    return state.history.curve()


def predict(
    network: Network,
    inputs: Inputs,
    rows: Indices,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    batcher: MicroBatcher,
) -> Matrix:
    network.to(hardware.device).eval()
    probabilities = np.empty((len(rows), network.columns), dtype=np.float32)
    lengths = inputs.lengths[rows]

    def fill(indices: Indices, cuts: list[slice]) -> None:
        for cut in cuts:
            batch = inputs.batch(rows[indices[cut]]).to(hardware.device)
            probabilities[indices[cut]] = network.probabilities(batch).cpu().numpy()

    with torch.no_grad(), hardware.autocast():
        for indices in inference_batches(np.arange(len(rows)), lengths):
            batcher.run(lengths[indices], partial(fill, indices))
            on_progress(1.0)
    if any(np.isnan(probabilities[:, output.columns]).any() for output in network.outputs):
        raise DivergedError("the trained model gives NaN; lower the learning rate")
    return probabilities


def workable(hardware: Hardware, network: Network, examples: Examples) -> Hardware:
    """`hardware`, but in fp32 for an encoder that overflows in half precision, as DeBERTa v1 does."""
    try:
        predict(network, examples.inputs, examples.rows[:2], hardware, lambda _: None, MicroBatcher())
    except (RuntimeError, DivergedError) as error:
        if is_out_of_memory(error):
            raise
        return replace(hardware, precision=torch.float32)
    return hardware


class Gradients:
    """A batch's loss and gradient, accumulated over micro-batches where memory calls for them."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        examples: Examples,
        hardware: Hardware,
        scaler: torch.amp.GradScaler,
        batcher: MicroBatcher,
    ) -> None:
        self._network, self._hardware, self._scaler, self._batcher = network, hardware, scaler, batcher
        self._inputs = examples.inputs
        soft = examples.soft_labels if recipe.soft_labels else None
        self._truth = examples.labels if soft is None else soft
        self._losses = network.losses(
            recipe, torch.from_numpy(examples.labels[examples.rows]), hardware.device
        )

    def compute(self, rows: Indices) -> Tensor:
        """Returns the loss, and leaves its scaled gradient on the network."""
        return self._batcher.run(self._inputs.lengths[rows], partial(self._add_up, rows))

    def _add_up(self, rows: Indices, micro_batches: list[slice]) -> Tensor:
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
        self._scaler.scale(total).backward()
        return total.detach()


def _batches(network: Network, recipe: Recipe, examples: Examples, rng: np.random.Generator) -> list[Indices]:
    labels = examples.labels[examples.rows]
    count = recipe.drawn_per_epoch(len(labels))
    drawn = examples.rows[SAMPLERS[recipe.sampler](labels, network.outputs, recipe, count, rng)]
    return training_batches(drawn, examples.inputs.lengths, recipe.batch_size, rng)


def _update(state: TrainingState, step: int) -> None:
    optimizer = cast(torch.optim.Optimizer, state.optimizer)
    state.scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(state.network.parameters(), GRADIENT_NORM, foreach=True)
    state.scaler.step(optimizer, step)
    state.scaler.update()
