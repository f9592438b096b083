"""A saved ensemble, ready to label texts. Members share their tokenization and trunk pass where they can."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.corpus.cleaning import is_paired
from orchestrator.models.backbones import backbone_of
from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import blank_network
from orchestrator.models.tfidf import Linear, Vocabulary
from orchestrator.models.tokenization import Window, WindowTokenizer
from orchestrator.models.tokens import Tokens
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, vocabulary_file, weights_file
from orchestrator.storage.files import REPLACE_MODEL, reading
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batches import inference_batches
from orchestrator.training.devices import Hardware
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot, Vote, hard_vote

# (trial, fold) to that model's probabilities.
Answers = dict[tuple[int, int], Matrix]


class Ensemble(Labeller):
    manifest: Manifest

    def __init__(self, folder: Path, trust_code: bool = False) -> None:
        folder = folder.expanduser().resolve()
        self.manifest = Manifest.read(folder)
        self.manifest.allow_code(folder, trust_code)
        self._models = _Models(folder, self.manifest)
        self.tokenizers = self._models.tokenizers
        self._turn = threading.Lock()

    def vote(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Vote:
        targets, members = self.manifest.targets, [saved.member for saved in self.manifest.voters]
        decisions, shares = np.empty((2, len(texts), targets.width), dtype=np.float32)
        for rows, answers in self.answers(texts):
            vote = hard_vote(targets, ballots(members, answers))
            decisions[rows], shares[rows] = vote.decisions, vote.shares
            advance(len(rows))
        return Vote(decisions, shares)

    def answers(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Answers]]:
        """Every model's probabilities, for some of the rows at a time."""
        for rows, cleaned in self._passes(texts):
            with self._turn:
                answers = self._models.answer(cleaned)
            yield rows, answers


def ballots(members: Sequence[Member], answers: Answers) -> Iterator[Ballot]:
    """One for each model of these members."""
    by_trial = {member.trial: member for member in members}
    return (by_trial[trial].ballot(matrix) for (trial, _), matrix in answers.items() if trial in by_trial)


class _NgramModels:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.targets = manifest.targets
        self.vocabulary = Vocabulary.load(vocabulary_file(folder))
        self.models = {
            (saved.member.trial, fold): Linear.load(weights_file(folder, saved.member.trial, fold))
            for saved in manifest.ngram_members
            for fold in saved.folds
        }

    def answer(self, texts: Sequence[str]) -> list[tuple[tuple[int, int], Matrix]]:
        features = self.vocabulary.features(texts)
        return [(key, model.probabilities(self.targets, features)) for key, model in self.models.items()]


class _Models:
    """Always in fp32: in half precision a text's label could depend on its batch and on the machine."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        groups: dict[tuple[Encoder, Window, int], list[SavedMember]] = defaultdict(list)
        for saved in manifest.members:
            encoder = Encoder.read(encoder_folder(folder, saved.encoder))
            window = encoder.window(saved.recipe, is_paired(manifest.cleaning))
            groups[encoder, window, encoder.split(saved.recipe).frozen].append(saved)
        self._groups: list[_SharedTrunk | _NgramModels] = [
            _SharedTrunk(folder, manifest, *shared, members) for shared, members in groups.items()
        ]
        self.tokenizers = [group.tokenizer for group in self._groups if isinstance(group, _SharedTrunk)]
        if manifest.ngram_members:
            self._groups.append(_NgramModels(folder, manifest))

    def answer(self, texts: Sequence[str]) -> Answers:
        with torch.no_grad():
            return {model: matrix for group in self._groups for model, matrix in group.answer(texts)}


class _SharedTrunk:
    """The members that read the same tokens through the same trunk."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        encoder: Encoder,
        window: Window,
        depth: int,
        members: list[SavedMember],
    ) -> None:
        self.folder, self.width = folder, manifest.targets.width
        self.device = Hardware.detect().device
        self.tokenizer = WindowTokenizer.of(encoder.load_tokenizer(), window)
        self.trunk = backbone_of(encoder).lower(depth).eval().to(self.device) if depth else None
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
                for rows, batch in batches:
                    matrix[rows] = network.probabilities(batch).cpu().numpy()
                yield (saved.member.trial, fold), matrix

    def _batches(self, texts: Sequence[str]) -> Iterator[tuple[Indices, Batch]]:
        tokens = Tokens.of(self.tokenizer, texts)
        for rows in inference_batches(np.arange(len(texts)), tokens.lengths):
            batch = tokens.batch(rows).to(self.device)
            yield rows, batch if self.trunk is None else Batch(self.trunk(batch), batch.mask)

    def _weights(self, saved: SavedMember, fold: int) -> dict[str, Tensor]:
        path = weights_file(self.folder, saved.member.trial, fold)
        with reading(path, REPLACE_MODEL):
            return load_file(path)
