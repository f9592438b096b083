"""Selections on a table small enough to work out by hand. A row's id is its name."""

from itertools import combinations

import numpy as np
import pytest

from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.readers.solid import Confidences, select_balanced
from orchestrator.errors import UserError
from orchestrator.targets import Target, Targets
from tests.corpus.layouts import edit_line, write_solid

# The confidences in IND, GRP and OTH.
LEVEL_C = {
    "ind_weak": (0.79, 0.11, 0.10),
    "ind": (0.90, 0.05, 0.05),
    "grp": (0.20, 0.70, 0.10),
    "grp_weak": (0.30, 0.50, 0.20),
    "oth": (0.30, 0.30, 0.40),
}
# The confidence in UNT. `oth` breaks the hierarchy.
LEVEL_B = dict.fromkeys(LEVEL_C, 0.2) | {"ind": 0.1, "grp": 0.15, "oth": 0.51, "unt_weak": 0.53, "unt": 0.9}
# The confidence in OFF.
LEVEL_A = dict.fromkeys(LEVEL_B, 0.8) | {
    "even": 0.5,
    "not4": 0.3,
    "not3": 0.121,
    "not2": 0.12,
    "not1": 0.01,
}
DEVIATIONS = {"ind": 0.049, "unt": 0.01, "even": 0.01, "grp": 0.05}


@pytest.fixture
def solid(olid):
    def rows(level):
        for name, means in level.items():
            means = np.atleast_1d(means).tolist()
            yield [name, f"tweet {name}", *means, *[DEVIATIONS.get(name, 0.2)] * len(means)]

    write_solid(olid, a=rows(LEVEL_A), b=rows(LEVEL_B), c=rows(LEVEL_C))
    return olid


def keep_levels(folder, levels):
    for level in set("abc") - set(levels):
        (folder / f"task_{level}_distant.tsv").unlink()


def selected(corpus):
    """Each weak row's labels, from level A down."""
    targets, weak = corpus.targets, corpus.extra
    assert list(weak.texts) == [f"tweet {name}" for name in weak.ids]
    names = np.array([label for target in targets for label in target.labels])
    flags = np.hstack([target.per_label(weak.labels[:, targets.columns(target)]) for target in targets])
    return {name: " ".join(names[row == 1]) for name, row in zip(weak.ids, flags, strict=True)}


def test_balanced_fills_each_level_from_the_bottom_up(solid):
    corpus = load_corpus("olid", solid, "balanced")
    assert selected(corpus) == {
        "ind": "OFF TIN IND",
        "grp": "OFF TIN GRP",
        "oth": "OFF UNT OTH",
        "unt": "OFF UNT",
        **dict.fromkeys(["not1", "not2", "not3", "not4"], "NOT"),
    }
    assert corpus.notes[-4:] == (
        "Added 8 extra rows, for training only.",
        "Extra subtask_a: NOT 4, OFF 4.",
        "Extra subtask_b: TIN 2, UNT 2.",
        "Extra subtask_c: IND 1, GRP 1, OTH 1 (1 kept under a parent label that excludes them).",
    )
    assert len(corpus.train) == 160


def test_the_papers_cutoffs_are_strict(solid):
    assert selected(load_corpus("olid", solid, "paper")) == {
        "ind": "OFF TIN IND",
        "grp": "OFF TIN GRP",
        "oth": "OFF UNT OTH",
        "unt": "OFF UNT",
        "not1": "NOT",
        "not2": "NOT",
    }


def test_std_takes_level_a_rows_on_which_the_teachers_agree(solid):
    assert selected(load_corpus("olid", solid, "std")) == {"ind": "OFF", "unt": "OFF", "even": "NOT"}


def test_std_uses_the_highest_level_present(solid):
    keep_levels(solid, "bc")
    assert selected(load_corpus("olid", solid, "std")) == {"ind": "TIN", "unt": "UNT"}


def test_balanced_on_one_level_takes_as_many_as_its_rarest_class(solid):
    keep_levels(solid, "b")
    assert selected(load_corpus("olid", solid, "balanced")) == {
        **dict.fromkeys(["ind", "grp", "ind_weak"], "TIN"),
        **dict.fromkeys(["oth", "unt", "unt_weak"], "UNT"),
    }


@pytest.mark.parametrize("levels", ["".join(each) for size in (1, 2) for each in combinations("abc", size)])
def test_any_subset_of_the_files_labels_those_levels_only(solid, levels):
    keep_levels(solid, levels)
    for selection in ("balanced", "paper"):
        labelled = ~np.isnan(load_corpus("olid", solid, selection).extra.labels[:, :3])
        assert labelled.any(axis=0).tolist() == [level in levels for level in "abc"]


def test_texts_that_are_held_out_or_trained_on_are_left_out_and_counted(solid):
    edit_line(solid / "test_b_tweets.tsv", 2, "BC0\ttweet  not1 ")
    edit_line(solid / "testset-levela.tsv", 2, lambda line: line.split("\t")[0] + "\ttweet not2")
    edit_line(solid / "olid-training-v1.0.tsv", 2, "1\ttweet unt\tOFF\tUNT\tNULL")
    corpus = load_corpus("olid", solid, "paper")
    assert set(selected(corpus)) == {"ind", "grp", "oth"}
    assert (
        "Left out 2 weak rows whose text is in a held-out split, and 1 whose text is a training row's."
        in corpus.notes
    )


def test_quoted_tabs_crlf_repeated_ids_and_the_other_name_of_level_c(solid):
    keep_levels(solid, "c")
    path = solid / "task_c_distant.tsv"
    edit_line(path, 3, lambda line: line.replace("tweet ind", '"a\t""b"""') + f"\n\n{line}")
    (solid / "task_c_distant_ann.tsv").write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    path.unlink()
    corpus = load_corpus("olid", solid, "paper")
    assert corpus.extra.texts == ('a\t"b"', "tweet grp", "tweet oth")
    assert "task_c_distant_ann.tsv: left out 1 row with the id of an earlier row." in corpus.notes


@pytest.mark.parametrize(
    "line", ["7\ttext\t0.5", "7\ttext\thigh\t0.1", "7\ttext\t1.5\t0.1", "7\ttext\tnan\t0"]
)
def test_a_malformed_line_is_named(solid, line):
    edit_line(solid / "task_b_distant.tsv", 4, line)
    with pytest.raises(UserError, match=r"task_b_distant\.tsv, line 4: a row must be"):
        load_corpus("olid", solid, "balanced")


def test_mistakes_in_asking_for_weak_rows(solid, pcl):
    with pytest.raises(UserError, match="Did you mean 'balanced'"):
        load_corpus("olid", solid, "balance")
    with pytest.raises(UserError, match="pcl_sub1 has no weakly labelled rows"):
        load_corpus("pcl_sub1", pcl, "std")
    write_solid(solid, a=[["1", "text", 0.9, 0.3]])
    with pytest.raises(UserError, match="No weak row remains"):
        load_corpus("olid", solid, "std")
    keep_levels(solid, "")
    with pytest.raises(UserError, match=r"task_a_distant\.tsv.*Any one of them will do"):
        load_corpus("olid", solid, "std")


def test_balancing_follows_a_hierarchy_that_branches():
    targets = Targets(
        (
            Target("root", "multiclass", ("x", "y", "z")),
            Target("left", "binary", ("p", "q"), parent="root", when=("x",)),
            Target("right", "binary", ("p", "q"), parent="root", when=("y",)),
        )
    )

    def level(keys, means):
        return Confidences(np.array(keys), np.array(means), np.zeros(len(keys)))

    picks = select_balanced(
        targets,
        {
            "root": level(
                range(8), [[1, 0, 0]] * 3 + [[0, 1, 0]] * 2 + [[0, 0.4, 0.6], [0, 0.2, 0.8], [0, 0, 1]]
            ),
            "left": level([0, 1, 2], [[0.6, 0.4], [0.9, 0.1], [0.3, 0.7]]),
            "right": level([3, 4], [[1, 0], [0, 1]]),
        },
    )
    assert np.flatnonzero(picks["root"]).tolist() == [1, 2, 3, 4, 6, 7]
