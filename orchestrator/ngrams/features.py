"""Texts as TF-IDF vectors of word and character n-grams.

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
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import normalize

from orchestrator.files import read_arrays

# Stored models depend on these three: changing one needs a new format.
BUCKETS = 2**22
_WORDS = HashingVectorizer(
    ngram_range=(1, 2), n_features=BUCKETS, alternate_sign=False, norm=None, dtype=np.float32
)
_PIECES = HashingVectorizer(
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


@dataclass(frozen=True)
class Vocabulary:
    # In rising order. Words hash to below BUCKETS, and pieces of words to above.
    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]
    # How many characters of a text are cut into pieces.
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
        # Words and pieces each get half of a row's length, though pieces are far more.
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
    pieces = sparse.csr_matrix((len(texts), BUCKETS), dtype=np.float32)
    if any(map(str.strip, starts)):
        # No piece spans two words, so each different word is cut once, which is several times quicker.
        words = CountVectorizer(tokenizer=str.split, token_pattern=None, dtype=np.float32)
        pieces = words.fit_transform(starts) @ _PIECES.transform(words.get_feature_names_out())
    return sparse.hstack([_WORDS.transform(texts), pieces], format="csr")
