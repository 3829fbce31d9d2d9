"""Gathers pods that found no room into batches, plans each batch, and claims the nodes that it needs."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable

from msgspec import structs

from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm, Reconciler, backoff
from tonnage.model.market import Market
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Plan, Wait
from tonnage.ports import PortError
from tonnage.state.view import View

log = logging.getLogger(__name__)

# Plans for a view that may change while it works. The simulator answers at once; a live run uses a thread.
Planner = Callable[[View, Market, float], Awaitable[Plan]]

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # Kubernetes' own: they spell no words.
_CREATE_TRIES = 4


class Provisioner:
    def __init__(self, hub: Hub, planner: Planner, placed: Callable[[], None]) -> None:
        """`placed` is called when pods have been given room."""
        self._hub, self._planner, self._placed = hub, planner, placed
        self._random = random.Random(hub.config.seed)
        self._trigger, self._new_pod = Alarm(), Alarm()
        self._unsent: dict[str, NodeClaim] = {}
        self.waits: dict[str, Wait] = {}
        self.creator = Reconciler("claim", self._create, hub.config.writes_in_flight)
        self.reporter = Reconciler("report", self._report, max(1, hub.config.writes_in_flight // 8))

    def trigger(self, new_pods: bool = False) -> None:
        self._trigger.ring()
        if new_pods:
            self._new_pod.ring()

    async def run(self) -> None:
        hub, failures = self._hub, 0
        await hub.synced.wait()
        while True:
            await self._trigger.wait(backoff(failures) if failures else None)
            await self._gather()
            if not hub.view.unplaced:
                failures = 0
                continue
            try:
                market = await hub.cloud.market(list(hub.view.node_classes.values()))
            except PortError as error:
                log.warning("cannot plan without the cloud's sizes: %s", error)
                failures += 1
                continue
            failures = 0
            self._carry_out(await self._planner(hub.view, market, hub.now()))

    async def _gather(self) -> None:
        config, now = self._hub.config, self._hub.now
        closes = now() + config.batch_max
        while now() < closes and await self._new_pod.wait(min(config.batch_idle, closes - now())):
            pass
        await self._trigger.wait(0)  # The plan is about to see all that rang so far.

    def _carry_out(self, plan: Plan) -> None:
        """The view may have moved on since the plan; the scheduler checks each pod again before it binds."""
        hub, view = self._hub, self._hub.view
        names: dict[str, str] = {}
        for launch in plan.launches:
            if any(key in view.unplaced or key in view.holds for key in launch.pods):
                name = names[launch.name] = self._new_name(launch.pool)
                claim = structs.replace(launch.claim, name=name, finalized=True, created_at=hub.now())
                self._unsent[name] = claim
                view.apply(Event(claim))  # At once, so that the next plan does not buy it again.
                self.creator.enqueue(name)
        for placement in (*plan.binds, *plan.holds):
            view.hold(structs.replace(placement, node=names.get(placement.node, placement.node)))
        self._placed()
        if plan.launches and view.unplaced.keys() - {wait.pod for wait in plan.waiting}:
            self.trigger()
        before, self.waits = self.waits, {wait.pod: wait for wait in plan.waiting}
        for key, wait in self.waits.items():
            if before.get(key) != wait:
                self.reporter.enqueue(key)

    def _new_name(self, pool: str) -> str:
        while True:
            name = f"{pool}-{''.join(self._random.choices(_NAME_LETTERS, k=5))}"
            if self._hub.view.machine(name) is None:
                return name

    async def _create(self, name: str) -> None:
        hub, claim = self._hub, self._unsent.pop(name)
        for failures in range(1, _CREATE_TRIES + 1):
            try:
                stored = await hub.cluster.create_claim(claim)
            except PortError as error:
                log.warning("cannot create claim %s: %s", name, error)
                await asyncio.sleep(backoff(failures))
            else:
                if hub.view.claims.get(name) is claim:
                    hub.deliver(Event(stored))
                return
        if hub.view.claims.get(name) is claim:  # Had it been stored after all, the watch would have shown it.
            hub.deliver(Event(claim, gone=True))

    async def _report(self, key: str) -> None:
        pod, wait = self._hub.view.pods.get(key), self.waits.get(key)
        if pod and wait and pod.pending and key not in self._hub.view.assumed:
            await self._hub.cluster.mark_waiting(pod, wait)
