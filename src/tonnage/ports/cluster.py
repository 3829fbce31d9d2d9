"""What the controllers need from a cluster."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from tonnage.model.buffers import Buffer
from tonnage.model.coexistence import DutyList
from tonnage.model.gangs import GroupPhase, PodGroup, ProvisioningRequest, RequestState
from tonnage.model.groups import StatusMap
from tonnage.model.nodes import Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Wait
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.queues import QueueConfig
from tonnage.model.status import ClassStatus, PoolStatus
from tonnage.model.volumes import VolumeClaim

Written = TypeVar("Written", Node, NodeClaim)
Subject = Pod | Node | NodeClaim | NodePool | NodeClass | StatusMap | DutyList


class Cluster(Protocol):
    @property
    def current(self) -> bool:
        """False before the first sync, and while a watch is broken: the view may then be stale."""

    async def watch(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        """Delivers every object, queues first and claims last; calls `synced`; then delivers each change."""

    async def bind(self, pod: Pod, placement: Placement) -> None:
        """Binds the pod to the node, and records that as an event. It tries once."""

    async def bind_volumes(self, claims: Sequence[VolumeClaim], placement: Placement) -> None:
        """Starts binding PVCs that wait for a consumer, to the placement's volumes or to new ones."""

    async def mark_waiting(self, pod: Pod, wait: Wait) -> None:
        """Says why the pod is not scheduled, in its PodScheduled condition and in an event."""

    async def nominate(self, pod: Pod, node: str) -> None:
        """Tells the pod's own scheduler which node to try first."""

    async def steer(self, pod: Pod, value: str) -> None:
        """Makes a pending pod tolerate the steering taint of this value, for good."""

    async def evict(self, pod: Pod, *, grace_seconds: int | None = None, dry_run: bool = False) -> None:
        """Asks the pod to leave, within its disruption budget. A pod that is gone counts as evicted."""

    async def detach(self, pod: Pod) -> bool:
        """Takes a pod out of its ReplicaSet, which then makes a successor. False if that is not permitted."""

    async def reattach(self, pod: Pod) -> None:
        """Gives a detached pod back to its ReplicaSet."""

    async def delete_pod(self, pod: Pod, grace_seconds: int) -> None:
        """Deletes the pod despite its disruption budget. With no grace, its kubelet is not awaited."""

    async def fail(self, pod: Pod, reason: str, message: str) -> None:
        """Sets a pending pod to phase Failed. Raises ConflictError if it was bound meanwhile."""

    async def report_pod_group(self, group: PodGroup, phase: GroupPhase) -> None: ...

    async def report_request(
        self, provisioning_request: ProvisioningRequest, state: RequestState, reason: str, message: str
    ) -> None:
        """Sets the condition of that name. ACCEPTED also says, in `Provisioned=False`, why it waits."""

    async def report_buffer(self, buffer: Buffer, provisioning: Condition) -> None:
        """Writes the buffer's status: how many pods it stands for, and whether their room is there."""

    async def publish_status(self, status: str) -> None:
        """Writes Cluster Autoscaler's status ConfigMap."""

    async def read_record(self) -> bytes | None:
        """Returns what the last run stored for this one, if anything."""

    async def write_record(self, packed: bytes) -> None: ...

    def fall_back_on(self, queues: QueueConfig) -> None:
        """Gives the queues that `watch` delivers, with the fault, if the first that it reads are refused."""

    async def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Stores the claim and returns it, also if an earlier try had stored it."""

    async def read_claims(self) -> Sequence[NodeClaim]:
        """Lists claims from the API server, for decisions that must not rest on a cache."""

    async def read_pods_on(self, node: str) -> Sequence[Pod]:
        """Lists the node's pods from the API server, bypassing the cache."""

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
