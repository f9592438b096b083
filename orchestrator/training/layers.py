"""Running an encoder whole or in parts, and pooling what it gives."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Layers(nn.Module):
    """Consecutive layers of a splittable encoder: hidden states in, hidden states out."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        # An additive mask means the same to eager and to fused attention.
        bias = torch.zeros_like(mask, dtype=states.dtype).masked_fill(~mask, -torch.inf)[:, None, None, :]
        for layer in self.layers:
            states = layer(states, bias)
        return states


class FromTokens(nn.Module):
    """Any `AutoModel` encoder: token ids in, hidden states out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if getattr(model, "pooler", None) is not None:
            model.pooler = None
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return states


def first_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[:, 0]


def mean_of_tokens(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask.unsqueeze(-1)).sum(dim=1) / mask.sum(dim=1, keepdim=True)


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"first": first_token, "mean": mean_of_tokens}
