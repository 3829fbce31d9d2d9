"""Keeps `view.headroom` true, and buys room again once real pods have taken it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from tonnage.control.background import Thinker
from tonnage.control.hub import Hub
from tonnage.control.provisioner import Provisioner
from tonnage.control.signals import Alarm, backoff
from tonnage.control.supervisor import DecisionError, Reconciler, surviving
from tonnage.decide.headroom.refill import Refill, Seats, by_node, refill, room_at_hand
from tonnage.decide.headroom.seating import idle_nodes
from tonnage.decide.supply.shop import OfferCache
from tonnage.model.buffers import Headroom, buffer_of
from tonnage.model.market import Market
from tonnage.model.nodes import Condition
from tonnage.ports import PortError
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR

log = logging.getLogger(__name__)

_LOOK_AGAIN = 5 * 60.0  # While room lacks: quota and capacity come back with no event.


class HeadroomKeeper:
    def __init__(
        self, hub: Hub, provisioner: Provisioner, market: Callable[[], Awaitable[Market]], think: Thinker
    ) -> None:
        self._hub, self._provisioner, self._market, self._think = hub, provisioner, market, think
        self._alarm, self._offers = Alarm(), OfferCache()
        self._on_trial: dict[str, set[str]] = {}  # Claims in flight, and the buffers that they are for.
        self._paused: dict[str, float] = {}  # Until when nothing is bought for a buffer.
        self._spent, self._counted_at = 0.0, hub.now()
        self.headroom: dict[str, Headroom] = {}
        self._reporter = Reconciler(hub, "report buffer", self._report, 2)
        self.parts = {"keep headroom": self._run, "report buffers": self._reporter.run}
        hub.listeners.append(lambda event: self._notice())
        hub.brake.listeners.append(self._notice)
        hub.hold_listeners.append(lambda placement: self._notice())
        hub.release_listeners.append(lambda pod, placement: self._notice())

    def usd(self, until: float) -> float:
        """What headroom has cost since the start."""
        rate = sum(each.usd_per_hour for each in self.headroom.values())
        return self._spent + rate * max(until - self._counted_at, 0) / HOUR

    def _notice(self) -> None:
        if self._hub.view.buffers or self.headroom or self._hub.view.headroom:
            self._alarm.ring()

    async def _run(self) -> None:
        hub, failures = self._hub, 0
        await hub.synced.wait()
        self._show(room_at_hand(hub.view))  # With no await between, so nothing is taken for empty first.
        while True:
            lacks = any(len(each.seats) < each.buffer.replicas for each in self.headroom.values())
            await self._alarm.wait(backoff(failures) if failures else _LOOK_AGAIN if lacks else None)
            await self._let_real_pods_go_first()
            try:
                with surviving(hub):
                    await self._refill(await self._market())
                failures = 0
            except PortError as error:
                log.warning("buying no headroom for now: %s", error)
                failures += 1
                if hub.cluster.current:
                    with contextlib.suppress(DecisionError), surviving(hub):
                        self._show(await self._think(hub.view, room_at_hand))

    async def _let_real_pods_go_first(self) -> None:
        """Waits until each pod that is pending now has been planned."""
        config, view = self._hub.config, self._hub.view
        await asyncio.sleep(config.batch_idle)
        unplanned = [key for key, pod in view.unplaced.items() if config.settings.plans_for(pod)]
        gives_up_at = self._hub.now() + 2 * (config.batch_max + config.batch_backlog)
        while self._hub.now() < gives_up_at:
            unplanned = [
                key for key in unplanned if key in view.unplaced and key not in self._provisioner.waits
            ]
            if not unplanned:
                return
            await asyncio.sleep(config.batch_idle)

    async def _refill(self, market: Market) -> None:
        hub, settings = self._hub, self._hub.config.settings
        self._end_trials()
        waits, paused, claims = (
            list(self._provisioner.waits.values()),
            set(self._paused),
            set(hub.view.claims),
        )
        asked = dict(hub.view.buffers)
        result: Refill = await self._think(
            hub.view, lambda view: refill(view, market, settings, waits, paused=paused, cache=self._offers)
        )
        if asked != hub.view.buffers or not hub.can_still_buy(result.launches, market, claims):
            self._alarm.ring()
            return
        seats = by_node(result.headroom)
        for launch in result.launches:
            name = self._provisioner.buy(launch, (), "Headroom")
            seats[name] = seats.pop(launch.name)
            self._on_trial[name] = set(map(buffer_of, seats[name]))
        self._show(seats)
        self._spent, self._counted_at = self.usd(hub.now()), hub.now()
        before, self.headroom = self.headroom, {each.buffer.key: each for each in result.headroom}
        for key, each in self.headroom.items():
            if (was := before.get(key)) is None or (was.buffer, _state(was)) != (each.buffer, _state(each)):
                self._reporter.enqueue(key)

    def _end_trials(self) -> None:
        """A node that joins and can hold none of the room that it was bought for would be bought for ever."""
        hub, view = self._hub, self._hub.view
        self._paused = {key: until for key, until in self._paused.items() if until > hub.now()}
        self._on_trial = {name: keys for name, keys in self._on_trial.items() if name in view.claims}
        joined = {name: each for name in self._on_trial if (each := view.machine(name)) and each.node}
        if not joined:
            return
        seats = room_at_hand(view)
        seated, unused = {pod.key for pods in seats.values() for pod in pods}, idle_nodes(view) - seats.keys()
        for name, machine in joined.items():
            if machine.stage is not Stage.LEAVING and machine.name in unused:
                buffers = filter(None, map(view.buffers.get, self._on_trial[name]))
                lacking = (each for each in buffers if any(pod.key not in seated for pod in each.pods()))
                self._paused.update((each.key, hub.now() + hub.config.futile_for) for each in lacking)
            if machine.stage <= Stage.READY:
                del self._on_trial[name]

    def _show(self, seats: Seats) -> None:
        view = self._hub.view
        freed, view.headroom = view.headroom.keys() - seats.keys(), seats
        if freed:
            view.vacated.update(dict.fromkeys(sorted(freed & view.nodes.keys())))
            self._hub.nudge()

    async def _report(self, key: str) -> None:
        if each := self.headroom.get(key):
            await self._hub.cluster.report_buffer(each.buffer, _state(each))


def _state(headroom: Headroom) -> Condition:
    buffer, coming = headroom.buffer, len(headroom.seats) - headroom.ready
    if buffer.fault:
        return Condition("Provisioning", False, "NotReadyForProvisioning", buffer.fault.message)
    if not buffer.replicas:
        return Condition("Provisioning", False, "BufferEmpty", "It comes to no pods")
    if headroom.ready == buffer.replicas:
        return Condition(
            "Provisioning", True, "FitsExistingCapacity", f"There is room for all {buffer.replicas}"
        )
    message = f"Of {buffer.replicas} pods, {headroom.ready} have room and {coming} will on starting nodes"
    message += f". For each of the others, {headroom.message}" if headroom.message else ""
    return Condition("Provisioning", False, "RequiresNewCapacity", message)
