"""What may vote: a sweep's complete trials, and TF-IDF models fitted once on its folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from orchestrator.corpus.cleaning import NORMALISING, clean
from orchestrator.errors import UserError
from orchestrator.models.tfidf import Linear, Sparse, Vocabulary, tfidf_decisions
from orchestrator.recipe import NgramRecipe, Recipe
from orchestrator.serving.manifest import vocabulary_file, weights_file
from orchestrator.storage.files import atomic, digest, is_whole, remove
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep, damage_notes
from orchestrator.system_memory import system_memory
from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.cross_fitting import Tuner
from orchestrator.voting.metrics import mean_score
from orchestrator.voting.thresholds import is_collapsed

RECIPES = {-1: NgramRecipe(c=0.7, naive_bayes=True), -2: NgramRecipe(c=3, naive_bayes=False)}
# These keep the work to minutes, however many rows and labels there are.
MOST_FEATURES, MOST_WEIGHTS = 300_000, 20_000_000
ENTRIES_PER_FOLD = 2.5e8
MOST_SPARE_CHARACTERS = 60_000_000
# Characters times columns. Below it, starting processes takes longer than the work.
LEAST_PARALLEL_WORK = 5_000_000
BYTES_PER_PROCESS = 4 * 2**30


@dataclass(frozen=True)
class Candidate:
    # A trial's number, or -1, -2 and so on for the TF-IDF models.
    number: int
    recipe: Recipe | NgramRecipe
    score: float
    # The folds whose models vote.
    folds: tuple[int, ...]
    # Out of fold, with a row for each validated training row.
    probabilities: Matrix
    trial: Trial | None = None

    @property
    def name(self) -> str:
        return f"trial {self.number}" if self.trial else f"TF-IDF {-self.number}"


def trial_candidates(sweep: Sweep) -> tuple[list[Candidate], list[str]]:
    """With notes on what is left out."""
    complete = [trial for trial in sweep.trials() if trial.state == "complete"]
    damage = damage_notes([sweep])
    if not complete:
        advice = (
            f"The latest sweep of {sweep.task!r} has no complete trial yet. Run it again to carry it on. "
            "To go back to an earlier sweep, run that one's command with --trials 1."
        )
        raise UserError("\n".join([*damage, advice]))
    # A listed system is scored as it was published, even where one of its models learnt nothing.
    listed = sweep.design.system is not None
    usable = [
        Candidate(
            trial.number,
            trial.recipe,
            trial.history[-1],
            tuple(fold for fold in range(trial.folds_done) if listed or fold not in trial.collapsed_folds),
            sweep.out_of_fold(trial.number, trial.folds_done),
            trial,
        )
        for trial in complete
        if listed or not trial.collapsed
    ]
    left_out = [str(trial.number) for trial in complete if trial.collapsed and not listed]
    notes = [f"Collapsed, and so left out: trial {', '.join(left_out)}."] if left_out else []
    if len(complete) < sweep.design.listed:
        notes.append(
            f"This is not the whole system: {len(complete)} of its {sweep.design.listed} recipes have been "
            f"trained. Run the sweep again with --trials {sweep.design.listed}."
        )
    return usable, damage + notes


def tfidf_folder(sweep: Sweep) -> Path:
    """Its files are named as in a saved ensemble."""
    return sweep.tfidf_folder(digest([recipe.settings() for recipe in RECIPES.values()]))


class Tfidf:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.targets = sweep, sweep.targets
        self.folder = tfidf_folder(sweep)
        spare = sweep.spare or sweep.train.take([])
        shuffled = np.random.default_rng(0).permutation(len(spare))
        lengths = np.array([len(text) for text in spare.texts])
        spare = spare.take(shuffled[np.cumsum(lengths[shuffled]) <= MOST_SPARE_CHARACTERS])
        self.texts = sweep.train.texts + spare.texts
        self.labels = np.concatenate([sweep.train.labels, spare.labels])
        # A spare row is in no fold, so every fold learns from it.
        self.folds = np.concatenate([sweep.folds, np.full(len(spare), -1)])

    def candidates(self) -> list[Candidate]:
        """Those that have learnt something."""
        if not self._is_fitted():
            with atomic(self.folder) as temporary:
                self._fit(temporary)
                if not self._is_fitted():
                    remove(self.folder)
        candidates = (self._candidate(number) for number in RECIPES)
        return [candidate for candidate in candidates if candidate.folds]

    def baseline(self, texts: Sequence[str]) -> Matrix:
        """Its decisions on held-out texts."""
        return tfidf_decisions(
            self.targets, self._normalised(self.texts), self.labels, self._normalised(texts)
        )

    def baseline_out_of_fold(self) -> Matrix:
        """Its decisions on the validated rows."""
        path = self.sweep.tfidf_folder("baseline") / "decisions.npy"
        if not is_whole(path):
            texts = np.array(self._normalised(self.texts), dtype=object)
            calls = [
                (self.targets, list(texts[~held]), self.labels[~held], list(texts[held]))
                for held in self._held
            ]
            with atomic(path) as temporary:
                np.save(temporary, self._in_row_order(self._each(tfidf_decisions, calls)))
        decisions: Matrix = np.load(path)
        return decisions

    def _normalised(self, texts: Sequence[str]) -> list[str]:
        """The baseline is plain, and has none of the task's other cleaning."""
        return clean(texts, [step for step in self.sweep.cleaning if step in NORMALISING])

    @cached_property
    def _held(self) -> list[Mask]:
        return [self.folds == fold for fold in range(self.sweep.design.validated_folds)]

    def _is_fitted(self) -> bool:
        files = [vocabulary_file(self.folder), *(self.folder / f"{-number}.npy" for number in RECIPES)]
        files += [
            weights_file(self.folder, each, fold) for each in RECIPES for fold in range(len(self._held))
        ]
        return all(map(is_whole, files))

    def _fit(self, folder: Path) -> None:
        columns = sum(target.width for target in self.targets.scored)
        most = min(MOST_FEATURES, MOST_WEIGHTS // self.targets.width)
        # The vocabulary reads no label, so one serves every fold, as a trunk does.
        vocabulary, features = Vocabulary.fit(clean(self.texts, self.sweep.cleaning), most)
        weights_file(folder, 0, 0).parent.mkdir(parents=True)
        vocabulary.save(vocabulary_file(folder))
        entries = ENTRIES_PER_FOLD / columns
        calls = [
            (recipe, self.targets, features, self.labels, held, entries, weights_file(folder, number, fold))
            for number, recipe in RECIPES.items()
            for fold, held in enumerate(self._held)
        ]
        results, folds = self._each(_fit_fold, calls), len(self._held)
        for index, number in enumerate(RECIPES):
            np.save(folder / f"{-number}.npy", self._in_row_order(results[index * folds :][:folds]))

    def _candidate(self, number: int) -> Candidate:
        targets, validated = self.targets, self.sweep.validated
        truth, folds = self.sweep.train.labels[validated], self.sweep.folds[validated]
        probabilities = np.load(self.folder / f"{-number}.npy")
        tuner = Tuner(targets, truth, probabilities, folds, self.sweep.design.threshold)
        thresholds, score = tuner.thresholds(), mean_score(tuner.scores())
        voting = tuple(
            fold
            for fold in range(len(self._held))
            if not is_collapsed(targets, probabilities[folds == fold], thresholds)
        )
        return Candidate(number, RECIPES[number], score, voting, probabilities)

    def _each(self, function: Callable[..., Matrix], calls: Sequence[tuple[Any, ...]]) -> list[Matrix]:
        # Processes, since threads would share liblinear's random numbers and give other weights each time.
        large = sum(map(len, self.texts)) * self.targets.width >= LEAST_PARALLEL_WORK
        room = max(1, system_memory().available // BYTES_PER_PROCESS)
        processes = min(room, len(calls), joblib.cpu_count(only_physical_cores=True)) if large else 1
        return list(joblib.Parallel(processes)(joblib.delayed(function)(*call) for call in calls))

    def _in_row_order(self, by_fold: Sequence[Matrix]) -> Matrix:
        rows = np.concatenate([np.flatnonzero(held) for held in self._held])
        return np.concatenate(by_fold)[np.argsort(rows)]


def _fit_fold(
    recipe: NgramRecipe,
    targets: Targets,
    features: Sparse,
    labels: Matrix,
    held: Mask,
    entries: float,
    path: Path,
) -> Matrix:
    model = Linear.fit(recipe, targets, features[~held], labels[~held], entries)
    model.save(path)
    return model.probabilities(targets, features[held])
