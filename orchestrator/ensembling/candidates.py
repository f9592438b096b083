"""What may vote: a sweep's complete trials and, if TF-IDF is not among them, models of it fitted here."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.corpus.cleaning import clean
from orchestrator.errors import UserError
from orchestrator.models.linear import Linear
from orchestrator.models.tfidf import Vocabulary
from orchestrator.recipe import AnyRecipe, NgramRecipe, OutsideRecipe
from orchestrator.serving.manifest import vocabulary_file, weights_file
from orchestrator.storage.files import DamagedError, atomic, digest, is_whole, remove
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep, damage_notes
from orchestrator.targets import Matrix
from orchestrator.training.ngrams import RECIPES, Ngrams
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.metrics import mean_score
from orchestrator.voting.thresholds import is_collapsed

NUMBERED = {-number: recipe for number, recipe in enumerate(RECIPES, 1)}
FIRST_OUTSIDE = -101

# Given a title, it yields a function to call with the fraction complete.
Meter = Callable[[str], AbstractContextManager[Callable[[float], None]]]


def no_meter(title: str) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda fraction: None)


@dataclass(frozen=True)
class Candidate:
    # A trial's number, or below zero for the TF-IDF models that are no trials, and for outside predictions.
    number: int
    recipe: AnyRecipe | OutsideRecipe
    score: float
    # The folds whose models vote.
    folds: tuple[int, ...]
    # Out of fold, with a row for each validated training row.
    probabilities: Matrix
    trial: Trial | None = None

    @property
    def name(self) -> str:
        if isinstance(self.recipe, OutsideRecipe):
            return self.recipe.name
        return f"trial {self.number}" if self.trial else f"TF-IDF {-self.number}"


def trial_candidates(sweep: Sweep) -> tuple[list[Candidate], list[str]]:
    """With notes on what is left out."""
    complete = [trial for trial in sweep.trials() if trial.state == "complete"]
    damage = damage_notes([sweep])
    if not complete:
        advice = (
            f"The latest sweep of {sweep.task!r} has no complete trial yet. Run it again to carry it on. "
            "For an earlier one that `status` lists, give --sweep."
        )
        raise UserError("\n".join([*damage, advice]))
    # A listed system is scored as it was published, even where one of its models learnt nothing.
    listed = sweep.design.system is not None
    usable = [_candidate(sweep, trial, listed) for trial in complete if listed or not trial.collapsed]
    left_out = [str(trial.number) for trial in complete if trial.collapsed and not listed]
    notes = [f"Collapsed, and so left out: trial {', '.join(left_out)}."] if left_out else []
    if len(complete) < sweep.design.listed:
        notes.append(
            f"This is not the whole system: {len(complete)} of its {sweep.design.listed} recipes have been "
            f"trained. Run the sweep again with --trials {sweep.design.listed}."
        )
    return usable, damage + notes


def tfidf_candidates(sweep: Sweep, meter: Meter = no_meter) -> list[Candidate]:
    """The sweep's own if it has any. One that has learnt nothing has no voting fold."""
    trials = [
        each for each in sweep.trials() if each.state == "complete" and isinstance(each.recipe, NgramRecipe)
    ]
    return [_candidate(sweep, trial, listed=False) for trial in trials] or fitted_tfidf(sweep, meter)


def outside_candidates(sweep: Sweep, answers: Mapping[str, Matrix]) -> list[Candidate]:
    """`answers` are for the validated rows. Each stands for a model a fold, to weigh as much as a trial."""
    truth, folds = sweep.train.labels[sweep.validated], sweep.folds[sweep.validated]
    return [
        Candidate(
            FIRST_OUTSIDE - index,
            OutsideRecipe(name),
            mean_score(Tuner(sweep.targets, truth, probabilities, folds, sweep.design.threshold).scores()),
            tuple(range(sweep.design.validated_folds)),
            probabilities,
        )
        for index, (name, probabilities) in enumerate(answers.items())
    ]


def tfidf_answers(sweep: Sweep, candidate: Candidate, texts: Sequence[str]) -> list[Matrix]:
    """Each fold model's probabilities. One whose weights are gone is fitted again."""
    ngrams, number, answers = Ngrams(sweep), candidate.number, []
    vocabulary = Vocabulary.load(
        ngrams.vocabulary_file() if number >= 0 else vocabulary_file(tfidf_folder(sweep))
    )
    features = vocabulary.features(clean(texts, sweep.cleaning))
    for fold in candidate.folds or range(sweep.design.validated_folds):
        path = (
            sweep.weights_file(number, fold)
            if number >= 0
            else weights_file(tfidf_folder(sweep), number, fold)
        )
        # Not looked for first, as a running sweep may drop them at any moment.
        try:
            model = Linear.load(path)
        except DamagedError:
            assert isinstance(candidate.recipe, NgramRecipe)
            model, _ = ngrams.fit(candidate.recipe, fold, lambda fraction: None)
        answers.append(model.probabilities(sweep.targets, features))
    return answers


def tfidf_folder(sweep: Sweep) -> Path:
    """Its files are named as in a saved ensemble."""
    return sweep.tfidf_folder(digest([recipe.settings() for recipe in RECIPES]))


def fitted_tfidf(sweep: Sweep, meter: Meter = no_meter) -> list[Candidate]:
    """They are fitted once for a sweep."""
    folder, folds = tfidf_folder(sweep), range(sweep.design.validated_folds)
    files = [vocabulary_file(folder), *(folder / f"{-number}.npy" for number in NUMBERED)]
    files += [weights_file(folder, number, fold) for number in NUMBERED for fold in folds]
    if not all(map(is_whole, files)):
        with atomic(folder) as temporary, meter("Fitting TF-IDF") as show:
            _fit(sweep, temporary, show)
            if not all(map(is_whole, files)):
                remove(folder)
    return [_fitted_candidate(sweep, number, np.load(folder / f"{-number}.npy")) for number in NUMBERED]


def _candidate(sweep: Sweep, trial: Trial, listed: bool) -> Candidate:
    # A member with `votes` comes from a search, and does as it did there.
    as_it_is = listed and (trial.collapsed or not trial.votes)
    folds = tuple(fold for fold in range(trial.folds_done) if as_it_is or fold not in trial.collapsed_folds)
    probabilities = sweep.out_of_fold(trial.number, trial.folds_done)
    return Candidate(trial.number, trial.recipe, trial.history[-1], folds, probabilities, trial)


def _fit(sweep: Sweep, folder: Path, show: Callable[[float], None]) -> None:
    ngrams, folds = Ngrams(sweep), sweep.design.validated_folds
    weights_file(folder, 0, 0).parent.mkdir(parents=True)
    ngrams.fitted[0].save(vocabulary_file(folder))
    for index, (number, recipe) in enumerate(NUMBERED.items()):
        probabilities = np.empty_like(sweep.train.labels)
        for fold in range(folds):

            def on_progress(fraction: float, done: int = index * folds + fold) -> None:
                show((done + fraction) / (len(NUMBERED) * folds))

            model, probabilities[sweep.folds == fold] = ngrams.fit(recipe, fold, on_progress)
            model.save(weights_file(folder, number, fold))
        np.save(folder / f"{-number}.npy", probabilities[sweep.validated])


def _fitted_candidate(sweep: Sweep, number: int, probabilities: Matrix) -> Candidate:
    targets, truth, folds = sweep.targets, sweep.train.labels[sweep.validated], sweep.folds[sweep.validated]
    tuner = Tuner(targets, truth, probabilities, folds, sweep.design.threshold)
    thresholds, every = tuner.thresholds(), range(sweep.design.validated_folds)
    voting = tuple(
        fold for fold in every if not is_collapsed(targets, probabilities[folds == fold], thresholds)
    )
    return Candidate(number, NUMBERED[number], mean_score(tuner.scores()), voting, probabilities)
