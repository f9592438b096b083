"""A fold of a linear head, or of TF-IDF."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from orchestrator.execution import warm
from orchestrator.models.linear import Linear, unit_vectors
from orchestrator.recipe import LinearRecipe, NgramRecipe
from orchestrator.search.jobs import LinearJob
from orchestrator.storage.records import FoldReport
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Indices, Matrix
from orchestrator.training.devices import Hardware
from orchestrator.training.linear_heads import Block, evened_order, fit_head, rows_read

# Rows times features. Beyond it a head learns from a sample, so that it takes under 2 GB.
MOST_CELLS = 200_000_000
ROWS_PER_PREDICTION = 10_000


def fit_fold(job: LinearJob, hardware: Hardware, on_progress: Callable[[float], None]) -> None:
    sweep, started = warm.sweep(job.sweep), time.time()
    on_progress(0.0)
    if isinstance(job.recipe, NgramRecipe):
        model, probabilities = warm.ngrams(job.sweep).fit(job.recipe, job.fold, on_progress)
        warm.ngrams(job.sweep).vocabulary_file()
    else:
        # torch does the large products. Beside its threads, numpy's would make them five times slower.
        with threadpool_limits(1, "blas"):
            model, probabilities = _head(job, job.recipe, sweep, hardware, on_progress)
    cpu = replace(hardware, device=torch.device("cpu"), precision=torch.float32)
    report = FoldReport([], started, time.time() - started, str(cpu), hardware.location, 0)
    sweep.save_fold(job.trial, job.fold, report, probabilities, model.save)


def _head(
    job: LinearJob,
    recipe: LinearRecipe,
    sweep: Sweep,
    hardware: Hardware,
    on_progress: Callable[[float], None],
) -> tuple[Linear, Matrix]:
    rows, read = sweep.learnable_with(recipe.more_rows), rows_read(sweep, recipe)
    readers = [
        (
            warm.pooled(source, features.depths, read, hardware, on_progress, job.micro_batches),
            features.depths,
        )
        for source, features in zip(job.sources, recipe.features, strict=True)
    ]
    warm.drop_trunk()

    def vectors(some: Indices) -> list[Matrix]:
        return [unit_vectors(reader(some, depth, "mean")) for reader, depths in readers for depth in depths]

    names = vectors(read[read >= len(rows)])
    training = np.intersect1d(sweep.training_rows(job.fold, recipe.more_rows), read[read < len(rows)])
    training = training[rows.labelled[training]]
    if not len(training):
        raise ValueError(f"fold {job.fold} leaves this recipe no labelled row to train on")
    most = MOST_CELLS // sum(each.shape[1] for each in names)
    training = np.sort(training[evened_order(rows.labels[training], np.random.default_rng(0))[:most]])
    ngrams = warm.ngrams(job.sweep).of_learnable(recipe.more_rows) if recipe.tfidf else None
    weights = [1 / len(depths) for _, depths in readers for _ in depths]
    model = fit_head(
        sweep.targets,
        list(map(Block, vectors(training), names, weights)),
        None if ngrams is None else ngrams[training],
        (rows.labels if rows.soft_labels is None else rows.soft_labels)[training],
        on_progress,
    )

    validation = sweep.validation_rows(job.fold)
    probabilities = np.full((len(validation), sweep.targets.width), np.nan, dtype=np.float32)
    answered = np.flatnonzero(np.isin(validation, read))
    for start in range(0, len(answered), ROWS_PER_PREDICTION):
        some = validation[places := answered[start : start + ROWS_PER_PREDICTION]]
        own = None if ngrams is None else ngrams[some]
        probabilities[places] = model.probabilities(sweep.targets, own, np.hstack(vectors(some)))
    return model, probabilities
