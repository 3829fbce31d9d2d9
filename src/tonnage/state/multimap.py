"""Sets by key that are cheap to copy, as every decision works on a copy of the cluster."""

from collections.abc import Collection, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Multimap(Generic[K, V]):
    """Sets by key, in insertion order. A copy shares each set until either side changes it."""

    def __init__(self) -> None:
        self._sets: dict[K, dict[V, None]] = {}
        self._unshared: set[K] = set()

    def __getitem__(self, key: K) -> Collection[V]:
        return self._sets.get(key, ())

    def __iter__(self) -> Iterator[K]:
        return iter(self._sets)

    def __len__(self) -> int:
        return len(self._sets)

    def add(self, key: K, member: V) -> bool:
        """Adds the member, and returns whether it is the key's first."""
        is_first = key not in self._sets
        self._own(key)[member] = None
        return is_first

    def remove(self, key: K, member: V) -> bool:
        """Removes the member, and returns whether it was the key's last."""
        members = self._own(key)
        del members[member]
        if not members:
            del self._sets[key]
            self._unshared.remove(key)
        return not members

    def copy(self) -> "Multimap[K, V]":
        twin: Multimap[K, V] = Multimap()
        twin._sets, self._unshared = self._sets.copy(), set()
        return twin

    def _own(self, key: K) -> dict[V, None]:
        if key not in self._unshared:
            self._unshared.add(key)
            self._sets[key] = self._sets.get(key, {}).copy()
        return self._sets[key]
