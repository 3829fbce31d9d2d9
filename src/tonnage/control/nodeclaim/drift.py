"""Keeps each claim's Drifted condition current, and gives hashes to claims that have none."""

import logging
import math

from tonnage.control.nodeclaim.conditions import without
from tonnage.control.provisioning.market import Supply
from tonnage.control.runtime.background import Pace
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm, rounds
from tonnage.decide.disruption import drifted
from tonnage.decide.disruption.drifted import Drift, manifest_drift, noted_drift, pool_of
from tonnage.decide.disruption.outdated import first_stamps, is_listed, status_drift
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from tonnage.model.market import Market
from tonnage.model.nodes import DRIFTED, Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.stamps import ADOPTED
from tonnage.model.status import ClassStatus
from tonnage.ports.cloud import Cloud
from tonnage.ports.errors import PortError
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine

log = logging.getLogger(__name__)

_ROUNDS_A_SURVEY = 2.5  # Five minutes.
_CLAIM_WORK = 10
_UNLISTED_FOR = 3600  # One listing that lacks a size replaces nothing.


class DriftMarker:
    def __init__(self, hub: Hub, cloud: Cloud, supply: Supply) -> None:
        self._hub, self._cloud, self._supply = hub, cloud, supply
        self._alarm = Alarm()
        self._dirty: dict[str, None] = {}  # Nodes and claims.
        self._survey_at = -math.inf
        self._flagged: dict[str, Condition] | None = None  # By claim, the cloud's own verdicts.
        self._unlisted_since: dict[str, float | None] = {}  # By claim. None: it is listed.
        hub.listeners.append(self._on_event)

    async def run(self) -> None:
        await rounds(self._hub, "looking for drift", self._alarm, self._step)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if isinstance(obj, NodeClaim) and event.gone:
            self._unlisted_since.pop(obj.name, None)
        elif isinstance(obj, Node | NodeClaim | NodePool | NodeClass):
            names = [obj.name] if isinstance(obj, Node | NodeClaim) else self._hub.view.claims
            self._dirty.update(dict.fromkeys(names))
            self._alarm.ring()

    async def _step(self) -> float | None:
        hub = self._hub
        if not hub.view.claims:
            self._dirty = {}
            return None
        if hub.now() >= self._survey_at:
            await self._survey()
        try:
            market = await self._supply.market()
        except PortError:  # Drift from a changed pool shows without the market.
            market = Market()
        statuses = {each.name: status for each, status in await self._supply.inspect()}
        dirty, self._dirty, failure, pace = self._dirty, {}, None, Pace()
        for name in dirty:
            await pace.after(_CLAIM_WORK)
            try:
                await self._mark(name, market, statuses)
            except PortError as error:  # One failure must not block the other claims.
                self._dirty[name], failure = None, error
        if failure:
            raise failure
        return self._survey_at

    async def _survey(self) -> None:
        hub = self._hub
        self._survey_at = hub.now() + hub.config.rounds_every * _ROUNDS_A_SURVEY
        self._dirty |= dict.fromkeys(hub.view.claims)
        joined = [(m.claim, m.node) for m in hub.view.machines() if m.claim and m.node and m.claim.node_class]
        try:
            self._flagged = dict(await self._cloud.outdated(joined))
        except PortError as error:
            self._flagged = None
            log.warning("asking which nodes are outdated: %s", error)

    async def _mark(self, name: str, market: Market, statuses: dict[str, ClassStatus]) -> None:
        hub, view = self._hub, self._hub.view
        machine = view.machine(name)
        if not hub.cluster.current:
            raise PortError("the view of the cluster may be stale")
        if not (machine and machine.claim and pool_of(view, machine)) or machine.stage is Stage.LEAVING:
            return
        claim = machine.claim
        if stamps := first_stamps(view, market, machine):
            claim = await hub.update(claim, annotations=FrozenMap({**claim.annotations, **stamps}))
            machine = Machine(machine.node, claim)
        found = manifest_drift(view, market, machine) or self._cloud_drift(
            claim, machine.node, market, statuses.get(claim.node_class)
        )
        noted = noted_drift(claim)
        if (found and found.reason) != (noted and noted.reason):
            fresh = (Condition(DRIFTED, True, found.reason, found.message),) if found else ()
            await hub.update(claim, conditions=(*without(claim, DRIFTED), *fresh))
            log.info("node %s: %s", machine.name, found.message if found else "it is no longer drifted")

    def _cloud_drift(
        self, claim: NodeClaim, node: Node | None, market: Market, status: ClassStatus | None
    ) -> Drift | None:
        """Returns drift from the cloud's settings. What cannot be checked now stays as it was noted."""
        unchecked: list[str] = [drifted.IMAGE] if ADOPTED in claim.annotations else []
        if self._is_long_unlisted(claim, listed := is_listed(claim, market)):
            what = " ".join(claim.labels.get(key, "") for key in (CAPACITY_TYPE, INSTANCE_TYPE))
            return Drift(drifted.UNLISTED, f"{what} is no longer sold in {claim.labels.get(ZONE)}")
        unchecked += [] if listed else [drifted.UNLISTED]
        if status is None or status.fault:
            unchecked += [drifted.VERSION, drifted.IMAGE]
        elif found := status_drift(claim, node, status):
            return found
        if self._flagged is None:
            unchecked += [drifted.IDENTITY, drifted.CLUSTER_CONFIG]
        elif flagged := self._flagged.get(claim.name):
            return Drift(flagged.reason, flagged.message)
        noted = noted_drift(claim)
        return noted if noted and noted.reason in unchecked else None

    def _is_long_unlisted(self, claim: NodeClaim, listed: bool | None) -> bool:
        """Whether the offering is long off sale. An adopted claim's counts only if it was once listed."""
        now, known = self._hub.now(), self._unlisted_since
        if listed:
            known[claim.name] = None
        if listed is not False or (ADOPTED in claim.annotations and claim.name not in known):
            return False
        if (since := known.get(claim.name)) is None:
            since = known[claim.name] = now
        return now >= since + _UNLISTED_FOR
