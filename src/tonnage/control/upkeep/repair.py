"""Deletes the claims of nodes that have expired or are unhealthy."""

import logging
import math

from tonnage.control.hub import Hub
from tonnage.control.lifecycle import Lifecycle
from tonnage.control.signals import Alarm
from tonnage.control.supervisor import rounds
from tonnage.decide.budgets import deletions_left
from tonnage.decide.repair import expires_at, verdicts
from tonnage.model.disruption import UNHEALTHY
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.ports import PortError

log = logging.getLogger(__name__)

_CAPPED_RETRY = 60  # A move that is undone gives its share of the cap back, and nothing announces that.


class Repairer:
    def __init__(self, hub: Hub, lifecycle: Lifecycle) -> None:
        self._hub, self._lifecycle = hub, lifecycle
        self._alarm = Alarm()
        self._due: float | None = None
        self._braked: set[str] = set()
        hub.listeners.append(self._on_event)

    async def run(self) -> None:
        await rounds(self._hub, "expiry and repair", self._alarm, self._step)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        is_unwell = isinstance(obj, Node) and (obj.conditions or self._braked)
        expires_first = isinstance(obj, NodeClaim) and expires_at(obj) < (self._due or math.inf)
        if is_unwell or expires_first:
            self._alarm.ring()

    async def _step(self) -> float | None:
        hub, settings = self._hub, self._hub.config.settings
        found = verdicts(hub.view, hub.now(), settings)
        self._due = found.changes_at
        braked_before, self._braked = self._braked, set(found.braked)
        for name in sorted(self._braked - braked_before):
            log.warning("not repairing node %s: %s", name, found.braked[name])
            hub.cluster.announce(hub.view.nodes[name], "NodeRepairBlocked", found.braked[name], warning=True)
        for claim in found.stalled:
            self._lifecycle.hurry(claim)
        left = int(min(deletions_left(hub.view, settings.caps, hub.now())[0], len(found.forced)))
        failure = None
        for name, (reason, message) in list(found.forced.items())[:left]:
            try:
                await self._remove(name, reason, message)
            except PortError as error:  # One claim must not keep the others.
                failure = error
        if failure:
            raise failure
        return hub.now() + _CAPPED_RETRY if left < len(found.forced) else found.changes_at

    async def _remove(self, name: str, reason: str, message: str) -> None:
        hub = self._hub
        machine = hub.view.machine(name)  # Looked up afresh: earlier writes took time.
        if not (machine and machine.claim and hub.may_act):
            return
        if reason == UNHEALTHY and not (machine.node and machine.node.conditions):
            return
        await hub.delete(machine.claim, reason, message)
        if reason == UNHEALTHY:
            self._lifecycle.hurry(machine.claim)
        hub.cluster.announce(
            machine.claim, "DisruptionTerminating", f"Disrupting NodeClaim: {reason}: {message}"
        )
        log.info("removing node %s: %s", name, message)
