"""A sweep's rows as TF-IDF features, and the TF-IDF models of its folds."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from orchestrator.corpus.cleaning import clean
from orchestrator.models.linear import Linear, Sparse
from orchestrator.models.tfidf import Vocabulary, fit_ngrams
from orchestrator.recipe import NgramRecipe
from orchestrator.storage.files import atomic, is_whole
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix

RECIPES = (NgramRecipe(c=0.7, naive_bayes=True), NgramRecipe(c=3, naive_bayes=False))
MOST_FEATURES, MOST_WEIGHTS = 300_000, 20_000_000
MOST_SPARE_CHARACTERS = 60_000_000
# Times the sample's characters. The budget sized the sample, so this keeps TF-IDF within it too.
MOST_SPARE_RATIO = 20


class Ngrams:
    """Of the training rows, and then of those outside the sample."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        spare = sweep.spare or sweep.train.take([])
        most = min(MOST_SPARE_CHARACTERS, MOST_SPARE_RATIO * sum(map(len, sweep.train.texts)))
        order, lengths = sweep.spare_order, np.array([len(text) for text in spare.texts])
        spare = spare.take(order[np.cumsum(lengths[order]) <= most])
        self.texts = sweep.train.texts + spare.texts
        self.labels = np.concatenate([sweep.train.labels, spare.labels])
        # A spare row is in no fold, so every fold learns from it.
        self.folds = np.concatenate([sweep.folds, np.full(len(spare), -1)])
        self._of_learnable: dict[int | None, Sparse] = {}

    @cached_property
    def fitted(self) -> tuple[Vocabulary, Sparse]:
        """The vocabulary reads no label, so one serves every fold, as a trunk does."""
        most = min(MOST_FEATURES, MOST_WEIGHTS // self.sweep.targets.width)
        return Vocabulary.fit(clean(self.texts, self.sweep.cleaning), most)

    def vocabulary_file(self) -> Path:
        """The trials' one. It is written if it is not there and whole."""
        if not is_whole(path := self.sweep.tfidf_folder("trials") / "tfidf.safetensors"):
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
        (_, features), held, targets = self.fitted, self.folds == fold, self.sweep.targets
        model = fit_ngrams(recipe, targets, features[~held], self.labels[~held], on_progress)
        return model, model.probabilities(targets, features[held])
