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
    Description,
)
from orchestrator.models.tfidf import Vocabulary
from orchestrator.models.tokenization import Window, WindowTokenizer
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
    def __init__(self, folder: Path, number: int = 0) -> None:
        """`number` is that of an entry of the export's `token_inputs`."""
        self._described = described = Description.read(folder).token_inputs[number]
        path = folder / described.tokenizer
        try:
            cutting, whole = (Tokenizer.from_file(str(path)) for _ in range(2))
        except Exception as error:  # The library raises no narrower type.
            raise DamagedError(path, EXPORT_AGAIN) from error
        pad_id = (cutting.padding or {}).get("pad_id", 0)
        window = described.window or Window((cutting.truncation or {})["max_length"])
        cutting.no_padding()
        whole.no_padding()
        whole.no_truncation()

        def encode(texts: list[str], special: bool, most: int | None) -> list[list[int]]:
            rows = (cutting if most else whole).encode_batch_fast(texts, add_special_tokens=special)
            return [row.ids for row in rows]

        self.tokenizer = WindowTokenizer(encode, pad_id, window, described.pair)

    def read(self, texts: Sequence[str]) -> GraphInputs:
        encoded, described = list(self.tokenizer(texts)), self._described
        lengths = np.array([len(row.ids) for row in encoded], dtype=np.int64)
        boundaries = np.array([row.first_segment for row in encoded], dtype=np.int64)

        def batch(rows: Indices) -> dict[str, NDArray[Any]]:
            places = np.arange(lengths[rows].max())
            mask = places < lengths[rows, None]
            ids = np.full(mask.shape, self.tokenizer.pad_id, dtype=np.int64)
            ids[mask] = [token for row in rows for token in encoded[row].ids]
            arrays = {described.ids: ids, described.mask: mask.astype(np.int64)}
            if described.pair:
                arrays[described.segments] = (mask & (places >= boundaries[rows, None])).astype(np.int64)
            return arrays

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
