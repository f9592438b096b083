"""Named text-cleaning steps. A saved ensemble stores their names and applies them again."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import emoji

from orchestrator.errors import UserError, suggest

# A keycap emoji starts with an ASCII character.
_MAY_BE_EMOJI = re.compile(r"[0-9#*]?[^\x00-\x7f]+")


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


STEPS: dict[str, Callable[[str], str]] = {
    "emoji_to_words": emoji_to_words,
    "collapse_mentions": collapse_mentions,
}


def clean(texts: Sequence[str], steps: Sequence[str]) -> list[str]:
    cleaned = list(texts)
    for step in steps:
        if step not in STEPS:
            raise UserError(f"There is no cleaning step {step!r}. {suggest(step, STEPS)}")
        cleaned = [STEPS[step](text) for text in cleaned]
    return cleaned


def identities(texts: Sequence[str], steps: Sequence[str]) -> list[str]:
    """Two rows count as the same text when these are equal."""
    return [" ".join(text.split()) for text in clean(texts, steps)]
