"""Carries out binds: assume the pod, bind its volumes, bind it, and undo on failure.

A pod that is waiting or retrying takes no worker, so it holds up no other.
"""

import logging
from collections.abc import Callable

from msgspec import Struct

from tonnage.control.hub import Hub
from tonnage.control.signals import Reconciler, backoff
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.ports import ConflictError, PortError

log = logging.getLogger(__name__)

_TRIES = 3  # On one node. The outcome of a failed try may be unknown, so the room stays taken meanwhile.
_VOLUME_POLL = 1.0


class _Attempt(Struct):
    since: float
    tries: int = 0
    volumes_asked: bool = False


class Binder:
    def __init__(self, hub: Hub, rested: Callable[[str], None]) -> None:
        """`rested` is told when a pod whose bind was undone may be placed again."""
        self._hub, self._rested = hub, rested
        self._attempts: dict[str, _Attempt] = {}
        self._undone: dict[str, int] = {}  # How often, for pods that are still pending.
        self.resting: set[str] = set()
        self.reconciler = Reconciler("bind", self._reconcile, hub.config.writes_in_flight)
        hub.listeners.append(self._on_event)

    def bind(self, placement: Placement) -> None:
        self._hub.view.assume(placement)
        self._attempts[placement.pod] = _Attempt(self._hub.now())
        self.reconciler.enqueue(placement.pod)

    def _on_event(self, event: Event) -> None:
        if isinstance(event.obj, Pod) and (event.gone or not event.obj.pending):
            self._attempts.pop(event.obj.key, None)
            self._undone.pop(event.obj.key, None)

    async def _reconcile(self, key: str) -> float | None:
        view = self._hub.view
        if key in self.resting:
            self.resting.remove(key)
            self._rested(key)
            return None
        placement, attempt = view.assumed.get(key), self._attempts.get(key)
        if placement is None or attempt is None:
            return None
        pod = view.pods[key]
        try:
            if not await self._volumes_bound(pod, placement, attempt):
                return _VOLUME_POLL
            await self._hub.cluster.bind(pod, placement)
        except PortError as error:
            attempt.tries += 1
            if attempt.tries < _TRIES and not isinstance(error, ConflictError):
                return backoff(attempt.tries)
            return self._undo(pod, placement, error)
        return None

    async def _volumes_bound(self, pod: Pod, placement: Placement, attempt: _Attempt) -> bool:
        hub = self._hub
        found = [hub.view.storage.claims.get(f"{pod.namespace}/{name}") for name in pod.claims]
        if None in found:
            raise ConflictError("one of its volume claims is gone")
        unbound = [claim for claim in found if claim and not claim.bound]
        if unbound and hub.now() > attempt.since + hub.config.volume_timeout:
            raise ConflictError(f"volume claim {unbound[0].name} was not bound in time")
        # A provisioner takes the selected node off a claim to say that it cannot make the volume there.
        made = [claim for claim in unbound if claim.key not in placement.volumes and not claim.volume]
        refused = [claim for claim in made if claim.selected_node != placement.node]
        if refused and attempt.volumes_asked and hub.now() > attempt.since + 5 * _VOLUME_POLL:
            raise ConflictError(f"the volume of claim {refused[0].name} could not be made for that node")
        if unbound and not attempt.volumes_asked:
            await hub.cluster.bind_volumes(unbound, placement)
            attempt.volumes_asked, attempt.since = True, hub.now()
        return not unbound

    def _undo(self, pod: Pod, placement: Placement, error: PortError) -> float | None:
        if self._hub.view.assumed.get(pod.key) is not placement:  # It was bound or deleted meanwhile.
            return None
        log.warning("binding %s to %s: %s", pod.key, placement.node, error)
        self._hub.cluster.announce(
            pod, "FailedScheduling", f"Binding to {placement.node} failed: {error}", warning=True
        )
        self._undone[pod.key] = self._undone.get(pod.key, 0) + 1
        self.resting.add(pod.key)
        self._hub.release(pod.key)
        return backoff(self._undone[pod.key])
