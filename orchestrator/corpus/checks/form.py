"""Features of a text's form, as against what it says: spacing, markup, case, length, and labels' names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.rows import COLUMN_BREAK, Rows, join_texts
from orchestrator.targets import Indices, Mask, Target

Family = Literal["name", "spacing", "markup", "affix", "style", "length", "word"]

MOST_ROWS = 5000
MOST_CHARACTERS = 800_000
# Of a longer text, the two ends are read.
LONGEST_TEXT = 3000
_AFFIX_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LONGEST_AFFIX = 60
_FEWEST_AFFIX_ROWS = 4
_FEWEST_WORDED_ROWS = 8
_MOST_AFFIXES = 300
# An id or a date is the same form whatever its digits; one digit alone may be a label.
_NUMBER = re.compile(r"\d\d+")
_PLAIN_WORDS = re.compile(r"(?:[^\W_]|[ '’,.?!？！。，-])*")
WORD = re.compile(r"[^\W_]+")

Position = Literal["as a tag", "at the start", "at the end", "in the text"]
POSITIONS: tuple[Position, ...] = get_args(Position)

_TAG_BEFORE = re.compile(r"(?:[#\[({<|=_]|[:=|]\s)\Z")
_ENDS_A_SENTENCE = re.compile(r"[.?!]\s?\Z")
_TAG_AFTER = re.compile(r"[\]}>|:_]|\s\|")


@dataclass(frozen=True)
class Feature:
    family: Family
    # A noun phrase: what a text has.
    phrase: str
    # Where a text has it, or None.
    find: Callable[[str], int | None]
    # Whether it also goes with what a text says, as its length and its first word do.
    natural: bool = False

    def mask(self, texts: Sequence[str]) -> Mask:
        return np.array([self.find(text) is not None for text in texts], dtype=bool)

    def excerpt(self, text: str, width: int = 70) -> str:
        """Quoted, with what cannot be seen written as an escape."""
        start = max(0, min((self.find(text) or 0) - width // 2, len(text) - width))
        shown = repr("…" * (start > 0) + text[start : start + width] + "…" * (start + width < len(text)))
        return re.sub("[\u0300-\u036f]", lambda mark: ascii(mark[0])[1:-1], shown)


def matching(family: Family, phrase: str, pattern: str, natural: bool = False) -> Feature:
    search = re.compile(pattern).search
    return Feature(family, phrase, lambda text: found.start() if (found := search(text)) else None, natural)


def _whole(family: Family, phrase: str, test: Callable[[str], bool], natural: bool = False) -> Feature:
    return Feature(family, phrase, lambda text: 0 if test(text) else None, natural)


def _at_end(family: Family, phrase: str, test: Callable[[str], bool], natural: bool = False) -> Feature:
    return Feature(family, phrase, lambda text: len(text) if test(text) else None, natural)


MARKS = (
    matching("spacing", "doubled spaces", "  "),
    _whole("spacing", "white space at the start", lambda text: text[:1].isspace()),
    _at_end("spacing", "white space at the end", lambda text: text[-1:].isspace()),
    matching("spacing", "a tab", "\t"),
    matching("spacing", "a line break", "\n"),
    matching("spacing", "an empty line", "\n\r?\n"),
    matching("spacing", "a carriage return", "\r"),
    matching("spacing", "an unusual space", "[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"),
    matching(
        "spacing",
        "an invisible character",
        "[\0-\x08\x0b\x0c\x0e-\x1f\x7f\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff]",
    ),
    matching("spacing", "a space before punctuation", r" [,.;:!?](?!\S)"),
    matching("spacing", "no space after punctuation", r"(?<!\S)(?!www)[A-Za-z]+[a-z][,.;!?][A-Za-z]{2}"),
    Feature(
        "spacing",
        "decomposed Unicode characters",
        lambda text: None if (same := unicodedata.normalize("NFC", text)) == text else _shared(text, same),
    ),
    matching("markup", "an HTML tag", r"</?[A-Za-z][^<>]{0,200}>"),
    matching("markup", "an HTML entity", r"&(?:[A-Za-z]{2,8}|#\d{1,7}|#x[0-9A-Fa-f]{1,6});"),
    matching("markup", "a URL", r"https?://|www\.|URL\b"),
    matching("markup", "an @mention", r"@(?<!\w@)\w"),
    matching("markup", "an e-mail address", r"@(?<=\w@)[\w-]+\.\w"),
    matching("markup", "a hashtag", r"#(?<![\w&]#)[^\W\d]"),
    matching("markup", "a news agency's dateline", r"^.{0,50}\([A-Z][\w .]{1,20}\) ?[-–—]"),
    matching("markup", "Markdown", r"\*\*\w|`|\]\("),
    matching("markup", "square or curly brackets", r"[\[{]"),
    matching("markup", "a vertical bar", r"\|"),
    matching("markup", "a backslash escape", r"\\[nrtux'\"]"),
    matching("markup", "wrongly decoded characters", "\ufffd|â€|[ÂÃ][\x80-\xbf]"),
    matching("style", "full-width letters or ligatures", "[\ufb00-\ufb06０-９Ａ-Ｚａ-ｚ]"),
    matching("style", "Latin and Cyrillic letters in one word", "[A-Za-z][Ѐ-ӿ]|[Ѐ-ӿ][A-Za-z]"),
    matching("style", "curly quotes", "[‘’“”]"),
    _whole("style", "no capital letters", str.islower),
    _whole("style", "only capital letters", str.isupper),
    _whole("style", "a capital on every word", lambda text: " " in text and _capitalised(text)),
    _whole("style", "a small first letter", lambda text: text.lstrip()[:1].islower()),
    _at_end("style", "no punctuation at the end", lambda text: text.rstrip()[-1:].isalnum(), natural=True),
    _at_end(
        "style", "a full stop at the end", lambda text: text.rstrip().endswith((".", "。")), natural=True
    ),
    _at_end("style", "an ellipsis at the end", lambda text: text.rstrip().endswith(("...", "…"))),
    _whole("length", "no text", lambda text: not text.strip()),
)


def before_and_after(texts: Sequence[str], cleaning: Sequence[str]) -> tuple[list[str], list[str]]:
    """The clipped texts before and after cleaning, with several columns as lines."""
    before = list(map(_clipped, texts))
    after = clean(before, cleaning)
    if is_paired(cleaning):
        before, after = ([join_texts(text.split(COLUMN_BREAK)) for text in each] for each in (before, after))
    return before, after


@dataclass(frozen=True)
class Form:
    """Some texts' features. The masks are [features, texts]."""

    texts: list[str]
    cleaned: list[str]
    features: list[Feature]
    # In the cleaned texts, which models read.
    seen: Mask
    # In the texts as they are, for `MARKS`, which come first.
    raw: Mask

    @classmethod
    def of(cls, texts: Sequence[str], cleaning: Sequence[str]) -> "Form":
        texts, cleaned = before_and_after(texts, cleaning)
        raw = np.stack([mark.mask(texts) for mark in MARKS])
        seen = raw.copy()
        changed = [row for row, text in enumerate(texts) if text != cleaned[row]]
        seen[:, changed] = [mark.mask([cleaned[row] for row in changed]) for mark in MARKS]
        found = [*_affixes(cleaned, at_end=False), *_affixes(cleaned, at_end=True), *_lengths(cleaned)]
        features = [*MARKS, *(feature for feature, _ in found)]
        return cls(texts, cleaned, features, np.vstack([seen, *(mask for _, mask in found)]), raw)

    def readings(self) -> tuple[list[Feature], Mask, Mask]:
        """The features and their masks, with whether each is a mark that cleaning takes away from models."""
        removed = np.flatnonzero(self.seen[: len(MARKS)].sum(axis=1) < self.raw.sum(axis=1) / 4)
        features = [*self.features, *(MARKS[mark] for mark in removed)]
        return features, np.vstack([self.seen, self.raw[removed]]), np.arange(len(features)) >= len(self.seen)


def sample(rows: Rows, order: Indices, share: float = 1) -> Rows:
    """The first of `order` that fit that share of the limits. Copies are left out, as they prove nothing."""
    taken: dict[str, int] = {}
    characters = 0
    for row in order[: 10 * MOST_ROWS].tolist():
        # Empty texts are not copies of each other.
        key = text if (text := _clipped(rows.texts[row])).strip() else f"\0{row}"
        if taken.setdefault(key, row) == row:
            characters += len(text)
        if len(taken) >= MOST_ROWS * share or characters >= MOST_CHARACTERS * share:
            break
    return rows.take(sorted(taken.values()))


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
        """As [positions, labels, texts]."""
        masks = np.zeros((len(POSITIONS), len(self._labels), len(texts)), dtype=bool)
        for row, text in enumerate(texts):
            for position, label in self._find(text):
                masks[POSITIONS.index(position), label, row] = True
        return masks

    def feature(self, position: Position, label: int) -> Feature:
        return Feature(
            "name", f"the label's own name {position}", lambda text: self._find(text).get((position, label))
        )

    def _find(self, text: str) -> dict[tuple[Position, int], int]:
        text = text.lower()
        words = set(WORD.findall(text))
        matches = sorted(
            (match.start(), match.end(), name.label)
            for word in words & self._by_word.keys()
            for name in self._by_word[word]
            if words.issuperset(name.words)
            for match in name.pattern.finditer(text)
        )
        found: dict[tuple[Position, int], int] = {}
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


def _clipped(text: str) -> str:
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]}-{text[-half:]}"


def _shared(text: str, other: str) -> int:
    """The length of the start that they have in common."""
    unlike = (position for position, (one, two) in enumerate(zip(text, other, strict=False)) if one != two)
    return next(unlike, min(len(text), len(other)))


def _capitalised(text: str) -> bool:
    return not text.isupper() and text[:1].isupper() and not re.search(" [a-z]", text)


def _lengths(texts: Sequence[str]) -> Iterator[tuple[Feature, Mask]]:
    lengths = np.array([len(text) for text in texts])

    def longer(cut: int) -> Feature:
        return _whole("length", f"more than {cut:,} characters", lambda text: len(text) > cut, natural=True)

    for cut in np.unique(np.quantile(lengths, np.linspace(0, 1, 81)[:-1], method="lower")).tolist():
        yield longer(cut), lengths > cut


def _edge(text: str, at_end: bool) -> str:
    """Read from the outside in."""
    text = text.strip()
    return _NUMBER.sub("00", text[: -_LONGEST_AFFIX - 1 : -1] if at_end else text[:_LONGEST_AFFIX])


def _affixes(texts: Sequence[str], at_end: bool) -> Iterator[tuple[Feature, Mask]]:
    """The commonest starts or ends, each as long as its texts agree."""
    edges = [_edge(text, at_end) for text in texts]
    found: dict[str, list[int]] = {}
    for length in _AFFIX_LENGTHS:
        groups = defaultdict(list)
        for row, edge in enumerate(edges):
            if len(edge) >= length:
                groups[edge[:length]].append(row)
        for rows in groups.values():
            if len(rows) >= _FEWEST_AFFIX_ROWS:
                first, last = (extreme(edges[row] for row in rows) for extreme in (min, max))
                found[first[: _shared(first, last)]] = rows
    # A full stop is among the marks.
    found.pop(".", None)
    for affix in sorted(found, key=lambda affix: -len(found[affix]))[:_MOST_AFFIXES]:
        feature, rows = _affix(affix, at_end), found[affix]
        # Plain words that are most of a text are what it says, and a few texts share theirs by the way.
        if feature.natural and (
            len(rows) < _FEWEST_WORDED_ROWS
            or sum(len(texts[row]) for row in rows) < 2 * len(affix) * len(rows)
        ):
            continue
        mask = np.zeros(len(texts), dtype=bool)
        mask[rows] = True
        yield feature, mask


def _affix(affix: str, at_end: bool) -> Feature:
    shown = (affix[::-1].removeprefix(". ") if at_end else affix).strip().replace("00", "##")
    return (_at_end if at_end else _whole)(
        "affix",
        f"the {'suffix' if at_end else 'prefix'} {shown!r}",
        lambda text: _edge(text, at_end).startswith(affix),
        natural=bool(_PLAIN_WORDS.fullmatch(affix)),
    )


class _Name:
    def __init__(self, label: int, words: list[str]) -> None:
        self.label, self.words = label, words

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(r"(?<![^\W_])" + r"[\W_]{1,3}".join(self.words) + r"(?![^\W_])")
