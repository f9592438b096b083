"""Making a space's choices for one table: encoders for its language, and work that fits its budget."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.models.fetching import UnavailableError, fetch_encoder, preview_encoder, preview_tokenizer
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.search.job_builder import encoder_source
from orchestrator.search.resources import WorkerResources
from orchestrator.search.sizing import Sizing, take_sample, with_enough_steps
from orchestrator.search.space import Space
from orchestrator.storage.records import Sample
from orchestrator.storage.sweeps import Sweep, data_hash
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Indices

Found = TypeVar("Found")

LONGEST_TEXT = 1000
# English takes about 1.1 tokens a word from an English tokenizer, and French, the nearest, about 1.5.
PLAINLY_ENGLISH = 1.2
# A text is over-tokenized if it takes this many times the multilingual tokenizer's tokens, and one more.
OVER_TOKENIZED = 1.2
MOST_OVER_TOKENIZED_SHARE = 0.1
# A word in a script that a tokenizer lacks becomes one token, and says nothing.
UNKNOWN_TOKEN_COST = 10

PROBED_TEXTS = 1000
# A sweep on a sample is carried on unless the budget allows this many times its rows.
WORTH_STARTING_AGAIN = 1.9


def for_language(
    space: Space, texts: Sequence[str], tokenizer_of: Callable[[str], Any]
) -> tuple[Space, list[str]]:
    """`texts` are a sample of the rows."""
    words = [plain for text in texts if (plain := _words(text[:LONGEST_TEXT]))]
    if not space.multilingual or not words:
        return space, []
    stand_ins = {own: other for own, other in space.multilingual.items() if other}
    if not stand_ins:
        return space, []
    english, multilingual = next(iter(stand_ins.items()))
    own = _costs(tokenizer_of(english), words)
    # Then the other tokenizer need not be fetched.
    if own.sum() <= PLAINLY_ENGLISH * sum(len(text.split()) for text in words):
        return space, []
    share = float(np.mean(own > OVER_TOKENIZED * _costs(tokenizer_of(multilingual), words) + 1))
    if share <= MOST_OVER_TOKENIZED_SHARE:
        return space, []
    note = (
        f"Using multilingual encoders: an English one cuts {share:.0%} of a sample of the texts into "
        "far more tokens. --model overrides this."
    )
    kept = space.without_encoders([own for own in space.multilingual if own not in stand_ins])
    return kept.replacing("encoder", stand_ins), [note]


def _words(text: str) -> str:
    """Without links, handles, numbers, punctuation and emoji, which are of no language."""
    kept = " ".join(word for word in text.lower().split() if not any(sign in word for sign in "@#/_"))
    letters = "".join(each if unicodedata.category(each)[0] in "LM" else " " for each in kept)
    return " ".join(letters.split())


def _costs(tokenizer: Any, texts: Sequence[str]) -> Indices:
    # After a space, since some tokenizers know a word only in that form.
    rows = tokenizer([f" {text}" for text in texts], add_special_tokens=False)["input_ids"]
    return np.array([len(row) + UNKNOWN_TOKEN_COST * row.count(tokenizer.unk_token_id) for row in rows])


@dataclass(frozen=True)
class SweepRequest:
    folds: int
    seed: int
    resources: WorkerResources
    # Infinite where only the number of trials is set.
    seconds: float = math.inf
    all_rows: bool = False
    trials: int | None = None


def adapt(
    workspace: Workspace, corpus: Corpus, space: Space, request: SweepRequest, previous: Sweep | None
) -> tuple[Space, Sample | None, list[str]]:
    """`previous` is the task's latest sweep. No weights are fetched for an encoder that may be left out."""
    texts, tokenizer_of = _probed_texts(corpus.train, corpus.cleaning), _tokenizers(workspace)
    notes: list[str] = []
    if space.multilingual:
        # The language is judged by the first encoder's tokenizer.
        space, _ = available(space, tokenizer_of, notes.append, first_only=True)
    try:
        space, about_language = for_language(space, texts, tokenizer_of)
    except UnavailableError as error:
        about_language = [
            f"{str(error).splitlines()[0]} So English encoders are used, whatever the language."
        ]
    notes += about_language
    may_choose = len(space.values("encoder")) > 1 and not (space.recipes or space.encoders_given)
    used: set[str] = set()
    if may_choose:
        alike = _alike(workspace, corpus, request)
        used = {name for sweep in alike for trial in sweep.trials() for name in trial.recipe.encoders}
        space = space.without_encoders(_not_needed(workspace, corpus, space, request))
        space = space.without_encoders(_beyond_reach(corpus, space, request, used))
    given = None
    if space.sample and not request.all_rows:
        given = take_sample(corpus, space.sample, request.folds, request.seed)
    if given:
        notes.append(
            f"As the space says, encoders learn from {given.rows.sum():,} rows. --all-rows takes all."
        )
    if not space.fit_budget and not (may_choose and request.seconds < math.inf):
        return space, given, notes

    # Those that are sure to be used are fetched, since only running one shows what it will cost.
    look = preview_encoder if may_choose else fetch_encoder
    space, encoders = available(space, lambda name: look(name, encoder_source(workspace, name)), notes.append)
    space = space.knowing(encoders, corpus.as_format_1)
    if may_choose and corpus.as_format_1:
        # Such a sweep would tune them whole, where the space meant them to be frozen.
        space = space.without_encoders(
            sorted({each.encoder for each in space.linear} & space.unsplittable - used)
        )
    window = Window(max(space.values("max_tokens") or [Recipe.max_tokens]), paired=is_paired(corpus.cleaning))
    tokens = tokenize(tokenizer_of(space.values("encoder")[0]), texts, window)
    mean_tokens = float(tokens.lengths.mean())
    sizing = Sizing(corpus, space, encoders, mean_tokens, request.folds, request.resources, request.seconds)
    if not space.fit_budget:
        slow = sizing.not_worth_fetching()
        return space.without_encoders(slow), given, notes + _left_out(slow)
    share = 1 if request.all_rows else sizing.share()
    earlier = _carried_on(workspace, corpus, request, share, previous)
    share, trials = (earlier.share, earlier.trials()) if earlier else (share, [])

    in_use = {name for trial in trials for name in trial.recipe.encoders}
    slow = [] if space.encoders_given else [name for name in sizing.too_slow(share) if name not in in_use]
    space, notes = space.without_encoders(slow), notes + _left_out(slow)
    sample = take_sample(corpus, share, request.folds, request.seed)
    labelled = int(corpus.train.labelled.sum())
    rows = labelled if sample is None else int(sample.rows.sum())
    if sample and labelled < len(corpus.train):
        notes.append(f"The {len(corpus.train) - labelled:,} training rows with no label are set aside.")
    if rows < labelled:
        notes.append(
            f"To fit the time budget, encoders learn from a stratified sample of {rows:,} of the "
            f"{labelled:,} labelled training rows; TF-IDF also learns from others. A longer --time-budget "
            "takes more rows, and --all-rows every one."
        )
    return with_enough_steps(space, rows - rows // request.folds), sample, notes


def available(
    space: Space, get: Callable[[str], Found], tell: Callable[[str], None], first_only: bool = False
) -> tuple[Space, dict[str, Found]]:
    """Without the encoders that cannot be had, as long as one remains and the space lists no recipes."""
    found: dict[str, Found] = {}
    failures: dict[str, UnavailableError] = {}
    for name in space.values("encoder"):
        try:
            found[name] = get(name)
        except UnavailableError as error:
            if space.recipes:
                raise
            failures[name] = error
        if found and first_only:
            break
    if failures and not found:
        raise next(iter(failures.values()))
    for failure in failures.values():
        tell(f"{str(failure).splitlines()[0]} It is left out.")
    return space.without_encoders(list(failures)), found


def in_language_of(
    workspace: Workspace, space: Space, rows: Rows, cleaning: Sequence[str]
) -> tuple[Space, list[str]]:
    return for_language(space, _probed_texts(rows, cleaning), _tokenizers(workspace))


def _not_needed(workspace: Workspace, corpus: Corpus, space: Space, request: SweepRequest) -> list[str]:
    """The encoders that were never fetched, if the call asks for no trial beyond those begun."""
    names = space.values("encoder")
    unfetched = [name for name in names if not encoder_source(workspace, name).exists()]
    if request.trials is None or len(unfetched) in (0, len(names)):
        return []
    begun = (sum(t.state != "fail" for t in sweep.trials()) for sweep in _alike(workspace, corpus, request))
    return unfetched if request.trials <= min(begun, default=0) else []


def _beyond_reach(corpus: Corpus, space: Space, request: SweepRequest, used: set[str]) -> list[str]:
    """The encoders of `linear` that need more rows, or that so few trials would never come to."""
    later, rows = space.linear[1:], corpus.train.labelled.sum()
    reached = [each for each in later if each.least_rows <= rows]
    # Half of the trials are linear, and three of those are the first encoder, TF-IDF and all together.
    reached = reached[: None if request.trials is None else max(0, -(-request.trials // 2) - 3)]
    named = {start.get("encoder") for start in space.start} | used
    return [each.encoder for each in later if each not in reached and each.encoder not in named]


def _alike(workspace: Workspace, corpus: Corpus, request: SweepRequest) -> list[Sweep]:
    """The searches that the request could carry on. They differ in their samples."""
    wanted = (data_hash(corpus), request.seed, request.folds, None)
    return [
        sweep
        for sweep in workspace.sweeps_of(corpus.name)
        if (sweep.design.data_hash, sweep.design.seed, sweep.design.folds, sweep.design.system) == wanted
        and not sweep.design.grid
    ]


def _left_out(encoders: list[str]) -> list[str]:
    note = f"Too slow for this many rows in this budget, and so left out: {', '.join(encoders)}."
    return [note] if encoders else []


def _probed_texts(rows: Rows, cleaning: Sequence[str]) -> list[str]:
    return clean(rows.take(np.random.default_rng(0).permutation(len(rows))[:PROBED_TEXTS]).texts, cleaning)


def _tokenizers(workspace: Workspace) -> Callable[[str], Any]:
    return cache(lambda name: preview_tokenizer(name, encoder_source(workspace, name)))


def _carried_on(
    workspace: Workspace, corpus: Corpus, request: SweepRequest, share: float, previous: Sweep | None
) -> Sweep | None:
    """The sweep whose sample is kept, where the budget alone would take `share` of the rows."""
    if previous is None:
        return None
    alike = {sweep.share: sweep for sweep in _alike(workspace, corpus, request)}
    if request.all_rows or not alike:
        return alike.get(share)
    latest = next((each for each in alike.values() if each.folder == previous.folder), alike[max(alike)])
    if request.seconds == math.inf:
        return latest
    if not any(trial.state == "complete" for trial in latest.trials()):
        # It ran out of time. More time finishes it, and less calls for fewer rows.
        return latest if share >= latest.share else alike.get(share)
    return alike.get(share) or (latest if share < latest.share * WORTH_STARTING_AGAIN else None)
