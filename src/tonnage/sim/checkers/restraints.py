"""What keeps a node from being taken away by choice: its pods, and the budgets of its pool."""

import math
from collections.abc import Collection, Iterator

from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeBudget, NodePool
from tonnage.model.taints import UNREGISTERED
from tonnage.sim.checkers.gangs import gang_of
from tonnage.sim.checkers.schedules import is_open
from tonnage.sim.checkers.world import World

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def claim_of(world: World, node: Node) -> NodeClaim | None:
    return next(
        (
            claim
            for claim in world.node_claims.values()
            if claim.node_name == node.name or (node.provider_id and claim.provider_id == node.provider_id)
        ),
        None,
    )


def is_deleting(world: World, node: Node) -> bool:
    claim = claim_of(world, node)
    return node.deleted_at is not None or (claim is not None and claim.deleted_at is not None)


def pod_objections(world: World, pod: Pod, now: float | None) -> Iterator[str]:
    """Returns why pods block a disruption. Without `now`, every timed protection has run out."""
    if _is_protected(pod, math.inf if now is None else now):
        yield "it is marked do-not-disrupt"
    if pod.annotations.get(SAFE_TO_EVICT) == "false":
        yield "it is marked safe-to-evict=false"
    if (gang := gang_of(world, world.ledger.application(pod))) and not gang.is_loose(now):
        yield f"it is a member of {gang}"
    if pod.owner is None and pod.annotations.get(SAFE_TO_EVICT) != "true":
        yield "nothing would replace it"


def overrun(
    world: World,
    pool: NodePool,
    going: Collection[str],
    reason: str,
    now: float | None,
    unseen: Collection[str] = (),
) -> str:
    """Returns why these nodes may not all be going, if so. Without `now`, no schedule is active."""
    nodes = [node for node in world.nodes.values() if node.pool == pool.name]
    nodes = [node for node in nodes if UNREGISTERED not in node.taints]  # Its claim may not name it yet.
    starting = {claim.provider_id for claim in world.node_claims.values() if claim.initialized_at is None}
    nodes = [node for node in nodes if not node.provider_id or node.provider_id not in starting]
    out = sum(
        node.name in going or not node.ready or (is_deleting(world, node) and node.name not in unseen)
        for node in nodes
    )
    for budget in pool.budgets:
        most = math.ceil(budget.nodes * len(nodes) / 100) if budget.percent else budget.nodes
        if out > most and (not budget.reasons or reason in budget.reasons) and _is_active(budget, now):
            return f"{out} nodes of pool {pool.name} are out at once, and a budget for {reason} allows {most}"
    return ""


def _is_active(budget: NodeBudget, now: float | None) -> bool:
    if not budget.schedule or now is None:
        return not budget.schedule
    return is_open(budget.schedule, budget.duration, now)


def _is_protected(pod: Pod, now: float) -> bool:
    value = pod.annotations.get(DO_NOT_DISRUPT, "false")
    try:
        return value == "true" or (
            pod.started_at is not None and now < pod.started_at + parse_duration(value)
        )
    except InputError:
        return False
