"""One sweep's folder: its copy of the rows, its trials and their folds."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from orchestrator import plugins
from orchestrator.rows import Corpus, Rows, joined
from orchestrator.storage.files import (
    DamagedError,
    atomic,
    damage_of,
    digest,
    is_damaged_database,
    is_disk_full,
    is_whole,
    link_or_copy,
    read_json,
    reading,
    remove,
    write_json,
)
from orchestrator.storage.leases import is_held
from orchestrator.storage.records import Design, FoldReport, Sample, Trial
from orchestrator.targets import Indices, Mask, Matrix, Targets

WEIGHTS = "model.safetensors"
# What a fold keeps for good. Its weights may be dropped.
RESULTS = ("probabilities.npy", "fold.json")
# All that a fold is trained from.
INPUTS = ("sweep.json", "folds.npy", "train.npz", "weak.npz", "spare.npz", "copies.npy", "spare-folds.npy")
CODE, TRIALS_VOCABULARY = "code", "tfidf/trials/tfidf.safetensors"
SWEEP_AGAIN = "Run the task's `sweep` command again, which mends it; with --trials 1 it starts no new trial."
# Without sweep.json, only the same budget takes the same sample of the rows.
SAME_SWEEP_AGAIN = "Run that sweep's own `sweep` command again, with the same flags, or delete its folder."


def data_hash(corpus: Corpus) -> str:
    """Covers all that training reads, and so not the held-out splits."""
    parts: list[object] = [corpus.targets.to_json(), corpus.cleaning]
    for rows in filter(None, (corpus.train, corpus.extra)):
        # NaN has many bit patterns.
        matrices = (matrix for matrix in (rows.labels, rows.soft_labels) if matrix is not None)
        parts += [rows.texts, *(np.nan_to_num(matrix, nan=-1).tobytes() for matrix in matrices)]
    if corpus.originals is not None:
        parts.append(corpus.originals.tobytes())
    return digest(*parts)


class Sweep:
    """Only the driver's node writes here: the driver its trials, and a worker or the file store a fold."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        plugins.allow(self.code_folder)
        with reading(folder / "sweep.json", SAME_SWEEP_AGAIN):
            stored = read_json(folder / "sweep.json", SAME_SWEEP_AGAIN)
            # That of the workspace when it was begun, which says how its rows were read.
            self.format: int = stored.get("format", 1)
            self.task: str = stored["task"]
            self.design = Design(**stored["design"])
            self.targets = Targets.from_json(stored["targets"])
            self.cleaning: tuple[str, ...] = tuple(stored["cleaning"])
            # About how much of the task's training rows `train` is.
            self.share: float = stored["share"]
            # Format 1 does not list them, so there a deleted one looks like one that never was.
            self._row_files: list[str] = stored.get("row_files", [])
            self.sampled: bool = stored.get("sampled", self.share < 1)
            # As the task's fold column has them, or else from 0.
            self.fold_names: list[str] = stored.get("fold_names") or list(map(str, range(self.design.folds)))

    @classmethod
    def create(
        cls, folder: Path, corpus: Corpus, design: Design, folds: Indices, sample: Sample | None
    ) -> "Sweep":
        """Opens it if it is there. Ids and held-out splits may change without changing a sweep."""
        rows = {"train.npz": corpus.train.take(sample.rows) if sample else corpus.train}
        if sample and (spare := corpus.train.labelled & ~sample.rows).any():
            rows["spare.npz"] = corpus.train.take(spare)
        if corpus.extra:
            rows["weak.npz"] = corpus.extra
        arrays = {"folds.npy": folds}
        of_row = _folds_of_all(corpus, folds, sample)
        if corpus.originals is not None:
            copies, originals = corpus.originals
            arrays["copies.npy"] = np.unique(np.stack([copies, of_row[originals]]), axis=1)
        if "spare.npz" in rows and corpus.train.folds:
            arrays["spare-folds.npy"] = of_row[spare]
        described = {
            "format": 1 if corpus.as_format_1 else 3,
            "task": corpus.name,
            "design": asdict(design),
            "cleaning": corpus.cleaning,
            "targets": corpus.targets.to_json(),
            "share": sample.share if sample else 1,
            "sampled": sample is not None,
            "fold_names": rows["train.npz"].fold_names,
            "row_files": [*rows, *arrays],
        }
        with nullcontext(folder) if folder.exists() else atomic(folder) as destination:
            if not is_whole(destination / "sweep.json"):
                write_json(destination / "sweep.json", described)
            for name, array in arrays.items():
                if not is_whole(destination / name):
                    with atomic(destination / name) as temporary:
                        np.save(temporary, array)
            for name, given in rows.items():
                _refresh_rows(destination / name, given)
        sweep = cls(folder)
        sweep.store_heldout(corpus.heldout)
        plugins.store((target.metric for target in corpus.targets), sweep.code_folder)
        return sweep

    @property
    def name(self) -> str:
        """As users are told it, and give it to --sweep."""
        return self.folder.name[:6]

    @property
    def code_folder(self) -> Path:
        """Copies of the plug-ins that the task and its spaces have named."""
        return self.folder / CODE

    @property
    def study_file(self) -> Path:
        return self.folder / "optuna.db"

    @cached_property
    def train(self) -> Rows:
        return _read_rows(self.folder / "train.npz")

    @cached_property
    def folds(self) -> Indices:
        """Each training row's fold."""
        return _read_array(self.folder / "folds.npy")

    @cached_property
    def spare(self) -> Rows | None:
        """The labelled training rows outside the sample, if one was taken."""
        return self._optional_rows("spare.npz")

    @cached_property
    def spare_order(self) -> Indices:
        """The order in which models take them up, so that one with more has all of another's."""
        return np.random.default_rng(0).permutation(len(self.spare or ()))

    def spare_of(self, fold: int, count: int) -> Indices:
        """Of the first `count` places of `spare_order`, those whose rows a column puts in this fold."""
        if "spare-folds.npy" not in self._row_files:
            return np.empty(0, np.int64)
        return np.flatnonzero(_read_array(self.folder / "spare-folds.npy")[self.spare_order[:count]] == fold)

    @property
    def validated(self) -> Mask:
        """The training rows that get out-of-fold predictions."""
        return self.folds < self.design.validated_folds

    @cached_property
    def learnable(self) -> Rows:
        """The training rows, then the extra ones."""
        return self.train if self.extra is None else joined(self.train, self.extra)

    @cached_property
    def extra(self) -> Rows | None:
        return self._optional_rows("weak.npz")

    @cached_property
    def copies(self) -> Indices | None:
        """Pairs, as [2, count]: an extra row, and a fold whose rows it gives away. Release 1 kept none."""
        return _read_array(self.folder / "copies.npy") if "copies.npy" in self._row_files else None

    def copies_of(self, fold: int) -> Indices:
        """The extra rows that this fold's model must not learn from."""
        return np.empty(0, np.int64) if self.copies is None else self.copies[0, self.copies[1] == fold]

    def learnable_with(self, more_rows: int | None) -> Rows:
        """And after them, up to so many spare rows."""
        if not (more_rows and self.spare):
            return self.learnable
        return joined(self.learnable, self.spare.take(self.spare_order[:more_rows]))

    def validation_rows(self, fold: int) -> Indices:
        return np.flatnonzero(self.folds == fold)

    def training_rows(self, fold: int, more_rows: int | None = None) -> Indices:
        """Of `learnable_with`."""
        copies, spare = self.copies_of(fold), self.spare_of(fold, more_rows or 0)
        unseen = np.concatenate(
            [self.validation_rows(fold), len(self.train) + copies, len(self.learnable) + spare]
        )
        return np.delete(np.arange(self.count_with(more_rows)), unseen)

    def count_with(self, more_rows: int | None) -> int:
        return len(self.learnable) + (len(self.spare_order[:more_rows]) if more_rows else 0)

    def store_heldout(self, splits: dict[str, Rows]) -> None:
        for name, rows in splits.items():
            _write_rows(self._heldout_file(name), rows)
        write_json(self.folder / "heldout.json", list(splits))

    def heldout(self) -> dict[str, Rows]:
        names = read_json(self.folder / "heldout.json", SWEEP_AGAIN)
        return {name: _read_rows(self._heldout_file(name)) for name in names}

    def trials(self) -> list[Trial]:
        """One whose record is damaged is left out, and one with a damaged fold waits to go on from there."""
        records = (self._record(number) for number in self._numbers())
        return [self._with_whole_folds(trial) for trial in records if trial]

    @property
    def next_number(self) -> int:
        """Optuna and MLflow may still know the number of a trial whose record is lost."""
        return max(self._numbers(), default=-1) + 1

    def damaged_files(self) -> list[Path]:
        """The records and folds that `trials` makes up for."""
        files = []
        for number in self._numbers():
            if trial := self._record(number):
                files += self._damaged_results(number, range(trial.folds_done))
            elif any(self._trial_folder(number).glob("[!.]*")):
                files.append(self._trial_folder(number) / "trial.json")
        return files

    def repair(self) -> list[str]:
        """Deletes what is damaged, for the sweep to make again, and says so. No worker may be running."""
        notes = damage_notes([self])
        for number in self._numbers():
            if trial := self._record(number):
                if (whole := self._with_whole_folds(trial)) != trial:
                    self.save_trial(whole)
                for fold in range(self.design.validated_folds):
                    if self.fold_folder(number, fold).exists() and self._damaged_results(number, [fold]):
                        remove(self.fold_folder(number, fold))
            else:
                # The folder stays, to keep its number taken.
                for path in self._trial_folder(number).iterdir():
                    remove(path)
        if self.study_file.exists() and is_damaged_database(self.study_file):
            notes.append(f"{damage_of([self.study_file])} It is rebuilt from the trials.")
            for path in self.folder.glob(f"{self.study_file.name}*"):
                remove(path)
        return notes

    def trials_at_rest(self) -> list[Trial]:
        """For a sweep that no process runs. A kill leaves some trials stored as running."""
        return [replace(each, state="waiting") if each.state == "running" else each for each in self.trials()]

    def save_trial(self, trial: Trial) -> None:
        write_json(self._trial_folder(trial.number) / "trial.json", trial.to_json())

    def fold_folder(self, trial: int, fold: int) -> Path:
        return self._trial_folder(trial) / f"fold-{fold}"

    def checkpoint_file(self, trial: int, fold: int) -> Path:
        return checkpoint_beside(self.fold_folder(trial, fold), fold)

    def save_fold(
        self, trial: int, fold: int, report: FoldReport, probabilities: Matrix, write: Callable[[Path], None]
    ) -> None:
        """`write` puts the weights in the file that it is given."""
        with self.storing_fold(trial, fold) as temporary:
            write_json(temporary / "fold.json", asdict(report))
            np.save(temporary / "probabilities.npy", probabilities)
            write(temporary / WEIGHTS)

    @contextmanager
    def storing_fold(self, trial: int, fold: int) -> Iterator[Path]:
        with atomic(self.fold_folder(trial, fold)) as temporary:
            yield temporary
        # A fold may end after its trial has.
        if self._state(trial) in ("pruned", "fail"):
            self.drop_weights(trial)

    def fold_report(self, trial: int, fold: int) -> FoldReport:
        return FoldReport(**read_json(self.fold_folder(trial, fold) / "fold.json", SWEEP_AGAIN))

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
        return _read_array(self.fold_folder(trial, fold) / "probabilities.npy")

    def column_scores(self, trial: int) -> list[float] | None:
        path = self._trial_folder(trial) / "column-scores.json"
        return read_json(path) if is_whole(path) else None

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

    def answers_file(self, key: str) -> Path:
        """Some saved models' probabilities for a held-out split."""
        return self.folder / "answers" / f"{key}.npy"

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
            inputs = [name for name in INPUTS if (self.folder / name).exists()]
            if not self._can_resume_retraining(inputs):
                remove(self.retraining_folder)
                with atomic(self.retraining_folder) as temporary:
                    for name in inputs:
                        link_or_copy(self.folder / name, temporary / name, private=name.endswith(".npz"))
            yield Sweep(self.retraining_folder)
            remove(self.retraining_folder)

    def drop_weights(self, trial: int) -> None:
        """Of a trial that has ended."""
        for path in self.kept_weights(trial):
            path.unlink(missing_ok=True)
        self.drop_checkpoints(trial)

    def drop_checkpoints(self, trial: int) -> None:
        for fold in range(self.design.validated_folds):
            self.checkpoint_file(trial, fold).unlink(missing_ok=True)

    def stale_checkpoints(self) -> list[Path]:
        """The checkpoints of folds that are done, or whose trials have ended."""
        paths = self.folder.glob("trials/*/progress-*.safetensors")
        found = {path: (int(path.parent.name), int(path.stem.removeprefix("progress-"))) for path in paths}
        return [
            path
            for path, (trial, fold) in found.items()
            if self.fold_folder(trial, fold).exists() or self._state(trial) in ("complete", "pruned", "fail")
        ]

    def drop_temporaries(self) -> None:
        """Half-written folds of a stopped call, and its stale checkpoints. Only safe while no worker runs."""
        for path in (*self.folder.glob("trials/*/.draft-*"), *self.stale_checkpoints()):
            remove(path)

    def _can_resume_retraining(self, inputs: list[str]) -> bool:
        folds = self.retraining_folder.glob("trials/*/fold-*")
        files = [self.retraining_folder / name for name in inputs]
        return all(map(is_whole, [*files, *(fold / name for fold in folds for name in (*RESULTS, WEIGHTS))]))

    def _state(self, trial: int) -> str | None:
        record = self._record(trial)
        return record.state if record else None

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("trials/*/") if path.name.isdecimal())

    def _record(self, trial: int) -> Trial | None:
        path = self._trial_folder(trial) / "trial.json"
        with suppress(DamagedError), reading(path, SWEEP_AGAIN):
            return Trial.from_json(read_json(path))
        return None

    def _damaged_results(self, trial: int, folds: Iterable[int]) -> list[Path]:
        files = (self.fold_folder(trial, fold) / name for fold in folds for name in RESULTS)
        return [file for file in files if not is_whole(file)]

    def _with_whole_folds(self, trial: Trial) -> Trial:
        for fold in range(trial.folds_done):
            if self._damaged_results(trial.number, [fold]):
                return trial.back_to(fold)
        return trial

    def _optional_rows(self, name: str) -> Rows | None:
        path = self.folder / name
        return _read_rows(path) if name in self._row_files or path.exists() else None

    def _trial_folder(self, trial: int) -> Path:
        return self.folder / "trials" / f"{trial:04d}"

    def _heldout_file(self, name: str) -> Path:
        return self.folder / f"heldout-{digest(name)}.npz"


def checkpoint_beside(fold_folder: Path, fold: int) -> Path:
    """An unfinished fold's state after its last whole epoch, under release 1's name for it."""
    return fold_folder.with_name(f"progress-{fold}.safetensors")


def replace_checkpoint(checkpoint: Path, save_fold: Callable[[], None]) -> None:
    try:
        save_fold()
    except OSError as error:
        if not is_disk_full(error) or not checkpoint.exists():
            raise
        # The checkpoint takes three times the room that the fold needs.
        checkpoint.unlink()
        save_fold()
    with suppress(OSError):
        checkpoint.unlink()


def damage_notes(sweeps: Iterable[Sweep]) -> list[str]:
    files = [file for sweep in sweeps for file in sweep.damaged_files()]
    records = [file for file in files if file.name == "trial.json"]
    folds = [file for file in files if file.name != "trial.json"]
    outcomes = (
        (records, "A trial without its record is left out."),
        (folds, "A trial with such a fold cannot vote until `sweep` has trained it again."),
    )
    return [f"{damage_of(some)} {outcome}" for some, outcome in outcomes if some]


def _folds_of_all(corpus: Corpus, folds: Indices, sample: Sample | None) -> Indices:
    """A row outside the sample is in none, -1, unless a column gives it one."""
    if sample is None:
        return folds
    if (cells := corpus.train.folds) is not None:
        named = dict(zip(compress(cells, sample.rows), folds.tolist(), strict=True))
        return np.array([named.get(cell, -1) for cell in cells])
    of_row = np.full(len(corpus.train), -1)
    of_row[sample.rows] = folds
    return of_row


def _write_rows(path: Path, rows: Rows) -> None:
    # As JSON, since an array of strings pads every row to the longest.
    strings = np.frombuffer(json.dumps([rows.ids, rows.texts]).encode(), dtype=np.uint8)
    arrays: dict[str, Any] = {"strings": strings, "labels": rows.labels}
    if rows.soft_labels is not None:
        arrays["soft_labels"] = rows.soft_labels
    with atomic(path, private=True) as temporary:
        np.savez(temporary, **arrays)


def _refresh_rows(path: Path, rows: Rows) -> None:
    """Writes them unless they are stored, whole and under these ids."""
    with suppress(DamagedError):
        stored = _read_rows(path)
        # The stored predictions are of the stored texts, so those are never replaced.
        if stored.ids == rows.ids or stored.texts != rows.texts:
            return
    _write_rows(path, rows)


def _read_rows(path: Path) -> Rows:
    with reading(path, SWEEP_AGAIN), path.open("rb") as file, np.load(file) as stored:
        ids, texts = json.loads(stored["strings"].tobytes())
        return Rows(tuple(ids), tuple(texts), stored["labels"], stored.get("soft_labels"))


def _read_array(path: Path) -> NDArray[Any]:
    with reading(path, SWEEP_AGAIN):
        return np.asarray(np.load(path))
