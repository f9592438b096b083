"""The classifier above the pooled encoder output, and how its levels are wired."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from orchestrator.models.dropout import Dropout
from orchestrator.models.outputs import HeadOutput


@dataclass(frozen=True)
class Wiring:
    # Otherwise each target has tuned layers of its own.
    shares_encoder: bool
    # A child also reads its parent's hidden layer.
    chained: bool

    def towers(self, outputs: Sequence[HeadOutput]) -> int:
        return 1 if self.shares_encoder else len(outputs)


HEADS = {
    "single": Wiring(shares_encoder=False, chained=False),
    "mtl": Wiring(shares_encoder=True, chained=False),
    "hmtl": Wiring(shares_encoder=True, chained=True),
}


class Head(nn.Module):
    """Linear, tanh, dropout, linear, for each output."""

    def __init__(self, outputs: Sequence[HeadOutput], wiring: Wiring, width: int, dropout: float) -> None:
        super().__init__()
        position = {output.target.name: index for index, output in enumerate(outputs)}
        self.parents = [position.get(o.target.parent or "") if wiring.chained else None for o in outputs]
        self.hidden = nn.ModuleList(nn.Linear(width if p is None else 2 * width, width) for p in self.parents)
        self.last = nn.ModuleList(nn.Linear(width, output.width) for output in outputs)
        self.dropout = Dropout(dropout)

    def forward(self, pooled: Sequence[Tensor]) -> list[Tensor]:
        """Each output's logits, from the pooled vector that it reads."""
        hidden: list[Tensor] = []
        for layer, parent, vector in zip(self.hidden, self.parents, pooled, strict=True):
            if parent is not None:
                vector = torch.cat([vector, hidden[parent]], dim=-1)
            hidden.append(layer(vector).tanh())
        return [last(self.dropout(vector)) for last, vector in zip(self.last, hidden, strict=True)]
