"""A bounded memory of answers that rarely change."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from tonnage.azure.errors import ArmError
from tonnage.ports import PortError

T = TypeVar("T")

_MOST_ENTRIES = 256
_RETRY_SECONDS = 30


class Memo(Generic[T]):
    """While Azure cannot be asked, the last answer stands. A refusal is not remembered, and ends it."""

    def __init__(
        self, fetch: Callable[[str], Awaitable[T]], seconds: float, now: Callable[[], float]
    ) -> None:
        self._fetch, self._seconds, self._now = fetch, seconds, now
        self._entries: dict[str, tuple[T, float]] = {}
        self._asking = asyncio.Lock()

    async def get(self, key: str = "") -> T:
        async with self._asking:
            old = self._entries.get(key)
            if old and self._now() < old[1]:
                return old[0]
            try:
                entry = await self._fetch(key), self._now() + self._seconds
            except PortError as error:
                if old is None or (isinstance(error, ArmError) and error.final):
                    self.forget(key)
                    raise
                entry = old[0], self._now() + _RETRY_SECONDS
            self._entries[key] = entry
            if len(self._entries) > _MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]
            return entry[0]

    def forget(self, key: str = "") -> None:
        self._entries.pop(key, None)
