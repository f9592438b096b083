"""Fitting texts into an encoder's window: a prefix, the head and tail of a long text, and pairs. No torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from orchestrator.errors import UserError
from orchestrator.recipe import Truncation
from orchestrator.rows import COLUMN_BREAK

TEXTS_PER_CALL = 2048
# Far more than a token ever covers; cutting there keeps a huge text from costing more than a long one.
CHARACTERS_PER_TOKEN = 64

# Given texts, whether to add special tokens, and a length for the tokenizer itself to cut them at.
Encode = Callable[[list[str], bool, int | None], list[list[int]]]


@dataclass(frozen=True)
class Window:
    """All that decides a text's tokens, besides the tokenizer."""

    max_tokens: int
    truncation: Truncation = "head"
    prefix: str = ""
    paired: bool = False

    @property
    def max_characters(self) -> int:
        return self.max_tokens * CHARACTERS_PER_TOKEN

    def head(self, room: int) -> int:
        """How much of the `room` for a long text goes to its start."""
        return room if self.truncation == "head" else room - room // 2


@dataclass(frozen=True)
class PairTemplate:
    """The special tokens that a tokenizer puts around and between two texts."""

    start: tuple[int, ...]
    separator: tuple[int, ...]
    end: tuple[int, ...]
    # How much of the separator is in the first segment. None where the tokenizer has one segment.
    first_segment: int | None

    @classmethod
    def of(cls, tokenizer: Any) -> "PairTemplate":
        pair = tokenizer("a", "b", return_special_tokens_mask=True, return_token_type_ids=True)
        ids, types = tuple(pair["input_ids"]), pair["token_type_ids"]
        words = [place for place, special in enumerate(pair["special_tokens_mask"]) if not special]
        gap = words[0] + len(tokenizer("a", add_special_tokens=False)["input_ids"])
        between = slice(gap, next(place for place in words if place >= gap))
        # A decoder's tokenizer runs the two together.
        spare = [each for each in (tokenizer.sep_token_id, tokenizer.eos_token_id) if each is not None]
        separator = ids[between] or tuple(spare[:1] or tokenizer("\n", add_special_tokens=False)["input_ids"])
        first_segment = types[between].count(0) if types[words[-1]] else None
        return cls(ids[: words[0]], separator, ids[words[-1] + 1 :], first_segment)


class Encoded(NamedTuple):
    ids: list[int]
    # How many of them are in the first segment.
    first_segment: int
    cut: bool


class WindowTokenizer:
    def __init__(self, encode: Encode, pad_id: int, window: Window, template: PairTemplate | None) -> None:
        self._encode, self.pad_id, self.window, self.template = encode, pad_id, window, template

    @classmethod
    def of(cls, tokenizer: Any, window: Window) -> "WindowTokenizer":
        """`tokenizer` is one of transformers'."""

        def encode(texts: list[str], special: bool, most: int | None) -> list[list[int]]:
            options = {"add_special_tokens": special, "truncation": most is not None, "max_length": most}
            return list(tokenizer(texts, **options)["input_ids"])

        if len(encode([window.prefix], True, None)[0]) > window.max_tokens // 2:
            raise UserError(
                f"The prefix takes over half of the {window.max_tokens} tokens that the encoder reads. "
                "Shorten it, or raise `max_tokens`."
            )
        # Padding is masked, so any id serves where the tokenizer names none.
        pad_id = tokenizer.pad_token_id or 0
        return cls(encode, pad_id, window, PairTemplate.of(tokenizer) if window.paired else None)

    def __call__(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for start in range(0, len(texts), TEXTS_PER_CALL):
            some = texts[start : start + TEXTS_PER_CALL]
            yield from self._pairs(some, self.template) if self.template else self._singles(some)

    def _singles(self, texts: Sequence[str]) -> Iterator[Encoded]:
        window = self.window
        given = [window.prefix + self._shortened(text) for text in texts]
        for text, whole, ids in zip(given, texts, self._encode(given, True, None), strict=True):
            cut = len(ids) > window.max_tokens or len(whole) > window.max_characters
            if cut and window.truncation == "head":
                [ids] = self._encode([text], True, window.max_tokens)
            # An empty text has no token under a tokenizer that adds no special ones.
            ids = self._fitted(ids, window.max_tokens) or [self.pad_id]
            yield Encoded(ids, len(ids), cut)

    def _pairs(self, texts: Sequence[str], template: PairTemplate) -> Iterator[Encoded]:
        """A third column and any after it follow the second, in its segment."""
        rows = [[self._shortened(cell) for cell in text.split(COLUMN_BREAK)] for text in texts]
        cells = [cell for first, *rest in rows for cell in (self.window.prefix + first, *rest)]
        encoded = iter(self._encode(cells, False, None))
        for row in rows:
            columns = list(islice(encoded, len(row)))
            special = len(template.start) + len(template.separator) * (len(row) - 1) + len(template.end)
            if (room := self.window.max_tokens - special) < len(row):
                raise UserError(f"{len(row)} text columns need more than {self.window.max_tokens} tokens.")
            first, *rest = map(self._fitted, columns, shares([len(column) for column in columns], room))
            later = (token for column in rest for token in (*template.separator, *column))
            ids = [*template.start, *first, *later, *template.end] or [self.pad_id]
            one_segment = template.first_segment is None or not rest
            boundary = len(template.start) + len(first) + (template.first_segment or 0)
            yield Encoded(ids, len(ids) if one_segment else boundary, sum(map(len, columns)) > room)

    def _shortened(self, text: str) -> str:
        most = self.window.max_characters
        if len(text) <= most or self.window.truncation == "head":
            return text[:most]
        return f"{text[: most // 2]} {text[-(most // 2) :]}"

    def _fitted(self, ids: list[int], room: int) -> list[int]:
        head = self.window.head(room)
        return ids if len(ids) <= room else ids[:head] + ids[len(ids) - (room - head) :]


def cut_note(texts: int, window: Window, reader: str) -> str:
    part = "start" if window.truncation == "head" else "start and the end"
    verb = "is" if texts == 1 else "are"
    return f"{texts:,} of the texts {verb} over {window.max_tokens} tokens: {reader} reads only the {part}."


def shares(lengths: Sequence[int], room: int) -> list[int]:
    """Equal parts of `room`, where what a short column leaves goes to the longer ones."""
    given = [0] * len(lengths)
    for done, column in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        given[column] = min(lengths[column], room // (len(lengths) - done))
        room -= given[column]
    return given
