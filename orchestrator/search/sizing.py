"""Fitting a sweep to its time budget before it starts: how many rows, and which encoders."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from orchestrator.corpus.bundles import bundles
from orchestrator.corpus.folds import bundle_counts, stratified_bundles
from orchestrator.models.encoders import Encoder
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus
from orchestrator.search.jobs import LARGEST_TRUNK_SHARE, STARTING_SECONDS, chunk_work, fold_work
from orchestrator.search.linear_stage import ENCODING_SHARE
from orchestrator.search.resources import WorkerResources
from orchestrator.search.space import Space
from orchestrator.storage.records import Sample

# Of the budget. It leaves room for a machine that is slower than assumed, and for a search.
FIRST_TRIAL_SHARE = 0.45
# Folds of a narrow encoder were seen to take twice their arithmetic, and no throughput is measured yet.
FOLD_MARGIN = 2
# Fetching an encoder's layers and tokenizing for it, on a slow machine: a base-sized one takes 25 seconds.
FETCHED_WEIGHTS_PER_SECOND = 3.5e6
# A few shares only, so that budgets of about one size come to the same sweep.
SHARE_STEP = 2**-0.5
LEAST_ROWS = 1000
LEAST_ROWS_PER_LABEL = 25
# Below this share, rows with no label are kept from the trunk, which would spend its time on them.
MOSTLY_LABELLED = 0.9
# A smaller table is drawn from several times an epoch, so that it gets enough steps.
LEAST_ROWS_PER_EPOCH = 2000
MOST_DRAWS_PER_ROW = 6


@dataclass(frozen=True)
class Sizing:
    corpus: Corpus
    space: Space
    # Known by their configurations alone: nothing is fetched yet.
    encoders: dict[str, Encoder]
    mean_tokens: float
    folds: int
    resources: WorkerResources
    # The budget.
    seconds: float

    def share(self) -> float:
        """The largest share of the rows on which the first trial leaves time for a search."""
        recipe = self._first_recipe(self.space.values("encoder")[0])
        share = 1.0
        while not self._fits(recipe, share) and self._rows * share * SHARE_STEP >= LEAST_ROWS:
            share *= SHARE_STEP
        return share

    def too_slow(self, share: float) -> list[str]:
        """The encoders, other than the first, that could not finish their first trial in good time."""

        def fits(name: str) -> bool:
            encoder, recipe = self.encoders[name], self._first_recipe(name)
            fetching = encoder.layers * encoder.layer_weights / FETCHED_WEIGHTS_PER_SECOND
            fetching *= not encoder.folder.exists()
            if name not in self._linear_depths:
                return self._fits(recipe, share, fetching)
            seconds = fetching + self._trunk_seconds(recipe, round(self._rows * share))
            # The speed is a guess, so what the opening could take is kept for it to judge by measured speed.
            return seconds <= ENCODING_SHARE * self._working_seconds

        return [name for name in self.space.values("encoder")[1:] if not fits(name)]

    def not_worth_fetching(self) -> list[str]:
        """The encoders, other than the quickest, whose trunks the planner would pass over."""
        seconds = {name: self._trunk_seconds(self._first_recipe(name), self._rows) for name in self.encoders}
        most = max(min(seconds.values()), LARGEST_TRUNK_SHARE * self._working_seconds)
        return [
            name for name, each in self.encoders.items() if seconds[name] > most and not each.folder.exists()
        ]

    @cached_property
    def _rows(self) -> int:
        return int(self.corpus.train.labelled.sum())

    @property
    def _working_seconds(self) -> float:
        return self.seconds * 2 / 3 if self.resources.in_process else self.seconds - STARTING_SECONDS

    @cached_property
    def _linear_depths(self) -> dict[str, int]:
        return {each.encoder: max(each.depths) for each in self.space.features(self.encoders)}

    def _first_recipe(self, encoder: str) -> Recipe:
        """After linear heads, a start that does not fit gives way to a shorter one."""
        starts = [start for start in self.space.start if start.get("encoder", encoder) == encoder]
        recipes = [
            self.space.first_recipe({**each, "encoder": encoder})
            for each in starts or self.space.start or [{}]
        ]
        return min(recipes, key=lambda each: each.epochs) if self.space.linear else recipes[0]

    def _fits(self, recipe: Recipe, share: float, extra_seconds: float = 0) -> bool:
        encoder, rows = self.encoders[recipe.encoder], round(self._rows * share)
        split, held = encoder.split(recipe), rows // self.folds
        heads = len(self.corpus.targets.members)
        fold = fold_work(recipe, encoder, split, 1, heads, rows - held, held, self.mean_tokens)
        rounds = -(-self.folds // self.resources.workers)
        seconds = (
            self._trunk_seconds(recipe, rows)
            + rounds * FOLD_MARGIN * fold / self.resources.assumed_throughput
        )
        return seconds + extra_seconds <= FIRST_TRIAL_SHARE * self._working_seconds

    def _trunk_seconds(self, recipe: Recipe, rows: int) -> float:
        encoder = self.encoders[recipe.encoder]
        depth = max(encoder.split(recipe).frozen, self._linear_depths.get(recipe.encoder, 0))
        work = chunk_work(encoder, depth, round(rows * self.mean_tokens))
        return work / self.resources.assumed_throughput / self.resources.workers


def take_sample(corpus: Corpus, share: float, folds: int, seed: int) -> Sample | None:
    """Stratified, in whole bundles, and with enough of each rare label. None stands for every row."""
    labelled = corpus.train.labelled
    if share >= 1:
        return None if labelled.mean() > MOSTLY_LABELLED else Sample(1, labelled)
    numbers = bundles(corpus)
    counts = bundle_counts(corpus, numbers)
    chosen = stratified_bundles(counts, share, seed)
    by_label, rng = counts.tocsc(), np.random.default_rng(seed)
    for start, end in pairwise(by_label.indptr):
        holders, rows = by_label.indices[start:end], by_label.data[start:end]
        order = np.lexsort((rng.random(len(holders)), ~chosen[holders]))
        enough = max(folds, 1 + int(np.searchsorted(np.cumsum(rows[order]), LEAST_ROWS_PER_LABEL)))
        chosen[holders[order[:enough]]] = True
    return Sample(share, chosen[numbers] & labelled)


def sampled(corpus: Corpus, sample: Sample | None) -> Corpus:
    return corpus if sample is None else replace(corpus, train=corpus.train.take(sample.rows), originals=None)


def with_enough_steps(space: Space, training_rows: int) -> Space:
    """And with no more than a few rows can teach."""
    most = MOST_DRAWS_PER_ROW * training_rows
    for field in ("rows_per_epoch", "head_start"):
        sizes = (each for each in space.components(field) if each not in ("all", None) and each > most)
        space = space.replacing(field, dict.fromkeys(sizes, most)) if space.linear else space
    if training_rows >= LEAST_ROWS_PER_EPOCH:
        return space
    return space.replacing("rows_per_epoch", {"all": min(LEAST_ROWS_PER_EPOCH, most)})
