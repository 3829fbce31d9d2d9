"""Deletes instances that failed, or that have gone too long without a node."""

import asyncio
import logging

from tonnage.control.groups.deleter import NotDeletedError, delete, spare
from tonnage.control.groups.link import Link
from tonnage.control.groups.metrics import Metrics
from tonnage.control.hub import Hub
from tonnage.decide.groups.health import state_of
from tonnage.decide.groups.stock import is_active
from tonnage.model.groups import InstanceState, StatusMap
from tonnage.model.nodes import NodeClaim
from tonnage.state.machines import Machine

log = logging.getLogger(__name__)

_LOST = (InstanceState.FAILED, InstanceState.DELETING)
_Vm = tuple[str, float | None]


class Strays:
    def __init__(self, hub: Hub, link: Link, metrics: Metrics) -> None:
        self._hub, self._link, self._metrics = hub, link, metrics
        self._policy = hub.config.settings.groups
        self._since: dict[_Vm, float] = {}  # Since when this run has seen it without a node.
        self._busy: set[str] = set()

    def scan(self, owner: asyncio.TaskGroup) -> None:
        hub, policy, now = self._hub, self._policy, self._hub.now()
        nodeless = [
            claim
            for claim in (hub.view.claims.values() if hub.may_act else ())
            if claim.group in hub.view.groups
            and claim.provider_id
            and not hub.view.node_of(claim)
            and state_of(claim) != InstanceState.DELETING
        ]
        self._since = {vm: self._since.get(vm, now) for vm in map(_vm_of, nodeless)}
        due: dict[tuple[str, bool], list[NodeClaim]] = {}
        for claim in nodeless:
            if state_of(claim) == InstanceState.FAILED:
                due.setdefault((claim.group, policy.force_delete_failed_nodes), []).append(claim)
            elif self._is_overdue(claim):
                due.setdefault((claim.group, policy.force_delete_unregistered_nodes), []).append(claim)
        for (name, force), claims in due.items():
            group = hub.view.groups[name]
            doomed = claims if force else claims[: max(spare(group), 0)]
            if doomed and is_active(group) and name not in self._busy:
                self._busy.add(name)
                owner.create_task(self._delete(name, doomed, force=force), name=f"delete strays of {name}")

    def _is_overdue(self, claim: NodeClaim) -> bool:
        now = self._hub.now()
        due_at = self._since.get(_vm_of(claim), now) + self._policy.max_node_provision_time
        return now >= due_at and not self._in_doubt(claim)

    def _in_doubt(self, claim: NodeClaim) -> bool:
        """A node that has not been given its provider ID may be this instance's."""
        nodes = (node for node in self._hub.view.nodes.values() if not node.provider_id)
        return any(node.created_at is None or node.created_at >= (claim.created_at or 0) for node in nodes)

    async def _delete(self, name: str, claims: list[NodeClaim], *, force: bool) -> None:
        announce, provider_ids = self._hub.cluster.announce, [claim.provider_id for claim in claims]
        try:
            await delete(
                self._hub, self._link, name, provider_ids, force=force, still=lambda: self._stray(claims)
            )
        except NotDeletedError as error:
            log.warning("cannot delete the instances of node group %s that have no node: %s", name, error)
            announce(StatusMap(), "DeleteUnregisteredFailed", f"Node group {name}: {error}", warning=True)
        else:
            for claim in claims:
                log.info("deleting instance %s, which has no node", claim.provider_id)
                announce(StatusMap(), "DeleteUnregistered", f"Removed unregistered node {claim.provider_id}")
                self._hub.note_removed(Machine(None, claim), "Unregistered", "no node joined")
            self._metrics.strays_removed(sum(state_of(claim) != InstanceState.FAILED for claim in claims))
        finally:
            self._busy.remove(name)

    def _stray(self, claims: list[NodeClaim]) -> bool:
        """Asked after a fresh read, which may show that a VM was mended, or that its ID is another's."""
        view = self._hub.view
        joined = {node.provider_id.lower() for node in view.nodes.values()}
        vms = set(map(_vm_of, claims))
        ids = {provider_id for provider_id, _ in vms}
        latest = [claim for claim in view.claims.values() if claim.provider_id.lower() in ids]
        return (
            self._hub.may_act
            and ids.isdisjoint(joined)
            and all(
                _vm_of(claim) in vms and (state_of(claim) in _LOST or self._is_overdue(claim))
                for claim in latest
            )
        )


def _vm_of(claim: NodeClaim) -> _Vm:
    return claim.provider_id.lower(), claim.created_at
