"""The saved ensemble's folder. docs/reference.md describes it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import plugins
from orchestrator.corpus.cleaning import is_paired
from orchestrator.errors import UserError
from orchestrator.models.encoders import Encoder, damaged_encoder_files
from orchestrator.models.tokenization import Window
from orchestrator.recipe import Features, LinearRecipe, NgramRecipe, OutsideRecipe, Recipe, linear_recipe_of
from orchestrator.rows import TrainingTable
from orchestrator.storage.files import (
    REPLACE_MODEL,
    check_format,
    damage_of,
    is_whole,
    read_json,
    reading,
    write_json,
)
from orchestrator.targets import Targets
from orchestrator.voting.calibration import Calibration
from orchestrator.voting.operating_points import OperatingPoint
from orchestrator.voting.selection import Member

OLDEST_FORMAT, FORMAT = 2, 7
MANIFEST = "ensemble.json"
SCORES = "scores.json"
# With these and the data, the members can be trained again.
SPACE, TASK = "members.yaml", "task.yaml"


@dataclass(frozen=True)
class SavedMember:
    member: Member
    recipe: Recipe
    # A number, so that the file can name no path outside the folder.
    encoder: int
    # The folds whose models vote.
    folds: tuple[int, ...]

    def to_json(self) -> dict[str, Any]:
        return {**_member_to_json(self), "encoder": self.encoder}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SavedMember":
        folds = tuple(map(int, stored["folds"]))
        return cls(_member_from_json(stored), Recipe.of(**stored["recipe"]), int(stored["encoder"]), folds)


@dataclass(frozen=True)
class NgramMember:
    member: Member
    recipe: NgramRecipe
    folds: tuple[int, ...]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "NgramMember":
        return cls(
            _member_from_json(stored), NgramRecipe(**stored["recipe"]), tuple(map(int, stored["folds"]))
        )


@dataclass(frozen=True)
class LinearMember:
    member: Member
    recipe: LinearRecipe
    # For each of the recipe's features, as a `SavedMember`'s.
    encoders: tuple[int, ...]
    folds: tuple[int, ...]

    @property
    def features(self) -> list[tuple[int, Features]]:
        return list(zip(self.encoders, self.recipe.features, strict=True))

    def to_json(self) -> dict[str, Any]:
        return {**_member_to_json(self), "encoders": self.encoders}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "LinearMember":
        encoders, folds = (tuple(map(int, stored[key])) for key in ("encoders", "folds"))
        return cls(_member_from_json(stored), linear_recipe_of(stored["recipe"]), encoders, folds)


@dataclass(frozen=True)
class OutsideMember:
    """It has no weights. Its one answer is counted for each of the `folds`."""

    member: Member
    recipe: OutsideRecipe
    folds: tuple[int, ...]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "OutsideMember":
        recipe = OutsideRecipe(str(stored["recipe"]["name"]))
        return cls(_member_from_json(stored), recipe, tuple(map(int, stored["folds"])))


AnyMember = SavedMember | LinearMember | NgramMember


@dataclass(frozen=True)
class Manifest:
    task: str
    targets: Targets
    cleaning: tuple[str, ...]
    text_columns: tuple[str, ...]
    # Those with a network of their own on one encoder.
    members: tuple[SavedMember, ...]
    ngram_members: tuple[NgramMember, ...] = ()
    table: TrainingTable = TrainingTable()
    linear_members: tuple[LinearMember, ...] = ()
    outside_members: tuple[OutsideMember, ...] = ()
    soft: bool = False
    calibration: Calibration | None = None
    operating_points: tuple[OperatingPoint, ...] = ()

    @property
    def calibrated(self) -> bool:
        return self.calibration is not None

    @property
    def voters(self) -> tuple[AnyMember, ...]:
        """Those that the folder holds."""
        return (*self.members, *self.linear_members, *self.ngram_members)

    @property
    def outside(self) -> list[str]:
        return [saved.recipe.name for saved in self.outside_members]

    def refuse_outside(self, done: str) -> None:
        if self.outside:
            raise UserError(
                f"This ensemble needs the outside predictions of {', '.join(self.outside)}, so it cannot be "
                f"{done}. Run `ensemble` again without --outside."
            )

    @property
    def reads_ngrams(self) -> bool:
        return bool(self.ngram_members) or any(saved.recipe.tfidf for saved in self.linear_members)

    @property
    def readers(self) -> dict[int, list[Recipe | Features]]:
        """What reads each encoder."""
        found: dict[int, list[Recipe | Features]] = {}
        for saved in self.members:
            found.setdefault(saved.encoder, []).append(saved.recipe)
        for encoder, features in (pair for each in self.linear_members for pair in each.features):
            found.setdefault(encoder, []).append(features)
        return found

    @property
    def models(self) -> list[tuple[int, int]]:
        """Each one's member and fold."""
        return [(saved.member.trial, fold) for saved in self.voters for fold in saved.folds]

    @property
    def code(self) -> list[str]:
        """The plug-ins that predicting runs. A loss or a metric is not one."""
        names = (name for saved in self.members for name in (saved.recipe.pooling, saved.recipe.head))
        return list(dict.fromkeys(filter(plugins.is_plugin, names)))

    def allow_code(self, folder: Path, trusted: bool) -> None:
        """Comes before any member is built."""
        if self.code and trusted is not True:
            names = ", ".join(map(plugins.unpinned, self.code))
            raise UserError(
                f"The model in {folder} runs code of its own: {names}. "
                f"If you trust it (a file's copy is under {code_folder(folder).name}/), give --trust-code, "
                "or trust_code=True in Python. Under MLflow, set ORCHESTRATOR_TRUST_CODE=1."
            )
        if self.code:
            plugins.allow(code_folder(folder))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "task": self.task,
            "targets": self.targets.to_json(),
            "cleaning": self.cleaning,
            "text_columns": self.text_columns,
            "members": [member.to_json() for member in self.members],
            "linear_members": [member.to_json() for member in self.linear_members],
            "ngram_members": [_member_to_json(member) for member in self.ngram_members],
            "outside_members": [_member_to_json(member) for member in self.outside_members],
            "training_table": asdict(self.table),
            "vote": "soft" if self.soft else "hard",
            "calibration": self.calibration and self.calibration.to_json(),
            "operating_points": [point.to_json() for point in self.operating_points],
        }

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.to_json())

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Also checks that the other files are all there, and whole."""
        path = folder / MANIFEST
        if not path.is_file():
            raise UserError(
                f"{folder} is not a saved ensemble or an export: it has no {MANIFEST} or export.json. "
                "Give the folder that `ensemble`, `distill` or `export` printed, or run that again."
            )
        stored = read_json(path, REPLACE_MODEL)
        with reading(path, REPLACE_MODEL):
            check_format(path, stored["format"], FORMAT)
            if stored["format"] < OLDEST_FORMAT:
                raise UserError(f"{path} has format 1, which no release wrote. Run `ensemble` again.")
            manifest = cls(
                stored["task"],
                Targets.from_json(stored["targets"]),
                tuple(stored["cleaning"]),
                tuple(stored["text_columns"]),
                tuple(map(SavedMember.from_json, stored["members"])),
                tuple(map(NgramMember.from_json, stored["ngram_members"])),
                TrainingTable.from_json(stored["training_table"] if stored["format"] > 2 else {}),
                tuple(map(LinearMember.from_json, stored["linear_members"] if stored["format"] > 4 else ())),
                tuple(
                    map(OutsideMember.from_json, stored["outside_members"] if stored["format"] > 5 else ())
                ),
                stored.get("vote") == "soft",
                Calibration.from_json(stored["calibration"]) if stored.get("calibration") else None,
                tuple(map(OperatingPoint.from_json, stored.get("operating_points", ()))),
            )
        if damaged := manifest.damaged_files(folder):
            raise UserError(f"{damage_of(damaged)} {REPLACE_MODEL}")
        return manifest

    def damaged_files(self, folder: Path) -> list[Path]:
        files = [weights_file(folder, *model) for model in self.models]
        files += [vocabulary_file(folder)] * self.reads_ngrams
        damaged = [file for file in files if not is_whole(file)]
        damaged += plugins.damaged_copies(self.code, code_folder(folder))
        for encoder, readers in sorted(self.readers.items()):
            damaged += damaged_encoder_files(encoder_folder(folder, encoder), readers)
        return damaged


@dataclass(frozen=True)
class EncoderPass:
    """All that reads the same tokens through one encoder, and so shares a pass of its trunk."""

    number: int
    encoder: Encoder
    window: Window
    members: list[SavedMember]
    features: list[Features]

    @property
    def pooled_depths(self) -> list[int]:
        return sorted({depth for each in self.features for depth in each.depths})

    @property
    def depths(self) -> list[int]:
        return sorted({*self.pooled_depths, *(self.encoder.depth_of(s.recipe) for s in self.members)} - {0})


def encoder_passes(folder: Path, manifest: Manifest) -> list[EncoderPass]:
    passes: dict[tuple[int, Window], EncoderPass] = {}

    def pass_of(number: int, reader: Recipe | Features) -> EncoderPass:
        encoder = Encoder.read(encoder_folder(folder, number))
        window = encoder.window(reader, is_paired(manifest.cleaning))
        return passes.setdefault((number, window), EncoderPass(number, encoder, window, [], []))

    for saved in manifest.members:
        pass_of(saved.encoder, saved.recipe).members.append(saved)
    for number, features in dict.fromkeys(pair for each in manifest.linear_members for pair in each.features):
        pass_of(number, features).features.append(features)
    return list(passes.values())


def encoder_folder(folder: Path, encoder: int) -> Path:
    return folder / "encoders" / str(encoder)


def code_folder(folder: Path) -> Path:
    return folder / "code"


def vocabulary_file(folder: Path) -> Path:
    return folder / "tfidf.safetensors"


def weights_file(folder: Path, trial: int, fold: int) -> Path:
    """The TF-IDF members that `ensemble` fits, which are no trials, have numbers below zero."""
    name = f"trial-{trial}" if trial >= 0 else f"tfidf-{-trial}"
    return folder / "members" / f"{name}-fold-{fold}.safetensors"


def _member_to_json(saved: AnyMember | OutsideMember) -> dict[str, Any]:
    return {
        "trial": saved.member.trial,
        "recipe": saved.recipe.settings(),
        "folds": saved.folds,
        "columns": saved.member.columns,
        "votes": saved.member.votes,
        "thresholds": saved.member.thresholds.tolist(),
    }


def _member_from_json(stored: dict[str, Any]) -> Member:
    thresholds = np.array(stored["thresholds"], dtype=np.float32)
    votes = tuple(map(int, stored.get("votes", ())))
    return Member(int(stored["trial"]), thresholds, tuple(stored["columns"]), votes)
