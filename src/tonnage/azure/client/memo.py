"""A bounded cache of answers that rarely change."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from tonnage.azure.client.errors import ArmError
from tonnage.ports.errors import PortError

T = TypeVar("T")

_MOST_ENTRIES = 256
_RETRY_SECONDS = 30


class Memo(Generic[T]):
    """A cache that keeps the last answer while Azure is unreachable. Refusals are cached briefly."""

    def __init__(
        self, fetch: Callable[[str], Awaitable[T]], seconds: float, now: Callable[[], float]
    ) -> None:
        self._fetch, self._seconds, self._now = fetch, seconds, now
        self._entries: dict[str, tuple[T | ArmError, float]] = {}
        self._asking = asyncio.Lock()

    async def get(self, key: str = "") -> T:
        async with self._asking:
            entry = self._entries.get(key)
            if entry is None or self._now() >= entry[1]:
                entry = self._entries[key] = await self._ask(key, entry)
                if len(self._entries) > _MOST_ENTRIES:
                    del self._entries[next(iter(self._entries))]
        if isinstance(entry[0], ArmError):
            raise entry[0].with_traceback(None)  # Or each raise would lengthen the traceback.
        return entry[0]

    def forget(self, key: str = "") -> None:
        self._entries.pop(key, None)

    async def _ask(self, key: str, old: tuple[T | ArmError, float] | None) -> tuple[T | ArmError, float]:
        try:
            return await self._fetch(key), self._now() + self._seconds
        except PortError as error:
            if isinstance(error, ArmError) and error.final:
                return error, self._now() + _RETRY_SECONDS
            if old is None:
                raise
            return old[0], self._now() + _RETRY_SECONDS
