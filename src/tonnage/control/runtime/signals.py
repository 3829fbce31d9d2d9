"""Waking a loop, and how long it waits after a failure. Both use loop time, which the simulator controls."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from tonnage.ports.errors import ConflictError, PortError
from tonnage.state.avoidance import Backoff

_RETRY = Backoff(first=1.0, longest=60.0)


def backoff(failures: int) -> float:
    return _RETRY.seconds(failures)


def severity(error: PortError) -> int:
    """Returns the log level for an error. A conflict is routine, and a retry mends it."""
    return logging.DEBUG if isinstance(error, ConflictError) else logging.WARNING


class Alarm:
    """Wakes a waiting loop. Any number of rings before a wait count as one."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, most_seconds: float | None = None) -> bool:
        """Returns whether it rang before the time was up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(most_seconds):
                await self._rung.wait()
        rung = self._rung.is_set()
        self._rung.clear()
        return rung

    async def until_quiet(self, idle: float, deadline: float, now: Callable[[], float]) -> None:
        """Waits until it has not rung for `idle` seconds, or until `deadline`."""
        while now() < deadline and await self.wait(min(idle, deadline - now())):
            pass
