"""Any transformers model as a backbone, cut between the entries of its own list of layers.

A part is the model itself with the other layers skipped. So its own code still makes the masks and positions,
and each layer keeps its number, which decides such things as whether it attends locally.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from orchestrator.models.batch import Batch
from orchestrator.models.dropout import Dropout
from orchestrator.models.encoders import WEIGHTS, Encoder, LayerLayout
from orchestrator.models.pretrained import blank_model, fill, load_config, load_pretrained, text_encoder
from orchestrator.storage.tensor_files import as_arrays, write_arrays

STATES = "hidden_states"


class FromTokens(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Tensor:
        given = {"input_ids": batch.inputs, "attention_mask": batch.mask.long()}
        if batch.segments is not None and getattr(self.model.config, "type_vocab_size", 0) > 1:
            given["token_type_ids"] = batch.segments
        states: Tensor = self.model(**given).last_hidden_state
        return states


class FromStates(nn.Module):
    """Runs the model on blank tokens, and swaps the given states in where its first real layer begins."""

    def __init__(self, model: Any, layout: LayerLayout, start: int, top: bool, narrowed: int | None) -> None:
        """`narrowed` is the number of a layer whose output is needed at the first token alone."""
        super().__init__()
        self.model, self._layout, self._start, self._top = model, layout, start, layout.top * top
        self._narrowed, self._skipping = narrowed, False

    def forward(self, batch: Batch) -> Tensor:
        states = batch.inputs
        layers = self.model.get_submodule(self._layout.path)
        if self._skipping or all(isinstance(layer, _Skipped) for layer in layers):
            for name in self._top:
                states = self.model.get_submodule(name)(states)
            return states

        def swap(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any]:
            return ((states, *given[1:]), named) if given else (given, {**named, STATES: states})

        names = () if self._narrowed is None else self._layout.tokenwise
        with (
            layers[self._start].register_forward_pre_hook(swap, with_kwargs=True),
            at_first_token(layers[self._narrowed or 0], names),
        ):
            mask = batch.mask.long()
            output: Tensor = self.model(input_ids=mask * 0, attention_mask=mask).last_hidden_state
        return output

    @contextmanager
    def cheap_part(self) -> Iterator[None]:
        self._skipping = True
        try:
            yield
        finally:
            self._skipping = False


@contextmanager
def at_first_token(layer: nn.Module, projections: Iterable[str]) -> Iterator[None]:
    """The projections skip the other tokens. The residual sum broadcasts, and is right at the first."""
    with ExitStack() as hooks:
        for projection in map(layer.get_submodule, projections):
            hooks.enter_context(projection.register_forward_pre_hook(lambda _, given: given[0][:, :1]))
        yield


class _Skipped(nn.Module):
    def __init__(self, layer: nn.Module, outputs: int) -> None:
        super().__init__()
        # The model may ask each layer such things as its kind of attention.
        vars(self).update({name: each for name, each in vars(layer).items() if not name.startswith("_")})
        self._outputs = outputs

    def forward(self, *given: Any, **named: Any) -> Any:
        states = given[0] if given else named[STATES]
        return (states, *[None] * (self._outputs - 1)) if self._outputs else states


class GenericBackbone:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def whole(self, first_token_only: bool = False, blank: bool = False) -> nn.Module:
        folder = self._encoder.folder
        return FromTokens(
            text_encoder(blank_model(load_config(folder)) if blank else load_pretrained(folder)[0])
        )

    def lower(self, depth: int) -> nn.Module:
        model, stored = self._cut(0, depth, top=False)
        fill(self._encoder.folder, stored)
        return FromTokens(model)

    def upper(
        self, start: int, count: int, first_token_only: bool = False, blank: bool = False, top: bool = True
    ) -> nn.Module:
        model, stored = self._cut(start, count, top)
        if not blank:
            fill(self._encoder.folder, stored)
        layout = self._layout
        layers = list(model.get_submodule(layout.path)[start : start + count])
        tuned = set(
            nn.ModuleList([*layers, *map(model.get_submodule, layout.top if count else ())]).parameters()
        )
        # What the layers share with the trunk, such as relative positions, stays as the trunk had it.
        for parameter in set(model.parameters()) - tuned:
            parameter.requires_grad_(False)
        _speed_up_dropout(model, layers)
        # LayerDrop could skip the layer at which the states are swapped in.
        if getattr(model, "layerdrop", 0):
            model.layerdrop = 0.0
        return FromStates(model, layout, start, top, start + count - 1 if first_token_only else None)

    def write_lower(self, folder: Path, depth: int) -> None:
        _, stored = self._cut(0, depth, top=True)
        fill(self._encoder.folder, stored)
        tensors = {names[0]: tensor for tensor, names in stored}
        write_arrays(folder / WEIGHTS, as_arrays(tensors), {"format": "pt"})

    @property
    def _layout(self) -> LayerLayout:
        if self._encoder.layout is None:
            raise ValueError(f"{self._encoder.name} cannot be split.")
        return self._encoder.layout

    def _cut(self, start: int, count: int, top: bool) -> tuple[Any, list[tuple[Tensor, list[str]]]]:
        """A blank model with these layers alone, and its tensors with their stored names."""
        layout, whole = self._layout, blank_model(load_config(self._encoder.folder))
        names: dict[Tensor, list[str]] = {}
        for name, tensor in whole.state_dict(keep_vars=True).items():
            names.setdefault(tensor, []).append(name)
        model = text_encoder(whole)
        layers = model.get_submodule(layout.path)
        if start and count:
            _move_position_bias(layers[0], layers[start])
        for number in set(range(len(layers))) - set(range(start, start + count)):
            layers[number] = _Skipped(layers[number], layout.outputs)
        for name in () if top else layout.top:
            model.set_submodule(name, nn.Identity())
        if start:
            _drop_vocabulary(model)
        kept = dict.fromkeys(model.state_dict(keep_vars=True).values())
        return model, [(tensor, names[tensor]) for tensor in kept if tensor in names]


def _move_position_bias(first: nn.Module, start: nn.Module) -> None:
    """In T5's family the first layer computes it for all."""
    for name, attention in first.named_modules():
        other: Any = (
            start.get_submodule(name) if getattr(attention, "has_relative_attention_bias", 0) else None
        )
        if other is not None and not other.has_relative_attention_bias:
            other.relative_attention_bias = attention.relative_attention_bias.requires_grad_(False)
            other.has_relative_attention_bias = True


def _drop_vocabulary(model: Any) -> None:
    """Blank tokens need one row of the word embeddings, which are much of a model's size."""
    table = model.get_input_embeddings().weight
    row = nn.Parameter(table.new_zeros(1, table.shape[1]))
    for module in model.modules():
        if getattr(module, "weight", None) is table:
            module.weight, module.padding_idx = row, None


def _speed_up_dropout(model: nn.Module, layers: list[nn.Module]) -> None:
    inside = {module for layer in layers for module in layer.modules()}
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            # Outside the layers it would mostly act on the blank tokens.
            model.set_submodule(name, Dropout(module.p if module in inside else 0.0))
