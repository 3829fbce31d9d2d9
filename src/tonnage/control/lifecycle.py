"""A claim's way from purchase to a node that takes pods: launched, registered, initialised.

Each pass looks at what is true now and takes the next step, so a restart or a lost event changes nothing.
"""

import logging

from tonnage.control.hub import Hub
from tonnage.control.signals import Reconciler
from tonnage.control.termination import terminate
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import INITIALIZED, REGISTERED
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.model.taints import UNREGISTERED, is_transient
from tonnage.ports import NoCapacityError, VmState

log = logging.getLogger(__name__)


class Lifecycle:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.reconciler = Reconciler("lifecycle", self._reconcile, hub.config.writes_in_flight)
        hub.listeners.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        view, obj = self._hub.view, event.obj
        if isinstance(obj, NodeClaim):
            self.reconciler.enqueue(obj.name)
        elif isinstance(obj, Node):
            if claim := view.claim_of(obj):
                self.reconciler.enqueue(claim.name)
        elif isinstance(obj, Pod) and (node := view.nodes.get(obj.node_name)):
            claim = view.claim_of(node)
            if claim and claim.deleted_at is not None:
                self.reconciler.enqueue(claim.name)

    async def _reconcile(self, name: str) -> float | None:
        hub = self._hub
        await hub.synced.wait()
        claim = hub.view.claims.get(name)
        if claim is None or not claim.uid or not claim.node_class:  # Gone, not yet stored, or not ours.
            return None
        node = hub.view.node_of(claim)
        if claim.deleted_at is not None:
            return await terminate(hub, claim, node)
        if node and node.deleted_at is not None:
            await hub.delete(claim)
        elif claim.launched_at is None:
            await self._launch(claim)
        elif node is None:
            return await self._await_node(claim)
        elif claim.registered_at is None:
            await self._register(claim, node)
        elif claim.initialized_at is None and _is_up(claim, node):
            await hub.update(node, labels=FrozenMap({**node.labels, INITIALIZED: "true"}))
            await hub.update(claim, initialized_at=hub.now())
        return None

    async def _launch(self, claim: NodeClaim) -> None:
        hub = self._hub
        node_class = hub.view.node_classes.get(claim.node_class)
        if node_class is None:
            return await self._give_up(claim, f"AKSNodeClass {claim.node_class} does not exist")
        if hub.now() > (claim.created_at or hub.now()) + hub.config.launch_timeout:
            return await self._give_up(claim, "it could not be launched in time")
        claim = await hub.update(claim, finalized=True)
        try:
            vm = await hub.cloud.launch(claim, node_class)
        except NoCapacityError as error:
            return await self._give_up(claim, str(error))
        await hub.update(claim, provider_id=vm.provider_id, launched_at=hub.now())
        return None

    async def _await_node(self, claim: NodeClaim) -> float | None:
        hub = self._hub
        vm = await hub.cloud.find(claim)
        if vm is None or vm.state in (VmState.FAILED, VmState.DELETING):
            await self._give_up(claim, vm.error if vm and vm.error else "its VM is gone")
            return None
        left = (claim.launched_at or 0) + hub.config.registration_timeout - hub.now()
        if claim.registered_at is None and left <= 0:
            await self._give_up(claim, "its node did not join in time")
            return None
        return hub.config.vm_poll if vm.state is VmState.CREATING else max(left, 60)

    async def _register(self, claim: NodeClaim, node: Node) -> None:
        present = {(taint.key, taint.effect) for taint in node.taints}
        # Startup taints are not put back: the node came with them, and their agent may have lifted them.
        missing = tuple(taint for taint in claim.taints if (taint.key, taint.effect) not in present)
        await self._hub.update(
            node,
            labels=FrozenMap({**node.labels, **claim.labels, REGISTERED: "true"}),
            annotations=FrozenMap({**node.annotations, **claim.annotations}),
            taints=tuple(taint for taint in node.taints if taint.key != UNREGISTERED.key) + missing,
            finalized=True,
        )
        await self._hub.update(claim, node_name=node.name, registered_at=self._hub.now())

    async def _give_up(self, claim: NodeClaim, why: str) -> None:
        """Its pods go into the next batch."""
        log.warning("giving up claim %s: %s", claim.name, why)
        await self._hub.delete(claim)


def _is_up(claim: NodeClaim, node: Node) -> bool:
    """Ready, rid of its startup taints, and showing every resource that it was bought for."""
    startup = {(taint.key, taint.effect) for taint in claim.startup_taints}
    tainted = any(is_transient(taint) or (taint.key, taint.effect) in startup for taint in node.taints)
    return (
        node.ready
        and not tainted
        and all(node.allocatable.get(name) for name, n in claim.requests.items() if n)
    )
