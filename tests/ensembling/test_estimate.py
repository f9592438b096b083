"""The estimate as `ensemble` makes it, from a sweep's stored folds."""

import re
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.ensembling.choice import choose, tfidf_verdict
from orchestrator.recipe import NgramRecipe, Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.records import Design, FoldReport, Trial
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Target, Targets
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Rule, Selector
from tests.voting.examples import BINARY, BINARY_MACRO, CLASSES, FAMILY, noisy, random_labels

ROWS, FOLDS = 120, 2
TREE = Targets(
    (
        Target("area", "binary", ("x", "y")),
        Target(
            "topic",
            "multiclass",
            ("a", "b", "c"),
            parent="area",
            when=("x", "y"),
            under=(("x",), ("x",), ("y",)),
        ),
    )
)


def begin(root, labels, texts, validated, targets=BINARY_MACRO):
    corpus = Corpus("noise", targets, Rows(tuple(map(str, range(ROWS))), tuple(texts), labels))
    design = Design("", 0, FOLDS, validated, None, None)
    return Workspace(root).begin_sweep(corpus, design, np.arange(ROWS) % FOLDS, None)


def add_trial(sweep, number, probabilities, recipe=None):
    trial = Trial(number, recipe or Recipe("a/b"), "")
    for fold in range(sweep.design.validated_folds):
        own = probabilities[sweep.folds == fold]
        sweep.save_fold(number, fold, FoldReport([], 0, 0, "", "", 0), own, lambda path: path.touch())
        trial = with_next_fold(sweep, trial)
    sweep.save_trial(trial)
    return trial


def words(generator):
    return [" ".join(f"word{word}" for word in generator.integers(200, size=8)) for _ in range(ROWS)]


@pytest.mark.parametrize("validated", [FOLDS, 1])
def test_no_label_has_a_say_in_the_decision_on_its_own_row(tmp_path, validated):
    generator = np.random.default_rng(0)
    labels = random_labels(BINARY_MACRO, generator, ROWS, rate=0.5)
    # More trials than the shortlist holds.
    trials = [noisy(labels, generator, signal=0) for _ in range(16)]
    texts, tfidf = words(generator), [noisy(labels, generator, signal=0) for _ in range(2)]

    def chosen(name, given):
        sweep = begin(tmp_path / name, given, texts, validated)
        for number, probabilities in enumerate(trials):
            add_trial(sweep, number, probabilities)
        # Stored like the others, as a fitted model's answers on other folds rest on the flipped labels.
        for number, probabilities in enumerate(tfidf, len(trials)):
            add_trial(sweep, number, probabilities, NgramRecipe(number, False))
        return choose(sweep, Rule(), with_tfidf=False)

    before = chosen("before", labels)
    first, flipped = before.parts == 0, labels.copy()
    rows = np.flatnonzero(before.validated)[first]
    flipped[rows] = 1 - flipped[rows]
    after = chosen("after", flipped)
    for system, decisions in before.decisions.items():
        np.testing.assert_array_equal(decisions[first], after.decisions[system][first], system)
    assert (before.decisions["hard_vote"] != after.decisions["hard_vote"]).any()


def test_tfidf_members_have_not_learnt_the_rows_that_they_are_scored_on(tmp_path):
    generator = np.random.default_rng(0)
    labels = random_labels(BINARY_MACRO, generator, ROWS, rate=0.5)
    texts = [" ".join(f"word{word}" for word in generator.integers(300, size=12)) for _ in range(ROWS)]
    sweep = begin(tmp_path, labels, texts, FOLDS)
    add_trial(sweep, 0, noisy(labels, generator, signal=0))
    choice = choose(sweep, Rule())
    assert set(choice.candidates) == {0, -1, -2}
    assert choice.estimates["hard_vote"]["spam"].score == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("targets", "rivals"), [(BINARY_MACRO, [-1, -2]), (BINARY, [-1])])
def test_the_best_of_many_trials_of_noise_seldom_beats_tfidf(targets, rivals):
    wins, single = 0, Rule(top=1)
    for seed in range(12):
        generator = np.random.default_rng(seed)
        labels = random_labels(targets, generator, ROWS, rate=0.5)
        models = {number: noisy(labels, generator, signal=0) for number in (*range(12), *rivals)}
        field = Selector(targets, labels, models, np.arange(ROWS) % 3)
        [by_tfidf] = field.among(rivals).cross_fitted([(single, False)])
        if verdict := tfidf_verdict(field.among(range(12)), by_tfidf, single):
            [decisions] = field.among(range(12)).cross_fitted([(single, False)])
            encoder, rival = map(float, re.findall(r"\d\.\d+", verdict)[:2])
            assert encoder == round(mean_score(score_targets(targets, labels, decisions)), 3)
            assert encoder >= rival if "chance" in verdict else encoder <= rival
        wins += verdict is None
    assert wins <= 4


@pytest.mark.parametrize("validated", [FOLDS, 1])
@pytest.mark.parametrize("targets", [CLASSES, FAMILY, TREE], ids=["classes", "family", "tree"])
def test_a_clear_leader_beats_tfidf_and_has_one_score_everywhere(tmp_path, targets, validated):
    generator = np.random.default_rng(0)
    labels = random_labels(targets, generator, ROWS, rate=0.5)
    sweep = begin(tmp_path, labels, words(generator), validated, targets)
    _, best = (add_trial(sweep, n, noisy(labels, generator, signal=1.5 * n) ** 2) for n in range(2))
    choice = choose(sweep, Rule(top=2))
    assert choice.verdict is None and not choice.notes
    assert (
        best.score == choice.candidates[1].score == pytest.approx(mean_score(choice.estimates["best_trial"]))
    )


def test_stored_scores_that_were_not_cross_fitted_neither_rank_nor_describe_members(tmp_path):
    generator = np.random.default_rng(0)
    labels = random_labels(BINARY_MACRO, generator, ROWS, rate=0.5)
    sweep = begin(tmp_path, labels, words(generator), FOLDS)
    trials = [add_trial(sweep, n, noisy(labels, generator, signal=n)) for n in range(2)]
    sweep.save_trial(replace(trials[0], history=(0.99,) * FOLDS, cross_fitted=False))
    choice = choose(sweep, Rule(top=2))
    shown = [(member.trial, choice.candidates[member.trial].score) for member in choice.members]
    assert shown == [(1, trials[1].score), (0, trials[0].score)] and "`status`" in choice.notes[0]
