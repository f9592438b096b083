"""From a vector for each token to one for the text.

A pooling is a function of `states`, [rows, tokens, width], and `mask`, [rows, tokens]. One that has weights
of its own is a module class, built with the width and called in the same way.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def first_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[:, 0]


def mean_of_tokens(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask.unsqueeze(-1)).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def last_token(states: Tensor, mask: Tensor) -> Tensor:
    """In a decoder, the only token that has seen the whole text."""
    last = mask.long().sum(dim=1) - 1
    return torch.gather(states, 1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


POOLINGS: dict[str, Callable[..., Any]] = {"first": first_token, "mean": mean_of_tokens, "last": last_token}
