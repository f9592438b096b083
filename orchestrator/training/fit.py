"""The training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from orchestrator.recipe import Recipe
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batching import inference_batches, training_batches
from orchestrator.training.hardware import Hardware
from orchestrator.training.losses import Loss
from orchestrator.training.network import Network
from orchestrator.training.samplers import SAMPLERS

WARMUP_SHARE = 0.1
GRADIENT_NORM = 1.0
CURVE_POINTS = 40
# Reading a loss waits for the GPU, so losses are read in groups of at most this many steps.
STEPS_PER_READING = 50


class Inputs(Protocol):
    """Token ids or a trunk's output, by row."""

    @property
    def lengths(self) -> Indices: ...

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]: ...


class DivergedError(Exception):
    """The loss stopped being a number."""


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
    checkpoint: Callable[[float], None],
) -> list[tuple[int, float]]:
    """Train in place and return the loss curve as (step, mean loss since the point before).

    `checkpoint` hears the share done after each step, and may raise to stop.
    """
    device = hardware.device
    network.to(device).train()
    training_labels = torch.from_numpy(examples.labels[examples.rows])
    losses = [
        Loss.build(recipe, training_labels[:, output.columns], output.target.kind == "multiclass", device)
        for output in network.outputs
    ]
    truth = (
        examples.soft_labels if recipe.soft_labels and examples.soft_labels is not None else examples.labels
    )
    steps = recipe.epochs * -(-recipe.drawn_per_epoch(len(examples.rows)) // recipe.batch_size)
    optimizer = _optimizer(network, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(recipe, step, steps))
    scaler = torch.amp.GradScaler(device.type, enabled=hardware.precision == torch.float16)
    history = torch.zeros(steps, device=device)

    for step, rows in enumerate(_batches(network, recipe, examples, rng)):
        inputs, mask = (part.to(device, non_blocking=True) for part in examples.inputs.batch(rows))
        labels = torch.from_numpy(truth[rows]).to(device, non_blocking=True)
        with hardware.autocast():
            logits = network(inputs, mask)
        parts = zip(losses, logits, network.outputs, strict=True)
        total = torch.stack([loss(some, labels[:, output.columns]) for loss, some, output in parts]).sum()
        scaler.scale(total).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), GRADIENT_NORM, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
        history[step] = total.detach()
        if device.type == "cpu" or step % STEPS_PER_READING == 0 or step == steps - 1:
            _check_finite(history, max(0, step - STEPS_PER_READING), step)
        checkpoint((step + 1) / steps)

    spans = np.array_split(np.arange(steps), min(CURVE_POINTS, steps))
    values = history.cpu().numpy()
    return [(int(span[-1]) + 1, float(values[span].mean())) for span in spans]


def predict(
    network: Network, inputs: Inputs, rows: Indices, hardware: Hardware, checkpoint: Callable[[float], None]
) -> Matrix:
    network.to(hardware.device).eval()
    probabilities = np.empty((len(rows), network.columns), dtype=np.float32)
    with torch.no_grad(), hardware.autocast():
        for places in inference_batches(np.arange(len(rows)), inputs.lengths[rows]):
            batch = (part.to(hardware.device) for part in inputs.batch(rows[places]))
            probabilities[places] = network.probabilities(*batch).cpu().numpy()
            checkpoint(1.0)
    if any(np.isnan(probabilities[:, output.columns]).any() for output in network.outputs):
        raise DivergedError("the trained model gives NaN; lower the learning rate")
    return probabilities


def workable(hardware: Hardware, network: Network, examples: Examples) -> Hardware:
    """`hardware`, but in fp32 for an encoder that overflows in half precision, as DeBERTa v1 does."""
    try:
        predict(network, examples.inputs, examples.rows[:2], hardware, lambda _: None)
    except (RuntimeError, DivergedError):
        return replace(hardware, precision=torch.float32)
    return hardware


def _batches(
    network: Network, recipe: Recipe, examples: Examples, rng: np.random.Generator
) -> Iterator[Indices]:
    labels = examples.labels[examples.rows]
    count = recipe.drawn_per_epoch(len(labels))
    for _ in range(recipe.epochs):
        drawn = examples.rows[SAMPLERS[recipe.sampler](labels, network.outputs, recipe, count, rng)]
        yield from training_batches(drawn, examples.inputs.lengths, recipe.batch_size, rng)


def _optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    rates = [
        (network.towers, recipe.learning_rate),
        (network.head, recipe.head_learning_rate or recipe.learning_rate),
    ]
    # Biases and norm gains are not decayed.
    groups = [
        {"params": parameters, "lr": rate, "weight_decay": recipe.weight_decay if decayed else 0.0}
        for module, rate in rates
        for decayed in (True, False)
        if (parameters := [p for p in module.parameters() if (p.ndim > 1) == decayed])
    ]
    return torch.optim.AdamW(groups, fused=True)


def _rate(recipe: Recipe, step: int, steps: int) -> float:
    if recipe.schedule == "constant":
        return 1.0
    warmup = max(1, round(WARMUP_SHARE * steps))
    return (step + 1) / warmup if step < warmup else (steps - step) / max(1, steps - warmup)


def _check_finite(history: Tensor, first: int, last: int) -> None:
    broken = (~history[first : last + 1].isfinite()).nonzero()
    if len(broken):
        step = first + int(broken[0])
        raise DivergedError(
            f"the loss became {float(history[step])} at step {step + 1}; lower the learning rate"
        )
