"""Finding a sweep of workspace format 1 again, so that it carries on with its own rows and folds."""

from pathlib import Path

from orchestrator.corpus.folds import assign_folds, hold_out
from orchestrator.corpus.load import read_corpus
from orchestrator.corpus.task import Task
from orchestrator.rows import Corpus
from orchestrator.storage.records import Design
from orchestrator.storage.sweeps import Sweep, data_hash
from orchestrator.storage.workspace import Workspace, sweep_key

NOTE = (
    "An earlier release began this sweep, and it keeps its rows and folds: texts are not normalised, and "
    "near-copies may be in different folds. For a sweep without those faults, give another --name."
)


def begun_corpus(
    workspace: Workspace, task: Task, data: Path, weak: str | None, folds: int, seed: int
) -> Corpus | None:
    """The task's rows as such a sweep has them, if there is one with these folds."""
    if task.spec.extra or task.spec.train_on or task.spec.fold_column:
        return None
    opened = workspace.sweeps_of(task.name)
    sweeps = [
        each for each in opened if (each.format, each.design.folds, each.design.seed) == (1, folds, seed)
    ]
    damaged = {each.name for each in workspace.sweep_folders(task.name)} - {
        each.folder.name for each in opened
    }
    if not (sweeps or damaged):
        return None
    corpus = hold_out(read_corpus(task, data, weak, as_format_1=True), task)
    rows = data_hash(corpus)
    if any(sweep.design.data_hash == rows and _has_folds_of(corpus, sweep) for sweep in sweeps):
        return corpus
    # Its sweep.json is lost, but a plain search is known by its folder's name.
    plain = Design(rows, seed, folds, folds, threshold=None, system=None)
    return corpus if damaged and sweep_key(plain, assign_folds(corpus, folds, seed)) in damaged else None


def _has_folds_of(corpus: Corpus, sweep: Sweep) -> bool:
    # Imported here because it needs torch, which a mistake in the task should not wait for.
    from orchestrator.search.sizing import sampled, take_sample

    folds, seed = sweep.design.folds, sweep.design.seed
    parts = corpus, sampled(corpus, take_sample(corpus, sweep.share, folds, seed))
    return any(
        sweep_key(sweep.design, assign_folds(part, folds, seed)) == sweep.folder.name for part in parts
    )
