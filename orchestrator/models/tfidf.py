"""TF-IDF of word and character n-grams, and logistic regression on it. No torch.

N-grams are hashed, so memory is bounded in any script. What is stored lists no training text, but a guessed
word can be checked against it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils import murmurhash3_32

from orchestrator.models.linear import CERTAIN, Linear, Sparse
from orchestrator.recipe import NgramRecipe
from orchestrator.storage.files import read_arrays
from orchestrator.targets import Mask, Matrix, Targets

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
_WORD_GRAMS, _CHARACTER_GRAMS = _WORDS.build_analyzer(), _CHARACTERS.build_analyzer()
FEW_TEXTS = 32
# A character gives two or three entries of a sparse matrix, so on a large table they are taken from the
# start of each text only, and not at all where that would be too short to be of use.
MOST_CHARACTERS = 20_000_000
LEAST_REACH, MOST_REACH = 60, 5000

# Over all columns. It keeps a fold's work to seconds, however many rows and labels there are.
ENTRIES_PER_FOLD = 250_000_000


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
        return self._weighted(_counts(texts, self.reach)) if len(texts) > FEW_TEXTS else self._of_few(texts)

    def save(self, path: Path) -> None:
        save_file({"buckets": self.buckets, "idf": self.idf, "reach": np.array([self.reach])}, path)

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        stored = read_arrays(path)
        return cls(stored["buckets"], stored["idf"], int(stored["reach"][0]))

    def _of_few(self, texts: Sequence[str]) -> Sparse:
        """The same, without the matrices of millions of columns that cost a single text most of its time."""
        ids, values, ends = [np.empty(0, np.intp)], [np.empty(0, np.float32)], [0]
        for text in texts:
            for first, grams in ((0, _WORD_GRAMS(text)), (BUCKETS, _CHARACTER_GRAMS(text[: self.reach]))):
                hashes = np.array([murmurhash3_32(gram) for gram in grams], dtype=np.int64)
                buckets, counts = np.unique(
                    (first + np.abs(hashes) % BUCKETS).astype(np.int32), return_counts=True
                )
                places = np.searchsorted(self.buckets, buckets)
                known = places < np.searchsorted(self.buckets, buckets, side="right")
                own = (1 + np.log(counts[known].astype(np.float32))) * self.idf[places[known]]
                ids.append(places[known])
                values.append(own / np.float32(np.linalg.norm(own)) * np.float32(0.5**0.5))
            ends.append(ends[-1] + len(ids[-2]) + len(ids[-1]))
        return sparse.csr_matrix(
            (np.concatenate(values), np.concatenate(ids), ends), (len(texts), len(self.buckets))
        )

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


def fit_ngrams(
    recipe: NgramRecipe,
    targets: Targets,
    features: Sparse,
    labels: Matrix,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Linear:
    weights = np.zeros((features.shape[1], targets.width), dtype=np.float16)
    bias = np.full(targets.width, np.nan, dtype=np.float32)
    columns = [column for each in targets.scored for column in range(targets.width)[targets.columns(each)]]
    most_entries = (recipe.most_entries or ENTRIES_PER_FOLD) / len(columns)
    most_rows = int(most_entries * len(labels) / max(features.nnz, 1))
    for done, column in enumerate(columns, 1):
        rows = _rows(labels[:, column], most_rows, np.random.default_rng(column))
        own = features if len(rows) == len(labels) else features[rows]
        weights[:, column], bias[column] = _fit_column(recipe, own, labels[rows, column] == 1)
        on_progress(done / len(columns))
    return Linear(weights.astype(np.float32), bias)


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
