"""How many candidates may go at once: pools' budgets, groups' minimums, and the cap on deletions."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from tonnage.decide.disruption.candidates import Candidate, Eligibility, overrides_pods
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.decide.disruption.pods import goes_with_node, is_mirror
from tonnage.decide.offerings.nodegroups.limits import Total, totals
from tonnage.decide.settings import Settings
from tonnage.model.cron import active_until
from tonnage.model.disruption import REPLACING, UNINITIALIZED, Caps
from tonnage.model.plan import Stay
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeBudget, NodePool
from tonnage.model.taints import DISRUPTED, untolerated
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR, Workload, workload_of
from tonnage.state.machines import Machine
from tonnage.state.view import View

# A larger command is more likely to be undone by some change, and takes longer to plan.
_MOST_NODES, _MOST_PODS = 50, 1500
_SPOT_RETURN_SHARE = 0.1


class Budgets:
    """What the limits still allow for one reason. The nodes in `besides` are not counted as going."""

    def __init__(
        self, view: View, now: float, settings: Settings, reason: str, besides: Collection[str] = ()
    ) -> None:
        self.view, self.settings, self.reason, self._now, self._besides = view, settings, reason, now, besides
        self._going = view.disrupting.keys() - besides
        self.deletions, self._deletions_rise_at = deletions_left(view, settings.caps, now, besides)
        self.wake_ups: set[float] = set()  # When a limit that has refused a node may lift.
        self._allowed: dict[tuple[str, str], int] = {}

    def members(self, machine: Machine) -> list[Machine]:
        """The machines of the same pool or group."""
        return self._members[_owner(machine)]

    def allowed(self, machine: Machine) -> int:
        """How many more nodes of its pool or group may go."""
        if (key := _owner(machine)) not in self._allowed:
            self._allowed[key] = self._above_minimum(machine) if machine.group else self._in_budget(machine)
        return self._allowed[key]

    def to_size(self, machine: Machine, taken: "Ration") -> Stay | None:
        """Says why the pool, group or cluster cannot spare the node besides those `taken`, or None."""
        if taken.nodes[_owner(machine)] >= self.allowed(machine):
            if group := self.view.groups.get(machine.group):
                message = f"node group {group.name} has a minimum of {group.min_size}"
                return Stay("NodeGroupMinSizeReached", message)
            self.wake_ups.update(_schedule_ends(self.view.pools[machine.pool], self.reason, self._now))
            message = f"the budgets of NodePool {machine.pool} let no more nodes go for {self.reason}"
            return Stay("Budget", message)
        for total, spare in self._above_totals.items() if machine.group else ():
            if sum(total.share(m.labels, m.capacity) for m in (machine, *taken.machines)) > max(spare, 0):
                return Stay("MinimalResourceLimitExceeded", f"the cluster would fall below {total.flag}")
        return None

    def to_rate(self, machine: Machine, taken: "Ration") -> Stay | None:
        """Says why no further removal may begin now, or None."""
        if machine.group:
            busy = self._going_in_groups + sum(n for (_, group), n in taken.nodes.items() if group)
            if busy >= self.settings.groups.max_scale_down_parallelism:
                return Stay("AwaitingTurn", "as many nodes are being removed as may be at once")
        if len(taken.machines) >= self.deletions:
            self.wake_ups.update(filter(None, [self._deletions_rise_at]))
            return deletion_cap(self.settings.caps)
        return None

    def to_daemons(self, machine: Machine, taken: "Ration") -> Stay | None:
        """Says which PDB would hold up its daemons, once those of the other nodes that go have left."""
        daemons = () if overrides_pods(machine, self.reason) else evicted_daemons(self.view, machine)
        if daemons and (pdb := taken.daemon_pdbs.blocker(daemons)):
            return Stay("DisruptionBudget", f"PodDisruptionBudget {pdb.key} does not let its daemon pods go")
        return None

    @cached_property
    def going_daemons(self) -> list[Pod]:
        machines = (m for members in self._members.values() for m in members if m.name not in self._besides)
        going = (m for m in machines if m.name in self._going or m.stage is Stage.LEAVING)
        return [pod for machine in going for pod in evicted_daemons(self.view, machine)]

    def _in_budget(self, machine: Machine) -> int:
        if self.reason == UNINITIALIZED:  # Budgets are about the initialised nodes.
            return len(self.members(machine))
        joined, out = joined_and_out(self.members(machine), self._going, self._besides)
        most = most_at_once(self.view.pools[machine.pool], joined, self.reason, self._now)
        return joined if most is None else max(most - out, 0)

    def _above_minimum(self, machine: Machine) -> int:
        """Counts the group's nodes above its minimum, without instances that may never join."""
        group = self.view.groups[machine.group]
        joined = [m.name for m in self.members(machine) if m.node and m.stage is not Stage.LEAVING]
        return max(
            min(group.target or 0, len(joined)) - len(self._going.intersection(joined)) - group.min_size, 0
        )

    @cached_property
    def _members(self) -> dict[tuple[str, str], list[Machine]]:
        members: dict[tuple[str, str], list[Machine]] = {}
        for machine in self.view.machines():
            members.setdefault(_owner(machine), []).append(machine)
        return members

    @cached_property
    def _going_in_groups(self) -> int:
        return sum(bool(machine and machine.group) for machine in map(self.view.machine, self._going))

    @cached_property
    def _above_totals(self) -> dict[Total, int]:
        return {
            total: total.used(m for m in self.view.machines() if m.name not in self._going) - total.least
            for total in totals(self.settings.groups)
            if total.least
        }


class Ration:
    """A set of nodes that the budgets allow together."""

    def __init__(self, budgets: Budgets) -> None:
        self.budgets = budgets
        self.machines: list[Machine] = []
        self.nodes: Counter[tuple[str, str]] = Counter()  # By pool and group.

    def refusal(self, machine: Machine) -> Stay | None:
        budgets = self.budgets
        return (
            budgets.to_size(machine, self)
            or budgets.to_daemons(machine, self)
            or budgets.to_rate(machine, self)
        )

    def add(self, candidate: Candidate) -> None:
        self.machines.append(candidate.machine)
        self.nodes[_owner(candidate.machine)] += 1
        if daemons := evicted_daemons(self.budgets.view, candidate.machine):
            self.daemon_pdbs.spend(daemons)

    @cached_property
    def daemon_pdbs(self) -> PdbTally:
        """A daemon has no successor on another node, so its PDB does not recover as a drain goes on."""
        tally = PdbTally(self.budgets.view)
        tally.spend(self.budgets.going_daemons)
        return tally


class MoveRation(Ration):
    """A ration for the packer to move at once. With `share_pdbs`, a PDB that some use up bars the rest."""

    def __init__(self, budgets: Budgets, eligibility: Eligibility, *, share_pdbs: bool = True) -> None:
        super().__init__(budgets)
        self._eligibility, view = eligibility, budgets.view
        self._pdbs = PdbTally(view) if share_pdbs else None
        self._to_spot: Counter[str] = Counter()
        self._evictions: Counter[Workload] = Counter()
        if self._pdbs:  # The pods of commands under way are as good as evicted.
            self._pdbs.spend(pod for key in view.replacement_holds for pod in view.awaited(view.holds[key]))

    def first(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Takes each candidate in turn that there is still room for."""
        taken = []
        for candidate in candidates:
            if self.has_room_for(candidate):
                self.add(candidate)
                taken.append(candidate)
        return taken

    def has_room_for(self, candidate: Candidate, *, replaced: bool = True) -> bool:
        machine = candidate.machine
        if (
            len(self.machines) >= _MOST_NODES
            or self._evictions.total() >= _MOST_PODS
            or self.refusal(machine)
        ):
            return False
        if self.budgets.reason in REPLACING:
            return True
        most_to_spot = math.ceil(_SPOT_RETURN_SHARE * len(self.budgets.members(machine)))
        if replaced and candidate.would_be_spot and self._to_spot[machine.pool] >= most_to_spot:
            return False
        if self._pdbs and any(self._pdbs.blocker([pod]) for pod in candidate.pods):
            return False
        wanted, left = Counter(map(workload_of, candidate.pods)), self._eligibility.evictions_left
        return all(self._evictions[each] + n <= left(each) for each, n in wanted.items())

    def add(self, candidate: Candidate) -> None:
        super().add(candidate)
        self._to_spot[candidate.machine.pool] += candidate.would_be_spot
        self._evictions.update(map(workload_of, candidate.pods))
        if self._pdbs:
            self._pdbs.spend(candidate.pods)


def evicted_daemons(view: View, machine: Machine) -> list[Pod]:
    """The daemons whose eviction a PDB could refuse and so stop the drain. A group's node waits for none."""
    if machine.group or not machine.node or not view.disruption_budgets:
        return []
    daemons = (pod for pod in view.pods_on(machine.name) if goes_with_node(pod) and not is_mirror(pod))
    return [pod for pod in daemons if untolerated([DISRUPTED], pod.spec.tolerations)]


def joined_and_out(
    machines: Iterable[Machine], going: Collection[str], besides: Collection[str] = ()
) -> tuple[int, int]:
    """Counts initialised nodes, and those of them that use up disruption budget: going or not Ready."""
    initialised = (m for m in machines if not m.claim or m.claim.initialized_at is not None)
    joined = [(m.node, m.stage) for m in initialised if m.node and m.stage <= Stage.READY]
    return len(joined), sum(
        stage is Stage.LEAVING or not node.ready or node.name in going or DISRUPTED in node.taints
        for node, stage in joined
        if node.name not in besides
    )


def most_at_once(pool: NodePool, nodes: int, reason: str, now: float) -> int | None:
    """Returns how many nodes the pool's disruption budgets let go at once, or None if none is active."""
    caps = (
        -(-budget.nodes * nodes // 100) if budget.percent else budget.nodes
        for budget in _budgets(pool, reason)
        if not budget.schedule or active_until(budget.schedule, budget.duration, now) is not None
    )
    return min(caps, default=None)


def deletions_left(
    view: View, caps: Caps, now: float, besides: Collection[str] = ()
) -> tuple[float, float | None]:
    """How many more nodes may be chosen to go, and when the oldest deletion stops counting."""
    if caps.deletions_per_hour is None:
        return math.inf, None
    recent = [at for at in view.history.deletions if at > now - HOUR]
    left = caps.deletions_per_hour - len(recent) - len(view.disrupting.keys() - besides)
    return max(left, 0), recent[0] + HOUR if recent else None


def deletion_cap(caps: Caps) -> Stay:
    return Stay("DeletionCap", f"--max-deletions-per-hour={caps.deletions_per_hour} allows no more for now")


def _owner(machine: Machine) -> tuple[str, str]:
    return ("", machine.group) if machine.group else (machine.pool, "")


def _budgets(pool: NodePool, reason: str) -> list[NodeBudget]:
    return [budget for budget in pool.budgets if not budget.reasons or reason in budget.reasons]


def _schedule_ends(pool: NodePool, reason: str, now: float) -> Iterator[float]:
    for budget in _budgets(pool, reason):
        if budget.schedule and (end := active_until(budget.schedule, budget.duration, now)) is not None:
            yield end
