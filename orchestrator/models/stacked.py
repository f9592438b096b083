"""Networks of one shape, run as one: each layer is a batched product over all their weights.

That saves the calls, which for a single text can cost more than the arithmetic. Where oneDNN is twice as fast
as the batched product, the networks' packed weights are multiplied in turn, and all else is still batched.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from orchestrator.models.batch import Batch
from orchestrator.models.bert import Attention
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import Network
from orchestrator.models.packed import Packed, pack
from orchestrator.plugins import is_plugin
from orchestrator.recipe import Recipe


def shape_of(recipe: Recipe, encoder: Encoder) -> Hashable | None:
    """What networks must share to be stacked. None for those that cannot be, as their code is not ours."""
    split = encoder.split(recipe)
    if not (encoder.is_bert and split.frozen) or is_plugin(recipe.pooling) or is_plugin(recipe.head):
        return None
    return split, recipe.pooling, recipe.head, recipe.only, recipe.auxiliary


class Stacked:
    """The networks' own weights become views of the stack, so none is held twice."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._count = len(networks)
        self._network = copy.deepcopy(networks[0], {id(each): each for each in networks[0].parameters()})
        for tower in (tower for network in networks for tower in network.towers):
            pack(tower, but=_read_by_head(tower))
        for name, module in list(self._network.named_modules()):
            own: list[Any] = [network.get_submodule(name) for network in networks]
            if isinstance(own[0], Packed):
                self._network.set_submodule(name, _InTurn(own))
            elif isinstance(module, nn.Linear | nn.LayerNorm):
                # MKL is faster on a few rows when a matrix lies by input. Keys and values are read by head.
                by_input = isinstance(module, nn.Linear) and not name.endswith(("key", "value"))
                weight = _stack([each.weight for each in own], by_input)
                weights = weight, _stack([each.bias for each in own])
                stacked = _Linear(*weights) if isinstance(module, nn.Linear) else _Norm(*weights, module.eps)
                self._network.set_submodule(name, stacked)
            elif isinstance(module, Attention):
                module.__class__ = _Attention

    def probabilities(self, batch: Batch) -> Tensor:
        """By network, row and column."""
        repeated = batch.map(lambda tensor: tensor.repeat(self._count, *[1] * (tensor.ndim - 1)))
        return self._network.probabilities(repeated).unflatten(0, (self._count, -1))


class _Linear(nn.Module):
    """The first axis of its input has each network's rows in turn."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, values: Tensor) -> Tensor:
        by_network = values.reshape(len(self.weight), -1, values.shape[-1])
        product = torch.baddbmm(self.bias[:, None], by_network, self.weight.mT)
        return product.reshape(*values.shape[:-1], -1)


class _InTurn(nn.Module):
    def __init__(self, linears: Sequence[Packed]) -> None:
        super().__init__()
        self._products = [each.forward for each in linears]

    def forward(self, values: Tensor) -> Tensor:
        by_network = zip(self._products, values.chunk(len(self._products)), strict=True)
        return torch.cat([product(own) for product, own in by_network])


class _Norm(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = weight[:, None], bias[:, None], epsilon

    def forward(self, values: Tensor) -> Tensor:
        width = values.shape[-1]
        normed = functional.layer_norm(values, (width,), eps=self.epsilon).view(len(self.weight), -1, width)
        return torch.addcmul(self.bias, normed, self.weight).view(values.shape)


class _Attention(Attention):
    def at_first_token(self, states: Tensor, bias: Tensor) -> Tensor:
        count, heads = len(self.key.weight), (self.heads, self.head_width)
        keys, values = (linear.weight.unflatten(1, heads) for linear in (self.key, self.value))
        query = self.query(states[:, 0]).view(count, -1, *heads) * self.head_width**-0.5
        scores = torch.einsum("nbhd,nhdw->nbhw", query, keys).flatten(0, 1) @ states.transpose(1, 2)
        read = ((scores + bias[:, 0]).softmax(-1) @ states).unflatten(0, (count, -1))
        mixed = torch.einsum("nbhw,nhdw->nbhd", read, values).flatten(2) + self.value.bias[:, None]
        return mixed.flatten(0, 1).unsqueeze(1)


def _read_by_head(tower: Any) -> list[nn.Module]:
    last = tower.layers[-1].attention.self if tower.first_token_only and tower.layers else None
    return [last.key, last.value] if last else []


def _stack(parameters: Sequence[Tensor], transposed: bool = False) -> Tensor:
    stacked = torch.stack([each.detach().T if transposed else each.detach() for each in parameters])
    stacked = stacked.mT if transposed else stacked
    for parameter, view in zip(parameters, stacked, strict=True):
        parameter.data = view
    return stacked
