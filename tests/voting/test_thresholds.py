import numpy as np
import pytest
from hypothesis import given
from scipy.special import expit, softmax

from orchestrator.targets import Target, Targets
from orchestrator.voting.cross_fitting import Tuner, fit_thresholds, parts_of
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.thresholds import decide, is_collapsed, option_counts, threshold_options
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


def score(targets, truth, probabilities, thresholds):
    return mean_score(score_targets(targets, truth, decide(targets, probabilities, thresholds)))


def closest_fit(targets, truth, probabilities):
    return np.concatenate([options[-1] for options in threshold_options(targets, truth, probabilities)])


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
def test_cuts_worked_by_hand(truth, probabilities, expected):
    assert closest_fit(BINARY, column(*truth), column(*probabilities)) == pytest.approx([expected])


def test_adjacent_floats_are_kept_apart():
    probabilities = column(0.5, np.nextafter(np.float32(0.5), np.float32(1)))
    assert score(BINARY, column(0, 1), probabilities, closest_fit(BINARY, column(0, 1), probabilities)) == 1


@pytest.mark.parametrize("targets", [BINARY, BINARY_MACRO, CLASSES, CHAIN, FAMILY])
@quickly
@given(seed=seeds)
def test_options_are_judged_by_the_counts_that_scores_are_made_of(targets, seed):
    generator = np.random.default_rng(seed)
    truth = random_labels(targets, generator, 40)
    probabilities = noisy(truth, generator).round(1)
    truth[:3] = NAN
    options = threshold_options(targets, truth, probabilities)
    decisions = decide(targets, probabilities, closest_fit(targets, truth, probabilities))
    counted = option_counts(targets, truth, probabilities, options)
    for scores, counts in zip(score_targets(targets, truth, decisions).values(), counted, strict=True):
        hits, chosen, support = counts[:, -1]
        assert scores.score == pytest.approx(
            np.mean((2 * hits / np.maximum(chosen + support, 1))[chosen + support > 0])
            if (chosen + support).any()
            else 0
        )


def test_a_multilabel_child_is_tuned_behind_its_parent():
    truth = matrix([1, 1, 0], [1, 1, 0], [1, 0, 0], *[[0, 0, 0]] * 3)
    probabilities = matrix([0.9, 0.9, 0], [0.9, 0.3, 0], [0.9, 0.1, 0], *[[0.1, 0.6, 0]] * 3)
    assert closest_fit(FAMILY, truth, probabilities) == pytest.approx([0.5, 0.2, 0.5])
    probabilities[:, 0] = NAN
    assert closest_fit(FAMILY, truth, probabilities) == pytest.approx([0.5, 0.75, 0.5])


def rare_class(seed, rows, slope, shift):
    """A tenth of the rows are positive, and the best F1 is about 0.57."""
    generator = np.random.default_rng(seed)
    truth = np.float32(generator.random((rows, 1)) < 0.1)
    log_odds = 1.85 * (generator.normal(size=truth.shape) + 1.85 * truth) - 3.9
    return truth, np.float32(expit(slope * log_odds + shift))


@pytest.mark.parametrize(
    ("slope", "shift"),
    [(1, 0), (1, 2.2), (0.3, -0.3), (0.01, -3)],
    ids=["plain", "weighted", "focal", "flat"],
)
def test_a_rare_class_gets_about_its_best_cut_however_the_model_is_calibrated(slope, shift):
    new = rare_class(99, 50_000, slope, shift)
    best = max(
        score(BINARY, *new, np.array([cut])) for cut in np.quantile(new[1], np.linspace(0.85, 0.95, 11))
    )
    fitted = [fit_thresholds(BINARY, *rare_class(seed, 8000, slope, shift)) for seed in range(5)]
    assert np.mean([score(BINARY, *new, each) for each in fitted]) > best - 0.005


def test_a_rare_label_that_never_reaches_one_half_fires_though_the_others_stay_plain():
    truth = np.zeros((100, 3), dtype=np.float32)
    truth[::2, 0] = truth[::3, 1] = truth[7, 2] = 1
    probabilities = np.float32((0.1 + 0.6 * truth) * [1, 1, 0.1])
    assert fit_thresholds(LABELS, truth, probabilities) == pytest.approx([0.5, 0.5, 0.04])


def classes(seed, sizes, bias=0.0):
    generator, width = np.random.default_rng(seed), len(sizes)
    truth = np.eye(width, dtype=np.float32)[np.repeat(np.arange(width), sizes)]
    logits = 3 * (3 * truth + generator.normal(size=truth.shape)) + bias
    targets = Targets((Target("intent", "multiclass", tuple(map(str, range(width)))),))
    return targets, truth, np.float32(softmax(logits, axis=1))


def test_many_small_classes_lose_nothing_on_new_rows_and_their_score_is_not_flattered():
    targets, *new = classes(99, [100] * 37)
    gains, flattery = [], []
    for seed in range(4):
        _, *seen = classes(seed, [8] * 37)
        tuner = Tuner(targets, *seen, np.arange(296) % 5)
        gains.append(score(targets, *new, tuner.thresholds()) - score(targets, *new, halves(targets)))
        flattery.append(mean_score(tuner.scores()) - score(targets, *seen, halves(targets)))
    assert min(gains) > -0.01 and np.mean(flattery) < 0.005


@pytest.mark.parametrize(
    ("sizes", "bias"),
    [
        ([8] * 12, np.linspace(-6, 6, 12)),
        ([900, 80, 20], np.array([9, 3, 0])),
        ([200] * 3, np.array([0, 0, -15])),
    ],
    ids=["few rows", "rare classes", "a class that argmax never picks"],
)
def test_class_thresholds_undo_a_models_bias(sizes, bias):
    targets, *new = classes(99, 10 * np.array(sizes), bias)
    thresholds = fit_thresholds(*classes(0, sizes, bias))
    assert score(targets, *new, thresholds) > score(targets, *new, halves(targets)) + 0.03


@quickly
@given(seed=seeds)
def test_class_thresholds_are_finite_on_any_rows(seed):
    generator = np.random.default_rng(seed)
    truth = random_labels(CLASSES, generator, int(1.8 ** generator.integers(10)))
    probabilities = generator.dirichlet([0.01, 0.3, 1], size=len(truth)).astype(np.float32)
    probabilities[:: generator.integers(1, 4)] = probabilities[0].round(1)
    [options] = threshold_options(CLASSES, truth, probabilities)
    assert np.isfinite(options).all() and (options > 0).all()
    assert 0 <= mean_score(Tuner(CLASSES, truth, probabilities).scores()) <= 1


@pytest.mark.parametrize("folds", [1, 2, 3, 10])
def test_no_label_has_a_say_in_the_thresholds_that_score_it(folds):
    generator = np.random.default_rng(0)
    truth, given = random_labels(CHAIN, generator, 200), np.arange(200) % folds
    probabilities, first = noisy(truth, generator) ** 3, parts_of(given) == 0
    assert folds == 1 or not set(given[first]) & set(given[~first])
    before = Tuner(CHAIN, truth, probabilities, given).ballot().thresholds
    truth[first] = random_labels(CHAIN, generator, first.sum())
    after = Tuner(CHAIN, truth, probabilities, given).ballot().thresholds
    assert (before[first] == after[first]).all() and (before != after).any()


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
