"""The table that `oof` writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.corpus.io.formats import open_grid
from orchestrator.corpus.io.grid import PLAIN
from orchestrator.ensembling.choice import MemberChoice
from orchestrator.errors import UserError
from orchestrator.serving.columns import label_columns, share_columns
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix, unused

DIGITS = 6
CELLS_AT_ONCE = 2_000_000


def out_of_fold_frames(sweep: Sweep, trials: Sequence[Trial], choice: MemberChoice) -> Iterator[pd.DataFrame]:
    """Parts of one table. Nothing is gated: a child has its answer whatever its parent's."""
    targets, rows, folds = sweep.targets, sweep.train.take(sweep.validated), sweep.folds[sweep.validated]
    answers: dict[str, Matrix] = {"vote": choice.probabilities}
    answers |= {f"trial_{each.number}": sweep.out_of_fold(each.number, each.folds_done) for each in trials}
    size = max(1, CELLS_AT_ONCE // (len(answers) * targets.width))
    for some in (slice(start, start + size) for start in range(0, len(rows), size)):
        columns = {
            "id": pd.Series(rows.ids[some], dtype="str"),
            "fold": pd.Series(np.array(sweep.fold_names)[folds[some]], dtype="str"),
        }
        named = [*label_columns(targets, rows.labels[some]).items()]
        named += (
            (f"vote_{n}", c) for n, c in label_columns(targets, choice.decisions[choice.system][some]).items()
        )
        for voter, matrix in answers.items():
            own = share_columns(targets, matrix[some], "probability", DIGITS)
            named += ((f"{voter}_{name}", column) for name, column in own)
        for name, column in named:
            columns[unused(name, columns)] = column
        yield pd.DataFrame(columns)


def holds_out_of_fold(path: Path) -> bool:
    try:
        header = open_grid(path, ["id", "fold"], PLAIN).header
    except UserError:
        return False
    return (
        list(header[:2]) == ["id", "fold"]
        and header[-1].startswith("trial_")
        and "_probability" in header[-1]
    )
