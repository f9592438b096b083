"""Finding out, by running a model, whether it can be split and what its tokens can see."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.models import bert
from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder, LayerLayout
from orchestrator.models.generic import FromTokens, GenericBackbone, at_first_token
from orchestrator.models.pretrained import text_encoder
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import tokenize
from orchestrator.rows import COLUMN_BREAK

# Real words, since the largest states are at full stops and first tokens. Of two lengths, for padding.
TEXTS = (f"The report on Monday was plain.{COLUMN_BREAK}It said little, and on time.", "A pity.")
PROBE_TOKENS = 24
# Of half precision's 65,504, which leaves room for other texts.
LARGEST_HALF_STATE = 2000.0
# Of the largest output.
TOLERANCE, EXACT = 1e-3, 1e-5
# Queries, keys and values, until the model has been run.
USUAL_DENSE_SHARE = 1 / 3


def outline(name: str, folder: Path, whole: Any) -> Encoder:
    """What shows without running the model. Whether it is `splittable` is a guess."""
    model = text_encoder(whole)
    config = model.config.get_text_config()
    found = Encoder(folder, name, "", config.num_hidden_layers, config.hidden_size, True, _token_limit(model))
    if config.model_type in bert.MODEL_TYPES and not config.is_decoder:
        return replace(found, causal=False)
    if (path := layer_list(model)) is None:
        return replace(found, splittable=False)
    weights = _weights(model.get_submodule(path)) // found.layers
    return replace(found, layout=LayerLayout(path, dense_share=USUAL_DENSE_SHARE), counted_weights=weights)


def layer_list(model: Any) -> str | None:
    """The largest list of modules that has an entry for each layer."""
    count = model.config.get_text_config().num_hidden_layers
    sizes = {
        name: _weights(module)
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == count
    }
    return max(sizes, key=sizes.__getitem__, default=None)


@torch.no_grad()
def probe(name: str, folder: Path, whole: Any, tokenizer: Any) -> Encoder:
    """`folder` holds the model's weights. It is splittable only if its parts give what it gives whole."""
    found = outline(name, folder, whole)
    if found.is_bert:
        return found
    window = Window(min(PROBE_TOKENS, found.token_limit or PROBE_TOKENS), paired=True)
    batch = tokenize(tokenizer, TEXTS, window).batch(np.arange(len(TEXTS)))
    model = FromTokens(text_encoder(whole)).eval()
    output, layout, peak = _watched(model, batch, found.layout)
    causal = _is_causal(model, batch, output)
    # A decoder's first token is never pooled, and would come out the same whatever was skipped.
    layout = layout if causal else layout and _with_tokenwise(model, batch, output, layout)
    found = replace(
        found,
        width=output.shape[-1],
        layout=layout,
        causal=causal,
        fits_half_precision=peak < LARGEST_HALF_STATE,
    )
    return (
        found
        if layout and _parts_agree(found, batch, output)
        else replace(found, splittable=False, layout=None)
    )


def _watched(
    model: FromTokens, batch: Batch, layout: LayerLayout | None
) -> tuple[Tensor, LayerLayout | None, float]:
    """The output, the layout in full, and the largest state between two layers."""
    if layout is None:
        return model(batch), None, 0.0
    layers = model.model.get_submodule(layout.path)
    leaves = {
        module: name
        for name, module in model.model.named_modules()
        if not (
            name.startswith(layout.path)
            or any(module.children())
            or isinstance(module, nn.Dropout | nn.Identity)
        )
    }
    since_last_layer: list[str] = []
    results: list[Any] = []

    def note(module: nn.Module, _: Any, result: Any) -> None:
        if module in leaves:
            since_last_layer.append(leaves[module])
        else:
            since_last_layer.clear()
            results.append(result)

    with ExitStack() as hooks:
        for module in (*layers, *leaves):
            hooks.enter_context(module.register_forward_hook(note))
        output = model(batch)
    if len(results) != len(layers):
        return output, None, 0.0
    outputs = 0 if isinstance(results[0], Tensor) else len(results[0])
    peak = max(float((result[0] if outputs else result).abs().max()) for result in results)
    return output, LayerLayout(layout.path, tuple(since_last_layer), outputs), peak


def _with_tokenwise(model: FromTokens, batch: Batch, output: Tensor, layout: LayerLayout) -> LayerLayout:
    """Takes a layer's projections from the last backwards, while the first token comes out the same."""
    layers = model.model.get_submodule(layout.path)
    kinds = {
        tuple(name for name, each in layer.named_modules() if isinstance(each, nn.Linear)) for layer in layers
    }
    last, order = layers[-1], list[str]()
    with ExitStack() as hooks:
        for name in kinds.pop() if len(kinds) == 1 else ():
            hook = last.get_submodule(name).register_forward_hook(lambda *_, name=name: order.append(name))
            hooks.enter_context(hook)
        model(batch)

    def harmless(names: list[str]) -> bool:
        try:
            with at_first_token(last, names):
                gap = (model(batch) - output)[:, 0].abs().max()
        except (RuntimeError, ValueError, IndexError):
            return False
        return bool(gap <= EXACT * output[:, 0].abs().max())

    count = next((n for n in range(len(order)) if not harmless(order[-n - 1 :])), 0)
    tokenwise = order[len(order) - count :]
    saved = sum(last.get_submodule(name).weight.numel() for name in tokenwise)
    return replace(layout, tokenwise=tuple(tokenwise), dense_share=1 - saved / _weights(last))


def _weights(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _is_causal(model: FromTokens, batch: Batch, output: Tensor) -> bool:
    ids = batch.inputs.clone()
    ids[0, 1:] = ids[0, 0]
    return torch.allclose(model(replace(batch, inputs=ids))[0, 0], output[0, 0], atol=1e-5)


def _parts_agree(encoder: Encoder, batch: Batch, wanted: Tensor) -> bool:
    backbone, depth = GenericBackbone(encoder), max(1, encoder.layers // 2)
    try:
        states = backbone.lower(depth).eval()(batch)
        # A batch of states has no segments, so a model whose layers read them fails here.
        rest = backbone.upper(depth, encoder.layers - depth).eval()(Batch(states, batch.mask))
        backbone.upper(depth, 0).eval()(Batch(states, batch.mask))
        gap = (rest - wanted)[batch.mask].abs().max()
    except Exception:  # A model that is built otherwise may fail in any way, and is then tuned whole.
        logging.getLogger(__name__).debug("%s cannot be split", encoder.name, exc_info=True)
        return False
    return states.shape == wanted.shape and bool(gap <= TOLERANCE * wanted[batch.mask].abs().max())


def _token_limit(model: Any) -> int | None:
    positions = getattr(model.config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    # RoBERTa's family counts positions from just past its padding index.
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return int(positions - (0 if padding is None else padding + 1))
