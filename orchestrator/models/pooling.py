"""Running any encoder whole, and pooling what an encoder gives."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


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
