"""The encoder members in the graph: each tokenizer's inputs, each trunk once, and every fold above it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import torch
from onnx import TensorProto
from tokenizers import Tokenizer
from torch import Tensor, nn

from orchestrator.errors import UserError
from orchestrator.exporting.description import TokenInput
from orchestrator.exporting.graph import Fp32
from orchestrator.exporting.tracing import place, trace
from orchestrator.exporting.vote import Voter
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import Network, blank_network
from orchestrator.models.tokens import CHARACTERS_PER_TOKEN
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, weights_file
from orchestrator.storage.files import read_arrays
from orchestrator.storage.tensor_files import as_arrays


def add_encoder_members(
    precision: Fp32, ensemble: Path, manifest: Manifest, export: Path
) -> tuple[tuple[TokenInput, ...], list[Voter]]:
    """Also writes the tokenizers."""
    graph, inputs, voters = precision.graph, [], []
    readers: dict[tuple[Encoder, int], list[SavedMember]] = defaultdict(list)
    for saved in manifest.members:
        encoder = Encoder.read(encoder_folder(ensemble, saved.encoder))
        readers[encoder, encoder.max_tokens(saved.recipe)].append(saved)
    for number, ((encoder, max_tokens), members) in enumerate(readers.items()):
        tokens = TokenInput(number, max_tokens * CHARACTERS_PER_TOKEN)
        inputs.append(tokens)
        _write_tokenizer(encoder, max_tokens, export / tokens.tokenizer)
        shape = ["batch", f"length_{number}"]
        ids = graph.input(tokens.ids, TensorProto.INT64, shape)
        mask = graph.op("Cast", graph.input(tokens.mask, TensorProto.INT64, shape), to=TensorProto.BOOL)
        depths = sorted({encoder.split(saved.recipe).frozen for saved in members} - {0})
        below = {0: ids, **dict(_trunks(precision, encoder, depths, ids, mask))}
        for saved in members:
            depth = encoder.split(saved.recipe).frozen
            network = _Probabilities(blank_network(saved.recipe, manifest.targets, encoder))
            traced = _traced(network, encoder, depth)
            for fold in saved.folds:
                stored = read_arrays(weights_file(ensemble, saved.member.trial, fold))
                weights = {f"network.{name}": weight for name, weight in stored.items()}
                probabilities = place(traced, weights, precision, below[depth], mask)
                voters.append(Voter(saved.member, probabilities, network.columns))
    return tuple(inputs), voters


class _Probabilities(nn.Module):
    """Only of the columns that the network predicts."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        every = range(network.columns)
        self.columns = tuple(column for output in network.outputs for column in every[output.columns])

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        blocks = [
            logits.softmax(-1) if output.target.kind == "multiclass" else logits.sigmoid()
            for output, logits in zip(self.network.outputs, self.network(inputs, mask), strict=True)
        ]
        return torch.cat(blocks, dim=1)


def _trunks(
    precision: Fp32, encoder: Encoder, depths: Sequence[int], ids: str, mask: str
) -> Iterator[tuple[int, str]]:
    """The hidden states at each depth. A deeper trunk goes on from where the one below it ends."""
    states, reached = ids, 0
    for depth in depths:
        part = encoder.above(reached, depth - reached) if reached else encoder.trunk(depth)
        states = place(_traced(part, encoder, reached), as_arrays(part.state_dict()), precision, states, mask)
        reached = depth
        yield depth, states


def _traced(module: nn.Module, encoder: Encoder, depth: int) -> onnx.GraphProto:
    try:
        return trace(module, encoder.width if depth else None)
    except RuntimeError as error:
        raise UserError(
            f"The encoder {encoder.name!r} cannot be written as ONNX: {str(error).splitlines()[0]}\n"
            "Use the saved ensemble as it is, or sweep with another --model."
        ) from error


def _write_tokenizer(encoder: Encoder, max_tokens: int, path: Path) -> None:
    """With its truncation and padding set, so that the `tokenizers` library alone can run it."""
    original = encoder.load_tokenizer()
    tokenizer = getattr(original, "backend_tokenizer", None)
    if not isinstance(tokenizer, Tokenizer):
        raise UserError(
            f"The tokenizer of {encoder.name!r} is written in Python, and has no form that can be exported. "
            "Use the saved ensemble as it is, or sweep with another --model."
        )
    tokenizer.enable_truncation(max_tokens, direction=original.truncation_side)
    pad_id = original.pad_token_id or 0
    tokenizer.enable_padding(pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id))
    path.parent.mkdir(exist_ok=True)
    path.write_text(tokenizer.to_str(), encoding="utf-8")
