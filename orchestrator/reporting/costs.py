"""The arithmetic that it takes to label one text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.ensembling.candidates import Candidate
from orchestrator.recipe import Recipe
from orchestrator.search.costs import LAYER_WEIGHTS
from orchestrator.targets import Targets
from orchestrator.training.encoders import Encoder
from orchestrator.training.heads import HEADS
from orchestrator.training.outputs import outputs_of
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep

BYTES_PER_TOKEN = 4
# TF-IDF spends its time cutting texts up, which takes about as long as this much arithmetic.
NGRAM_WORK_PER_BYTE = 50_000
_TEXTS_MEASURED = 2000


@dataclass(frozen=True)
class Work:
    """Multiplications per text."""

    # What it has in common with other candidates: those with equal names share one pass.
    trunk: tuple[object, ...]
    shared: float
    own: float


def ensemble_work(members: Iterable[Work]) -> float:
    listed = list(members)
    return sum({work.trunk: work.shared for work in listed}.values()) + sum(work.own for work in listed)


def candidate_work(sweep: Sweep, candidates: Mapping[int, Candidate]) -> dict[int, Work] | None:
    """None if an encoder has been deleted from the workspace's cache."""
    workspace = Workspace.holding(sweep)
    texts = sweep.train.texts[:: max(1, len(sweep.train) // _TEXTS_MEASURED)]
    sizes = [max(1, len(text.encode(errors="replace"))) for text in texts]
    works = {}
    for number, candidate in candidates.items():
        models = len(candidate.folds)
        if candidate.trial is None:
            # A byte gives about three n-grams, each with a weight per column.
            weights = 3 * fmean(sizes) * sweep.targets.width * models
            works[number] = Work(("n-grams",), NGRAM_WORK_PER_BYTE * fmean(sizes), weights)
        elif (folder := workspace.encoder_folder(candidate.trial.encoder)).exists():
            encoder = Encoder.read(folder)
            works[number] = trial_work(candidate.trial.recipe, encoder, sweep.targets, models, sizes)
        else:
            return None
    return works


def trial_work(recipe: Recipe, encoder: Encoder, targets: Targets, models: int, sizes: Sequence[int]) -> Work:
    """`sizes` are typical texts' lengths in bytes."""
    split, limit, outputs = encoder.split(recipe), encoder.max_tokens(recipe), outputs_of(recipe, targets)
    tokens = fmean(min(size / BYTES_PER_TOKEN + 2, limit) for size in sizes)
    layer = LAYER_WEIGHTS * encoder.width**2
    tuned = split.tuned_passes(recipe, tokens)
    model = layer * tuned * HEADS[recipe.head].towers(outputs) + encoder.width**2 * len(outputs)
    return Work((encoder.folder, limit, split.frozen), layer * split.frozen * tokens, models * model)
