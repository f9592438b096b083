import numpy as np
import pytest
from hypothesis import given
from scipy.special import expit, softmax

from orchestrator.ensembling.probabilities import calibrated
from orchestrator.targets import Target, Targets
from orchestrator.voting.calibration import (
    Calibration,
    by_label,
    fit_calibration,
    given_by_label,
    reliability,
    where_they_apply,
)
from orchestrator.voting.label_errors import label_errors
from orchestrator.voting.operating_points import Goal
from orchestrator.voting.selection import Member, Rule, Selector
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

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TREE = Targets(
    (
        *CLASSES,
        Target(
            "leaf",
            "multiclass",
            ("a1", "a2", "any"),
            parent="topic",
            when=("a", "b"),
            under=(("a",), ("a",), ("a", "b")),
        ),
    )
)


def fitted(targets, truth, *answers):
    members = [Member(number, halves(targets), tuple(range(targets.width))) for number in range(len(answers))]
    return fit_calibration(targets, truth, members, dict(enumerate(answers)))


@pytest.mark.parametrize("targets", [BINARY, CLASSES, LABELS], ids=lambda each: each.scored[0].kind)
def test_the_true_probabilities_come_back_from_an_overconfident_member_beside_one_of_noise(targets):
    generator, exclusive = np.random.default_rng(0), targets is CLASSES
    squashed = (lambda logits: softmax(logits, axis=1)) if exclusive else expit
    logits = generator.normal(-np.arange(targets.width) / 2 - 1, 1.2, (8000, targets.width))
    true = squashed(logits)
    truth = np.float32(generator.multinomial(1, true) if exclusive else generator.random(true.shape) < true)
    answers = [
        np.float32(squashed(each))
        for each in (2 * logits + np.arange(targets.width) + 1, generator.normal(size=true.shape))
    ]
    found = fitted(targets, truth, *answers).probabilities(targets, enumerate(answers))
    assert np.abs(answers[0] - true).mean() > 0.05
    assert np.abs(found[:, -targets.width :] - true).mean() < 0.012


def test_a_members_models_are_averaged_in_log_odds():
    calibration = Calibration({7: np.array([2.0])}, np.array([np.log(2)]))
    # Odds of 1 and 9 have a geometric mean of 3, and 2 * 3² is 18.
    found = calibration.probabilities(BINARY, [(7, column(0.5)), (7, column(0.9))])
    assert found[0] == pytest.approx([1 / 19, 18 / 19])


def test_a_tree_shares_each_parents_probability_among_its_own_classes():
    calibration = Calibration({0: np.ones(6)}, np.zeros(6))
    found = calibration.probabilities(TREE, [(0, matrix([0.5, 0.3, 0.2, 0.6, 0.2, 0.2]))])
    assert found[0] == pytest.approx([0.5, 0.3, 0.2, 0.3, 0.1, 0.1 + 0.3])


@quickly
@given(seeds)
def test_a_child_is_never_likelier_than_its_parent(seed):
    generator = np.random.default_rng(seed)

    def probabilities(targets):
        truth = random_labels(targets, generator, 30)
        answers = [noisy(truth, generator, 4), truth]
        truth[generator.random(30) < generator.random(), 1:] = NAN
        return fitted(targets, truth, *answers).probabilities(targets, enumerate(answers))

    chain, family = probabilities(CHAIN), probabilities(FAMILY)
    assert chain[:, :2].sum(axis=1) == pytest.approx(1) and chain[:, 2:4].sum(axis=1) == pytest.approx(
        chain[:, 1]
    )
    assert chain[:, 4:].sum(axis=1) == pytest.approx(chain[:, 2])
    assert (family[:, 2:] <= family[:, 1:2]).all() and (family >= 0).all()


def test_what_an_ancestor_rules_out_is_a_no_and_a_missing_label_stays_missing():
    labels = matrix([0, NAN, NAN, NAN, NAN], [1, 0, NAN, NAN, NAN])
    np.testing.assert_array_equal(
        by_label(CHAIN, labels), [[1, 0, 0, 0, 0, 0, 0], [0, 1, 1, 0, NAN, NAN, NAN]]
    )


def test_the_calibration_error_weighs_each_bin_by_its_rows():
    stated, truth = np.array([[0.9], [0.9], [0.9], [0.1], [0.5]]), column(1, 1, 0, 0, NAN)
    found = reliability(BINARY["spam"], np.c_[1 - truth, truth], np.c_[1 - stated, stated])
    assert found.error == pytest.approx((3 * (0.9 - 2 / 3) + 0.1) / 4)
    found = reliability(CLASSES["topic"], matrix([1, 0, 0], [0, 0, 1]), np.array([[0.7, 0.2, 0.1]] * 2))
    assert found.error == pytest.approx(0.2)


def test_the_best_of_many_members_of_noise_assures_nothing():
    generator = np.random.default_rng(0)
    truth = random_labels(BINARY_MACRO, generator, 600, rate=0.5)
    selector = Selector(
        BINARY_MACRO, truth, {n: noisy(truth, generator, 0) for n in range(30)}, np.arange(600) % 3
    )
    found = calibrated(selector, Rule(), truth, [Goal("x", "spam", "yes", "precision", 0.6, 0.99)])
    assert not found.points[0].reachable and found.out_of_fold.probabilities.std() < 0.1


def test_a_label_that_a_sample_has_too_many_of_is_made_as_rare_as_in_the_table():
    generator = np.random.default_rng(0)
    truth = random_labels(BINARY, generator, 2000, rate=0.2)
    selector = Selector(BINARY, truth, {0: noisy(truth, generator)}, np.arange(2000) % 3)
    goals = [Goal("x", "spam", "yes", "precision", 0.7, 0.99)]
    table = np.concatenate([truth, *[truth[truth[:, 0] == 0]] * 2])
    plain, rarer = (calibrated(selector, Rule(), truth, goals, each) for each in (None, table))
    assert plain.calibration.bias - rarer.calibration.bias == pytest.approx(np.log(3), abs=1e-4)
    # Odds of 7 to 3 in use are 7 to 1 here.
    assert (
        plain.out_of_fold.rates(plain.points[0]).precision
        < 7 / 8
        < rarer.out_of_fold.rates(rarer.points[0]).precision
    )


def test_a_samples_excess_is_taken_once_among_classes_and_once_down_a_hierarchy():
    def shift(targets, truth, common):
        selector = Selector(
            targets, truth, {0: noisy(truth, np.random.default_rng(0))}, np.arange(len(truth)) % 3
        )
        tables = None, np.concatenate([truth, *[truth[common]] * 9])
        return np.subtract(
            *(calibrated(selector, Rule(), truth, (), each).calibration.bias for each in tables)
        )

    classes = random_labels(CLASSES, np.random.default_rng(0), 300)
    assert np.diff(shift(CLASSES, classes, classes[:, 0] == 1)) == pytest.approx([np.log(10), 0], abs=1e-4)
    family = random_labels(FAMILY, np.random.default_rng(0), 300)
    family = family * family[:, :1]
    assert shift(FAMILY, family, family[:, 0] == 0) == pytest.approx([np.log(10), 0, 0], abs=1e-4)


@pytest.mark.parametrize("labelled", [0, 5, 10])
def test_a_partly_labelled_child_is_judged_on_a_fair_sample(labelled):
    labels = matrix(*[[0, 0, 0]] * 40, *[[1, 1, 0]] * labelled, *[[1, NAN, NAN]] * (10 - labelled))
    child = given_by_label(FAMILY, labels)[:, 2]
    assert ((child == 0).sum(), (child == 1).sum()) == (4 * labelled, labelled)


def test_a_child_is_explained_given_its_parent():
    assert where_they_apply(FAMILY, np.array([[0.8, 0.2, 0.1, 0.05]]))[0] == pytest.approx(
        [0.8, 0.2, 0.5, 0.25]
    )


def listed(targets, truth, probabilities):
    found = label_errors(targets, by_label(targets, truth), np.array(probabilities))
    return [(each.row, each.label, each.given, each.suggested) for each in found]


def both(*second):
    return [[1 - each, each] for each in second]


def test_a_label_error_has_a_far_likelier_rival():
    truth = column(1, 1, 1, 0, 0, 0, 0, 0, 1, NAN)
    probabilities = both(0.9, 0.9, 0.9, 0.1, 0.1, 0.1, 0.9, 0.6, 0.01, 1)
    assert listed(BINARY, truth, probabilities) == [(8, None, 1, 0), (6, None, 0, 1)]


def test_a_label_that_the_model_never_finds_is_not_doubted():
    assert listed(BINARY, column(1, 1, 0, 0), both(0.01, 0.01, 0.1, 0.1)) == []


def test_lacking_a_rare_label_takes_more_than_the_usual_probability():
    found = listed(BINARY, column(1, 1, 1, 1, 0, 0), both(0.9, 0.9, 0.1, 0.01, 0.02, 0.02))
    assert found == [(3, None, 1, 0)]


def test_each_label_of_a_multi_label_target_is_judged_alone():
    truth = matrix([0, 1, 0], [0, 1, 0], [1, 0, 0])
    assert listed(LABELS, truth, [[0.95, 0.9, 0], [0.1, 0.9, 0], [0.9, 0.1, 0]]) == [(0, "x", 0, 1)]
