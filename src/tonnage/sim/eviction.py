"""The API server's verdict on an eviction, with each budget's status worked out from the pods."""

from collections.abc import Iterable

from tonnage.model.pods import Phase, Pod, PodDisruptionBudget
from tonnage.model.selectors import matches


def replaced_at_once(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.replaces_at_once


def objection(pod: Pod, budgets: Iterable[PodDisruptionBudget], pods: Iterable[Pod]) -> str:
    """Returns why the pod may not be evicted now, or the empty string."""
    if pod.phase is Phase.PENDING or pod.finished or pod.deleted_at is not None:
        return ""
    covering = [budget for budget in budgets if _covers(budget, pod)]
    if len(covering) != 1:
        return "it has more than one PodDisruptionBudget" if covering else ""
    budget = covering[0]
    members = [other for other in pods if _covers(budget, other) and not other.finished]
    healthy = sum(other.ready and other.deleted_at is None for other in members)
    expected = sum(other.deleted_at is None or not replaced_at_once(other) for other in members)
    needed = _needed(budget, expected)
    if healthy > needed or (not pod.ready and (budget.always_evict_unready or healthy >= needed > 0)):
        return ""
    return f"the disruption budget {budget.name} needs {needed} healthy pods and has {healthy}"


def _covers(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.selector
    return budget.namespace == pod.namespace and selector is not None and matches(selector, pod.labels)


def _needed(budget: PodDisruptionBudget, expected: int) -> int:
    if budget.max_unavailable is not None:
        return max(0, expected - _count(budget.max_unavailable, expected))
    return _count(budget.min_available or 0, expected)


def _count(amount: int | str, expected: int) -> int:
    """Resolves a budget's number or percentage. Both minimum and maximum round up."""
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * expected // 100)
