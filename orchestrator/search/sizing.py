"""Fitting a sweep to its time budget before it starts: how many rows, and which encoders."""

from dataclasses import dataclass, replace

import numpy as np

from orchestrator.corpus.folds import bundle_counts, bundles, stratified_bundles
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus
from orchestrator.search.costs import STARTING_SECONDS, chunk_work, fold_work
from orchestrator.search.crew import Crew
from orchestrator.search.space import Case, Choice, Space
from orchestrator.training.encoders import Encoder
from orchestrator.workspace.records import Sample

# Of the budget. It leaves room for a machine that is slower than assumed, and for a search.
FIRST_TRIAL_SHARE = 0.45
# A few shares only, so that budgets of about one size come to the same sweep.
SHARE_STEP = 2**-0.5
LEAST_ROWS = 1000
LEAST_ROWS_PER_LABEL = 25
# A smaller table is drawn from several times an epoch, so that it gets enough steps.
LEAST_ROWS_PER_EPOCH = 2000


@dataclass(frozen=True)
class Sizing:
    corpus: Corpus
    space: Space
    # Known by their configurations alone: nothing is fetched yet.
    encoders: dict[str, Encoder]
    mean_tokens: float
    folds: int
    crew: Crew
    # The budget.
    seconds: float

    def share(self) -> float:
        """The largest share of the rows on which the first trial leaves time for a search."""
        recipe = self._first_recipe(self.space.values("encoder")[0])
        share = 1.0
        while not self._fits(recipe, share) and len(self.corpus.train) * share * SHARE_STEP >= LEAST_ROWS:
            share *= SHARE_STEP
        return share

    def too_slow(self, share: float) -> list[str]:
        """The encoders, other than the first, that could not finish their first trial in good time."""
        others = self.space.values("encoder")[1:]
        return [name for name in others if not self._fits(self._first_recipe(name), share)]

    def _first_recipe(self, encoder: str) -> Recipe:
        starts = [start for start in self.space.start if start.get("encoder", encoder) == encoder]
        preferred = {**next(iter(starts or self.space.start), {}), "encoder": encoder}

        def pick(field: str, case: Case) -> object:
            if field in preferred and preferred[field] in case.domain:
                return preferred[field]
            return case.domain.values[0] if isinstance(case.domain, Choice) else case.domain.low

        return self.space.draw(pick)

    def _fits(self, recipe: Recipe, share: float) -> bool:
        encoder, rows = self.encoders[recipe.encoder], round(len(self.corpus.train) * share)
        split, held = encoder.split(recipe), rows // self.folds
        heads = len(self.corpus.targets.members)
        work = chunk_work(encoder.width, split.frozen, round(rows * self.mean_tokens))
        work += self.folds * fold_work(
            recipe, encoder.width, split, 1, heads, rows - held, held, self.mean_tokens
        )
        seconds = work * self.crew.assumed_pace / self.crew.workers
        return seconds <= FIRST_TRIAL_SHARE * (self.seconds - STARTING_SECONDS)


def take_sample(corpus: Corpus, share: float, seed: int) -> Sample | None:
    """Stratified, in whole bundles, and with enough rows of each rare label. None if that is every row."""
    if share >= 1:
        return None
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    chosen = stratified_bundles(counts, share, seed)
    by_label = counts.tocsc()
    for start, end in zip(by_label.indptr, by_label.indptr[1:], strict=False):
        holders = by_label.indices[start:end]
        lacking = max(0, LEAST_ROWS_PER_LABEL - int(chosen[holders].sum()))
        chosen[np.random.default_rng(seed).permutation(holders[~chosen[holders]])[:lacking]] = True
    return None if chosen.all() else Sample(share, chosen[numbers])


def sampled(corpus: Corpus, sample: Sample | None) -> Corpus:
    return corpus if sample is None else replace(corpus, train=corpus.train.take(sample.rows))


def with_enough_steps(space: Space, training_rows: int) -> Space:
    if training_rows >= LEAST_ROWS_PER_EPOCH:
        return space
    return space.replacing("rows_per_epoch", {"all": LEAST_ROWS_PER_EPOCH})
