import numpy as np
import pytest
from hypothesis import given

from orchestrator.voting.collapse import is_collapsed
from orchestrator.voting.metrics import score_targets
from orchestrator.voting.thresholds import decide, fit_thresholds, trial_thresholds
from tests.voting.examples import (
    BINARY,
    BINARY_MACRO,
    CHAIN,
    CLASSES,
    FAMILY,
    LABELS,
    NAN,
    column,
    halves,
    matrix,
    noisy,
    quickly,
    random_labels,
    seeds,
)


def trial_scores(targets, truth, probabilities, threshold):
    thresholds = trial_thresholds(targets, truth, probabilities, threshold)
    return score_targets(targets, truth, decide(targets, probabilities, thresholds))


@pytest.mark.parametrize(
    ("truth", "probabilities", "expected"),
    [
        ((0, 0, 1, 1), (0.1, 0.2, 0.3, 0.4), 0.25),
        ((0, 0, 1, 1), (0.1, 0.3, 0.3, 0.4), 0.2),
        ((0, NAN, 1, 1), (0.1, 0.25, 0.3, NAN), 0.2),
        ((1, 1), (0.2, 0.4), 0.1),
        ((0, 0), (0.1, 0.9), 0.5),
        ((NAN, NAN), (0.1, 0.9), 0.5),
        ((0, 1), (NAN, NAN), 0.5),
    ],
)
def test_thresholds_worked_by_hand(truth, probabilities, expected):
    assert fit_thresholds(BINARY, column(*truth), column(*probabilities)) == pytest.approx([expected])


def test_adjacent_floats_are_kept_apart():
    probabilities = column(0.5, np.nextafter(np.float32(0.5), np.float32(1)))
    assert trial_scores(BINARY, column(0, 1), probabilities, None)["spam"].score == 1


@pytest.mark.parametrize("targets", [BINARY, BINARY_MACRO])
@quickly
@given(seed=seeds)
def test_no_threshold_beats_the_fitted_one(targets, seed):
    generator = np.random.default_rng(seed)
    truth = random_labels(targets, generator, 25)
    truth[0] = 1
    probabilities = noisy(truth, generator, signal=0.3).round(1)
    best = max(
        trial_scores(targets, truth, probabilities, cut)["spam"].score for cut in [*probabilities[:, 0], 2]
    )
    assert trial_scores(targets, truth, probabilities, None)["spam"].score == pytest.approx(best)


def test_a_multilabel_child_is_tuned_behind_its_parent():
    truth = matrix([1, 1, 0], [1, 1, 0], [1, 0, 0], *[[0, 0, 0]] * 3)
    probabilities = matrix([0.9, 0.9, 0], [0.9, 0.3, 0], [0.9, 0.1, 0], *[[0.1, 0.6, 0]] * 3)
    assert fit_thresholds(FAMILY, truth, probabilities) == pytest.approx([0.5, 0.2, 0.5])
    probabilities[:, 0] = NAN
    assert fit_thresholds(FAMILY, truth, probabilities) == pytest.approx([0.5, 0.75, 0.5])


def test_class_thresholds_rescue_a_class_that_argmax_never_picks():
    truth = matrix([1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1])
    probabilities = matrix([0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.5, 0.1, 0.4])
    assert trial_scores(CLASSES, truth, probabilities, 0.5)["topic"].score == pytest.approx(0.6)
    assert trial_scores(CLASSES, truth, probabilities, None)["topic"].score == 1


@quickly
@given(seed=seeds)
def test_class_thresholds_are_finite_and_no_worse_than_argmax(seed):
    generator = np.random.default_rng(seed)
    truth = random_labels(CLASSES, generator, generator.integers(1, 300))
    probabilities = generator.dirichlet([0.1, 0.3, 1], size=len(truth)).astype(np.float32)
    probabilities[::3] = probabilities[::3].round(1)
    thresholds = fit_thresholds(CLASSES, truth, probabilities)
    assert np.isfinite(thresholds).all() and (thresholds > 0).all()
    tuned = score_targets(CLASSES, truth, decide(CLASSES, probabilities, thresholds))["topic"]
    assert tuned.score >= trial_scores(CLASSES, truth, probabilities, 0.5)["topic"].score - 1e-9


def test_targets_with_no_labelled_row_stay_untuned():
    truth = np.full((2, CHAIN.width), NAN, dtype=np.float32)
    np.testing.assert_array_equal(fit_thresholds(CHAIN, truth, np.ones_like(truth)), halves(CHAIN))


def test_decisions_are_ungated_and_keep_abstentions():
    probabilities = matrix([0.1, 0.5, 0.5, 0.3, 0.2], [0.9, NAN, NAN, NAN, NAN])
    decisions = decide(CHAIN, probabilities, matrix(0.5, 0.5, 0.5, 0.5, 0.1))
    np.testing.assert_array_equal(decisions, [[0, 1, 0, 0, 1], [1, NAN, NAN, NAN, NAN]])
    assert decisions.dtype == np.float32


def test_a_model_is_collapsed_when_no_column_that_it_predicts_varies():
    probabilities = matrix([0.1, 0.9, NAN], [0.4, 0.6, NAN])
    assert is_collapsed(LABELS, probabilities, halves(LABELS))
    assert not is_collapsed(LABELS, probabilities, matrix(0.2, 0.5, 0.5))
