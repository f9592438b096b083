"""The part of a model that is trained and stored: the layers above the trunk, the pooling and the head."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator.models.backbones import backbone_of
from orchestrator.models.batch import Batch
from orchestrator.models.components import component, tower_count
from orchestrator.models.encoders import Encoder
from orchestrator.models.losses import MeanLoss
from orchestrator.models.outputs import outputs_of
from orchestrator.recipe import Recipe
from orchestrator.targets import Targets


class Network(nn.Module):
    """Reads the trunk's output or, where there is no trunk, token ids."""

    def __init__(self, recipe: Recipe, targets: Targets, tower: nn.Module, width: int) -> None:
        super().__init__()
        self.outputs = outputs_of(recipe, targets)
        self.columns = targets.width
        copies = (copy.deepcopy(tower) for _ in range(tower_count(recipe, self.outputs) - 1))
        self.towers = nn.ModuleList([tower, *copies])
        pooling = component(recipe, "pooling")
        self.pool: Callable[..., Tensor] = pooling(width) if isinstance(pooling.func, type) else pooling
        self.head: nn.Module = component(recipe, "head")(self._pooled_width(width), self.outputs)

    def forward(self, batch: Batch) -> list[Tensor]:
        pooled = [
            batch.inputs if batch.pooled else self.pool(tower(batch), batch.mask) for tower in self.towers
        ]
        return list(self.head(pooled * (len(self.outputs) // len(pooled))))

    def probabilities(self, batch: Batch) -> Tensor:
        """In the task's matrix layout, with NaN in the columns that this network does not predict."""
        matrix = torch.full((len(batch.inputs), self.columns), torch.nan, device=batch.inputs.device)
        for output, logits in zip(self.outputs, self(batch), strict=True):
            exclusive = output.target.kind == "multiclass"
            matrix[:, output.columns] = logits.float().softmax(-1) if exclusive else logits.float().sigmoid()
        return matrix

    def losses(self, recipe: Recipe, training_labels: Tensor, device: torch.device) -> list[MeanLoss]:
        """One for each output."""
        bound = component(recipe, "loss")
        loss = bound() if isinstance(bound.func, type) else bound
        if isinstance(loss, nn.Module) and any(each.requires_grad for each in loss.to(device).parameters()):
            raise ValueError("a loss's own weights would not be trained. Keep them in a head")
        return [
            MeanLoss(loss, training_labels[:, output.columns], output.target.kind == "multiclass", device)
            for output in self.outputs
        ]

    @contextmanager
    def top_alone(self) -> Iterator[None]:
        """Skips the tuned layers, except any that the backbone can run at almost no cost."""
        with ExitStack() as skipping:
            towers: Any = self.towers
            for tower in towers:
                skipping.enter_context(tower.cheap_part())
            yield

    @torch.no_grad()
    def _pooled_width(self, width: int) -> int:
        self.eval()
        pooled = self.pool(torch.zeros(2, 3, width), torch.ones(2, 3, dtype=torch.bool))
        self.train()
        if not isinstance(pooled, Tensor) or pooled.ndim != 2 or len(pooled) != 2:
            raise ValueError("a pooling must return one tensor, with a vector for each row")
        return pooled.shape[1]


def pretrained_network(recipe: Recipe, targets: Targets, encoder: Encoder) -> Network:
    return Network(recipe, targets, _tower(recipe, encoder, blank=False), encoder.width)


def blank_network(recipe: Recipe, targets: Targets, encoder: Encoder) -> Network:
    """The same shape, for stored weights to be loaded into. It needs none of the encoder's own."""
    return Network(recipe, targets, _tower(recipe, encoder, blank=True), encoder.width)


def _tower(recipe: Recipe, encoder: Encoder, blank: bool) -> nn.Module:
    split, backbone = encoder.split(recipe), backbone_of(encoder)
    if split.frozen:
        return backbone.upper(split.frozen, split.tuned, split.first_token_only, blank)
    return backbone.whole(split.first_token_only, blank)
