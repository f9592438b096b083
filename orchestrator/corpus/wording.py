"""Phrases that notes and messages share."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def quoted(text: str, limit: int = 60) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "…")


def first_few(items: Iterable[str], limit: int = 5) -> str:
    listed = list(items)
    return ", ".join(listed[:limit]) + (", …" if len(listed) > limit else "")
