"""Python's own settings, for a process that holds a whole cluster and must answer at once."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from typing import Any


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work, name="serve")
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    logging.getLogger(__name__).info("stopped")


# A solver's thread keeps the interpreter for this long after each of the event loop's system calls.
_SWITCH_SECONDS = 0.0002
_ALLOCATIONS_A_COLLECTION = 20_000  # The usual 700 would revisit every request that is in flight.


def favour_the_event_loop() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)


def settle() -> None:
    """Exempts what is loaded so far from garbage collection. Reference counting still frees it."""
    gc.freeze()
