"""Running a saved ensemble's models, with one tokenization and one trunk pass for all that share them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.files import REPLACE_MODEL, reading
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, weights_file
from orchestrator.serving.ngram_models import NgramModels
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batching import inference_batches
from orchestrator.training.encoders import Encoder
from orchestrator.training.hardware import Hardware
from orchestrator.training.network import blank_network
from orchestrator.training.tokens import tokenize

# (trial, fold) to that model's probabilities.
Answers = dict[tuple[int, int], Matrix]
Batch = tuple[Indices, Tensor, Tensor]


class Models:
    """Always in fp32: in half precision a text's label could depend on its batch and on the machine."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        groups: dict[tuple[Encoder, int, int], list[SavedMember]] = defaultdict(list)
        for saved in manifest.members:
            encoder = Encoder.read(encoder_folder(folder, saved.encoder))
            groups[encoder, encoder.max_tokens(saved.recipe), encoder.split(saved.recipe).frozen].append(
                saved
            )
        self._groups: list[_Group | NgramModels] = [
            _Group(folder, manifest, *shared, members) for shared, members in groups.items()
        ]
        if manifest.ngram_members:
            self._groups.append(NgramModels(folder, manifest))

    def answer(self, texts: Sequence[str]) -> Answers:
        with torch.no_grad():
            return {model: matrix for group in self._groups for model, matrix in group.answer(texts)}


class _Group:
    """The members that read the same tokens through the same trunk."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        encoder: Encoder,
        max_tokens: int,
        depth: int,
        members: list[SavedMember],
    ) -> None:
        self.folder, self.max_tokens, self.width = folder, max_tokens, manifest.targets.width
        self.device = Hardware.detect().device
        self.tokenizer = encoder.load_tokenizer()
        self.trunk = encoder.trunk(depth).eval().to(self.device) if depth else None
        # A member's folds take turns in one network, so memory does not grow with their number.
        self.networks = [
            (saved, blank_network(saved.recipe, manifest.targets, encoder).eval().to(self.device))
            for saved in members
        ]

    def answer(self, texts: Sequence[str]) -> Iterator[tuple[tuple[int, int], Matrix]]:
        batches = list(self._batches(texts))
        for saved, network in self.networks:
            for fold in saved.folds:
                network.load_state_dict(self._weights(saved, fold))
                matrix = np.empty((len(texts), self.width), dtype=np.float32)
                for rows, inputs, mask in batches:
                    matrix[rows] = network.probabilities(inputs, mask).cpu().numpy()
                yield (saved.member.trial, fold), matrix

    def _batches(self, texts: Sequence[str]) -> Iterator[Batch]:
        tokens = tokenize(self.tokenizer, texts, self.max_tokens)
        for rows in inference_batches(np.arange(len(texts)), tokens.lengths):
            ids, mask = (part.to(self.device) for part in tokens.batch(rows))
            yield rows, ids if self.trunk is None else self.trunk(ids, mask), mask

    def _weights(self, saved: SavedMember, fold: int) -> dict[str, Tensor]:
        path = weights_file(self.folder, saved.member.trial, fold)
        with reading(path, REPLACE_MODEL):
            return load_file(path)
