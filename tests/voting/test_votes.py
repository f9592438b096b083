from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from orchestrator.targets import Targets
from orchestrator.voting.thresholds import decide
from orchestrator.voting.votes import Ballot, gate, hard_vote, soft_vote
from tests.voting.examples import (
    BINARY,
    CHAIN,
    CLASSES,
    FAMILY,
    LABELS,
    NAN,
    column,
    halves,
    matrix,
    quickly,
    seeds,
)


def ballots(targets, *rows):
    return [Ballot(matrix(row), halves(targets)) for row in rows]


def test_the_majority_beats_one_confident_model_but_not_in_a_soft_vote():
    cast = ballots(BINARY, [0.6], [0.6], [0.0])
    hard, soft = hard_vote(BINARY, iter(cast)), soft_vote(BINARY, iter(cast))
    assert_allclose(
        [hard.decisions, hard.shares, soft.decisions, soft.shares], [[[1]], [[2 / 3]], [[0]], [[0.4]]]
    )
    assert hard.decisions.dtype == hard.shares.dtype == np.float32


def test_an_even_split_goes_by_mean_probability_against_mean_threshold():
    cast = [Ballot(column(0.4, 0.2), matrix(0.1)), Ballot(column(0.2, 0.1), matrix(0.3))]
    for order in permutations(cast):
        assert_array_equal(hard_vote(BINARY, order).decisions, column(1, 0))


def test_three_classes_with_one_vote_each():
    for order in permutations(ballots(CLASSES, [0.4, 0.3, 0.3], [0.1, 0.8, 0.1], [0.2, 0.3, 0.5])):
        vote = hard_vote(CLASSES, order)
        assert_array_equal(vote.decisions, [[0, 1, 0]])
        assert_allclose(vote.shares, 1 / 3)


def test_only_the_tied_classes_can_win_a_tie():
    cast = ballots(CLASSES, [0.55, 0, 0.45], [0, 0.6, 0.4])
    assert_array_equal(hard_vote(CLASSES, cast).decisions, [[0, 1, 0]])
    assert_array_equal(soft_vote(CLASSES, cast).decisions, [[0, 0, 1]])


def test_an_abstention_is_not_a_vote_against():
    vote = hard_vote(LABELS, ballots(LABELS, [0.9, NAN, NAN], [NAN, 0.1, NAN], [NAN, 0.2, NAN]))
    assert_array_equal(vote.decisions, [[1, 0, NAN]])
    assert_array_equal(vote.shares, [[1, 0, NAN]])


@pytest.mark.parametrize("vote", [hard_vote, soft_vote])
@quickly
@given(seed=seeds)
def test_order_never_matters_and_one_ballot_decides_alone(vote, seed):
    generator = np.random.default_rng(seed)
    # Tenths make exact ties common, and their float sums depend on the order.
    tenths = (generator.integers(1, 10, size=(4, 201, CHAIN.width)) / 10).astype(np.float32)
    cast = [Ballot(each[1:], each[0]) for each in tenths]
    shuffled = [cast[index] for index in generator.permutation(4)]
    assert_array_equal(vote(CHAIN, cast).decisions, vote(CHAIN, shuffled).decisions)
    alone = Ballot(generator.random((50, CHAIN.width), dtype=np.float32), cast[0].thresholds)
    assert_array_equal(vote(CHAIN, [alone]).decisions, decide(CHAIN, alone.probabilities, alone.thresholds))


def test_a_vote_needs_a_ballot():
    with pytest.raises(ValueError, match="at least one ballot"):
        hard_vote(BINARY, [])


def test_gating_reaches_depth_three():
    decisions = matrix([0, 0, 1, 0, 0], [1, 1, 1, 0, 0], [1, 0, 1, 0, 0])
    expected = [[0, NAN, NAN, NAN, NAN], [1, 1, NAN, NAN, NAN], [1, 0, 1, 0, 0]]
    assert_array_equal(gate(CHAIN, decisions), expected)
    assert not np.isnan(decisions).any()


def test_an_excluded_multilabel_child_is_zeros():
    assert_array_equal(gate(FAMILY, matrix([0, 1, 1], [1, 1, 0])), [[0, 0, 0], [1, 1, 0]])


def test_an_auxiliary_parent_is_not_voted_and_gates_nothing():
    targets = Targets((replace(FAMILY["spam"], auxiliary=True), FAMILY["tags"]))
    assert_array_equal(hard_vote(targets, ballots(targets, [0.1, 0.9, 0.9])).decisions, [[NAN, 1, 1]])
    assert_array_equal(gate(targets, matrix([0, 1, 1])), [[0, 1, 1]])
