import numpy as np
import optuna
import pytest

from orchestrator.reporting.settings import importance
from orchestrator.voting.curves import curve, label_curves
from orchestrator.voting.intervals import Difference, interval, paired_draws, paired_test
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Rule, Selector, cross_fitted_comparison, growth
from orchestrator.voting.thresholds import decide
from tests.voting.examples import (
    BINARY,
    BINARY_MACRO,
    CHAIN,
    CLASSES,
    FAMILY,
    NAN,
    choose_members,
    column,
    halves,
    matrix,
    noisy,
    random_labels,
)


def test_the_p_value_is_twice_the_smaller_tail():
    # Of the 39 gaps, -1 and 0 are not above zero: 2 * (2 + 1) / (39 + 1).
    gap = paired_test(18, np.arange(39.0), np.ones(39))
    assert (gap.value, gap.low, gap.high, gap.p_value) == pytest.approx((18, -0.05, 36.05, 0.15))
    assert paired_test(-18, np.ones(39), np.arange(39.0)).p_value == pytest.approx(0.15)


def test_equal_systems_do_not_differ():
    truth, decisions = column(*[1, 1, 0, 0] * 10), column(*[1, 0, 1, 0] * 10)
    draws = paired_draws(BINARY, truth, {"a": decisions, "b": decisions}, seed=0)
    assert draws["a"]["spam"].std() > 0.05
    assert paired_test(0, draws["a"]["spam"], draws["b"]["spam"]) == Difference(0, 0, 0, 1)


@pytest.mark.parametrize("targets", [BINARY, CHAIN], ids=["few kinds of row", "many kinds"])
def test_paired_draws_agree_with_resampling_the_rows(targets):
    generator = np.random.default_rng(0)
    truth = random_labels(targets, generator, 300)
    ours = decide(targets, noisy(truth, generator), halves(targets))
    theirs = np.where(np.arange(300)[:, None] < 40, ours[::-1], ours)
    truth[::7, -targets.scored[-1].width :] = NAN
    gaps = [
        mean_score(score_targets(targets, truth[rows], ours[rows]))
        - mean_score(score_targets(targets, truth[rows], theirs[rows]))
        for rows in generator.integers(300, size=(500, 300))
    ]
    draws = paired_draws(targets, truth, {"ours": ours, "theirs": theirs}, seed=1)
    gap = paired_test(0, *(np.mean(list(each.values()), axis=0) for each in draws.values()))
    assert (gap.low, gap.high) == pytest.approx(interval(np.array(gaps)), abs=0.008)


def test_a_curve_cuts_only_between_distinct_scores():
    scores = matrix(0.9, 0.7, 0.7, 0.4, 0.2, -np.inf)
    found = curve(np.array([1, 1, 0, 0, 1, 1], dtype=bool), scores, scores >= 0.3)
    assert found.recall == pytest.approx([1 / 4, 2 / 4, 2 / 4, 3 / 4])
    assert found.precision == pytest.approx([1, 2 / 3, 2 / 4, 3 / 5])
    assert found.chosen == (0.5, 0.5)


@pytest.mark.parametrize("targets", [CLASSES, FAMILY])
def test_the_marked_threshold_is_on_the_curve_and_gives_the_labels_scores(targets):
    generator, target = np.random.default_rng(0), targets.scored[-1]
    truth, thresholds = random_labels(targets, generator, 900), matrix(0.4, 0.7, 0.5)
    probabilities, columns = noisy(truth, generator), range(3)[targets.columns(target)]
    scores = score_targets(targets, truth, decide(targets, probabilities, thresholds))[target.name]
    curves = dict(label_curves(targets, target, truth, probabilities, thresholds, columns))
    for found, own in zip(curves.values(), scores.per_label.values(), strict=True):
        assert found.chosen == pytest.approx((own.recall, own.precision))
        assert np.hypot(found.recall - own.recall, found.precision - own.precision).min() < 1e-6


@pytest.mark.parametrize("cap", ["max_members", "top"])
def test_each_step_is_what_that_cap_would_choose_and_estimate(cap):
    generator = np.random.default_rng(0)
    truth, parts = random_labels(FAMILY, generator, 150), np.arange(150) % 3
    # Only one trial predicts the parent, so the smallest ensemble has two members.
    candidates = {number: noisy(truth, generator, 0.6) * matrix(NAN, 1, 1) for number in range(1, 6)}
    candidates[0] = truth * matrix(1, NAN, NAN)
    rules = [Rule(**{cap: size}) for size in range(1, 6)]
    steps = growth(Selector(FAMILY, truth, candidates, parts), rules[-1], most_rows=150)
    expected = cross_fitted_comparison(FAMILY, truth, candidates, parts, [(rule, False) for rule in rules])
    assert len(steps[0].members) == 2 < len(steps[-1].members)
    for step, rule, decisions in zip(steps, rules, expected, strict=True):
        np.testing.assert_array_equal(step.decisions, decisions)
        assert [m.trial for m in step.members] == [
            m.trial for m in choose_members(FAMILY, truth, candidates, rule, parts)
        ]


@pytest.mark.parametrize("most_rows", [100, 400])
def test_more_members_of_noise_stay_at_chance(most_rows):
    generator = np.random.default_rng(0)
    truth = random_labels(BINARY_MACRO, generator, 400, rate=0.5)
    candidates = {number: noisy(truth, generator, 0) for number in range(30)}
    steps = growth(Selector(BINARY_MACRO, truth, candidates, np.arange(400) % 3), Rule(5), most_rows)
    assert max(mean_score(score_targets(BINARY_MACRO, truth, step.decisions)) for step in steps) < 0.56


def random_settings(generator, count):
    return [
        {"rate": generator.random(), "pooling": str(generator.choice(["first", "mean"])), "fixed": 1}
        | ({"loss": "focal", "gamma": generator.random()} if number % 2 else {"loss": "plain"})
        for number in range(count)
    ]


def test_a_conditional_field_gets_little_credit_for_its_condition():
    generator = np.random.default_rng(0)
    settings = random_settings(generator, 30)
    found = importance(settings, [(s["loss"] == "focal") + generator.normal(0, 0.1) for s in settings])
    assert found.beyond_chance and "fixed" not in found.shares
    assert found.shares["loss"] > 0.7 and found.shares["gamma"] < 0.1


def test_a_conditional_field_is_found_where_it_matters():
    settings = random_settings(np.random.default_rng(0), 60)
    shares = importance(settings, [s.get("gamma", 0.5) + s["rate"] / 100 for s in settings]).shares
    assert max(shares, key=shares.get) == "gamma"


def test_the_shares_are_those_that_optuna_gives_for_a_study_of_its_own():
    def objective(trial):
        score = trial.suggest_int("epochs", 1, 5) / 5
        if trial.suggest_categorical("loss", ["plain", "focal"]) == "focal":
            score += trial.suggest_categorical("gamma", [1, 2, 3]) / 2 - 1
        return score + trial.number / 1000

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=24)
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
    found = importance([trial.params for trial in study.trials], [trial.value for trial in study.trials])
    assert found.shares == pytest.approx(optuna.importance.get_param_importances(study, evaluator=evaluator))


def test_noise_equal_scores_and_few_trials_name_no_field():
    generator = np.random.default_rng(0)
    assert not importance(random_settings(generator, 30), generator.random(30)).beyond_chance
    assert importance(random_settings(generator, 30), [0.5] * 30) is None
    assert importance(random_settings(generator, 9), range(9)) is None
