"""Copying what the members need into a folder that stands alone."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator import plugins
from orchestrator.ensembling.candidates import tfidf_folder
from orchestrator.ensembling.choice import MemberChoice
from orchestrator.errors import UserError
from orchestrator.models.backbones import copy_encoder
from orchestrator.models.encoders import Encoder, damaged_encoder_files
from orchestrator.recipe import LinearRecipe, NgramRecipe, OutsideRecipe
from orchestrator.rows import TrainingTable
from orchestrator.serving.manifest import (
    MANIFEST,
    LinearMember,
    Manifest,
    NgramMember,
    OutsideMember,
    SavedMember,
    code_folder,
    encoder_folder,
    vocabulary_file,
    weights_file,
)
from orchestrator.storage.files import DamagedError, atomic, damage_of, digest, is_whole, link_or_copy, remove
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import SWEEP_AGAIN, Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Matrix
from orchestrator.training.ngrams import Ngrams

# Trains these folds of a trial into a stand-in for its sweep.
Retrain = Callable[[Sweep, Trial, Sequence[int]], None]


def save(
    workspace: Workspace,
    sweep: Sweep,
    choice: MemberChoice,
    *text_columns: str,
    table: TrainingTable = TrainingTable(),
    retrain: Retrain | None = None,
    tell: Callable[[str], None] = lambda note: None,
    outside: Iterable[Matrix] = (),
) -> Path:
    """`outside` are all the outside predictions that its scores rest on."""
    manifest, encoders = _manifest(sweep, choice, text_columns)
    manifest = replace(manifest, table=table.with_labels(sweep.train.labels))
    folder = ensemble_folder(workspace, sweep, manifest, outside)
    if folder.exists():
        if not (damaged := _damaged(manifest, folder)):
            return folder
        tell(f"{damage_of(damaged)} The ensemble is saved again.")
    for key in encoders:
        if damaged := damaged_encoder_files(workspace.encoder_folder(key)):
            raise DamagedError(damaged[0], SWEEP_AGAIN)
    # The retraining lock outlasts the rename, so whoever waits for it finds the folder.
    with ExitStack() as lock, atomic(folder) as temporary:
        manifest.write(temporary)
        # First of all, as a running sweep may drop them at any moment.
        if lacking := _take_weights(workspace, sweep, choice, manifest, temporary):
            if retrain is None:
                raise UserError(f"Trial {lacking[0][0].number}'s weights are gone. `ensemble` trains them.")
            waiting = "Waiting for another `ensemble`, which is training members again."
            stand_in = lock.enter_context(sweep.retraining(lambda: tell(waiting)))
            if not _damaged(manifest, folder):
                return folder
            for trial, folds in lacking:
                retrain(stand_in, trial, folds)
                for fold in folds:
                    model = trial.number, fold
                    link_or_copy(stand_in.weights_file(*model), weights_file(temporary, *model))
        for index, key in enumerate(encoders):
            encoder = Encoder.read(workspace.encoder_folder(key))
            copy_encoder(
                encoder, encoder_folder(temporary, index), max(map(encoder.depth_of, manifest.readers[index]))
            )
        plugins.store(manifest.code, code_folder(temporary))
        if any(saved.member.trial < 0 for saved in manifest.ngram_members):
            link_or_copy(vocabulary_file(tfidf_folder(sweep)), vocabulary_file(temporary))
        elif manifest.reads_ngrams:
            link_or_copy(Ngrams(sweep).vocabulary_file(), vocabulary_file(temporary))
        if _damaged(manifest, folder):
            remove(folder)
    return folder


def ensemble_folder(
    workspace: Workspace, sweep: Sweep, manifest: Manifest, outside: Iterable[Matrix] = ()
) -> Path:
    """Named after its content and what it is scored on, so no model or record is ever overwritten."""
    scored_on = [
        digest(name, rows.texts, np.nan_to_num(rows.labels, nan=-1).tobytes())
        for name, rows in sweep.heldout().items()
    ]
    scored_on += (digest(np.nan_to_num(each, nan=-1).tobytes()) for each in outside)
    return workspace.ensemble_folder_of(sweep, _key(manifest) + digest(scored_on, manifest.to_json())[:6])


def _damaged(manifest: Manifest, folder: Path) -> list[Path]:
    return manifest.damaged_files(folder) if is_whole(folder / MANIFEST) else [folder / MANIFEST]


def _take_weights(
    workspace: Workspace, sweep: Sweep, choice: MemberChoice, manifest: Manifest, temporary: Path
) -> list[tuple[Trial, list[int]]]:
    """Returns the trials and folds whose weights are gone or damaged."""
    # The same model, scored on other rows, keeps weights that its trials may have dropped.
    pattern = workspace.ensemble_folder_of(sweep, f"{_key(manifest)}*")
    alike = list(pattern.parent.glob(pattern.name))
    lacking: dict[int, tuple[Trial, list[int]]] = {}
    for number, fold in manifest.models:
        trial, target = choice.candidates[number].trial, weights_file(temporary, number, fold)
        if trial is None:
            link_or_copy(weights_file(tfidf_folder(sweep), number, fold), target)
            continue
        sources = [sweep.weights_file(number, fold), *(weights_file(each, number, fold) for each in alike)]
        if source := next(filter(is_whole, sources), None):
            with suppress(FileNotFoundError):
                link_or_copy(source, target)
                continue
        lacking.setdefault(number, (trial, []))[1].append(fold)
    return list(lacking.values())


def _key(manifest: Manifest) -> str:
    """Of what its weights depend on."""
    plain = replace(manifest, soft=False, calibration=None, operating_points=())
    return digest(plain.to_json())[:10]


def _manifest(sweep: Sweep, choice: MemberChoice, text_columns: Sequence[str]) -> tuple[Manifest, list[str]]:
    """With the workspace's key for each of its encoders."""
    encoders: dict[str, int] = {}
    members, linear_members, ngram_members, outside_members = [], [], [], []
    for member in choice.members:
        candidate = choice.candidates[member.trial]
        keys = candidate.trial.encoder_keys.values() if candidate.trial else ()
        recipe, numbers = candidate.recipe, tuple(encoders.setdefault(key, len(encoders)) for key in keys)
        if isinstance(recipe, OutsideRecipe):
            outside_members.append(OutsideMember(member, recipe, candidate.folds))
        elif isinstance(recipe, NgramRecipe):
            ngram_members.append(NgramMember(member, recipe, candidate.folds))
        elif isinstance(recipe, LinearRecipe):
            linear_members.append(LinearMember(member, recipe, numbers, candidate.folds))
        else:
            members.append(SavedMember(member, recipe, numbers[0], candidate.folds))
    manifest = Manifest(
        sweep.task,
        sweep.targets,
        sweep.cleaning,
        tuple(text_columns),
        tuple(members),
        tuple(ngram_members),
        linear_members=tuple(linear_members),
        outside_members=tuple(outside_members),
        soft=choice.soft,
        calibration=choice.calibrated.calibration,
        operating_points=choice.calibrated.points,
    )
    return manifest, list(encoders)
