"""The offerings that a launch has shown to be unavailable, each for a time."""

from collections.abc import Callable
from math import inf

from tonnage.azure.catalog.sizes import Size
from tonnage.model.labels import SPOT
from tonnage.state.avoidance import Avoid, Avoidance, Backoff, Entry

_Key = tuple[str, str, str]  # A family or a size, a zone and a capacity type.
_ALL_SPOT: _Key = ("", "", SPOT)


class UnavailableOfferings:
    """Holds at most one entry for each family, zone and capacity type."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._avoided = now, Avoidance()
        self._from_vcpus: dict[_Key, int] = {}  # Smaller sizes of the family are still available.
        self._generation = 0

    def keep_in(self, avoided: Avoidance) -> None:
        """Goes by these entries from now on, and adds to them."""
        self._avoided, self._from_vcpus = avoided, {}
        self._generation = self.generation + 1

    @property
    def generation(self) -> int:
        """A counter that changes only when a restriction is added, strengthened or lifted."""
        active = self._avoided.active(Avoid.OFFERING, self._now())
        widest_last = sorted(active, key=lambda key: -int(key[3]))
        if (from_vcpus := {key[:3]: int(key[3]) for key in widest_last}) != self._from_vcpus:
            self._from_vcpus = from_vcpus
            self._generation += 1
        return self._generation

    @property
    def next_expiry(self) -> float:
        return self._avoided.next_change(self._now(), Avoid.OFFERING) or inf

    def mark(
        self, size: Size, zone: str, capacity_type: str, seconds: float, reason: str, *, family: bool = False
    ) -> None:
        """Marks the size and the larger ones of its family; with `family`, the smaller ones too."""
        self._put(_key(size, zone, capacity_type), 0 if family else size.vcpus, seconds, reason)

    def mark_all_spot(self, seconds: float, reason: str) -> None:
        self._put(_ALL_SPOT, 0, seconds, reason)

    def get(self, size: Size, zone: str, capacity_type: str) -> Entry | None:
        if capacity_type == SPOT and (entry := self._entry(_ALL_SPOT, size)):
            return entry
        return self._entry(_key(size, zone, capacity_type), size)

    def _entry(self, key: _Key, size: Size) -> Entry | None:
        return self._active(key) if size.vcpus >= self._from_vcpus.get(key, inf) else None

    def _active(self, key: _Key) -> Entry | None:
        return self._avoided.get(Avoid.OFFERING, self._stored(key), self._now())

    def _stored(self, key: _Key) -> tuple[str, ...]:
        return *key, str(self._from_vcpus.get(key))

    def _put(self, key: _Key, from_vcpus: int, seconds: float, reason: str) -> None:
        if not self._active(key) or from_vcpus < self._from_vcpus[key]:
            self._avoided.forget(Avoid.OFFERING, self._stored(key))
            self._from_vcpus[key] = from_vcpus
            self._generation += 1
        self._avoided.add(Avoid.OFFERING, self._stored(key), self._now(), Backoff(seconds), reason)


def _key(size: Size, zone: str, capacity_type: str) -> _Key:
    return (size.quota_family or size.name).lower(), zone, capacity_type
