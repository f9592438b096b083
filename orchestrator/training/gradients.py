"""A batch's loss and gradient, the same however many pieces it is run in."""

from functools import partial

import torch
from torch import Tensor

from orchestrator.recipe import Recipe
from orchestrator.targets import Indices
from orchestrator.training.examples import Examples
from orchestrator.training.hardware import Hardware
from orchestrator.training.losses import Loss
from orchestrator.training.memory import Pieces
from orchestrator.training.network import Network


class Gradients:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        examples: Examples,
        hardware: Hardware,
        scaler: torch.amp.GradScaler,
        pieces: Pieces,
    ) -> None:
        self._network, self._hardware, self._scaler, self._pieces = network, hardware, scaler, pieces
        self._inputs = examples.inputs
        soft = examples.soft_labels if recipe.soft_labels else None
        self._truth = examples.labels if soft is None else soft
        labels = torch.from_numpy(examples.labels[examples.rows])
        self._losses = [
            Loss.build(recipe, labels[:, output.columns], output.target.kind == "multiclass", hardware.device)
            for output in network.outputs
        ]

    def compute(self, rows: Indices) -> Tensor:
        """Returns the loss, and leaves its scaled gradient on the network."""
        return self._pieces.run(self._inputs.lengths[rows], partial(self._add_up, rows))

    def _add_up(self, rows: Indices, pieces: list[slice]) -> Tensor:
        # Here, since an attempt that ran out of memory leaves part of a gradient behind.
        self._network.zero_grad()
        labels = self._hardware.send(torch.from_numpy(self._truth[rows]))
        return torch.stack([self._backward(rows, labels, piece) for piece in pieces]).sum()

    def _backward(self, rows: Indices, labels: Tensor, piece: slice) -> Tensor:
        inputs, mask = map(self._hardware.send, self._inputs.batch(rows[piece]))
        with self._hardware.autocast():
            logits = self._network(inputs, mask)
        parts = zip(self._losses, logits, self._network.outputs, strict=True)
        total = torch.stack(
            [loss(some, labels[:, output.columns], piece) for loss, some, output in parts]
        ).sum()
        self._scaler.scale(total).backward()
        return total.detach()
