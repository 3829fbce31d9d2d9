"""The values of Cluster Autoscaler's flags, as Go spells them."""

import re
from collections.abc import Callable

from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.group_policy import Bounds, Expander, GpuBounds
from tonnage.model.resources import GIB
from tonnage.model.wording import nearest, one_of, show_value

Reader = Callable[[str], object]

BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)
_INTEGER = r"[+-]?(0[xX][0-9a-fA-F]{1,15}|0[0-7]{0,20}|[1-9][0-9]{0,17})"
_NUMBER = r"[+-]?([0-9]{1,18}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_BOUNDS = r"([0-9]{1,9}):([0-9]{1,9})"
_SHORTEST_PERIOD = 0.01


def _matched(pattern: str, text: str, what: str, example: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, text):
        return found
    raise InputError(f"{show_value(text)} is not {what}", f"Write it like {example}")


def _within(value: float, text: str, least: float, most: float, allowed: str) -> None:
    if not least <= value <= most:
        raise InputError(f"{text} is out of range", f"Give {allowed}")


def boolean(text: str) -> bool:
    if text not in BOOLEANS:
        raise InputError(f"{show_value(text)} is neither true nor false", "Write one of the two")
    return BOOLEANS[text]


def integer(text: str) -> int:
    digits = _matched(_INTEGER, text, "a whole number", "10")[1]
    return int(text, 8 if digits.isdigit() and digits.startswith("0") else 0)


def count(text: str) -> int:
    _within(value := integer(text), text, 0, 2**63, "0 or more")
    return value


def positive(text: str) -> int:
    _within(value := integer(text), text, 1, 2**63, "1 or more")
    return value


def limit(text: str) -> int:
    """Parses a limit. Anything below 1 stands for no limit."""
    return max(integer(text), 0)


def number(text: str) -> float:
    return float(_matched(_NUMBER, text, "a number", "0.5")[0])


def share(text: str) -> float:
    _within(value := number(text), text, 0, 1, "a share from 0 to 1, such as 0.5 for 50%")
    return value


def percentage(text: str) -> float:
    _within(value := number(text), text, 0, 100, "a percentage from 0 to 100")
    return value


def duration(text: str) -> float:
    _within(value := parse_duration(text), text, 0, 2**63, "0s or more")
    return value


def period(text: str) -> float:
    _within(value := parse_duration(text), text, _SHORTEST_PERIOD, 2**63, "10ms or more")
    return value


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def namespace(text: str) -> str:
    return _matched(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text, "a namespace's name", "kube-system")[0]


def object_name(text: str) -> str:
    return _matched(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text, "an object's name", "my-status")[0]


def _ordered(least: str, most: str) -> tuple[int, int]:
    if int(least) > int(most):
        raise InputError(f"the minimum, {least}, is above the maximum, {most}", "Put the minimum first")
    return int(least), int(most)


def cores(text: str) -> Bounds:
    return Bounds(*_ordered(*_matched(_BOUNDS, text, "MIN:MAX", "0:320").groups()))


def gibibytes(text: str) -> Bounds:
    bounds = cores(text)
    return Bounds(bounds.least * GIB, bounds.most * GIB)


def gpus(text: str) -> GpuBounds:
    kind, least, most = _matched(f"([^:]+):{_BOUNDS}", text, "TYPE:MIN:MAX", "nvidia:0:16").groups()
    return GpuBounds(kind, *_ordered(least, most))


def expanders(text: str) -> tuple[str, ...]:
    chain = names(text)
    for name in chain or ("",):
        if name not in (*Expander, "grpc"):
            near = nearest(name, Expander)
            remedy = f"The nearest is {near}" if near else f"Use {one_of(Expander)}"
            raise InputError(f"there is no expander {show_value(name)}", remedy)
        if chain.count(name) > 1:
            raise InputError(f"{name} is listed twice", "List it once")
    return chain


def provider(text: str) -> str:
    if text != "azure":
        raise InputError(f"Tonnage has no provider {show_value(text)}", "It runs on azure only")
    return text


def address(text: str) -> tuple[str, int]:
    """Parses [HOST:]PORT. A port alone is on loopback; `:PORT` gives an empty host, for all interfaces."""
    pattern = r"(?:(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9.-]*):)?([0-9]{1,5})"
    host, port = _matched(pattern, text, "an address", "8085, 127.0.0.1:8085 or :8085").groups()
    _within(int(port), port, 0, 65535, "a port up to 65535")
    return "127.0.0.1" if host is None else host.strip("[]"), int(port)
