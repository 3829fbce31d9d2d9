"""A watch that is late, or loses events. As with a real one, each kind of object has its own connection."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import get_args

from tonnage.model.objects import Event, Object
from tonnage.sim.cluster import MemoryCluster
from tonnage.sim.faults.dice import Dice
from tonnage.sim.faults.kinds import Kind

WATCHED = tuple(kind.__name__ for kind in get_args(Object))
_RECONNECT = 1.0


class Watch:
    def __init__(self, cluster: MemoryCluster, dice: Dice) -> None:
        self._cluster, self._dice = cluster, dice
        self._queue: asyncio.Queue[Event] = asyncio.Queue()
        self._told: defaultdict[type, dict[str, Object]] = defaultdict(dict)
        self._expected: defaultdict[type, dict[str, Object]] = defaultdict(dict)
        self._withheld: dict[type, tuple[float, list[Event]]] = {}  # Since when, and what.
        self.broken_since: dict[type, float] = {}  # Only what the watcher could know of.

    @property
    def complete_until(self) -> float:
        return min((since for since, _ in self._withheld.values()), default=math.inf)

    def expect(self, obj: Object) -> None:
        """Registers a new object, so that its deletion is reported even if it falls into a gap."""
        if type(obj) in self._withheld:
            self._expected[type(obj)][obj.key] = obj

    async def run(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as self._owner:
            for obj in self._cluster.listing():
                self._told[type(obj)][obj.key] = obj
                deliver(Event(obj))
            synced()
            self._cluster.observers.append(self._on_event)
            try:
                while True:
                    deliver(await self._queue.get())
                    self._queue.task_done()
            finally:
                self._cluster.observers.remove(self._on_event)

    def _on_event(self, event: Event) -> None:
        kind, dice = type(event.obj), self._dice
        if kind in self._withheld:
            self._withheld[kind][1].append(event)
            return
        if fault := dice.roll(Kind.WATCH_LATE, kind.__name__):
            trouble = self._stall(kind, dice.duration(fault))
        elif fault := dice.roll(Kind.WATCH_LOST, kind.__name__):
            trouble = self._lose(kind, dice.duration(fault), _RECONNECT)
        elif fault := dice.roll(Kind.API_410, kind.__name__):
            trouble = self._lose(kind, 0, dice.duration(fault))
        else:
            self._tell(event)
            return
        self._withheld[kind] = dice.now(), [event]
        try:
            self._owner.create_task(trouble, name=f"trouble the watch of {kind.__name__}")
        except RuntimeError:  # The watch is being cancelled.
            trouble.close()

    def _tell(self, event: Event) -> None:
        told = self._told[type(event.obj)]
        if event.gone:
            told.pop(event.obj.key, None)
        else:
            told[event.obj.key] = event.obj
        self._queue.put_nowait(event)

    async def _stall(self, kind: type, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._expected.pop(kind, None)
        for event in self._withheld.pop(kind)[1]:
            self._tell(event)

    async def _lose(self, kind: type[Object], unnoticed: float, broken: float) -> None:
        await asyncio.sleep(unnoticed)
        since = self.broken_since.setdefault(kind, self._dice.now())
        await asyncio.sleep(broken)
        del self._withheld[kind]
        for event in list(self._differences(kind)):
            self._tell(event)
        await self._queue.join()
        if self.broken_since.get(kind) == since:
            del self.broken_since[kind]

    def _differences(self, kind: type[Object]) -> Iterator[Event]:
        """Finds the changes as a relist shows them: by name, deletions last, and no steps between."""
        told, listed = self._told[kind], self._cluster.all(kind)
        for key, obj in sorted(listed.items()):
            before = told.get(key)
            if before and getattr(before, "uid", "") != getattr(obj, "uid", ""):
                yield Event(before, gone=True)
            if before != obj:
                yield Event(obj)
        known = self._expected.pop(kind, {}) | told
        yield from (Event(known[key], gone=True) for key in sorted(known.keys() - listed.keys()))
