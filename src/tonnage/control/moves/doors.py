"""Closing, opening and removing a node, in the way of its NodePool or of its node group."""

import logging

from tonnage.control import termination
from tonnage.control.groups import marks
from tonnage.control.groups.deleter import NotDeletedError, delete
from tonnage.control.groups.link import Link
from tonnage.control.hub import Hub
from tonnage.decide.consolidate.eligibility import Eligibility, tenants
from tonnage.decide.groups.markers import TO_BE_DELETED, has_taint
from tonnage.model.taints import DISRUPTED
from tonnage.ports import ConflictError, PortError
from tonnage.state.fleet import Stage

log = logging.getLogger(__name__)


class Doors:
    def __init__(self, hub: Hub, groups: Link | None) -> None:
        self._hub, self._groups = hub, groups

    def is_closed(self, name: str) -> bool:
        node = self._hub.view.nodes.get(name)
        return node is not None and (DISRUPTED in node.taints or has_taint(node, TO_BE_DELETED))

    async def close(self, name: str) -> None:
        machine = self._hub.view.machine(name)
        if machine is None or machine.node is None:
            raise ConflictError(f"node {name} is gone")
        await (marks.close if machine.group else termination.close)(self._hub, machine.node)

    async def reopen(self, name: str) -> None:
        machine = self._hub.view.machine(name)
        if machine and machine.node and machine.stage is not Stage.LEAVING and self.is_closed(name):
            await (marks.reopen if machine.group else termination.reopen)(self._hub, machine.node)

    async def remove(self, name: str, reason: str) -> None:
        hub, machine = self._hub, self._hub.view.machine(name)
        if machine is None or machine.claim is None or machine.stage is Stage.LEAVING:
            return
        if not machine.group:
            await hub.confirm_pods_on(name)
            if tenants(hub.view, name) and not Eligibility.overrides_pods(machine, reason):
                raise ConflictError(f"a pod has come to node {name}")
            await hub.delete(machine.claim, reason)
            hub.cluster.announce(machine.claim, "DisruptionTerminating", f"Disrupting NodeClaim: {reason}")
        elif self._groups and machine.node:
            ids = [machine.node.provider_id]
            try:
                await delete(hub, self._groups, machine.group, ids, still=lambda: not tenants(hub.view, name))
            except NotDeletedError as error:
                raise PortError(str(error)) from None
            hub.note_removed(machine, reason)
        log.info("removing node %s: %s", name, reason)
