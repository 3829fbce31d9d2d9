"""Carries out binds: bind a pod's volumes, assume it, bind it, and undo on failure.

A pod that is waiting or retrying takes no worker, so it holds up no other.
"""

import logging
from collections.abc import Callable

from msgspec import Struct

from tonnage.control.bind_queue import BindQueue
from tonnage.control.hub import Hub
from tonnage.control.journal import Kind
from tonnage.control.signals import Reconciler, backoff
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.model.volumes import VolumeClaim
from tonnage.ports import ConflictError, PortError

log = logging.getLogger(__name__)

BIND_FAILED = "BindFailed"
_TRIES = 3  # On one node. The outcome of a failed try may be unknown, so the room stays taken meanwhile.
_DOUBTED_FOR = 10 * 60.0  # For this long, nobody is evicted for a pod whose binds keep failing.


class _Attempt(Struct):
    placement: Placement
    tries: int = 0
    volumes_asked: bool = False
    bound: bool = False
    provisioning: frozenset[str] = frozenset()  # Claims that have been seen with the node selected.


class Binder:
    def __init__(self, hub: Hub, rested: Callable[[str], None]) -> None:
        """`rested` is told when a pod whose bind was undone may be placed again."""
        self._hub, self._rested = hub, rested
        self._attempts: dict[str, _Attempt] = {}
        self._undone: dict[str, int] = {}  # How often, for pods that are still pending.
        self.reconciler = Reconciler(
            "bind", self._reconcile, hub.config.writes_in_flight, BindQueue(hub.view)
        )
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(lambda pod, placement: self._forget(pod.key))

    def bind(self, placement: Placement) -> None:
        """A pod holds its room while its claims are bound; the scheduler then sends it again."""
        view, key = self._hub.view, placement.pod
        if not (unbound := self.unbound_claims(view.pods[key])):
            view.assume(placement)
        elif key not in view.holds:
            view.hold(placement)
        attempt = self._attempts.get(key)
        if not (unbound and attempt and attempt.placement.node == placement.node):
            self._attempts[key] = _Attempt(placement)
            self.reconciler.enqueue(key)
        elif attempt.volumes_asked:
            self.reconciler.enqueue(key)

    def _on_event(self, event: Event) -> None:
        if isinstance(event.obj, Pod) and (event.gone or not event.obj.pending):
            attempt = self._attempts.pop(event.obj.key, None)
            if attempt and attempt.placement.node == event.obj.node_name:
                self._note_bound(attempt)  # The watch may be quicker than the answer, or that may be lost.
            self._undone.pop(event.obj.key, None)
            self._hub.view.unbindable.pop(event.obj.key, None)

    def _note_bound(self, attempt: _Attempt) -> None:
        if not attempt.bound:
            attempt.bound, node = True, attempt.placement.node
            self._hub.journal.record(Kind.BOUND, attempt.placement.pod, "Scheduled", f"to {node}", node=node)

    def _forget(self, key: str) -> None:
        self._attempts.pop(key, None)

    def unbound_claims(self, pod: Pod) -> list[VolumeClaim]:
        claims = (self._hub.view.storage.claims.get(f"{pod.namespace}/{name}") for name in pod.claims)
        return [claim for claim in claims if claim and not claim.bound]

    async def _reconcile(self, key: str) -> float | None:
        view = self._hub.view
        if key in self._hub.resting:
            if (node := self._hub.resting.pop(key)) in view.nodes:
                view.vacated[node] = None  # It counts as in use until now, so the pod finds it open.
            self._rested(key)
            return None
        attempt, pod = self._attempts.get(key), view.pods.get(key)
        if attempt is None or pod is None:
            return None
        try:
            if key in view.assumed:
                await self._hub.cluster.bind(pod, attempt.placement)
                self._note_bound(attempt)
            elif key in view.holds or pod.is_daemon:  # A daemon's room is kept without a hold.
                await self._bind_volumes(pod, attempt)
        except PortError as error:
            attempt.tries += 1
            if self._attempts.get(key) is not attempt:  # It was bound, deleted or released meanwhile.
                return None
            if attempt.tries < _TRIES and not isinstance(error, ConflictError):
                return backoff(attempt.tries)
            return self._undo(pod, attempt.placement, error)
        return None

    async def _bind_volumes(self, pod: Pod, attempt: _Attempt) -> None:
        unbound = self.unbound_claims(pod)
        for claim in unbound:
            if claim.selected_node:
                attempt.provisioning |= {claim.key}
            elif claim.key in attempt.provisioning:  # This is how a provisioner says no.
                raise ConflictError(f"the volume of claim {claim.name} cannot be made for that node")
        if unbound and not attempt.volumes_asked:
            await self._hub.cluster.bind_volumes(unbound, attempt.placement)
            attempt.volumes_asked = True

    def _undo(self, pod: Pod, placement: Placement, error: PortError) -> float:
        log.warning("binding %s to %s: %s", pod.key, placement.node, error)
        message = f"Binding to {placement.node} failed: {error}"
        self._hub.cluster.announce(pod, "FailedScheduling", message, warning=True)
        self._hub.journal.record(Kind.REFUSED, pod.key, BIND_FAILED, message, node=placement.node)
        self._undone[pod.key] = self._undone.get(pod.key, 0) + 1
        if self._undone[pod.key] >= _TRIES:
            self._hub.view.unbindable[pod.key] = self._hub.now() + _DOUBTED_FOR
        self._hub.resting[pod.key] = placement.node
        self._hub.release(pod.key)
        return backoff(self._undone[pod.key])
