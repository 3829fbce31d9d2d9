"""Long work on the event loop, a little at a time, so that binding goes on meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_AT_A_STRETCH = 500  # Pods, or as much other work: a few milliseconds.


class Pace:
    def __init__(self) -> None:
        self.done = self._rested = 0

    async def after(self, work: int) -> None:
        self.done += work
        if self.done - self._rested >= _AT_A_STRETCH:
            self._rested = self.done
            await asyncio.sleep(0)

    async def through(self, items: Iterable[T], work: int = 1) -> AsyncIterator[list[T]]:
        """The items as they are now, in pieces."""
        whole, size = list(items), max(_AT_A_STRETCH // work, 1)
        for start in range(0, len(whole), size):
            piece = whole[start : start + size]
            yield piece
            await self.after(work * len(piece))
