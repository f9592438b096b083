"""The training loop."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch

from orchestrator.recipe import Recipe
from orchestrator.targets import Indices
from orchestrator.training.batching import training_batches
from orchestrator.training.examples import Examples
from orchestrator.training.gradients import Gradients
from orchestrator.training.hardware import Hardware
from orchestrator.training.memory import Pieces
from orchestrator.training.network import Network
from orchestrator.training.progress import Progress
from orchestrator.training.samplers import SAMPLERS
from orchestrator.training.state import State

GRADIENT_NORM = 1.0


def fit(
    network: Network,
    recipe: Recipe,
    examples: Examples,
    hardware: Hardware,
    rng: np.random.Generator,
    check_in: Callable[[float], None],
    pieces: Pieces,
    progress: Progress | None,
) -> list[tuple[int, float]]:
    """Train in place, from where `progress` left off, and return the loss curve.

    `check_in` hears the share done after each step, and may raise to stop.
    """
    steps_per_epoch = -(-recipe.drawn_per_epoch(len(examples.rows)) // recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    state = State(network, recipe, steps, hardware, rng)
    gradients = Gradients(network, recipe, examples, hardware, state.scaler, pieces)
    for epoch in range(state.resume(progress) if progress else 0, recipe.epochs):
        for step, rows in enumerate(_batches(network, recipe, examples, rng), epoch * steps_per_epoch):
            state.history.record(step, gradients.compute(rows))
            _update(state, step)
            check_in((step + 1) / steps)
        network.zero_grad()
        # After the last epoch too, for a kill during the prediction that follows.
        if progress:
            state.save_if_due(progress, epoch + 1)
    return state.history.curve()


def _batches(network: Network, recipe: Recipe, examples: Examples, rng: np.random.Generator) -> list[Indices]:
    labels = examples.labels[examples.rows]
    count = recipe.drawn_per_epoch(len(labels))
    drawn = examples.rows[SAMPLERS[recipe.sampler](labels, network.outputs, recipe, count, rng)]
    return training_batches(drawn, examples.inputs.lengths, recipe.batch_size, rng)


def _update(state: State, step: int) -> None:
    optimizer = cast(torch.optim.Optimizer, state.optimizer)
    state.scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(state.network.parameters(), GRADIENT_NORM, foreach=True)
    state.scaler.step(optimizer, step)
    state.scaler.update()
