"""Amounts of disk, as users type and read them."""

import re

PREFIXES = ("", "k", "m", "g", "t")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|(b|bytes?))?")


def parse_size(text: str) -> int:
    """Bytes in `500MB`, `2 GiB`, `1.5g` or `0`."""
    found = _SIZE.fullmatch(text.strip().lower())
    # A bare 20 is likelier to mean gigabytes than bytes, so it is not guessed at.
    if not found or (float(found[1]) and not found[2] and not found[4]):
        raise ValueError(f"{text!r} is not a size. Give one with its unit, such as 500MB or 20GB, or 0.")
    return round(float(found[1]) * (1024 if found[3] else 1000) ** PREFIXES.index(found[2] or ""))


def as_size(size: int) -> str:
    """To three figures, in a form that `parse_size` reads."""
    power = sum(size >= 999.5 * 1000**step for step in range(len(PREFIXES) - 1))
    return f"{size / 1000**power:.3g} {PREFIXES[power].upper()}B"
