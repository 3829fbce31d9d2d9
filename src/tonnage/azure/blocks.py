"""The offerings that a launch has shown to be unavailable, each for a time."""

from collections.abc import Callable
from math import inf

from msgspec import Struct

from tonnage.azure.sizes import Size
from tonnage.model.labels import SPOT

_Key = tuple[str, str, str]  # A family or a size, a zone and a capacity type.
_ALL_SPOT: _Key = ("", "", SPOT)


class Block(Struct, frozen=True):
    from_vcpus: int  # Smaller sizes of the family are not blocked.
    until: float
    reason: str


class Blocks:
    """Holds at most one entry for each family, zone and capacity type."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._blocks: dict[_Key, Block] = {}
        self._generation = 0
        self.next_expiry = inf

    @property
    def generation(self) -> int:
        """Moves when a restriction is added, strengthened or lifted, and at no other time."""
        self._sweep()
        return self._generation

    def mark(
        self, size: Size, zone: str, capacity_type: str, seconds: float, reason: str, *, family: bool = False
    ) -> None:
        """Blocks the size and the larger ones of its family; with `family`, the smaller ones too."""
        self._put(_key(size, zone, capacity_type), 0 if family else size.vcpus, seconds, reason)

    def mark_all_spot(self, seconds: float, reason: str) -> None:
        self._put(_ALL_SPOT, 0, seconds, reason)

    def on(self, size: Size, zone: str, capacity_type: str) -> Block | None:
        self._sweep()
        if capacity_type == SPOT and _ALL_SPOT in self._blocks:
            return self._blocks[_ALL_SPOT]
        block = self._blocks.get(_key(size, zone, capacity_type))
        return block if block and size.vcpus >= block.from_vcpus else None

    def _put(self, key: _Key, from_vcpus: int, seconds: float, reason: str) -> None:
        self._sweep()
        old = self._blocks.get(key)
        if old is None or from_vcpus < old.from_vcpus:
            self._generation += 1
        else:
            from_vcpus = old.from_vcpus
        self._blocks[key] = Block(from_vcpus, self._now() + seconds, reason)
        self.next_expiry = min(block.until for block in self._blocks.values())

    def _sweep(self) -> None:
        if (now := self._now()) >= self.next_expiry:
            self._blocks = {key: block for key, block in self._blocks.items() if block.until > now}
            self.next_expiry = min((block.until for block in self._blocks.values()), default=inf)
            self._generation += 1


def _key(size: Size, zone: str, capacity_type: str) -> _Key:
    return (size.quota_family or size.name).lower(), zone, capacity_type
