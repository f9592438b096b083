"""The jobs that workers take, as plain data, and how long each will take."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrator.models.encoders import Encoder, Split
from orchestrator.recipe import Recipe

# Work of one kind runs at about one speed.
JobKind = Literal["trunk", "head", "layers"]

REFERENCE_FLOPS = 1e11
STEP_SECONDS = 2e-3
UPDATE_SECONDS_PER_WEIGHT = 3e-9
JOB_SECONDS = 0.3
# From the command's start to a worker's first job, on a slow machine.
STARTING_SECONDS = 60.0
# Of the time left: a trunk repays its pass only if there is time for trials on it.
LARGEST_TRUNK_SHARE = 0.5


@dataclass(frozen=True)
class Job:
    # Written atomically: the job is done once it exists.
    output: Path
    kind: JobKind
    # Seconds on a reference core.
    work: float
    encoder: Path
    tokens: Path
    # The outputs of other jobs that it reads.
    needs: tuple[Path, ...] = field(default=(), kw_only=True)
    # Whether an earlier attempt has left a checkpoint to resume from.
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
    # Each batch is run in at least this many micro-batches, to take less memory.
    micro_batches: int = 1


@dataclass(frozen=True)
class TrialJobs:
    """The trunk's chunks must all be there before a fold starts."""

    chunks: tuple[ChunkJob, ...]
    folds: tuple[FoldJob, ...]

    def unfinished(self) -> list[Job]:
        return [job for job in (*self.chunks, *self.folds) if not job.output.exists()]


def chunk_work(encoder: Encoder, layers: int, tokens: int) -> float:
    """Each weight costs one multiplication and one addition for each token."""
    return JOB_SECONDS + 2 * encoder.layer_weights * layers * tokens / REFERENCE_FLOPS


def fold_work(
    recipe: Recipe,
    encoder: Encoder,
    split: Split,
    towers: int,
    heads: int,
    training_rows: int,
    validation_rows: int,
    mean_tokens: float,
    live_layers: int = 0,
) -> float:
    """`live_layers` are frozen layers that are run for each batch, for want of a cache."""
    drawn = recipe.epochs * recipe.drawn_per_epoch(training_rows)
    layer_weights, head_weights = encoder.layer_weights * towers, encoder.width**2 * heads
    tokens = split.tuned_passes(mean_tokens)
    # A backward pass costs two forward ones.
    flops = 2 * (layer_weights * tokens + head_weights) * (3 * drawn + validation_rows)
    flops += 2 * encoder.layer_weights * live_layers * mean_tokens * (drawn + validation_rows)
    step = STEP_SECONDS + UPDATE_SECONDS_PER_WEIGHT * (layer_weights * split.tuned + head_weights)
    work = JOB_SECONDS + flops / REFERENCE_FLOPS + step * drawn / recipe.batch_size
    if split.frozen and (first := recipe.for_head_start()):
        top = replace(split, tuned=int(split.first_token_only and not split.dense_share))
        work += fold_work(first, encoder, top, towers, heads, training_rows, 0, mean_tokens, live_layers)
    return work


@dataclass
class Throughput:
    """Seconds of reference work that a worker does in a real second."""

    # Until a job has finished.
    assumed: float
    seconds: dict[JobKind, float] = field(default_factory=dict)
    work: dict[JobKind, float] = field(default_factory=dict)

    def observe(self, job: Job, seconds: float) -> None:
        self.seconds[job.kind] = self.seconds.get(job.kind, 0) + seconds
        self.work[job.kind] = self.work.get(job.kind, 0) + job.work

    def worker_seconds(self, jobs: Iterable[Job]) -> float:
        return sum(job.work / self._of(job.kind) for job in jobs)

    def _of(self, kind: JobKind) -> float:
        return self.work[kind] / self.seconds[kind] if kind in self.work else self.assumed
