"""A linear model on frozen features: encoders' pooled vectors, TF-IDF, or both. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from scipy.special import expit, softmax

from orchestrator.storage.files import read_arrays
from orchestrator.targets import Matrix, Targets

# scipy's CSR matrix.
Sparse = Any

# The logit of a column whose training rows all have one value.
CERTAIN = 10.0
LEAST_NORM = np.float32(1e-12)


@dataclass(frozen=True)
class Linear:
    # A row for each feature, the vectors' first. Every value fits half precision, in which it is stored.
    weights: Matrix
    # NaN in the columns of auxiliary targets.
    bias: NDArray[np.float32]

    @staticmethod
    def rounded(weights: Matrix) -> Matrix:
        largest = np.finfo(np.float16).max
        return np.asarray(weights.clip(-largest, largest).astype(np.float16), dtype=np.float32)

    def probabilities(self, targets: Targets, ngrams: Sparse | None, vectors: Matrix | None = None) -> Matrix:
        width = 0 if vectors is None else vectors.shape[1]
        logits = self.bias if ngrams is None else ngrams @ self.weights[width:] + self.bias
        logits = logits if vectors is None else vectors @ self.weights[:width] + logits
        shape, logits = logits.shape, logits.reshape(-1, targets.width)
        matrix: Matrix = expit(logits).astype(np.float32)
        for target in targets.scored:
            if target.kind == "multiclass":
                matrix[:, targets.columns(target)] = softmax(logits[:, targets.columns(target)], axis=1)
        return matrix.reshape(shape)

    def save(self, path: Path) -> None:
        save_file({"weights": self.weights.astype(np.float16), "bias": self.bias}, path)

    @classmethod
    def load(cls, path: Path) -> "Linear":
        stored = read_arrays(path)
        return cls(stored["weights"].astype(np.float32), stored["bias"])

    @classmethod
    def side_by_side(cls, paths: Sequence[Path]) -> "Linear":
        """Several stored models as one, whose probabilities have each one's columns in turn."""
        stored = list(map(read_arrays, paths))
        weights = np.concatenate([each["weights"] for each in stored], axis=1, dtype=np.float32)
        return cls(weights, np.concatenate([each["bias"] for each in stored]))


def unit_vectors(vectors: NDArray[np.floating]) -> Matrix:
    values = vectors.astype(np.float32)
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), LEAST_NORM))
