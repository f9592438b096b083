import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm

from orchestrator.errors import UserError
from orchestrator.targets import Target, Targets
from orchestrator.voting.operating_points import (
    Goal,
    Judged,
    OperatingPoint,
    Ranking,
    Rates,
    choose_cut,
    lower_bound,
    missed_warnings,
    parse_goals,
)
from tests.voting.examples import CHAIN, CLASSES, LABELS, NAN, matrix


def goal(measure, wanted, confidence=0.99):
    return Goal("flag", "spam", "yes", measure, wanted, confidence)


def ranked(*right):
    return Ranking(np.linspace(1, 0, len(right)), np.array(right, dtype=bool), sum(right))


def test_the_bound_is_that_of_the_exact_binomial_test():
    exact = binomtest(45, 50, alternative="greater").proportion_ci(0.99).low
    assert lower_bound(np.array([45, 0]), 50, 0.99) == pytest.approx([exact, 0])


def test_a_cut_leaves_a_margin_and_costs_no_more_than_it_must():
    rows = ranked(*[1] * 50, *[0] * 50, *[1] * 3, *[0] * 10)
    precise, thorough = (choose_cut(goal(measure, 0.9), rows) for measure in ("precision", "recall"))
    assert rows.at(precise.threshold) == Rates(1, 50 / 53, 50 / 113, 50, 53)
    # 50 of 53 are over 90%, but assure only 82%.
    assert rows.at(thorough.threshold).flagged == 103 and precise.reachable and thorough.reachable


def test_a_goal_out_of_reach_gets_the_nearest_that_is_not():
    rows = ranked(*[1] * 20, *[0, 1] * 20)
    point = choose_cut(goal("precision", 0.9), rows)
    assert not point.reachable and point.assured == pytest.approx(0.01 ** (1 / 20))
    assert "cannot be reached with 99% confidence. The nearest that can is 79.4%" in point.warning.message
    assert choose_cut(goal("precision", 0.794), rows).reachable


def test_with_no_right_row_nothing_is_flagged():
    point = choose_cut(goal("recall", 0.9), ranked(0, 0))
    assert point.threshold > 1 and "always 0" in point.warning.message


def test_a_cut_cannot_part_equal_scores():
    rows = Ranking(np.full(200, 0.7), np.arange(200) < 100, 100)
    assert not choose_cut(goal("precision", 0.6), rows).reachable


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_the_goal_holds_in_the_population_about_as_often_as_is_stated(measure):
    generator, met = np.random.default_rng(0), []
    for _ in range(300):
        right = generator.random(1000) < 0.3
        rows = Ranking(expit(generator.normal(2.0 * right)), right, int(right.sum()))
        threshold = choose_cut(goal(measure, 0.8, 0.95), rows).threshold
        found, false = norm.sf(np.log(threshold / (1 - threshold)), [2, 0])
        met.append((found if measure == "recall" else 0.3 * found / (0.3 * found + 0.7 * false)) >= 0.8)
    assert 0.93 <= np.mean(met) < 1


def test_answers_are_ranked_by_the_probability_of_the_votes_own_label():
    truth, voted = matrix([1, 0, 0], [0, 1, 0], [NAN] * 3), matrix([1, 0, 0], [0, 0, 1], [1, 0, 0])
    probabilities = np.array([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [1, 0, 0]])
    rows = Judged.of(CLASSES, truth, voted, probabilities).ranking("topic", None)
    assert rows.scores.tolist() == [0.8, 0.3] and rows.at(0.5) == Rates(1, 0.5, 0.5, 1, 2)
    rows = Judged.of(LABELS, truth, voted, probabilities).ranking("tags", None)
    assert rows.scores == pytest.approx([0.8 * 0.9 * 0.9, 0.9 * 0.4 * 0.3]) and rows.right.tolist() == [
        True,
        False,
    ]


def test_a_shortfall_is_reported_only_beyond_chance():
    point = OperatingPoint(goal("precision", 0.9), 0.5, 0.91)
    few, many = (Rates(0.8, 0.5, 0.1, rows, 500) for rows in (10, 200))
    [warning] = missed_warnings("week2.csv", [(point, few), (point, many), (point, Rates(0, 0, 0, 0, 5))])
    assert "80.0% on 200 rows" in warning.message


COLONS = Targets((Target("tag", "multiclass", ("a:b", "b", "tag")),))


@pytest.mark.parametrize(
    ("targets", "written", "read"),
    [
        (CHAIN, "x=YES:0.9", ("offensive", "yes", 0.9)),
        (CHAIN, "x=victim:group:85%", ("victim", "group", 0.85)),
        (CHAIN, "x=aimed:0.9", ("aimed", "aimed", 0.9)),
        (CHAIN, "x=victim:*:0.9", ("victim", None, 0.9)),
        (CLASSES, "x=0,95", ("topic", None, 0.95)),
        (CLASSES, "x=topic:0.95", ("topic", None, 0.95)),
        (COLONS, "x=a:b:0.9", ("tag", "a:b", 0.9)),
    ],
)
def test_goals_are_read_as_people_type_them(targets, written, read):
    [found] = parse_goals(targets, [("precision", written)], 0.99, ())
    assert (found.target, found.label, found.wanted) == read


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["yes:0.9"], "write NAME=LABEL:SHARE"),
        (["x=yes:90"], "between 0 and 1"),
        (["x=yes:1"], "between 0 and 1"),
        (["x=gruop:0.9"], "Did you mean 'group'"),
        (["x=0.9"], "several targets fit"),
        (["x=victim:0.9"], "recall is of one label"),
        (["ID=yes:0.9"], "has a column 'ID'"),
        (["x=yes:0.9", "x=no:0.9"], "has a column 'x'"),
    ],
)
def test_a_mistaken_goal_is_refused_with_its_cause(written, cause):
    with pytest.raises(UserError, match=cause):
        parse_goals(CHAIN, [("recall", each) for each in written], 0.99, ["id"])
