"""Texts as token ids, held end to end with no padding."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from orchestrator.models.batch import Batch, padding_mask
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.storage.files import atomic
from orchestrator.targets import Indices

Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]
    lengths: Indices
    pad_id: int
    truncated: int
    # For pairs: how many of each row's tokens are in the first segment.
    first_segments: Indices | None = None

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def keys(self) -> Keys:
        """A hash for each row of all that an encoder reads of it."""
        segments = self.lengths if self.first_segments is None else self.first_segments
        hashes = (
            blake2b(self.ids[start : start + length].tobytes(), digest_size=8, salt=b"%d" % segment).digest()
            for start, length, segment in zip(self.starts, self.lengths, segments, strict=True)
        )
        return np.frombuffer(b"".join(hashes), dtype="<u8")

    def batch(self, rows: Indices) -> Batch:
        mask = padding_mask(self.lengths[rows])
        places = np.arange(mask.shape[1])
        ids = np.where(
            mask.numpy(), self.ids.take(self.starts[rows, None] + places, mode="clip"), self.pad_id
        )
        segments = None
        if self.first_segments is not None:
            segments = (torch.from_numpy(places >= self.first_segments[rows, None]) & mask).long()
        return Batch(torch.from_numpy(ids).long(), mask, segments)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: getattr(self, name) for name in self.__dataclass_fields__}
        with atomic(path, private=True) as temporary:
            np.savez(temporary, **{name: each for name, each in arrays.items() if each is not None})

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        with np.load(path) as stored:
            counts = int(stored["pad_id"]), int(stored["truncated"])
            return cls(stored["ids"], stored["lengths"], *counts, stored.get("first_segments"))

    @classmethod
    def of(cls, tokenizer: WindowTokenizer, texts: Sequence[str]) -> "Tokens":
        ids, lengths, first_segments, truncated = array("i"), array("q"), array("q"), 0
        for row in tokenizer(texts):
            ids.extend(row.ids)
            lengths.append(len(row.ids))
            first_segments.append(row.first_segment)
            truncated += row.cut
        segments = np.asarray(first_segments) if tokenizer.window.paired else None
        return cls(np.asarray(ids), np.asarray(lengths), tokenizer.pad_id, truncated, segments)


def tokenize(tokenizer: Any, texts: Sequence[str], window: Window) -> Tokens:
    """`tokenizer` is one of transformers'."""
    return Tokens.of(WindowTokenizer.of(tokenizer, window), texts)
