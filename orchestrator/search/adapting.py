"""Making a space's choices for one table: encoders for its language, and work that fits its budget."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from orchestrator.corpus.cleaning import clean
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus
from orchestrator.search.crew import plan_crew
from orchestrator.search.languages import for_language
from orchestrator.search.materials import encoder_source
from orchestrator.search.sizing import Sizing, take_sample, with_enough_steps
from orchestrator.search.space import Space
from orchestrator.training.encoders import preview_encoder, preview_tokenizer
from orchestrator.training.tokens import tokenize
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.records import Sample
from orchestrator.workspace.sweeps import Sweep, data_hash

PROBED_TEXTS = 1000
# A sweep on a sample is carried on unless the budget allows this many times its rows.
WORTH_STARTING_AGAIN = 1.9


@dataclass(frozen=True)
class Request:
    folds: int
    seed: int
    # Infinite where only the number of trials is set.
    seconds: float = math.inf
    all_rows: bool = False


def adapt(
    workspace: Workspace, corpus: Corpus, space: Space, request: Request, previous: Sweep | None
) -> tuple[Space, Sample | None, list[str]]:
    """`previous` is the task's latest sweep. No encoder's weights are fetched."""
    places = np.random.default_rng(0).permutation(len(corpus.train))[:PROBED_TEXTS]
    texts = clean(corpus.train.take(places).texts, corpus.cleaning)

    @cache
    def tokenizer_of(name: str) -> Any:
        return preview_tokenizer(name, encoder_source(workspace, name))

    space, notes = for_language(space, texts, tokenizer_of)
    if not space.fit_budget:
        return space, None, notes

    names = space.values("encoder")
    encoders = {name: preview_encoder(name, encoder_source(workspace, name)) for name in names}
    space = replace(space, unsplittable=frozenset(name for name in names if not encoders[name].splittable))
    tokens = tokenize(tokenizer_of(names[0]), texts, max(space.values("max_tokens") or [Recipe.max_tokens]))
    mean_tokens = float(tokens.lengths.mean())
    sizing = Sizing(corpus, space, encoders, mean_tokens, request.folds, plan_crew(None), request.seconds)
    share, trials = (1 if request.all_rows else sizing.share()), []
    if previous and _carries_on(previous, corpus, request, share):
        share, trials = previous.share, previous.trials()

    in_use = {trial.recipe.encoder for trial in trials}
    slow = [] if space.encoders_given else [name for name in sizing.too_slow(share) if name not in in_use]
    if slow:
        space = space.without_encoders(slow)
        notes.append(f"Too slow for this many rows in this budget, and so left out: {', '.join(slow)}.")
    sample = take_sample(corpus, share, request.seed)
    rows = len(corpus.train) if sample is None else int(sample.rows.sum())
    if sample:
        notes.append(
            f"To fit the time budget, encoders learn from a stratified sample of {rows:,} of the "
            f"{len(corpus.train):,} training rows; TF-IDF also learns from the rest. A longer --time-budget "
            "takes more rows, and --all-rows every one."
        )
    return with_enough_steps(space, rows - rows // request.folds), sample, notes


def _carries_on(sweep: Sweep, corpus: Corpus, request: Request, share: float) -> bool:
    """Whether to keep this sweep's sample, where the budget alone would take `share` of the rows."""
    design = sweep.design
    wanted = (data_hash(corpus), request.seed, request.folds, None)
    if (design.data_hash, design.seed, design.folds, design.system) != wanted:
        return False
    if share == sweep.share:
        return True
    begun = any(trial.state == "complete" for trial in sweep.trials())
    return begun and not request.all_rows and share < sweep.share * WORTH_STARTING_AGAIN
