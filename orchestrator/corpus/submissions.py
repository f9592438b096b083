"""Writing a shared task's official zip files."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from orchestrator.corpus.labels.matrix import excluded
from orchestrator.corpus.labels.targets import build_targets
from orchestrator.corpus.load import load_task
from orchestrator.corpus.readers.registry import SUBMISSIONS
from orchestrator.errors import UserError
from orchestrator.storage.files import atomic
from orchestrator.targets import Matrix

# (task name, texts) to hard labels in that task's matrix layout, whatever a parent's label.
Predict = Callable[[str, Sequence[str]], Matrix]


def write_submissions(task: str, data: Path, output_folder: Path, predict: Predict) -> list[Path]:
    """Needs only the test files. Nothing is written until every one of them is labelled."""
    loaded = load_task(task)
    if loaded.spec.reader not in SUBMISSIONS:
        raise UserError(f"{loaded.name} has no official submission format. Use `predict` to label a file.")
    archives = SUBMISSIONS[loaded.spec.reader](loaded, data, partial(_label, predict))
    try:
        output_folder.mkdir(parents=True, exist_ok=True)
        for name, files in archives.items():
            with atomic(output_folder / name) as temporary, ZipFile(temporary, "w", ZIP_DEFLATED) as archive:
                for file, lines in files.items():
                    archive.writestr(file, "".join(f"{line}\n" for line in lines))
    except OSError as error:
        raise UserError(
            f"Cannot write to {output_folder}: {error.strerror}. Choose another folder."
        ) from None
    return [output_folder / name for name in archives]


def has_files_of(submission: Path, other: Path) -> bool:
    """Whether `other` is a zip of the same files, and so an earlier submission."""
    try:
        with ZipFile(submission) as new, ZipFile(other) as old:
            return set(old.namelist()) <= set(new.namelist())
    except BadZipFile:
        return False


def _label(predict: Predict, task: str, name: str, texts: Sequence[str]) -> list[list[str]]:
    loaded = load_task(task)
    targets = build_targets(loaded, None)
    target = targets[name]
    votes = predict(loaded.name, texts)
    block = votes[:, targets.columns(target)]
    if np.isnan(block).any():
        raise UserError(f"The ensemble of {loaded.name} leaves {name} unanswered. Sweep for it, and rebuild.")
    if target.kind == "multilabel":
        # A multi-label child is scored after its parent's vote, so it is submitted that way too.
        if target.parent and not targets[target.parent].auxiliary:
            block = block * ~excluded(targets, target, votes)[:, None]
        return [[str(int(flag)) for flag in row] for row in block]
    return [[target.labels[index]] for index in target.per_label(block).argmax(axis=1)]
