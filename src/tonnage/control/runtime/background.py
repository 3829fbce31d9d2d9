"""Keeps long work from delaying binds: decisions run on a snapshot in a thread, and the rest in slices."""

import asyncio
import ctypes
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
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
_LONGEST_SILENCE, _LONGEST_DECISION = 3 * 60.0, 30 * 60.0


@dataclass
class _Progress:
    began: float
    seen_at: float  # When it was first seen to have passed so many checkpoints.
    checkpoints: int = 0


_deciding: dict[WorkBudget, _Progress] = {}  # Of the whole process, as its health is.


def stuck_decision(now: float) -> str:
    """Says how a decision is stuck, if one is. `now` is on the monotonic clock."""
    for budget, progress in _deciding.items():
        if budget.checkpoints != progress.checkpoints:
            progress.checkpoints, progress.seen_at = budget.checkpoints, now
        if now - progress.seen_at > _LONGEST_SILENCE:
            return f"a plan has made no progress for {now - progress.seen_at:.0f} s"
        if now - progress.began > _LONGEST_DECISION:
            return f"a plan has not ended in {now - progress.began:.0f} s"
    return ""


class Thinker(Protocol):
    """Runs a function that does not change the view. The view may have moved on when the answer comes."""

    async def __call__(self, view: View, decide: Callable[[View], T]) -> T: ...


class BackgroundPlanner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._offers = [OfferCache()]  # Those not in use. A cache serves one thread at a time.

    async def __call__(self, view: View, market: Market, now: float) -> Plan:
        settings = structs.replace(self._settings, price_bounds=len(view.unplaced) <= _MOST_PODS_TO_MEASURE)
        offers = self._offers.pop() if self._offers else OfferCache()
        try:
            return await in_background(view, lambda seen: plan(seen, market, now, settings, offers))
        finally:
            self._offers.append(offers)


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
    _deciding[budget] = _Progress(time.monotonic(), time.monotonic())
    try:
        await finished.wait()
    except asyncio.CancelledError:
        budget.withdraw()
        await finished.wait()
        raise
    finally:
        del _deciding[budget]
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
