"""An export beside the ensemble that it was made from, on a sample of texts: agreement, speed and size."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path

import numpy as np

from orchestrator.corpus.io.texts import TextFile
from orchestrator.errors import UserError
from orchestrator.exporting.ensemble import ExportedEnsemble
from orchestrator.serving.ensemble import Ensemble, one_core_speed
from orchestrator.serving.labeller import Labeller
from orchestrator.serving.speed import measure_speed
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix, Targets
from orchestrator.training.devices import one_core
from orchestrator.voting.votes import Vote, gate

ROWS_OF_A_SWEEP = 500
ROWS_OF_A_FILE = 10_000


@dataclass(frozen=True)
class Pair:
    original: float
    export: float


@dataclass(frozen=True)
class ExportComparison:
    rows: int
    # By target, the share of rows on which every label is the same.
    agreement: dict[str, float]
    rows_per_second: Pair
    bytes: Pair
    # On one core.
    latency_ms: Pair
    latency_p95_ms: Pair


def compare(
    ensemble: Path,
    export: Path,
    texts: Sequence[str],
    advance: Callable[[int], None],
    trust_code: bool = False,
) -> ExportComparison:
    """`advance` counts each text twice, once for each model."""
    exported = ExportedEnsemble(export)
    targets = exported.manifest.targets
    new, new_speed = timed_vote(exported, texts, advance)
    # So that the two are not in memory together.
    del exported
    with one_core():
        ours = measure_speed(ExportedEnsemble(export, threads=1), texts)
    original = Ensemble(ensemble, trust_code)
    old, old_speed = timed_vote(original, texts, advance)
    theirs = one_core_speed(original, texts)
    return ExportComparison(
        len(texts),
        agreement(targets, gate(targets, old.decisions), gate(targets, new.decisions)),
        Pair(old_speed, new_speed),
        Pair(_size(ensemble), _size(export)),
        Pair(theirs.latency_ms, ours.latency_ms),
        Pair(theirs.latency_p95_ms, ours.latency_p95_ms),
    )


@dataclass(frozen=True)
class ComparedTexts:
    texts: list[str]
    source: str


def sample_of_sweep(sweep: Sweep) -> ComparedTexts:
    """Held-out texts if it has any: on training texts the voters are surer, and agree more easily."""
    if heldout := [text for rows in sweep.heldout().values() for text in rows.texts]:
        return ComparedTexts(_drawn(heldout, ROWS_OF_A_SWEEP), "the held-out rows")
    return ComparedTexts(_drawn(sweep.train.texts, ROWS_OF_A_SWEEP), "the training rows")


def sample_of_file(file: TextFile) -> ComparedTexts:
    texts = (row.text for batch in file.batches() for row in batch if row.text is not None)
    if not (drawn := _drawn(texts, ROWS_OF_A_FILE)):
        raise UserError(f"{file.path} has no line that can be read. Give --rows another file.")
    return ComparedTexts(drawn, str(file.path))


def agreement(targets: Targets, one: Matrix, other: Matrix) -> dict[str, float]:
    same = (one == other) | (np.isnan(one) & np.isnan(other))
    return {each.name: float(same[:, targets.columns(each)].all(axis=1).mean()) for each in targets.scored}


def timed_vote(
    ensemble: Labeller, texts: Sequence[str], advance: Callable[[int], None]
) -> tuple[Vote, float]:
    """With the rows that it labels a second."""
    # The first call pays for reading the weights from disk.
    ensemble.vote(texts[:1])
    started = time.perf_counter()
    vote = ensemble.vote(texts, advance)
    return vote, len(texts) / (time.perf_counter() - started)


def _drawn(texts: Iterable[str], most: int) -> list[str]:
    """The same ones each time, with no more than `most` in memory."""
    rng = random.Random(0)
    return nsmallest(most, texts, key=lambda _: rng.random())


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
