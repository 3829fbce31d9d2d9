"""The end of a claim: close its node, drain it, delete its VM, and only then let both objects go."""

import contextlib

from tonnage.control.hub import Hub
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.taints import DISRUPTED, untolerated
from tonnage.ports import EvictionRefusedError, VmState

_DRAIN_RETRY = 5.0


async def terminate(hub: Hub, claim: NodeClaim, node: Node | None) -> float | None:
    """Takes the next step, and returns when to look again."""
    if node:
        node = await close(hub, node)
        if not await _drain(hub, node):
            return _DRAIN_RETRY
    vm = await hub.cloud.find(claim)
    if vm is None or vm.state is not VmState.DELETING:
        await hub.cloud.delete(
            claim
        )  # With no VM too: a launch may have got as far as the network interface.
    if vm is not None:
        return hub.config.vm_poll
    if node and node.deleted_at is None:
        await hub.delete(node)
        return hub.config.vm_poll
    if node:
        await hub.update(node, finalized=False)
    await hub.update(claim, finalized=False)
    return None


async def close(hub: Hub, node: Node) -> Node:
    return node if DISRUPTED in node.taints else await hub.update(node, taints=(*node.taints, DISRUPTED))


async def _drain(hub: Hub, node: Node) -> bool:
    """Whether the node is clear. A pod that tolerates the taint would only come back, so it stays."""
    pods = [pod for pod in hub.view.pods_on(node.name) if not pod.is_daemon]
    pods = [pod for pod in pods if untolerated([DISRUPTED], pod.spec.tolerations)]
    for pod in pods:
        if pod.deleted_at is None and pod.annotations.get(DO_NOT_DISRUPT, "false") == "false":
            with contextlib.suppress(EvictionRefusedError):
                await hub.cluster.evict(pod)
    return not pods
