"""PodDisruptionBudgets, as the eviction API applies them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tonnage.model.pods import Phase, Pod, PodDisruptionBudget
from tonnage.sim.checkers.matching import unmet
from tonnage.sim.checkers.world import World


def has_successor(pod: Pod) -> bool:
    """Whether a pod's controller makes another, under a new name, as soon as it starts to terminate."""
    return pod.owner is not None and pod.owner.kind in ("ReplicaSet", "Deployment", "ReplicationController")


def _covers(budget: PodDisruptionBudget, pod: Pod) -> bool:
    if budget.namespace != pod.namespace or budget.selector is None:
        return False
    return not pod.finished and not pod.is_stand_in and not unmet(pod.labels, budget.selector)


def _status(world: World, budget: PodDisruptionBudget) -> tuple[int, bool]:
    """Returns the disruptions allowed, and whether the budget has the healthy pods that it asks for."""
    pods = [pod for pod in world.pods.values() if _covers(budget, pod)]
    healthy = sum(pod.ready and pod.deleted_at is None for pod in pods)
    expected = sum(pod.deleted_at is None or not has_successor(pod) for pod in pods)
    stated = (budget.min_available or 0) if budget.max_unavailable is None else budget.max_unavailable
    count = stated if isinstance(stated, int) else math.ceil(int(stated.rstrip("%")) * expected / 100)
    desired = count if budget.max_unavailable is None else max(expected - count, 0)
    return (
        max(healthy - desired, 0) if budget.disruptions_allowed is None else budget.disruptions_allowed,
        0 < desired <= healthy if budget.is_healthy is None else budget.is_healthy,
    )


def budget_faults(world: World, victims: Sequence[Pod]) -> Iterator[str]:
    """Checks evictions against the PodDisruptionBudgets, before any of the pods has gone."""
    spent: Counter[str] = Counter()
    for pod in victims:
        if not pod.node_name or pod.deleted_at is not None or pod.phase is Phase.PENDING:
            continue
        budgets = [budget for budget in world.budgets.values() if _covers(budget, pod)]
        if len(budgets) > 1:
            yield f"eviction of {pod.key}: it has more than one disruption budget"
        elif budgets and (pod.ready or not budgets[0].always_evict_unready):
            allowed, is_healthy = _status(world, budgets[0])
            spent[budgets[0].key] += pod.ready
            if spent[budgets[0].key] > allowed if pod.ready else not (is_healthy or allowed):
                yield f"eviction of {pod.key}: budget {budgets[0].key} allows {allowed}"
