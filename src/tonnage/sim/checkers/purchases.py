"""Purchases that no pod ever uses must be repeated ever more rarely."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tonnage.model.pods import STAND_IN

_FREE_TRIES = 8  # Other sizes and zones are worth a try at once.
_FIRST_WAIT, _LONGEST_WAIT = 15 * 60.0, 30 * 60.0


def _most_wasted(seconds: float) -> float:
    """One more for each doubling of the time, and one for each longest wait, so that it can recover."""
    return _FREE_TRIES + math.log2(1 + seconds / _FIRST_WAIT) + seconds / _LONGEST_WAIT


class Purchases:
    """Counts wasted VMs by purpose: a pod that they were bought for, or their node group."""

    def __init__(self) -> None:
        self._unused: dict[str, tuple[float, list[str]]] = {}  # By provider ID: when, and for what.
        self._wasted: defaultdict[str, set[float]] = defaultdict(set)  # When. One batch counts once.

    def bought(self, provider_id: str, purposes: Iterable[str], now: float) -> None:
        # A buffer's node is meant to stay unused.
        self._unused[provider_id.lower()] = (
            now,
            [each for each in purposes if f"{STAND_IN}buffer:" not in each],
        )

    def used(self, provider_id: str) -> None:
        for purpose in self._unused.pop(provider_id.lower(), (0, []))[1]:
            self._wasted.pop(purpose, None)

    def deleted(self, provider_id: str) -> Iterator[str]:
        bought_at, purposes = self._unused.pop(provider_id.lower(), (0, []))
        for purpose in purposes:
            times = self._wasted[purpose]
            times.add(bought_at)
            if len(times) > _most_wasted(seconds := max(times) - min(times)):
                yield f"{len(times)} purchases for {purpose} in {seconds / 3600:.1f} hours were never used"
                times.clear()
