"""Removes a static pool's surplus, and replaces its drifted nodes."""

import logging

from msgspec import structs

from tonnage.control.buyer import Buyer
from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm
from tonnage.control.supervisor import rounds
from tonnage.control.supply import Supply
from tonnage.decide.capacity.static import static_pools
from tonnage.decide.static.plan import StaticPlan, static_plan
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pools import NodeClass, NodePool

log = logging.getLogger(__name__)

_HELD_UP_RETRY = 30  # Budgets, pods and the market may clear the way, and none of them is watched here.


class StaticKeeper:
    def __init__(self, hub: Hub, supply: Supply, buyer: Buyer) -> None:
        self._hub, self._supply, self._buyer = hub, supply, buyer
        self._alarm = Alarm()
        self._said: dict[str, str] = {}
        hub.listeners.append(self._on_event)

    async def run(self) -> None:
        await rounds(self._hub, "keeping static pools", self._alarm, self._step)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        pool = self._hub.view.pools.get(obj.pool) if isinstance(obj, Node | NodeClaim) else None
        if isinstance(obj, NodePool | NodeClass) or (pool and pool.replicas is not None):
            self._alarm.ring()

    async def _step(self) -> float | None:
        hub = self._hub
        if not static_pools(hub.view):
            return None
        plan = await self._plan()
        if not hub.may_act:
            return hub.now()
        for launch in plan.launches:
            self._buyer.buy(launch, (), "StaticPool")
        self._say(plan.held_up)
        for removal in plan.removals:
            if removal.node in hub.view.nodes:
                await hub.confirm_pods_on(removal.node)
            machine = hub.view.machine(removal.node)
            # One that is not stored yet cannot be deleted. Its arrival starts another round.
            if machine and machine.claim and machine.claim.uid and hub.may_act:
                await hub.delete(machine.claim, removal.reason, "of a static pool")
                message = f"Disrupting NodeClaim: {removal.reason}"
                hub.cluster.announce(machine.claim, "DisruptionTerminating", message)
                log.info("removing node %s of a static pool: %s", removal.node, removal.reason)
        return hub.now() + _HELD_UP_RETRY if plan.held_up else None

    async def _plan(self) -> StaticPlan:
        """An offering that has just lost a spot VM is bought only if a pool would otherwise stay short."""
        hub = self._hub
        market = await self._supply.market()
        plan = static_plan(hub.view, market, hub.now(), hub.config.settings)
        if plan.held_up and not plan.launches and market.last_resort:
            whole = structs.replace(market, instance_types=market.last_resort)
            return static_plan(hub.view, whole, hub.now(), hub.config.settings)
        return plan

    def _say(self, held_up: dict[str, str]) -> None:
        for name, why in held_up.items():
            if self._said.get(name) != why:
                log.warning("NodePool/%s: %s", name, why)
                self._hub.cluster.announce(self._hub.view.pools[name], "StaticPoolHeldUp", why, warning=True)
        self._said = held_up
