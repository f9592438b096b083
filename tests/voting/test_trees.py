import numpy as np
import pytest

from orchestrator.corpus.labels.targets import with_trees
from orchestrator.targets import Target, Targets
from orchestrator.voting.votes import Ballot, hard_vote, soft_vote
from tests.voting.examples import NAN, halves, matrix

AREAS = ("billing", "tech")
FLAT = Targets(
    (
        Target("area", "binary", AREAS),
        Target("topic", "multiclass", ("refund", "login", "other"), parent="area", when=AREAS),
    )
)
ROWS = matrix([0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 1], [NAN, 1, 0, 0], [1, NAN, NAN, NAN])


def test_the_training_rows_show_the_tree():
    notes = []
    tree = with_trees(FLAT, ROWS, notes)
    assert tree["topic"].under == (("billing",), ("tech",), AREAS) and "form a tree under area" in notes[0]
    assert Targets.from_json(tree.to_json()) == tree and "under" not in FLAT.to_json()[1]


def test_classes_that_occur_anywhere_are_no_tree():
    assert with_trees(FLAT, np.vstack([ROWS, matrix([1, 1, 0, 0])]), []) == FLAT


@pytest.mark.parametrize("vote", [hard_vote, soft_vote])
def test_a_child_is_chosen_among_the_classes_under_its_parents_vote(vote):
    tree = with_trees(FLAT, ROWS, [])
    ballot = Ballot(matrix([0.9, 0.7, 0.2, 0.1], [0.1, 0.1, 0.7, 0.2], [NAN, 0.1, 0.7, 0.2]), halves(tree))
    np.testing.assert_array_equal(
        vote(tree, [ballot]).decisions, [[1, 0, 1, 0], [0, 0, 0, 1], [NAN, 0, 1, 0]]
    )
