"""Training the top of a network directly on the trunk, before its other layers join in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from orchestrator.training.bert import Layers
from orchestrator.training.network import Network


@contextmanager
def top_alone(network: Network) -> Iterator[None]:
    """Leaves the head and any layer that runs at the first token alone, since those cost almost nothing."""
    towers = cast(list[Layers], list(network.towers))
    whole = [tower.layers for tower in towers]
    for tower in towers:
        tower.layers = tower.layers[-1:] if tower.first_token_only else tower.layers[:0]
    try:
        yield
    finally:
        for tower, layers in zip(towers, whole, strict=True):
            tower.layers = layers
