"""The words that support a label: those whose deletion lowers its log odds most. Any model will do."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.special import logit

from orchestrator.metrics import Floats

MOST_WORDS = 5
# A text of more different words is cut into so many parts, and the most telling parts are cut again.
MOST_DELETIONS, PARTS, KEPT_PARTS = 32, 16, 4
# In log odds. A smaller effect is rounding.
LEAST_EFFECT = 1e-3
# Chinese and Japanese go by two characters, and Thai, Lao, Myanmar and Khmer by four.
_CJK, _UNSPACED = "\u3040-\u30ff\u3400-\u9fff", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# `\w` lacks combining marks, such as the vowel signs of Indic scripts.
_LETTER = f"(?:[^\\W{_CJK}{_UNSPACED}]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff])"
WORD = re.compile(
    f"[#@]?{_LETTER}+(?:(?:['’*-]+|(?<=\\d)[.,](?=\\d)){_LETTER}+)*|[{_CJK}]{{1,2}}|[{_UNSPACED}]{{1,4}}"
    "|[\u2600-\u27bf\U0001f300-\U0001faff]"
)
_WORD_AND_SPACE = re.compile(f"({WORD.pattern}) ?")

# Given texts, and for each the number of the text that it stems from: their probabilities.
Scorer = Callable[[list[str], list[int]], Floats]
# A column of the probabilities, and whether the label holds. The support for its absence is explained too.
Claim = tuple[int, bool]


@dataclass
class _Search:
    text: str
    claims: Sequence[Claim]
    # The text's log odds for each claim.
    whole: Floats
    # Parts that are still to be tried, each of different words.
    parts: list[list[str]]
    effects: dict[str, Floats] = field(default_factory=dict)

    def learn(self, probabilities: Floats) -> None:
        """From the text without each of its `parts`."""
        effects = self.whole - _log_odds(probabilities, self.claims)
        self.effects |= {
            part[0]: own for part, own in zip(self.parts, effects, strict=True) if len(part) == 1
        }
        telling = np.unique(np.argsort(-effects, axis=0, kind="stable")[:KEPT_PARTS])
        larger = [self.parts[at] for at in telling if len(self.parts[at]) > 1]
        self.parts = [piece for part in larger for piece in _cut(part, PARTS // KEPT_PARTS)]

    def words(self) -> list[list[str]]:
        spelled, found = words_in(self.text), []
        for at in range(len(self.claims)):
            ranked = sorted(self.effects.items(), key=lambda item: -item[1][at])[:MOST_WORDS]
            found.append([spelled[word] for word, effect in ranked if effect[at] > LEAST_EFFECT])
        return found


def supporting_words(
    texts: Sequence[str], probabilities: Floats, claims: Sequence[Sequence[Claim]], scorer: Scorer
) -> list[list[list[str]]]:
    """By text and claim, the strongest first. `probabilities` are those of the whole texts."""
    searches = [
        _Search(text, own, _log_odds(row, own), _first_parts(text) if own else [])
        for text, own, row in zip(texts, claims, probabilities, strict=True)
    ]
    while unfinished := [(number, each) for number, each in enumerate(searches) if each.parts]:
        shortened = [without(each.text, part) for _, each in unfinished for part in each.parts]
        scored = scorer(shortened, [number for number, each in unfinished for _ in each.parts])
        ends = np.cumsum([len(each.parts) for _, each in unfinished])
        for (_, each), own in zip(unfinished, np.split(scored, ends[:-1]), strict=True):
            each.learn(own)
    return [each.words() for each in searches]


def cost_in_texts(text: str) -> int:
    """About how many texts a model must label to explain this one."""
    words = len(words_in(text))
    return words if words <= MOST_DELETIONS else PARTS * (1 + int(np.ceil(np.emath.logn(4, words / PARTS))))


def words_in(text: str) -> dict[str, str]:
    """From each word in lower case to its first spelling."""
    found: dict[str, str] = {}
    for word in WORD.findall(text):
        found.setdefault(word.casefold(), word)
    return found


def without(text: str, words: Iterable[str]) -> str:
    """Wherever they occur."""
    gone = {word.casefold() for word in words}
    return _WORD_AND_SPACE.sub(lambda found: "" if found[1].casefold() in gone else found[0], text)


def marked(text: str, words: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is one of `words`."""
    wanted = {word.casefold() for word in words}
    edges = [at for found in WORD.finditer(text) if found[0].casefold() in wanted for at in found.span()]
    for number, (start, end) in enumerate(pairwise([0, *edges, len(text)])):
        if start < end:
            yield text[start:end], bool(number % 2)


def _first_parts(text: str) -> list[list[str]]:
    words = list(words_in(text))
    return _cut(words, MOST_DELETIONS if len(words) <= MOST_DELETIONS else PARTS)


def _cut(words: list[str], most: int) -> list[list[str]]:
    count = min(most, len(words))
    return [words[at * len(words) // count : (at + 1) * len(words) // count] for at in range(count)]


def _log_odds(probabilities: Floats, claims: Sequence[Claim]) -> Floats:
    own = probabilities[..., [column for column, _ in claims]]
    return np.asarray(logit(own.clip(1e-12, 1 - 1e-12)) * [1 if holds else -1 for _, holds in claims])
