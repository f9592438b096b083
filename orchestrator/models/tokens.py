"""Texts as token ids, held end to end with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.storage.files import atomic
from orchestrator.targets import Indices

TEXTS_PER_CALL = 2048
# Far more than a token ever covers; cutting there keeps a huge text from costing more than a long one.
CHARACTERS_PER_TOKEN = 64


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]
    lengths: Indices
    pad_id: int
    truncated: int

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]:
        """Ids padded to the longest row, and the mask of the real ones."""
        mask = padding_mask(self.lengths[rows])
        positions = self.starts[rows, None] + np.arange(mask.shape[1])
        ids = np.where(mask.numpy(), self.ids.take(positions, mode="clip"), self.pad_id)
        return torch.from_numpy(ids).long(), mask

    def save(self, path: Path) -> None:
        with atomic(path, private=True) as temporary:
            np.savez(
                temporary, ids=self.ids, lengths=self.lengths, pad_id=self.pad_id, truncated=self.truncated
            )

    @classmethod
    def load(cls, path: Path) -> "Tokens":
        with np.load(path) as stored:
            return cls(stored["ids"], stored["lengths"], int(stored["pad_id"]), int(stored["truncated"]))


def padding_mask(lengths: Indices) -> Tensor:
    return torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])


def tokenize(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> Tokens:
    # Padding is masked, so any id serves where the tokenizer names none.
    pad_id = tokenizer.pad_token_id or 0
    pieces: list[NDArray[np.int32]] = []
    lengths: list[int] = []
    truncated = 0
    for start in range(0, len(texts), TEXTS_PER_CALL):
        some = [text[: max_tokens * CHARACTERS_PER_TOKEN] for text in texts[start : start + TEXTS_PER_CALL]]
        # One token over the limit tells a text that fits exactly from one that must be cut.
        rows = tokenizer(some, truncation=True, max_length=max_tokens + 1)["input_ids"]
        for index, row in enumerate(rows):
            if len(row) > max_tokens:
                rows[index] = tokenizer(some[index], truncation=True, max_length=max_tokens)["input_ids"]
                truncated += 1
            elif not row:  # An empty text, under a tokenizer that adds no special tokens.
                rows[index] = [pad_id]
        pieces.append(np.fromiter(chain.from_iterable(rows), dtype=np.int32))
        lengths.extend(map(len, rows))
    return Tokens(np.concatenate(pieces), np.array(lengths, dtype=np.int64), pad_id, truncated)
