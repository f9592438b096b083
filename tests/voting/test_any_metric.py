"""What holds for every metric, built in or a user's, and that choices follow it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from orchestrator import plugins
from orchestrator.errors import UserError
from orchestrator.metrics import METRICS
from orchestrator.targets import Targets
from orchestrator.voting.cross_fitting import Tuner, fit_thresholds
from orchestrator.voting.hierarchy import end_to_end
from orchestrator.voting.intervals import bootstrap_intervals, draws_of_size, paired_draws
from orchestrator.voting.metrics import mean_score, outcomes, score_scale, score_targets
from orchestrator.voting.ranking import TrialScores, cover, scores_of, selection_groups
from orchestrator.voting.selection import Rule
from orchestrator.voting.thresholds import decide
from tests.voting.examples import (
    BINARY,
    CHAIN,
    CLASSES,
    FAMILY,
    LABELS,
    NAN,
    choose_members,
    column,
    halves,
    matrix,
    noisy,
    random_labels,
)

KINDS = {"binary": BINARY, "multiclass": CLASSES, "multilabel": LABELS}
REFERENCES = {
    "f1": reference.f1_score,
    "macro_f1": partial(reference.f1_score, average="macro"),
    "micro_f1": partial(reference.f1_score, average="micro"),
    "weighted_f1": partial(reference.f1_score, average="weighted"),
    "accuracy": reference.accuracy_score,
    "mcc": lambda gold, chosen: reference.matthews_corrcoef(gold.ravel(), chosen.ravel()),
    "f_beta": partial(reference.fbeta_score, beta=2),
    "balanced_accuracy": reference.balanced_accuracy_score,
    "cost": lambda gold, chosen: -np.mean((gold != chosen) * np.where(gold == gold.max(), 500, 100)),
    "kappa": partial(reference.cohen_kappa_score, weights="quadratic"),
    "jaccard": partial(reference.jaccard_score, average="samples", zero_division=0),
}
CASES = [(name, kind) for name in METRICS for kind in KINDS if name != "f1" or kind == "binary"]
CASES += [("f_beta", "binary"), ("cost", "binary"), ("cost", "multiclass"), ("jaccard", "multilabel")]
CASES += [("balanced_accuracy", "multiclass"), ("kappa", "binary")]


def under(name, targets):
    metric = name if name in METRICS else plugins.pin(f"own_metrics:{name}", METRICS, Path(__file__).parent)
    return Targets(tuple(replace(target, metric=metric) for target in targets))


def score(targets, truth, decisions):
    return mean_score(score_targets(targets, truth, decisions))


def example(targets, rows):
    generator = np.random.default_rng(0)
    truth = random_labels(targets, generator, rows)
    return truth, noisy(truth, generator)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_the_contract(name, kind):
    targets = under(name, KINDS[kind])
    [target] = targets
    truth, probabilities = example(targets, 150)
    truth[:10] = NAN
    decisions = decide(targets, probabilities, halves(targets))
    own = score(targets, truth, decisions)
    assert own < score(targets, truth, truth)
    if name in REFERENCES:
        arrays = [target.per_label(each[10:]).astype(int) for each in (truth, decisions)]
        arrays = arrays if kind == "multilabel" else [each.argmax(axis=1) for each in arrays]
        assert own == pytest.approx(REFERENCES[name](*arrays))

    low, high = bootstrap_intervals(targets, truth, decisions, seed=0, resamples=60)[target.name]
    assert low < own < high
    draws = paired_draws(targets, truth, {"a": decisions, "b": decisions.copy()}, seed=0, resamples=10)
    np.testing.assert_array_equal(draws["a"][target.name], draws["b"][target.name])

    thresholds = fit_thresholds(targets, truth, np.float32(np.nan_to_num(truth) * 0.2 + 0.1))
    assert np.isfinite(thresholds).all() and (thresholds > 0).all()
    separated = decide(targets, np.float32(np.nan_to_num(truth) * 0.2 + 0.1), thresholds)
    assert score(targets, truth, separated) == score(targets, truth, truth)


@pytest.mark.parametrize("name", ["mcc", "accuracy", "jaccard"])
def test_a_resample_scores_as_its_rows_do(name):
    targets = under(name, LABELS)
    truth, probabilities = example(targets, 80)
    truth[::7, 1] = NAN
    decisions = decide(targets, probabilities, halves(targets))
    picks = np.random.default_rng(1).integers(80, size=(5, 80))
    expected = [score(targets, truth[rows], decisions[rows]) for rows in picks]
    assert paired_draws(targets, truth, {"": decisions}, 1, 5)[""]["tags"] == pytest.approx(expected)
    [outcome] = outcomes(targets, truth, decisions)
    assert draws_of_size(outcome, 80, np.random.default_rng(1), 5) == pytest.approx(expected)


def test_rows_drawn_by_kind_agree_with_counts():
    truth, probabilities = example(BINARY, 200)
    decisions = decide(BINARY, probabilities, halves(BINARY))
    [target] = under("kappa", BINARY)
    draws = paired_draws(Targets((target,)), truth, {"": decisions}, 0, 100)[""]["spam"]
    assert draws.mean() == pytest.approx(score(Targets((target,)), truth, decisions), abs=0.02)
    assert 0.03 < draws.std() < 0.08


def test_a_resample_with_no_score_does_not_spoil_the_interval():
    truth = column(1, 0, 0)
    intervals = bootstrap_intervals(under("kappa", BINARY), truth, truth, 0, 20)
    assert intervals == {"spam": pytest.approx((0.025 ** (1 / 3), 1))}


def skewed(kind, seed, rows):
    """Probabilities as class weights leave them: too high for the rare labels."""
    generator = np.random.default_rng(seed)
    if kind == "multiclass":
        truth = np.eye(3)[generator.choice(3, rows, p=[0.8, 0.15, 0.05])]
        return np.float32(truth), np.float32(
            softmax(1.2 * (1.2 * truth + generator.normal(size=(rows, 3))), 1)
        )
    rates, signals = ([0.1], 1.3) if kind == "binary" else ([0.5, 0.1, 0.1], np.array([3, 0.7, 0.7]))
    truth = generator.random((rows, len(rates))) < rates
    logits = signals * (generator.normal(size=truth.shape) + signals * (truth - 0.5))
    return np.float32(truth), np.float32(expit(logits))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("binary", ("f1", "accuracy", "f_beta")),
        ("multiclass", ("macro_f1", "accuracy", "balanced_accuracy", "cost")),
        ("multilabel", ("macro_f1", "micro_f1")),
        ("multilabel", ("macro_f1", "accuracy")),
    ],
)
def test_on_new_rows_each_metric_is_best_served_by_its_own_thresholds(kind, names):
    tasks = {name: under(name, KINDS[kind]) for name in names}
    fitted = {name: fit_thresholds(targets, *skewed(kind, 0, 4000)) for name, targets in tasks.items()}
    truth, probabilities = skewed(kind, 1, 30_000)
    for name, targets in tasks.items():
        scores = {
            by: score(targets, truth, decide(targets, probabilities, own)) for by, own in fitted.items()
        }
        assert scores.pop(name) > max(scores.values()) + 0.005


def test_each_metric_picks_its_own_member():
    truth = column(*[1] * 20, *[0] * 180)
    wary, eager = column(*[1] * 8, *[0] * 192), column(*[1] * 40, *[0] * 160)
    for rule in (Rule(top=1, threshold=0.5), Rule(max_members=1, threshold=0.5)):
        for name, best in {"accuracy": 0, "f1": 1, "mcc": 1, "cost": 1}.items():
            [member] = choose_members(under(name, BINARY), truth, {0: wary, 1: eager}, rule)
            assert member.trial == best


def test_labels_are_weighed_as_the_metric_weighs_them():
    truth = matrix(*[[1, 0, 0]] * 16, *[[0, 1, 1]] * 2)
    common, rare = truth * np.float32([1, 0, 0]), truth * np.float32([0, 1, 1])
    for name, best in {"macro_f1": 1, "micro_f1": 0, "weighted_f1": 0, "accuracy": 0}.items():
        targets = under(name, LABELS)
        [member] = choose_members(targets, truth, {0: common, 1: rare}, Rule(top=1, threshold=0.5))
        assert member.trial == best
        units = scores_of(0, Tuner(targets, truth, common, fixed=0.5)).scores
        assert sum(unit.weight * own for unit, own in units.items()) == pytest.approx(
            score(targets, truth, common)
        )

    rule = Rule(top=1, per="label", threshold=0.5)
    members = choose_members(under("weighted_f1", LABELS), truth, {0: common, 1: rare}, rule)
    assert [member.columns for member in members] == [(0,), (1, 2)]
    with pytest.raises(UserError, match=r"tags is scored by subset accuracy\. Use --per target"):
        choose_members(under("accuracy", LABELS), truth, {0: common, 1: rare}, rule)


def test_below_zero_predicting_fewer_targets_is_no_advantage():
    [units] = selection_groups(under("cost", CHAIN), "task")
    scores = [dict.fromkeys(units, -10.0), {units[0]: -20.0}, dict.fromkeys(units, -30.0)]
    trials = [TrialScores(number, halves(CHAIN), own) for number, own in enumerate(scores)]
    assert [each.trial for each in cover(units, trials)] == [0]


@pytest.mark.parametrize("targets", [CHAIN, FAMILY])
def test_children_and_unpredicted_columns_are_tuned_under_any_metric(targets):
    targets = under("mcc", targets)
    truth, probabilities = example(targets, 100)
    assert 0.3 < mean_score(Tuner(targets, truth, probabilities).scores()) < 1
    probabilities[:, :2], truth[::3] = NAN, NAN
    tuner = Tuner(targets, truth, probabilities)
    assert (tuner.thresholds()[:2] == 0.5).all() and len(tuner.scores()) == 1


def test_end_to_end_follows_the_metric():
    truth = matrix([1, 1, NAN, NAN, NAN], [1, 0, 1, 0, 0], [1, 1, NAN, NAN, NAN], [0, NAN, NAN, NAN, NAN])
    decisions = matrix([1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [0, 1, 1, 0, 0], [0, 1, 1, 0, 0])
    for name in ("accuracy", "mcc"):
        targets = under(name, CHAIN)
        expected = REFERENCES[name](np.array([1, 0, 1, 2]), np.array([1, 0, 2, 2]))
        assert score(*end_to_end(targets, targets["aimed"], truth, decisions)) == pytest.approx(expected)


def test_margins_are_scaled_to_a_cost():
    truth = column(1, 0, 0, 0)
    assert (score_scale(under("cost", BINARY), truth), score_scale(under("mcc", BINARY), truth)) == (200, 1)
