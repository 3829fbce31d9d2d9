"""Keeps a look at a large cluster from holding up the controllers, or from growing with it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

ITEMS_PER_TURN = 200
_LONGEST_TEXT = 500


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run in between, so the view may change meanwhile."""
    for index, item in enumerate(list(items)):
        if index % ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
        yield item


def short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
