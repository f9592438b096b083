"""The part of a model that is trained and stored: the layers above the trunk, and the head."""

import copy

import torch
from torch import Tensor, nn

from orchestrator.models.encoders import Encoder
from orchestrator.models.heads import HEADS, Head
from orchestrator.models.outputs import outputs_of
from orchestrator.models.pooling import POOLINGS, FromTokens
from orchestrator.recipe import Recipe
from orchestrator.targets import Targets


class Network(nn.Module):
    """Reads the trunk's output or, where there is no trunk, token ids."""

    def __init__(self, recipe: Recipe, targets: Targets, tower: nn.Module, width: int) -> None:
        super().__init__()
        self.outputs = outputs_of(recipe, targets)
        self.columns = targets.width
        self.pool = POOLINGS[recipe.pooling]
        wiring = HEADS[recipe.head]
        copies = (copy.deepcopy(tower) for _ in range(wiring.towers(self.outputs) - 1))
        self.towers = nn.ModuleList([tower, *copies])
        self.head = Head(self.outputs, wiring, width, recipe.dropout)

    def forward(self, inputs: Tensor, mask: Tensor) -> list[Tensor]:
        pooled = [self.pool(tower(inputs, mask), mask) for tower in self.towers]
        logits: list[Tensor] = self.head(pooled * (len(self.outputs) // len(pooled)))
        return logits

    def probabilities(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """In the task's matrix layout, with NaN in the columns that this network does not predict."""
        matrix = torch.full((len(inputs), self.columns), torch.nan, device=inputs.device)
        for output, logits in zip(self.outputs, self(inputs, mask), strict=True):
            exclusive = output.target.kind == "multiclass"
            matrix[:, output.columns] = logits.float().softmax(-1) if exclusive else logits.float().sigmoid()
        return matrix


def pretrained_network(recipe: Recipe, targets: Targets, encoder: Encoder) -> Network:
    return Network(recipe, targets, _tower(recipe, encoder, blank=False), encoder.width)


def blank_network(recipe: Recipe, targets: Targets, encoder: Encoder) -> Network:
    """The same shape, for stored weights to be loaded into. It needs none of the encoder's own."""
    return Network(recipe, targets, _tower(recipe, encoder, blank=True), encoder.width)


def _tower(recipe: Recipe, encoder: Encoder, blank: bool) -> nn.Module:
    split, first_token_only = encoder.split(recipe), recipe.pooling == "first"
    if split.frozen:
        return encoder.above(split.frozen, split.tuned, first_token_only, blank)
    if encoder.splittable:
        return encoder.trunk(split.tuned, first_token_only, blank)
    return FromTokens(encoder.blank_model() if blank else encoder.load_model())
