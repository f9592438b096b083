"""The frozen lower layers' output where it is not cached: the worker computes it as it goes."""

from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor

from orchestrator.targets import Indices
from orchestrator.training.bert import Bert
from orchestrator.training.hardware import Hardware
from orchestrator.training.layers import POOLINGS
from orchestrator.training.memory import Pieces
from orchestrator.training.tokens import Tokens
from orchestrator.training.trunk import Vectors, chunks_of, run_trunk

MOST_KEPT_BYTES = 512 * 2**20


class LiveStates:
    """What `TrunkStates` reads, a batch at a time."""

    def __init__(self, trunk: Bert, tokens: Tokens, hardware: Hardware) -> None:
        self.lengths = tokens.lengths
        self._trunk, self._tokens, self._hardware = trunk.eval().to(hardware.device), tokens, hardware

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]:
        ids, mask = map(self._hardware.send, self._tokens.batch(rows))
        with torch.no_grad(), self._hardware.autocast():
            states = self._trunk(ids, mask)
        # Rounded and padded as the cache is, so that a score does not depend on whether there was room.
        return states.half().float().masked_fill_(~mask.unsqueeze(-1), 0), mask


def pool_rows(
    trunk: Bert, tokens: Tokens, hardware: Hardware, check_in: Callable[[float], None], pieces: Pieces
) -> dict[str, Vectors]:
    """Every row's vector under each pooling. The batches are the cache's, and so are the values."""
    shape = len(tokens.lengths), trunk.width
    pooled = {name: np.empty(shape, dtype=np.float16) for name in POOLINGS}
    for rows in chunks_of(tokens):
        # None of the fold's training is done yet.
        for name, vectors in run_trunk(
            trunk, tokens, rows, hardware, lambda _: check_in(0.0), pieces
        ).items():
            pooled[name][rows] = vectors
    return pooled


class KeptVectors:
    """The pooled vectors last used, as many as fit in `MOST_KEPT_BYTES`, and always the very last."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, dict[str, Vectors]] = {}

    def get(self, key: Hashable, compute: Callable[[], dict[str, Vectors]]) -> dict[str, Vectors]:
        self._kept[key] = self._kept.pop(key) if key in self._kept else compute()
        while len(self._kept) > 1 and self._size() > MOST_KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def _size(self) -> int:
        return sum(vectors.nbytes for pooled in self._kept.values() for vectors in pooled.values())
