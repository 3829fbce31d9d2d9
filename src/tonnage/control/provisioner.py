"""Gathers pods that found no room into batches, plans each batch, and claims the nodes that it needs."""

import asyncio
import logging
import random
from collections.abc import Callable
from itertools import groupby

from msgspec import structs

from tonnage.control.evictor import Evictor
from tonnage.control.failures import Planner
from tonnage.control.hub import Hub
from tonnage.control.journal import Kind, Purchase
from tonnage.control.postponed import Postponed
from tonnage.control.reports import GangReports
from tonnage.control.signals import Alarm, backoff
from tonnage.control.supervisor import Reconciler, always, report, retried, rounds
from tonnage.control.supply import Supply
from tonnage.control.timekeeper import Timekeeper
from tonnage.control.wait_reports import WaitReports
from tonnage.decide.admit.recheck import still_admitted
from tonnage.model.market import Market
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Launch, Placement, Plan, Reason, Wait
from tonnage.model.wording import count
from tonnage.ports import PortError

log = logging.getLogger(__name__)

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # Kubernetes' own: they spell no words.
_MOST_POOL_LETTERS = 52  # A VM is named aks-CLAIM, and a hostname has 63 letters at most.
_CREATE_TRIES = 4
_REST_FACTOR = 3  # Planning the same backlog again and again takes at most a quarter of the time.


class Provisioner:
    def __init__(
        self, hub: Hub, supply: Supply | None, planner: Planner, held: Callable[[Placement], None]
    ) -> None:
        """With no supply it only places and explains. `held` is told of each pod that is given room."""
        self._hub, self._supply, self._planner, self._held = hub, supply, planner, held
        self._random = random.Random(hub.config.seed)
        self._trigger, self._new_pod = Alarm(), Alarm()
        self._unsent: dict[str, NodeClaim] = {}
        self._warned: set[str] = set()
        # Told of each claim on a node group, which is in the view by then and is never stored.
        self.group_buyers: list[Callable[[NodeClaim], None]] = []
        self.creator = Reconciler(hub, "claim", self._create, hub.config.writes_in_flight)
        self._wait_reports = WaitReports(hub)
        self._rests_until = 0.0
        self._changes_at: float | None = None
        evictor, self._reports = Evictor(hub), GangReports(hub)
        self._postponed, timekeeper = Postponed(hub, evictor), Timekeeper(hub, evictor)
        self.parts = {
            "provision": self.run,
            "report": self._wait_reports.reconciler.run,
            "evict": evictor.reconciler.run,
            "postpone": self._postponed.run,
            "keep time": timekeeper.run,
            "fail": timekeeper.failer.run,
            "report pod groups": self._reports.pod_groups.run,
            "report bookings": self._reports.bookings.run,
        }

    @property
    def waits(self) -> dict[str, Wait]:
        return self._hub.journal.waits

    def trigger(self, new_pods: bool = False) -> None:
        self._trigger.ring()
        if new_pods:
            self._new_pod.ring()

    async def run(self) -> None:
        await rounds(self._hub, "provisioning", self._trigger, self._provision, rest=0, ready=always)

    async def _provision(self) -> float | None:
        hub, view = self._hub, self._hub.view
        await self._gather()
        self._changes_at = None
        if not (
            any(map(hub.config.settings.plans_for, view.unplaced.values())) or view.ledger.has_short_gang()
        ):
            view.reservations, view.stranded = [], set()
            self._wait_reports.planned({})
            hub.journal.stand_in_waits = ()
            return None
        try:
            market, outage = await self._market(), None
        except PortError as error:
            market, outage = Market(), error
        self._postponed.review()
        held, claims, began = set(view.holds), set(view.claims), hub.now()
        plan = await self._planner(view, market, began)
        seconds = hub.now() - began
        self._rests_until = hub.now() + min(_REST_FACTOR * seconds, hub.config.batch_max)
        for listener in hub.journal.plan_listeners:
            listener(seconds)
        if hub.can_still_buy(plan.launches, market, claims):
            self._carry_out(plan, held, complete=not outage)
        else:
            self.trigger()
        if outage:
            raise PortError(f"buying nothing for now: {outage}")
        changes = (self._changes_at, self._supply.next_change if self._supply and view.unplaced else None)
        return min(filter(None, changes), default=None)

    async def _market(self) -> Market:
        if not self._hub.cluster.current:
            raise PortError("the view of the cluster may be stale")
        return await self._supply.market() if self._supply else Market()

    async def _gather(self) -> None:
        config, now = self._hub.config, self._hub.now
        if now() < self._rests_until and await self._new_pod.wait(self._rests_until - now()):
            self._new_pod.ring()
        closes = now() + config.batch_max
        while now() < closes and await self._new_pod.wait(min(config.batch_idle, closes - now())):
            pass
        if now() >= closes:
            await self._await_backlog(closes + config.batch_backlog)
        await self._trigger.wait(0)  # The plan is about to see all that rang so far.

    async def _await_backlog(self, closes: float) -> None:
        """kube-scheduler refuses pods one by one, and a burst that is planned in parts packs worse."""
        hub = self._hub
        pending, plans_for = hub.view.unplaced, hub.config.settings.plans_for
        while (left := closes - hub.now()) > 0:
            backlog = [key for key, pod in pending.items() if not (plans_for(pod) or pod.spec.gates)]
            if not backlog:
                return
            await asyncio.sleep(min(hub.config.batch_idle, left))
            if not any(key in pending and plans_for(pending[key]) for key in backlog):
                return

    def _carry_out(self, plan: Plan, held: set[str], *, complete: bool) -> None:
        """The view may have moved on since the plan; the scheduler checks each pod again before it binds.

        A plan that was made without the market is not `complete`: what it lacks room for might be bought.
        """
        hub, view = self._hub, self._hub.view
        for key in [key for key in plan.released if key in view.holds]:
            hub.release(key)
        self._postponed.review()
        admitted = still_admitted(view, plan, blind=hub.config.settings.blind) - hub.resting.keys()
        admitted -= held.difference(plan.released)  # Only kept, and taken back since.
        admitted -= set() if complete else {hold.pod for hold in plan.holds if hold.after}
        waits = {wait.pod: wait for wait in plan.waiting}
        names: dict[str, str] = {}
        for launch in plan.launches:
            if wanted := tuple(key for key in launch.claim.planned_pods if key in admitted):
                name = names[launch.name] = self.buy(launch, wanted, "PendingPods")
                message = f"it holds room on {name}, a new {launch.instance_type} in {launch.zone}"
                waits.update(
                    (key, Wait(key, Reason.NODE_STARTING, message, node=name)) for key in launch.pods
                )
        if names:
            price = sum(launch.usd_per_hour for launch in plan.launches if launch.name in names)
            is_whole = len(names) == len(plan.launches)  # The bound is for all of the plan's pods.
            hub.journal.purchase = Purchase(hub.now(), len(names), price, plan.listed if is_whole else None)
        for placement in (*plan.binds, *plan.holds):
            if placement.pod in admitted:
                hub.hold(structs.replace(placement, node=names.get(placement.node, placement.node)))
            if hold := view.holds.get(placement.pod):
                self._held(hold)
        if complete:
            self._enforce(plan, admitted)
            self._explain(plan, waits)

    def _enforce(self, plan: Plan, admitted: set[str]) -> None:
        hub, view = self._hub, self._hub.view
        victims = {hold.pod: hold.after for hold in plan.holds if hold.after}
        for beneficiary, evictions in groupby(plan.evictions, key=lambda each: each.beneficiary):
            if beneficiary in admitted:
                self._postponed.evict_when_due(beneficiary, list(evictions), victims[beneficiary])
        for key in [key for key in plan.yielded if key in view.holds]:
            hub.release(key)
        lifted = {each.holder for each in view.reservations} - {each.holder for each in plan.reservations}
        view.reservations, view.stranded = list(plan.reservations), set(plan.stranded)
        self._changes_at = plan.changes_at
        if lifted:
            hub.nudge()

    def _explain(self, plan: Plan, waits: dict[str, Wait]) -> None:
        self._wait_reports.planned(waits)
        self._hub.journal.stand_in_waits = plan.stand_in_waits
        self._reports.planned(plan.stand_in_waits)
        for warning in set(plan.warnings) - self._warned:
            log.warning("%s", warning)
        self._warned = set(plan.warnings)

    def buy(self, launch: Launch, pods: tuple[str, ...], reason: str = "Replacement") -> str:
        """Returns the claim's name. It is in the view at once, with room held for those `pods` that wait."""
        name = self._new_name(launch.claim.group or launch.pool)
        claim = structs.replace(
            launch.claim, name=name, planned_pods=pods, finalized=True, created_at=self._hub.now()
        )
        self._hub.add_claim(claim)
        if claim.group:
            for buyer in self.group_buyers:
                buyer(claim)
        else:
            self._unsent[name] = claim
            self.creator.enqueue(name)
        what, price = f"{launch.capacity_type} {launch.instance_type} in {launch.zone}", launch.usd_per_hour
        log.info("buying %s: %s at $%.4f/h, for %s", name, what, price, count(len(pods), "pod"))
        message = f"{what}, for {count(len(pods), 'pod')}" if pods else what
        self._hub.journal.record(Kind.BOUGHT, name, reason, message, price, pool=claim.group or claim.pool)
        return name

    def _new_name(self, pool: str) -> str:
        while True:
            name = f"{pool[:_MOST_POOL_LETTERS]}-{''.join(self._random.choices(_NAME_LETTERS, k=5))}"
            if self._hub.view.machine(name) is None:
                return name

    async def _create(self, name: str) -> None:
        hub, claim = self._hub, self._unsent.pop(name)

        async def send() -> NodeClaim | None:
            # Once the watch has shown it, it may have gone again, and must not come back.
            return await hub.cluster.create_claim(claim) if hub.view.claims.get(name) is claim else None

        try:
            stored = await retried(send, _CREATE_TRIES)
        except (PortError, hub.config.survives) as error:
            report(hub, f"creating claim {name}", error)
            stored = None
            await asyncio.sleep(
                backoff(_CREATE_TRIES)
            )  # Had it been stored after all, the watch would show it.
        if hub.view.claims.get(name) is claim:
            hub.deliver(Event(stored or claim, gone=stored is None))
