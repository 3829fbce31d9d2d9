"""How many nodes may go now: a pool's disruption budgets, and the cap on deletions."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from cronsim import CronSim

from tonnage.model.disruption import EMPTY, Caps
from tonnage.model.pools import NodeBudget, NodePool
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR
from tonnage.state.machines import Machine
from tonnage.state.view import View


def allowed(view: View, pool: NodePool, machines: Sequence[Machine], reason: str, now: float) -> int:
    """`machines` are the pool's. Nodes that are going or are not Ready, for any cause, use the budget up."""
    joined, going = joined_and_going(view, machines)
    if reason != EMPTY:  # Empty nodes that are closed are chosen anew each time, and must not bar themselves.
        going += sum(m.name in view.scaling_down and m.stage is not Stage.LEAVING for m in machines)
    most = most_at_once(pool, joined, reason, now)
    return joined if most is None else max(most - going, 0)


def joined_and_going(view: View, machines: Sequence[Machine]) -> tuple[int, int]:
    """As in Karpenter, a node counts once its claim is initialised."""
    initialised = (m for m in machines if not m.claim or m.claim.initialized_at is not None)
    joined = [(m.node, m.stage) for m in initialised if m.node and m.stage <= Stage.READY]
    going = (stage is Stage.LEAVING or not node.ready or node.name in view.moving for node, stage in joined)
    return len(joined), sum(going)


def most_at_once(pool: NodePool, nodes: int, reason: str, now: float) -> int | None:
    """None while no budget is in force."""
    caps = (
        -(-budget.nodes * nodes // 100) if budget.percent else budget.nodes
        for budget in _budgets(pool, reason)
        if not budget.schedule or _next_firing(budget, now - budget.duration) <= now
    )
    return min(caps, default=None)


def schedule_changes(pool: NodePool, reason: str, now: float) -> Iterator[float]:
    """When each scheduled budget that is active may end."""
    for budget in _budgets(pool, reason):
        if budget.schedule and (fired := _next_firing(budget, now - budget.duration)) <= now:
            yield fired + budget.duration


def deletions_left(view: View, caps: Caps, now: float) -> tuple[float, float | None]:
    """How many more nodes may be chosen to go, and when the oldest deletion stops counting."""
    if caps.deletions_per_hour is None:
        return math.inf, None
    recent = [at for at in view.history.deletions if at > now - HOUR]
    left = caps.deletions_per_hour - len(recent) - len(view.moving) - len(view.scaling_down)
    return max(left, 0), recent[0] + HOUR if recent else None


def _budgets(pool: NodePool, reason: str) -> list[NodeBudget]:
    return [budget for budget in pool.budgets if not budget.reasons or reason in budget.reasons]


def _next_firing(budget: NodeBudget, after: float) -> float:
    firing = next(CronSim(budget.schedule, datetime.fromtimestamp(after, UTC)), None)
    return firing.timestamp() if firing else math.inf
