"""Choosing and training the student."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.errors import SweepError
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import Network, pretrained_network
from orchestrator.models.tokenization import cut_note
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.rows import Rows
from orchestrator.search.adapting import in_language_of
from orchestrator.search.job_builder import encoder_source
from orchestrator.search.sizing import LEAST_ROWS_PER_EPOCH
from orchestrator.search.space_files import load_space
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.checkpoints import DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import Examples, fit
from orchestrator.training.memory import MicroBatcher, TooLargeError, explaining_memory
from orchestrator.training.prediction import predict, workable
from orchestrator.voting.cross_fitting import fit_thresholds
from orchestrator.voting.thresholds import Vector, is_collapsed

# The space whose one recipe is the student's.
SPACE = "student"
MOST_THRESHOLD_ROWS = 20_000
SMALLER = "Its recipe suits a small encoder: try a smaller --model."


@dataclass(frozen=True)
class Student:
    recipe: Recipe
    encoder: Encoder
    network: Network
    thresholds: Vector
    # How many of its texts were too long to be read whole.
    cut: int
    # What the user should know about its training.
    notes: list[str]


def choose_student(
    workspace: Workspace, sweep: Sweep, model: str | None
) -> tuple[Recipe, Encoder, list[str]]:
    space = load_space(SPACE, [model] if model else [])
    space, notes = in_language_of(workspace, space, sweep.train, sweep.cleaning)
    [name] = space.values("encoder")
    encoder = fetch_encoder(name, encoder_source(workspace, name))
    return space.knowing({name: encoder}).first_recipe({}), encoder, notes


def train_student(
    recipe: Recipe, encoder: Encoder, sweep: Sweep, transfer_set: Rows, show: Callable[[float], None]
) -> Student:
    """`show` is called with the fraction complete."""
    recipe = replace(recipe, rows_per_epoch=max(len(transfer_set), LEAST_ROWS_PER_EPOCH))
    texts = clean(transfer_set.texts, sweep.cleaning)
    window = encoder.window(recipe, is_paired(sweep.cleaning))
    tokens = tokenize(encoder.load_tokenizer(), texts, window)
    examples = Examples(tokens, transfer_set.labels, transfer_set.soft_labels, np.arange(len(transfer_set)))
    torch.manual_seed(sweep.design.seed)
    rng = np.random.default_rng(sweep.design.seed)
    try:
        with explaining_memory():
            network = pretrained_network(recipe, sweep.targets, encoder)
            hardware = workable(Hardware.detect(), network, examples)
            fit(network, recipe, examples, hardware, rng, show, MicroBatcher(), checkpoint=None)
            rows = rng.permutation(len(transfer_set))[:MOST_THRESHOLD_ROWS]
            probabilities = predict(network, tokens, rows, hardware, show, MicroBatcher())
    except (TooLargeError, DivergedError) as error:
        cause = "Memory ran out" if isinstance(error, TooLargeError) else "The loss stopped being a number"
        raise SweepError(f"{cause} in the student's training. {SMALLER}") from error
    thresholds = fit_thresholds(sweep.targets, transfer_set.labels[rows], probabilities)
    notes = [cut_note(tokens.truncated, window, "the student")] if tokens.truncated else []
    if is_collapsed(sweep.targets, probabilities, thresholds):
        notes.append(f"The student learnt nothing: it gives every row the same answer. {SMALLER}")
    return Student(recipe, encoder, network.cpu(), thresholds, tokens.truncated, notes)
