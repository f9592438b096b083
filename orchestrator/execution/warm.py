"""What a warm worker keeps from one job for the next."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from orchestrator.models.encoders import Encoder
from orchestrator.models.tokens import Tokens
from orchestrator.search.jobs import FeatureSource
from orchestrator.storage.files import digest
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Indices
from orchestrator.training.devices import Hardware, return_freed_memory
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.trunk import KeptVectors, Trunk
from orchestrator.training.trunk_files import Vectors, read_pooled
from orchestrator.training.trunk_outputs import TrunkOutput, array_name

if TYPE_CHECKING:
    from orchestrator.training.ngrams import Ngrams

sweep = lru_cache(maxsize=1)(Sweep)
tokens = lru_cache(maxsize=6)(Tokens.load)
_pooled = KeptVectors()


@lru_cache(maxsize=1)
def trunk(encoder: Path, outputs: frozenset[TrunkOutput], tokens_file: Path, hardware: Hardware) -> Trunk:
    # Otherwise the last one would be held until this one is built.
    drop_trunk()
    return Trunk(Encoder.read(encoder), outputs, tokens(tokens_file), hardware)


def drop_trunk() -> None:
    if trunk.cache_info().currsize:
        trunk.cache_clear()
        return_freed_memory()


@lru_cache(maxsize=1)
def ngrams(folder: Path) -> "Ngrams":
    # Imported here because scikit-learn takes a second, and most jobs do without it.
    from orchestrator.training.ngrams import Ngrams

    return Ngrams(sweep(folder))


def pooled(
    source: FeatureSource,
    depths: Sequence[int],
    rows: Indices,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    micro_batches: int,
) -> Callable[[Indices, int, str], Vectors]:
    """Reads the vectors of some of `rows`, which are in rising order, by depth and pooling."""
    if chunks := source.trunk:
        keys = tokens(source.tokens).keys
        return lambda some, depth, pooling: read_pooled(chunks, keys[some], depth, pooling)
    outputs = frozenset(TrunkOutput(depth, pooled=True) for depth in depths)

    def compute() -> dict[str, Vectors]:
        running = trunk(source.encoder, outputs, source.tokens, hardware)
        return running.pool_all(rows, on_progress, MicroBatcher(micro_batches))

    arrays = _pooled.get((source, outputs, digest(rows.tobytes()), hardware), compute)
    return lambda some, depth, pooling: arrays[array_name(depth, pooling)][np.searchsorted(rows, some)]
