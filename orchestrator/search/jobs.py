"""The units of work that a worker takes, as plain data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.recipe import Recipe

# Work of one kind runs at about one speed.
Kind = Literal["trunk", "head", "layers"]


@dataclass(frozen=True)
class Job:
    # Written atomically: the job is done once it exists.
    output: Path
    kind: Kind
    # Seconds on a reference core.
    work: float
    encoder: Path
    tokens: Path
    # The outputs of other jobs that it reads.
    needs: tuple[Path, ...] = field(default=(), kw_only=True)
    # Whether an earlier attempt has left something to carry on from.
    begun: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class ChunkJob(Job):
    trunk: Path
    depth: int
    chunk: int


@dataclass(frozen=True)
class FoldJob(Job):
    sweep: Path
    trial: int
    recipe: Recipe
    fold: int
    # The cached output of the frozen layers. Without it a recipe that has such layers runs them itself.
    trunk: Path | None
    # Each batch is run in at least this many smaller steps, to take less memory.
    pieces: int = 1


@dataclass(frozen=True)
class TrialJobs:
    """The trunk's chunks must all be there before a fold starts."""

    chunks: tuple[ChunkJob, ...]
    folds: tuple[FoldJob, ...]

    def unfinished(self) -> list[Job]:
        return [job for job in (*self.chunks, *self.folds) if not job.output.exists()]
