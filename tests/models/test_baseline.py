from numpy.testing import assert_array_equal

from orchestrator.models.tfidf import tfidf_decisions
from tests.voting.examples import BINARY, CHAIN, LABELS, NAN, column, matrix

TEXTS = ["red apple", "red cherry", "green leaf", "green grass", "blue sky", "blue sea"]


def test_each_target_learns_from_its_own_labelled_rows():
    red, green, blue = [1, NAN, 1, 0, 0], [0, NAN, 0, 1, 0], [NAN, NAN, 0, 0, 1]
    truth = matrix(red, red, green, green, blue, blue)
    decisions = tfidf_decisions(CHAIN, TEXTS, truth, ["red wine", "green tea"])
    assert_array_equal(decisions, [red, green])


def test_a_label_with_one_class_gets_that_class():
    truth = matrix(*[[1, 0, 1]] * 2, *[[1, 0, 0]] * 4)
    assert_array_equal(tfidf_decisions(LABELS, TEXTS, truth, ["red", "blue"]), [[1, 0, 1], [1, 0, 0]])


def test_an_empty_vocabulary_gives_the_majority_class():
    assert_array_equal(tfidf_decisions(BINARY, ["", "?", "once"], column(1, 1, 0), ["once"]), [[1]])


def test_no_new_texts():
    assert tfidf_decisions(BINARY, TEXTS, column(1, 1, 0, 0, 0, 0), []).shape == (0, 1)
