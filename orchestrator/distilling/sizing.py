"""A student's size and training, from a limit on its latency and a time budget. Both are measured here."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from orchestrator.corpus.cleaning import is_paired
from orchestrator.ensembling.timing import Timer
from orchestrator.errors import UserError
from orchestrator.models.backbones import copy_encoder
from orchestrator.models.encoders import Encoder, damaged_encoder_files
from orchestrator.recipe import Recipe
from orchestrator.search.sizing import LEAST_ROWS_PER_EPOCH
from orchestrator.serving.manifest import Manifest
from orchestrator.serving.speed import as_ms
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.devices import one_core

# With a time budget alone, a larger student must still be this many times as fast as its ensemble.
LEAST_SPEEDUP = 4
# Of the limit, and then less the vote and the table.
USABLE, OVERHEAD_SECONDS = 0.9, 0.004
# A larger encoder that is cut shorter than this is no better than a small one whole.
LEAST_SHARE_OF_LAYERS = 0.5
# It takes about this many passes over the rows to gain from its size, and more than the most gain nothing.
LEAST_EPOCHS, MOST_EPOCHS = 4, 10
# A training step's time, in forward passes.
TRAINING_PASSES = 3.5


@dataclass(frozen=True)
class Outline:
    recipe: Recipe
    encoder: Encoder
    layers: int

    def __str__(self) -> str:
        lower = f"The lower {self.layers} of the {self.encoder.layers} layers of "
        return lower * (self.layers < self.encoder.layers) + self.recipe.encoder

    def cut_in(self, folder: Path) -> Encoder:
        """An encoder of its layers alone. `folder` is made if that takes a copy."""
        if self.layers == self.encoder.layers:
            return self.encoder
        copy_encoder(self.encoder, folder, self.layers)
        (cut := replace(self.encoder, folder=folder, layers=self.layers)).describe_in(folder)
        return cut


@dataclass(frozen=True)
class Allowance:
    # In seconds.
    latency: float | None
    # By `time.monotonic`.
    deadline: float | None

    @property
    def seconds_left(self) -> float:
        return np.inf if self.deadline is None else self.deadline - time.monotonic()


def teachers_encoders(
    workspace: Workspace, sweep: Sweep, teacher: Manifest, recipe: Recipe
) -> Iterator[Outline]:
    """Those of BERT's family that the ensemble reads, the best first, as deep as it reads them."""
    readers = [each for own in teacher.readers.values() for each in own]
    trials = (each for each in sweep.trials() if each.state == "complete" and len(each.encoder_keys) == 1)
    ranked = sorted(trials, key=lambda trial: -trial.history[-1])
    for name, key in dict.fromkeys(pair for trial in ranked for pair in trial.encoder_keys.items()):
        own, folder = [each for each in readers if each.encoder == name], workspace.encoder_folder(key)
        if own and not damaged_encoder_files(folder) and (encoder := Encoder.read(folder)).is_bert:
            tuned = (encoder.split(each).tuned if isinstance(each, Recipe) else 0 for each in own)
            layers = max(encoder.depth_of(each) + more for each, more in zip(own, tuned, strict=True))
            yield Outline(replace(recipe, encoder=name, prefix=own[0].prefix), encoder, layers)


def sized(
    default: Outline,
    others: Sequence[Outline],
    texts: Sequence[str],
    teacher: Manifest,
    limits: Allowance,
    teacher_seconds: float,
    rows: int,
) -> Outline:
    """The first of `others` that the limits leave enough of, or else as much of `default` as they allow."""
    timer, threads = Timer(texts, teacher.cleaning), torch.get_num_threads()

    def costs(shape: Outline) -> dict[int, np.ndarray]:
        encoder = shape.encoder
        window = encoder.window(shape.recipe, is_paired(teacher.cleaning))
        if not encoder.splittable:
            raise UserError(f"The layers of {encoder.name!r} cannot be timed apart. Give another --model.")
        with one_core(), torch.no_grad():
            found = timer.trunk(
                encoder, window, range(1, shape.layers + 1) if encoder.is_bert else [shape.layers]
            )
        return {layers: cost for layers, (cost, _) in found.items() if layers}

    def meets(cost: np.ndarray, latency: float | None) -> bool:
        return latency is None or cost[0] + OVERHEAD_SECONDS <= USABLE * latency

    for shape in others:
        if shape.recipe.encoder == default.recipe.encoder:
            break
        for layers, cost in reversed(costs(shape).items()):
            training = LEAST_EPOCHS * max(rows, LEAST_ROWS_PER_EPOCH) * TRAINING_PASSES * cost[2] / threads
            in_time = torch.cuda.is_available() or training <= limits.seconds_left
            deep = layers >= LEAST_SHARE_OF_LAYERS * shape.encoder.layers
            if deep and in_time and meets(cost, limits.latency or teacher_seconds / LEAST_SPEEDUP):
                return replace(shape, layers=layers)
    if limits.latency is None:
        return default
    by_layers = costs(default)
    if not (fitting := [layers for layers, cost in by_layers.items() if meets(cost, limits.latency)]):
        least = 1000 * (by_layers[min(by_layers)][0] + OVERHEAD_SECONDS)
        raise UserError(
            f"No student meets --max-latency here: the smallest of {default.recipe.encoder} takes about "
            f"{as_ms(least)} for one text on one core. Give --max-latency {least / USABLE**2 + 1:.0f}ms, "
            "or a smaller --model. `ensemble --max-latency` may reach less with TF-IDF."
        )
    return replace(default, layers=max(fitting))
