"""Rows that would give one another away share a fold and a side of the hold-out."""

import csv
import random

import numpy as np
import pytest

from orchestrator.corpus.cleaning import clean
from orchestrator.corpus.copies import WordSets, has_copy_in, text_keys
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus
from orchestrator.rows import COLUMN_BREAK

WORDS = [f"word{number}" for number in range(3000)]


def sentences(count, length=24, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.sample(WORDS, length)) for _ in range(count)]


def shortened(text, dropped, rng):
    words = text.split()
    gone = set(rng.sample(range(len(words)), dropped))
    return " ".join(word for place, word in enumerate(words) if place not in gone)


@pytest.fixture
def load(tmp_path):
    def corpus_of(header, rows, *keys):
        with (tmp_path / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        (tmp_path / "task.yaml").write_text("\n".join(["train: rows.csv", "targets: {label: {}}", *keys]))
        return load_corpus(str(tmp_path / "task.yaml"), tmp_path)

    return corpus_of


def fold_of_each_row(corpus):
    """Each row's fold, or -1 if it is held out, in the order of a table that has no ids."""
    found = dict(zip(corpus.train.ids, assign_folds(corpus, 5, 0).tolist(), strict=True))
    count = len(found) + sum(map(len, corpus.heldout.values()))
    return np.array([found.get(str(row + 1), -1) for row in range(count)])


def test_what_copies_may_differ_in():
    forms = ["Café au lait", " cafe\u0301  au lait.", "CAFÉ\u200b AU LAIT!", "ｃａｆé au lait"]
    assert len(set(text_keys(forms, ()))) == 1
    assert len(set(text_keys(["?", "!", "good :)", "good :(", "no", "not"], ()))) == 6


@pytest.mark.parametrize("keys", [[], ["normalise: false"]])
def test_copies_in_another_case_stay_together(load, keys):
    texts = sentences(100, 2)
    rows = [(form(text), "ab"[row % 2]) for form in (str, str.upper) for row, text in enumerate(texts)]
    corpus = load("text,label", rows, *keys)
    first, second = fold_of_each_row(corpus).reshape(2, -1)
    assert (first == second).all() and set(first) == set(range(-1, 5))
    assert corpus.copies.duplicates == 100


def test_copies_with_words_dropped_stay_together_and_are_counted(load):
    texts, rng = sentences(200), random.Random(0)
    rows = [(text, "ab"[row < 40]) for row, text in enumerate(texts)]
    rows += [(shortened(text, 3, rng), "b") for _ in range(2) for text in texts[:40]]
    corpus = load("text,label", rows)
    found = fold_of_each_row(corpus)
    assert (found[200:].reshape(2, -1) == found[:40]).all()
    assert corpus.copies.near_copies == 80
    assert any("80 training texts" in note for note in corpus.notes)


def test_a_chain_does_not_swallow_its_class(load):
    chain = [" ".join(WORDS[start : start + 20]) for start in range(200)]
    corpus = load("text,label", [*((text, "a") for text in chain), *((text, "b") for text in sentences(200))])
    found = fold_of_each_row(corpus)[:200]
    assert np.bincount(found + 1).min() >= 20
    # It is cut in few places.
    assert np.mean(found[1:] == found[:-1]) > 0.8
    assert any("too little of a label" in note for note in corpus.notes)


def test_a_class_that_is_one_template_is_still_validated(load):
    notices = [(f"{' '.join(WORDS[:40])} order {number}", "a") for number in range(60)]
    found = fold_of_each_row(load("text,label", [*notices, *((text, "b") for text in sentences(300))]))
    assert set(found[:60]) == set(range(-1, 5))


def test_a_shared_signature_makes_no_near_copies_and_hides_none():
    signed = [f"{text} {' '.join(WORDS[:40])}" for text in sentences(320, 10)]
    edited = [text.split(" ", 1)[1] for text in signed[:20]]
    assert has_copy_in([*edited, *signed[300:]], signed[:300], ()).tolist() == [True] * 20 + [False] * 20


def test_near_copies_in_a_script_without_spaces():
    rng = random.Random(0)
    texts = ["".join(chr(rng.randrange(0x4E00, 0x5000)) for _ in range(40)) for _ in range(51)]
    new = [texts[0][:10] + texts[0][13:], texts[50], ""]
    assert has_copy_in(new, [*texts[:50], ""], ()).tolist() == [True, False, False]


def test_both_ways_of_measuring_similarity_agree():
    words = WordSets(["a b c d", "a b c e", "f"])
    # Two texts of three have a, b and c, and one has d or e.
    shared, own = 3 * round(np.log(4 / 2), 2), 2 * round(np.log(4), 2)
    assert words.similarity(np.array([0, 0]), np.array([1, 2])) == pytest.approx([shared / (shared + own), 0])
    assert words.similarity_of(0, 1) == pytest.approx(shared / (shared + own))


def test_rows_of_one_id_stay_together(load):
    rows = [(row // 3, text, "ab"[row % 2]) for row, text in enumerate(sentences(150))]
    corpus = load("id,text,label", rows)
    assert set(corpus.train.ids).isdisjoint(corpus.heldout["test"].ids)
    assert len(set(zip(corpus.train.ids, assign_folds(corpus, 5, 0), strict=True))) == len(corpus.train) / 3


def test_a_placeholder_is_no_id(load):
    corpus = load("id,text,label", [("n/a", text, "ab"[row % 2]) for row, text in enumerate(sentences(50))])
    assert np.bincount(assign_folds(corpus, 5, 0)).tolist() == [8] * 5
    assert any("Too common to be an id" in note for note in corpus.notes)


def test_empty_texts_are_spread_like_any_rows(load):
    corpus = load(
        "text,label", [(text, "ab"[row % 2]) for row, text in enumerate(sentences(40) + [""] * 360)]
    )
    assert len(corpus.heldout["test"]) == 80 and corpus.copies.duplicates == 0
    assert 2 <= sum(map(bool, corpus.heldout["test"].texts)) <= 16
    assert np.bincount(assign_folds(corpus, 5, 0)).tolist() == [64] * 5


def test_text_columns_are_kept_apart_in_the_order_given(load):
    rows = [(long, f"reply  {row}", "ab"[row % 2]) for row, long in enumerate(sentences(30, 300))]
    for order in (("thread", "reply"), ("reply", "thread")):
        corpus = load("thread,reply,label", rows, f"text: [{', '.join(order)}]")
        cells = dict(
            zip(order, clean(corpus.train.texts, corpus.cleaning)[0].split(COLUMN_BREAK), strict=True)
        )
        assert corpus.text_columns == order and cells == {"thread": rows[0][0], "reply": "reply 0"}


def test_a_small_class_that_is_mostly_variants_of_one_text_keeps_them_together(load):
    rng, rows = random.Random(0), []
    for label in range(10):
        original, *others = sentences(4, seed=label)
        rows += [(text, label) for text in (*(shortened(original, 2, rng) for _ in range(5)), *others)]
    found = fold_of_each_row(load("text,label", rows)).reshape(10, 8)
    assert (found[:, :5] == found[:, :1]).all()


def test_an_id_that_numbers_the_classes_links_no_rows(load):
    rows = [(row % 10, text, f"intent {row % 10}") for row, text in enumerate(sentences(300))]
    corpus = load("id,text,label", rows)
    assert len(corpus.heldout["test"]) == 60
    assert len(set(zip(corpus.train.ids, assign_folds(corpus, 5, 0), strict=True))) == 50


def test_rows_of_one_class_alone_are_no_hold_out(load):
    corpus = load("text,label", [(text, "ab"[row < 5]) for row, text in enumerate(sentences(100))])
    assert not corpus.heldout and "too few rows of a class to hold any out" in corpus.notes[-1]


def test_a_text_of_invisible_characters_is_empty(load):
    corpus = load("text,label", [("\u200b", "a"), (" \ufeff", "b"), ("\u200bseen", "a")])
    assert corpus.notes[0].startswith("2 empty texts")
