"""Copying what the members need into a folder that stands alone."""

import shutil
from pathlib import Path

from orchestrator.ensembling.choice import Choice
from orchestrator.errors import UserError
from orchestrator.files import atomic, digest
from orchestrator.serving.manifest import Manifest, SavedMember, encoder_folder, weights_file
from orchestrator.training.encoders import Encoder
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep


def save(workspace: Workspace, sweep: Sweep, choice: Choice, text_column: str) -> Path:
    """Named after its content, so a later ensemble never overwrites one that is in use."""
    trials = [choice.candidates[member.trial] for member in choice.members]
    encoders = list(dict.fromkeys(trial.encoder for trial in trials))
    members = tuple(
        SavedMember(member, trial.recipe, encoders.index(trial.encoder), choice.voting_folds(member))
        for member, trial in zip(choice.members, trials, strict=True)
    )
    manifest = Manifest(sweep.task, sweep.targets, sweep.cleaning, text_column, members)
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
            depth = max(encoder.split(saved.recipe).frozen for saved in members if saved.encoder == index)
            encoder.copy(encoder_folder(draft, index), depth)
        for saved in members:
            for fold in saved.folds:
                path = weights_file(draft, saved.member.trial, fold)
                path.parent.mkdir(exist_ok=True)
                shutil.copyfile(sweep.weights_file(saved.member.trial, fold), path)
    return folder
