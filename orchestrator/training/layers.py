"""Running an encoder whole or in parts, and pooling what it gives."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Layers(nn.Module):
    """Consecutive layers of a splittable encoder: hidden states in, hidden states out."""

    def __init__(self, layers: Iterable[nn.Module], first_token_only: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.first_token_only = first_token_only

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        # An additive mask means the same to eager and to fused attention.
        bias = torch.zeros_like(mask, dtype=states.dtype).masked_fill(~mask, -torch.inf)[:, None, None, :]
        for layer in self.layers:
            shortened = self.first_token_only and layer is self.layers[-1]
            states = _at_first_token(layer, states, bias) if shortened else layer(states, bias)
        return states


def _at_first_token(layer: Any, states: Tensor, bias: Tensor) -> Tensor:
    """The layer's output at the first token alone, for a small part of the arithmetic.

    With one query, no token's key or value is needed: q·(Kx) is (Kᵀq)·x, and Σ a(Vx) is V(Σ ax).
    The key's bias adds the same to every score, which the softmax ignores.
    """
    attention, first = layer.attention.self, states[:, :1]
    heads = (attention.num_attention_heads, attention.attention_head_size)
    keys, values = (linear.weight.unflatten(0, heads) for linear in (attention.key, attention.value))
    query = attention.query(first[:, 0]).unflatten(1, heads) * heads[1] ** -0.5
    scores = torch.einsum("bhd,hdw->bhw", query, keys) @ states.transpose(1, 2)
    weights = attention.dropout((scores + bias[:, 0]).softmax(-1))
    mixed = torch.einsum("bhw,hdw->bhd", weights @ states, values)
    mixed = mixed + attention.value.bias.view(heads) * weights.sum(-1, keepdim=True)
    attended = layer.attention.output(mixed.flatten(1).unsqueeze(1), first)
    output: Tensor = layer.output(layer.intermediate(attended), attended)
    return output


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
