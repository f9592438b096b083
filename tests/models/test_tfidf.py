from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from orchestrator.models import tfidf
from orchestrator.models.linear import Linear
from orchestrator.models.tfidf import Vocabulary, fit_ngrams
from orchestrator.recipe import NgramRecipe
from tests.voting.examples import BINARY, CHAIN, LABELS, NAN, column, matrix

TEXTS = ["red apple", "Red cherry, red apple", "green leaf", "green grass", "blue sky", "blue sea 🌊"]
RECIPES = [NgramRecipe(0.7, naive_bayes=True), NgramRecipe(3, naive_bayes=False)]


def fitted(recipe, targets, texts, labels, entries=None):
    vocabulary, features = Vocabulary.fit(texts, 1000)
    model = fit_ngrams(replace(recipe, most_entries=entries), targets, features, labels)
    return lambda *new: model.probabilities(targets, vocabulary.features(new))


def test_the_features_are_scikit_learns_words_and_characters_in_equal_parts():
    _, features = Vocabulary.fit(TEXTS, 1000)
    halves = [
        TfidfVectorizer(min_df=2, sublinear_tf=True, **options).fit_transform(TEXTS)
        for options in ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (1, 5)})
    ]
    expected = sum((half @ half.T).toarray() for half in halves) / 2
    np.testing.assert_allclose((features @ features.T).toarray(), expected, atol=1e-6)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_target_learns_from_its_own_rows_and_from_parts_of_words(recipe):
    red, green, blue = [1, 1, 1, 0, 0], [0, NAN, 0, 1, 0], [NAN, 0, 0, 0, 1]
    answer = fitted(recipe, CHAIN, TEXTS, matrix(red, red, green, green, blue, blue))
    given = answer("reddish", "greenery", "bluebell")
    assert given[:, 2:].argmax(axis=1).tolist() == [0, 1, 2] and given[:, 2:].sum(axis=1) == pytest.approx(1)
    assert given[0, 0] > 0.5 > given[1, 0] and given[0, 1] > 0.5 > given[2, 1]


def test_a_script_without_spaces():
    texts = ["包裹还没到", "我的包裹丢了", "包裹坏了", "账单不对", "账单多收了钱", "请重发账单"]
    given = fitted(RECIPES[0], BINARY, texts, column(0, 0, 0, 1, 1, 1))("包裹在哪里", "账单在哪里")
    assert given[0, 0] < 0.5 < given[1, 0]


def test_labels_with_one_value_and_texts_with_nothing_in_common():
    assert fitted(RECIPES[0], LABELS, TEXTS, matrix(*[[1, 0, NAN]] * 6))("").round().tolist() == [[1, 0, 0]]
    assert fitted(RECIPES[0], BINARY, ["", " ", ""], column(1, 0, 0))("anything", "").tolist() == [[0.5]] * 2


def test_thinning_a_large_table_keeps_the_rare_class():
    texts = ["plain words"] * 997 + ["odd thing"] * 3
    given = fitted(RECIPES[1], BINARY, texts, column(*[0] * 997, 1, 1, 1), entries=2000)("plain", "odd")
    assert given[0, 0] < 0.5 < given[1, 0]


def test_a_large_table_gives_character_ngrams_from_the_start_of_each_text(monkeypatch):
    monkeypatch.setattr(tfidf, "MOST_CHARACTERS", 1000)
    assert 75 < Vocabulary.fit(["word " * 100] * 10, 1000)[0].reach <= 100
    vocabulary, features = Vocabulary.fit(["word " * 100] * 100, 1000)
    assert vocabulary.reach == 0 and features.shape == (100, 2)


def test_what_is_stored_gives_the_same_answers_and_holds_no_text(tmp_path):
    vocabulary, features = Vocabulary.fit(TEXTS, 1000)
    model = fit_ngrams(RECIPES[0], BINARY, features, column(1, 1, 0, 0, 0, 0))
    vocabulary.save(tmp_path / "vocabulary")
    model.save(tmp_path / "model")
    again = Vocabulary.load(tmp_path / "vocabulary").features(TEXTS)
    given = Linear.load(tmp_path / "model").probabilities(BINARY, again)
    np.testing.assert_array_equal(given, model.probabilities(BINARY, vocabulary.features(TEXTS)))
    assert b"apple" not in (tmp_path / "vocabulary").read_bytes()


@pytest.mark.parametrize("reach", [0, 7, 5000])
def test_a_few_texts_get_the_features_that_they_have_among_many(reach):
    odd = ["", " ", "RED  red\tred", "İstanbul ΣΟΦΟΣ", "blue\u2029sea 🌊", "包裹还没到", *TEXTS]
    vocabulary = replace(Vocabulary.fit(odd * 2, 1000)[0], reach=reach)
    few, many = vocabulary.features(odd), vocabulary.features(odd * 5)[: len(odd)]
    assert few.dtype == many.dtype and vocabulary.features([]).shape == (0, few.shape[1])
    np.testing.assert_allclose(few.toarray(), many.toarray(), atol=1e-6)
