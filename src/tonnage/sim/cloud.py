"""A cloud in memory: VMs that cost money from launch to deletion, and kubelets that join the cluster."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, structs

from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import InstanceType, Market, Offering
from tonnage.model.nodes import Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pools import NodeClass
from tonnage.model.status import ClassStatus
from tonnage.model.taints import UNREGISTERED, is_transient
from tonnage.model.volumes import CsiNode
from tonnage.ports import Asset, NoCapacityError, Vm, VmState
from tonnage.sim.checkers import Referee
from tonnage.sim.cluster import MemoryCluster


class Rental(Struct):
    """One VM, for as long as it is paid for."""

    provider_id: str
    pool: str
    size: InstanceType | None  # None for a node of the input whose size the catalogue lacks.
    offering: Offering | None
    since: float

    @property
    def usd_per_hour(self) -> float:
        return self.offering.usd_per_hour if self.offering else 0


class MemoryCloud:
    cluster_name = "simulated"

    def __init__(
        self,
        market: Market,
        cluster: MemoryCluster,
        referee: Referee,
        boot_seconds: float,
        now: Callable[[], float],
    ) -> None:
        self._market, self._cluster, self._referee = market, cluster, referee
        self._boot_seconds, self._now = boot_seconds, now
        self._boots: dict[str, asyncio.TimerHandle] = {}
        self._quotas = dict(market.quotas)
        self._spent_usd = 0.0
        self.vms: dict[str, Rental] = {}
        self.launched = self.most_vms = 0
        for claim in cluster.all(NodeClaim).values():
            if claim.provider_id:
                self.vms[claim.name] = Rental(claim.provider_id, claim.pool, *self._look_up(claim), now())
                if claim.initialized_at is None and claim.deleted_at is None:
                    self._boot(claim)
        cluster.observers.append(self._on_event)

    def usd(self, until: float) -> float:
        return self._spent_usd + sum(vm.usd_per_hour * (until - vm.since) / 3600 for vm in self.vms.values())

    async def watch(self, changed: Callable[[], None]) -> None:
        await asyncio.Future()

    async def inspect(self, node_class: NodeClass) -> ClassStatus:
        return ClassStatus(conditions=(Condition("Ready", True),))

    async def market(self, node_classes: Sequence[NodeClass]) -> Market:
        if not self._quotas:
            return self._market
        return structs.replace(self._market, quotas=FrozenMap(self._quotas), quotas_read_at=None)

    async def launch(self, claim: NodeClaim, node_class: NodeClass) -> Vm:
        if claim.name not in self.vms:
            size, offering = self._look_up(claim)
            if size is None or offering is None:
                raise NoCapacityError(
                    "SKUNotAvailable", f"{claim.labels.get(keys.INSTANCE_TYPE, 'its size')} is not on sale"
                )
            for name in size.quotas(offering.capacity_type):
                if (quota := self._quotas.get(name)) and quota.used + size.vcpus > quota.limit:
                    raise NoCapacityError("SubscriptionQuotaReached", f"quota {quota.name} is used up")
            rental = self.vms[claim.name] = Rental(
                f"sim://{claim.name}", claim.pool, size, offering, self._now()
            )
            self._draw_quota(rental, 1)
            self.launched += 1
            self.most_vms = max(self.most_vms, len(self.vms))
            elapsed = asyncio.get_running_loop().time()
            self._referee.vm_created(
                claim.name, size.name, offering.zone, offering.capacity_type, claim.pool, elapsed
            )
            self._boot(claim)
        return Vm(provider_id=self.vms[claim.name].provider_id, state=VmState.RUNNING)

    async def find(self, claim: NodeClaim) -> Vm | None:
        rental = self.vms.get(claim.name)
        return Vm(provider_id=rental.provider_id, state=VmState.RUNNING) if rental else None

    async def delete(self, claim: NodeClaim) -> bool:
        if rental := self.vms.pop(claim.name, None):
            self._spent_usd += rental.usd_per_hour * (self._now() - rental.since) / 3600
            self._draw_quota(rental, -1)
            self._referee.vm_deleted(claim.name, asyncio.get_running_loop().time())
        if boot := self._boots.pop(claim.name, None):
            boot.cancel()
        return True

    async def assets(self) -> Sequence[Asset]:
        return [
            Asset(id=name, claim=name, provider_id=vm.provider_id, cluster=self.cluster_name, pool=vm.pool)
            for name, vm in self.vms.items()
        ]

    async def discard(self, asset: Asset) -> None:
        await self.delete(NodeClaim(name=asset.claim))

    def _look_up(self, claim: NodeClaim) -> tuple[InstanceType | None, Offering | None]:
        labels = claim.labels
        sizes = self._market.instance_types.get(claim.node_class, ())
        size = next((size for size in sizes if size.name == labels.get(keys.INSTANCE_TYPE)), None)
        wanted = labels.get(keys.ZONE), labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND)
        offerings = size.offerings if size else ()
        return size, next((each for each in offerings if (each.zone, each.capacity_type) == wanted), None)

    def _draw_quota(self, rental: Rental, sign: int) -> None:
        if rental.size and rental.offering:
            for name in rental.size.quotas(rental.offering.capacity_type):
                if quota := self._quotas.get(name):
                    self._quotas[name] = structs.replace(quota, used=quota.used + sign * rental.size.vcpus)

    def _boot(self, claim: NodeClaim) -> None:
        self._boots[claim.name] = asyncio.get_running_loop().call_later(self._boot_seconds, self._join, claim)

    def _join(self, claim: NodeClaim) -> None:
        del self._boots[claim.name]
        rental = self.vms[claim.name]
        for node in list(self._cluster.all(Node).values()):
            if node.provider_id == rental.provider_id:  # The input caught it half-way up.
                taints = tuple(
                    taint for taint in node.taints if taint == UNREGISTERED or not is_transient(taint)
                )
                allocatable = _merged(
                    claim.allocatable, {name: n for name, n in node.allocatable.items() if n}
                )
                self._cluster.put(structs.replace(node, ready=True, taints=taints, allocatable=allocatable))
                self._start_up(node.name)
                return
        size = rental.size
        # The claim adds what overlays promise, as a device plugin would.
        node = Node(
            name=claim.name,
            labels=FrozenMap({**claim.labels, keys.HOSTNAME: claim.name}),
            taints=(UNREGISTERED, *claim.taints, *claim.startup_taints),
            capacity=_merged(claim.capacity, size.capacity if size else {}),
            allocatable=_merged(claim.allocatable, size.allocatable if size else {}),
            provider_id=rental.provider_id,
            created_at=self._now(),
        )
        self._cluster.put(CsiNode(node.name, size.attach_limits if size else claim.attach_limits))
        self._cluster.put(node)

    def _on_event(self, event: Event) -> None:
        node = event.obj
        if isinstance(node, Node) and event.gone:
            self._cluster.remove(CsiNode, node.name)
        elif (
            isinstance(node, Node)
            and node.labels.get(keys.REGISTERED)
            and keys.INITIALIZED not in node.labels
        ):
            asyncio.get_running_loop().call_soon(self._start_up, node.name)

    def _start_up(self, name: str) -> None:
        """The node's agents lift their startup taints, and its daemons start."""
        node = self._cluster.all(Node).get(name)
        claims = self._cluster.all(NodeClaim).values()
        if node and (claim := next((c for c in claims if c.provider_id == node.provider_id), None)):
            taints = tuple(taint for taint in node.taints if taint not in claim.startup_taints)
            if taints != node.taints:
                node = self._cluster.put(structs.replace(node, taints=taints))
            self._cluster.start_daemons(node)


def _merged(promised: Mapping[str, int], real: Mapping[str, int]) -> FrozenMap[int]:
    return FrozenMap({**promised, **real})
