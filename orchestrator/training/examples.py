"""What a fold learns from."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from orchestrator.targets import Indices, Matrix


class Inputs(Protocol):
    """Token ids or a trunk's output, by row."""

    @property
    def lengths(self) -> Indices: ...

    def batch(self, rows: Indices) -> tuple[Tensor, Tensor]: ...


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: Matrix
    soft_labels: Matrix | None
    # The rows to train on. No label outside them is read.
    rows: Indices
