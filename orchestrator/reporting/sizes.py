"""What more members buy, and what they cost at prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from orchestrator.ensembling.candidates import Candidate
from orchestrator.ensembling.choice import MemberChoice
from orchestrator.models.components import tower_count
from orchestrator.models.encoders import Encoder
from orchestrator.models.outputs import outputs_of
from orchestrator.models.tokenization import Window
from orchestrator.recipe import Features, LinearRecipe, NgramRecipe, OutsideRecipe, Recipe, reads_ngrams
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Targets
from orchestrator.voting.metrics import mean_score, score_scale, score_targets
from orchestrator.voting.selection import SHORTLIST, Member, growth

BYTES_PER_TOKEN = 4
# TF-IDF spends its time cutting texts up, which takes about as long as this much arithmetic.
NGRAM_WORK_PER_BYTE = 50_000
_TEXTS_MEASURED = 2000

# How far past the user's own cap the curve looks.
FURTHER = 2
# Members are picked on a sample of a table with more labels than this in all, to keep it under a minute.
MOST_CELLS = 2_000_000
LEAST_ROWS_PER_COLUMN = 20
# A gain below this is not worth a member.
NEGLIGIBLE = 0.002


@dataclass(frozen=True)
class Work:
    """Multiplications per text."""

    # By the pass that it reads. Candidates share one, as deep as the deepest of them needs it.
    shared: dict[object, float]
    own: float


@dataclass(frozen=True)
class Size:
    # None for the saved ensemble.
    cap: int | None
    members: tuple[str, ...]
    score: float
    # Relative to the best single trial; None if unknown.
    cost: float | None


@dataclass(frozen=True)
class Sizes:
    flag: str
    saved: Size
    # Empty where there is nothing to choose from, or too many labels to choose again.
    steps: list[Size]
    # How many rows the members were picked on, if not on all.
    sample: int | None
    negligible: float = NEGLIGIBLE

    @property
    def hint(self) -> str:
        first, best = self.steps[0], max(self.steps, key=lambda step: step.score)
        enough = next(step for step in self.steps if step.score >= best.score - self.negligible)
        if enough is first:
            return f"Out of fold, more members add next to nothing: {self.flag} 1 scores {first.score:.3f}."
        price = "" if enough.cost is None else f", for {times(enough.cost)} the best single trial's cost"
        rest = "" if enough is self.steps[-1] else " More members add next to nothing."
        gain = enough.score - first.score
        return f"{self.flag} {enough.cap} gains {gain:.3f} on {self.flag} 1{price}.{rest}"


def ensemble_sizes(targets: Targets, choice: MemberChoice, works: Mapping[int, Work] | None) -> Sizes:
    def size(cap: int | None, members: Sequence[Member], score: float) -> Size:
        names = tuple(choice.candidates[member.trial].name for member in members)
        if works is None:
            return Size(cap, names, score, None)
        own, single = (ensemble_work(works[m.trial] for m in each) for each in (members, choice.best_single))
        return Size(cap, names, score, own / single)

    rule = choice.rule
    # --max-members has no say in these.
    ranked = rule.everyone or rule.top is not None
    asked = len(choice.members) if ranked else rule.max_members
    cap = min(asked + FURTHER, len(choice.candidates), SHORTLIST)
    rule = replace(rule, per="task", everyone=False, max_members=cap, top=cap if ranked else None)
    most_rows = MOST_CELLS // targets.width
    sampled = most_rows < len(choice.truth)
    steps = []
    if cap > 1 and not (sampled and most_rows < LEAST_ROWS_PER_COLUMN * targets.width):
        steps = [
            size(step.cap, step.members, mean_score(score_targets(targets, choice.truth, step.decisions)))
            for step in growth(choice.selector, rule, most_rows)
        ]
    saved = size(None, choice.members, mean_score(choice.estimates[choice.system]))
    flag, negligible = "--top" if ranked else "--max-members", NEGLIGIBLE * score_scale(targets, choice.truth)
    return Sizes(flag, saved, steps, most_rows if sampled else None, negligible)


def ensemble_work(members: Iterable[Work]) -> float:
    listed = list(members)
    passes = {name for work in listed for name in work.shared}
    return sum(max(work.shared.get(name, 0) for work in listed) for name in passes) + sum(
        work.own for work in listed
    )


def candidate_work(sweep: Sweep, candidates: Mapping[int, Candidate]) -> dict[int, Work] | None:
    """None if an encoder has been deleted from the workspace's cache, or predictions come from outside."""
    workspace = Workspace.holding(sweep)
    texts = sweep.train.texts[:: max(1, len(sweep.train) // _TEXTS_MEASURED)]
    sizes = [max(1, len(text.encode(errors="replace"))) for text in texts]
    works = {}
    for number, candidate in candidates.items():
        keys = candidate.trial.encoder_keys.values() if candidate.trial else ()
        folders = list(map(workspace.encoder_folder, keys))
        if not all(folder.exists() for folder in folders):
            return None
        recipe, encoders, models = candidate.recipe, list(map(Encoder.read, folders)), len(candidate.folds)
        if isinstance(recipe, OutsideRecipe):
            return None
        if isinstance(recipe, Recipe):
            works[number] = trial_work(recipe, encoders[0], sweep.targets, models, sizes)
        else:
            works[number] = _linear_work(recipe, encoders, sweep.targets.width * models, sizes)
    return works


def _linear_work(
    recipe: LinearRecipe | NgramRecipe, encoders: Sequence[Encoder], columns: int, sizes: Sequence[int]
) -> Work:
    """`columns` are those of all its models."""
    shared: dict[object, float] = {}
    # A byte gives about three n-grams.
    width = 3 * fmean(sizes) * reads_ngrams(recipe)
    if reads_ngrams(recipe):
        shared["n-grams"] = NGRAM_WORK_PER_BYTE * fmean(sizes)
    for features, encoder in zip(
        recipe.features if isinstance(recipe, LinearRecipe) else (), encoders, strict=True
    ):
        shared |= _pass(features, encoder, sizes)
        width += encoder.width * len(features.depths)
    return Work(shared, width * columns)


def _pass(reader: Recipe | Features, encoder: Encoder, sizes: Sequence[int]) -> dict[object, float]:
    window = encoder.window(reader, paired=False)
    return {
        (encoder.folder, window): encoder.layer_weights * encoder.depth_of(reader) * _tokens(window, sizes)
    }


def _tokens(window: Window, sizes: Sequence[int]) -> float:
    return fmean(min(size / BYTES_PER_TOKEN + 2, window.max_tokens) for size in sizes)


def trial_work(recipe: Recipe, encoder: Encoder, targets: Targets, models: int, sizes: Sequence[int]) -> Work:
    """`sizes` are typical texts' lengths in bytes."""
    outputs, tokens = outputs_of(recipe, targets), _tokens(encoder.window(recipe, paired=False), sizes)
    layers = encoder.layer_weights * encoder.split(recipe).tuned_passes(tokens) * tower_count(recipe, outputs)
    return Work(_pass(recipe, encoder, sizes), models * (layers + encoder.width**2 * len(outputs)))


def times(cost: float) -> str:
    return f"{cost:,.0f}×" if cost >= 100 else f"{cost:.2f}×" if cost >= 0.01 else "under 0.01×"
