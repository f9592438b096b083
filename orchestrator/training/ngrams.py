"""A sweep's rows as TF-IDF features, and the TF-IDF models of its folds."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from orchestrator.corpus.cleaning import clean
from orchestrator.models.linear import Linear, Sparse
from orchestrator.models.tfidf import Vocabulary, fit_ngrams
from orchestrator.recipe import NgramRecipe
from orchestrator.rows import Rows, joined
from orchestrator.storage.files import atomic, is_whole
from orchestrator.storage.sweeps import TRIALS_VOCABULARY, Sweep
from orchestrator.targets import Indices, Matrix

RECIPES = (NgramRecipe(c=0.7, naive_bayes=True), NgramRecipe(c=3, naive_bayes=False))
MOST_FEATURES, MOST_WEIGHTS = 300_000, 20_000_000
MOST_SPARE_CHARACTERS = 60_000_000
# Times the sample's characters. The budget sized the sample, so this keeps TF-IDF within it too.
MOST_SPARE_RATIO = 20


class Ngrams:
    """Of the training rows, then of the extra rows, and then of those outside the sample."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        none = sweep.train.take([])
        # The TF-IDF of a sweep of release 1 read no weak row.
        extra, spare = (sweep.copies is not None and sweep.extra) or none, sweep.spare or none
        most = min(MOST_SPARE_CHARACTERS, MOST_SPARE_RATIO * sum(map(len, sweep.train.texts)))
        self._extra = _first_fitting(extra, np.random.default_rng(0).permutation(len(extra)), most)
        spare = spare.take(_first_fitting(spare, sweep.spare_order, most))
        rows = joined(sweep.train, extra.take(self._extra), spare)
        self.texts, self.labels, self.spare_rows = rows.texts, rows.labels, len(spare)
        self._of_learnable: dict[int | None, Sparse] = {}

    @cached_property
    def fitted(self) -> tuple[Vocabulary, Sparse]:
        """The vocabulary reads no label, so one serves every fold, as a trunk does."""
        most = min(MOST_FEATURES, MOST_WEIGHTS // self.sweep.targets.width)
        return Vocabulary.fit(clean(self.texts, self.sweep.cleaning), most)

    def vocabulary_file(self) -> Path:
        """The trials' one. It is written if it is not there and whole."""
        if not is_whole(path := self.sweep.folder / TRIALS_VOCABULARY):
            with atomic(path) as temporary:
                self.fitted[0].save(temporary)
        return path

    def of_learnable(self, more_rows: int | None) -> Sparse:
        """The last one asked for is kept."""
        if more_rows not in self._of_learnable:
            texts = clean(self.sweep.learnable_with(more_rows).texts, self.sweep.cleaning)
            self._of_learnable = {more_rows: Vocabulary.load(self.vocabulary_file()).features(texts)}
        return self._of_learnable[more_rows]

    def fit(
        self, recipe: NgramRecipe, fold: int, on_progress: Callable[[float], None]
    ) -> tuple[Linear, Matrix]:
        """With its probabilities for the fold's own rows."""
        (_, features), sweep = self.fitted, self.sweep
        held, copies = (
            sweep.validation_rows(fold),
            np.flatnonzero(np.isin(self._extra, sweep.copies_of(fold))),
        )
        spare = len(self.texts) - self.spare_rows + sweep.spare_of(fold, self.spare_rows)
        rows = np.delete(np.arange(len(self.texts)), np.concatenate([held, len(sweep.train) + copies, spare]))
        model = fit_ngrams(recipe, sweep.targets, features[rows], self.labels[rows], on_progress)
        return model, model.probabilities(sweep.targets, features[held])


def _first_fitting(rows: Rows, order: Indices, characters: int) -> Indices:
    return order[np.cumsum(np.array([len(text) for text in rows.texts])[order]) <= characters]
