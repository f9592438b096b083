"""TF-IDF of word and character n-grams, logistic regression on it, and the plain baseline. No torch.

N-grams are hashed, so memory is bounded in any script. What is stored lists no training text, but a guessed
word can be checked against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from orchestrator.recipe import NgramRecipe
from orchestrator.storage.files import read_arrays
from orchestrator.targets import Indices, Mask, Matrix, Targets

# Stored models depend on these three: changing one needs a new format.
BUCKETS = 2**22
_WORDS = HashingVectorizer(
    ngram_range=(1, 2), n_features=BUCKETS, alternate_sign=False, norm=None, dtype=np.float32
)
_CHARACTERS = HashingVectorizer(
    analyzer="char_wb",
    ngram_range=(1, 5),
    n_features=BUCKETS,
    alternate_sign=False,
    norm=None,
    dtype=np.float32,
)
# A character gives two or three entries of a sparse matrix, so on a large table they are taken from the
# start of each text only, and not at all where that would be too short to be of use.
MOST_CHARACTERS = 20_000_000
LEAST_REACH, MOST_REACH = 60, 5000

# scipy's CSR matrix.
Sparse = Any

# The logit of a column whose training rows all have one value.
CERTAIN = 10.0

# Features times classes. The solver holds about 270 bytes for each.
MOST_WEIGHTS = 8_000_000


@dataclass(frozen=True)
class Vocabulary:
    # In rising order. Words hash to below BUCKETS, and character n-grams to above.
    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]
    # How many characters of a text give character n-grams.
    reach: int

    @classmethod
    def fit(cls, texts: Sequence[str], most: int) -> tuple["Vocabulary", Sparse]:
        """The `most` commonest n-grams that are in two texts or more, and these texts' features."""
        reach = _reach(np.array([len(text) for text in texts]))
        counts = _counts(texts, reach)
        frequency = np.bincount(counts.indices)
        buckets = np.flatnonzero(frequency >= 2)
        buckets = np.sort(buckets[np.argsort(-frequency[buckets], kind="stable")[:most]])
        idf = np.log((1 + len(texts)) / (1 + frequency[buckets])) + 1
        vocabulary = cls(buckets.astype(np.int32), idf.astype(np.float32), reach)
        return vocabulary, vocabulary._weighted(counts)

    def features(self, texts: Sequence[str]) -> Sparse:
        """A row for each text, and a column for each bucket."""
        return self._weighted(_counts(texts, self.reach))

    def save(self, path: Path) -> None:
        save_file({"buckets": self.buckets, "idf": self.idf, "reach": np.array([self.reach])}, path)

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        stored = read_arrays(path)
        return cls(stored["buckets"], stored["idf"], int(stored["reach"][0]))

    def _weighted(self, counts: Sparse) -> Sparse:
        kept = counts[:, self.buckets]
        kept.data = (1 + np.log(kept.data)) * self.idf[kept.indices]
        # Word and character n-grams each get half of a row's norm, though the latter are far more.
        words = int(np.searchsorted(self.buckets, BUCKETS))
        halves = [normalize(half) if half.nnz else half for half in (kept[:, :words], kept[:, words:])]
        return sparse.hstack(halves, format="csr", dtype=np.float32) * np.float32(0.5**0.5)


def _reach(lengths: NDArray[np.int64]) -> int:
    reach = MOST_REACH
    while np.minimum(lengths, reach).sum() > MOST_CHARACTERS:
        reach = reach * 3 // 4
    return reach if reach >= LEAST_REACH else 0


def _counts(texts: Sequence[str], reach: int) -> Sparse:
    starts = [text[:reach] for text in texts]
    characters = sparse.csr_matrix((len(texts), BUCKETS), dtype=np.float32)
    if any(map(str.strip, starts)):
        # No character n-gram spans two words, so each different word is cut once, which is far quicker.
        words = CountVectorizer(tokenizer=str.split, token_pattern=None, dtype=np.float32)
        characters = words.fit_transform(starts) @ _CHARACTERS.transform(words.get_feature_names_out())
    return sparse.hstack([_WORDS.transform(texts), characters], format="csr")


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


def tfidf_decisions(
    targets: Targets, texts: Sequence[str], truth: Matrix, new_texts: Sequence[str]
) -> Matrix:
    """Ungated decisions for `new_texts`; NaN in a column that has no labelled row."""
    decisions = np.full((len(new_texts), targets.width), np.nan, dtype=np.float32)
    if not len(new_texts):
        return decisions
    for target in targets.scored:
        columns = targets.columns(target)
        labelled = np.flatnonzero(~np.isnan(truth[:, columns]).all(axis=1))
        if not len(labelled):
            continue
        gold = truth[labelled, columns]
        most = MOST_WEIGHTS // target.width if target.kind == "multiclass" else None
        features, new_features = _features([texts[row] for row in labelled.tolist()], new_texts, most)
        if target.kind == "multiclass":
            classes = _classify(features, gold.argmax(axis=1), new_features)
            decisions[:, columns] = classes[:, None] == np.arange(target.width)
            continue
        for column, values in enumerate(gold.T, start=columns.start):
            known = ~np.isnan(values)
            if known.any():
                decisions[:, column] = _classify(
                    features[known], values[known].astype(np.int64), new_features
                )
    return decisions


def _features(texts: Sequence[str], new_texts: Sequence[str], most: int | None) -> tuple[Any, Any]:
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, max_features=most)
    try:
        features = vectorizer.fit_transform(texts)
    except ValueError:  # scikit-learn's way of saying that no word occurs in two texts
        return np.empty((len(texts), 0)), np.empty((len(new_texts), 0))
    return features, vectorizer.transform(new_texts)


def _classify(features: Any, classes: Indices, new_features: Any) -> Indices:
    counts = np.bincount(classes)
    if features.shape[1] == 0 or np.count_nonzero(counts) == 1:
        return np.full(new_features.shape[0], counts.argmax())
    model = LogisticRegression(C=3, class_weight="balanced", max_iter=1000)
    return np.asarray(model.fit(features, classes).predict(new_features))
