"""Durations as Go spells them, such as 1h30m or 250ms."""

import re
from fractions import Fraction

from tonnage.model.errors import InputError
from tonnage.model.wording import show_value

_SECONDS = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "\N{MICRO SIGN}s": Fraction(1, 10**6),
    "\N{GREEK SMALL LETTER MU}s": Fraction(1, 10**6),
    "ms": Fraction(1, 1000),
    "s": Fraction(1),
    "m": Fraction(60),
    "h": Fraction(3600),
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_WHOLE = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)")
_LONGEST_SECONDS = 2**63 * _SECONDS["ns"]


def parse_duration(text: str) -> float:
    """Returns the duration in seconds."""
    if len(text) > 64 or not _WHOLE.fullmatch(text):
        raise InputError(f"{show_value(text)} is not a duration", "Write it like 90s, 10m or 1h30m")
    seconds = sum(Fraction(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if seconds >= _LONGEST_SECONDS:
        raise InputError(f"{text} is too long a time", "Keep it under 292 years")
    return float(-seconds if text.startswith("-") else seconds)
