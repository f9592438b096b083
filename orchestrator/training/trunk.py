"""The frozen lower layers' output: cached in memory-mapped chunks or, with no room, computed on the fly."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.models.backbones import backbone_of
from orchestrator.models.batch import Batch, padding_mask
from orchestrator.models.encoders import Encoder
from orchestrator.models.pooling import POOLINGS
from orchestrator.models.tokens import Tokens
from orchestrator.storage.files import PRIVATE, atomic, is_whole, remove
from orchestrator.targets import Indices
from orchestrator.training.batches import inference_batches
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher, is_out_of_memory

Vectors = NDArray[np.floating]

# Small chunks spread over the workers and lose little to a stop; few chunks keep few files open.
LEAST_CHUNK_ROWS = 400
MOST_CHUNKS = 64

MOST_KEPT_BYTES = 512 * 2**20


class Trunk:
    """An encoder's lowest layers, ready to run on `tokens`."""

    def __init__(self, encoder: Encoder, depth: int, tokens: Tokens, hardware: Hardware) -> None:
        backbone = backbone_of(encoder)
        self.encoder, self.tokens, self.hardware = encoder, tokens, hardware
        self._layers = backbone.lower(depth).eval().to(hardware.device)
        # A head alone reads the states through the model's final norm, if it has one.
        self._top = backbone.upper(depth, 0).eval().to(hardware.device)
        if hardware.precision != torch.float32 and self._overflows():
            self.hardware = replace(hardware, precision=torch.float32)

    @torch.no_grad()
    def states(self, rows: Indices) -> Batch:
        batch = self.tokens.batch(rows).map(self.hardware.send)
        with self.hardware.autocast():
            return Batch(self._layers(batch).float(), batch.mask)

    def rounded(self, states: Tensor) -> Tensor:
        """As they are stored."""
        largest = torch.finfo(torch.float16).max
        return states.clamp(-largest, largest).half() if self.encoder.fits_half_precision else states

    @torch.no_grad()
    def pool(
        self,
        rows: Indices,
        on_progress: Callable[[float], None],
        batcher: MicroBatcher,
        states: Vectors | None = None,
    ) -> dict[str, Vectors]:
        """The rows' vectors under each cached pooling. `states` is filled with their tokens', end to end.

        `on_progress` is called with the fraction complete after each batch, and may raise to stop.
        """
        lengths = self.tokens.lengths[rows]
        starts = np.cumsum(lengths) - lengths
        pooled = _empty_vectors(self.encoder, len(rows))

        def fill(batch: Indices, cuts: list[slice]) -> None:
            for indices in (batch[cut] for cut in cuts):
                output = self.states(rows[indices])
                mask = output.mask.cpu()
                if states is not None:
                    positions = (starts[indices, None] + np.arange(mask.shape[1]))[mask.numpy()]
                    states[positions] = self.rounded(output.inputs).cpu()[mask].numpy()
                normed = self._top(output)
                for name, vectors in pooled.items():
                    vectors[indices] = self.rounded(POOLINGS[name](normed, output.mask)).cpu().numpy()

        batches = inference_batches(np.arange(len(rows)), lengths)
        for done, batch in enumerate(batches, 1):
            batcher.run(lengths[batch], partial(fill, batch))
            on_progress(done / len(batches))
        return pooled

    def pool_all(self, on_progress: Callable[[float], None], batcher: MicroBatcher) -> dict[str, Vectors]:
        """The batches are the cache's, and so are the values."""
        pooled = _empty_vectors(self.encoder, len(self.tokens.lengths))
        for rows in chunks_of(self.tokens):
            # None of the fold's training is done yet.
            for name, vectors in self.pool(rows, lambda _: on_progress(0.0), batcher).items():
                pooled[name][rows] = vectors
        return pooled

    def write_chunk(self, chunk: int, folder: Path, on_progress: Callable[[float], None]) -> None:
        rows = chunks_of(self.tokens)[chunk]
        states = np.empty((self.tokens.lengths[rows].sum(), self.encoder.width), stored_type(self.encoder))
        pooled = self.pool(rows, on_progress, MicroBatcher(), states)
        with atomic(chunk_folder(folder, chunk)) as temporary:
            temporary.mkdir()
            for name, array in {"states": states, **pooled}.items():
                # Texts can be read back from these vectors.
                (temporary / f"{name}.npy").touch(PRIVATE)
                np.save(temporary / f"{name}.npy", array)

    def _overflows(self) -> bool:
        """As T5 does in fp16, and DeBERTa v1 in any half precision."""
        if self.hardware.precision == torch.float16 and not self.encoder.fits_half_precision:
            return True
        try:
            return not self.states(np.arange(1)).inputs.isfinite().all()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return True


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

    def batch(self, rows: Indices) -> Batch:
        mask = padding_mask(self.lengths[rows])
        states = np.zeros((*mask.shape, self.files[0].shape[1]), self.files[0].dtype)
        for index, row in enumerate(rows):
            start, length = self.start[row], self.lengths[row]
            states[index, :length] = self.files[self.chunk[row]][start : start + length]
        return Batch(torch.from_numpy(states).float(), mask)


class PooledStates:
    """A vector per row, for recipes that train the head alone. Each counts as one token."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.lengths = np.ones(len(vectors), dtype=np.int64)

    @classmethod
    def read(cls, folder: Path, tokens: Tokens, pooling: str) -> "PooledStates":
        chunks = chunks_of(tokens)
        stored = [np.load(chunk_folder(folder, chunk) / f"{pooling}.npy") for chunk in range(len(chunks))]
        return cls(np.concatenate(stored)[np.argsort(np.concatenate(chunks))])

    def batch(self, rows: Indices) -> Batch:
        return Batch(
            torch.from_numpy(self.vectors[rows]).float(), padding_mask(self.lengths[rows]), pooled=True
        )


class LiveStates:
    """What `TrunkStates` reads, a batch at a time."""

    def __init__(self, trunk: Trunk) -> None:
        self.lengths, self._trunk = trunk.tokens.lengths, trunk

    def batch(self, rows: Indices) -> Batch:
        batch = self._trunk.states(rows)
        # Rounded and padded as the cache is, so that a score does not depend on whether there was room.
        states = self._trunk.rounded(batch.inputs).float()
        return Batch(states.masked_fill_(~batch.mask.unsqueeze(-1), 0), batch.mask)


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


def chunk_rows(rows: int) -> int:
    return max(LEAST_CHUNK_ROWS, -(-rows // MOST_CHUNKS))


def chunks_of(tokens: Tokens) -> list[Indices]:
    """Rows of similar length share a chunk, so its batches need almost no padding."""
    ordered = np.argsort(tokens.lengths, kind="stable")
    size = chunk_rows(len(ordered))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def chunk_folder(folder: Path, chunk: int) -> Path:
    return folder / f"chunk-{chunk:02d}"


def stored_type(encoder: Encoder) -> type[np.floating]:
    return np.float16 if encoder.fits_half_precision else np.float32


def drop_damaged_chunks(folder: Path, encoder: Encoder) -> None:
    """So that they are computed again."""
    for chunk in folder.glob("chunk-*"):
        if not all(is_whole(chunk / f"{name}.npy") for name in ("states", *encoder.cached_poolings)):
            remove(chunk)


def _empty_vectors(encoder: Encoder, rows: int) -> dict[str, Vectors]:
    return {name: np.empty((rows, encoder.width), stored_type(encoder)) for name in encoder.cached_poolings}
