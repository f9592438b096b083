import numpy as np
import pytest
from scipy.stats import binomtest

from orchestrator.targets import Target, Targets
from orchestrator.voting.intervals import bootstrap_intervals
from orchestrator.voting.metrics import score_targets
from orchestrator.voting.thresholds import decide
from tests.voting.examples import (
    BINARY,
    CHAIN,
    CLASSES,
    FAMILY,
    LABELS,
    NAN,
    column,
    halves,
    noisy,
    random_labels,
)


@pytest.mark.parametrize("targets", [BINARY, CHAIN, FAMILY])
def test_intervals_agree_with_resampling_the_rows(targets):
    generator = np.random.default_rng(0)
    truth = random_labels(targets, generator, 300)
    decisions = decide(targets, noisy(truth, generator), halves(targets))
    draws = generator.integers(300, size=(1000, 300))
    resampled = [score_targets(targets, truth[rows], decisions[rows]) for rows in draws]
    intervals = bootstrap_intervals(targets, truth, decisions, seed=1)
    for target in targets:
        expected = np.percentile([scores[target.name].score for scores in resampled], [2.5, 97.5])
        assert intervals[target.name] == pytest.approx(expected, abs=0.012)


def test_with_a_few_rows_a_class_an_interval_holds_its_score_and_that_of_other_samples():
    classes, generator = 300, np.random.default_rng(0)
    targets = Targets((Target("intent", "multiclass", tuple(map(str, range(classes))), "macro_f1"),))
    scores, intervals = [], []
    for _ in range(20):
        actual, wrong = generator.integers(classes, size=(2, 4 * classes))
        said = np.where(generator.random(len(actual)) < 0.8, actual, wrong)
        truth, decisions = np.eye(classes, dtype=np.float32)[[actual, said]]
        scores.append(score_targets(targets, truth, decisions)["intent"].score)
        intervals.append(bootstrap_intervals(targets, truth, decisions, seed=0, resamples=200)["intent"])
    lows, highs = np.transpose(intervals)
    assert ((lows + highs) / 2) == pytest.approx(scores, abs=0.008)
    assert np.sum((lows < np.mean(scores)) & (np.mean(scores) < highs)) >= 18


def test_the_seed_fixes_the_interval_and_unlabelled_rows_do_not_move_it():
    truth, decisions = column(*[1, 1, 0, 0, NAN] * 20), column(*[1, 0, 1, 0, 1] * 20)
    known = ~np.isnan(truth[:, 0])
    expected = bootstrap_intervals(BINARY, truth[known], decisions[known], seed=3)
    assert bootstrap_intervals(BINARY, truth, decisions, seed=3) == expected


def all_right(rows):
    return pytest.approx(tuple(binomtest(rows, rows).proportion_ci()))


@pytest.mark.parametrize("rows", [20, 100])
def test_perfect_decisions_leave_the_doubt_that_their_number_does(rows):
    truth = column(*[0, 1] * (rows // 2), NAN)
    assert bootstrap_intervals(BINARY, truth, np.nan_to_num(truth), seed=0) == {"spam": all_right(rows)}


def test_a_class_that_a_resample_lacks_does_not_lower_the_interval():
    truth = np.eye(3, dtype=np.float32)[[0] * 10 + [1] * 10 + [2]]
    assert bootstrap_intervals(CLASSES, truth, truth, seed=0) == {"topic": all_right(21)}


def test_nor_does_a_label_that_no_row_has():
    truth = np.eye(3, dtype=np.float32)[[0] * 20 + [1]]
    assert bootstrap_intervals(LABELS, truth, truth, seed=0) == {"tags": all_right(len(truth))}
