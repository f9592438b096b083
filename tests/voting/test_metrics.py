from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from orchestrator.targets import Targets
from orchestrator.voting.metrics import LabelScores, confusion, mean_score, score_targets
from tests.voting.examples import (
    BINARY,
    BINARY_MACRO,
    CHAIN,
    CLASSES,
    FAMILY,
    LABELS,
    NAN,
    column,
    matrix,
    quickly,
    random_labels,
    seeds,
)


def test_binary_scores_worked_by_hand():
    truth, decisions = column(1, 1, 1, 0, 0, NAN), column(1, 0, 0, 1, 0, 1)
    scores = score_targets(BINARY, truth, decisions)["spam"]
    assert (scores.precision, scores.recall, scores.score) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
    assert scores.per_label["no"] == LabelScores(1 / 3, 1 / 2, 2 / 5, 2)


@pytest.mark.parametrize("targets", [BINARY, BINARY_MACRO, CLASSES, LABELS])
@quickly
@given(seed=seeds)
def test_scores_equal_scikit_learn(targets, seed):
    generator = np.random.default_rng(seed)
    rows = generator.integers(1, 15)
    truth, decisions = (random_labels(targets, generator, rows) for _ in range(2))
    [target] = targets
    gold, chosen = target.per_label(truth), target.per_label(decisions)
    if target.kind != "multilabel":
        gold, chosen = gold.argmax(axis=1), chosen.argmax(axis=1)
    # With None, scikit-learn takes the classes that are given or chosen.
    labels = [1] if target.metric == "f1" else None
    if target.kind == "multilabel":
        labels = np.flatnonzero((gold + chosen).any(axis=0)).tolist() or None
    expected = precision_recall_fscore_support(gold, chosen, labels=labels, average="macro", zero_division=0)
    scores = score_targets(targets, truth, decisions)[target.name]
    assert (scores.precision, scores.recall, scores.score) == pytest.approx(expected[:3])


@pytest.mark.parametrize("targets", [LABELS, CLASSES])
def test_a_label_that_is_neither_given_nor_predicted_is_left_out_and_named(targets):
    [target] = targets
    truth = matrix([1, 0, 0], [1, 0, 0], [0, 1, 0])
    right = score_targets(targets, truth, truth)[target.name]
    assert (right.precision, right.recall, right.score, right.left_out) == (1, 1, 1, target.labels[2:])
    never_predicted = score_targets(targets, truth, matrix(*[[1, 0, 0]] * 3))[target.name]
    assert (never_predicted.score, never_predicted.left_out) == (pytest.approx(0.4), target.labels[2:])
    never_given = score_targets(targets, truth, matrix([1, 0, 0], [0, 0, 1], [0, 1, 0]))[target.name]
    assert (never_given.score, never_given.left_out) == (pytest.approx(5 / 9), ())


def test_choices_gain_nothing_from_never_predicting_a_label():
    truth = matrix([1, 0, 0], [1, 1, 0])
    silent, eager = matrix([1, 0, 0], [1, 0, 0]), matrix([1, 0, 1], [1, 0, 1])
    scores = [mean_score(score_targets(LABELS, truth, each, given_only=True)) for each in (silent, eager)]
    assert scores == [0.5, 0.5]


def test_a_single_label_child_is_scored_with_its_parent_given():
    truth = matrix([1, 0, 1, 0, 0], [1, 1, NAN, NAN, NAN], [0, NAN, NAN, NAN, NAN])
    decisions = matrix([0, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 1, 0, 1, 0])
    scores = score_targets(CHAIN, truth, decisions)
    assert [each.score for each in scores.values()] == pytest.approx([1 / 4, 1, 1])
    assert mean_score(scores) == pytest.approx(3 / 4)


def test_a_multilabel_child_is_scored_behind_its_parents_vote():
    truth = matrix([1, 1, 1], [1, 1, 0], [0, 0, 0])
    decisions = matrix([1, 1, 1], [0, 1, 0], [0, 0, 1])
    scores = score_targets(FAMILY, truth, decisions)["tags"]
    assert [each.f1 for each in scores.per_label.values()] == pytest.approx([2 / 3, 1])


def test_an_auxiliary_or_unpredicted_parent_is_not_scored_and_gates_nothing():
    truth = matrix([1, 1, 1])
    auxiliary = Targets((replace(FAMILY["spam"], auxiliary=True), FAMILY["tags"]))
    for targets, decisions in ((auxiliary, matrix([0, 1, 1])), (FAMILY, matrix([NAN, 1, 1]))):
        scores = score_targets(targets, truth, decisions)
        assert {name: each.score for name, each in scores.items()} == {"tags": 1}


def test_only_predicted_labels_count():
    scores = score_targets(LABELS, matrix([1, 1, 1]), matrix([NAN, 1, NAN]))["tags"]
    assert (list(scores.per_label), scores.score) == (["y"], 1)


def test_an_unlabelled_target_is_left_out():
    assert score_targets(BINARY, column(NAN, NAN), column(1, 0)) == {}
    assert mean_score({}) == 0


@pytest.mark.parametrize("targets", [BINARY, CLASSES])
def test_confusion_equals_scikit_learn(targets):
    [target] = targets
    generator = np.random.default_rng(0)
    truth, decisions = (random_labels(targets, generator, 50) for _ in range(2))
    truth[:5] = NAN
    expected = confusion_matrix(*(target.per_label(block[5:]).argmax(axis=1) for block in (truth, decisions)))
    np.testing.assert_array_equal(confusion(target, truth, decisions), expected)
