import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orchestrator.corpus.bundles import bundles
from orchestrator.corpus.folds import assign_folds, bundle_counts, fold_warnings, stratified_bundles
from orchestrator.corpus.load import load_corpus
from orchestrator.errors import UserError
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Target, Targets


def lines(labels):
    return ["text,label", *(f"text {number},{label}" for number, label in enumerate(labels))]


def per_fold(corpus, folds):
    """Positive rows, by fold and column."""
    return np.array([(corpus.train.labels[folds == fold] == 1).sum(axis=0) for fold in np.unique(folds)])


def test_every_class_is_stratified_evenly(table_task):
    corpus = table_task(lines("a" * 50 + "b" * 15 + "c" * 5))
    assert per_fold(corpus, assign_folds(corpus, 5, 0)).tolist() == [[10, 3, 1]] * 5


def test_every_level_of_a_hierarchy_is_stratified_evenly(olid):
    corpus = load_corpus("olid", olid)
    folds = assign_folds(corpus, 5, 3)
    assert per_fold(corpus, folds).tolist() == [[18, 5, 6, 4, 3]] * 5
    assert np.bincount(folds).tolist() == [32] * 5


@pytest.mark.parametrize("seed", range(3))
def test_every_category_is_in_every_fold(pcl, seed):
    corpus = load_corpus("pcl_sub2", pcl)
    folds = assign_folds(corpus, 5, seed)
    assert per_fold(corpus, folds).min() == 1
    assert np.ptp(per_fold(corpus, folds), axis=0).max() <= 2
    assert fold_warnings(corpus, folds) == []


def test_a_seed_decides_the_folds(table_task):
    corpus = table_task(lines("ab" * 20))
    assert_array_equal(assign_folds(corpus, 4, -1), assign_folds(corpus, 4, -1))
    assert (assign_folds(corpus, 4, 1) != assign_folds(corpus, 4, 2)).any()


def test_texts_that_are_identical_after_cleaning_share_a_fold(table_task):
    forms = ["@USER text {},a", "@USER @USER text  {},b", " @USER text {} ,a"]
    rows = [form.format(number) for form in forms for number in range(20)]
    corpus = table_task(["text,label", *rows], "{label: {}}", "cleaning: collapse_mentions")
    folds = assign_folds(corpus, 5, 0).reshape(3, 20)
    assert (folds == folds[0]).all()
    assert np.bincount(folds[0]).tolist() == [4] * 5
    assert (
        corpus.notes[0] == "An earlier text recurs in 40 training rows. Copies share a fold. "
        "Conflicting labels on the copies of 20 texts (id 1, 2, 3, 4, 5, …)."
    )


def test_unlabelled_rows_get_a_fold_too(table_task):
    assert np.bincount(assign_folds(table_task(lines([*"aabb", "", ""])), 2, 0)).tolist() == [3, 3]


def test_a_label_that_misses_a_fold_or_has_no_negative_is_named(table_task):
    corpus = table_task(lines(["x"] * 8 + ["x|rare"] * 2), "{label: {kind: multilabel}}")
    rare, everywhere = fold_warnings(corpus, assign_folds(corpus, 5, 0))
    assert "'rare' has 2 positive rows, and none in 3 of the 5 folds" in rare
    assert "no negative row for 'x'" in everywhere


@pytest.mark.parametrize(
    ("rows", "folds", "message"),
    [
        (lines("a" * 9 + "bbb"), 5, r"Too few: 'b' \(3 rows\).*--folds 3"),
        (lines("a" * 9), 5, r"one class only: 'a' \(9 rows\)"),
        (lines("ab" * 5), 1, "At least 2 folds"),
        (["text,label", *["same,a", "other,b"] * 5], 3, "2 different texts cannot fill 3 folds"),
    ],
)
def test_too_few_rows_for_the_folds(table_task, rows, folds, message):
    corpus = table_task(rows, "{label: {labels: [a, b]}}")
    with pytest.raises(UserError, match=message):
        assign_folds(corpus, folds, 0)


def made_corpus(texts, labels, groups=None):
    names = tuple(map(str, range(labels.shape[1])))
    rows = Rows(("",) * len(texts), tuple(texts), labels.astype(np.float32), groups=groups)
    return Corpus("made", Targets((Target("tags", "multilabel", names),)), rows)


def test_bundles_chain_through_texts_and_groups():
    corpus = made_corpus("abbcdef", np.ones((7, 1)), groups=("u", "u", "v", "v", "", "", "w"))
    assert bundles(corpus).tolist() == [0, 0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize("text", ["thanks", ""])
def test_a_common_text_links_no_groups(table_task, text):
    rows = (f"{f'text {row}' if row % 4 else text},{'ab'[row % 2]},user {row // 4}" for row in range(40))
    corpus = table_task(["text,label,user", *rows], "{label: {}}", "group: user")
    assert bundles(corpus).tolist() == [row // 4 for row in range(40)]
    assert np.bincount(assign_folds(corpus, 5, 0)).tolist() == [8] * 5
    assert ("Too common to link groups: 'thanks' (10 groups)" in corpus.notes[-1]) == bool(text)


def test_copies_of_a_common_text_outside_any_group_stay_together():
    corpus = made_corpus("aaaaaaa", np.ones((7, 1)), groups=(*"uvwxy", "", ""))
    assert bundles(corpus).tolist() == [0, 1, 2, 3, 4, 5, 5]


def test_texts_that_merge_too_many_groups_are_named():
    with pytest.raises(UserError, match=r"6 groups become 3.*Remove the copies of such texts \('a', 'b'\)"):
        assign_folds(made_corpus("aaabbc", np.ones((6, 1)), groups=tuple("uvwxyz")), 5, 0)


def test_too_few_groups_for_the_folds():
    with pytest.raises(UserError, match=r"3 groups cannot fill 5 folds.*--folds 3"):
        assign_folds(made_corpus("abcdef", np.ones((6, 1)), groups=tuple("uuvvww")), 5, 0)


@pytest.fixture(scope="module")
def large():
    """More bundles than are assigned one by one, of which the first holds a tenth of the rows."""
    labels = np.random.default_rng(0).random((30_000, 4)) < [0.001, 0.02, 0.2, 0.6]
    return made_corpus([str(max(row, 3_000)) for row in range(30_000)], labels)


def test_a_large_table_is_stratified_evenly(large):
    folds = assign_folds(large, 5, 0)
    assert len(set(folds[:3_000])) == 1
    assert np.ptp(per_fold(large, folds), axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 2


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
def test_a_part_has_its_share_of_every_label(large, share):
    numbers = bundles(large)
    part = stratified_bundles(bundle_counts(large, numbers), share, 0)[numbers]
    assert len(set(part[:3_000])) == 1
    assert part.mean() == pytest.approx(share, abs=0.001)
    assert large.train.take(part).labels.sum(axis=0) == pytest.approx(
        share * large.train.labels.sum(axis=0), abs=3
    )
