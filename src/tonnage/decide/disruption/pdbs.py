"""What PodDisruptionBudgets still allow, debited across a whole plan."""

from collections.abc import Iterable

from tonnage.model.pods import Pod, PodDisruptionBudget
from tonnage.state.view import View


class PdbTally:
    def __init__(self, view: View) -> None:
        self._view = view
        self._covering: dict[object, list[PodDisruptionBudget]] = {}
        self._members: dict[str, list[Pod]] | None = None
        self._left: dict[str, int] = {}

    def blocker(self, pods: Iterable[Pod]) -> PodDisruptionBudget | None:
        """The first budget that would refuse to let all of these pods be evicted."""
        wanted: dict[str, int] = {}
        for pod in pods:
            budgets = self._charged(pod)
            for budget in budgets:
                wanted[budget.key] = wanted.get(budget.key, 0) + 1
                # The API server evicts no pod that has two budgets.
                if len(budgets) > 1 or wanted[budget.key] > self.left(budget):
                    return budget
        return None

    def spend(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            for budget in self._charged(pod):
                self._left[budget.key] = self.left(budget) - 1

    def left(self, budget: PodDisruptionBudget) -> int:
        if budget.key not in self._left:
            allowed = budget.disruptions_allowed
            self._left[budget.key] = _allowed(budget, self._pods_of(budget)) if allowed is None else allowed
        return self._left[budget.key]

    def _charged(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.deleted_at is not None or not pod.node_name:
            return []
        budgets = self._budgets_of(pod)
        return [] if len(budgets) == 1 and budgets[0].always_evict_unready and not pod.ready else budgets

    def _budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        if (kind := (pod.namespace, pod.labels)) not in self._covering:
            self._covering[kind] = self._view.budgets_of(pod)
        return self._covering[kind]

    def _pods_of(self, budget: PodDisruptionBudget) -> list[Pod]:
        if self._members is None:
            self._members = {}
            for pod in self._view.pods.values():
                if not pod.finished and not pod.is_stand_in:
                    for each in self._budgets_of(pod):
                        self._members.setdefault(each.key, []).append(pod)
        return self._members.get(budget.key, [])


def _allowed(budget: PodDisruptionBudget, pods: list[Pod]) -> int:
    """What the disruption controller would put in the status. Percentages round up."""
    expected = sum(pod.deleted_at is None or not (pod.owner and pod.owner.replaces_at_once) for pod in pods)
    healthy = sum(pod.ready and pod.deleted_at is None for pod in pods)

    def count(amount: int | str) -> int:
        return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * expected // 100)

    if budget.max_unavailable is not None:
        return max(healthy - max(expected - count(budget.max_unavailable), 0), 0)
    return max(healthy - count(budget.min_available or 0), 0)
