"""The classifier above the pooled vectors.

A head is a module class, built with the vectors' width and the outputs. It is called with a pooled vector for
each output, and returns each one's logits. With `shares_encoder = False`, each has its own tuned layers.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from orchestrator.models.dropout import Dropout
from orchestrator.models.outputs import HeadOutput


class MultiTaskHead(nn.Module):
    """Linear, tanh, dropout, linear, for each output."""

    def __init__(self, width: int, outputs: Sequence[HeadOutput], *, dropout: float = 0.1) -> None:
        super().__init__()
        self.parents = self.parents_of(outputs)
        self.hidden = nn.ModuleList(nn.Linear(width if p is None else 2 * width, width) for p in self.parents)
        self.last = nn.ModuleList(nn.Linear(width, output.width) for output in outputs)
        self.dropout = Dropout(dropout)

    def parents_of(self, outputs: Sequence[HeadOutput]) -> list[int | None]:
        """For each output, another whose hidden layer it also reads."""
        return [None] * len(outputs)

    def forward(self, pooled: Sequence[Tensor]) -> list[Tensor]:
        hidden: list[Tensor] = []
        for layer, parent, vector in zip(self.hidden, self.parents, pooled, strict=True):
            if parent is not None:
                vector = torch.cat([vector, hidden[parent]], dim=-1)
            hidden.append(layer(vector).tanh())
        return [last(self.dropout(vector)) for last, vector in zip(self.last, hidden, strict=True)]


class SingleTaskHead(MultiTaskHead):
    shares_encoder = False


class HierarchicalHead(MultiTaskHead):
    def parents_of(self, outputs: Sequence[HeadOutput]) -> list[int | None]:
        position = {output.target.name: index for index, output in enumerate(outputs)}
        return [position.get(output.target.parent or "") for output in outputs]


HEADS: dict[str, Callable[..., nn.Module]] = {
    "single": SingleTaskHead,
    "mtl": MultiTaskHead,
    "hmtl": HierarchicalHead,
}
