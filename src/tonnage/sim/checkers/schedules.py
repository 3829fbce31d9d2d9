"""Whether a budget's schedule holds, found by testing each minute against the text of its fields."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import cache

from tonnage.model.duration import parse_duration

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NUMBERS = {name: n for n, name in (*enumerate(_MONTHS, 1), *enumerate(_WEEKDAYS))}
_RANGE = re.compile(r"(?:([*?])[^/]*|([^-/]+)(?:-([^/]+))?)(?:/(.+))?")
_STAR = re.compile(r"(^|,)[*?][^/,]*(/\+?0*1)?(,|$)")


def is_open(schedule: str, duration: float, now: float) -> bool:
    """Whether it fired within `duration`. In Karpenter, one that never fires is always open."""
    if schedule.startswith("@every"):
        return max(math.floor(parse_duration(schedule.split()[1])), 1) <= duration
    minutes = range(math.floor(now / 60) * 60, math.floor(now - duration), -60)
    return any(_fires(schedule, datetime.fromtimestamp(at, UTC)) for at in minutes) or _never_fires(schedule)


@cache
def _never_fires(schedule: str) -> bool:
    days = (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(366))  # A leap year.
    return not all(each.strip(",") for each in schedule.split()[:2]) or not any(
        _is_its_day(schedule, day) for day in days
    )


def _fires(schedule: str, at: datetime) -> bool:
    minute, hour, *_ = schedule.split()
    return _has(minute, at.minute, 0) and _has(hour, at.hour, 0) and _is_its_day(schedule, at)


def _is_its_day(schedule: str, at: datetime) -> bool:
    *_, day, month, weekday = schedule.split()
    hits = _has(day, at.day, 1) + _has(weekday, int(at.strftime("%w")), 0)
    return _has(month, at.month, 1) and hits >= (2 if _STAR.search(day) or _STAR.search(weekday) else 1)


@cache
def _has(field: str, value: int, least: int) -> bool:
    numeric = re.sub("[a-z]{3}", lambda word: str(_NUMBERS[word[0]]), field.lower())
    for found in filter(None, map(_RANGE.fullmatch, numeric.split(","))):
        star, low, high, step = found.groups()
        start = least if star else int(low)
        end = int(high) if high else math.inf if star or step else start
        if start <= value <= end and (value - start) % int(step or 1) == 0:
            return True
    return False
