"""Dropout that a CPU does not spend a third of a step on."""

from functools import lru_cache

import torch
from torch import Tensor, nn

# A mask is a stretch of these draws that begins at a random place.
DRAWS = 2**22
LONGEST_STRETCH = 3 * 2**20


class Dropout(nn.Dropout):
    """torch draws a number for each element, which takes a CPU forty times as long as the product."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p:
            return values
        if values.device.type != "cpu":
            return nn.functional.dropout(values, self.p)
        draws, count = _draws(self.p, values.dtype), values.numel()
        sizes = [min(LONGEST_STRETCH, count - done) for done in range(0, count, LONGEST_STRETCH)]
        starts = torch.randint(DRAWS - LONGEST_STRETCH, (len(sizes),)).tolist()
        stretches = [draws[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        return values * (stretches[0] if len(stretches) == 1 else torch.cat(stretches)).view(values.shape)


@lru_cache(maxsize=4)
def _draws(share: float, dtype: torch.dtype) -> Tensor:
    # A generator of its own, so that a fold draws the same whether or not its worker was warm.
    kept = torch.rand(DRAWS, generator=torch.Generator().manual_seed(0)) >= share
    return torch.where(kept, 1 / (1 - share) if share < 1 else 0.0, 0.0).to(dtype)
