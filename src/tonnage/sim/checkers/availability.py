"""How many of each service's replicas are Ready, and what an eviction leaves of them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tonnage.model.objects import Event
from tonnage.model.pods import Pod

_KEEPERS = ("ReplicaSet", "ReplicationController", "Deployment", "StatefulSet")
DETACHED_FROM = "tonnage.sh/detached-from"


class _Replica(NamedTuple):
    service: str
    wanted: bool  # Whether its controller counts it. One that has a successor already is not wanted.
    ready: bool


class Availability:
    def __init__(self) -> None:
        self.least_ready_share = 1.0
        self._replicas: dict[tuple[str, str], _Replica] = {}  # By key and uid.
        self._wanted, self._ready = Counter[str](), Counter[str]()
        self._were_whole: set[str] = set()

    def seed(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._count(pod, gone=False)
        self._were_whole.update(each for each, wanted in self._wanted.items() if self._ready[each] >= wanted)

    def observe(self, event: Event) -> None:
        replica = self._count(event.obj, event.gone) if isinstance(event.obj, Pod) else None
        if replica and replica.ready and self._ready[replica.service] >= self._wanted[replica.service]:
            self._were_whole.add(replica.service)

    def evicting(self, pod: Pod) -> None:
        """Records what an eviction leaves. Call it before the pod changes."""
        replica = self._replicas.get((pod.key, pod.uid))
        if replica and replica.service in self._were_whole and (wanted := self._wanted[replica.service]):
            left = self._ready[replica.service] - replica.ready
            self.least_ready_share = min(self.least_ready_share, left / wanted)

    def _count(self, pod: Pod, gone: bool) -> _Replica | None:
        service, is_detached = "", DETACHED_FROM in pod.annotations
        if before := self._replicas.pop((pod.key, pod.uid), None):
            service = before.service  # A detached pod still serves.
            self._wanted[service] -= before.wanted
            self._ready[service] -= before.ready
        elif pod.owner and pod.owner.kind in _KEEPERS:
            service = f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}"
        if not service or gone or pod.finished:
            return None
        stays = pod.deleted_at is None
        wanted = pod.owner is not None and not is_detached and (stays or not pod.owner.replaces_at_once)
        replica = self._replicas[pod.key, pod.uid] = _Replica(service, wanted, pod.ready and stays)
        self._wanted[service] += replica.wanted
        self._ready[service] += replica.ready
        return replica
