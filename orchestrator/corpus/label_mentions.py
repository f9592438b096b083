"""Where texts hold the names of labels, and whether a name is part of the sentence or was put beside it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from orchestrator.corpus.form import WORD, Feature
from orchestrator.targets import Mask, Target

Place = Literal["as a tag", "at the start", "at the end", "in the text"]
PLACES: tuple[Place, ...] = get_args(Place)

_TAG_BEFORE = re.compile(r"(?:[#\[({<|=_]|[:=|]\s)\Z")
_ENDS_A_SENTENCE = re.compile(r"[.?!]\s?\Z")
_TAG_AFTER = re.compile(r"[\]}>|:_]|\s\|")


class Mentions:
    """One target's names. Those of a binary target include its own, since `sarcastic` may be 0 or 1."""

    def __init__(self, target: Target) -> None:
        self._labels = target.labels
        named = [*enumerate(target.labels), *[(1, target.name)] * (target.kind == "binary")]
        self._by_word = defaultdict(list)
        for label, name in named:
            if words := WORD.findall(name.lower()):
                self._by_word[max(words, key=len)].append(_Name(label, words))

    def masks(self, texts: Sequence[str]) -> Mask:
        """As [places, labels, texts]."""
        masks = np.zeros((len(PLACES), len(self._labels), len(texts)), dtype=bool)
        for row, text in enumerate(texts):
            for place, label in self._find(text):
                masks[PLACES.index(place), label, row] = True
        return masks

    def feature(self, place: Place, label: int) -> Feature:
        return Feature(
            "name", f"the label's own name {place}", lambda text: self._find(text).get((place, label))
        )

    def _find(self, text: str) -> dict[tuple[Place, int], int]:
        text = text.lower()
        words = set(WORD.findall(text))
        matches = sorted(
            (match.start(), match.end(), name.label)
            for word in words & self._by_word.keys()
            for name in self._by_word[word]
            if words.issuperset(name.words)
            for match in name.pattern.finditer(text)
        )
        found: dict[tuple[Place, int], int] = {}
        for start, end, label in matches:
            found["in the text", label] = start
            before = text[max(start - 2, 0) : start]
            own_line = before.endswith("\n") and text.startswith("\n", end)
            if (
                own_line
                or "_" in text[start:end]
                or _TAG_BEFORE.search(before)
                or _TAG_AFTER.match(text, end)
            ):
                found["as a tag", label] = start
        # Several names in a row are all at the edge.
        edge = 0
        for start, end, label in matches:
            if WORD.search(text, edge, start):
                break
            found["at the start", label], edge = start, max(edge, end)
        if _ENDS_A_SENTENCE.search(text[-2:]) and matches and WORD.search(text[: matches[-1][0]][-2:]):
            return found
        edge = len(text)
        for start, end, label in reversed(matches):
            if WORD.search(text, end, edge):
                break
            found["at the end", label], edge = start, start
        return found


class _Name:
    def __init__(self, label: int, words: list[str]) -> None:
        self.label, self.words = label, words

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(r"(?<![^\W_])" + r"[\W_]{1,3}".join(self.words) + r"(?![^\W_])")
