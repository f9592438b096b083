"""Named text-cleaning steps. A saved ensemble stores their names and applies them again."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

import emoji

from orchestrator.errors import UserError, suggest
from orchestrator.rows import COLUMN_BREAK, join_texts, pair_texts

# The first step of a task with several text columns. The others then apply to each column.
BY_COLUMN = "by_column"
# A keycap emoji starts with an ASCII character.
_MAY_BE_EMOJI = re.compile(r"[0-9#*]?[^\x00-\x7f]+")
# Control characters other than white space, and Unicode's default-ignorable ones less the two joiners.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e"
    r"\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# A joiner shows between letters of Arabic or Indic scripts, and between emoji. Elsewhere it is invisible.
_JOINABLE = r"[\u0600-\u0dff\u2190-\u2bff\U0001f000-\U0001faff]"
_STRAY_JOINER = re.compile(rf"(?<!{_JOINABLE})[\u200c\u200d]|[\u200c\u200d](?!{_JOINABLE})")


@lru_cache(maxsize=2**16)
def _worded(run: str) -> str:
    """`emoji` walks a text character by character, too slowly for millions of whole tweets."""
    return emoji.replace_emoji(run, lambda _, entry: f" {entry['en'].strip(':').replace('_', ' ')} ")


def emoji_to_words(text: str) -> str:
    if text.isascii():
        return text
    worded = _MAY_BE_EMOJI.sub(lambda match: _worded(match[0]), text)
    return text if worded == text else re.sub(" +", " ", worded).strip()


def collapse_mentions(text: str) -> str:
    return re.sub(r"@USER(?:\s*@USER)+\b", "@USER", text)


def normalise(text: str) -> str:
    """Takes away what a reader cannot see, since a model can, and may learn the label from it."""
    if not (text.isascii() and text.isprintable()):
        # The blank Braille pattern is used as a space where spaces are trimmed.
        visible = _STRAY_JOINER.sub("", _INVISIBLE.sub("", text)).replace("\u2800", " ")
        text = unicodedata.normalize("NFKC", visible)
    return " ".join(text.split())


def normalise_lines(text: str) -> str:
    return "\n".join(filter(None, map(normalise, text.split("\n"))))


NORMALISING = {"normalise": normalise, "normalise_lines": normalise_lines}
STEPS: dict[str, Callable[[str], str]] = {
    "emoji_to_words": emoji_to_words,
    "collapse_mentions": collapse_mentions,
    **NORMALISING,
}


def is_paired(steps: Sequence[str]) -> bool:
    """Whether the texts that these steps clean hold several columns, kept apart."""
    return BY_COLUMN in steps


def row_text(cells: Sequence[str], steps: Sequence[str]) -> str:
    """A row's text columns as the one string that a model with these steps takes."""
    return pair_texts(cells) if is_paired(steps) else join_texts(cells)


def clean(texts: Sequence[str], steps: Sequence[str]) -> list[str]:
    cleaned = list(texts)
    for step in (step for step in steps if step != BY_COLUMN):
        if step not in STEPS:
            raise UserError(f"There is no cleaning step {step!r}. {suggest(step, STEPS)}")
        if is_paired(steps):
            cleaned = [COLUMN_BREAK.join(map(STEPS[step], text.split(COLUMN_BREAK))) for text in cleaned]
        else:
            cleaned = [STEPS[step](text) for text in cleaned]
    return cleaned
