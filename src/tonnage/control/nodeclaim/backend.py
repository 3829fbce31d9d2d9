"""Removes a NodePool's node, by deleting its claim."""

from collections.abc import Callable

from tonnage.control.disruption.backends import KeptError
from tonnage.control.disruption.drain import evict
from tonnage.control.nodeclaim import termination
from tonnage.control.nodeclaim.lifecycle import Lifecycle
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import retried
from tonnage.model.disruption import FORCED, INTERRUPTED
from tonnage.model.plan import Command
from tonnage.model.pods import Pod
from tonnage.model.taints import DISRUPTED
from tonnage.ports.errors import ConflictError
from tonnage.state.machines import Machine

_TRIES = 3


class PoolBackend:
    def __init__(self, hub: Hub, lifecycle: Lifecycle) -> None:
        self._hub, self._lifecycle = hub, lifecycle
        self.settle, self.patience = hub.config.closed_for, hub.config.drain_timeout

    def is_tainted(self, machine: Machine) -> bool:
        return machine.node is not None and DISRUPTED in machine.node.taints

    async def taint(self, machine: Machine) -> None:
        if machine.node:
            await termination.taint(self._hub, machine.node)

    async def mark(self, machine: Machine, unneeded_since: float | None) -> None:
        hub, claim = self._hub, machine.claim
        if machine.node:
            await termination.untaint(hub, machine.node)
        # On the claim, so that consolidateAfter counts from the same moment for `plan`.
        if claim and unneeded_since is not None and int(claim.last_pod_event_at or -1) < int(unneeded_since):
            await hub.update(claim, last_pod_event_at=unneeded_since)

    async def prepare(self, machine: Machine) -> None:
        """Does nothing, as a claim can always be deleted."""

    async def evict(self, pod: Pod, reason: str) -> None:
        await evict(self._hub, pod, reason)

    async def delete(self, machine: Machine, command: Command, still: Callable[[], bool] | None) -> None:
        hub, claim, reason = self._hub, machine.claim, command.reason
        if claim is None or not claim.uid:
            raise ConflictError(f"the claim of {machine.name} is not stored yet")

        async def write() -> None:
            if machine.node and not (command.urgent or reason == INTERRUPTED):
                await hub.confirm_pods_on(machine.name)
            if still and not still():
                raise KeptError(f"a pod has come to node {machine.name}")
            # A spot notice is the node's own word, so it counts even while other watches are broken.
            if not (hub.may_act or (reason == INTERRUPTED and not hub.pause_switch.current)):
                raise KeptError("Tonnage is paused, or its view may be stale")
            await hub.delete(claim, reason, command.message)

        if claim.deleted_at is None:
            # A forced command is planned anew instead.
            await retried(write, 1 if reason in FORCED else _TRIES)
            if reason == INTERRUPTED:
                hub.cluster.announce(claim, reason, command.message, warning=True)
            else:
                words = ": ".join(filter(None, ["Disrupting NodeClaim", reason, command.message]))
                hub.cluster.announce(claim, "DisruptionTerminating", words)
        if command.urgent:
            self._lifecycle.hurry(claim)

    def failed(self, machine: Machine, error: Exception) -> None:
        """Does nothing, as the executor's own report is enough."""
