"""The trunk cache on disk. Rows are found by their tokens, so a text is computed once in any table.

Each pass over some rows has a folder, named after its encoder and what it kept, with a folder for each chunk.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from orchestrator.models.batch import Batch, padding_mask
from orchestrator.models.encoders import Encoder
from orchestrator.models.tokens import Keys, Tokens
from orchestrator.storage.files import PRIVATE, atomic, digest, is_whole
from orchestrator.targets import Indices
from orchestrator.training.trunk_outputs import STATES, TrunkOutput, array_name

Vectors = NDArray[np.floating]

# Each chunk has these beside its vectors.
INDEX = ("keys", "lengths")


def pass_name(encoder: Encoder, outputs: Iterable[TrunkOutput], keys: Keys) -> str:
    kept = "".join(f"{'p' if each.pooled else 's'}{each.depth}" for each in sorted(outputs))
    return f"{encoder.revision}-{kept}-{digest(keys.tobytes())}"


def outputs_in(folder: Path, encoder: Encoder) -> frozenset[TrunkOutput]:
    """By a pass's name. Empty for another encoder's."""
    named = re.fullmatch(rf"{encoder.revision}-((?:[ps]\d+)+)-\w+", folder.name)
    kept = re.findall(r"([ps])(\d+)", named[1]) if named else []
    return frozenset(TrunkOutput(int(depth), kind == "p") for kind, depth in kept)


def chunk_folder(folder: Path, chunk: int) -> Path:
    return folder / f"chunk-{chunk:02d}"


def stored_type(encoder: Encoder) -> type[np.floating]:
    return np.float16 if encoder.fits_half_precision else np.float32


def write_chunk(chunk: Path, tokens: Tokens, rows: Indices, vectors: Mapping[str, Vectors]) -> None:
    arrays: dict[str, Any] = {"keys": tokens.keys[rows], "lengths": tokens.lengths[rows], **vectors}
    with atomic(chunk) as temporary:
        temporary.mkdir()
        for name, array in arrays.items():
            # Texts can be read back from these vectors.
            (temporary / f"{name}.npy").touch(PRIVATE)
            np.save(temporary / f"{name}.npy", array)


def is_whole_chunk(chunk: Path, encoder: Encoder) -> bool:
    names = (name for output in outputs_in(chunk.parent, encoder) for name in output.arrays(encoder))
    return all(is_whole(chunk / f"{name}.npy") for name in (*INDEX, *names))


def stored_keys(chunk: Path) -> Keys:
    return np.asarray(np.load(chunk / "keys.npy"))


def read_pooled(chunks: Sequence[Path], keys: Keys, depth: int, pooling: str) -> Vectors:
    """A vector for each key."""
    numbers, places = _locate(chunks, keys)
    files = [np.load(chunk / f"{array_name(depth, pooling)}.npy", mmap_mode="r") for chunk in chunks]
    vectors = np.empty((len(keys), files[0].shape[1]), files[0].dtype)
    for number, file in enumerate(files):
        vectors[numbers == number] = file[places[numbers == number]]
    return vectors


class TrunkStates:
    """A vector per token, for recipes that tune layers."""

    def __init__(self, chunks: Sequence[Path], tokens: Tokens, depth: int) -> None:
        self.lengths = tokens.lengths
        self.chunk, self.start = _locate(chunks, tokens.keys)
        self.files = [np.load(chunk / f"{array_name(depth, STATES)}.npy", mmap_mode="r") for chunk in chunks]
        for number, chunk in enumerate(chunks):
            lengths, own = np.load(chunk / "lengths.npy"), self.chunk == number
            self.start[own] = (np.cumsum(lengths) - lengths)[self.start[own]]

    def batch(self, rows: Indices) -> Batch:
        mask = padding_mask(self.lengths[rows])
        states = np.zeros((*mask.shape, self.files[0].shape[1]), self.files[0].dtype)
        for index, row in enumerate(rows):
            start, length = self.start[row], self.lengths[row]
            states[index, :length] = self.files[self.chunk[row]][start : start + length]
        return Batch(torch.from_numpy(states).float(), mask)


def _locate(chunks: Sequence[Path], keys: Keys) -> tuple[Indices, Indices]:
    """Each key's chunk, and its place there."""
    by_chunk = [stored_keys(chunk) for chunk in chunks]
    stored, first = np.unique(np.concatenate(by_chunk), return_index=True)
    found = np.searchsorted(stored, keys).clip(max=len(stored) - 1)
    if (stored[found] != keys).any():
        raise ValueError("the trunk cache lacks some of the rows")
    ends = np.cumsum([len(each) for each in by_chunk])
    numbers = np.searchsorted(ends, first[found], side="right")
    return numbers, first[found] - np.append(0, ends)[numbers]
