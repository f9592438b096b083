"""The models above one trunk, with their weights in memory where they fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import Network, blank_network
from orchestrator.models.stacked import Stacked, shape_of
from orchestrator.recipe import Recipe
from orchestrator.system_memory import system_memory
from orchestrator.targets import Indices, Matrix, Targets

# Of the free memory, that weights may take.
RESIDENT_SHARE = 0.6
# Over all the stacked models. Past this the arithmetic is most of the time, and one model stays in the cache.
MOST_STACKED_TOKENS = 2048

Weights = Callable[[], dict[str, Tensor]]


def fits_in_memory(size: int, device: torch.device) -> bool:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else system_memory().available
    return size <= RESIDENT_SHARE * free


@dataclass(frozen=True)
class Shape:
    """All that a network is built from."""

    recipe: Recipe
    targets: Targets
    encoder: Encoder
    device: torch.device

    def blank(self) -> Network:
        return blank_network(self.recipe, self.targets, self.encoder).eval().to(self.device)


class FoldModels:
    """Models of one shape. Unless they are `resident` they take turns in one network, read for each call."""

    def __init__(self, shape: Shape, weights: Sequence[Weights], resident: bool = True) -> None:
        self._weights, self._width, self._stacked = weights, shape.targets.width, None
        self._networks = [shape.blank() for _ in weights] if resident else [shape.blank()] * len(weights)
        self._resident = resident
        for network, read in zip(self._networks, weights, strict=True) if resident else ():
            network.load_state_dict(read())
        if resident and len(weights) > 1 and shape_of(shape.recipe, shape.encoder):
            self._stacked = Stacked(self._networks)

    def probabilities(self, batches: Sequence[tuple[Indices, Batch]]) -> Matrix:
        """By model, row and column. The `batches` hold each row once."""
        count = len(self._networks)
        found = np.empty((count, sum(len(rows) for rows, _ in batches), self._width), np.float32)
        large = []
        for rows, batch in batches:
            if self._stacked and count * batch.mask.numel() <= MOST_STACKED_TOKENS:
                found[:, rows] = self._stacked.probabilities(batch).cpu().numpy()
            else:
                large.append((rows, batch))
        for own, network, read in zip(found, self._networks, self._weights, strict=True) if large else ():
            if not self._resident:
                network.load_state_dict(read())
            for rows, batch in large:
                own[rows] = network.probabilities(batch).cpu().numpy()
        return found
