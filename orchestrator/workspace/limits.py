"""How much disk a sweep may take."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """In bytes."""

    # The trained weights of one sweep.
    weights: int = 20 * 10**9
    # The workspace's whole trunk cache.
    trunks: int = 20 * 10**9
