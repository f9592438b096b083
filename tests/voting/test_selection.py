from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orchestrator.errors import UserError
from orchestrator.voting.costs import Cost
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import (
    SHORTLIST,
    Member,
    Rule,
    Selector,
    cross_fitted_comparison,
    cross_fitted_decisions,
    vote_out_of_fold,
)
from tests.voting.examples import (
    BINARY,
    BINARY_MACRO,
    CHAIN,
    FAMILY,
    LABELS,
    NAN,
    choose_members,
    column,
    halves,
    noisy,
    random_labels,
)

TRUTH = column(*[1] * 6, *[0] * 6)


def wrong_on(*rows):
    """Surer when wrong than when right, so that a mistake wins an even split."""
    probabilities = 0.2 + 0.6 * TRUTH
    probabilities[list(rows)] = 1 - TRUTH[list(rows)]
    return probabilities


def trials(members):
    return [member.trial for member in members]


def columns(members):
    return {member.trial: member.columns for member in members}


# 7 and 3 are best alone but share a mistake. 5 and 9 err elsewhere, so with 7 they make none.
CANDIDATES = {3: wrong_on(0, 6), 5: wrong_on(1, 2, 7), 7: wrong_on(0), 9: wrong_on(3, 4, 8, 9)}


def test_greedy_choice_goes_past_a_step_that_gains_nothing():
    candidates = {trial: CANDIDATES[trial] for trial in (5, 7, 9)}
    members = choose_members(BINARY, TRUTH, candidates, Rule(threshold=0.5))
    assert trials(members)[0] == 7 and len(members) == 3
    assert_array_equal(vote_out_of_fold(BINARY, members, candidates).decisions, TRUTH)


def test_members_that_add_nothing_are_dropped_and_the_earlier_trial_wins_a_tie():
    assert trials(choose_members(BINARY, TRUTH, dict.fromkeys([4, 2, 8], wrong_on(0)), Rule())) == [2]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_members": 1}, [7]),
        ({"max_members": 1, "top": 3}, [7, 3, 5]),
        ({"top": 99}, [7, 3, 5, 9]),
        ({"max_members": 1, "everyone": True}, [7, 3, 5, 9]),
    ],
)
def test_rules(settings, expected):
    members = choose_members(BINARY, TRUTH, CANDIDATES, Rule(threshold=0.4, **settings))
    assert trials(members) == expected
    assert all(member.thresholds == pytest.approx([0.4]) for member in members)


@pytest.mark.parametrize("settings", [{"top": 0}, {"max_members": -1}])
def test_a_rule_needs_room_for_a_member(settings):
    with pytest.raises(UserError, match="1 or more"):
        Rule(**settings)


def specialists():
    """Trial n is right on column n of FAMILY and guesses on the others."""
    generator = np.random.default_rng(0)
    truth = random_labels(FAMILY, generator, 200, rate=0.5)
    truth[:, 1:] *= truth[:, :1]
    return truth, {n: noisy(truth, generator, signal=9 * np.eye(3)[n]) for n in range(3)}


def test_members_per_label_vote_only_where_they_were_chosen():
    truth, candidates = specialists()
    members = choose_members(FAMILY, truth, candidates, Rule(per="label"))
    assert columns(members) == {0: (0,), 1: (1,), 2: (2,)}
    assert_array_equal(vote_out_of_fold(FAMILY, members, candidates).decisions, truth)


def test_the_cap_applies_to_each_target_and_a_trial_is_listed_once():
    truth, candidates = specialists()
    members = choose_members(FAMILY, truth, {0: candidates[0]}, Rule(per="target"))
    assert [member.columns for member in members] == [(0, 1, 2)]
    candidates[1][:, 2] = truth[:, 2]
    members = choose_members(FAMILY, truth, candidates, Rule(max_members=1, per="target"))
    assert columns(members) == {0: (0,), 1: (1, 2)}


@pytest.mark.parametrize("rule", [Rule(max_members=1), Rule(top=1), Rule(per="target"), Rule(everyone=True)])
def test_partial_candidates_are_combined_to_cover_every_column(rule):
    truth, candidates = specialists()
    partial = {n: np.where(np.arange(3) == n, each, NAN) for n, each in candidates.items()}
    assert columns(choose_members(FAMILY, truth, partial, rule)) == {0: (0,), 1: (1,), 2: (2,)}
    del partial[2]
    with pytest.raises(UserError, match="label 'y' of target 'tags'"):
        choose_members(FAMILY, truth, partial, rule)


def test_the_cap_holds_where_one_trial_covers_everything():
    truth, candidates = specialists()
    candidates = {0: np.where(np.arange(3) == 0, truth, NAN), 1: candidates[1]}
    assert trials(choose_members(FAMILY, truth, candidates, Rule(max_members=1))) == [1]


def test_no_candidates_is_the_users_to_put_right():
    with pytest.raises(UserError, match="target 'spam'"):
        choose_members(BINARY, TRUTH, {}, Rule())


def sweep(targets, count, signal, seed=0, rows=200):
    generator = np.random.default_rng(seed)
    truth = random_labels(targets, generator, rows, rate=0.5)
    return truth, {trial: noisy(truth, generator, signal) for trial in range(count)}, np.arange(rows) % 4


@pytest.mark.parametrize("targets", [CHAIN, FAMILY])
@pytest.mark.parametrize("per", ["task", "target", "label"])
def test_a_parts_labels_have_no_say_in_its_decisions(targets, per):
    truth, candidates, parts = sweep(targets, 6, signal=0.5)
    before = cross_fitted_decisions(targets, truth, candidates, parts, Rule(per=per))
    truth[parts == 0] = truth[parts == 1]
    after = cross_fitted_decisions(targets, truth, candidates, parts, Rule(per=per))
    assert_array_equal(before[parts == 0], after[parts == 0])
    assert not np.isnan(after).any() and (before != after).any()


def test_on_random_labels_the_estimate_stays_at_chance_and_the_naive_score_does_not():
    naive, estimates = [], []
    for seed in range(4):
        truth, candidates, parts = sweep(BINARY_MACRO, 100, signal=0, seed=seed)
        selector = Selector(BINARY_MACRO, truth, candidates, parts)
        members = selector.members(Rule())
        fitted = vote_out_of_fold(BINARY_MACRO, members, candidates).decisions
        [crossed] = selector.cross_fitted([(Rule(), False)])
        naive.append(mean_score(score_targets(BINARY_MACRO, truth, fitted)))
        estimates.append(mean_score(score_targets(BINARY_MACRO, truth, crossed)))
    assert np.mean(naive) > 0.6
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.04)


def test_a_comparison_equals_separate_calls_and_the_vote_beats_one_trial():
    truth, candidates, parts = sweep(CHAIN, 8, signal=0.5)
    systems = [(Rule(), False), (Rule(), True), (Rule(top=1), False), (Rule(threshold=0.5), False)]
    together = cross_fitted_comparison(CHAIN, truth, candidates, parts, systems)
    for decisions, (rule, soft) in zip(together, systems, strict=True):
        assert_array_equal(decisions, cross_fitted_decisions(CHAIN, truth, candidates, parts, rule, soft))
    hard, _, single, _ = (mean_score(score_targets(CHAIN, truth, decisions)) for decisions in together)
    assert hard > single + 0.05


def test_one_part_is_enough_only_where_nothing_is_chosen():
    parts = np.zeros(len(TRUTH), dtype=np.int64)
    decisions = cross_fitted_decisions(
        BINARY, TRUTH, {0: wrong_on()}, parts, Rule(threshold=0.5, everyone=True)
    )
    assert_array_equal(decisions, TRUTH)
    with pytest.raises(ValueError, match="two parts"):
        cross_fitted_decisions(BINARY, TRUTH, CANDIDATES, parts, Rule())


def field_of(seed, rows, *signals):
    generator = np.random.default_rng(seed)
    truth = random_labels(BINARY_MACRO, generator, rows, rate=0.5)
    return truth, {number: noisy(truth, generator, signal) for number, signal in enumerate(signals)}


def test_a_strong_member_outvotes_weak_ones_where_rows_are_many():
    truth, candidates = field_of(0, 20_000, 1.2, *[0.55] * 4)
    strong, *weak = members = choose_members(BINARY_MACRO, truth, candidates, Rule())
    assert strong.trial == 0 and strong.most_votes > 1 and {each.most_votes for each in weak} == {1}

    def score(members):
        decisions = vote_out_of_fold(BINARY_MACRO, members, candidates).decisions
        return mean_score(score_targets(BINARY_MACRO, truth, decisions))

    assert score(members) > max(score([strong]), score([replace(strong, votes=()), *weak])) + 0.005


def test_chance_seldom_gives_a_member_another_vote_where_rows_are_few(monkeypatch):
    def repeated():
        fields = (field_of(seed, 150, *[0.7] * 5) for seed in range(10))
        chosen = (choose_members(BINARY_MACRO, *field, Rule()) for field in fields)
        return sum(any(member.votes for member in members) for members in chosen)

    guarded = repeated()
    monkeypatch.setattr("orchestrator.voting.selection.CHANCE", 0)
    assert guarded <= 2 and repeated() >= 5


def test_several_votes_count_as_so_many_members_with_one():
    _, candidates = field_of(0, 200, 1, 1, 1)
    candidates = {number: np.tile(each, 3) for number, each in candidates.items()}
    members = [Member(number, halves(LABELS), (0, 1, 2)) for number in candidates]
    members[0] = replace(members[0], columns=(2, 0), votes=(3, 2))
    singles = [each for member in members for each in member.single_votes()]
    assert [each.columns for each in singles[:3]] == [(2, 0), (2, 0), (2,)]
    for soft in (False, True):
        whole, split = (vote_out_of_fold(LABELS, each, candidates, soft) for each in (members, singles))
        assert_array_equal(whole.decisions, split.decisions)
        assert_array_equal(whole.shares, split.shares)


def test_the_best_of_an_unlike_family_is_weighed_though_many_score_more():
    truth, candidates = field_of(0, 3000, *[1] * SHORTLIST, 0.9, 0.8)
    # These make the same mistakes.
    candidates |= dict.fromkeys(range(SHORTLIST), candidates[0])
    families = dict.fromkeys(candidates, "alike") | dict.fromkeys((SHORTLIST, SHORTLIST + 1), "unlike")
    assert trials(Selector(BINARY_MACRO, truth, candidates).members(Rule())) == [0]
    assert trials(Selector(BINARY_MACRO, truth, candidates, None, families).members(Rule())) == [0, SHORTLIST]


@pytest.mark.parametrize(("most", "trials"), [(0.5, {4}), (3.2, {1, 2, 3}), (10, {0})])
def test_a_limit_on_cost_counts_a_shared_pass_once(most, trials):
    generator = np.random.default_rng(0)
    truth = random_labels(BINARY, generator, 3000)
    candidates = {number: noisy(truth, generator, signal) for number, signal in enumerate((5, 1, 1, 1, 0.2))}
    on_trunk = Cost({"trunk": np.full(3, 2.0)}, np.full(3, 0.3))
    costs = {0: Cost({}, np.full(3, 9.0)), 4: Cost({}, np.full(3, 0.4))} | dict.fromkeys((1, 2, 3), on_trunk)
    selector = Selector(BINARY, truth, candidates, np.arange(3000) % 3, costs=costs)
    assert {each.trial for each in selector.members(Rule(most_seconds=most))} == trials
