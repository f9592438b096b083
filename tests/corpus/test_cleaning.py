import pytest

from orchestrator.corpus.cleaning import clean
from orchestrator.errors import UserError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("so good🔥🔥!", "so good fire fire !"),
        ("😂 again", "face with tears of joy again"),
        ("👍🏽", "thumbs up medium skin tone"),
        ("👩‍🚀", "woman astronaut"),
        ("press 1️⃣", "press keycap 1"),
        ("café  at 5€, snake_case :fire:", "café  at 5€, snake_case :fire:"),
        ("", ""),
    ],
)
def test_emoji_become_words_and_other_text_is_untouched(text, expected):
    assert clean([text], ["emoji_to_words"]) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@USER @USER  @USER hello", "@USER hello"),
        ("@USER@USER hello @USER @USER", "@USER hello @USER"),
        ("@USER and @USER", "@USER and @USER"),
        ("@USER @USERNAME", "@USER @USERNAME"),
    ],
)
def test_a_run_of_mentions_becomes_one(text, expected):
    assert clean([text], ["collapse_mentions"]) == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" late  again,\tsadly\r\n\r\n", "late again, sadly"),
        ("no\xa0break\u2003or\u3000blank\u2800", "no break or blank"),
        ("\ufeffhid\u200bden\xad \u200e\u2060 ma\u200drks\x00\U000e0041", "hidden marks"),
        ("cafe\u0301 cafe\u200b\u0301", "café café"),
        ("ﬁne ＴＥＸＴ 𝐛𝐨𝐥𝐝", "fine TEXT bold"),
        ("❤\ufe0f", "❤"),
        # These joiners show.
        ("می\u200cروم 👩\u200d🚀", "می\u200cروم 👩\u200d🚀"),
        ("Case, and marks!", "Case, and marks!"),
    ],
)
def test_normalising_takes_away_only_what_cannot_be_seen(text, expected):
    assert clean([text, expected], ["normalise"]) == [expected, expected]


def test_text_columns_stay_on_their_own_lines():
    assert clean(["a  title \r\n\n the\u200b body\n"], ["normalise_lines"]) == ["a title\nthe body"]


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ([], ("normalise",)),
        (["cleaning: emoji_to_words"], ("emoji_to_words", "normalise")),
        (["text: [text, more]"], ("by_column", "normalise")),
        (["normalise: false"], ()),
    ],
)
def test_a_task_normalises_unless_it_says_not_to(table_task, keys, steps):
    assert table_task(["text,more,label", "a,b,x", "c,d,y"], "{label: {}}", *keys).cleaning == steps


def test_an_unknown_step():
    with pytest.raises(UserError, match="Did you mean 'emoji_to_words'"):
        clean(["text"], ["emoji_to_word"])
