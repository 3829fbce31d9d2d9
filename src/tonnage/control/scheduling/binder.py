"""Carries out binds: bind a pod's volumes, assume it, bind it, and undo on failure.

A pod that is waiting or retrying takes no worker, so it holds up no other.
"""

import asyncio
import heapq
import itertools
import logging
import math
from collections.abc import Callable, Hashable

from msgspec import Struct

from tonnage.control.provisioning.probes import DOUBTED, kind_of
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Kind
from tonnage.control.runtime.supervisor import Reconciler, backoff
from tonnage.decide.placement.holds import still_allowed, suits_when_empty
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.model.volumes import VolumeClaim
from tonnage.ports.errors import ConflictError, PortError, UnansweredError
from tonnage.state.avoidance import Avoid, Backoff
from tonnage.state.census import needed_labels
from tonnage.state.history import HOUR
from tonnage.state.view import View

_Rank = tuple[int, int, int]  # Minus the priority, the round, and the number in order of arrival.
_ANY_LABEL = None


class BindQueue(asyncio.Queue[str]):
    """Orders pod keys by priority, then by workload in turn, so that none waits for another's burst.

    Room and quota are taken already, so the order decides nothing about them. But affinity and spread count
    other pods, so a pod never overtakes one that it may count, or that may count it.
    """

    def __init__(self, view: View) -> None:
        super().__init__()
        self._view, self._numbers = view, itertools.count()
        self._rounds: dict[int, int] = {}  # The one being sent, for each priority.
        # The rank of the last waiting pod of a workload, with a label, or that counts pods by a label.
        self._last: dict[Hashable, _Rank] = {}

    def _init(self, maxsize: int) -> None:
        self._queue: list[tuple[_Rank, str, list[Hashable]]] = []

    def _put(self, key: str) -> None:
        pod, last = self._view.pods.get(key), self._last
        priority, turn, marks = 0, 0, list[Hashable]()
        if pod:
            application = self._view.ledger.application(pod)
            workload = application and application.key, pod.namespace, pod.owner, pod.spec
            has, counts = [_ANY_LABEL, *pod.labels.items()], _counted_labels(pod)
            marks = [workload, *(("has", label) for label in has), *(("counts", label) for label in counts)]
            after = (*(("has", label) for label in counts), *(("counts", label) for label in has))
            priority = -pod.spec.priority
            own = priority, last[workload][1] + 1 if workload in last else self._rounds.get(priority, 0)
            priority, turn = max([own, *(last[mark][:2] for mark in after if mark in last)])
        rank = priority, turn, next(self._numbers)
        for mark in marks:
            last[mark] = max(rank, last.get(mark, rank))
        heapq.heappush(self._queue, (rank, key, marks))

    def _get(self) -> str:
        rank, key, marks = heapq.heappop(self._queue)
        self._rounds[rank[0]] = rank[1]
        if not self._queue:
            self._rounds.clear()
        for mark in marks:
            if self._last.get(mark) == rank:
                del self._last[mark]
        return key


def _counted_labels(pod: Pod) -> list[Hashable]:
    """Returns labels such that every pod that this pod's affinity or spread counts has one of them."""
    queries = (rule.pods for rules in (pod.spec.affinity, pod.spec.spread) for rule in rules)
    return [label for query in queries for label in next(needed_labels(query), [_ANY_LABEL])]


log = logging.getLogger(__name__)

BIND_FAILED = "BindFailed"
_TRIES = 3  # On one node, while each is refused.
# A bind without an answer may have been made, or may still be. Its room stays taken, and it is tried again
# for this long. Then the API server has a minute to finish the last try, and a dead watch 75 s to be noticed.
_UNANSWERED_FOR, _SHOWS_WITHIN, _MOST_PAUSE = 5 * 60.0, 135.0, 10.0
_AFTER_UNDO = Backoff(1, 60)
_REFUSED_FOR = Backoff(10 * 60, HOUR, reset_after=3 * HOUR)  # A node for which no volume was made.
_DOUBTED_FOR = Backoff(10 * 60)  # For this long, nobody is evicted for a pod whose binds keep failing.
# A pod that fails for long gives up its node, which would otherwise be paid for without end.
# It then rests for 15, 30 and 45 minutes.
_UNBINDABLE_AFTER, _UNBINDABLE = 12, Backoff(225, 45 * 60, reset_after=3 * HOUR, tolerated=2)


class _Attempt(Struct):
    placement: Placement
    tries: int = 0
    error: PortError | None = None
    tried_until: float = math.inf
    may_show_until: float | None = None
    volumes_asked: bool = False
    bound: bool = False
    provisioning: frozenset[str] = frozenset()  # PVCs that have been seen with the node selected.


class Binder:
    def __init__(self, hub: Hub, rested: Callable[[str], None]) -> None:
        """`rested` is told when a pod whose bind was undone may be placed again."""
        self._hub, self._rested = hub, rested
        self._attempts: dict[str, _Attempt] = {}
        self.reconciler = Reconciler(
            hub, "bind", self._reconcile, hub.config.writes_in_flight, BindQueue(hub.view)
        )
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(lambda pod, placement: self._forget(pod.key))

    def bind(self, placement: Placement) -> None:
        """Queues a bind. A pod with unbound PVCs only holds its room, and the scheduler sends it again."""
        view, key = self._hub.view, placement.pod
        if not (unbound := self.unbound_pvcs(view.pods[key])):
            view.assume(placement)
        elif key not in view.holds:
            view.hold(placement)
        attempt = self._attempts.get(key)
        if not (unbound and attempt and attempt.placement.node == placement.node):
            self._attempts[key] = _Attempt(placement)
            self.reconciler.enqueue(key)
        elif attempt.volumes_asked:
            self.reconciler.enqueue(key)

    def rest(self, key: str, seconds: float) -> None:
        """Takes back the pod's room, and gives it none for a while."""
        self._hub.resting.setdefault(key, "")
        self._hub.release(key)
        self.reconciler.enqueue_in(seconds, key)

    def timed_out(self, key: str) -> None:
        """Takes back room in which the pod was not bound in time. If the pod is to blame, that counts."""
        hub = self._hub
        pod, hold = hub.view.pods.get(key), hub.view.holds.get(key)
        if pod and hold and not hold.after and (self.unbound_pvcs(pod) or not hub.config.settings.binds(pod)):
            why = f"it held room on {hold.node} and was not bound"
            if suits_when_empty(hub.view, pod, hold.node) and (seconds := self._never_bound(pod, why)):
                self.rest(key, seconds)
        hub.release(key)

    def _never_bound(self, pod: Pod, why: str) -> float:
        """Counts a failure, and returns for how long the pod is to get no room."""
        avoided, now = self._hub.view.avoided, self._hub.now()
        if seconds := avoided.add(Avoid.UNBINDABLE, pod.key, now, _UNBINDABLE, message=why).until - now:
            avoided.add(Avoid.UNHELPED, kind_of(pod), now, DOUBTED)
        return seconds

    def _on_event(self, event: Event) -> None:
        if isinstance(event.obj, Pod) and (event.gone or not event.obj.pending):
            attempt = self._attempts.pop(event.obj.key, None)
            if attempt and attempt.placement.node == event.obj.node_name:
                self._note_bound(attempt)  # The watch may be quicker than the answer, or that may be lost.
            if self._hub.view.avoided.get(Avoid.UNBINDABLE, event.obj.key, self._hub.now()):
                self.reconciler.enqueue(event.obj.key)  # Its successor of the same name need not rest.
            self._hub.view.avoided.forget(Avoid.UNBINDABLE, event.obj.key)
            self._hub.view.avoided.forget(Avoid.BIND, event.obj.key)
            self._hub.view.avoided.forget(Avoid.PREEMPTOR, event.obj.key)

    def _note_bound(self, attempt: _Attempt) -> None:
        if not attempt.bound:
            attempt.bound, node = True, attempt.placement.node
            self._hub.journal.record(Kind.BOUND, attempt.placement.pod, "Scheduled", f"to {node}", node=node)

    def _forget(self, key: str) -> None:
        self._attempts.pop(key, None)

    def unbound_pvcs(self, pod: Pod) -> list[VolumeClaim]:
        pvcs = (
            self._hub.view.storage.volume_claims.get(f"{pod.namespace}/{name}") for name in pod.volume_claims
        )
        return [pvc for pvc in pvcs if pvc and not pvc.bound]

    async def _reconcile(self, key: str) -> float | None:
        view = self._hub.view
        if key in self._hub.resting:
            if (node := self._hub.resting.pop(key)) in view.nodes:
                view.vacated[node] = None  # It counts as in use until now, so the pod finds it untainted.
            self._rested(key)  # It may be due for a bind already, in room that a stand-in has left to it.
        attempt, pod = self._attempts.get(key), view.pods.get(key)
        if attempt is None or pod is None:
            return None
        if attempt.error and self._hub.now() >= attempt.tried_until:
            return _MOST_PAUSE if self._is_in_doubt(attempt) else self._undo(pod, attempt, attempt.error)
        is_retry = key in view.assumed and not (pod.is_daemon or self._is_in_doubt(attempt))
        if attempt.error and is_retry and not still_allowed(view, key):
            return self._undo(pod, attempt, attempt.error)
        try:
            if key in view.assumed:
                await self._hub.cluster.bind(pod, attempt.placement)
                self._note_bound(attempt)
            elif key in view.holds or pod.is_daemon:  # A daemon's room is kept without a hold.
                await self._bind_volumes(pod, attempt)
        except PortError as error:
            # Otherwise it was bound, deleted or released meanwhile.
            return self._after(pod, attempt, error) if self._attempts.get(key) is attempt else None
        return None

    def _after(self, pod: Pod, attempt: _Attempt, error: PortError) -> float:
        now, attempt.error = self._hub.now(), error
        attempt.tries += 1
        if isinstance(error, UnansweredError) and pod.key in self._hub.view.assumed:
            attempt.tried_until = min(attempt.tried_until, now + _UNANSWERED_FOR)
            attempt.may_show_until = now + _SHOWS_WITHIN
        if self._is_in_doubt(attempt):
            if attempt.tries == _TRIES:
                self._tell(pod, attempt, error)
            return min(backoff(attempt.tries), _MOST_PAUSE)
        if attempt.tries < _TRIES and not isinstance(error, ConflictError):
            return backoff(attempt.tries)
        return self._undo(pod, attempt, error)

    def _is_in_doubt(self, attempt: _Attempt) -> bool:
        hub, until = self._hub, attempt.may_show_until
        return until is not None and (hub.now() < until or not hub.cluster.current)

    async def _bind_volumes(self, pod: Pod, attempt: _Attempt) -> None:
        unbound = self.unbound_pvcs(pod)
        for pvc in unbound:
            if pvc.selected_node:
                attempt.provisioning |= {pvc.key}
            elif pvc.key in attempt.provisioning:  # This is how a provisioner says no.
                refusal = pvc.key, attempt.placement.node
                self._hub.view.avoided.add(Avoid.VOLUME_NODE, refusal, self._hub.now(), _REFUSED_FOR)
                self._hub.nudge()  # So that the end of the back-off is awaited.
                raise ConflictError(f"the volume of claim {pvc.name} cannot be made for that node")
        if unbound and not attempt.volumes_asked:
            await self._hub.cluster.bind_volumes(unbound, attempt.placement)
            attempt.volumes_asked = True

    def _tell(self, pod: Pod, attempt: _Attempt, error: PortError) -> None:
        node = attempt.placement.node
        log.warning("binding %s to %s: %s", pod.key, node, error)
        message = f"Binding to {node} failed: {error}"
        self._hub.cluster.announce(pod, "FailedScheduling", message, warning=True)
        self._hub.journal.record(Kind.REFUSED, pod.key, BIND_FAILED, message, node=node)

    def _undo(self, pod: Pod, attempt: _Attempt, error: PortError) -> float:
        self._tell(pod, attempt, error)
        avoided, now = self._hub.view.avoided, self._hub.now()
        undone = avoided.add(Avoid.BIND, pod.key, now, _AFTER_UNDO)
        if undone.failures >= _TRIES or attempt.tries > _TRIES:
            avoided.add(Avoid.PREEMPTOR, pod.key, now, _DOUBTED_FOR)
        is_lasting = undone.failures > _UNBINDABLE_AFTER
        seconds = self._never_bound(pod, f"binding it keeps failing: {error}") if is_lasting else 0
        self._hub.resting[pod.key] = "" if seconds else attempt.placement.node
        self._hub.release(pod.key)
        return seconds or undone.until - now
