"""YuniKorn's annotations on a namespace."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from tonnage.model.errors import InputError
from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.quantity import Quantity, parse_resources
from tonnage.model.queues import NamespaceQuota
from tonnage.model.resources import CPU, MEMORY, Resources
from tonnage.model.wording import show_value

T = TypeVar("T")

_PREFIX = "yunikorn.apache.org/"


def namespace_quota(annotations: Mapping[str, str], notes: list[InputError]) -> NamespaceQuota:
    """Reads a namespace's quota. A malformed value is ignored, as in YuniKorn, and added to `notes`."""

    def read(name: str, parse: Callable[[str], T], absent: T) -> T:
        text = annotations.get(_PREFIX + name)
        try:
            return parse(text) if text else absent
        except InputError as error:
            ignored = InputError(
                f"{error.problem}, so it is ignored", error.remedy, field=error.field.lstrip(".")
            )
            notes.append(ignored.within(field=f"metadata.annotations.{_PREFIX}{name}"))
            return absent

    def one_by_one() -> Resources:
        cpu = read("namespace.max.cpu", lambda text: _amounts({CPU: text}), EMPTY)
        return FrozenMap(cpu | read("namespace.max.memory", lambda text: _amounts({MEMORY: text}), EMPTY))

    return NamespaceQuota(
        parent_queue=annotations.get(f"{_PREFIX}parentqueue", ""),
        max=read("namespace.quota", _resources, EMPTY) or one_by_one(),
        guaranteed=read("namespace.guaranteed", _resources, EMPTY),
        max_applications=read("namespace.maxApps", _count, 0),
    )


def _resources(text: str) -> Resources:
    try:
        return _amounts(msgspec.json.decode(text, type=dict[str, Quantity]))
    except (ValueError, msgspec.DecodeError):
        remedy = 'Write it like {"cpu": "8", "memory": "32Gi"}'
        raise InputError(f"{show_value(text)} is not a JSON object of quantities", remedy) from None


def _amounts(quantities: Mapping[str, Quantity]) -> Resources:
    amounts = parse_resources(quantities, "")
    if amounts and not any(amounts.values()):
        raise InputError("has only zeros", "Give at least one resource an amount above zero")
    return amounts


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or not int(text):
        raise InputError(f"{show_value(text)} is not a positive whole number", "Use 1 or more")
    return int(text)
