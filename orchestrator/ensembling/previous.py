"""A new ensemble beside the task's previous one, on held-out rows that neither trained on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.corpus.cleaning import row_text
from orchestrator.corpus.io.headers import column_key
from orchestrator.ensembling.answers import all_answers, kept_answers
from orchestrator.ensembling.heldout import SplitResult, training_copies
from orchestrator.errors import DataWarning, UserError, counted
from orchestrator.rows import COLUMN_BREAK, Rows
from orchestrator.serving.ensemble import Ensemble, vote_of
from orchestrator.serving.manifest import Manifest
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.intervals import Difference
from orchestrator.voting.relabelling import compared, counterparts

# Given a title and a number of rows, it yields a function that is called with how many more are done.
Bar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class Rivalry:
    """Two models on the same rows."""

    rows: int
    # By target: the other model's score, and this one's less that.
    targets: dict[str, tuple[float, Difference]]

    def sentences(self, rival: str) -> Iterator[tuple[str, str]]:
        """Each with its outcome."""
        for name, (theirs, gap) in self.targets.items():
            verdict = "which could be chance" if gap.outcome == "unclear" else f"so it is {gap.outcome}"
            sentence = (
                f"{name}: {theirs + gap.value:.3f} against {theirs:.3f} for {rival}, on "
                f"{counted(self.rows, 'row')}. The difference is {gap.value:+z.3f} "
                f"(95% interval {gap.low:+z.3f} to {gap.high:+z.3f}), {verdict}."
            )
            yield gap.outcome, sentence

    def to_json(self) -> dict[str, Any]:
        return {
            name: {"score": gap.value, "low": gap.low, "high": gap.high, "p": gap.p_value}
            | {"other": theirs, "rows": self.rows}
            for name, (theirs, gap) in self.targets.items()
        }


@dataclass(frozen=True)
class Previous:
    path: Path
    # By split.
    heldout: dict[str, Rivalry] = field(default_factory=dict)
    # Why there is no comparison.
    note: str | None = None

    def sentences(self) -> Iterator[tuple[str, str]]:
        if self.note:
            yield "unclear", f"It is not compared with the previous ensemble: {self.note}"
        for split, rivalry in self.heldout.items():
            for outcome, sentence in rivalry.sentences("the previous ensemble"):
                yield outcome, f"On {split}, where neither trained, {sentence}"

    @property
    def warnings(self) -> list[DataWarning]:
        worse = [sentence for outcome, sentence in self.sentences() if outcome == "worse"]
        message = " ".join([*worse, f"The previous one is still in {self.path}."])
        return [DataWarning("worse_than_previous", message)] * bool(worse)

    def to_json(self) -> dict[str, Any]:
        difference = {split: each.to_json() for split, each in self.heldout.items()}
        return {"path": str(self.path), "difference": difference, "note": self.note}


def against_previous(
    workspace: Workspace,
    sweep: Sweep,
    new: Ensemble,
    splits: Mapping[str, Rows],
    results: Mapping[str, SplitResult],
    bar: Bar,
    registered: Path | None = None,
) -> Previous | None:
    """None for a task's first ensemble. The `registered` one, which the new one replaces, goes first."""
    if not (folder := _previous_folder(workspace, sweep, new, registered)):
        return None
    try:
        old, behind = _opened(workspace, folder, new.manifest, bool(splits))
        found = {
            split: _rivalry(sweep, old, behind, rows, results[split], bar) for split, rows in splits.items()
        }
    except UserError as error:
        return Previous(folder, note=f"{error} `evaluate --against` compares the two on new labels.")
    if not (found := {split: each for split, each in found.items() if each.targets}):
        return Previous(folder, note="one of them trained on every held-out row, or on a copy of it.")
    return Previous(folder, found)


def dropped_points(workspace: Workspace, new: Manifest, registered: Path | None) -> list[str]:
    """A note, if the ensemble that it takes over from has operating points that it lacks."""
    with suppress(UserError):
        for folder in [registered] if registered else workspace.ensembles_of(new.task)[:1]:
            ours, theirs = (
                {p.goal.name for p in each.operating_points} for each in (new, Manifest.read(folder))
            )
            if lost := ", ".join(sorted(theirs - ours)):
                return [
                    f"Warning: the ensemble before this one had the operating points {lost}. "
                    "To keep them, give their flags again."
                ]
    return []


def _previous_folder(workspace: Workspace, sweep: Sweep, new: Ensemble, first: Path | None) -> Path | None:
    """The latest that votes otherwise. Other cuts or other held-out rows make no other model."""

    def votes(manifest: Manifest) -> dict[str, Any]:
        return replace(manifest, calibration=None, operating_points=(), table=new.manifest.table).to_json()

    for folder in filter(None, [first, *workspace.ensembles_of(sweep.task)]):
        with suppress(UserError):
            theirs = Manifest.read(folder)
            if workspace.sweep_behind(folder) != sweep.folder or votes(theirs) != votes(new.manifest):
                return folder
    return None


def _opened(workspace: Workspace, folder: Path, new: Manifest, has_heldout: bool) -> tuple[Ensemble, Sweep]:
    manifest, behind = Manifest.read(folder), workspace.sweep_behind(folder)
    obstacles = {
        "no rows are held out.": not has_heldout,
        "the rows that it trained on are gone.": behind is None,
        "it needs outside predictions.": bool(manifest.outside),
        "it runs code of its own.": not set(manifest.code) <= set(new.code),
        "it reads other columns.": list(map(column_key, manifest.text_columns))
        != list(map(column_key, new.text_columns)),
        "it predicts other labels.": not counterparts(new.targets, manifest.targets),
    }
    for why in filter(obstacles.get, obstacles):
        raise UserError(why)
    assert behind
    return Ensemble(folder, trust_code=True), Sweep(behind)


def _rivalry(
    sweep: Sweep, old: Ensemble, behind: Sweep, rows: Rows, result: SplitResult, bar: Bar
) -> Rivalry:
    texts = list(rows.texts)
    if len(old.manifest.text_columns) > 1:
        texts = [row_text(text.split(COLUMN_BREAK), old.manifest.cleaning) for text in texts]
    seen = result.copies if behind.folder == sweep.folder else result.copies | training_copies(behind, texts)
    if not len(fresh := np.flatnonzero(~seen & rows.labelled)):
        return Rivalry(0, {})
    if answers := kept_answers(old, behind, texts):
        answers = {model: matrix[fresh] for model, matrix in answers.items()}
    else:
        with bar("Labelling with the previous ensemble", len(fresh)) as advance:
            answers = all_answers(old, [texts[row] for row in fresh], advance)
    theirs = old.manifest.targets, vote_of(old.manifest, answers).decisions
    return Rivalry(
        len(fresh),
        compared(sweep.targets, rows.labels[fresh], result.decisions[fresh], *theirs, sweep.design.seed),
    )
