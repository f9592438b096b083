"""Running the frozen lower layers: in chunks for the cache or, where that has no room, on the fly."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from orchestrator.models.backbones import Stages
from orchestrator.models.batch import Batch, padding_mask
from orchestrator.models.encoders import Encoder
from orchestrator.models.pooling import POOLINGS
from orchestrator.models.tokens import Tokens
from orchestrator.targets import Indices
from orchestrator.training.batches import inference_batches
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher, is_out_of_memory
from orchestrator.training.trunk_files import Vectors, stored_type
from orchestrator.training.trunk_outputs import STATES, TrunkOutput, array_name

# Small chunks spread over the workers and lose little to a stop; few chunks keep few files open.
LEAST_CHUNK_TOKENS = 8000
MOST_CHUNKS = 64

MOST_KEPT_BYTES = 512 * 2**20


class Trunk:
    """An encoder's lowest layers, ready to run on `tokens`. One pass gives all of `outputs`."""

    def __init__(
        self, encoder: Encoder, outputs: Collection[TrunkOutput], tokens: Tokens, hardware: Hardware
    ) -> None:
        self.encoder, self.outputs, self.tokens, self.hardware = encoder, outputs, tokens, hardware
        depths, normed = {each.depth for each in outputs}, any(each.pooled for each in outputs)
        self._stages = Stages(encoder, depths, normed).eval().to(hardware.device)
        if hardware.precision != torch.float32 and self._overflows():
            self.hardware = replace(hardware, precision=torch.float32)

    @torch.no_grad()
    def states(self, rows: Indices) -> dict[int, Batch]:
        """By depth."""
        batch = self.tokens.batch(rows).map(self.hardware.send)
        with self.hardware.autocast():
            return dict(self._stages(batch))

    def rounded(self, states: Tensor) -> Tensor:
        """As they are stored."""
        largest = torch.finfo(torch.float16).max
        return states.clamp(-largest, largest).half() if self.encoder.fits_half_precision else states

    @torch.no_grad()
    def run(
        self, rows: Indices, on_progress: Callable[[float], None], batcher: MicroBatcher
    ) -> dict[str, Vectors]:
        """The outputs' arrays by name. Tokens' states lie end to end.

        `on_progress` is called with the fraction complete after each batch, and may raise to stop.
        """
        lengths = self.tokens.lengths[rows]
        starts, arrays = np.cumsum(lengths) - lengths, self._empty(rows)

        def fill(batch: Indices, cuts: list[slice]) -> None:
            for indices in (batch[cut] for cut in cuts):
                by_depth = self.states(rows[indices])
                for output in self.outputs:
                    states = by_depth[output.depth]
                    if output.pooled:
                        normed = self._stages.normed(states)
                        for name in self.encoder.cached_poolings:
                            vectors = self.rounded(POOLINGS[name](normed, states.mask))
                            arrays[array_name(output.depth, name)][indices] = vectors.cpu().numpy()
                    else:
                        mask = states.mask.cpu()
                        places = (starts[indices, None] + np.arange(mask.shape[1]))[mask.numpy()]
                        vectors = self.rounded(states.inputs).cpu()[mask]
                        arrays[array_name(output.depth, STATES)][places] = vectors.numpy()

        batches = inference_batches(np.arange(len(rows)), lengths, self.hardware.device.type)
        for done, batch in enumerate(batches, 1):
            batcher.run(lengths[batch], partial(fill, batch))
            on_progress(done / len(batches))
        return arrays

    def pool_all(
        self, rows: Indices, on_progress: Callable[[float], None], batcher: MicroBatcher
    ) -> dict[str, Vectors]:
        """For pooled outputs. The batches are the cache's, and so are the values."""
        chunks = chunks_of(self.tokens, rows)
        # None of the fold's training is done yet.
        done = [self.run(chunk, lambda _: on_progress(0.0), batcher) for chunk in chunks]
        keys = self.tokens.keys[np.concatenate(chunks)]
        order = np.argsort(keys)
        places = order[np.searchsorted(keys, self.tokens.keys[rows], sorter=order)]
        return {name: np.concatenate([each[name] for each in done])[places] for name in done[0]}

    def _empty(self, rows: Indices) -> dict[str, Vectors]:
        counts = {True: len(rows), False: self.tokens.lengths[rows].sum()}
        return {
            name: np.empty((counts[output.pooled], self.encoder.width), stored_type(self.encoder))
            for output in self.outputs
            for name in output.arrays(self.encoder)
        }

    def _overflows(self) -> bool:
        """As T5 does in fp16, and DeBERTa v1 in any half precision."""
        if self.hardware.precision == torch.float16 and not self.encoder.fits_half_precision:
            return True
        try:
            return not all(each.inputs.isfinite().all() for each in self.states(np.arange(1)).values())
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return True


class PooledStates:
    """A vector per row, for recipes that train the head alone. Each counts as one token."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.lengths = np.ones(len(vectors), dtype=np.int64)

    def batch(self, rows: Indices) -> Batch:
        return Batch(
            torch.from_numpy(self.vectors[rows]).float(), padding_mask(self.lengths[rows]), pooled=True
        )


class LiveStates:
    """What `TrunkStates` reads, a batch at a time."""

    def __init__(self, trunk: Trunk) -> None:
        self.lengths, self._trunk = trunk.tokens.lengths, trunk

    def batch(self, rows: Indices) -> Batch:
        [batch] = self._trunk.states(rows).values()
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


def chunks_of(tokens: Tokens, rows: Indices) -> list[Indices]:
    """Each different text once. Rows of similar length share a chunk, so it needs almost no padding."""
    different = rows[np.sort(np.unique(tokens.keys[rows], return_index=True)[1])]
    ordered = different[np.argsort(tokens.lengths[different], kind="stable")]
    ends = np.cumsum(tokens.lengths[ordered])
    count = min(MOST_CHUNKS, max(1, int(ends[-1]) // LEAST_CHUNK_TOKENS))
    return np.split(ordered, np.flatnonzero(np.diff((ends - 1) * count // ends[-1])) + 1)
