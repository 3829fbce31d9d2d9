"""The one view of a cluster that every decision reads.

Events may come in any order: a pod before its node, a node before its claim. Besides what the cluster has
reported, the view keeps what Tonnage has decided and the cluster does not show yet: binds that are under
way, and room held for pods on nodes that are still starting.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, Self

from msgspec import structs

from tonnage.model.buffers import Buffer
from tonnage.model.frozen import EMPTY
from tonnage.model.gangs import PodGroup, ProvisioningRequest
from tonnage.model.groups import GroupPriorities, NodeGroup
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event, Object
from tonnage.model.plan import Placement, RoomReservation
from tonnage.model.pods import (
    TEMPLATE_HASH,
    Controller,
    DaemonSet,
    Namespace,
    Phase,
    Pod,
    PodDisruptionBudget,
    PriorityClass,
)
from tonnage.model.pools import NodeClass, NodeOverlay, NodePool
from tonnage.model.queues import QueueConfig, Trust
from tonnage.model.quotas import ResourceQuota
from tonnage.model.volumes import (
    CsiDriver,
    CsiNode,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeAttachment,
    VolumeClaim,
)
from tonnage.state.census import QueryIndex, Resident
from tonnage.state.daemon_room import DaemonPods, DaemonRoom
from tonnage.state.fleet import Fleet, Stage
from tonnage.state.history import History, Workload, workload_of
from tonnage.state.machines import Machine
from tonnage.state.multimap import Multimap
from tonnage.state.queues.applications import request_key
from tonnage.state.queues.gangs import REST, Gang, Seat, covers
from tonnage.state.queues.ledger import Ledger
from tonnage.state.queues.terms import task_of
from tonnage.state.quotas import Quotas
from tonnage.state.replacement_holds import (
    as_successor,
    inheritance,
    must_follow,
    replacement_key,
    replacement_stand_in,
)
from tonnage.state.storage import Storage
from tonnage.state.table import NodeTable

_SHELVES = {
    Pod: attrgetter("pods"),
    Node: attrgetter("nodes"),
    NodeClaim: attrgetter("claims"),
    NodePool: attrgetter("pools"),
    NodeClass: attrgetter("node_classes"),
    NodeOverlay: attrgetter("overlays"),
    Controller: attrgetter("controllers"),
    DaemonSet: attrgetter("daemon_sets"),
    Namespace: attrgetter("namespaces"),
    PodDisruptionBudget: attrgetter("disruption_budgets"),
    CsiNode: attrgetter("csi_nodes"),
    PriorityClass: attrgetter("priority_classes"),
    QueueConfig: attrgetter("queue_configs"),
    PodGroup: attrgetter("ledger.pod_groups"),
    ProvisioningRequest: attrgetter("ledger.provisioning_requests"),
    Buffer: attrgetter("buffers"),
    ResourceQuota: attrgetter("quotas.by_key"),
    NodeGroup: attrgetter("groups"),
    GroupPriorities: attrgetter("group_priorities"),
    VolumeClaim: attrgetter("storage.volume_claims"),
    Volume: attrgetter("storage.volumes"),
    StorageClass: attrgetter("storage.classes"),
    CsiDriver: attrgetter("storage.drivers"),
    StorageCapacity: attrgetter("storage.capacities"),
    VolumeAttachment: attrgetter("storage.volume_attachments"),
}


class View:
    def __init__(
        self,
        objects: Iterable[Object] = (),
        schedulers: frozenset[str] | None = None,
        trust: Trust = Trust.ALL,
    ) -> None:
        """Queues and gangs govern only the pods of `schedulers`, which Tonnage binds. None: of all."""
        self.ledger = Ledger(schedulers, trust)
        self._schedulers = schedulers
        self.fleet = Fleet()
        self.storage = Storage()
        self.quotas = Quotas()
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.claims: dict[str, NodeClaim] = {}
        self.pools: dict[str, NodePool] = {}
        self.node_classes: dict[str, NodeClass] = {}
        self.overlays: dict[str, NodeOverlay] = {}
        self.controllers: dict[str, Controller] = {}
        self.daemon_sets: dict[str, DaemonSet] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.disruption_budgets: dict[str, PodDisruptionBudget] = {}
        self.csi_nodes: dict[str, CsiNode] = {}
        self.priority_classes: dict[str, PriorityClass] = {}
        self.queue_configs: dict[str, QueueConfig] = {}  # At most one.
        self.buffers: dict[str, Buffer] = {}
        self.groups: dict[str, NodeGroup] = {}
        self.group_priorities: dict[str, GroupPriorities] = {}  # At most one.

        self.unplaced: dict[str, Pod] = {}  # Pending, with no room held.
        self.newly_unplaced: dict[str, None] = {}  # Some of those. Whoever reads it clears it.
        self.holds: dict[str, Placement] = {}  # Pending, with room held, in the order to bind them.
        self.assumed: dict[str, Placement] = {}  # Being bound.
        # From the latest plan: what is kept for starving work, and the admitted work that found no room.
        self.reservations: list[RoomReservation] = []
        self.stranded: set[str] = set()
        self.left_out: set[str] = set()  # Only in a snapshot: namespaces that a slower plan is seeing to.
        self.only_status_changed = False  # In the latest event: a pod's, in a way that no rule looks at.
        self.replicas: Counter[Workload] = Counter()  # Pods that have neither finished nor been deleted.
        self.ready_replicas: Counter[Workload] = Counter()  # Those that are Ready, and detached ones too.
        self.history = History()
        self.avoided = self.storage.avoided
        self.replacement_holds: dict[str, None] = {}  # The holds for successors of running pods.
        self.headroom: dict[str, tuple[Pod, ...]] = {}  # By node: spare room that any real pod may take.
        self.vacated: dict[str, None] = {}  # Nodes that a pod may have left. Whoever reads it clears it.

        self._node_by_provider: dict[str, str] = {}
        self._claim_by_provider: dict[str, str] = {}
        self._pods_by_node: Multimap[str, str] = Multimap()  # Bound pods, whether or not the node is known.
        self._pods_by_claim: Multimap[str, str] = Multimap()
        self._attachments_by_node: Multimap[str, str] = Multimap()
        self._attachments_by_volume: Multimap[str, str] = Multimap()
        self._replacements_by_workload: Multimap[Workload, str] = Multimap()
        self._revisions: Multimap[tuple[str, str], str] = Multimap()  # ReplicaSets, by their Deployment.
        self._pdbs: QueryIndex[str] = QueryIndex()
        self._daemon_pods = DaemonPods()
        self._daemon_room = DaemonRoom()
        # Claims name the pods that they were bought for, so pods must be known first.
        for obj in sorted(
            objects, key=lambda obj: (isinstance(obj, NodeClaim), isinstance(obj, Pod), obj.key)
        ):
            self.apply(Event(obj))

    @property
    def disrupting(self) -> dict[str, str]:
        return self.fleet.disrupting

    def apply(self, event: Event) -> None:
        obj, key = event.obj, event.obj.key
        shelf: dict[str, Any] = _SHELVES[type(obj)](self)
        old, new = shelf.get(key), None if event.gone else obj
        self.only_status_changed = isinstance(old, Pod) and isinstance(new, Pod) and _same_place(old, new)
        if old == new:
            return
        if new is None:
            del shelf[key]
        else:
            shelf[key] = new
        if isinstance(obj, Pod):
            self._pod_changed(key, old, None if event.gone else obj)
        else:
            self._other_changed(obj, old, gone=event.gone)
        while self.ledger.disowned:
            self.release(self.ledger.disowned.popitem()[0])

    def machine(self, name: str) -> Machine | None:
        """Returns the machine with this node name or claim name."""
        claim = self.claims.get(name)
        if node := self.nodes.get(name):
            return Machine(node, self.claim_of(node) or claim)
        return Machine(self.node_of(claim), claim) if claim else None

    def node_of(self, claim: NodeClaim) -> Node | None:
        return self.nodes.get(self._node_by_provider.get(claim.provider_id, ""))

    def claim_of(self, node: Node) -> NodeClaim | None:
        return self.claims.get(self._claim_by_provider.get(node.provider_id, ""))

    def machines(self) -> Iterator[Machine]:
        """Yields the machines that exist or are coming, in name order."""
        for name in sorted(self.fleet.row_of):
            if machine := self.machine(name):
                yield machine

    def pods_on(self, node: str) -> list[Pod]:
        """The unfinished pods bound to a node."""
        return [self.pods[key] for key in self._pods_by_node[node]]

    def daemons(self) -> tuple[DaemonSet, ...]:
        """The DaemonSets in key order, each asking for what its real pods do."""
        return tuple(self._daemon_pods.as_admitted(each) for _, each in sorted(self.daemon_sets.items()))

    def controller_of(self, pod: Pod) -> Controller | None:
        """Returns the pod's controller, if that is known and wants pods."""
        if pod.owner is None:
            return None
        found = self.controllers.get(f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}")
        if found is None and pod.owner.kind == "ReplicaSet":  # Files may hold only its Deployment.
            name, _, revision = pod.owner.name.rpartition("-")
            if revision == pod.labels.get(TEMPLATE_HASH):
                return self.controllers.get(f"{pod.namespace}/Deployment/{name}")
        return found

    def revisions_of(self, controller: Controller) -> list[Controller]:
        """Returns the controller, with its Deployment's other ReplicaSets while a rollout is under way."""
        keys = self._revisions[controller.namespace, controller.deployment]
        return [self.controllers[key] for key in keys] or [controller]

    def successor_of(self, pod: Pod) -> Pod:
        """Returns the pod with the requests and the volume claims that its successor would have."""
        return as_successor(pod, self.controller_of(pod)) if pod.resized or pod.volume_claims else pod

    def users_of(self, claim: str) -> list[Pod]:
        """The unfinished pods, bound or not, that use the volume claim with this key."""
        return [self.pods[key] for key in self._pods_by_claim[claim]]

    def pdbs_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        pdbs = (self.disruption_budgets[key] for key in sorted(self._pdbs.candidates(pod.labels)))
        return [pdb for pdb in pdbs if self.fleet.census.finds(pdb.pods, pod)]

    def hold(self, placement: Placement) -> None:
        """Keeps room for a pod, last in the order, if it is still pending and the node is still there."""
        key, machine = placement.pod, self.machine(placement.node)
        if placement.after and key == replacement_key(placement.after[0]):
            self._forget_replacement(key)
            self.pods[key] = replacement_stand_in(self.successor_of(placement.after[0]))
            self.replacement_holds[key] = None
            self._replacements_by_workload.add(workload_of(self.pods[key]), key)
        elif key in self.replacement_holds or not self.may_hold(key):
            return  # A claim that is seen late also lists its replacement holds.
        elif key not in self.pods and (stand_in := self.ledger.stand_in(key)):
            self.pods[key] = stand_in
        self.holds.pop(key, None)
        if machine and machine.stage is not Stage.LEAVING:
            self.holds[key] = structs.replace(placement, node=machine.name)
        self._reseat(key)

    def may_hold(self, key: str) -> bool:
        return key in self.unplaced or key in self.holds or self.ledger.stand_in(key) is not None

    def awaited(self, placement: Placement) -> list[Pod]:
        """Returns the pods in `placement.after` that are still on their nodes."""
        pods = ((was, self.pods.get(was.key)) for was in placement.after)
        return [pod for was, pod in pods if pod and pod.uid == was.uid and pod.node_name and not pod.finished]

    def assume(self, placement: Placement) -> None:
        """Counts a pod as bound until the cluster confirms it or it is released."""
        self.holds.pop(placement.pod, None)
        self.assumed[placement.pod] = placement
        self._reseat(placement.pod)

    def release(self, key: str) -> None:
        self.holds.pop(key, None)
        self.assumed.pop(key, None)
        self._reseat(key)

    def snapshot(self) -> Self:
        """A copy that later events do not reach."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            setattr(twin, name, value if isinstance(value, bool | None) else value.copy())
        twin.avoided = twin.storage.avoided
        return twin

    def _other_changed(self, obj: Object, old: Any, *, gone: bool) -> None:
        match obj:
            case Node() | NodeClaim():
                self._machine_changed(obj, old, gone=gone)
            case CsiNode():
                self._refresh(obj.name)
            case Controller():
                self._controller_changed(old, None if gone else obj)
            case DaemonSet():
                self._survey_daemons(self.fleet.table)
            case NodePool():
                self._pool_changed(old, None if gone else obj)
            case PodDisruptionBudget():
                self._pdb_changed(old, None if gone else obj)
            case Namespace():
                self.fleet.census.set_namespace(obj.name, None if gone else obj.labels)
                self.ledger.set_namespace(Namespace(obj.name) if gone else obj)
            case VolumeClaim() | Volume() | StorageClass():
                self._storage_changed(obj)
            case VolumeAttachment():
                self._attachment_changed(old, None if gone else obj)
            case QueueConfig() | PodGroup() | ProvisioningRequest():
                self._terms_changed(obj, gone=gone)

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        for pod, change in ((old, -1), (new, 1)):
            if pod and not (pod.finished or pod.is_stand_in):
                self._index(key, pod, change)
        if old and new and old.uid != new.uid:  # Another pod under the same name inherits nothing.
            self.holds.pop(key, None)
            self.assumed.pop(key, None)
        self._reseat(key)
        if new and (old is None or old.uid != new.uid):
            if self.replacement_holds and new.owner:
                self._inherit(new)
            if new.submission.provisioning_request and new.is_queued:
                self._take_requested_room(new)
        nodes = dict.fromkeys(pod.node_name for pod in (old, new) if pod and pod.is_daemon)
        if nodes and self._daemon_pods.note(old, new, self.pods) and self.daemon_sets:
            self._survey_daemons(self.fleet.table)
        for node in nodes:
            self._daemon_room.keep(self.fleet, node, self.pods_on(node))

    def _index(self, key: str, pod: Pod, change: int) -> None:
        enter = Multimap.add if change > 0 else Multimap.remove
        self.quotas.count(pod, change)
        if pod.node_name:
            enter(self._pods_by_node, pod.node_name, key)
        for claim in dict.fromkeys(pod.volume_claims):
            enter(self._pods_by_claim, f"{pod.namespace}/{claim}", key)
        if pod.deleted_at is None:
            workload = workload_of(pod)
            for counter, counts in ((self.replicas, not pod.is_detached), (self.ready_replicas, pod.ready)):
                if counts and (count := counter.pop(workload, 0) + change):
                    counter[workload] = count

    def _controller_changed(self, old: Controller | None, new: Controller | None) -> None:
        if old and old.deployment:
            self._revisions.remove((old.namespace, old.deployment), old.key)
        if new and new.deployment:
            self._revisions.add((new.namespace, new.deployment), new.key)

    def _pdb_changed(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old:
            self._pdbs.remove(old.pods, old.key)
        if new:
            self._pdbs.add(new.pods, new.key)

    def _inherit(self, pod: Pod) -> None:
        holds = (self.holds[key] for key in self._replacements_by_workload[workload_of(pod)])
        vacant = (
            hold
            for hold in holds
            if all(each.deleted_at is not None or each.is_detached for each in self.awaited(hold))
        )
        if hold := inheritance(pod, vacant, self.pods):
            self.release(hold.pod)
            application = self.ledger.application(pod)
            has_quota = application and any(self.ledger.limits[each] for each in application.accounts)
            surges = any(each.is_detached for each in self.awaited(hold))
            after = hold.after if (has_quota or must_follow(pod)) and not surges else ()
            self.hold(structs.replace(hold, pod=pod.key, after=after))

    def _forget_replacement(self, key: str) -> None:
        if key in self.replacement_holds:
            del self.replacement_holds[key]
            self._replacements_by_workload.remove(workload_of(self.pods[key]), key)

    def _take_requested_room(self, pod: Pod) -> None:
        """Gives a queued pod a place in its ProvisioningRequest, although it is not a member of that gang."""
        request = self.ledger.applications.get(
            request_key(f"{pod.namespace}/{pod.submission.provisioning_request}")
        )
        if request and (gang := request.gang) and gang.absent(task := task_of(pod, gang.terms)):
            place = next((self.holds[key] for key in gang.stand_ins.get(task, ())), None)
            gang.give_away(task)
            self._retire_stand_ins(gang)
            if place and place.pod not in self.holds:
                self.hold(structs.replace(place, pod=pod.key))

    def awaits_room(self, pod: Pod) -> bool:
        """Whether the pod's replacement hold is on a node that is not up yet."""
        hold = self.holds.get(replacement_key(pod))
        machine = self.machine(hold.node) if hold else None
        return machine is not None and not machine.is_up

    def _reseat(self, key: str) -> None:
        """Updates one pod's place in the fleet, the pending pods and the ledger."""
        if was := self.fleet.census.residents.get(key):
            self.vacated[self.fleet.table[was.row].name] = None
        is_new = self.unplaced.pop(key, None) is None or key in self.newly_unplaced
        self.newly_unplaced.pop(key, None)
        pod = self.pods.get(key)
        placement = self.assumed.get(key) or self.holds.get(key)
        if placement and not (pod and pod.pending and placement.node in self.fleet.row_of):
            self.holds.pop(key, None)
            self.assumed.pop(key, None)
            placement = None
        if pod and pod.is_stand_in and not placement:
            self._forget_replacement(key)
            del self.pods[key]
            pod = None
        row = self.fleet.row_of.get(placement.node if placement else pod.node_name) if pod else None
        if pod and not pod.finished and row is not None:
            volumes, attachments = placement.volumes if placement else EMPTY, self.storage.attachments(pod)
            self.fleet.reseat(key, Resident(pod, row, key not in self.holds, attachments, volumes))
        elif was:
            self.fleet.unseat(key)
        self.fleet.nominees.pop(key, None)
        if pod and row is None and pod.pending and not pod.is_daemon:
            if pod.nominated_node and self._is_anothers(pod):
                self.fleet.nominees[key] = pod
            self.unplaced[key] = pod
            if is_new:
                self.newly_unplaced[key] = None
        application = self.ledger.record(key, pod, self._seat_of(pod) if pod else None)
        if application and application.gang:
            self._retire_stand_ins(application.gang)

    def _is_anothers(self, pod: Pod) -> bool:
        return self._schedulers is not None and pod.spec.scheduler_name not in self._schedulers

    def _seat_of(self, pod: Pod) -> Seat | None:
        if pod.finished:
            return Seat.SUCCEEDED if pod.phase is Phase.SUCCEEDED else None
        if pod.node_name or pod.key in self.assumed:
            return Seat.BOUND if pod.deleted_at is None else Seat.LEAVING
        return None if pod.deleted_at is not None else Seat.HELD if pod.key in self.holds else Seat.WAITING

    def _retire_stand_ins(self, gang: Gang) -> None:
        """Hands the room of stand-ins to gang members that have appeared and are no larger."""
        for task, held in gang.stand_ins.items():
            spare = [self.holds.pop(key) for key in islice(held, max(len(held) - gang.absent(task), 0))]
            stand_ins = [held[placement.pod] for placement in spare]
            for stand_in in stand_ins:  # All leave the ledger first, so that this is not entered again.
                self.ledger.record(stand_in.key, None, None)
            for placement, stand_in in zip(spare, stand_ins, strict=True):
                self._reseat(stand_in.key)
                shelves = gang.waiting.values() if task == REST else [gang.waiting.get(task, {})]
                member = next((pod for shelf in shelves for pod in shelf.values()), None)
                if member and covers(stand_in.spec, member.spec):
                    self.hold(structs.replace(placement, pod=member.key))

    def _terms_changed(self, obj: QueueConfig | PodGroup | ProvisioningRequest, *, gone: bool) -> None:
        ledger = self.ledger
        if isinstance(obj, QueueConfig):
            ledger.configure(None if gone else obj)
            self.fleet.node_sort = ledger.config.node_sort
        elif isinstance(obj, PodGroup):
            ledger.set_pod_group(obj.key)
        else:
            ledger.set_provisioning_request(obj.key)
        for application in list(ledger.gangs.values()):
            if application.gang:
                self._retire_stand_ins(application.gang)

    def _machine_changed(self, obj: Node | NodeClaim, old: Node | NodeClaim | None, *, gone: bool) -> None:
        index = self._node_by_provider if isinstance(obj, Node) else self._claim_by_provider
        if old and index.get(old.provider_id) == old.name:
            del index[old.provider_id]
        if obj.provider_id and not gone:
            index[obj.provider_id] = obj.name
        names = dict.fromkeys([obj.name])
        for provider_id in (obj.provider_id, old.provider_id if old else ""):
            for partners in (self._node_by_provider, self._claim_by_provider):
                if provider_id in partners:
                    names[partners[provider_id]] = None
        # A node's row comes first, so that room held under its claim's name can move to it.
        for name in sorted(names, key=lambda name: name not in self.nodes):
            self._refresh(name)
        if isinstance(obj, NodeClaim) and old is None and obj.initialized_at is None:
            for key in obj.planned_pods:
                self.hold(Placement(key, obj.name))

    def _refresh(self, name: str) -> None:
        machine = self.machine(name)
        if machine is None or machine.name != name or not machine.counts:
            self._drop_row(name, successor=machine.name if machine and machine.counts else None)
            return
        is_new = name not in self.fleet.row_of
        csi_node, pool = self.csi_nodes.get(name), self.pools.get(machine.pool)
        row, passing = machine.row(
            csi_node.attach_limits if csi_node else EMPTY, pool.startup_taints if pool else ()
        )
        index = self.fleet.set_node(row, machine.stage, passing)
        self.fleet.goes_if_empty[index] = bool(pool and pool.sheds_empty_nodes) and not machine.is_protected
        if is_new:
            self._count_attached(name)
            for key in self._pods_by_node[name]:
                self._reseat(key)
        if machine.stage is Stage.LEAVING:
            for key in [key for key in self.fleet.pods_on[index] if key in self.holds]:
                self.release(key)
        if self.daemon_sets:
            self._survey_daemons(NodeTable([row]))

    def _pool_changed(self, old: NodePool | None, new: NodePool | None) -> None:
        """Refreshes starting nodes, as one with no claim takes its startup taints from its pool, or all."""
        is_alike = bool(old and old.sheds_empty_nodes) == bool(new and new.sheds_empty_nodes)
        rows = self.fleet.stage == Stage.STARTING.value if is_alike else self.fleet.table.alive
        for index in rows.nonzero()[0].tolist():
            self._refresh(self.fleet.table[index].name)

    def _drop_row(self, name: str, successor: str | None) -> None:
        if name not in self.fleet.row_of:
            return
        keys = list(self.fleet.pods_on[self.fleet.row_of[name]])
        self.fleet.remove_node(name)
        self._daemon_room.forget(name)
        self.vacated.pop(name, None)
        for key in keys:
            if successor and key in self.holds:
                self.holds[key] = structs.replace(self.holds[key], node=successor)
            self._reseat(key)

    def _survey_daemons(self, nodes: NodeTable) -> None:
        for name in self._daemon_room.survey(nodes, self.daemons()):
            self._daemon_room.keep(self.fleet, name, self.pods_on(name))

    def _attachment_changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        for each, enter in ((old, Multimap.remove), (new, Multimap.add)):
            if each:
                enter(self._attachments_by_node, each.node, each.key)
                enter(self._attachments_by_volume, each.volume, each.key)
        for each in filter(None, (old, new)):
            self._count_attached(each.node)

    def _count_attached(self, node: str) -> None:
        if (row := self.fleet.row_of.get(node)) is not None:
            known = self.storage.volume_attachments
            volumes = (self.storage.volumes.get(known[key].volume) for key in self._attachments_by_node[node])
            attached = frozenset(each.attachment for each in volumes if each and each.attachment)
            self.fleet.set_attached(row, attached)

    def _storage_changed(self, obj: VolumeClaim | Volume | StorageClass) -> None:
        for key in self._attachments_by_volume[obj.name] if isinstance(obj, Volume) else ():
            self._count_attached(self.storage.volume_attachments[key].node)
        if isinstance(obj, VolumeClaim):
            claims = [obj.key]
        elif isinstance(obj, Volume) and obj.claim:
            claims = [obj.claim]
        else:
            claims = list(self._pods_by_claim)
        for claim in claims:
            for key in self._pods_by_claim[claim]:
                self._reseat(key)


def _same_place(old: Pod, new: Pod) -> bool:
    same = (old.uid, old.node_name, old.labels, old.spec) == (new.uid, new.node_name, new.labels, new.spec)
    is_running = bool(new.node_name) and not new.finished and old.deleted_at == new.deleted_at
    return same and is_running and old.annotations == new.annotations
