"""The estimate as `ensemble` makes it, from a sweep's stored folds."""

import numpy as np
import pytest

from orchestrator.ensembling.choice import choose
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.voting.selection import Rule
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.records import Design, FoldReport, Trial
from tests.voting.examples import BINARY_MACRO, noisy, random_labels

ROWS, FOLDS = 120, 2


def begin(root, labels, texts, validated):
    corpus = Corpus("noise", BINARY_MACRO, Rows(tuple(map(str, range(ROWS))), tuple(texts), labels))
    design = Design("", 0, FOLDS, validated, None, None)
    return Workspace(root).begin_sweep(corpus, design, np.arange(ROWS) % FOLDS, None)


def add_trial(sweep, number, probabilities):
    folds = sweep.design.validated_folds
    for fold in range(folds):
        own = probabilities[sweep.folds == fold]
        sweep.save_fold(number, fold, FoldReport([], 0, 0, ""), own, lambda path: path.touch())
    sweep.save_trial(Trial(number, Recipe("a/b"), "", state="complete", history=(0.5,) * folds))


@pytest.mark.parametrize("validated", [FOLDS, 1])
def test_no_label_has_a_say_in_the_decision_on_its_own_row(tmp_path, validated):
    generator = np.random.default_rng(0)
    labels = random_labels(BINARY_MACRO, generator, ROWS, rate=0.5)
    # More trials than the shortlist holds.
    trials = [noisy(labels, generator, signal=0) for _ in range(16)]
    texts = [" ".join(f"word{word}" for word in generator.integers(200, size=8)) for _ in range(ROWS)]

    def chosen(name, given):
        sweep = begin(tmp_path / name, given, texts, validated)
        for number, probabilities in enumerate(trials):
            add_trial(sweep, number, probabilities)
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
