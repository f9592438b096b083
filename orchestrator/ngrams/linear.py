"""Logistic regression on TF-IDF features, one model for each column of the task's matrix."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from orchestrator.files import read_arrays
from orchestrator.ngrams.features import Sparse
from orchestrator.recipe import NgramRecipe
from orchestrator.targets import Mask, Matrix, Targets

# The logit of a column whose training rows all have one value.
CERTAIN = 10.0


@dataclass(frozen=True)
class Linear:
    # A row for each feature. Every value fits half precision, in which it is stored.
    weights: Matrix
    # NaN in the columns of auxiliary targets.
    bias: NDArray[np.float32]

    @classmethod
    def fit(
        cls, recipe: NgramRecipe, targets: Targets, features: Sparse, labels: Matrix, most_entries: float
    ) -> "Linear":
        """Each column learns from rows that hold about `most_entries` of the features' entries, at most."""
        weights = np.zeros((features.shape[1], targets.width), dtype=np.float16)
        bias = np.full(targets.width, np.nan, dtype=np.float32)
        most_rows = int(most_entries * len(labels) / max(features.nnz, 1))
        for target in targets.scored:
            for column in range(targets.width)[targets.columns(target)]:
                rows = _rows(labels[:, column], most_rows, np.random.default_rng(column))
                own = features if len(rows) == len(labels) else features[rows]
                weights[:, column], bias[column] = _fit_column(recipe, own, labels[rows, column] == 1)
        return cls(weights.astype(np.float32), bias)

    def probabilities(self, targets: Targets, features: Sparse) -> Matrix:
        logits = features @ self.weights + self.bias
        matrix: Matrix = expit(logits).astype(np.float32)
        for target in targets.scored:
            if target.kind == "multiclass":
                matrix[:, targets.columns(target)] = softmax(logits[:, targets.columns(target)], axis=1)
        return matrix

    def save(self, path: Path) -> None:
        save_file({"weights": self.weights.astype(np.float16), "bias": self.bias}, path)

    @classmethod
    def load(cls, path: Path) -> "Linear":
        stored = read_arrays(path)
        return cls(stored["weights"].astype(np.float32), stored["bias"])


def _rows(values: NDArray[np.float32], most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The labelled rows. If they are too many the commoner class is thinned, and class weights make up."""
    rarer, commoner = sorted((np.flatnonzero(values == value) for value in (0, 1)), key=len)
    rarer = rng.permutation(rarer)[: max(1, most // 2)]
    return np.sort(np.concatenate([rarer, rng.permutation(commoner)[: max(1, most - len(rarer))]]))


def _fit_column(recipe: NgramRecipe, features: Sparse, positive: Mask) -> tuple[NDArray[np.float64], float]:
    if not positive.any() or positive.all():
        return np.zeros(features.shape[1]), CERTAIN if positive.any() else -CERTAIN
    if not features.nnz:
        return np.zeros(features.shape[1]), 0.0
    scale = _class_ratios(features, positive) if recipe.naive_bayes else np.ones(features.shape[1])
    scaled = features.astype(np.float64)
    scaled.data *= scale[scaled.indices]
    # The dual problem is quicker where features outnumber rows. 0.1 is liblinear's own tolerance for it.
    model = LogisticRegression(
        C=recipe.c,
        class_weight="balanced",
        solver="liblinear",
        dual=True,
        tol=0.1,
        max_iter=1000,
        random_state=0,
    ).fit(scaled, positive)
    return model.coef_[0] * scale, float(model.intercept_[0])


def _class_ratios(features: Sparse, positive: Mask) -> NDArray[np.float64]:
    inside = np.bincount(features[positive].indices, minlength=features.shape[1])
    outside = np.bincount(features.indices, minlength=features.shape[1]) - inside
    shares = [(counts + 1) / (counts + 1).sum() for counts in (inside, outside)]
    return np.asarray(np.abs(np.log(shares[0] / shares[1])))
