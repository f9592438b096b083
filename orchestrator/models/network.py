"""The part of a model that is trained and stored: the layers above the trunk, the pooling and the head."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator import plugins
from orchestrator.errors import UserError
from orchestrator.models.backbones import backbone_of
from orchestrator.models.batch import Batch
from orchestrator.models.components import component, tower_count
from orchestrator.models.encoders import Encoder
from orchestrator.models.losses import MeanLoss
from orchestrator.models.outputs import outputs_of
from orchestrator.recipe import Recipe
from orchestrator.targets import Targets

# Of the made-up batch that plug-ins are tried on. Its width is a real one, which any count of heads divides.
TRIED_ROWS, TRIED_TOKENS, TRIED_WIDTH = 6, 5, 384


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
        loss = component(recipe, "loss")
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
        if pooled.ndim != 2 or len(pooled) != 2:
            raise ValueError(
                f"the pooling gave the shape {tuple(pooled.shape)}, not a vector for each of 2 rows"
            )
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


class _NoLayers(nn.Module):
    def forward(self, batch: Batch) -> Tensor:
        return batch.inputs


def try_out(recipe: Recipe, targets: Targets) -> None:
    """One step on made-up states, so that a mistake in a plug-in shows before any long work."""
    try:
        with torch.random.fork_rng(devices=[]):
            _one_step(recipe, targets)
    except UserError:
        raise
    except Exception as error:  # The user's code may raise anything.
        names = " with ".join(map(plugins.unpinned, recipe.plugins))
        raise UserError(f"{names} fails on a made-up batch: {plugins.describe_failure(error)}.") from error


def _one_step(recipe: Recipe, targets: Targets) -> None:
    torch.manual_seed(0)
    network = Network(recipe, targets, _NoLayers(), TRIED_WIDTH)
    states = torch.randn(TRIED_ROWS, TRIED_TOKENS, TRIED_WIDTH, requires_grad=True)
    mask = torch.arange(TRIED_TOKENS) <= torch.arange(TRIED_ROWS)[:, None]
    labels = torch.zeros(TRIED_ROWS, targets.width)
    for target in targets:
        chosen = torch.eye(len(target.labels))[torch.arange(TRIED_ROWS) % len(target.labels)]
        labels[:, targets.columns(target)] = chosen[:, -target.width :]
    logits, losses = network(Batch(states, mask)), network.losses(recipe, labels, torch.device("cpu"))
    wanted = [(TRIED_ROWS, output.width) for output in network.outputs]
    if (found := [tuple(each.shape) for each in logits]) != wanted:
        raise ValueError(f"the head gave logits of the shapes {found}, not {wanted}")
    parts = zip(losses, logits, network.outputs, strict=True)
    total = torch.stack([loss(some, labels[:, output.columns]) for loss, some, output in parts]).sum()
    [gradient] = torch.autograd.grad(total, states)
    if not (total.isfinite() and gradient.isfinite().all()):
        raise ValueError("the loss or its gradient is not finite")
    with torch.no_grad():
        network.eval()
        alone, padded = (
            network(Batch(states[1:2, :length], mask[1:2, :length])) for length in (2, TRIED_TOKENS)
        )
    if not all(torch.allclose(*pair, atol=1e-4) for pair in zip(alone, padded, strict=True)):
        raise ValueError(
            "a row's logits change with its padding or by chance, so its label would too. Use `mask`"
        )
