"""The conditions of a claim, under Karpenter's names."""

from tonnage.control.runtime.hub import Hub
from tonnage.model.nodes import Condition, NodeClaim

LAUNCHED, REGISTERED, INITIALIZED = "Launched", "Registered", "Initialized"
DRAINED, VOLUMES_DETACHED, INSTANCE_TERMINATING = "Drained", "VolumesDetached", "InstanceTerminating"


def without(claim: NodeClaim, kind: str) -> tuple[Condition, ...]:
    return tuple(condition for condition in claim.conditions if condition.type != kind)


def has(claim: NodeClaim, kind: str) -> bool:
    """Whether the condition has an outcome, True or False."""
    return any(condition.type == kind and condition.status is not None for condition in claim.conditions)


async def noting(hub: Hub, claim: NodeClaim, condition: Condition) -> NodeClaim:
    """Writes a condition, unless only its message would change: that would be a write on every retry."""
    for old in claim.conditions:
        if (old.type, old.status, old.reason or old.type) == (
            condition.type,
            condition.status,
            condition.reason or condition.type,
        ):
            return claim
    return await hub.update(claim, conditions=(*without(claim, condition.type), condition))
