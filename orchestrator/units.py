"""Lengths of time and amounts of disk, as users type and read them."""

import math
import re

SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+\.?\d*|\.\d+)\s*(h|m|s)(?:ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"

SIZE_PREFIXES = ("", "k", "m", "g", "t")
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|(b|bytes?))?")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `30m`, `2h` or `1h30m`."""
    written = text.strip().lower()
    seconds = sum(
        float(number) * SECONDS_PER_UNIT[unit] for number, unit in re.findall(_DURATION_PART, written)
    )
    if not re.fullmatch(f"(?:{_DURATION_PART})+", written) or seconds <= 0:
        raise ValueError(f"{text!r} is not a length of time. Give one with its unit, such as 90s, 30m or 2h.")
    return seconds


def parse_latency(text: str) -> float:
    """Seconds in `50ms` or `0.2s`."""
    found = re.fullmatch(r"(\d+[.,]?\d*|\.\d+)\s*(ms|s)", text.strip().lower())
    if not found or not (number := float(found[1].replace(",", "."))):
        raise ValueError(f"{text!r} is not a latency. Give one with its unit, such as 50ms or 0.2s.")
    return number / (1000 if found[2] == "ms" else 1)


def as_flag(seconds: float) -> str:
    """Rounded up, in the form that `parse_duration` reads."""
    return f"{math.ceil(seconds / 10) * 10}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"


def as_clock(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    return f"{minutes}:{rest:02d}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def parse_size(text: str) -> int:
    """Bytes in `500MB`, `2 GiB`, `1.5g` or `0`."""
    found = _SIZE.fullmatch(text.strip().lower())
    # A bare 20 is likelier to mean gigabytes than bytes, so it is not guessed at.
    if not found or (float(found[1]) and not found[2] and not found[4]):
        raise ValueError(f"{text!r} is not a size. Give one with its unit, such as 500MB or 20GB, or 0.")
    return round(float(found[1]) * (1024 if found[3] else 1000) ** SIZE_PREFIXES.index(found[2] or ""))


def as_size(size: int) -> str:
    """To three figures, in a form that `parse_size` reads."""
    power = sum(size >= 999.5 * 1000**step for step in range(len(SIZE_PREFIXES) - 1))
    return f"{size / 1000**power:.3g} {SIZE_PREFIXES[power].upper()}B"
