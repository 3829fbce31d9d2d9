"""Python's own settings, for a process that holds a whole cluster and must answer at once."""

import gc
import sys

# A solver's thread keeps the interpreter for this long after each of the event loop's system calls.
_SWITCH_SECONDS = 0.0002
_ALLOCATIONS_A_COLLECTION = 20_000  # The usual 700 would revisit every request that is in flight.


def favour_the_event_loop() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)


def settle() -> None:
    """Spares collections the libraries and the cluster as first read. What is let go is still freed."""
    gc.freeze()
