"""Texts as the graph's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from orchestrator.exporting.description import (
    EXPORT_AGAIN,
    FEATURE_IDS,
    FEATURE_VALUES,
    VOCABULARY,
    TokenInput,
)
from orchestrator.models.tfidf import Vocabulary
from orchestrator.storage.files import DamagedError
from orchestrator.targets import Indices

# So many TF-IDF entries count as a token when batches are cut.
ENTRIES_PER_TOKEN = 16


@dataclass(frozen=True)
class GraphInputs:
    """Some of the graph's inputs, for many texts."""

    # How much of a batch each text takes, in tokens.
    lengths: Indices
    # The arrays by name for these rows, padded to the longest of them.
    batch: Callable[[Indices], dict[str, NDArray[Any]]]


class TokenReader:
    def __init__(self, folder: Path, described: TokenInput) -> None:
        self._described = described
        path = folder / described.tokenizer
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower type.
            raise DamagedError(path, EXPORT_AGAIN) from error
        self._pad_id = (self._tokenizer.padding or {}).get("pad_id", 0)

    def read(self, texts: Sequence[str]) -> GraphInputs:
        encoded = self._tokenizer.encode_batch_fast(
            [text[: self._described.max_characters] for text in texts]
        )
        for row in encoded:
            row.pad(1, pad_id=self._pad_id)
        ids = np.array([row.ids for row in encoded], dtype=np.int64)
        mask = np.array([row.attention_mask for row in encoded], dtype=np.int64)
        # As in training, a text that has no token is read as one padding token.
        mask[:, 0] = 1
        lengths = mask.sum(axis=1)

        def batch(rows: Indices) -> dict[str, NDArray[Any]]:
            cut = rows, slice(lengths[rows].max())
            return {self._described.ids: ids[cut], self._described.mask: mask[cut]}

        return GraphInputs(lengths, batch)


class FeatureReader:
    def __init__(self, folder: Path) -> None:
        self._vocabulary = Vocabulary.load(folder / VOCABULARY)

    def read(self, texts: Sequence[str]) -> GraphInputs:
        features = self._vocabulary.features(texts)
        entries = np.diff(features.indptr)

        def batch(rows: Indices) -> dict[str, NDArray[Any]]:
            some, filled = features[rows], np.arange(max(1, entries[rows].max())) < entries[rows, None]
            ids, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
            ids[filled], values[filled] = some.indices, some.data
            return {FEATURE_IDS: ids, FEATURE_VALUES: values}

        return GraphInputs(1 + entries // ENTRIES_PER_TOKEN, batch)
