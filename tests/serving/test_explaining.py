import numpy as np
import pytest
from scipy.special import expit

from orchestrator.serving.explaining import cost_in_texts, marked, supporting_words, without, words_in
from orchestrator.serving.suggesting import uncertainty, worth_labelling
from tests.voting.examples import BINARY, CHAIN, CLASSES

WEIGHTS = {"awful": 3, "rude": 2, "late": 1, "thanks": -2}


def explained(text, claims):
    seen = []

    def scorer(texts, _=None):
        seen.extend(texts)
        return expit([[sum(WEIGHTS.get(word, 0) for word in words_in(each))] for each in texts])

    return supporting_words([text], scorer([text]), [claims], scorer)[0], len(seen) - 1


def test_the_words_come_in_the_order_of_their_support_and_as_they_were_spelled():
    words, _ = explained("Late, thanks: RUDE and awful, so rude", [(0, True), (0, False)])
    assert words == [["awful", "RUDE", "Late"], ["thanks"]]


def test_a_long_text_is_searched_in_few_deletions():
    words = [f"w{number}" for number in range(3000)]
    words[5], words[1500], words[2999] = "late", "awful", "rude"
    found, cost = explained(" ".join(words), [(0, True)])
    assert found == [["awful", "rude", "late"]] and cost <= cost_in_texts(" ".join(words)) == 80


@pytest.mark.parametrize("text", ["", "?!", "nothing here"])
def test_a_text_with_no_support_has_no_words(text):
    assert explained(text, [(0, True)])[0] == [[]]


def test_words_are_found_in_any_script_and_leave_columns_apart():
    assert list(words_in("Don't f**k @bob|#tag हिन्दी 你好世界 🔥")) == [
        *("don't", "f**k", "@bob", "#tag", "हिन्दी", "你好", "世界", "🔥")
    ]
    assert without("So bad\u2029BAD badly", ["bad"]) == "So \u2029badly"
    assert list(marked("<b>bad</b>", ["Bad"])) == [("<b>", False), ("bad", True), ("</b>", False)]


def test_a_childs_doubt_counts_as_far_as_it_applies():
    probabilities = np.array([[0.9, 0.1, 0.05, 0.05, 0.05, 0, 0]])
    assert uncertainty(CHAIN, probabilities) == pytest.approx([0.2 + 0.1 + 0])


def test_suggestions_are_uncertain_and_unlike_each_other():
    texts = ["parcel is late again", "parcel is late again today", "refund my card", "refund my car", "hello"]
    second = np.array([0.5, 0.49, 0.45, 0.44, 0.01])
    assert worth_labelling(BINARY, texts, np.c_[1 - second, second], 2).tolist() == [0, 2]
    assert sorted(worth_labelling(CLASSES, ["", "", ""], np.full((3, 3), 1 / 3), 9)) == [0, 1, 2]
