"""Doing a job. It needs no Ray, so a fold can be run under a debugger."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from orchestrator.files import digest
from orchestrator.search.jobs import ChunkJob, FoldJob, Job
from orchestrator.training.encoders import Encoder
from orchestrator.training.fit import Examples, Inputs, fit, predict, workable
from orchestrator.training.hardware import Hardware
from orchestrator.training.layers import FromTokens
from orchestrator.training.network import pretrained_network
from orchestrator.training.outputs import usable_rows
from orchestrator.training.tokens import Tokens
from orchestrator.training.trunk import PooledStates, TrunkStates, write_chunk
from orchestrator.workspace.records import FoldReport
from orchestrator.workspace.sweeps import Sweep

# A warm worker keeps what its next job is likely to need.
_sweep = lru_cache(maxsize=1)(Sweep)
_tokens = lru_cache(maxsize=2)(Tokens.load)


@lru_cache(maxsize=1)
def _trunk(encoder: Path, depth: int) -> FromTokens:
    return FromTokens(Encoder.read(encoder).load_model(depth))


def run_job(job: Job, hardware: Hardware, checkpoint: Callable[[float], None]) -> None:
    """`checkpoint` hears the share done, often, and may raise to stop."""
    if isinstance(job, ChunkJob):
        trunk = _trunk(job.encoder, job.depth)
        write_chunk(trunk, _tokens(job.tokens), job.chunk, job.trunk, hardware, checkpoint)
    elif isinstance(job, FoldJob):
        _trunk.cache_clear()
        _train_fold(job, hardware, checkpoint)


def _train_fold(job: FoldJob, hardware: Hardware, checkpoint: Callable[[float], None]) -> None:
    started = time.time()
    sweep, recipe = _sweep(job.sweep), job.recipe
    # From the recipe, not the trial's number: a fold is the same whenever and wherever it is trained.
    seed = int(digest(sweep.design.seed, {**recipe.settings(), "encoder": None}, job.fold), 16)
    torch.manual_seed(seed)
    rows = sweep.learnable
    training = usable_rows(recipe, sweep.targets, rows.labels, sweep.training_rows(job.fold))
    if not len(training):
        raise ValueError(f"fold {job.fold} leaves this recipe no labelled row to train on")
    examples = Examples(_inputs(job), rows.labels, rows.soft_labels, training)
    network = pretrained_network(recipe, sweep.targets, Encoder.read(job.encoder))
    hardware = workable(hardware, network, examples)
    curve = fit(network, recipe, examples, hardware, np.random.default_rng(seed), checkpoint)
    probabilities = predict(network, examples.inputs, sweep.validation_rows(job.fold), hardware, checkpoint)
    report = FoldReport(curve, started, time.time() - started, str(hardware), hardware.place)
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    weights = {
        name: tensor.to("cpu", copy=True).contiguous() for name, tensor in network.state_dict().items()
    }
    sweep.save_fold(job.trial, job.fold, report, probabilities, lambda path: save_file(weights, path))


def _inputs(job: FoldJob) -> Inputs:
    tokens = _tokens(job.tokens)
    if job.trunk is None:
        return tokens
    if job.kind == "head":
        return PooledStates(job.trunk, tokens, job.recipe.pooling)
    return TrunkStates(job.trunk, tokens)
