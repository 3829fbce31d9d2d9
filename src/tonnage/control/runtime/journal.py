"""What was decided lately and why, in bounded memory."""

import heapq
from collections import deque
from collections.abc import Callable, Collection
from enum import StrEnum
from itertools import islice, takewhile

from msgspec import Struct

from tonnage.model.plan import PriceBounds, Wait

KEPT_PER_KIND = 500
_LONGEST_MESSAGE = 1000


class Kind(StrEnum):
    BOUGHT = "bought"
    BOUND = "bound"
    PREEMPTED = "preempted"  # For another pod, or for a queue's or a gang's sake.
    EVICTED = "evicted"  # From a node that is to go.
    REMOVED = "removed"
    MOVED = "moved"  # A move has begun. Its purchases, evictions and removals follow, each under its kind.
    REFUSED = "refused"  # A pod got no room, or a bind or a move was undone.


class Decision(Struct, frozen=True):
    at: float
    kind: Kind
    subject: str  # A pod's key, or the name of a node or of its claim.
    reason: str = ""  # One word out of a fixed few.
    message: str = ""
    usd_per_hour: float = 0  # What it adds to the bill: negative for a removal, or for a move that saves.
    node: str = ""  # Where the pod is.
    pool: str = ""  # The node's NodePool or node group.
    number: int = 0  # Counts up from 1, across kinds.


class Purchase(Struct, frozen=True):
    """All that one plan bought for pending pods."""

    at: float
    nodes: int
    usd_per_hour: float
    bounds: PriceBounds | None  # In catalogue prices, if the plan worked it out.

    @property
    def gap(self) -> float | None:
        """How far the price is above the lower bound, as a share of the bound."""
        bounds = self.bounds
        return max(bounds.usd_per_hour / bounds.lower_bound - 1, 0) if bounds and bounds.lower_bound else None


class Journal:
    """Keeps recent decisions, each kind apart, so that a burst of binds pushes out no purchase."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._by_kind = {kind: deque[Decision](maxlen=KEPT_PER_KIND) for kind in Kind}
        self.recorded = 0
        self.listeners: list[Callable[[Decision], None]] = []
        # From the latest plan, by pod. Some of the pods may have been bound or deleted since.
        self.waits: dict[str, Wait] = {}
        self.stand_in_waits: tuple[Wait, ...] = ()  # For members of gangs that do not exist yet.
        self.purchase: Purchase | None = None  # The latest.
        self.plan_listeners: list[Callable[[float], None]] = []  # Told how many seconds each plan took.

    def __len__(self) -> int:
        return sum(map(len, self._by_kind.values()))

    def record(
        self,
        kind: Kind,
        subject: str,
        reason: str = "",
        message: str = "",
        usd_per_hour: float = 0,
        *,
        node: str = "",
        pool: str = "",
    ) -> None:
        self.recorded += 1
        message = message[:_LONGEST_MESSAGE]
        decision = Decision(
            self._now(), kind, subject, str(reason), message, usd_per_hour, node, pool, self.recorded
        )
        self._by_kind[kind].append(decision)
        for listener in self.listeners:
            listener(decision)

    def recent(
        self, limit: int | None = None, kinds: Collection[Kind] = (), after: int = 0
    ) -> list[Decision]:
        """Returns decisions newest first: those of `kinds`, or of any, numbered above `after`."""
        queues = [reversed(queue) for kind, queue in self._by_kind.items() if not kinds or kind in kinds]
        merged = heapq.merge(*queues, key=lambda decision: -decision.number)
        return list(islice(takewhile(lambda decision: decision.number > after, merged), limit))
