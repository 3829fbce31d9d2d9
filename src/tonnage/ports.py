"""What the controllers need from a cluster and from a cloud. Every write is safe to repeat."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import Protocol, TypeVar

from msgspec import Struct

from tonnage.model.buffers import Buffer
from tonnage.model.frozen import EMPTY
from tonnage.model.gangs import Booking, BookingState, GroupPhase, PodGroup
from tonnage.model.groups import NodeGroup, StatusMap
from tonnage.model.labels import Labels
from tonnage.model.market import Market
from tonnage.model.nodes import Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Wait
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.status import ClassStatus, PoolStatus
from tonnage.model.volumes import VolumeClaim

Written = TypeVar("Written", Node, NodeClaim)
Subject = Pod | Node | NodeClaim | NodePool | NodeClass | StatusMap


class PortError(Exception):
    """A call failed, or its outcome is unknown. Trying again later may work."""


class ConflictError(PortError):
    """The object is no longer as the caller saw it, or no longer there."""


class UnansweredError(PortError):
    """The cluster gave no verdict on a write. It may have been made, and may still be."""


class EvictionRefusedError(PortError):
    """A disruption budget does not allow the eviction now."""


class NoCapacityError(PortError):
    """The cloud cannot make this VM. The market no longer offers what failed, if that is known."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason  # As a condition's reason, such as SubscriptionQuotaReached.


class MissingGroupError(PortError):
    """The scale set or the pool does not exist. Nothing was written."""


class Cluster(Protocol):
    @property
    def current(self) -> bool:
        """False before the first sync, and while a watch is broken: the view may then be stale."""

    async def watch(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        """Delivers every object, queues first and claims last; calls `synced`; then delivers each change."""

    async def bind(self, pod: Pod, placement: Placement) -> None:
        """Binds the pod to the node, and records that as an event. It tries once."""

    async def bind_volumes(self, claims: Sequence[VolumeClaim], placement: Placement) -> None:
        """Starts binding claims that wait for a consumer, to the placement's volumes or else to new ones."""

    async def mark_waiting(self, pod: Pod, wait: Wait) -> None:
        """Says why the pod is not scheduled, in its PodScheduled condition and in an event."""

    async def nominate(self, pod: Pod, node: str) -> None:
        """Tells the pod's own scheduler which node to try first."""

    async def steer(self, pod: Pod, value: str) -> None:
        """Makes a pending pod tolerate the steering taint of this value, for good."""

    async def evict(self, pod: Pod, *, grace_seconds: int | None = None, dry_run: bool = False) -> None:
        """Asks the pod to leave, within its disruption budget. A pod that is gone counts as evicted."""

    async def delete_pod(self, pod: Pod, grace_seconds: int) -> None:
        """Whatever its disruption budget. With no grace it is gone at once, without its kubelet's word."""

    async def fail(self, pod: Pod, reason: str, message: str) -> None:
        """Sets a pending pod to phase Failed. Raises ConflictError if it was bound meanwhile."""

    async def report_pod_group(self, group: PodGroup, phase: GroupPhase) -> None: ...

    async def report_booking(self, booking: Booking, state: BookingState, reason: str, message: str) -> None:
        """Sets the condition of that name. ACCEPTED also says, in `Provisioned=False`, why it waits."""

    async def report_buffer(self, buffer: Buffer, provisioning: Condition) -> None:
        """Writes its status: what it comes to, and whether that room is there."""

    async def publish_status(self, status: str) -> None:
        """Writes Cluster Autoscaler's status ConfigMap."""

    async def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Returns the stored claim, also if an earlier try had stored it."""

    async def read_claims(self) -> Sequence[NodeClaim]:
        """Straight from the API server, for decisions that must not rest on a cache."""

    async def read_pods_on(self, node: str) -> Sequence[Pod]:
        """Likewise."""

    async def update(self, old: Written, new: Written) -> Written:
        """Writes what differs, and returns the result. Raises ConflictError unless `old` is current."""

    async def delete(self, obj: Node | NodeClaim) -> None:
        """Starts the deletion, which a finalizer holds up. An object that is gone counts as deleted."""

    async def attached_volumes(self, node: Node) -> Sequence[str]:
        """The names of the persistent volumes that are still attached to the node."""

    async def update_class(self, old: NodeClass, new: NodeClass) -> None:
        """Writes the annotations and the finalizer that differ."""

    async def report_class(self, node_class: NodeClass, status: ClassStatus) -> None: ...

    async def report_pool(self, pool: NodePool, status: PoolStatus) -> None: ...

    def announce(self, about: Subject, reason: str, message: str, *, warning: bool = False) -> None:
        """Records an event in the background. Under load, or if it repeats, it may be dropped."""


class VmState(StrEnum):
    CREATING = "Creating"
    RUNNING = "Running"
    FAILED = "Failed"
    DELETING = "Deleting"


class Vm(Struct, frozen=True, kw_only=True):
    provider_id: str
    state: VmState
    image_id: str = ""
    annotations: Labels = EMPTY  # For the claim, where the cloud needs them to find the VM again.
    reason: str = ""  # Why it failed, as a condition's reason,
    error: str = ""  # and in words.


class Asset(Struct, frozen=True, kw_only=True):
    """A VM, or a network interface with no VM, as the cloud lists it. Never a member of a scale set."""

    id: str
    claim: str  # The name of the claim that it would belong to.
    provider_id: str = ""  # Empty for a network interface.
    cluster: str = ""  # From its tags, as is the next.
    pool: str = ""


class Seller(Protocol):
    """The part of a cloud that says what can be bought."""

    async def watch(self, changed: Callable[[], None]) -> None:
        """Keeps the market current until cancelled, and calls `changed` when it may have changed."""

    async def market(self, node_classes: Sequence[NodeClass]) -> Market:
        """What is on sale now. While nothing changes, it returns the same instance types."""

    async def inspect(self, node_class: NodeClass) -> ClassStatus:
        """Whether nodes of the class can be made, and from which images."""


class Cloud(Seller, Protocol):
    @property
    def cluster_name(self) -> str:
        """What this cluster's assets carry in their cluster tag."""

    async def launch(self, claim: NodeClaim, node_class: NodeClass) -> Vm:
        """Starts the VM that the claim's labels describe, or returns the one that it already has.

        It returns once the cloud has accepted the request; `find` tells how that ends.
        """

    async def find(self, claim: NodeClaim) -> Vm | None:
        """None only if the cloud says that there is no such VM; doubt is a PortError."""

    async def delete(self, claim: NodeClaim) -> bool:
        """Moves the deletion of the claim's VM and network interface on. True once nothing is left."""

    async def standing(self) -> Collection[str]:
        """From one cheap listing, the lower-case provider IDs of the VMs that are not going. It may lag."""

    async def outdated(self, joined: Sequence[tuple[NodeClaim, Node]]) -> Mapping[str, Condition]:
        """By claim, the Drifted condition of each node that the cloud's own settings have left behind."""

    async def assets(self) -> Sequence[Asset]:
        """A complete listing, or a PortError."""

    async def discard(self, asset: Asset) -> None:
        """Starts deleting an asset, unless a direct read shows that its tags or its use have changed."""


class GroupCloud(Protocol):
    """Scale sets and VMs pools. One group's trouble shows in that group alone."""

    @property
    def refresh_every(self) -> float:
        """The seconds for which a listing is meant to serve."""

    async def market(self) -> Market:
        """The subscription's quotas, for a cluster that has no other market."""

    async def groups(self) -> Sequence[NodeGroup]:
        """Lists afresh, and returns every registered group. What cannot be read is returned as stale."""

    async def group(self, name: str) -> NodeGroup:
        """Reads one group afresh. It comes back as missing if it is; doubt is a PortError."""

    async def grow(self, group: NodeGroup, target: int) -> None:
        """Raises the size, and returns once the cloud has accepted that.

        Raises ConflictError, having written nothing, unless the size is still `group.target`. That makes
        it safe to repeat.
        """

    async def remove(self, group: NodeGroup, provider_ids: Sequence[str], *, floor: int) -> None:
        """Starts deleting these instances. Raises ConflictError if that would leave fewer than `floor`."""
