"""The texts on which an export is compared with its original."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nsmallest

from orchestrator.corpus.texts import TextFile
from orchestrator.errors import UserError
from orchestrator.workspace.sweeps import Sweep

ROWS_OF_A_SWEEP = 500
ROWS_OF_A_FILE = 10_000


@dataclass(frozen=True)
class Sample:
    texts: list[str]
    source: str


def sample_of_sweep(sweep: Sweep) -> Sample:
    """Held-out texts if it has any: on training texts the voters are surer, and agree more easily."""
    if heldout := [text for rows in sweep.heldout().values() for text in rows.texts]:
        return Sample(_drawn(heldout, ROWS_OF_A_SWEEP), "the held-out rows")
    return Sample(_drawn(sweep.train.texts, ROWS_OF_A_SWEEP), "the training rows")


def sample_of_file(file: TextFile) -> Sample:
    texts = (row.text for batch in file.batches() for row in batch if row.text is not None)
    if not (drawn := _drawn(texts, ROWS_OF_A_FILE)):
        raise UserError(f"{file.path} has no line that can be read. Give --rows another file.")
    return Sample(drawn, str(file.path))


def _drawn(texts: Iterable[str], most: int) -> list[str]:
    """The same ones each time, with no more than `most` in memory."""
    rng = random.Random(0)
    return nsmallest(most, texts, key=lambda _: rng.random())
