"""An API server in memory, with as much of Kubernetes' own controllers as Tonnage depends on."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import structs

from tonnage.model.labels import ZONE
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event, Object
from tonnage.model.plan import Placement, Wait
from tonnage.model.pods import DaemonSet, Phase, Pod
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.selectors import equal_to
from tonnage.model.status import ClassStatus, PoolStatus
from tonnage.model.volumes import READ_WRITE_ONCE, Attachment, StorageClass, Volume, VolumeClaim
from tonnage.ports import ConflictError, Subject, Written
from tonnage.state.machines import daemon_rows
from tonnage.state.table import NodeTable, Row

T = TypeVar("T", bound=Object)


class MemoryCluster:
    def __init__(self, objects: Iterable[Object], now: Callable[[], float]) -> None:
        self._now = now
        self._serial = itertools.count(1)
        self._store: dict[type, dict[str, Any]] = {}
        self._watches: list[asyncio.Queue[Event]] = []
        self.observers: list[Callable[[Event], None]] = []  # Told of each change as it happens.
        self.current = True
        self.evictions = 0
        self.announced: deque[tuple[str, str, str]] = deque(
            maxlen=1000
        )  # The latest events: about, reason, message.
        self.class_statuses: dict[str, ClassStatus] = {}
        self.pool_statuses: dict[str, PoolStatus] = {}
        for obj in objects:
            self.put(obj)

    def all(self, kind: type[T]) -> dict[str, T]:
        return self._store.setdefault(kind, {})

    def objects(self) -> list[Object]:
        return [obj for shelf in self._store.values() for obj in shelf.values()]

    def put(self, obj: T) -> T:
        stored: Any = obj
        if isinstance(obj, Node | NodeClaim | Pod) and not obj.uid:
            stored = structs.replace(obj, uid=f"uid-{next(self._serial)}")
        if isinstance(obj, Node | NodeClaim):
            stored = structs.replace(stored, version=next(self._serial))
        self.all(type(obj))[obj.key] = stored
        self._publish(Event(stored))
        return stored  # type: ignore[no-any-return]

    def remove(self, kind: type[Object], key: str) -> None:
        if (obj := self.all(kind).get(key)) is None:
            return
        if isinstance(obj, Node):  # As the pod garbage collector would.
            for pod in [pod for pod in self.all(Pod).values() if pod.node_name == key and pod.is_daemon]:
                self.remove(Pod, pod.key)
        self._publish(Event(self.all(kind).pop(key), gone=True))

    def start_daemons(self, node: Node) -> None:
        table = NodeTable([Row(name=node.name, labels=node.labels, room={}, taints=node.taints)])
        pods = (pod for pod in self.all(Pod).values() if pod.node_name == node.name and pod.is_daemon)
        running = (
            {f"{pod.namespace}/{pod.owner.name}" for pod in pods if pod.owner} if self.all(DaemonSet) else ()
        )
        for daemon_set in self.all(DaemonSet).values():
            pod = daemon_set.pod_on(node.name)
            if daemon_set.key not in running and daemon_rows(daemon_set.spec, table)[0]:
                self.put(structs.replace(pod, node_name=node.name, phase=Phase.RUNNING, ready=True))

    async def watch(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        queue: asyncio.Queue[Event] = asyncio.Queue()
        self._watches.append(queue)
        try:
            for obj in sorted(self.objects(), key=lambda obj: isinstance(obj, NodeClaim)):
                deliver(Event(obj))
            synced()
            while True:
                deliver(await queue.get())
        finally:
            self._watches.remove(queue)

    async def bind(self, pod: Pod, placement: Placement) -> None:
        stored, node = self.all(Pod).get(pod.key), self.all(Node).get(placement.node)
        if stored and (stored.uid, stored.node_name) == (pod.uid, placement.node):
            return
        if stored is None or stored.uid != pod.uid or stored.node_name or node is None:
            raise ConflictError(f"pod {pod.key} cannot be bound to {placement.node}")
        running = {"phase": Phase.RUNNING, "ready": True, "unschedulable": False, "started_at": self._now()}
        self.put(structs.replace(stored, node_name=node.name, **running))

    async def bind_volumes(self, claims: Sequence[VolumeClaim], placement: Placement) -> None:
        for claim in claims:
            stored, node = self.all(VolumeClaim).get(claim.key), self.all(Node).get(placement.node)
            if stored is None or node is None:
                raise ConflictError(f"volume claim {claim.key} cannot be bound for {placement.node}")
            if not stored.volume:
                self._bind_volume(stored, placement.volumes.get(claim.key), node)

    async def mark_waiting(self, pod: Pod, wait: Wait) -> None:
        if not pod.spec.gates:
            self._change_pending(pod, unschedulable=True)
        self.announce(pod, "FailedScheduling", wait.message, warning=True)

    async def nominate(self, pod: Pod, node: str) -> None:
        self._change_pending(pod, nominated_node=node)

    async def steer(self, pod: Pod, value: str) -> None:
        if (stored := self.all(Pod).get(pod.key)) and value not in stored.steered_to:
            self._change_pending(pod, steered_to=(*stored.steered_to, value))

    async def evict(self, pod: Pod) -> None:
        stored = self.all(Pod).get(pod.key)
        if stored and stored.uid == pod.uid:
            self.evictions += not pod.is_daemon
            self.remove(Pod, pod.key)
            if pod.owner and not pod.is_daemon:  # Its controller makes another.
                fresh = {
                    "phase": Phase.PENDING,
                    "ready": False,
                    "started_at": None,
                    "created_at": self._now(),
                }
                self.put(structs.replace(stored, uid="", node_name="", **fresh))

    async def create_claim(self, claim: NodeClaim) -> NodeClaim:
        return self.all(NodeClaim).get(claim.name) or self.put(claim)

    async def delete(self, obj: Node | NodeClaim) -> None:
        stored: Any = self.all(type(obj)).get(obj.name)
        if stored and stored.uid == obj.uid and stored.deleted_at is None:
            await self.update(stored, structs.replace(stored, deleted_at=self._now()))

    async def read_claims(self) -> Sequence[NodeClaim]:
        return list(self.all(NodeClaim).values())

    async def attached_volumes(self, node: Node) -> Sequence[str]:
        """Volumes detach the moment that their pod is gone."""
        pods = (
            pod
            for pod in self.all(Pod).values()
            if pod.claims and pod.node_name == node.name and not pod.finished
        )
        claims = (self.all(VolumeClaim).get(f"{pod.namespace}/{name}") for pod in pods for name in pod.claims)
        return [claim.volume for claim in claims if claim and claim.volume]

    async def update_class(self, old: NodeClass, new: NodeClass) -> None:
        if stored := self.all(NodeClass).get(old.name):
            self.put(structs.replace(stored, annotations=new.annotations, finalized=new.finalized))
            if stored.deleting and not new.finalized:
                self.remove(NodeClass, old.name)

    async def report_class(self, node_class: NodeClass, status: ClassStatus) -> None:
        self.class_statuses[node_class.name] = status

    async def report_pool(self, pool: NodePool, status: PoolStatus) -> None:
        self.pool_statuses[pool.name] = status

    def announce(self, about: Subject, reason: str, message: str, *, warning: bool = False) -> None:
        self.announced.append((about.key, reason, message))

    async def update(self, old: Written, new: Written) -> Written:
        stored = self.all(type(old)).get(old.name)
        if stored is None or stored.version != old.version:
            raise ConflictError(f"{type(old).__name__} {old.name} has changed")
        updated = self.put(new)
        if updated.deleted_at is not None and not updated.finalized:
            self.remove(type(updated), updated.name)
        return updated

    def _change_pending(self, pod: Pod, **changes: Any) -> None:
        stored = self.all(Pod).get(pod.key)
        if (
            stored
            and stored.uid == pod.uid
            and stored.pending
            and (new := structs.replace(stored, **changes)) != stored
        ):
            self.put(new)

    def _bind_volume(self, claim: VolumeClaim, name: str | None, node: Node) -> None:
        if name is None:
            name, zone = f"pvc-{next(self._serial)}", node.labels.get(ZONE)
            is_disk = zone and READ_WRITE_ONCE in claim.access_modes
            volume = Volume(
                name=name,
                storage_class=claim.storage_class,
                access_modes=claim.access_modes,
                reachable_from=((equal_to({ZONE: zone}),),) if zone and is_disk else (),
                attachment=Attachment(self.all(StorageClass)[claim.storage_class].provisioner, name),
            )
        else:
            volume = self.all(Volume)[name]
        self.put(structs.replace(volume, claim=claim.key, available=False))
        self.put(structs.replace(claim, volume=name, bound=True))

    def _publish(self, event: Event) -> None:
        for observer in self.observers:
            observer(event)
        for queue in self._watches:
            queue.put_nowait(event)
