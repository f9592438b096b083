"""One sweep's folder: its copy of the rows, its trials and their folds."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from orchestrator.files import atomic, digest, link_or_copy, read_json, remove, write_json
from orchestrator.rows import Corpus, Rows, joined
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.workspace.claims import is_held
from orchestrator.workspace.records import Design, FoldReport, Sample, Trial

WEIGHTS = "model.safetensors"
# All that a fold is trained from.
INPUTS = ("sweep.json", "folds.npy", "train.npz", "weak.npz")


def data_hash(corpus: Corpus) -> str:
    """Covers all that training reads, and so not the held-out splits."""
    parts: list[object] = [corpus.targets.to_json(), corpus.cleaning]
    for rows in filter(None, (corpus.train, corpus.weak)):
        # NaN has many bit patterns.
        matrices = (matrix for matrix in (rows.labels, rows.soft_labels) if matrix is not None)
        parts += [rows.texts, *(np.nan_to_num(matrix, nan=-1).tobytes() for matrix in matrices)]
    return digest(*parts)


class Sweep:
    """Only the driver writes trials; a worker writes the fold that it trained."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        stored = read_json(folder / "sweep.json")
        self.task: str = stored["task"]
        self.design = Design(**stored["design"])
        self.targets = Targets.from_json(stored["targets"])
        self.cleaning: tuple[str, ...] = tuple(stored["cleaning"])
        # About how much of the task's training rows `train` is.
        self.share: float = stored.get("share", 1)

    @classmethod
    def create(
        cls, folder: Path, corpus: Corpus, design: Design, folds: Indices, sample: Sample | None
    ) -> "Sweep":
        """Opens it if it is there. Held-out splits may come and go without changing a sweep."""
        if not folder.exists():
            with atomic(folder) as draft:
                described: dict[str, Any] = {
                    "task": corpus.name,
                    "design": asdict(design),
                    "cleaning": corpus.cleaning,
                }
                described |= {"targets": corpus.targets.to_json(), "share": sample.share if sample else 1}
                write_json(draft / "sweep.json", described)
                np.save(draft / "folds.npy", folds)
                _write_rows(draft / "train.npz", corpus.train.take(sample.rows) if sample else corpus.train)
                if sample and (spare := corpus.train.labelled & ~sample.rows).any():
                    _write_rows(draft / "spare.npz", corpus.train.take(spare))
                if corpus.weak:
                    _write_rows(draft / "weak.npz", corpus.weak)
        sweep = cls(folder)
        sweep.store_heldout(corpus.heldout)
        return sweep

    @property
    def study_file(self) -> Path:
        return self.folder / "optuna.db"

    @cached_property
    def train(self) -> Rows:
        return _read_rows(self.folder / "train.npz")

    @cached_property
    def folds(self) -> Indices:
        """Each training row's fold."""
        folds: Indices = np.load(self.folder / "folds.npy")
        return folds

    @cached_property
    def spare(self) -> Rows | None:
        """The labelled training rows outside the sample, if one was taken. No encoder reads them."""
        path = self.folder / "spare.npz"
        return _read_rows(path) if path.exists() else None

    @property
    def validated(self) -> Mask:
        """The training rows that get out-of-fold predictions."""
        return self.folds < self.design.validated_folds

    @cached_property
    def learnable(self) -> Rows:
        """The training rows, then the weak ones."""
        if not (self.folder / "weak.npz").exists():
            return self.train
        return joined(self.train, _read_rows(self.folder / "weak.npz"))

    def validation_rows(self, fold: int) -> Indices:
        return np.flatnonzero(self.folds == fold)

    def training_rows(self, fold: int) -> Indices:
        return np.delete(np.arange(len(self.learnable)), self.validation_rows(fold))

    def store_heldout(self, splits: dict[str, Rows]) -> None:
        for name, rows in splits.items():
            _write_rows(self._heldout_file(name), rows)
        write_json(self.folder / "heldout.json", list(splits))

    def heldout(self) -> dict[str, Rows]:
        return {
            name: _read_rows(self._heldout_file(name)) for name in read_json(self.folder / "heldout.json")
        }

    def trials(self) -> list[Trial]:
        trials = (Trial.from_json(read_json(path)) for path in self.folder.glob("trials/*/trial.json"))
        return sorted(trials, key=lambda trial: trial.number)

    def trials_at_rest(self) -> list[Trial]:
        """For a sweep that no process runs. A kill leaves some trials stored as running."""
        return [replace(each, state="waiting") if each.state == "running" else each for each in self.trials()]

    def save_trial(self, trial: Trial) -> None:
        write_json(self._trial_folder(trial.number) / "trial.json", trial.to_json())

    def fold_folder(self, trial: int, fold: int) -> Path:
        return self._trial_folder(trial) / f"fold-{fold}"

    def progress_file(self, trial: int, fold: int) -> Path:
        """An unfinished fold's state after its last whole epoch."""
        return self._trial_folder(trial) / f"progress-{fold}.safetensors"

    def save_fold(
        self, trial: int, fold: int, report: FoldReport, probabilities: Matrix, write: Callable[[Path], None]
    ) -> None:
        """`write` puts the weights in the file that it is given."""
        with atomic(self.fold_folder(trial, fold)) as draft:
            write_json(draft / "fold.json", asdict(report))
            np.save(draft / "probabilities.npy", probabilities)
            write(draft / WEIGHTS)
        # A fold may end after its trial has.
        if self._state(trial) in ("pruned", "fail"):
            self.drop_weights(trial)

    def fold_report(self, trial: int, fold: int) -> FoldReport:
        return FoldReport(**read_json(self.fold_folder(trial, fold) / "fold.json"))

    def weights_file(self, trial: int, fold: int) -> Path:
        return self.fold_folder(trial, fold) / WEIGHTS

    def kept_weights(self, trial: int) -> dict[Path, int]:
        """The trial's weights that have not been dropped, with their bytes."""
        sizes = {}
        for fold in range(self.design.validated_folds):
            with suppress(FileNotFoundError):
                sizes[self.weights_file(trial, fold)] = self.weights_file(trial, fold).stat().st_size
        return sizes

    def probabilities(self, trial: int, fold: int) -> Matrix:
        matrix: Matrix = np.load(self.fold_folder(trial, fold) / "probabilities.npy")
        return matrix

    def column_scores(self, trial: int) -> list[float] | None:
        path = self._trial_folder(trial) / "column-scores.json"
        return read_json(path) if path.exists() else None

    def save_column_scores(self, trial: int, scores: list[float]) -> None:
        write_json(self._trial_folder(trial) / "column-scores.json", scores)

    def out_of_fold(self, trial: int, folds: int) -> Matrix:
        """Probabilities for the training rows that lie in the first `folds` folds, in row order."""
        matrix = np.empty_like(self.train.labels)
        for fold in range(folds):
            matrix[self.folds == fold] = self.probabilities(trial, fold)
        return matrix[self.folds < folds]

    def tfidf_folder(self, key: str) -> Path:
        return self.folder / "tfidf" / key

    @property
    def retraining_folder(self) -> Path:
        return self.folder / "retraining"

    @contextmanager
    def retraining(self, on_wait: Callable[[], None]) -> Iterator["Sweep"]:
        """A stand-in with the same rows and no trials, for one process at a time.

        It is kept if the block fails, so an interrupted retraining carries on.
        """
        lock = self.folder / "retraining.lock"
        if is_held(lock):
            on_wait()
        with FileLock(lock):
            if not self.retraining_folder.exists():
                with atomic(self.retraining_folder) as draft:
                    for name in INPUTS:
                        if (self.folder / name).exists():
                            link_or_copy(self.folder / name, draft / name)
            yield Sweep(self.retraining_folder)
            remove(self.retraining_folder)

    def drop_weights(self, trial: int) -> None:
        """Of a trial that has ended."""
        for path in self.kept_weights(trial):
            path.unlink(missing_ok=True)
        self.drop_progress(trial)

    def drop_progress(self, trial: int) -> None:
        for fold in range(self.design.validated_folds):
            self.progress_file(trial, fold).unlink(missing_ok=True)

    def stale_progress(self) -> list[Path]:
        """The progress of folds that are done, or whose trials have ended."""
        paths = self.folder.glob("trials/*/progress-*.safetensors")
        found = {path: (int(path.parent.name), int(path.stem.removeprefix("progress-"))) for path in paths}
        return [
            path
            for path, (trial, fold) in found.items()
            if self.fold_folder(trial, fold).exists() or self._state(trial) in ("complete", "pruned", "fail")
        ]

    def drop_drafts(self) -> None:
        """Half-written folds of a stopped call, and its stale progress. Only safe while no worker runs."""
        for path in (*self.folder.glob("trials/*/.draft-*"), *self.stale_progress()):
            remove(path)

    def _state(self, trial: int) -> str | None:
        path = self._trial_folder(trial) / "trial.json"
        return read_json(path)["state"] if path.exists() else None

    def _trial_folder(self, trial: int) -> Path:
        return self.folder / "trials" / f"{trial:04d}"

    def _heldout_file(self, name: str) -> Path:
        return self.folder / f"heldout-{digest(name)}.npz"


def _write_rows(path: Path, rows: Rows) -> None:
    # As JSON, since an array of strings pads every row to the longest.
    strings = np.frombuffer(json.dumps([rows.ids, rows.texts]).encode(), dtype=np.uint8)
    arrays: dict[str, Any] = {"strings": strings, "labels": rows.labels}
    if rows.soft_labels is not None:
        arrays["soft_labels"] = rows.soft_labels
    with atomic(path) as draft:
        np.savez(draft, **arrays)


def _read_rows(path: Path) -> Rows:
    with np.load(path) as stored:
        ids, texts = json.loads(stored["strings"].tobytes())
        return Rows(tuple(ids), tuple(texts), stored["labels"], stored.get("soft_labels"))
