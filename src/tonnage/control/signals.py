"""Waking a loop, and running keyed work with retries. Both use loop time, which the simulator controls."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from tonnage.ports import ConflictError, PortError

log = logging.getLogger(__name__)

_FIRST_BACKOFF, _MOST_BACKOFF = 1.0, 60.0


def backoff(failures: int) -> float:
    return min(_FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), _MOST_BACKOFF)


def severity(error: PortError) -> int:
    """Losing a race to another writer is routine, and the retry mends it."""
    return logging.DEBUG if isinstance(error, ConflictError) else logging.WARNING


class Alarm:
    """Any number of rings before a wait count as one."""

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


class Reconciler:
    """Runs `reconcile(key)` after each `enqueue(key)`, never twice at once for one key.

    It may return how many seconds later to run again. A PortError is retried with back-off. Any other
    exception is a bug, and ends `run`.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[str], Awaitable[float | None]],
        workers: int,
        queue: asyncio.Queue[str] | None = None,
    ) -> None:
        """Keys are taken in order of arrival, unless `queue` has an order of its own."""
        self._name, self._reconcile, self._workers = name, reconcile, workers
        self._queue = queue or asyncio.Queue()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def enqueue(self, key: str) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._running:
                self._queue.put_nowait(key)

    def enqueue_in(self, seconds: float, key: str) -> None:
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.enqueue, key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as owner:
                for number in range(self._workers):
                    owner.create_task(self._work(), name=f"{self._name}-{number}")
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._wanted.remove(key)
            self._running.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again = await self._attempt(key)
            self._running.remove(key)
            if key in self._wanted:
                self._queue.put_nowait(key)
            elif again is not None:
                self.enqueue_in(again, key)

    async def _attempt(self, key: str) -> float | None:
        try:
            again = await self._reconcile(key)
        except PortError as error:
            self._failures[key] = self._failures.get(key, 0) + 1
            log.log(severity(error), "%s %s: %s", self._name, key, error)
            return backoff(self._failures[key])
        self._failures.pop(key, None)
        return again
