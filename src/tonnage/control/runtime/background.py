"""Keeps long work from delaying binds: decisions run on a snapshot in a thread, and the rest in slices."""

import asyncio
import ctypes
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Protocol, TypeVar

from msgspec import structs

from tonnage.decide.offerings.batch import OfferCache
from tonnage.decide.packing.effort import WorkBudget, WorkWithdrawn
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model.market import Market
from tonnage.model.plan import Plan
from tonnage.state.view import View

T = TypeVar("T")


_MOST_PODS_TO_MEASURE = 500  # The lower bound only informs, and a larger purchase should not wait for it.
_AT_A_STRETCH = 500  # Pods, or as much other work: a few milliseconds.
_LONG_CPU_SECONDS = 0.5
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)  # Only glibc has it.


class Thinker(Protocol):
    """Runs a function that does not change the view. The view may have moved on when the answer comes."""

    async def __call__(self, view: View, decide: Callable[[View], T]) -> T: ...


class BackgroundPlanner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._offers = OfferCache()

    async def __call__(self, view: View, market: Market, now: float) -> Plan:
        settings = structs.replace(self._settings, price_bounds=len(view.unplaced) <= _MOST_PODS_TO_MEASURE)
        return await in_background(view, lambda seen: plan(seen, market, now, settings, self._offers))


async def at_once(view: View, decide: Callable[[View], T]) -> T:
    """Decides on the event loop. For virtual time, in which deciding takes no time."""
    return decide(view)


async def in_background(view: View, decide: Callable[[View], T]) -> T:
    """Decides on a snapshot in a thread. Cancelling withdraws the work budget, and waits for the thread."""
    snapshots, loop = [view.snapshot()], asyncio.get_running_loop()
    budget, finished = WorkBudget(), asyncio.Event()
    outcome: list[T | Exception] = []

    def solve() -> None:
        try:
            outcome.append(budget.run(lambda: decide(snapshots.pop())))
        except WorkWithdrawn:
            pass
        except Exception as error:
            outcome.append(error)
        finally:
            if time.thread_time() > _LONG_CPU_SECONDS:
                _trim_heap(0)  # Or its arrays would stay in its thread's arena.
            loop.call_soon_threadsafe(finished.set)

    thread = threading.Thread(target=solve, name="planner")
    thread.start()
    try:
        await finished.wait()
    except asyncio.CancelledError:
        budget.withdraw()
        await finished.wait()
        raise
    finally:
        thread.join()  # Holds the loop only after a second cancel, and then until the next checkpoint.
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


class Pace:
    """Does long work on the event loop a little at a time."""

    def __init__(self) -> None:
        self.done = self._rested = 0

    async def after(self, work: int) -> None:
        self.done += work
        if self.done - self._rested >= _AT_A_STRETCH:
            self._rested = self.done
            await asyncio.sleep(0)

    async def through(self, items: Iterable[T], work: int = 1) -> AsyncIterator[list[T]]:
        """Yields a copy of the items in pieces, and lets other tasks run in between."""
        whole, size = list(items), max(_AT_A_STRETCH // work, 1)
        for start in range(0, len(whole), size):
            piece = whole[start : start + size]
            yield piece
            await self.after(work * len(piece))
