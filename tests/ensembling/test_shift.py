from dataclasses import replace

import numpy as np
import pytest

from orchestrator.ensembling.shift import shift_warnings
from orchestrator.targets import Target, Targets
from tests.corpus.made_up_rows import MOOD, classes, inside, made_up, only

TRAIN, HELD = made_up(MOOD, 600), made_up(MOOD, 400, seed=1)


def right(labels, share, seed=None):
    """Decisions of which that share is right: exactly, or by chance if there is a seed."""
    places = (
        np.arange(len(labels)) / len(labels)
        if seed is None
        else np.random.default_rng(seed).random(len(labels))
    )
    wrong = 1 - labels if labels.shape[1] == 1 else np.roll(labels, 1, axis=1)
    return np.where(places[:, None] < share, labels, wrong)


def said(score, tfidf=0.3, train=TRAIN, held=HELD, estimate=0.8, cleaning=()):
    out_of_fold = train.labels, right(train.labels, estimate)
    decided = right(held.labels, score), right(held.labels, tfidf)
    warnings = shift_warnings(Targets((MOOD,)), "test", train, held, cleaning, out_of_fold, *decided, 0)
    return {warning.kind: warning.message for warning in warnings}


def test_a_score_far_from_the_estimate_is_given_with_it():
    message = said(0.5)["shift"]
    assert message.startswith("On test, mood scores 0.499, far below the estimate of 0.800")
    assert "Nothing was found to tell" in message
    assert "far above the estimate of 0.800" in said(0.99)["shift"]
    assert said(0.75) == said(0.89) == {}


def test_the_sizes_of_both_sets_widen_what_is_expected():
    assert "shift" in said(0.65)
    assert said(0.65, held=HELD.take(range(20))) == said(0.65, train=TRAIN.take(range(20))) == {}
    assert said(0.9, estimate=1, held=HELD.take(range(10))) == {}


@pytest.mark.parametrize(("target", "size"), [(MOOD, 30), (MOOD, 400), (classes(60), 60)])
def test_like_rows_are_quiet(target, size):
    train, held = made_up(target, 300), made_up(target, size, seed=1)
    for seed in range(10):
        out_of_fold, decided = (
            (train.labels, right(train.labels, 0.7, seed)),
            right(held.labels, 0.7, seed + 99),
        )
        assert (
            shift_warnings(Targets((target,)), "test", train, held, (), out_of_fold, decided, decided, 0)
            == []
        )


def test_labels_that_a_split_lacks_are_no_shift():
    targets = Targets((Target("tags", "multilabel", tuple("abcd")),))
    truth = np.zeros((600, 4), np.float32)
    truth[::2, 0] = truth[1::2, 1] = truth[:20, 2:] = 1
    common = truth * np.float32([1, 1, 0, 0])
    train, held = replace(TRAIN, labels=truth), replace(HELD, labels=common[:400])
    assert (
        shift_warnings(targets, "test", train, held, (), (truth, common), held.labels, held.labels, 0) == []
    )
    wrong = held.labels[:, [1, 0, 2, 3]]
    [warning] = shift_warnings(targets, "test", train, held, (), (truth, common), wrong, wrong, 0)
    assert "far below the estimate of 1.000 on the same labels" in warning.message


def test_a_gap_to_tfidf_is_called_what_it_is():
    assert said(0.8, tfidf=0.8) == {}
    [close] = said(0.8, tfidf=0.805).values()
    assert "mood scores 0.800 against 0.805, a gap within sampling error" in close
    assert "Nothing was found" in close
    both = said(0.5, tfidf=0.7)
    assert list(both) == ["shift", "below_tfidf"]
    assert "0.499 against 0.700, a gap beyond sampling error" in both["below_tfidf"]


def test_a_shortcut_that_fails_is_named_though_it_is_as_common_in_both():
    train = made_up(MOOD, 600, only("angry", inside("")))
    held = made_up(MOOD, 400, lambda text, _: inside("")(text), 0.5, seed=1)
    message = said(0.5, train=train, held=held)["shift"]
    assert "doubled spaces, tied to the label in training: in 100% of 300 'angry' rows" in message
    assert "models see this" in message
    assert "models do not see this" in said(0.5, train=train, held=held, cleaning=("normalise",))["shift"]
    alike = made_up(MOOD, 400, only("angry", inside("")), seed=1)
    assert "Nothing was found" in said(0.5, train=train, held=alike)["shift"]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (inside("&amp;"), "an HTML entity, in 100% of 400 held-out texts against 0% of 600 training texts"),
        (inside("vaccine"), "the word 'vaccine', in 100% of 400 held-out texts"),
        (lambda text: inside(text[:12].replace(" ", "").lower())(text), "rare or new words"),
    ],
)
def test_form_and_words_tell_the_texts_apart(change, found):
    assert found in said(0.5, held=made_up(MOOD, 400, lambda text, _: change(text), seed=1))["shift"]


def test_other_shares_and_copies_are_named():
    skewed = HELD.take((HELD.labels[:, 0] == 1) | (np.arange(400) < 40))
    assert "the shares of mood ('angry' 9" in said(0.4, held=skewed)["shift"]
    fewer = HELD.take((HELD.labels[:, 0] == 0) | (np.arange(400) < 210))
    assert "the shares of mood ('angry' 3" in said(0.4, held=fewer)["shift"]
    assert (
        "100% of the held-out texts are training texts too" in said(1, held=TRAIN.take(range(300)))["shift"]
    )


def test_many_targets_give_one_warning_and_unlabelled_ones_are_passed_over():
    targets = Targets(tuple(replace(MOOD, name=f"t{number}") for number in range(6)))
    train, held = (replace(rows, labels=np.tile(rows.labels, 6)) for rows in (TRAIN, HELD))
    decided = np.tile(right(HELD.labels, 0.5), 6)
    held.labels[:, 0] = np.nan
    [warning] = shift_warnings(targets, "test", train, held, (), (train.labels,) * 2, decided, decided, 0)
    assert warning.message.startswith("On test, t1 scores 0.499")
    assert "and 2 more targets." in warning.message
