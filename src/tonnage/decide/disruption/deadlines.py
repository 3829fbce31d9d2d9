"""When a claim expires, and when the drain of a deleted one must end."""

import math
from datetime import UTC, datetime

from msgspec import structs

from tonnage.model.labels import DRAIN_DEADLINE
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Pod
from tonnage.state.machines import Machine

_NOTICE_SECONDS = 30
_TIME_TO_BUY = 10 * 60
_LONGEST_GRACE = 100 * 365 * 86400


def expires_at(claim: NodeClaim) -> float:
    if claim.created_at is None or claim.expire_after is None:
        return math.inf
    return claim.created_at + claim.expire_after


def drain_deadline(claim: NodeClaim, node: Node, now: float) -> float:
    """When the VM of a deleted claim goes, drained or not."""
    deadlines = [noted_deadline(claim)]
    if claim.deleted_at is not None and claim.termination_grace is not None:
        deadlines.append(claim.deleted_at + min(claim.termination_grace, _LONGEST_GRACE))
    if notice := node.preempted:
        deadlines.append(min(now if notice.since is None else notice.since, now) + _NOTICE_SECONDS)
    return min(deadlines)


def is_soon_forced(pod: Pod, machine: Machine, now: float) -> bool:
    """Whether the drain of its node is about to delete it, whatever PDBs and annotations say."""
    claim, node = machine.claim, machine.node
    if claim is None or node is None:
        return False
    deleted = claim if claim.deleted_at is not None else structs.replace(claim, deleted_at=now)
    return drain_deadline(deleted, node, now) - pod.spec.grace_seconds <= now + _TIME_TO_BUY


def noted_deadline(claim: NodeClaim) -> float:
    try:
        noted = datetime.fromisoformat(claim.annotations.get(DRAIN_DEADLINE, ""))
    except ValueError:
        return math.inf
    return (noted if noted.tzinfo else noted.replace(tzinfo=UTC)).timestamp()
