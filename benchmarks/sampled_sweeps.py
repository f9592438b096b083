"""Recipes trained on a sample of a corpus's training rows, in this process. No held-out row is read."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.suite import TABLES
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import read_corpus
from orchestrator.corpus.options import Options, task_with
from orchestrator.execution.runner import run_job
from orchestrator.models.fetching import fetch_encoder
from orchestrator.recipe import AnyRecipe
from orchestrator.search.job_builder import JobBuilder, encoder_source
from orchestrator.search.sizing import sampled, take_sample
from orchestrator.storage.files import digest
from orchestrator.storage.records import Design
from orchestrator.storage.sweeps import data_hash
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Matrix
from orchestrator.training.devices import Hardware
from orchestrator.training.trunk_outputs import TrunkOutput

ROWS, FOLDS, VALIDATED_FOLDS = 2400, 3, 2
TRUNK_SHARE = 0.67


class SampledSweep:
    """What has been trained is kept in the workspace, and not trained again."""

    def __init__(self, name: str, encoder: str, data: Path, folder: Path) -> None:
        """`name` is a table of the suite, or a built-in task."""
        if name in TABLES:
            options = Options(name=name, text=TABLES[name].texts, label=["label"])
            task = task_with(str(data / "suite" / name / "train.csv"), options)
        else:
            task = task_with(name, Options())
        corpus = replace(read_corpus(task, data), heldout={})
        corpus = sampled(corpus, take_sample(corpus, min(1, ROWS / len(corpus.train)), FOLDS, 0))
        design = Design(data_hash(corpus), 0, FOLDS, VALIDATED_FOLDS, None, None)
        workspace = Workspace(folder)
        self.corpus = corpus
        self.sweep = workspace.begin_sweep(corpus, design, assign_folds(corpus, FOLDS, 0), None)
        self.encoder = fetch_encoder(encoder, encoder_source(workspace, encoder))
        # So that one pass serves the linear head and the tuned layer.
        states = frozenset([TrunkOutput(round(TRUNK_SHARE * self.encoder.layers), pooled=False)])
        self.job_builder = JobBuilder(
            workspace, self.sweep, {encoder: self.encoder}, foreseen={encoder: states}
        )

    def out_of_fold(self, recipe: AnyRecipe) -> Matrix:
        number = int(digest(recipe.settings())[:8], 16)
        if not self.sweep.fold_folder(number, VALIDATED_FOLDS - 1).exists():
            for job in self.job_builder.start(number, recipe).unfinished():
                run_job(job, Hardware.detect(), lambda _: None)
            self.sweep.drop_weights(number)
        return self.sweep.out_of_fold(number, VALIDATED_FOLDS)

    def average_precision(self, probabilities: Matrix) -> float:
        """The mean over targets and their labels. It needs no threshold, and so varies less than F1."""
        targets, truth = self.sweep.targets, self.sweep.train.labels[self.sweep.validated]

        def of_column(column: int) -> float:
            known = ~np.isnan(truth[:, column])
            if not truth[known, column].any():
                return np.nan
            return float(average_precision_score(truth[known, column], probabilities[known, column]))

        columns = (range(targets.width)[targets.columns(target)] for target in targets.scored)
        return float(np.mean([np.nanmean([of_column(each) for each in own]) for own in columns]))
