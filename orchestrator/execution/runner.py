"""Doing a job. It needs no Ray, so a fold can be run under a debugger."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from orchestrator.execution import warm
from orchestrator.execution.linear_folds import fit_fold
from orchestrator.models.components import COMPONENTS
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.outputs import usable_rows
from orchestrator.plugins import unpinned
from orchestrator.recipe import Recipe
from orchestrator.search.jobs import ChunkJob, FeatureSource, Job, LinearJob, TuningJob
from orchestrator.storage.files import digest
from orchestrator.storage.records import FoldReport
from orchestrator.storage.sweeps import replace_checkpoint
from orchestrator.storage.tensor_files import as_arrays, write_arrays
from orchestrator.training.checkpoints import Checkpoint
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import fit, predict, workable
from orchestrator.training.memory import MicroBatcher, explaining_memory
from orchestrator.training.steps import Examples, Inputs
from orchestrator.training.trunk import LiveStates, PooledStates
from orchestrator.training.trunk_files import TrunkStates, write_chunk
from orchestrator.training.trunk_outputs import TrunkOutput


def run_job(
    job: Job,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    on_checkpoint: Callable[[Path], None] = lambda _: None,
) -> None:
    """`on_progress` is called often with the fraction complete, and may raise to stop."""
    if not isinstance(job, LinearJob):
        warm.ngrams.cache_clear()
    with explaining_memory():
        if isinstance(job, ChunkJob):
            trunk = warm.trunk(job.encoder, job.outputs, job.tokens, hardware)
            write_chunk(job.output, trunk.tokens, job.rows, trunk.run(job.rows, on_progress, MicroBatcher()))
        elif isinstance(job, TuningJob):
            _train_fold(job, hardware, on_progress, on_checkpoint)
        elif isinstance(job, LinearJob):
            fit_fold(job, hardware, on_progress)


def _train_fold(
    job: TuningJob,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    on_checkpoint: Callable[[Path], None],
) -> None:
    sweep, recipe, encoder = warm.sweep(job.sweep), job.recipe, Encoder.read(job.encoder)
    seed = _seed(sweep.design.seed, recipe, job.fold)
    # Another torch may keep its generators' state in another form.
    identity = digest(seed, sweep.design.data_hash, encoder.revision, torch.__version__)
    checkpoint = Checkpoint(job.checkpoint, identity, on_checkpoint)
    rows = sweep.learnable_with(recipe.more_rows)
    training = usable_rows(
        recipe, sweep.targets, rows.labels, sweep.training_rows(job.fold, recipe.more_rows)
    )
    if not len(training):
        raise ValueError(f"fold {job.fold} leaves this recipe no labelled row to train on")
    examples = Examples(_inputs(job, encoder, hardware, on_progress), rows.labels, rows.soft_labels, training)
    torch.manual_seed(seed)
    network = pretrained_network(recipe, sweep.targets, encoder)
    hardware = workable(hardware, network, examples)
    rng = np.random.default_rng(seed)
    batcher = partial(MicroBatcher, job.micro_batches)
    if (first := recipe.for_head_start()) and encoder.split(recipe).frozen:
        # Too short to store: a fold that resumes does it again, and then takes the stored state.
        with network.top_alone():
            fit(network, first, examples, hardware, rng, lambda _: on_progress(0.0), batcher(), None)
    curve = fit(network, recipe, examples, hardware, rng, on_progress, batcher(), checkpoint)
    validation = sweep.validation_rows(job.fold)
    probabilities = predict(network, examples.inputs, validation, hardware, on_progress, batcher())
    seconds = checkpoint.seconds
    report = FoldReport(
        curve, time.time() - seconds, seconds, str(hardware), hardware.location, checkpoint.resumed_epochs
    )
    write = partial(write_arrays, arrays=as_arrays(network.state_dict()))
    replace_checkpoint(
        checkpoint.path, lambda: sweep.save_fold(job.trial, job.fold, report, probabilities, write)
    )


def _seed(sweep_seed: int, recipe: Recipe, fold: int) -> int:
    """From the recipe, not the trial's number: a fold is the same whenever and wherever it is trained.

    Where an encoder or a plug-in is kept, and how a long text is cut, leave the draws as they are.
    """
    settings = {name: each for name, each in recipe.settings().items() if name != "truncation"}
    names = {field: unpinned(settings[field]) for field in COMPONENTS}
    return int(digest(sweep_seed, {**settings, **names, "encoder": None}, fold), 16)


def _inputs(
    job: TuningJob, encoder: Encoder, hardware: Hardware, on_progress: Callable[[float], None]
) -> Inputs:
    tokens, depth = warm.tokens(job.tokens), encoder.split(job.recipe).frozen
    try:
        if not depth:
            return tokens
        if encoder.reads_pooled(job.recipe):
            source, rows = FeatureSource(job.encoder, job.tokens, job.trunk), np.arange(len(tokens.lengths))
            read = warm.pooled(source, [depth], rows, hardware, on_progress, job.micro_batches)
            return PooledStates(read(rows, depth, job.recipe.pooling))
        if job.trunk:
            return TrunkStates(job.trunk, tokens, depth)
        outputs = frozenset([TrunkOutput(depth, pooled=False)])
        return LiveStates(warm.trunk(job.encoder, outputs, job.tokens, hardware))
    finally:
        # Training needs the memory.
        warm.drop_trunk()
