"""When a node may go with pods still on it, and when a pod may be deleted without an eviction."""

import math
from collections.abc import Iterator

from tonnage.model.nodes import NODE_HEALTHY, PREEMPTION, READY, Node, NodeClaim
from tonnage.model.pods import Pod
from tonnage.sim.checkers.world import World

_ROUNDING = 1.0  # Deadlines are stored in whole seconds.
_DAY = 86400
_ALLOWS_AFTER = {
    (READY, False): 600,
    (READY, None): 600,
    (NODE_HEALTHY, False): 0,
    (PREEMPTION, True): 30,
}


class Deadlines:
    """Works deadlines out from their causes, without trusting the controller's annotation."""

    def __init__(self, world: World, start: float) -> None:
        self._world, self._start = world, start
        self.lost: set[str] = set()  # Provider IDs of the VMs that are gone.
        self._overdue: set[str] = set()  # The Nodes that went after their deadline.

    def is_past(self, node: Node, now: float) -> bool:
        return self._start + now >= self._of(node) - _ROUNDING

    def is_really_going(self, node: Node) -> bool:
        """Whether it goes whatever Tonnage does: after a spot notice, a failure or its owner's deadline."""
        return not node.ready or self._of(node) < math.inf

    def is_expiring(self, node: Node, now: float) -> bool:
        """Whether its date is near enough to replace it: within a day, and in the second half of its life."""
        claim = self._claim(node)
        if claim is None or claim.expire_after is None:
            return False
        left = (claim.created_at or 0) + claim.expire_after - self._start - now
        return left <= min(claim.expire_after / 2, _DAY) + _ROUNDING

    def must_go(self, node: Node, now: float) -> bool:
        """Whether a node may be removed even if it has do-not-disrupt."""
        claim = self._claim(node)
        age = self._start + now - (claim.created_at or 0) if claim else 0
        expired = claim is not None and claim.expire_after is not None and age >= claim.expire_after
        pool = self._world.pools.get(node.pool)
        return expired or self._of(node) < math.inf or (pool is not None and pool.replicas is not None)

    def note_gone(self, node: Node, now: float) -> None:
        if self.is_past(node, now):
            self._overdue.add(node.name)

    def deletion_faults(self, pod: Pod, now: float) -> Iterator[str]:
        node = self._world.nodes.get(pod.node_name)
        is_late = node is None and pod.node_name in self._overdue  # The deletion was overtaken by its Node's.
        if not (is_late or (node and self.is_past(node, now + max(pod.spec.grace_seconds, 1)))):
            yield f"{pod.key} was deleted directly, though no deadline pressed"

    def _claim(self, node: Node) -> NodeClaim | None:
        claims = self._world.node_claims.values()
        return next((claim for claim in claims if claim.provider_id == node.provider_id), None)

    def _of(self, node: Node) -> float:
        if node.provider_id in self.lost:
            return -math.inf
        ends = [
            (each.since or 0) + _ALLOWS_AFTER.get((each.type, each.status), math.inf)
            for each in node.conditions
        ]
        claim = self._claim(node)
        if claim and claim.deleted_at is not None and claim.termination_grace is not None:
            ends.append(claim.deleted_at + claim.termination_grace)
        return min(ends, default=math.inf)
