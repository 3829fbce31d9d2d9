"""Looks for moves when the cluster has changed, and begins them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tonnage.control.background import Thinker
from tonnage.control.buyer import Buyer
from tonnage.control.hub import Hub
from tonnage.control.moves.doors import Doors
from tonnage.control.moves.passage import Passage
from tonnage.control.signals import Alarm
from tonnage.control.supervisor import surviving
from tonnage.decide.consolidate.recheck import no_longer_pays
from tonnage.decide.consolidate.search import Round, search
from tonnage.decide.consolidate.survey import Memory
from tonnage.model.market import Market
from tonnage.model.objects import Event
from tonnage.model.plan import Move, Stay
from tonnage.model.pods import Pod
from tonnage.ports import PortError

log = logging.getLogger(__name__)

_MOST_SLOWDOWN = 8  # Searches that find nothing come up to this many times less often.
_MOST_WAITS = 12


class Mover:
    def __init__(
        self, hub: Hub, doors: Doors, buyer: Buyer, market: Callable[[], Awaitable[Market]], think: Thinker
    ) -> None:
        self._hub, self._doors, self._buyer, self._market, self._think = hub, doors, buyer, market, think
        self._alarm = Alarm()
        self._memory, self._valuing = Memory(), Memory()
        self.stays: dict[str, Stay] = {}
        hub.listeners.append(self._on_event)
        hub.nudge_listeners.append(self.wake)

    def wake(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        hub, slowdown = self._hub, 1
        await hub.synced.wait()
        async with asyncio.TaskGroup() as owner:
            while True:
                await asyncio.sleep(hub.config.consolidate_every * slowdown)
                await self._await_calm()
                await self._alarm.wait(0)  # The search is about to see all that rang so far.
                try:
                    market = await self._market()
                    with surviving(hub):
                        claims, found = set(hub.view.claims), await self._search(market)
                except PortError as error:
                    log.debug("moving nothing for now: %s", error)
                    continue
                for move in found.moves:
                    passage = Passage(hub, self._doors, move, self._value)
                    if self._buyer.can_afford(move.launches, market, claims) and passage.begin(
                        self._buyer.buy
                    ):
                        owner.create_task(passage.run(), name=f"move {move.nodes[0]}")
                    await asyncio.sleep(0)  # Each move's checks look at every node.
                self._tell(found)
                slowdown = 1 if found.moves else min(2 * slowdown, _MOST_SLOWDOWN)
                if not found.moves:
                    await self._alarm.wait(None if found.changes_at is None else found.changes_at - hub.now())

    async def _await_calm(self) -> None:
        """A search would take half of the interpreter from a burst of binds, and be stale when it ended."""
        hub = self._hub
        for _ in range(_MOST_WAITS):
            if len(hub.view.assumed) < hub.config.writes_in_flight:
                return
            await asyncio.sleep(hub.config.consolidate_every)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if not isinstance(obj, Pod) or obj.node_name:
            self.wake()

    async def _search(self, market: Market) -> Round:
        hub, settings, now = self._hub, self._hub.config.settings, self._hub.now()
        return await self._think(hub.view, lambda view: search(view, market, now, settings, self._memory))

    async def _value(self, move: Move, bought: list[str]) -> str:
        hub, market = self._hub, await self._market()
        return no_longer_pays(hub.view, market, move, bought, hub.now(), hub.config.settings, self._valuing)

    def _tell(self, found: Round) -> None:
        """Only of what an operator can mend, and of each thing once."""
        before, self.stays = self.stays, found.stays
        for name, stay in found.stays.items():
            matters = name in found.drifted or stay.reason in (
                "Protected",
                "DisruptionBudget",
                "NoController",
            )
            if matters and before.get(name) != stay and (node := self._hub.view.nodes.get(name)):
                self._hub.cluster.announce(node, "DisruptionBlocked", f"It stays: {stay.message}")
