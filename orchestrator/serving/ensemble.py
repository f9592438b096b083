"""A saved ensemble, ready to label texts. Members share their tokenization and trunk pass where they can."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.models.backbones import Stages
from orchestrator.models.batch import Batch
from orchestrator.models.linear import Linear, unit_vectors
from orchestrator.models.network import blank_network
from orchestrator.models.pooling import mean_of_tokens
from orchestrator.models.tfidf import Vocabulary
from orchestrator.models.tokenization import WindowTokenizer
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Features, reads_ngrams
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.manifest import (
    EncoderPass,
    LinearMember,
    Manifest,
    NgramMember,
    SavedMember,
    encoder_passes,
    vocabulary_file,
    weights_file,
)
from orchestrator.serving.outside import Outside, check_names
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
        self.folder = folder = folder.expanduser().resolve()
        self.manifest = Manifest.read(folder)
        self.manifest.allow_code(folder, trust_code)
        self._models = _Models(folder, self.manifest)
        self.tokenizers = self._models.tokenizers
        self._turn = threading.Lock()

    def vote(
        self,
        texts: Sequence[str],
        advance: Callable[[int], None] = lambda _: None,
        outside: Outside | None = None,
        each_member: bool = False,
    ) -> Vote:
        targets, members = self.manifest.targets, _by_name(self.manifest)
        decisions, shares = np.empty((2, len(texts), targets.width), dtype=np.float32)
        own = {name: np.empty_like(decisions) for name in members if each_member}
        probabilities = np.empty((len(texts), targets.label_count)) if self.manifest.calibrated else None
        for rows, answers in self.answers(texts, outside):
            vote = vote_of(self.manifest, answers)
            decisions[rows], shares[rows] = vote.decisions, vote.shares
            if probabilities is not None:
                probabilities[rows] = vote.probabilities
            for name, matrix in own.items():
                matrix[rows] = hard_vote(targets, ballots([members[name]], answers)).decisions
            advance(len(rows))
        return Vote(decisions, shares, own, probabilities)

    def answers(
        self, texts: Sequence[str], outside: Outside | None = None
    ) -> Iterator[tuple[list[int], Answers]]:
        """Every model's probabilities, for some of the rows at a time."""
        outside = outside or {}
        check_names(self.manifest.outside, outside)
        for rows, cleaned in self._passes(texts):
            with self._turn:
                answers = self._models.answer(cleaned)
            for saved in self.manifest.outside_members:
                answers |= {
                    (saved.member.trial, fold): outside[saved.recipe.name][rows] for fold in saved.folds
                }
            yield rows, answers


def vote_of(manifest: Manifest, answers: Answers) -> Vote:
    vote = hard_vote(manifest.targets, ballots(list(_by_name(manifest).values()), answers), manifest.soft)
    if manifest.calibration is None:
        return vote
    by_member = ((member, matrix) for (member, _), matrix in answers.items())
    return replace(vote, probabilities=manifest.calibration.probabilities(manifest.targets, by_member))


def _by_name(manifest: Manifest) -> dict[str, Member]:
    held = (saved.member for saved in manifest.voters)
    own = {f"trial_{each.trial}" if each.trial >= 0 else f"tfidf_{-each.trial}": each for each in held}
    return own | {saved.recipe.name: saved.member for saved in manifest.outside_members}


def ballots(members: Sequence[Member], answers: Answers) -> Iterator[Ballot]:
    """One for each model of these members."""
    by_trial = {member.trial: member for member in members}
    return (by_trial[trial].ballot(matrix) for (trial, _), matrix in answers.items() if trial in by_trial)


class _Models:
    """Always in fp32: in half precision a text's label could depend on its batch and on the machine."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._targets = manifest.targets
        self._passes = [_SharedTrunk(folder, manifest, each) for each in encoder_passes(folder, manifest)]
        self.tokenizers = [each.tokenizer for each in self._passes]
        self._vocabulary = Vocabulary.load(vocabulary_file(folder)) if manifest.reads_ngrams else None
        linear: list[LinearMember | NgramMember] = [*manifest.linear_members, *manifest.ngram_members]
        self._linear = [
            (
                saved,
                {fold: Linear.load(weights_file(folder, saved.member.trial, fold)) for fold in saved.folds},
            )
            for saved in linear
        ]

    def answer(self, texts: Sequence[str]) -> Answers:
        answers: Answers = {}
        vectors: dict[tuple[int, Features], Matrix] = {}
        with torch.no_grad():
            for each in self._passes:
                each.answer(texts, answers, vectors)
        ngrams = self._vocabulary.features(texts) if self._vocabulary else None
        for saved, models in self._linear:
            dense = (
                np.hstack([vectors[each] for each in saved.features])
                if isinstance(saved, LinearMember)
                else None
            )
            for fold, model in models.items():
                own = ngrams if reads_ngrams(saved.recipe) else None
                answers[saved.member.trial, fold] = model.probabilities(self._targets, own, dense)
        return answers


class _SharedTrunk:
    def __init__(self, folder: Path, manifest: Manifest, shared: EncoderPass) -> None:
        self.folder, self.width, self.shared = folder, manifest.targets.width, shared
        self.device, encoder = Hardware.detect().device, shared.encoder
        self.tokenizer = WindowTokenizer.of(encoder.load_tokenizer(), shared.window)
        self.trunk = None
        if shared.depths:
            self.trunk = Stages(encoder, shared.depths, normed=bool(shared.features)).eval().to(self.device)
        # A member's folds take turns in one network, so memory does not grow with their number.
        self.networks = [
            (saved, blank_network(saved.recipe, manifest.targets, encoder).eval().to(self.device))
            for saved in shared.members
        ]

    def answer(
        self, texts: Sequence[str], answers: Answers, vectors: dict[tuple[int, Features], Matrix]
    ) -> None:
        """Adds its networks' answers, and the vectors that linear heads read."""
        encoder, tokens = self.shared.encoder, Tokens.of(self.tokenizer, texts)
        kept: dict[int, list[tuple[Indices, Batch]]] = {
            encoder.depth_of(s.recipe): [] for s in self.shared.members
        }
        pooled = {
            depth: np.empty((len(texts), encoder.width), np.float32) for depth in self.shared.pooled_depths
        }
        for rows in inference_batches(np.arange(len(texts)), tokens.lengths):
            batch = tokens.batch(rows).to(self.device)
            for depth, states in chain([(0, batch)], self.trunk(batch) if self.trunk else ()):
                if depth in kept:
                    kept[depth].append((rows, states))
                if self.trunk and depth in pooled:
                    pooled[depth][rows] = mean_of_tokens(self.trunk.normed(states), states.mask).cpu().numpy()
        for features in self.shared.features:
            vectors[self.shared.number, features] = np.hstack(
                [unit_vectors(pooled[d]) for d in features.depths]
            )
        for saved, network in self.networks:
            for fold in saved.folds:
                network.load_state_dict(self._weights(saved, fold))
                matrix = answers[saved.member.trial, fold] = np.empty((len(texts), self.width), np.float32)
                for rows, batch in kept[encoder.depth_of(saved.recipe)]:
                    matrix[rows] = network.probabilities(batch).cpu().numpy()

    def _weights(self, saved: SavedMember, fold: int) -> dict[str, Tensor]:
        path = weights_file(self.folder, saved.member.trial, fold)
        with reading(path, REPLACE_MODEL):
            return load_file(path)
