"""Nodes that must go whatever the budgets say: those that have expired, and those that are unhealthy."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct, structs

from tonnage.decide.settings import Settings
from tonnage.model.disruption import EXPIRED, UNHEALTHY
from tonnage.model.labels import DRAIN_DEADLINE
from tonnage.model.nodes import NODE_HEALTHY, READY, Node, NodeClaim, NodeCondition
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

_TOLERATED = {READY: 10 * 60, NODE_HEALTHY: 0}  # Seconds, by condition.
_BRAKE_PERCENT = 20
_NOTICE_SECONDS = 30
_TIME_TO_BUY = 10 * 60
_LONGEST_GRACE = 100 * 365 * 86400


class Verdicts(Struct, frozen=True):
    forced: dict[str, tuple[str, str]]  # By node, the reason and a message. The most urgent is first.
    braked: dict[str, str]  # Unhealthy nodes that stay, and why.
    stalled: list[NodeClaim]  # Being deleted already, and unhealthy: their drain is to wait no longer.
    changes_at: float | None  # When the clock alone will change this.


def verdicts(view: View, now: float, settings: Settings) -> Verdicts:
    """The cap on deletions is not applied: the first `deletions_left` of those that are forced may go."""
    machines = list(view.machines())
    brakes = _Brakes(machines, now)
    due: list[tuple[bool, float, str, str, str]] = []
    braked, stalled, later = {}, [], []
    for machine in machines:
        claim, node = machine.claim, machine.node
        if claim is None or not claim.node_class or claim.group:
            continue
        at, illness = _illness(node) if node and settings.disruption.repair else (math.inf, "")
        leaving = machine.stage is Stage.LEAVING
        if leaving and noted_deadline(claim) <= now:
            continue
        if at <= now and (brake := brakes.on(machine.pool)):
            braked[machine.name] = f"{illness}, but {brake}"
        elif at <= now and leaving:
            stalled.append(claim)
        elif at <= now:
            due.append((False, at, machine.name, UNHEALTHY, illness))
            continue
        if (expiry := expires_at(claim) if settings.caps.scale_down and not leaving else math.inf) <= now:
            due.append((True, expiry, machine.name, EXPIRED, "it is older than its expireAfter"))
        later += [time for time in (at, expiry) if now < time < math.inf]
    forced = {name: (reason, message) for _, _, name, reason, message in sorted(due)}
    return Verdicts(forced, braked, stalled, min(later, default=None))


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
    """Whether the drain of its node is about to delete it, whatever budgets and annotations say."""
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


def _faults(node: Node) -> Iterator[NodeCondition]:
    """An agent that cannot tell whether the node is healthy has not said that it is not."""
    for condition in node.conditions:
        if condition.type in _TOLERATED and (
            condition.status is False or (condition.status is None and condition.type == READY)
        ):
            yield condition


def _illness(node: Node) -> tuple[float, str]:
    """From when the node is to be repaired, and why."""
    found = [(math.inf, "")]
    for fault in _faults(node):
        tolerated = _TOLERATED[fault.type]
        what = f"its condition {fault.type} is {'Unknown' if fault.status is None else 'False'}"
        if not tolerated:
            found.append((-math.inf, what))
        elif fault.since is not None:
            found.append((fault.since + tolerated, f"{what}, and has been for {tolerated // 60} minutes"))
    return min(found)


class _Brakes:
    """When many nodes look unhealthy at once the fault is seldom theirs, and new nodes would share it."""

    def __init__(self, machines: list[Machine], now: float) -> None:
        self._all, self._sick = Counter[str](), Counter[str]()
        for machine in machines:
            if (node := machine.node) is None:
                continue
            self._all[machine.pool] += 1
            # Every node is not Ready while it starts, or once its spot VM is taken.
            if node.preempted or machine.stage > Stage.READY:
                self._sick[machine.pool] += not node.preempted and _illness(node)[0] <= now
            else:
                self._sick[machine.pool] += any(_faults(node))

    def on(self, pool: str) -> str | None:
        sick, nodes = self._sick.total(), self._all.total()
        of_pool = (self._sick[pool], self._all[pool]) if pool else (sick, nodes)
        if of_pool[0] > -(-of_pool[1] * _BRAKE_PERCENT // 100):
            where = f"NodePool {pool}" if pool else "the cluster"
            return f"{of_pool[0]} of the {of_pool[1]} nodes of {where} are unhealthy, over {_BRAKE_PERCENT}%"
        if sick > 1 and sick * 2 > nodes:  # Many small pools would each pass their own brake.
            return f"{sick} of the {nodes} nodes of the cluster are unhealthy, over half"
        return None
