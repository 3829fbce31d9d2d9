"""How many of the nodes that could go may go at once."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from tonnage.decide import budgets
from tonnage.decide.consolidate.eligibility import Eligibility
from tonnage.decide.consolidate.moves import Candidate
from tonnage.decide.disruptions import Disruptions
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DRIFTED
from tonnage.state.fleet import Stage
from tonnage.state.history import Workload, workload_of
from tonnage.state.machines import Machine
from tonnage.state.view import View

# A larger move is more likely to be undone by some change, and takes longer to plan.
MOST_NODES, _MOST_PODS = 50, 1500
_SPOT_RETURN_SHARE = 0.1


class Rations:
    def __init__(
        self, view: View, now: float, settings: Settings, eligibility: Eligibility, reason: str
    ) -> None:
        self.view, self.eligibility, self.reason = view, eligibility, reason
        self._now, self._settings = now, settings
        self._members: dict[tuple[str, str], list[Machine]] = {}
        for machine in view.machines():
            self._members.setdefault((machine.pool, machine.group), []).append(machine)
        self.deletions, self.deletions_rise_at = budgets.deletions_left(view, settings.caps, now)
        self._allowed: dict[tuple[str, str], int] = {}

    def allowed(self, machine: Machine) -> int:
        if (key := (machine.pool, machine.group)) not in self._allowed:
            self._allowed[key] = self._count_allowed(*key)
        return self._allowed[key]

    def members(self, machine: Machine) -> list[Machine]:
        return self._members[machine.pool, machine.group]

    def first(self, candidates: Iterable[Candidate], *, share_budgets: bool = True) -> Iterator[Candidate]:
        """As many as every limit allows together."""
        taken = Ration(self, share_budgets=share_budgets)
        for candidate in candidates:
            if taken.has_room_for(candidate):
                taken.add(candidate)
                yield candidate

    def _count_allowed(self, pool: str, group: str) -> int:
        view, machines = self.view, self._members[pool, group]
        if not group:
            return budgets.allowed(view, view.pools[pool], machines, self.reason, self._now)
        chosen = view.moving.keys() | view.scaling_down
        going = sum(machine.stage is Stage.LEAVING or machine.name in chosen for machine in machines)
        size = min(view.groups[group].target or 0, sum(machine.node is not None for machine in machines))
        most = min(size - view.groups[group].min_size, self._settings.groups.max_scale_down_parallelism)
        return max(most - going, 0)


class Ration:
    """One set of nodes. With `share_budgets`, a PDB that its first nodes use up bars the rest."""

    def __init__(self, rations: Rations, *, share_budgets: bool = True) -> None:
        self._rations, self._view = rations, rations.view
        self._disruptions = Disruptions(self._view) if share_budgets else None
        self._nodes: Counter[tuple[str, str]] = Counter()
        self._to_spot: Counter[str] = Counter()
        self._evictions: Counter[Workload] = Counter()
        if self._disruptions:  # The pods of moves under way are as good as evicted.
            self._disruptions.spend(
                pod for key in self._view.heirs for pod in self._view.awaited(self._view.holds[key])
            )

    def has_room_for(self, candidate: Candidate, *, replaced: bool = True) -> bool:
        rations, machine = self._rations, candidate.machine
        if self._nodes[machine.pool, machine.group] >= rations.allowed(machine):
            return False
        if self._nodes.total() >= min(rations.deletions, MOST_NODES) or self._evictions.total() >= _MOST_PODS:
            return False
        if rations.reason == DRIFTED:
            return True
        most_to_spot = math.ceil(_SPOT_RETURN_SHARE * len(rations.members(machine)))
        if replaced and candidate.would_be_spot and self._to_spot[machine.pool] >= most_to_spot:
            return False
        if self._disruptions and any(self._disruptions.blocker([pod]) for pod in candidate.pods):
            return False
        wanted = Counter(map(workload_of, candidate.pods))
        return all(
            self._evictions[each] + n <= rations.eligibility.evictions_left(each)
            for each, n in wanted.items()
        )

    def add(self, candidate: Candidate) -> None:
        machine = candidate.machine
        self._nodes[machine.pool, machine.group] += 1
        self._to_spot[machine.pool] += candidate.would_be_spot
        self._evictions.update(map(workload_of, candidate.pods))
        if self._disruptions:
            self._disruptions.spend(candidate.pods)
