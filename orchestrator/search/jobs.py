"""The jobs that workers take, as plain data, and how long each will take."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from orchestrator.models.encoders import Encoder, Split
from orchestrator.recipe import (
    MOST_RIDGE_ROWS,
    PROBED_ROWS,
    TFIDF_WEIGHTS,
    WEIGHING_ROWS,
    LinearRecipe,
    NgramRecipe,
    Recipe,
    reads_ngrams,
)
from orchestrator.storage.sweeps import CODE, INPUTS, TRIALS_VOCABULARY, checkpoint_beside
from orchestrator.targets import Indices
from orchestrator.training.trunk_outputs import TrunkOutput

# Work of one kind, on one encoder, runs at about one speed.
JobKind = Literal["trunk", "head", "layers", "linear", "tfidf"]

REFERENCE_FLOPS = 1e11
STEP_SECONDS = 2e-3
UPDATE_SECONDS_PER_WEIGHT = 3e-9
JOB_SECONDS = 0.3
ENTRIES_PER_CHARACTER = 2.5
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
    # Whether an earlier attempt has left a checkpoint to resume from.
    begun: bool = field(default=False, kw_only=True)

    @property
    def speed_key(self) -> tuple[JobKind, Path | None]:
        return self.kind, getattr(self, "encoder", None)

    @property
    def inputs(self) -> Iterator[Path]:
        """The files and folders that it reads, where they exist."""
        yield from ()

    @property
    def by_products(self) -> list[Path]:
        """What it reads if that exists, and otherwise writes."""
        return []

    def with_paths(self, change: Callable[[Path], Path]) -> Self:
        changed: Self = _with_paths(self, change)
        return changed


@dataclass(frozen=True)
class ChunkJob(Job):
    encoder: Path
    tokens: Path
    rows: Indices = field(compare=False)
    outputs: frozenset[TrunkOutput]

    @property
    def inputs(self) -> Iterator[Path]:
        yield from (self.encoder, self.tokens)


@dataclass(frozen=True)
class FoldJob(Job):
    sweep: Path
    trial: int
    fold: int
    # Each batch is run in at least this many micro-batches, to take less memory.
    micro_batches: int = field(default=1, kw_only=True)

    @property
    def inputs(self) -> Iterator[Path]:
        yield from (self.sweep / name for name in (*INPUTS, CODE))

    @property
    def checkpoint(self) -> Path:
        return checkpoint_beside(self.output, self.fold)


@dataclass(frozen=True)
class TuningJob(FoldJob):
    recipe: Recipe
    encoder: Path
    tokens: Path
    # The chunks that hold the frozen layers' output. With none, a recipe that has such layers runs them.
    trunk: tuple[Path, ...] | None

    @property
    def inputs(self) -> Iterator[Path]:
        yield from (*super().inputs, self.encoder, self.tokens, *(self.trunk or ()))


@dataclass(frozen=True)
class FeatureSource:
    encoder: Path
    # Of the rows, and then of the labels' names.
    tokens: Path
    # As a `TuningJob`'s.
    trunk: tuple[Path, ...] | None


@dataclass(frozen=True)
class LinearJob(FoldJob):
    recipe: LinearRecipe | NgramRecipe
    # One for each of the recipe's features.
    sources: tuple[FeatureSource, ...]

    @property
    def inputs(self) -> Iterator[Path]:
        yield from super().inputs
        for source in self.sources:
            yield from (source.tokens, *(source.trunk or [source.encoder]))

    @property
    def by_products(self) -> list[Path]:
        return [self.sweep / TRIALS_VOCABULARY] * reads_ngrams(self.recipe)


def _with_paths(value: Any, change: Callable[[Path], Path]) -> Any:
    if isinstance(value, Job | FeatureSource):
        own = {each.name: _with_paths(getattr(value, each.name), change) for each in fields(value)}
        return replace(value, **own)
    if isinstance(value, tuple):
        return tuple(_with_paths(each, change) for each in value)
    return change(value) if isinstance(value, Path) else value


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


def linear_work(rows: int, width: int, columns: int, characters: int) -> float:
    """`characters` are those that TF-IDF reads, if the head does."""
    probed = rows if rows <= MOST_RIDGE_ROWS else PROBED_ROWS
    decomposition = 2 * probed**2 * (4 * probed + width)
    # Weighing TF-IDF takes a smaller one for each weight.
    decomposition += len(TFIDF_WEIGHTS) * 8 * min(rows, WEIGHING_ROWS) ** 3 * bool(characters)
    # With few columns a step waits for memory, not for arithmetic.
    cells = rows * width + 60 * characters if rows > probed else rows**2
    steps = 30 * 4 * cells * (columns + 8)
    return JOB_SECONDS + (decomposition + steps) / REFERENCE_FLOPS


def ngram_work(characters: int, columns: int, most_entries: int) -> float:
    """A fold's share of cutting up the texts, and its fits."""
    entries = min(ENTRIES_PER_CHARACTER * characters * columns, most_entries)
    return JOB_SECONDS + 3e-7 * characters + 5e-8 * entries + 3e-3 * columns


@dataclass
class Throughput:
    """Seconds of reference work that a worker does in a real second."""

    # Until a job has finished.
    assumed: float
    # Seconds and work, by kind and encoder.
    observed: dict[tuple[JobKind, Path | None], tuple[float, float]] = field(default_factory=dict)

    def observe(self, job: Job, seconds: float) -> None:
        earlier_seconds, earlier_work = self.observed.get(job.speed_key, (0, 0))
        self.observed[job.speed_key] = earlier_seconds + seconds, earlier_work + job.work

    def worker_seconds(self, jobs: Iterable[Job]) -> float:
        return sum(job.work / self._of(job) for job in jobs)

    def _of(self, job: Job) -> float:
        """An encoder that has not run yet goes by the others."""
        alike = [each for (kind, _), each in self.observed.items() if kind == job.kind]
        seen = [self.observed[job.speed_key]] if job.speed_key in self.observed else alike
        if seen:
            return sum(work for _, work in seen) / sum(seconds for seconds, _ in seen)
        # These run on a worker's CPU, whatever else it has.
        return min(self.assumed, 1) if job.kind in ("linear", "tfidf") else self.assumed
