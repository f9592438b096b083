"""A saved ensemble, ready to label texts. Members share their tokenization and trunk pass where they can."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import chain
from operator import add
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from orchestrator.errors import UserError
from orchestrator.models.backbones import Stages
from orchestrator.models.batch import Batch
from orchestrator.models.linear import Linear, unit_vectors
from orchestrator.models.packed import pack
from orchestrator.models.pooling import mean_of_tokens
from orchestrator.models.stacked import shape_of
from orchestrator.models.tfidf import Vocabulary
from orchestrator.models.tokenization import WindowTokenizer
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Features, reads_ngrams
from orchestrator.serving.fold_models import FoldModels, Shape, fits_in_memory
from orchestrator.serving.labeller import TEXTS_PER_PASS, Labeller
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
from orchestrator.serving.speed import Speed, measure_speed
from orchestrator.storage.files import REPLACE_MODEL, reading
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batches import serving_batches
from orchestrator.training.devices import CPU, Hardware, one_core
from orchestrator.training.memory import MicroBatcher, TooLargeError, is_out_of_memory
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot, Tally, Vote, hard_vote

# (trial, fold) to that model's probabilities.
Answers = dict[tuple[int, int], Matrix]


class Ensemble(Labeller):
    manifest: Manifest

    def __init__(self, folder: Path, trust_code: bool = False, device: torch.device | None = None) -> None:
        super().__init__()
        self.device = device or Hardware.detect().device
        self.folder = folder = folder.expanduser().resolve()
        self.manifest = Manifest.read(folder)
        self.manifest.allow_code(folder, trust_code)
        with self._explaining_memory():
            self._models = _Models(folder, self.manifest, self.device)
        self._batcher = MicroBatcher()
        self.tokenizers = self._models.tokenizers
        # A tokenizer changes its own settings, and a second pass at once would only double the memory.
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
            with self._turn, self._explaining_memory():
                # It counts every text as one token, since members read them differently.
                parts = self._batcher.run(np.ones(len(rows), np.int64), partial(self._in_parts, cleaned))
            answers = {model: np.concatenate([each[model] for each in parts]) for model in parts[0]}
            for saved in self.manifest.outside_members:
                answers |= {
                    (saved.member.trial, fold): outside[saved.recipe.name][rows] for fold in saved.folds
                }
            yield rows, answers

    def _in_parts(self, texts: Sequence[str], parts: list[slice]) -> list[Answers]:
        return [self._models.answer(texts[part]) for part in parts]

    @contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (isinstance(error, TooLargeError) or is_out_of_memory(error)):
                raise
            remedy = (
                "Free some, or use `distill`" if self.device == CPU else "Give --device cpu, or another GPU"
            )
            raise UserError(
                f"The memory of {self.device} ran out, even for one text at a time. {remedy}."
            ) from error


def one_core_speed(ensemble: Ensemble, texts: Sequence[str]) -> Speed:
    # Any code of its own has been allowed already.
    on_cpu = ensemble if ensemble.device == CPU else Ensemble(ensemble.folder, trust_code=True, device=CPU)
    with one_core():
        return measure_speed(on_cpu, texts)


def vote_of(manifest: Manifest, answers: Answers) -> Vote:
    targets, probabilities = manifest.targets, None

    def tallies() -> Iterator[Tally]:
        for member in _by_name(manifest).values():
            own = [matrix for (trial, _), matrix in answers.items() if trial == member.trial]
            # For a few texts the calls cost more than the counting, so a member's models share them.
            for some in [own] if len(own[0]) <= TEXTS_PER_PASS else ([each] for each in own):
                yield Tally.of(targets, member.ballot(np.concatenate(some))).over(len(some))

    tally = reduce(add, tallies())
    if manifest.calibration:
        by_member = ((member, matrix) for (member, _), matrix in answers.items())
        probabilities = manifest.calibration.probabilities(targets, by_member)
    return Vote(tally.decisions(targets, manifest.soft), tally.per_voter(tally.ayes), {}, probabilities)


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

    def __init__(self, folder: Path, manifest: Manifest, device: torch.device) -> None:
        self._targets = manifest.targets
        resident = fits_in_memory(sum(file.stat().st_size for file in folder.rglob("*.safetensors")), device)
        self._passes = [
            _SharedTrunk(folder, manifest, each, device, resident)
            for each in encoder_passes(folder, manifest)
        ]
        self.tokenizers = [each.tokenizer for each in self._passes]
        self._vocabulary = Vocabulary.load(vocabulary_file(folder)) if manifest.reads_ngrams else None
        linear: list[LinearMember | NgramMember] = [*manifest.linear_members, *manifest.ngram_members]
        self._linear = [
            (
                saved,
                Linear.side_by_side([weights_file(folder, saved.member.trial, fold) for fold in saved.folds]),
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
            features = saved.features if isinstance(saved, LinearMember) else []
            dense = np.hstack([vectors[each] for each in features]) if features else None
            found = models.probabilities(self._targets, ngrams if reads_ngrams(saved.recipe) else None, dense)
            by_fold = np.split(found, len(saved.folds), axis=1)
            answers |= {
                (saved.member.trial, fold): own for fold, own in zip(saved.folds, by_fold, strict=True)
            }
        return answers


class _SharedTrunk:
    def __init__(
        self, folder: Path, manifest: Manifest, shared: EncoderPass, device: torch.device, resident: bool
    ) -> None:
        self.shared, self.device, encoder = shared, device, shared.encoder
        self.tokenizer = WindowTokenizer.of(encoder.load_tokenizer(), shared.window)
        self.trunk = None
        if shared.depths:
            self.trunk = Stages(encoder, shared.depths, normed=bool(shared.features)).eval().to(device)
            pack(self.trunk)
        alike: dict[Hashable, list[SavedMember]] = {}
        for saved in shared.members:
            alike.setdefault(shape_of(saved.recipe, encoder) or saved.member.trial, []).append(saved)
        # The depth that they read, each one's member and fold, and the models.
        self.groups: list[tuple[int, list[tuple[int, int]], FoldModels]] = []
        for members in alike.values():
            names = [(saved.member.trial, fold) for saved in members for fold in saved.folds]
            shape = Shape(members[0].recipe, manifest.targets, encoder, device)
            weights = [partial(_read_weights, weights_file(folder, *name)) for name in names]
            self.groups.append((encoder.depth_of(shape.recipe), names, FoldModels(shape, weights, resident)))

    def answer(
        self, texts: Sequence[str], answers: Answers, vectors: dict[tuple[int, Features], Matrix]
    ) -> None:
        """Adds its networks' answers, and the vectors that linear heads read."""
        encoder, tokens = self.shared.encoder, Tokens.of(self.tokenizer, texts)
        kept: dict[int, list[tuple[Indices, Batch]]] = {depth: [] for depth, _, _ in self.groups}
        pooled = {
            depth: np.empty((len(texts), encoder.width), np.float32) for depth in self.shared.pooled_depths
        }
        for rows in serving_batches(tokens.lengths, self.device.type):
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
        for depth, names, models in self.groups:
            answers |= zip(names, models.probabilities(kept[depth]), strict=True)


def _read_weights(path: Path) -> dict[str, Tensor]:
    with reading(path, REPLACE_MODEL):
        return load_file(path)
