"""Finding the teacher's sweep, and reading the unlabelled texts."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from orchestrator.corpus.copies import has_copy_in
from orchestrator.corpus.texts import TextFile
from orchestrator.corpus.wording import counted
from orchestrator.errors import UserError
from orchestrator.serving.manifest import Manifest
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep

MOST_UNLABELLED = 2_000_000
# Rows times labels: several copies of the probabilities are held at once.
MOST_ANSWERS = 100_000_000


def teachers_sweep(workspace: Workspace, folder: Path) -> Sweep:
    """The one that a saved ensemble was chosen from, which need not be its task's latest."""
    if behind := workspace.sweep_behind(folder):
        return Sweep(behind)
    task = Manifest.read(folder).task
    raise UserError(
        f"The sweep behind the ensemble of {task!r} cannot be found. "
        f"Run `python -m orchestrator.ensemble {task}` again."
    )


def unlabelled_texts(files: Sequence[TextFile], sweep: Sweep) -> tuple[list[str], list[str]]:
    """With notes on what is left out."""
    most = min(MOST_UNLABELLED, MOST_ANSWERS // sweep.targets.width)
    if (count := sum(file.count for file in files)) > most:
        raise UserError(
            f"--unlabelled has {count:,} rows, and this task's limit is {most:,}. Give a sample of them."
        )
    texts = [row.text for file in files for batch in file.batches() for row in batch if row.text is not None]
    heldout = [text for rows in sweep.heldout().values() for text in rows.texts]
    kept = list(compress(texts, ~has_copy_in(texts, heldout, sweep.cleaning))) if texts else []
    note = (
        f"Left out {counted(len(texts) - len(kept), 'unlabelled text')} with a copy in a held-out split: "
        "learning the ensemble's answers there would flatter the student's score."
    )
    return kept, [note] * (len(kept) < len(texts))
