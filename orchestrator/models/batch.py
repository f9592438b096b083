"""What a model reads at one step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orchestrator.targets import Indices


@dataclass(frozen=True)
class Batch:
    # Token ids, [rows, tokens]; a trunk's states, [rows, tokens, width]; or `pooled` vectors, [rows, width].
    inputs: Tensor
    # True at the real tokens. Padding is on the right.
    mask: Tensor
    # Beside token ids: 1 on the second text of a pair.
    segments: Tensor | None = None
    pooled: bool = False

    def map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        segments = None if self.segments is None else move(self.segments)
        return replace(self, inputs=move(self.inputs), mask=move(self.mask), segments=segments)

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device))


def padding_mask(lengths: Indices) -> Tensor:
    return torch.from_numpy(np.arange(lengths.max()) < lengths[:, None])
