import pytest

from orchestrator.corpus.cleaning import clean, identities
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


def test_identity_ignores_spacing_and_what_cleaning_removes():
    assert identities(["@USER @USER hi ", "@USER\nhi", "@USER Hi"], ["collapse_mentions"]) == [
        "@USER hi",
        "@USER hi",
        "@USER Hi",
    ]


def test_an_unknown_step():
    with pytest.raises(UserError, match="Did you mean 'emoji_to_words'"):
        clean(["text"], ["emoji_to_word"])
