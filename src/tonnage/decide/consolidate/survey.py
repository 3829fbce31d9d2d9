"""One look at every node: which could go, and why the others stay."""

import math
from collections.abc import Iterator
from functools import cached_property

from tonnage.decide.budgets import schedule_changes
from tonnage.decide.consolidate.appraisal import Appraiser, Price, eviction_usd
from tonnage.decide.consolidate.eligibility import Eligibility, quiet_since, tenants
from tonnage.decide.consolidate.moves import Candidate
from tonnage.decide.consolidate.rationing import Rations
from tonnage.decide.consolidate.scene import Scene
from tonnage.decide.drift import Drift, drift_of
from tonnage.decide.settings import Settings
from tonnage.decide.supply.shop import OfferCache
from tonnage.model.disruption import DRIFTED, UNDERUTILIZED
from tonnage.model.market import Market
from tonnage.model.plan import Stay
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

_UNKNOWN = Price(0, 0)


class Memory:
    """What one search leaves to the next, so that the same question is not put to the packer twice."""

    def __init__(self) -> None:
        self.offers, self.trial_offers = OfferCache(), OfferCache()
        self.appraiser: Appraiser | None = None
        # By node: the waste that a search could not remove, and when it tried.
        self.accepted: dict[str, tuple[float, float]] = {}
        self.drift_tried: dict[str, tuple[float, Stay]] = {}


class Survey:
    def __init__(self, view: View, market: Market, now: float, settings: Settings, memory: Memory) -> None:
        self.view, self.market, self.now, self.settings, self.memory = view, market, now, settings, memory
        self.eligibility = Eligibility(view, now, settings)
        self.stays: dict[str, Stay] = {}
        self._wake_ups: list[float] = []
        for remembered in (memory.accepted, memory.drift_tried):
            for name in remembered.keys() - view.nodes.keys():
                del remembered[name]

    @property
    def changes_at(self) -> float | None:
        at = min([self.eligibility.changes_at, *self._wake_ups])
        return None if at == math.inf else at

    def wake(self, at: float | None) -> None:
        self._wake_ups += [] if at is None else [at]

    @cached_property
    def machines(self) -> list[Machine]:
        return [machine for machine in self.view.machines() if machine.node]

    @cached_property
    def drifted(self) -> dict[str, Drift]:
        return {machine.name: drift for machine in self.machines if (drift := self.drift_of(machine))}

    def drift_of(self, machine: Machine) -> Drift | None:
        view = self.view
        return None if _is_static(view, machine) else drift_of(view, self.market, machine, self.now)

    @cached_property
    def appraiser(self) -> Appraiser:
        memory = self.memory
        offers = memory.offers.offers(self.view, self.market, (), self.settings)
        if memory.appraiser is None or memory.appraiser.offers is not offers:
            memory.appraiser = Appraiser(offers, self.market)
            memory.accepted.clear()  # In place, as a search that is under way writes to them.
            memory.drift_tried.clear()
        return memory.appraiser

    @cached_property
    def scene(self) -> Scene:
        """Pods move only to nodes that are there to stay."""
        return self.scene_for(UNDERUTILIZED)

    def scene_for(self, reason: str) -> Scene:
        view = self.view
        reserved = {name for reservation in view.reservations for name in reservation.nodes}
        closed = {*view.moving, *view.scaling_down, *self.drifted, *reserved} & view.fleet.row_of.keys()
        if reason == UNDERUTILIZED:
            closed.update(machine.name for machine in view.machines() if self._is_unsettled(machine))
        return Scene(view, self.market, self.settings, self.memory.trial_offers, closed)

    def rations(self, reason: str) -> Rations:
        return Rations(self.view, self.now, self.settings, self.eligibility, reason)

    def candidates(self, rations: Rations) -> Iterator[Candidate]:
        view, reason = self.view, rations.reason
        for machine in self.machines:
            if machine.name in view.moving or (machine.name in self.drifted) != (reason == DRIFTED):
                continue
            stay = self.eligibility.objection(machine, reason) or self._over_budget(machine, rations)
            pods = tenants(view, machine.name)
            if stay:
                self.stays[machine.name] = stay
            elif reason == DRIFTED:
                yield self.candidate(machine, pods)
            elif self.appraiser.price(view, machine) is None:
                self.stays[machine.name] = Stay("UnknownPrice", "the catalogue has no price for its size")
            elif pods or machine.name in view.headroom:  # An empty node goes without a move.
                yield self.candidate(machine, pods)

    def candidate(self, machine: Machine, pods: list[Pod]) -> Candidate:
        price, spare = (
            self.appraiser.price(self.view, machine) or _UNKNOWN,
            self.view.headroom.get(machine.name, ()),
        )
        return Candidate(
            machine,
            tuple(pods),
            price,
            sum(eviction_usd(pod, machine, price, self.now, self.settings.disruption) for pod in pods),
            self.appraiser.ideal(self.view, [*pods, *spare]),
            tuple(pod.key for pod in spare),
        )

    def _over_budget(self, machine: Machine, rations: Rations) -> Stay | None:
        if not rations.deletions:
            self.wake(rations.deletions_rise_at)
            return Stay(
                "DeletionCap", f"{self.settings.caps.deletions_per_hour} nodes have gone within the hour"
            )
        if rations.allowed(machine):
            return None
        if machine.group:
            return Stay("NodeGroupMinSizeReached", f"node group {machine.group} has no node to spare")
        self._wake_ups += schedule_changes(self.view.pools[machine.pool], rations.reason, self.now)
        return Stay(
            "Budget", f"the budgets of NodePool {machine.pool} let no more nodes go for {rations.reason}"
        )

    def _is_unsettled(self, machine: Machine) -> bool:
        """An empty node is about to go, so its room is not free of charge."""
        view, pool = self.view, self.view.pools.get(machine.pool)
        if machine.stage is not Stage.READY:
            return True
        if pool and pool.consolidate_after and self.now < quiet_since(view, machine) + pool.consolidate_after:
            self.wake(quiet_since(view, machine) + pool.consolidate_after)
            return True
        can_go = machine.group or (pool and pool.consolidate_after is not None and pool.replicas is None)
        return bool(can_go) and not tenants(view, machine.name) and machine.name not in view.headroom


def _is_static(view: View, machine: Machine) -> bool:
    return machine.pool in view.pools and view.pools[machine.pool].replicas is not None
