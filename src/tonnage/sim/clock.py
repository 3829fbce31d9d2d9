"""An event loop on virtual time: when every task waits, the clock jumps to the next timer."""

import asyncio
import selectors
from typing import Any


class _Jumping(selectors.SelectSelector):
    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise RuntimeError("the simulation is stuck: every task waits, and no timer is set")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _Jumping()
        super().__init__(self._clock)
        # After some months a float no longer resolves the default nanosecond, and timers never come due.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._clock.now
