"""The saved ensemble's folder. docs/formats.md describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.errors import UserError
from orchestrator.files import check_format, read_json, write_json
from orchestrator.recipe import Recipe
from orchestrator.targets import Targets
from orchestrator.voting.selection import Member

FORMAT = 1
MANIFEST = "ensemble.json"
SCORES = "scores.json"


@dataclass(frozen=True)
class SavedMember:
    member: Member
    recipe: Recipe
    # A number, so that the file can name no path outside the folder.
    encoder: int
    # The folds whose models vote.
    folds: tuple[int, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "trial": self.member.trial,
            "recipe": self.recipe.settings(),
            "encoder": self.encoder,
            "folds": self.folds,
            "columns": self.member.columns,
            "thresholds": self.member.thresholds.tolist(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SavedMember":
        thresholds = np.array(stored["thresholds"], dtype=np.float32)
        member = Member(int(stored["trial"]), thresholds, tuple(stored["columns"]))
        return cls(
            member, Recipe(**stored["recipe"]), int(stored["encoder"]), tuple(map(int, stored["folds"]))
        )


@dataclass(frozen=True)
class Manifest:
    task: str
    targets: Targets
    cleaning: tuple[str, ...]
    text_column: str
    members: tuple[SavedMember, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "task": self.task,
            "targets": self.targets.to_json(),
            "cleaning": self.cleaning,
            "text_column": self.text_column,
            "members": [member.to_json() for member in self.members],
        }

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.to_json())

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Also checks that the models are all there."""
        path = folder / MANIFEST
        if not path.is_file():
            raise UserError(
                f"{folder} is not a saved ensemble: it has no {MANIFEST}. "
                "Give the folder that `python -m orchestrator.ensemble` printed, or run that again."
            )
        stored = read_json(path)
        try:
            check_format(path, stored["format"], FORMAT)
            members = tuple(map(SavedMember.from_json, stored["members"]))
            targets = Targets.from_json(stored["targets"])
            manifest = cls(stored["task"], targets, tuple(stored["cleaning"]), stored["text_column"], members)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error
        for saved in members:
            weights = [weights_file(folder, saved.member.trial, fold) for fold in saved.folds]
            for part in (encoder_folder(folder, saved.encoder), *weights):
                if not part.exists():
                    raise UserError(f"The saved ensemble lacks {part}. Copy the whole folder.")
        return manifest


def encoder_folder(folder: Path, encoder: int) -> Path:
    return folder / "encoders" / str(encoder)


def weights_file(folder: Path, trial: int, fold: int) -> Path:
    return folder / "members" / f"trial-{trial}-fold-{fold}.safetensors"
