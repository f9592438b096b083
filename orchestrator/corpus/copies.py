"""Which texts are copies, or near-copies, of one another."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain

import numpy as np

from orchestrator.corpus.cleaning import clean, normalise
from orchestrator.corpus.near_copies import NEAR, WordSets
from orchestrator.targets import Indices, Mask

# The key of an empty text, which is a copy of nothing.
EMPTY = 0
# Cleaned copies of millions of texts are never held at once.
TEXTS_AT_ONCE = 10_000


def cleaned(texts: Sequence[str], cleaning: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        yield from clean(texts[start : start + TEXTS_AT_ONCE], cleaning)


def plain_texts(texts: Sequence[str], cleaning: Sequence[str]) -> Iterator[str]:
    """Without what copies may differ in: spacing, Unicode form, letter case and closing punctuation."""
    for text in cleaned(texts, cleaning):
        folded = normalise(text).casefold()
        yield folded.rstrip(" .!?。") or folded


def is_empty(text: str) -> bool:
    """Whether there is nothing in it to see."""
    return not (text[:1].isascii() and text[:1].isalnum()) and not normalise(text)


def text_keys(texts: Sequence[str], cleaning: Sequence[str]) -> Indices:
    """A number for each text, which its copies share."""
    return keys_of(plain_texts(texts, cleaning))


def keys_of(strings: Iterable[str]) -> Indices:
    hashes = (
        blake2b(each.encode(errors="replace"), digest_size=8).digest() if each else b"" for each in strings
    )
    return np.fromiter((int.from_bytes(each, signed=True) for each in hashes), np.int64)


def has_copy_in(texts: Sequence[str], known: Sequence[str], cleaning: Sequence[str]) -> Mask:
    """The texts of which `known` has a copy or a near-copy."""
    keys = text_keys(texts, cleaning)
    found = np.isin(keys, text_keys(known, cleaning)) & (keys != EMPTY)
    words = WordSets(chain(plain_texts(known, cleaning), plain_texts(texts, cleaning)))
    for earlier, later in words.candidates():
        across = (earlier < len(known)) & (later >= len(known))
        earlier, later = earlier[across], later[across]
        unsettled = ~found[later - len(known)]
        earlier, later = earlier[unsettled], later[unsettled]
        found[later[words.similarity(earlier, later) >= NEAR] - len(known)] = True
    return found
