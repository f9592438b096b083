"""The frozen lower layers' output: cached in memory-mapped chunks or, with no room, computed on the fly."""

from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.models.bert import Bert
from orchestrator.models.pooling import POOLINGS
from orchestrator.models.tokens import Tokens, padding_mask
from orchestrator.storage.files import PRIVATE, atomic, is_whole, remove
from orchestrator.targets import Indices
from orchestrator.training.batches import inference_batches
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher

Vectors = NDArray[np.float16]

# Small chunks spread over the workers and lose little to a stop; few chunks keep few files open.
LEAST_CHUNK_ROWS = 400
MOST_CHUNKS = 64

MOST_KEPT_BYTES = 512 * 2**20


def chunk_rows(rows: int) -> int:
    return max(LEAST_CHUNK_ROWS, -(-rows // MOST_CHUNKS))


def chunks_of(tokens: Tokens) -> list[Indices]:
    """Rows of similar length share a chunk, so its batches need almost no padding."""
    ordered = np.argsort(tokens.lengths, kind="stable")
    size = chunk_rows(len(ordered))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def chunk_folder(folder: Path, chunk: int) -> Path:
    return folder / f"chunk-{chunk:02d}"


def run_trunk(
    trunk: Bert,
    tokens: Tokens,
    rows: Indices,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    batcher: MicroBatcher,
    states: Vectors | None = None,
) -> dict[str, Vectors]:
    """The rows' vectors under each pooling. `states` is filled with their tokens' vectors, end to end.

    `on_progress` hears the share done after each batch, and may raise to stop.
    """
    lengths = tokens.lengths[rows]
    starts = np.cumsum(lengths) - lengths
    pooled = {name: np.empty((len(rows), trunk.width), np.float16) for name in POOLINGS}

    def fill(batch: Indices, cuts: list[slice]) -> None:
        for places in (batch[cut] for cut in cuts):
            ids, mask = tokens.batch(rows[places])
            output = trunk(ids.to(hardware.device), mask.to(hardware.device)).float().cpu()
            if states is not None:
                positions = (starts[places, None] + np.arange(mask.shape[1]))[mask.numpy()]
                states[positions] = output[mask].half().numpy()
            for name, pool in POOLINGS.items():
                pooled[name][places] = pool(output, mask).half().numpy()

    batches = inference_batches(np.arange(len(rows)), lengths)
    trunk.eval().to(hardware.device)
    with torch.no_grad(), hardware.autocast():
        for done, batch in enumerate(batches, 1):
            batcher.run(lengths[batch], partial(fill, batch))
            on_progress(done / len(batches))
    return pooled


def write_chunk(
    trunk: Bert,
    tokens: Tokens,
    chunk: int,
    folder: Path,
    hardware: Hardware,
    on_progress: Callable[[float], None],
) -> None:
    rows = chunks_of(tokens)[chunk]
    states = np.empty((tokens.lengths[rows].sum(), trunk.width), dtype=np.float16)
    pooled = run_trunk(trunk, tokens, rows, hardware, on_progress, MicroBatcher(), states)
    with atomic(chunk_folder(folder, chunk)) as temporary:
        temporary.mkdir()
        for name, array in {"states": states, **pooled}.items():
            # Texts can be read back from these vectors.
            (temporary / f"{name}.npy").touch(PRIVATE)
            np.save(temporary / f"{name}.npy", array)


def drop_damaged_chunks(folder: Path) -> None:
    """So that they are computed again."""
    for chunk in folder.glob("chunk-*"):
        if not all(is_whole(chunk / f"{name}.npy") for name in ("states", *POOLINGS)):
            remove(chunk)


class TrunkStates:
    """A vector per token, for recipes that tune layers."""

    def __init__(self, folder: Path, tokens: Tokens) -> None:
        self.lengths = tokens.lengths
        self.chunk = np.empty_like(self.lengths)
        self.start = np.empty_like(self.lengths)
        self.files = []
        for chunk, rows in enumerate(chunks_of(tokens)):
            self.chunk[rows] = chunk
            self.start[rows] = np.cumsum(self.lengths[rows]) - self.lengths[rows]
            self.files.append(np.load(chunk_folder(folder, chunk) / "states.npy", mmap_mode="r"))

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]:
        mask = padding_mask(self.lengths[rows])
        states = np.zeros((*mask.shape, self.files[0].shape[1]), dtype=np.float16)
        for place, row in enumerate(rows):
            start, length = self.start[row], self.lengths[row]
            states[place, :length] = self.files[self.chunk[row]][start : start + length]
        return torch.from_numpy(states).float(), mask


class PooledStates:
    """A vector per row, for recipes that train the head alone. It passes as a text of one token."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.lengths = np.ones(len(vectors), dtype=np.int64)

    @classmethod
    def read(cls, folder: Path, tokens: Tokens, pooling: str) -> "PooledStates":
        chunks = chunks_of(tokens)
        stored = [np.load(chunk_folder(folder, chunk) / f"{pooling}.npy") for chunk in range(len(chunks))]
        return cls(np.concatenate(stored)[np.argsort(np.concatenate(chunks))])

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.vectors[rows]).float().unsqueeze(1), padding_mask(self.lengths[rows])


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
    trunk: Bert,
    tokens: Tokens,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    batcher: MicroBatcher,
) -> dict[str, Vectors]:
    """Every row's vector under each pooling. The batches are the cache's, and so are the values."""
    shape = len(tokens.lengths), trunk.width
    pooled = {name: np.empty(shape, dtype=np.float16) for name in POOLINGS}
    for rows in chunks_of(tokens):
        # None of the fold's training is done yet.
        for name, vectors in run_trunk(
            trunk, tokens, rows, hardware, lambda _: on_progress(0.0), batcher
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
