"""Readers for the fields that many kinds have."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from tonnage.kube.wire import meta
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import Labels
from tonnage.model.nodes import OwnerRef
from tonnage.model.taints import Effect, Taint

T = TypeVar("T")
R = TypeVar("R")

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TERMINATION_FINALIZER = "karpenter.sh/termination"
CLASS_FINALIZER = "karpenter.azure.com/termination"


def at(field: str, read: Callable[[T], R], value: T) -> R:
    """Reads one field, and puts its name on any error."""
    try:
        return read(value)
    except InputError as error:
        raise error.within(field=field) from None


def each(field: str, read: Callable[[T], R], items: Sequence[T]) -> tuple[R, ...]:
    """Reads a list, and puts the position on any error."""
    results = []
    for position, item in enumerate(items):
        try:
            results.append(read(item))
        except InputError as error:
            raise error.within(field=f"{field}[{position}]") from None
    return tuple(results)


def seconds(time: datetime | None) -> float | None:
    if time is None:
        return None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def condition(conditions: Iterable[meta.Condition], name: str) -> meta.Condition | None:
    return next((found for found in conditions if found.type == name), None)


def holds(conditions: Iterable[meta.Condition], name: str) -> bool:
    found = condition(conditions, name)
    return found is not None and found.status == "True"


def annotations(metadata: meta.Metadata) -> Labels:
    return FrozenMap((key, value) for key, value in metadata.annotations.items() if key != _LAST_APPLIED)


def finalized(metadata: meta.Metadata) -> bool:
    return TERMINATION_FINALIZER in metadata.finalizers


def version(resource_version: str) -> int:
    """Parses a resource version. An API server on etcd counts upwards, but a file may hold anything."""
    is_number = resource_version.isdecimal() and len(resource_version) <= 20
    return int(resource_version) if is_number else 0


def owner(metadata: meta.Metadata, kind: str) -> OwnerRef | None:
    """Returns the object's owner of the given Karpenter kind."""
    for found in metadata.owner_references:
        if found.kind == kind and found.api_version.startswith("karpenter.sh/"):
            return OwnerRef(found.name, found.uid)
    return None


def taints(listed: Iterable[meta.Taint]) -> tuple[Taint, ...]:
    return tuple(Taint(taint.key, Effect(taint.effect), taint.value) for taint in listed)
