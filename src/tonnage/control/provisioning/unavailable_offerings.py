"""Makes a size unavailable to a kind of pod for a while, if a node of it was bought and did not suit."""

import logging
from collections.abc import Callable

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm
from tonnage.decide.offerings.batch import unavailable_by_pod
from tonnage.decide.placement.holds import suits_when_empty
from tonnage.model.labels import INSTANCE_TYPE
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.model.pools import NodePool
from tonnage.model.stamps import kind_hash
from tonnage.state.avoidance import Avoid, Backoff

log = logging.getLogger(__name__)

_SIZES_TRIED = 3  # After so many, the whole pool is unavailable to the pod.


class UnavailableForPods:
    def __init__(self, hub: Hub, expired: Callable[[], None]) -> None:
        self._hub, self._expired = hub, expired
        self._alarm = Alarm()
        self._generations: dict[str, int] = {}  # Of the pools.
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(self._on_release)

    async def run(self) -> None:
        avoided, kind = self._hub.view.avoided, Avoid.OFFERING_FOR_POD
        while True:
            now = self._hub.now()
            if ended := [key for key in avoided.keys(kind) if not avoided.get(kind, key, now)]:
                avoided.forget(kind, *ended)
                self._expired()
            due = avoided.next_change(now, kind)
            await self._alarm.wait(None if due is None else due - now)

    def _on_event(self, event: Event) -> None:
        pool = event.obj
        if isinstance(pool, NodePool) and self._generations.get(pool.name) != pool.generation:
            self._generations = {name: each.generation for name, each in self._hub.view.pools.items()}
            avoided = self._hub.view.avoided  # The operator may have mended what was wrong.
            avoided.forget(Avoid.OFFERING_FOR_POD, *avoided.keys(Avoid.OFFERING_FOR_POD))

    def _on_release(self, pod: Pod, placement: Placement) -> None:
        hub, view = self._hub, self._hub.view
        machine = view.machine(placement.node)
        if not (machine and machine.node and machine.node.ready and machine.claim):
            return
        if pod.key not in machine.claim.planned_pods or suits_when_empty(view, pod, machine.name):
            return
        pool, size = machine.group or machine.pool, machine.claim.labels.get(INSTANCE_TYPE, "")
        barred = {*unavailable_by_pod(view).get(kind := kind_hash(pod.spec), ()), (pool, size)}
        if machine.group or sum(name == pool for name, _ in barred) >= _SIZES_TRIED:
            barred.add((pool, ""))
        for each in sorted(barred):  # The earlier ones too, or they could take turns for ever.
            view.avoided.add(Avoid.OFFERING_FOR_POD, (kind, *each), hub.now(), Backoff(hub.config.futile_for))
        self._alarm.ring()
        message = f"Node {machine.name} ({size}) was bought for this pod and does not suit it"
        log.warning("%s: %s", pod.key, message)
        hub.cluster.announce(pod, "PurchaseDidNotHelp", message, warning=True)
