"""Works out when to begin replacing each node, so that it is gone by the time that it expires."""

import math

from tonnage.decide.disruption.availability import (
    count_by_service,
    is_replica,
    most_down,
    service_of,
    size_of,
    start_up,
    waves_of,
)
from tonnage.decide.disruption.budgets import most_at_once
from tonnage.decide.disruption.deadlines import expires_at
from tonnage.decide.disruption.pods import tenants
from tonnage.model.disruption import EXPIRING
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

_TO_FIND_AND_BOOT = 5 * 60.0
_MOST_EARLY = 24 * 3600.0
_MARGIN = 2  # For a launch that fails, or a command that is undone.


def replacement_times(view: View, machines: list[Machine], now: float) -> dict[str, float]:
    """Returns the times by node. None is over a day early, or in the first half of its node's life.

    Nodes that expire together go a few at a time, so the first must begin that many rounds earlier.
    """
    by_pool: dict[str, list[Machine]] = {}
    for machine in machines:
        if (
            machine.stage is Stage.READY
            and machine.claim
            and machine.pool in view.pools
            and not machine.group
        ):
            by_pool.setdefault(machine.pool, []).append(machine)
    times = {}
    for pool, members in by_pool.items():
        budget = most_at_once(view.pools[pool], len(members), EXPIRING, now) or len(members)
        lives = [(expires_at(m.claim), m.name, earliest_replacement(m.claim)) for m in members if m.claim]
        later: list[float] = []  # When the nodes that expire after this one begin.
        for at, name, earliest in sorted((each for each in lives if each[0] < math.inf), reverse=True):
            if now < earliest:  # Too early to be worth a look at its pods.
                times[name] = earliest
                continue
            pods = tenants(view, name)
            width = int(min(budget, _nodes_at_once(view, pods)))
            ends = min(at, later[-width]) if len(later) >= width else at
            later.append(ends - _MARGIN * _seconds_to_replace(view, pods))
            times[name] = max(later[-1], earliest)
    return times


def earliest_replacement(claim: NodeClaim) -> float:
    return expires_at(claim) - min((claim.expire_after or 0) / 2, _MOST_EARLY)


def _seconds_to_replace(view: View, pods: list[Pod]) -> float:
    slowest = max((start_up(pod) + pod.spec.grace_seconds for pod in pods if is_replica(pod)), default=0)
    return _TO_FIND_AND_BOOT + waves_of(view, pods) * slowest


def _nodes_at_once(view: View, pods: list[Pod]) -> float:
    """Returns how many such nodes can be drained side by side without holding each other up."""
    counts = count_by_service(view, pods)
    widths = (
        most_down(size_of(view, pod)) // counts[service_of(view, pod)] for pod in pods if is_replica(pod)
    )
    return max(min(widths, default=math.inf), 1)
