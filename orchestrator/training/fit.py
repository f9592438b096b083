"""The training loop, and the trained network's probabilities for a fold's rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batches import SAMPLERS, inference_batches, training_batches
from orchestrator.training.checkpoints import Checkpoint, DivergedError, TrainingState
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher, is_out_of_memory
from orchestrator.training.steps import Examples, Inputs, Steps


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
    count = recipe.epochs * steps_per_epoch
    state = TrainingState(network, recipe, count, hardware, rng)
    steps = Steps(state, recipe, examples, hardware, batcher)
    for epoch in range(state.resume(checkpoint) if checkpoint else 0, recipe.epochs):
        for step, rows in enumerate(_batches(network, recipe, examples, rng), epoch * steps_per_epoch):
            state.history.record(step, steps.take(step, rows))
            on_progress((step + 1) / count)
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
        for indices in inference_batches(np.arange(len(rows)), lengths, hardware.device.type):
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


def _batches(network: Network, recipe: Recipe, examples: Examples, rng: np.random.Generator) -> list[Indices]:
    labels = examples.labels[examples.rows]
    count = recipe.drawn_per_epoch(len(labels))
    drawn = examples.rows[SAMPLERS[recipe.sampler](labels, network.outputs, recipe, count, rng)]
    return training_batches(drawn, examples.inputs.lengths, recipe.batch_size, rng)
