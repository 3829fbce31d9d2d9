"""Decides from the seed whether a fault strikes, and counts those that did."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from fnmatch import fnmatchcase
from random import Random

from tonnage.sim.faults.kinds import Fault, Kind

_TICK = 60.0


class Dice:
    def __init__(self, faults: Sequence[Fault], seed: int | None) -> None:
        self.faults = faults
        self.random = Random(f"faults {seed}")
        self.fired = dict.fromkeys(self.kinds, 0)
        self.now = asyncio.get_running_loop().time

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in Kind if self.of(kind)]

    @property
    def calm_at(self) -> float:
        return max((fault.end + fault.lasts for fault in self.faults), default=0)

    def of(self, *kinds: Kind) -> list[Fault]:
        return [fault for fault in self.faults if fault.kind in kinds]

    def roll(self, kind: Kind, *subjects: str) -> Fault | None:
        """Returns the fault of this kind that strikes one of the `subjects` now, if any."""
        now = self.now()
        active = (each for each in self.faults if each.kind is kind and each.start <= now < each.end)
        return next((fault for fault in active if self.hits(fault, *subjects)), None)

    def hits(self, fault: Fault, *subjects: str) -> bool:
        is_hit = aims_at(fault, *subjects) and self.random.random() < fault.rate
        self.fired[fault.kind] += is_hit
        return is_hit

    def duration(self, fault: Fault) -> float:
        """Draws a fault's duration. Short ones are more likely, as races are short."""
        return fault.lasts * self.random.random() ** 2

    def toss(self) -> bool:
        return self.random.random() < 0.5

    async def minutes(self, fault: Fault) -> AsyncIterator[None]:
        """Yields at the fault's start, and each minute until its end, but for those that are past."""
        first = max(math.ceil((self.now() - fault.start) / _TICK), 0)
        for minute in range(first, max(math.ceil((fault.end - fault.start) / _TICK), 1)):
            await asyncio.sleep(fault.start + minute * _TICK - self.now())
            yield


def aims_at(fault: Fault, *subjects: str) -> bool:
    return fault.on == "*" or any(fnmatchcase(subject.lower(), fault.on.lower()) for subject in subjects)
