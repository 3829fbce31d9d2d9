"""How many of each service's replicas are Ready, and whether an eviction leaves enough of them."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tonnage.model.labels import HOSTNAME
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.model.volumes import READ_WRITE_ONCE
from tonnage.sim.checkers.storage import claims_of
from tonnage.sim.checkers.world import World

_KEEPERS = ("ReplicaSet", "ReplicationController", "Deployment", "StatefulSet")


class Sender(NamedTuple):
    """Who asked for an eviction, where calls and watches may be late."""

    life: object = None  # Tells the controller's lives apart.
    known_until: float = math.inf  # It had seen every change before this.


class _Replica(NamedTuple):
    service: str
    wanted: bool  # Whether its controller counts it. One that has a successor already is not wanted.
    ready: bool


class Availability:
    def __init__(self, world: World) -> None:
        self.least_ready_share = 1.0
        self._world = world
        self._replicas: dict[tuple[str, str], _Replica] = {}  # By key and uid.
        self._wanted, self._ready = Counter[str](), Counter[str]()
        self._drained_by: dict[str, object] = {}  # By uid: the life that evicted it to remove its node.
        self._ready_since: dict[str, float] = {}  # By uid.
        # By service: when each replica ceased to be Ready, and which life's drain did that, if any.
        self._losses: defaultdict[str, list[tuple[float, object]]] = defaultdict(list)
        for pod in world.pods.values():
            self._count(pod, gone=False)
        self._were_whole = {each for each, wanted in self._wanted.items() if self._ready[each] >= wanted}

    def observe(self, event: Event, now: float) -> None:
        if not isinstance(pod := event.obj, Pod):
            return
        before, after = self._replicas.get((pod.key, pod.uid)), self._count(pod, event.gone)
        if after and after.ready:
            if not (before and before.ready):
                self._ready_since[pod.uid] = now
            if self._ready[after.service] >= self._wanted[after.service]:
                self._were_whole.add(after.service)
        elif before and before.ready:
            self._ready_since.pop(pod.uid, None)
            self._losses[before.service].append((now, self._drained_by.pop(pod.uid, None)))

    def evicting(self, pod: Pod, drained_by: object = None) -> None:
        """Records what an eviction leaves. Call it before the pod changes."""
        replica = self._replicas.get((pod.key, pod.uid))
        if replica and replica.ready:
            self._drained_by[pod.uid] = drained_by
        if replica and replica.service in self._were_whole and (wanted := self._wanted[replica.service]):
            left = self._ready[replica.service] - replica.ready
            self.least_ready_share = min(self.least_ready_share, left / wanted)

    def outage(self, pod: Pod, sender: Sender, *, together: bool) -> str:
        """Says how the pod's eviction would leave too few Ready, or returns "".

        With `together`, the replicas that must share a node with it are not held against it.
        """
        replica = self._replicas.get((pod.key, pod.uid))
        if not replica or not replica.ready:
            return ""
        if self._ready_since.get(pod.uid, -math.inf) >= sender.known_until:
            return ""  # It was not Ready when it was chosen.
        service, wanted = replica.service, self._wanted[replica.service]
        out = wanted - self._ready[service] + 1
        most = 0 if pod.is_detached else max(wanted // 4, 1)
        if out <= most:
            return ""
        unseen = sum(at >= sender.known_until and by != sender.life for at, by in self._losses[service])
        if out - unseen <= max(most, self._inseparable(pod) if together else 0):
            return ""
        return f"it leaves {out} of {wanted} replicas of {service} out of Ready"

    def _inseparable(self, pod: Pod) -> int:
        """Returns how many of its service's replicas must share a node with the pod, or 0 if none must."""
        world = self._world
        disks = {claim.name for claim in claims_of(world, pod) if READ_WRITE_ONCE in claim.access_modes}
        near = [term.pods for term in pod.spec.affinity if term.topology_key == HOSTNAME]
        fellows = sum(
            not disks.isdisjoint(other.volume_claims) or any(world.is_found(query, other) for query in near)
            for other in world.pods.values()
            if (other.namespace, other.owner) == (pod.namespace, pod.owner)
            and (replica := self._replicas.get((other.key, other.uid)))
            and replica.wanted
        )
        return fellows if fellows > 1 else 0

    def _count(self, pod: Pod, gone: bool) -> _Replica | None:
        service = ""
        if before := self._replicas.pop((pod.key, pod.uid), None):
            service = before.service  # A detached pod still serves.
            self._wanted[service] -= before.wanted
            self._ready[service] -= before.ready
        elif pod.owner and pod.owner.kind in _KEEPERS:
            service = f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}"
        if not service or gone or pod.finished:
            return None
        stays = pod.deleted_at is None
        wanted = pod.owner is not None and not pod.is_detached and (stays or not pod.owner.replaces_at_once)
        replica = self._replicas[pod.key, pod.uid] = _Replica(service, wanted, pod.ready and stays)
        self._wanted[service] += replica.wanted
        self._ready[service] += replica.ready
        return replica
