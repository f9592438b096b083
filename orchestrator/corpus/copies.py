"""Which texts are copies or near-copies of one another, in time that grows linearly with their number."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from rensa import RMinHash
from scipy.sparse import csr_array

from orchestrator.corpus.cleaning import clean, normalise
from orchestrator.targets import Indices, Mask

# The least similarity of near-copies. A text with a quarter of its words dropped has about 0.75.
NEAR = 0.6
# Such a pair shares a band 19 times in 20, and one of 0.75 all but always.
BANDS, HASHES_PER_BAND = 20, 4
BUCKETS = 2**21
# A word in more than this share of the texts is boilerplate, which would put them all in one band.
STOCK_SHARE = 0.2
# A text stems from another if they share this much of the shorter one's weight, and that of so many words
# that occur once. Short texts on one subject share less than that by nature.
CONTAINED, LEAST_SHARED = 0.6, 3
# Such a pair is found by the words that are in at most so many known texts, which keeps the work linear.
RARE = 30
# Among few texts, commoner words are searched too, while texts meet by a word at most so often.
MOST_MEETINGS = 5_000_000
# These bound the memory.
TEXTS_HASHED_AT_ONCE, BANDS_AT_ONCE = 2048, 4
# Thai, Lao, Myanmar, Khmer, kana and Chinese characters have no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_CHARACTER_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
# `\w` lacks the vowel signs of Indic scripts.
_WORD = re.compile(f"(?:[^\\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_ASCII_BREAKS = bytes(code if chr(code).isalnum() or chr(code) == "_" else 32 for code in range(256))

# The key of an empty text, which is a copy of nothing.
EMPTY = 0
# Cleaned copies of millions of texts are never held at once.
TEXTS_AT_ONCE = 10_000


def text_keys(texts: Sequence[str], cleaning: Sequence[str]) -> Indices:
    """A number for each text, which its copies share."""
    return keys_of(plain_texts(texts, cleaning))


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


def originals(texts: Sequence[str], known: Sequence[str], cleaning: Sequence[str]) -> Indices:
    """Pairs, as [2, count], of a text and a known one of which it is a copy, a near-copy or a part."""
    keys, (different, firsts) = text_keys(texts, cleaning), np.unique(text_keys(known, cleaning), True)
    same = np.flatnonzero(np.isin(keys, different) & (keys != EMPTY))
    pairs = [np.stack([same + len(known), firsts[np.searchsorted(different, keys[same])]])]
    words = WordSets(chain(plain_texts(known, cleaning), plain_texts(texts, cleaning)))
    for earlier, later in words.candidates():
        across = np.stack([later, earlier])[:, (earlier < len(known)) & (later >= len(known))]
        pairs.append(across[:, words.similarity(*across) >= NEAR])
    found = np.unique(np.concatenate([*pairs, *words.containing(len(known))], axis=1), axis=1)
    return np.stack([found[0] - len(known), found[1]])


class WordSets:
    """The texts' sets of words. Rare words weigh most, so a shared greeting counts for little."""

    def __init__(self, texts: Iterable[str]) -> None:
        words, ends = array("i"), array("i", [0])
        for text in texts:
            words.extend(sorted({crc32(word) % BUCKETS for word in _words(text)}))
            ends.append(len(words))
        self.count = len(ends) - 1
        self._words, self._ends = np.frombuffer(words, np.int32), np.frombuffer(ends, np.int32)
        frequencies = np.zeros(BUCKETS, np.float32)
        np.add.at(frequencies, self._words, np.float32(1))
        self._stock = frequencies > max(STOCK_SHARE * self.count, 10)
        # Whole hundredths, so that another processor's rounding cannot move a text to another fold.
        self._weights = (100 * np.log((self.count + 1) / frequencies.clip(1))).round().astype(np.int32)

    def similarity(self, first: Indices, second: Indices) -> NDArray[np.float64]:
        """Of each pair: the weight of the words that both have, over that of the words that either has."""
        result = np.zeros(len(first))
        for start in range(0, len(first), TEXTS_HASHED_AT_ONCE):
            some = slice(start, start + TEXTS_HASHED_AT_ONCE)
            ours, theirs = self._sets(first[some]), self._sets(second[some])
            both, either = ours.multiply(theirs) @ self._weights, (ours + theirs) @ self._weights
            result[some] = both / np.maximum(either, 1)
        return result

    def similarity_of(self, first: int, second: int) -> float:
        """The same for one pair, without the cost of making matrices."""
        ours, theirs = (self._words[self._ends[text] : self._ends[text + 1]] for text in (first, second))
        both = self._weights[np.intersect1d(ours, theirs, assume_unique=True)].sum()
        return float(both / (self._weights[ours].sum() + self._weights[theirs].sum() - both))

    def containing(self, known: int) -> Iterator[Indices]:
        """Pairs of a later text and one of the first `known` that holds most of it, or that it holds.

        MinHash misses these: a text's half is far from it in similarity.
        """
        by_word = self._sets(np.arange(known)).T.tocsr()
        rare = max(RARE, MOST_MEETINGS // max(1, len(self._words) - int(self._ends[known])))
        telling = self._weights * (np.diff(by_word.indptr) <= rare)
        totals = np.concatenate([self._sets(np.arange(known)) @ self._weights, np.zeros(self.count - known)])
        for start in range(known, self.count, TEXTS_HASHED_AT_ONCE):
            texts = np.arange(start, min(start + TEXTS_HASHED_AT_ONCE, self.count))
            ours = self._sets(texts)
            totals[texts] = ours @ self._weights
            weighted = csr_array((telling[ours.indices], ours.indices.copy(), ours.indptr.copy()), ours.shape)
            weighted.eliminate_zeros()
            shared = (weighted @ by_word).tocoo()
            pairs = np.stack([texts[shared.row], shared.col])
            # The common words, which were not searched, are taken to hold at most half of what is shared.
            pairs = pairs[:, shared.data >= CONTAINED / 2 * totals[pairs].min(axis=0)]
            both = self._sets(pairs[0]).multiply(self._sets(pairs[1]))
            least = np.maximum(CONTAINED * totals[pairs].min(axis=0), LEAST_SHARED * self._weights.max())
            yield pairs[:, both @ self._weights >= least]

    def candidates(self) -> Iterator[tuple[Indices, Indices]]:
        """Earlier and later texts that share a band of their MinHash signatures.

        A text is paired with the first and the previous one in its band, however many the band holds.
        """
        for keys in self._bands():
            order = np.argsort(keys, kind="stable")
            ranked = keys[order]
            indices = np.flatnonzero(ranked[1:] == ranked[:-1]) + 1
            firsts = np.searchsorted(ranked, ranked[indices])
            yield order[firsts], order[indices]
            indices = indices[indices - 1 > firsts]
            yield order[indices - 1], order[indices]

    def _bands(self) -> Iterator[NDArray[np.uint32]]:
        """A key for each text, in one band after another."""
        mixers = np.random.default_rng(0).integers(2**31, size=HASHES_PER_BAND, dtype=np.uint32) * 2 + 1
        bands, hashes = np.empty((BANDS_AT_ONCE, self.count), np.uint32), BANDS_AT_ONCE * HASHES_PER_BAND
        for seed in range(BANDS // BANDS_AT_ONCE):
            for start in range(0, self.count, TEXTS_HASHED_AT_ONCE):
                words, ends = self._telling_words(self._ends[start : start + TEXTS_HASHED_AT_ONCE + 1])
                signatures = RMinHash.digest_matrix_from_flat_token_hashes(
                    words, ends, hashes, seed
                ).to_rows()
                by_band = np.array(signatures, np.uint32).reshape(-1, BANDS_AT_ONCE, HASHES_PER_BAND)
                bands[:, start : start + TEXTS_HASHED_AT_ONCE] = (by_band @ mixers).T
            yield from bands

    def _telling_words(self, ends: NDArray[np.int32]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Of the texts between `ends`: those that are not boilerplate, or all where there is nothing else."""
        words, owners = self._words[ends[0] : ends[-1]], np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        kept = ~self._stock[words]
        kept |= (np.bincount(owners, kept) == 0)[owners]
        return words[kept].astype(np.uint64), np.append(0, kept.cumsum())[ends - ends[0]].astype(np.uint64)

    def _sets(self, texts: Indices) -> csr_array:
        sizes = self._ends[texts + 1] - self._ends[texts]
        ends = np.append(0, sizes.cumsum())
        words = self._words[np.repeat(self._ends[texts] - ends[:-1], sizes) + np.arange(ends[-1])]
        return csr_array((np.ones(len(words), bool), words, ends), shape=(len(texts), BUCKETS))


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


def keys_of(strings: Iterable[str]) -> Indices:
    hashes = (
        blake2b(each.encode(errors="replace"), digest_size=8).digest() if each else b"" for each in strings
    )
    return np.fromiter((int.from_bytes(each, signed=True) for each in hashes), np.int64)


def _words(text: str) -> list[bytes]:
    if text.isascii():
        return text.encode().translate(_ASCII_BREAKS).split()
    return [word.encode() for word in (*_WORD.findall(text), *_CHARACTER_PAIR.findall(text))]
