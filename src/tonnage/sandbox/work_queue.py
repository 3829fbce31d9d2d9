"""A queue of keys to reconcile, which every emulated agent works from."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tonnage.kube.client.errors import ApiError
from tonnage.ports.errors import ConflictError

log = logging.getLogger(__name__)

_AFTER_CONFLICT_S, _AFTER_ERROR_S = 0.1, 2.0


class WorkQueue:
    """A work queue that never handles a key twice at once. `handle` may return seconds until a requeue."""

    def __init__(self, handle: Callable[[str], Awaitable[float | None]], workers: int) -> None:
        self._handle, self._workers = handle, workers
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._due: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def add(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._due and key not in self._busy:
            self._queue.put_nowait(key)
        self._due.add(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as owner:
                for _ in range(self._workers):
                    owner.create_task(self._work())
        finally:
            while self._timers:
                self._timers.popitem()[1].cancel()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._due.remove(key)
            self._busy.add(key)
            try:
                again_s = await self._handle(key)
            except ConflictError:  # Our copy was behind.
                again_s = _AFTER_CONFLICT_S
            except ApiError as error:
                log.warning("%s: %s; trying again", key, error)
                again_s = _AFTER_ERROR_S
            self._busy.remove(key)
            if key in self._due:
                self._queue.put_nowait(key)
            elif again_s is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(again_s, self.add, key)
