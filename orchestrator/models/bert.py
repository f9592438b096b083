"""The fast backbone for BERT's family, with the weights' names that transformers gives them.

It computes what transformers computes. Written out here, it trains faster on a CPU, can run all of its last
layer at the first token alone, and spares a worker the seconds that importing transformers takes.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from orchestrator.models.batch import Batch
from orchestrator.models.dropout import Dropout
from orchestrator.models.encoders import WEIGHTS, Encoder
from orchestrator.models.pretrained import fill
from orchestrator.storage.files import read_json, write_json
from orchestrator.storage.tensor_files import as_arrays, write_arrays

MODEL_TYPES = frozenset({"bert", "roberta", "xlm-roberta"})
# A CPU's fused kernel has no dropout, and is no faster on texts this short.
UNFUSED_ATTENTION = ("cpu",)
# In fp32 torch multiplies with MKL, which is a fifth slower than oneDNN on Zen 4, and faster on Zen 3.
ONEDNN_IS_FASTER = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_bf16")


@dataclass(frozen=True)
class BertConfig:
    width: int
    inner_width: int
    heads: int
    words: int
    positions: int
    token_types: int
    norm_epsilon: float
    dropout: float
    attention_dropout: float
    activation: str
    # RoBERTa's family counts positions from just past this id, and BERT from zero.
    padding_id: int | None

    @classmethod
    def read(cls, folder: Path) -> "BertConfig":
        config = read_json(folder / "config.json")
        return cls(
            config["hidden_size"],
            config["intermediate_size"],
            config["num_attention_heads"],
            config["vocab_size"],
            config["max_position_embeddings"],
            config["type_vocab_size"],
            config["layer_norm_eps"],
            config["hidden_dropout_prob"],
            config["attention_probs_dropout_prob"],
            config["hidden_act"],
            None if config["model_type"] == "bert" else config["pad_token_id"],
        )


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Its weights are always loaded."""

    def forward(self, values: Tensor) -> Tensor:
        if not (ONEDNN_IS_FASTER and values.is_cpu and _predicting_in_fp32()):
            return super().forward(values)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, "none", [], "")
        return product


class _Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Its weights are always loaded."""


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.padding_id = config.padding_id
        self.word_embeddings = _Embedding(config.words, config.width)
        self.position_embeddings = _Embedding(config.positions, config.width)
        self.token_type_embeddings = _Embedding(config.token_types, config.width)
        self.LayerNorm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.dropout = Dropout(config.dropout)

    def forward(self, ids: Tensor, segments: Tensor | None) -> Tensor:
        if self.padding_id is None:
            positions = torch.arange(ids.shape[1], device=ids.device)
        else:
            counted = (ids != self.padding_id).long()
            positions = counted.cumsum(1) * counted + self.padding_id
        types = self.token_type_embeddings
        one_segment = segments is None or types.num_embeddings == 1
        words = self.word_embeddings(ids) + (types.weight[0] if one_segment else types(segments))
        states: Tensor = self.dropout(self.LayerNorm(words + self.position_embeddings(positions)))
        return states


class Attention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.heads, self.head_width = config.heads, config.width // config.heads
        self.query, self.key, self.value = (_Linear(config.width, config.width) for _ in range(3))
        self.dropout = Dropout(config.attention_dropout)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        rows, length = states.shape[:2]
        query, key, value = (
            linear(states).view(rows, length, self.heads, self.head_width).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        if states.device.type in UNFUSED_ATTENTION:
            scores = torch.add(bias, query @ key.transpose(2, 3), alpha=self.head_width**-0.5)
            mixed = self.dropout(scores.softmax(-1).to(value.dtype)) @ value
        else:
            dropped = self.dropout.p * self.training
            mixed = functional.scaled_dot_product_attention(query, key, value, bias, dropped)
        output: Tensor = mixed.transpose(1, 2).flatten(2)
        return output

    def at_first_token(self, states: Tensor, bias: Tensor) -> Tensor:
        """With one query, no token's key or value is needed: q·(Kx) is (Kᵀq)·x, and Σ a(Vx) is V(Σ ax).

        The key's bias adds the same to every score, which the softmax ignores.
        """
        heads = self.heads, self.head_width
        keys, values = (linear.weight.unflatten(0, heads) for linear in (self.key, self.value))
        query = self.query(states[:, 0]).unflatten(1, heads) * self.head_width**-0.5
        scores = torch.einsum("bhd,hdw->bhw", query, keys) @ states.transpose(1, 2)
        weights = self.dropout((scores + bias[:, 0]).softmax(-1))
        mixed = torch.einsum("bhw,hdw->bhd", weights @ states, values)
        mixed = mixed + self.value.bias.view(heads) * weights.sum(-1, keepdim=True)
        return mixed.flatten(1).unsqueeze(1)


class _Merge(nn.Module):
    """Adds a block's result to its input."""

    def __init__(self, config: BertConfig, width: int) -> None:
        super().__init__()
        self.dense = _Linear(width, config.width)
        self.LayerNorm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.dropout = Dropout(config.dropout)

    def forward(self, result: Tensor, states: Tensor) -> Tensor:
        merged: Tensor = self.LayerNorm(states + self.dropout(self.dense(result)))
        return merged


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention: Any = nn.ModuleDict(
            {"self": Attention(config), "output": _Merge(config, config.width)}
        )
        self.intermediate: Any = nn.ModuleDict({"dense": _Linear(config.width, config.inner_width)})
        self.output = _Merge(config, config.inner_width)
        self.activation = _activation(config.activation)

    def forward(self, states: Tensor, bias: Tensor, first_token_only: bool = False) -> Tensor:
        attention, read = self.attention.self, _for_products(states)
        if first_token_only:
            states = self.attention.output(attention.at_first_token(read, bias), states[:, :1])
        else:
            states = self.attention.output(attention(read, bias), states)
        output: Tensor = self.output(self.activation(self.intermediate.dense(states)), states)
        return output


class Layers(nn.Module):
    """Consecutive layers: hidden states in, hidden states out."""

    def __init__(self, layers: Iterable[Layer], first_token_only: bool = False) -> None:
        """With `first_token_only` the last layer is computed at that token alone, for far less arithmetic."""
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.first_token_only = first_token_only

    def forward(self, batch: Batch) -> Tensor:
        return _through(self.layers, batch.inputs, batch.mask, self.first_token_only)

    @contextmanager
    def cheap_part(self) -> Iterator[None]:
        whole = self.layers
        self.layers = whole[-1:] if self.first_token_only else whole[:0]
        try:
            yield
        finally:
            self.layers = whole


class Bert(nn.Module):
    """The embeddings and the lowest layers: token ids in, hidden states out."""

    def __init__(self, config: BertConfig, layers: int, first_token_only: bool = False) -> None:
        super().__init__()
        self.first_token_only = first_token_only
        encoder = nn.ModuleDict({"layer": nn.ModuleList(Layer(config) for _ in range(layers))})
        self.model: Any = nn.ModuleDict({"embeddings": Embeddings(config), "encoder": encoder})

    def forward(self, batch: Batch) -> Tensor:
        states = self.model.embeddings(batch.inputs, batch.segments)
        return _through(self.model.encoder.layer, states, batch.mask, self.first_token_only)


class BertBackbone:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._config = encoder, BertConfig.read(encoder.folder)

    def whole(self, first_token_only: bool = False, blank: bool = False) -> Bert:
        model = Bert(self._config, self._encoder.layers, first_token_only)
        if not blank:
            self._fill(model.model, "")
        return model

    def lower(self, depth: int) -> Bert:
        trunk = Bert(self._config, depth)
        self._fill(trunk.model, "")
        return trunk

    def upper(
        self, start: int, count: int, first_token_only: bool = False, blank: bool = False, top: bool = True
    ) -> Layers:
        layers = [Layer(self._config) for _ in range(count)]
        for number, layer in enumerate([] if blank else layers, start):
            self._fill(layer, f"encoder.layer.{number}.")
        return Layers(layers, first_token_only)

    def write_lower(self, folder: Path, depth: int) -> None:
        config = folder / "config.json"
        write_json(config, read_json(config) | {"num_hidden_layers": depth})
        write_arrays(folder / WEIGHTS, as_arrays(self.lower(depth).model.state_dict()), {"format": "pt"})

    def _fill(self, module: nn.Module, prefix: str) -> None:
        tensors = module.state_dict(prefix=prefix)
        fill(self._encoder.folder, ((tensor, [name]) for name, tensor in tensors.items()))


def _through(layers: nn.ModuleList, states: Tensor, mask: Tensor, first_token_only: bool) -> Tensor:
    bias = torch.zeros_like(mask, dtype=states.dtype).masked_fill(~mask, -torch.inf)[:, None, None, :]
    for layer in layers:
        states = layer(states, bias, first_token_only and layer is layers[-1])
    return states


def _predicting_in_fp32() -> bool:
    """oneDNN's product has no gradient, ignores autocast, and cannot be exported."""
    return not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting())


def _for_products(states: Tensor) -> Tensor:
    """Autocast would convert them again for each product that reads them."""
    device = states.device.type
    reduced = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return states.to(torch.get_autocast_dtype(device)) if reduced else states


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    if name == "gelu":
        return functional.gelu
    from transformers.activations import ACT2FN

    activation: Callable[[Tensor], Tensor] = ACT2FN[name]
    return activation
