"""While a plan is slow, plans for the namespaces that have no part in making it so."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm, rounds
from tonnage.model.pods import PodSpec
from tonnage.state.view import View

_SLOW, _AGAIN = 2.0, 0.5
_HEAVY = 1000  # As much work as so many plain pods.
_BULK = 0.9  # The slow plan keeps this share of its work, as a burst that is split packs worse.
_NO_NAMESPACE = ""  # Stands for static pools.


class Bystanders:
    def __init__(self, hub: Hub, serve: Callable[[View], Awaitable[None]]) -> None:
        """`serve` plans for a snapshot, and carries that out."""
        self._hub, self._serve, self._alarm = hub, serve, Alarm()
        self._slow_at: float | None = None
        self._bulk: set[str] = set()
        self._tried: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Stands around the making of a plan."""
        self._slow_at, self._bulk, self._tried = self._hub.now() + _SLOW, set(), set()
        self._alarm.ring()
        try:
            yield
        finally:
            self._slow_at = None

    async def run(self) -> None:
        await rounds(self._hub, "provisioning beside a slow plan", self._alarm, self._step, rest=0)

    async def _step(self) -> float | None:
        hub, view = self._hub, self._hub.view
        if self._slow_at is None or hub.now() < self._slow_at:
            return self._slow_at
        loads = _loads(view)
        self._bulk = self._bulk or set(_bulk(loads))
        left_out = self._bulk | {name for name, load in loads.items() if load > _HEAVY}
        pods = {key: pod for key, pod in view.unplaced.items() if pod.namespace not in left_out}
        wanting = {key for key, pod in pods.items() if hub.config.settings.plans_for(pod)} | {
            each.key
            for each in view.ledger.gangs.values()
            if each.first.namespace not in left_out and each.gang and each.gang.lacks_room
        }
        if not wanting <= self._tried:
            self._tried |= wanting
            seen = view.snapshot()
            seen.unplaced, seen.left_out = pods, left_out | {_NO_NAMESPACE}
            await self._serve(seen)
        return hub.now() + _AGAIN


def _loads(view: View) -> Counter[str]:
    """Estimates each namespace's part in the work of a plan."""
    loads = Counter[str]()

    @cache
    def weight(spec: PodSpec) -> int:
        return 1 + len(repr(spec)) // 1000  # Whichever of its fields is long.

    for pod in view.unplaced.values():
        loads[pod.namespace] += weight(pod.spec)
    for application in view.ledger.gangs.values():
        if gang := application.gang:
            for group in gang.terms.stand_ins:
                loads[application.first.namespace] += gang.lacking_stand_ins(group.name) * weight(group.spec)
    for buffer in view.buffers.values():
        loads[buffer.namespace] += buffer.replicas * weight(buffer.spec)
    claims = Counter(claim.pool for claim in view.claims.values())
    loads[_NO_NAMESPACE] = sum(max((p.replicas or 0) - claims[p.name], 0) for p in view.pools.values())
    return loads


def _bulk(loads: Counter[str]) -> Iterator[str]:
    left = _BULK * loads.total()
    for name, load in loads.most_common():
        if left <= 0:
            return
        left -= load
        yield name
