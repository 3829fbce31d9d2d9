"""Which of a static pool's nodes are to go, or to be replaced."""

from tonnage.decide.budgets import allowed
from tonnage.decide.capacity.static import has_grace_period, is_marked, is_replaceable, roster
from tonnage.decide.consolidate.appraisal import weight
from tonnage.decide.consolidate.eligibility import Eligibility
from tonnage.decide.drift import drift_of
from tonnage.decide.repair import expires_at
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DRIFTED
from tonnage.model.market import Market
from tonnage.model.plan import Removal
from tonnage.model.pods import Pod
from tonnage.model.pools import NodePool
from tonnage.model.protection import is_protected_pod
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

SURPLUS = "Surplus"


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
        live, heirs, surplus = roster(view, market, pool, now)
        drifted = {machine.name: machine for machine in live if is_replaceable(view, market, machine, now)}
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
        return is_marked(machine) or any(
            is_protected_pod(p, self._now) for p in self._view.pods_on(machine.name)
        )

    def _is_blocked(self, machine: Machine) -> bool:
        return not has_grace_period(machine) and self._eligibility.to_pods(machine, DRIFTED) is not None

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
