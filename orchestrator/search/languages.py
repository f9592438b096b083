"""Choosing between English encoders and their multilingual stand-ins, by how they read the texts."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from orchestrator.search.space import Space
from orchestrator.targets import Indices

LONGEST_TEXT = 1000
# English takes about 1.1 tokens a word from an English tokenizer, and French, the nearest, about 1.5.
PLAINLY_ENGLISH = 1.2
# A text is shattered if it takes this many times the multilingual tokenizer's tokens, and one more.
SHATTERED = 1.2
MOST_SHATTERED_SHARE = 0.1
# A word in a script that a tokenizer lacks becomes one token, and says nothing.
UNKNOWN_TOKEN_COST = 10


def for_language(
    space: Space, texts: Sequence[str], tokenizer_of: Callable[[str], Any]
) -> tuple[Space, list[str]]:
    """`texts` are a sample of the rows."""
    words = [plain for text in texts if (plain := _words(text[:LONGEST_TEXT]))]
    if not space.multilingual or not words:
        return space, []
    english, multilingual = next(iter(space.multilingual.items()))
    own = _costs(tokenizer_of(english), words)
    # Then the other tokenizer need not be fetched.
    if own.sum() <= PLAINLY_ENGLISH * sum(len(text.split()) for text in words):
        return space, []
    shattered = float(np.mean(own > SHATTERED * _costs(tokenizer_of(multilingual), words) + 1))
    if shattered <= MOST_SHATTERED_SHARE:
        return space, []
    note = (
        f"Using multilingual encoders: an English one cuts {shattered:.0%} of a sample of the texts into "
        "far more pieces. --model overrides this."
    )
    return space.replacing("encoder", space.multilingual), [note]


def _words(text: str) -> str:
    """Without links, handles, numbers, punctuation and emoji, which are of no language."""
    kept = " ".join(word for word in text.lower().split() if not any(sign in word for sign in "@#/_"))
    letters = "".join(each if unicodedata.category(each)[0] in "LM" else " " for each in kept)
    return " ".join(letters.split())


def _costs(tokenizer: Any, texts: Sequence[str]) -> Indices:
    # After a space, since some tokenizers know a word only in that form.
    rows = tokenizer([f" {text}" for text in texts], add_special_tokens=False)["input_ids"]
    return np.array([len(row) + UNKNOWN_TOKEN_COST * row.count(tokenizer.unk_token_id) for row in rows])
