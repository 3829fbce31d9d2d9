"""Which of a static pool's nodes are to go, and how many are to come."""

from tonnage.decide.budgets import allowed
from tonnage.decide.consolidate.appraisal import weight
from tonnage.decide.consolidate.eligibility import Eligibility
from tonnage.decide.drift import drift_of
from tonnage.decide.groups.markers import SCALE_DOWN_DISABLED
from tonnage.decide.repair import expires_at
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DRIFTED
from tonnage.model.labels import is_protected
from tonnage.model.market import Market
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.plan import Removal
from tonnage.model.pods import Pod
from tonnage.model.pools import NodePool
from tonnage.model.protection import is_protected_pod
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

SURPLUS = "Surplus"
REPLACES = "tonnage.sh/replaces"  # On a claim: the drifted node that goes once this one is up.


class Roster:
    """One pool's members. A drifted node and the one that was bought to replace it count as one."""

    def __init__(
        self, view: View, market: Market, pool: NodePool, now: float, settings: Settings, deletions: float
    ) -> None:
        self._view, self._now, self.deletions = view, now, deletions
        self._eligibility = Eligibility(view, now, settings)
        self.removals: list[Removal] = []
        self.to_replace: list[str] = []
        self.held_up = ""
        members = [machine for machine in view.machines() if machine.pool == pool.name]
        live = [machine for machine in members if machine.stage is not Stage.LEAVING]
        drifted = {
            machine.name: machine
            for machine in live
            if machine.stage is Stage.READY
            and drift_of(view, market, machine, now)
            and not self._pinned(machine)
        }
        heirs = {
            old: new for new in live if new.claim and (old := new.claim.annotations.get(REPLACES)) in drifted
        }
        surplus = len(live) - len(heirs) - (pool.replicas or 0)
        self.missing = max(-surplus, 0)
        if surplus > 0:
            for machine in sorted(live, key=self._worth)[:surplus]:
                self._remove(machine, SURPLUS)
            return
        budget = allowed(view, pool, members, DRIFTED, now)
        ready = [
            old for old, new in heirs.items() if new.stage is Stage.READY and new.node and new.node.ready
        ]
        for old in [old for old in ready if not self._is_blocked(drifted[old])][:budget]:
            self._remove(drifted[old], DRIFTED)
        paired = heirs.keys() | {new.name for new in heirs.values()}
        free = [m for m in drifted.values() if m.name not in paired and not self._is_blocked(m)]
        turns = int(max(min(budget, deletions) - len(heirs), 0))
        self.to_replace = [machine.name for machine in sorted(free, key=self._worth)[:turns]]
        under_way = self.removals or self.to_replace or len(ready) < len(heirs) or len(live) < len(members)
        if not under_way and (count := sum(bool(drift_of(view, market, m, now)) for m in live)):
            self.held_up = (
                f"drifted nodes ({count}) wait for a budget, a cap, or a pod that may not be evicted"
            )

    def _remove(self, machine: Machine, reason: str) -> None:
        if machine.node and self.deletions < 1:
            self.held_up = "the cap on deletions an hour is reached"
            return
        self.deletions -= machine.node is not None
        self.removals.append(Removal(machine.name, reason))

    def _pods(self, machine: Machine) -> list[Pod]:
        return [pod for pod in self._view.pods_on(machine.name) if not pod.is_daemon]

    def _is_protected(self, machine: Machine) -> bool:
        return _is_marked(machine) or any(
            is_protected_pod(p, self._now) for p in self._view.pods_on(machine.name)
        )

    def _pinned(self, machine: Machine) -> bool:
        """With a terminationGracePeriod, the operator has said that pods may not keep a drifted node."""
        return _is_marked(machine) if _has_grace_period(machine) else self._is_protected(machine)

    def _is_blocked(self, machine: Machine) -> bool:
        return not _has_grace_period(machine) and self._eligibility.to_pods(machine, DRIFTED) is not None

    def _worth(self, machine: Machine) -> tuple[bool, bool, bool, bool, float, str]:
        """The least is the first to go."""
        claim, pods = machine.claim, self._pods(machine)
        life_left = 1.0
        if claim and claim.expire_after and claim.created_at is not None:
            life_left = min(max((expires_at(claim) - self._now) / claim.expire_after, 0), 1)
        is_launched = machine.node is not None or (claim is not None and claim.launched_at is not None)
        cost = sum(map(weight, pods)) * life_left
        # A Node without a claim cannot be removed in a live cluster.
        return claim is None, is_launched, self._is_protected(machine), bool(pods), cost, machine.name


def _is_marked(machine: Machine) -> bool:
    parts: tuple[Node | NodeClaim | None, ...] = (machine.node, machine.claim)
    is_kept = machine.node is not None and machine.node.annotations.get(SCALE_DOWN_DISABLED) == "true"
    return is_kept or any(part and is_protected(part.annotations) for part in parts)


def _has_grace_period(machine: Machine) -> bool:
    return machine.claim is not None and machine.claim.termination_grace is not None
