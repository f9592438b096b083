"""The encoder members in the graph: each tokenizer's inputs, each trunk once, and every fold above it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from tokenizers import Tokenizer
from torch import Tensor, nn

from orchestrator.errors import UserError
from orchestrator.exporting.description import TokenInput
from orchestrator.exporting.graph import Fp32, Graph, integers
from orchestrator.exporting.tracing import place, trace
from orchestrator.exporting.vote import Voter
from orchestrator.models.backbones import backbone_of
from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder
from orchestrator.models.linear import LEAST_NORM
from orchestrator.models.network import Network, blank_network
from orchestrator.models.pooling import mean_of_tokens
from orchestrator.models.tokenization import PairTemplate, Window
from orchestrator.recipe import Features
from orchestrator.serving.manifest import Manifest, encoder_passes, weights_file
from orchestrator.storage.files import read_arrays
from orchestrator.storage.tensor_files import as_arrays

# The names in the graph of a batch's inputs, its mask and any segments.
Values = tuple[str, ...]


def add_encoder_members(
    precision: Fp32, ensemble: Path, manifest: Manifest, export: Path
) -> tuple[tuple[TokenInput, ...], list[Voter], dict[tuple[int, Features], list[str]]]:
    """With the vectors that linear heads read. Also writes the tokenizers."""
    graph, inputs, voters = precision.graph, [], []
    vectors: dict[tuple[int, Features], list[str]] = {}
    for number, shared in enumerate(encoder_passes(ensemble, manifest)):
        encoder, window, tokenizer = shared.encoder, shared.window, shared.encoder.load_tokenizer()
        tokens = TokenInput(number, window, PairTemplate.of(tokenizer) if window.paired else None)
        inputs.append(tokens)
        _write_tokenizer(encoder, tokenizer, window, export / tokens.tokenizer)
        given = _add_inputs(graph, tokens, window)
        below = {0: given, **dict(_trunks(precision, encoder, shared.depths, given))}
        for saved in shared.members:
            depth = encoder.split(saved.recipe).frozen
            network = _Probabilities(blank_network(saved.recipe, manifest.targets, encoder))
            traced = _traced(network, encoder, depth, window.paired)
            for fold in saved.folds:
                stored = read_arrays(weights_file(ensemble, saved.member.trial, fold))
                weights = {f"network.{name}": weight for name, weight in stored.items()}
                probabilities = place(traced, weights, precision, *below[depth])
                voters.append(Voter(saved.member, probabilities, network.columns))
        if depths := shared.pooled_depths:
            pooling = _UnitVector(backbone_of(encoder).upper(depths[-1], 0))
            traced, weights = _traced(pooling, encoder, depths[-1], False), as_arrays(pooling.state_dict())
            pooled = {depth: place(traced, weights, precision, *below[depth]) for depth in depths}
            vectors |= {(shared.number, each): [pooled[d] for d in each.depths] for each in shared.features}
    return tuple(inputs), voters, vectors


def _add_inputs(graph: Graph, tokens: TokenInput, window: Window) -> Values:
    names = [tokens.ids, tokens.mask, *[tokens.segments] * window.paired]
    ids, mask, *segments = (
        graph.input(name, TensorProto.INT64, ["batch", f"length_{tokens.number}"]) for name in names
    )
    if _graph_cuts(window):
        op, most = graph.op, np.int64(window.max_tokens)
        length = op("Min", op("Gather", op("Shape", ids), np.int64(1)), most)
        places = op("Range", np.int64(0), length, np.int64(1))
        skipped = op("Max", op("Sub", op("ReduceSum", mask, integers(1)), most), np.int64(0))
        in_tail = op(
            "Cast",
            op("GreaterOrEqual", places, np.int64(window.head(window.max_tokens))),
            to=TensorProto.INT64,
        )
        kept = op("Add", places, op("Mul", in_tail, skipped))
        ids, mask = (op("GatherElements", each, kept, axis=1) for each in (ids, mask))
    return ids, graph.op("Cast", mask, to=TensorProto.BOOL), *segments


def _graph_cuts(window: Window) -> bool:
    """The `tokenizers` library cannot keep both ends of a text, so the graph does."""
    return window.truncation == "head_and_tail" and not window.paired


class _Probabilities(nn.Module):
    """Only of the columns that the network predicts."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        every = range(network.columns)
        self.columns = tuple(column for output in network.outputs for column in every[output.columns])

    def forward(self, batch: Batch) -> Tensor:
        blocks = [
            logits.softmax(-1) if output.target.kind == "multiclass" else logits.sigmoid()
            for output, logits in zip(self.network.outputs, self.network(batch), strict=True)
        ]
        return torch.cat(blocks, dim=1)


class _UnitVector(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, batch: Batch) -> Tensor:
        return nn.functional.normalize(mean_of_tokens(self.norm(batch), batch.mask), eps=float(LEAST_NORM))


def _trunks(
    precision: Fp32, encoder: Encoder, depths: Sequence[int], given: Values
) -> Iterator[tuple[int, Values]]:
    """The hidden states at each depth. A deeper trunk goes on from where the one below it ends."""
    backbone, reached = backbone_of(encoder), 0
    for depth in depths:
        part = backbone.upper(reached, depth - reached, top=False) if reached else backbone.lower(depth)
        traced = _traced(part, encoder, reached, paired=len(given) > 2)
        given, reached = (place(traced, as_arrays(part.state_dict()), precision, *given), given[1]), depth
        yield depth, given


def _traced(module: nn.Module, encoder: Encoder, depth: int, paired: bool) -> onnx.GraphProto:
    try:
        return trace(module, encoder.width if depth else None, paired)
    except RuntimeError as error:
        # The exporter's own message is advice on debugging it.
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(
            f"{encoder.name!r} or its head cannot be written as ONNX: {reason}\n"
            "Use the saved ensemble as it is, or sweep with another --model."
        ) from error


def _write_tokenizer(encoder: Encoder, original: Any, window: Window, path: Path) -> None:
    """With its truncation and padding set, so that the `tokenizers` library alone can run it."""
    tokenizer = getattr(original, "backend_tokenizer", None)
    if not isinstance(tokenizer, Tokenizer):
        raise UserError(
            f"The tokenizer of {encoder.name!r} is written in Python, and has no form that can be exported. "
            "Use the saved ensemble as it is, or sweep with another --model."
        )
    if _graph_cuts(window):
        tokenizer.no_truncation()
    else:
        tokenizer.enable_truncation(window.max_tokens, direction=original.truncation_side)
    pad_id = original.pad_token_id or 0
    tokenizer.enable_padding(pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id))
    path.parent.mkdir(exist_ok=True)
    path.write_text(tokenizer.to_str(), encoding="utf-8")
