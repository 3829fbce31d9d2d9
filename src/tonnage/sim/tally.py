"""What became of each pod of a run, and the figures that add up from it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.model.resources import CPU
from tonnage.sim.checkers import Referee

_MILLICORE_SECONDS = 1000 * 3600  # In a core-hour.


def percentile(ascending: Sequence[float], percent: float) -> float:
    return ascending[max(math.ceil(len(ascending) * percent / 100) - 1, 0)] if ascending else 0


class Figures(Struct, frozen=True, kw_only=True):
    """A pod that comes back under its name after an eviction counts once, with all of its waiting."""

    pods: int  # Submitted: those that were bound, and the next three.
    pods_waiting: int
    pods_left_unbound: int  # Deleted while they still waited.
    pods_failed: int  # By a Hard gang's deadline.
    waits: tuple[float, ...]  # In seconds, one for each pod that was bound, shortest first.
    core_hours: float  # Requested by bound pods.
    gangs: int
    gangs_started: int


class _Life(Struct):
    submitted: bool = False  # Not so for one that was running from the start, until it is evicted.
    queue: str = ""
    gang: tuple[str, ...] = ()
    millicores: int = 0
    pending_since: float | None = None
    bound_since: float | None = None
    waited: float = 0
    ran: float = 0
    was_bound: bool = False
    failed: bool = False


class Tally:
    """Counts what becomes of pods. The referee gives it queues and gangs, so must see events first."""

    def __init__(self, referee: Referee, pods: Iterable[Pod]) -> None:
        self._referee = referee
        self._lives: defaultdict[str, _Life] = defaultdict(_Life)
        self.pods_waiting = self.millicores_bound = 0  # At present.
        for pod in pods:
            self.observe(Event(pod), 0)

    def observe(self, event: Event, now: float) -> None:
        pod = event.obj
        if not isinstance(pod, Pod) or pod.is_daemon:
            return
        life, over = self._lives[pod.key], event.gone or pod.finished
        waits, runs = not over and pod.pending, not over and bool(pod.node_name)
        if (waits, runs) == (life.pending_since is not None, life.bound_since is not None):
            return
        if life.pending_since is not None:
            life.waited += now - life.pending_since
            life.failed = pod.finished
            self.pods_waiting -= 1
        if life.bound_since is not None:
            life.ran += now - life.bound_since
            self.millicores_bound -= life.millicores
        life.pending_since, life.bound_since = now if waits else None, now if runs else None
        life.submitted |= waits
        life.was_bound |= runs
        if not over:
            life.queue, life.gang = self._referee.queue_of(pod), self._referee.gang_of(pod)
            life.millicores = pod.spec.requests.get(CPU, 0)
        self.pods_waiting += waits
        self.millicores_bound += life.millicores if runs else 0

    def pending(self) -> list[str]:
        return sorted(key for key, life in self._lives.items() if life.pending_since is not None)

    def total(self, now: float) -> Figures:
        return _figures(list(self._lives.values()), now)

    def by_queue(self, now: float) -> dict[str, Figures]:
        queues = defaultdict(list)
        for life in self._lives.values():
            queues[life.queue].append(life)
        return {path: _figures(lives, now) for path, lives in sorted(queues.items()) if path}


def _figures(lives: Sequence[_Life], now: float) -> Figures:
    submitted = [life for life in lives if life.submitted]
    ended = [life for life in submitted if life.pending_since is None]
    used = sum(
        life.millicores * (life.ran + (0 if life.bound_since is None else max(now - life.bound_since, 0)))
        for life in lives
    )
    return Figures(
        pods=len(submitted),
        pods_waiting=len(submitted) - len(ended),
        pods_left_unbound=sum(not life.was_bound and not life.failed for life in ended),
        pods_failed=sum(not life.was_bound and life.failed for life in ended),
        waits=tuple(sorted(life.waited for life in ended if life.was_bound)),
        core_hours=used / _MILLICORE_SECONDS,
        gangs=len({life.gang for life in submitted if life.gang}),
        gangs_started=len({life.gang for life in submitted if life.gang and life.was_bound}),
    )
