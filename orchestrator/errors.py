"""Errors and warnings that are shown with no traceback, and the phrases that messages share."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class UserError(Exception):
    """The message gives the cause and the remedy. Commands print it and exit with 2."""


class SweepError(Exception):
    """A sweep cannot go on, through no mistake that could be seen beforehand. Commands exit with 1."""


@dataclass(frozen=True)
class DataWarning:
    """Something in the rows that makes a score mislead. It is an entry of `warnings` in a command's JSON."""

    kind: str
    message: str


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = list(known)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def quoted(text: str, limit: int = 60) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "…").replace("\\u2029", " | ")


def first_few(items: Iterable[str], limit: int = 5) -> str:
    listed = list(items)
    return ", ".join(listed[:limit]) + (", …" if len(listed) > limit else "")
