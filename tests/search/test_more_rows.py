"""Trials on a large table's sample that also learn from rows outside it."""

from dataclasses import replace

import numpy as np
import pytest

from orchestrator import load_ensemble
from orchestrator.corpus.folds import assign_folds
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.recipe import Features, LinearRecipe, NgramRecipe, Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.search.moves import Allocator, move_of
from orchestrator.search.outlook import Cost, Outlook
from orchestrator.search.sizing import sampled
from orchestrator.search.space_files import load_space
from orchestrator.storage.records import Sample, Trial
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.selection import Rule
from tests.sweeping import LEARNS, do, prepare, run_trial, write_space
from tests.tiny_encoders import WORDS
from tests.voting.examples import CLASSES

ROWS, SAMPLED = 600, 45


@pytest.fixture
def planner(tmp_path, tiny):
    """Each of many words gives the class, and the sample is too small to show them all."""
    rng = np.random.default_rng(0)
    words = rng.integers(len(WORDS), size=ROWS)
    texts = tuple(f"{WORDS[word]} {WORDS[word]} {WORDS[word]} {rng.choice(WORDS)}" for word in words)
    labels = np.eye(3, dtype=np.float32)[words % 3]
    corpus = Corpus("big", CLASSES, Rows(tuple(map(str, range(ROWS))), texts, labels))
    parameters, sample = (
        LEARNS | {"encoder": tiny["bert"], "epochs": 2},
        Sample(0.1, np.arange(ROWS) < SAMPLED),
    )
    space = load_space(write_space(tmp_path, parameters, linear=[{"encoder": tiny["bert"]}]), [])
    folds = assign_folds(sampled(corpus, sample), 3, 0)
    return prepare(Workspace(tmp_path / "runs"), corpus, folds, 0, space, None, sample)


def test_a_search_adds_rows_while_they_pay_and_saves_the_trial_that_has_them(planner):
    sweep, trials = planner.sweep, []
    while len(trials) < 14 and (assignment := planner.next(1e5)):
        trials.append(run_trial(planner, assignment))
    best = max((trial for trial in trials if trial.usable and trial.recipe.encoders), key=lambda t: t.score)
    assert move_of(best) == "enlarged" and best.recipe.more_rows >= SAMPLED
    assert len(sweep.out_of_fold(best.number, 3)) == SAMPLED
    assert [each.recipe for each in sweep.trials()] == [each.recipe for each in trials]
    choice = choose(sweep, Rule(top=3))
    assert "a member also from" in choice.notes[-1]
    ensemble = load_ensemble(save(Workspace.holding(sweep), sweep, choice, "text")).labeller
    assert ensemble.predict(["pity"]).notna().all(axis=None)


def test_a_tuned_recipe_runs_the_trunk_on_the_added_rows_alone_and_validates_none_of_them(planner, tiny):
    sweep, recipe = planner.sweep, planner.space.first_recipe({})
    do(planner.job_builder.start(0, recipe).unfinished())
    jobs = planner.job_builder.start(1, replace(recipe, more_rows=200))
    new = np.concatenate([job.rows for job in jobs.unfinished() if job.kind == "trunk"])
    assert new.min() >= SAMPLED and new.max() < SAMPLED + 200
    do(jobs.unfinished())
    right = [
        np.mean(sweep.out_of_fold(n, 3).argmax(axis=1) == sweep.train.labels.argmax(axis=1)) for n in (0, 1)
    ]
    assert right[1] > right[0]
    assert len(sweep.training_rows(0, 10**6)) == ROWS - len(sweep.validation_rows(0))


HEAD = LinearRecipe((Features("any", (1,)),))


@pytest.mark.parametrize(
    ("scored", "free", "wanted"),
    [
        ([(HEAD, None, 0.5), (NgramRecipe(1, False), None, 0.9)], 1e4, replace(HEAD, more_rows=100)),
        ([(HEAD, None, 0.5)], 50, replace(HEAD, more_rows=40)),
        ([(Recipe("", rows_per_epoch=60), None, 0.5)], 1e4, Recipe("", more_rows=100, rows_per_epoch=120)),
        (
            [(HEAD, None, 0.5), (replace(HEAD, more_rows=100), "enlarged-0", 0.6)],
            1e4,
            replace(HEAD, more_rows=250),
        ),
        ([(HEAD, None, 0.5), (replace(HEAD, more_rows=100), "enlarged-0", 0.4)], 1e4, None),
        ([(replace(HEAD, more_rows=250), None, 0.5)], 1e4, None),
    ],
)
def test_the_best_trial_gets_twice_its_rows_or_what_fits(planner, scored, free, wanted):
    trials = [
        Trial(n, recipe, "", origin, "complete", (score,)) for n, (recipe, origin, score) in enumerate(scored)
    ]
    outlook = Outlook(trials, None, free, free, lambda recipe: Cost(recipe.more_rows, 0))
    found = Allocator(planner.space, None, rows=100, spare=250).derived(outlook)["enlarged"]
    assert (found and found.recipe) == wanted
