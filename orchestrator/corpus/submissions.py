"""Writing a shared task's official zip files."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.io.reading import fixed_table
from orchestrator.corpus.io.sniffing import PCL_COLUMNS, pcl_disclaimer_length
from orchestrator.corpus.labels.matrix import excluded
from orchestrator.corpus.labels.targets import build_targets
from orchestrator.corpus.load import load_task
from orchestrator.corpus.readers import olid, pcl
from orchestrator.corpus.readers.splits import missing_files, require_files
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError
from orchestrator.storage.files import atomic
from orchestrator.targets import Matrix

# (task name, texts) to hard labels in that task's matrix layout, whatever a parent's label.
Predict = Callable[[str, Sequence[str]], Matrix]

# (task, target, texts) to a row of cells for each text: its label, or a 0 or 1 for each label.
LabelCells = Callable[[str, str, Sequence[str]], list[list[str]]]
# The name of a zip, to the names of its files, to their lines.
Archives = dict[str, dict[str, list[str]]]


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


def _pcl_archives(task: Task, data: Path, label: LabelCells) -> Archives:
    """A sub-task that `task` does not score is answered by the built-in task that does."""
    (path,) = require_files(data, ["task4_test.tsv"], pcl.CORPUS, pcl.SOURCE)
    lines = read_lines(path)
    texts = fixed_table(path, lines, PCL_COLUMNS[:-1], pcl_disclaimer_length(lines)).column("text")
    files = {}
    for name, target, built_in in (("task1.txt", "pcl", "pcl_sub1"), ("task2.txt", "categories", "pcl_sub2")):
        rows = label(str(task.path) if _scores(task, target) else built_in, target, texts)
        files[name] = [",".join(cells) for cells in rows]
    return {"pcl_submission.zip": files}


def _offenseval_archives(task: Task, data: Path, label: LabelCells) -> Archives:
    archives = {}
    for year in olid.TEST_FILES:
        for level, target in olid.LEVELS.items():
            if _scores(task, target) and (table := olid.read_test_file(data, year, level)):
                rows = label(str(task.path), target, table.column("tweet"))
                lines = [f"{row_id},{cell}" for row_id, (cell,) in zip(table.column("id"), rows, strict=True)]
                stem = f"offenseval{year}_{level}"
                archives[f"{stem}.zip"] = {f"{stem}.csv": lines}
    if not archives:
        names = [olid.TEST_FILES["2019"].format(level=level) for level in olid.LEVELS]
        raise UserError(missing_files(data, names, olid.CORPUS, olid.SOURCE))
    return archives


SUBMISSIONS: dict[str, Callable[[Task, Path, LabelCells], Archives]] = {
    "pcl": _pcl_archives,
    "olid": _offenseval_archives,
}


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


def _scores(task: Task, target: str) -> bool:
    return target in task.spec.targets and not task.spec.targets[target].auxiliary
