"""Copying what the members need into a folder that stands alone."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from orchestrator.ensembling.choice import Choice
from orchestrator.ensembling.tfidf import tfidf_folder
from orchestrator.errors import UserError
from orchestrator.files import atomic, digest
from orchestrator.recipe import NgramRecipe
from orchestrator.serving.manifest import (
    Manifest,
    NgramMember,
    SavedMember,
    encoder_folder,
    vocabulary_file,
    weights_file,
)
from orchestrator.training.encoders import Encoder
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep


def save(workspace: Workspace, sweep: Sweep, choice: Choice, *text_columns: str) -> Path:
    """Named after its content, so a later ensemble never overwrites one that is in use."""
    manifest, encoders = _manifest(sweep, choice, text_columns)
    folder = workspace.ensemble_folder(sweep.task, digest(sweep.folder.name, manifest.to_json()))
    if folder.exists():
        return folder
    for key in encoders:
        if not workspace.encoder_folder(key).exists():
            raise UserError(
                f"A member's encoder is gone from {workspace.encoder_folder(key)}. "
                "Run the sweep's command again with --trials 1, which fetches it and trains nothing."
            )
    with atomic(folder) as draft:
        manifest.write(draft)
        for index, key in enumerate(encoders):
            encoder = Encoder.read(workspace.encoder_folder(key))
            own = (saved for saved in manifest.members if saved.encoder == index)
            encoder.copy(encoder_folder(draft, index), max(encoder.split(each.recipe).frozen for each in own))
        tfidf = tfidf_folder(sweep)
        if manifest.ngram_members:
            shutil.copyfile(vocabulary_file(tfidf), vocabulary_file(draft))
        for number, fold in manifest.models:
            path = weights_file(draft, number, fold)
            path.parent.mkdir(exist_ok=True)
            is_trial = choice.candidates[number].trial is not None
            shutil.copyfile(
                sweep.weights_file(number, fold) if is_trial else weights_file(tfidf, number, fold), path
            )
    return folder


def _manifest(sweep: Sweep, choice: Choice, text_columns: Sequence[str]) -> tuple[Manifest, list[str]]:
    """With the workspace's key for each of its encoders."""
    encoders: dict[str, int] = {}
    members, ngram_members = [], []
    for member in choice.members:
        candidate = choice.candidates[member.trial]
        if isinstance(candidate.recipe, NgramRecipe):
            ngram_members.append(NgramMember(member, candidate.recipe, candidate.folds))
        elif candidate.trial:
            encoder = encoders.setdefault(candidate.trial.encoder, len(encoders))
            members.append(SavedMember(member, candidate.recipe, encoder, candidate.folds))
    manifest = Manifest(
        sweep.task, sweep.targets, sweep.cleaning, tuple(text_columns), tuple(members), tuple(ngram_members)
    )
    return manifest, list(encoders)
