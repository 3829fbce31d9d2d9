"""Finds room for the pods of nodes that are being deleted, and lets go of room that no successor came for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cache

from msgspec import structs

from tonnage.control.background import Thinker
from tonnage.control.buyer import Buyer
from tonnage.control.hub import Hub
from tonnage.control.moves.passage import bequeath
from tonnage.control.signals import Alarm
from tonnage.control.supervisor import surviving
from tonnage.decide.consolidate.replacing import forced_moves, orphans
from tonnage.decide.consolidate.survey import Memory, Survey
from tonnage.decide.disruptions import Disruptions
from tonnage.decide.repair import is_soon_forced
from tonnage.model.disruption import DELETED
from tonnage.model.market import Market
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Move
from tonnage.model.pods import DisruptionBudget, Phase, Pod
from tonnage.ports import PortError
from tonnage.state.fleet import Stage
from tonnage.state.heirs import heir_key
from tonnage.state.view import View

log = logging.getLogger(__name__)

_GATHER, _TRY_AGAIN = 0.5, 30.0
_SUCCESSOR_DUE = 60.0  # After its pod has gone. A Job waits ten seconds, and longer each time.


class Bequests:
    def __init__(
        self, hub: Hub, buyer: Buyer, market: Callable[[], Awaitable[Market]], think: Thinker
    ) -> None:
        self._hub, self._buyer, self._market, self._think = hub, buyer, market, think
        self._alarm, self._memory = Alarm(), Memory()
        self._going: dict[str, float] = {}  # Nodes, and when to plan for their pods next.
        self._vacant_since: dict[str, float] = {}
        hub.listeners.append(self._on_event)
        hub.nudge_listeners.append(self._notice)

    async def run(self) -> None:
        hub = self._hub
        await hub.synced.wait()
        while True:
            await asyncio.sleep(_GATHER)
            await self._provide()
            due = [*self._going.values(), *self._let_go()]
            await self._alarm.wait(min(due) - hub.now() if due else None)

    def _notice(self) -> None:
        if self._hub.view.heirs:
            self._alarm.ring()

    def _on_event(self, event: Event) -> None:
        obj, view = event.obj, self._hub.view
        if isinstance(obj, Pod) and heir_key(obj) in view.heirs:
            if obj.phase is Phase.SUCCEEDED and obj.deleted_at is None:
                self._hub.release(heir_key(obj))
            self._alarm.ring()
        elif isinstance(obj, Node | NodeClaim) and obj.deleted_at is not None:
            machine = view.machine(obj.name)
            if machine and machine.node and machine.claim and machine.claim.node_class:
                self._going.setdefault(machine.name, 0)
                self._alarm.ring()
        elif isinstance(obj, NodeClaim) and self._going and obj.launched_at is None:
            pool = view.pools.get(obj.pool)
            if pool and pool.replicas is not None:  # No pod makes it buy, so this may be the awaited room.
                self._going = dict.fromkeys(self._going, 0)
                self._alarm.ring()

    async def _provide(self) -> None:
        hub, view, now = self._hub, self._hub.view, self._hub.now()
        self._going = {name: at for name, at in self._going.items() if name in view.nodes}
        due = [name for name, at in self._going.items() if at <= now]
        self._going.update(dict.fromkeys(due, now + _TRY_AGAIN))
        machines = (machine for name in due if (machine := view.machine(name)))
        nodes = [machine.name for machine in machines if orphans(view, machine, now, Disruptions(view))]
        if not nodes:
            return

        def decide(seen: View) -> list[Move]:
            survey = Survey(seen, market, now, hub.config.settings, self._memory)
            return forced_moves(survey, nodes, DELETED)[0]

        try:
            market = await self._market()
            with surviving(hub):
                claims, moves = set(view.claims), await self._think(view, decide)
        except PortError as error:
            log.warning("finding no room for the pods of %s for now: %s", ", ".join(nodes), error)
            return
        if not self._buyer.can_afford([launch for move in moves for launch in move.launches], market, claims):
            self._going.update(dict.fromkeys(nodes, now))
            return
        for move in moves:
            # A pod that was evicted meanwhile may have its successor already, which is planned like any pod.
            wanted = {
                heir_key(pod)
                for name in move.nodes
                if (m := view.machine(name))
                for pod in orphans(view, m, hub.now(), Disruptions(view))
            }
            heirs = tuple(heir for heir in move.heirs if heir.pod in wanted)
            bequeath(hub, self._buyer.buy, structs.replace(move, heirs=heirs))

    def _let_go(self) -> list[float]:
        """Returns when the remaining heirs lapse."""
        hub, view, now = self._hub, self._hub.view, self._hub.now()
        before, self._vacant_since, disruptions = self._vacant_since, {}, Disruptions(view)
        is_starved = cache(self._waits_for_room)
        for key in list(view.heirs):
            pods = view.awaited(view.holds[key])
            if pods and pods[0].deleted_at is None:
                if not self._will_be_drained(pods[0], disruptions, is_starved):
                    hub.release(key)
                continue
            since = (
                max(before.get(key, now), pods[0].deleted_at or 0) if pods else min(before.get(key, now), now)
            )
            if now >= since + _SUCCESSOR_DUE:
                hub.release(key)
            else:
                self._vacant_since[key] = since
        return [since + _SUCCESSOR_DUE for since in self._vacant_since.values()]

    def _will_be_drained(
        self, pod: Pod, disruptions: Disruptions, is_starved: Callable[[DisruptionBudget], bool]
    ) -> bool:
        """Not if its budget waits for a pod that has found no room, and that may need its heir's."""
        view, machine = self._hub.view, self._hub.view.machine(pod.node_name)
        if pod.node_name in view.moving:
            return True
        if not (machine and machine.node and machine.stage is Stage.LEAVING):
            return False
        if is_soon_forced(pod, machine, self._hub.now()) or (budget := disruptions.blocker([pod])) is None:
            return True
        return not is_starved(budget)

    def _waits_for_room(self, budget: DisruptionBudget) -> bool:
        view = self._hub.view
        homeless = (each for key in self._hub.journal.waits if (each := view.unplaced.get(key)))
        return any(view.fleet.census.finds(budget.pods, each) for each in homeless)
