"""The cloud's market, corrected by what the nodes bought from it have turned out to be."""

import logging
import math

import msgspec
from msgspec import Struct, structs

from tonnage.control.hub import Hub
from tonnage.decide.holds import suits_when_empty
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import INSTANCE_TYPE
from tonnage.model.market import InstanceType, Market
from tonnage.model.nodes import Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod, PodSpec
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.status import ClassStatus
from tonnage.ports import Cloud, PortError

log = logging.getLogger(__name__)

LEARNED = (
    "tonnage.sh/allocatable"  # An annotation on the node class, so that lessons outlive nodes and restarts.
)
_SAME_SHARE = 0.005  # VMs of one size differ by a few pages.
_INSPECT_AGAIN = 10.0
_MOST_FUTILE = 1024


class _Seen(Struct, frozen=True):
    cpu: int
    memory: int
    at: int  # When the node that showed it was created.


class _Lessons(Struct):
    generation: int = 0  # Of the node class. Another spec may reserve other amounts.
    sizes: dict[str, _Seen] = {}


class Supply:
    def __init__(self, hub: Hub, cloud: Cloud) -> None:
        self._hub, self._cloud = hub, cloud
        self._lessons: dict[str, _Lessons] = {}  # By node class.
        self._corrected: dict[str, tuple[object, dict[str, _Seen], tuple[InstanceType, ...]]] = {}
        self._futile_until: dict[PodSpec, float] = {}
        self._statuses: dict[tuple[str, int], ClassStatus] = {}  # By name and generation.
        self._generations: dict[str, int] = {}  # Of the pools.
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(self._on_release)

    async def market(self) -> Market:
        """Only node classes that are Ready are in it."""
        ready = [each for each, status in await self.inspect() if not each.deleting and not status.fault]
        market = await self._cloud.market(ready)
        corrected = {
            each.name: self._correct(each, market.instance_types.get(each.name, ())) for each in ready
        }
        self._forget_futile(before=self._hub.now())
        return structs.replace(market, instance_types=FrozenMap(corrected))

    async def inspect(self) -> list[tuple[NodeClass, ClassStatus]]:
        classes = list(self._hub.view.node_classes.values())
        inspected = [(each, await self._status_of(each)) for each in classes]
        self._statuses = {(each.name, each.generation): status for each, status in inspected}
        return inspected

    async def _status_of(self, node_class: NodeClass) -> ClassStatus:
        """Doubt about one class leaves it as it was last known, and stops no other."""
        try:
            return await self._cloud.inspect(node_class)
        except PortError as error:
            known = self._statuses.get((node_class.name, node_class.generation))
            if known is None:
                log.warning("inspecting AKSNodeClass %s: %s", node_class.name, error)
            return known or ClassStatus(
                conditions=(Condition("Ready", None, "InspectionFailed", str(error)),)
            )

    def annotation(self, node_class: NodeClass) -> str | None:
        lessons = self._lessons_of(node_class)
        return msgspec.json.encode(lessons, order="sorted").decode() if lessons.sizes else None

    @property
    def next_change(self) -> float | None:
        in_doubt = any(status.fault and status.fault.status is None for status in self._statuses.values())
        retries = [self._hub.now() + _INSPECT_AGAIN] if in_doubt else []
        return min([*self._futile_until.values(), *retries], default=None)

    def _on_event(self, event: Event) -> None:
        obj, view = event.obj, self._hub.view
        if isinstance(obj, NodeClass) and event.gone:
            self._lessons.pop(obj.name, None)
            self._corrected.pop(obj.name, None)
        if isinstance(obj, NodePool) and self._generations.get(obj.name) != obj.generation:
            self._generations = {name: pool.generation for name, pool in view.pools.items()}
            self._forget_futile(before=math.inf)  # The operator may have mended what was wrong.
        if isinstance(obj, Node | NodeClaim) and not event.gone:
            machine = view.machine(obj.name)
            if machine and machine.node and machine.claim:
                self._learn(machine.node, machine.claim)

    def _lessons_of(self, node_class: NodeClass) -> _Lessons:
        lessons = self._lessons.get(node_class.name)
        if lessons is None:
            try:
                lessons = msgspec.json.decode(node_class.annotations.get(LEARNED, "{}"), type=_Lessons)
            except msgspec.DecodeError:
                lessons = _Lessons()
        if lessons.generation != node_class.generation:
            lessons = _Lessons(node_class.generation)
        self._lessons[node_class.name] = lessons
        return lessons

    def _learn(self, node: Node, claim: NodeClaim) -> None:
        """The newest node of a size is believed."""
        node_class, size = self._hub.view.node_classes.get(claim.node_class), claim.labels.get(INSTANCE_TYPE)
        seen = _Seen(node.allocatable.get(CPU, 0), node.allocatable.get(MEMORY, 0), int(node.created_at or 0))
        if not (node_class and size and seen.cpu and seen.memory):
            return
        sizes = self._lessons_of(node_class).sizes
        known = sizes.get(size)
        if known is None or (seen.at >= known.at and not _is_covered(seen, known)):
            sizes[size] = seen

    def _correct(self, node_class: NodeClass, sizes: tuple[InstanceType, ...]) -> tuple[InstanceType, ...]:
        """Returns the same tuple while nothing has changed, which keeps the table of offers."""
        name, seen = node_class.name, self._lessons_of(node_class).sizes
        source, applied, corrected = self._corrected.get(name, (None, {}, ()))
        if source is not sizes or applied != seen:
            corrected = tuple(
                _as_seen(size, seen[size.name]) if size.name in seen else size for size in sizes
            )
            self._corrected[name] = sizes, dict(seen), corrected
        return corrected

    def _on_release(self, pod: Pod, placement: Placement) -> None:
        """A size that did not suit the pod is not bought for it again; after three, nor is its pool."""
        hub, view = self._hub, self._hub.view
        machine = view.machine(placement.node)
        if not (machine and machine.node and machine.node.ready and machine.claim):
            return
        if pod.key not in machine.claim.planned_pods or suits_when_empty(view, pod, machine.name):
            return
        pool, size = machine.pool, machine.claim.labels.get(INSTANCE_TYPE, "")
        barred = view.futile.get(pod.spec, frozenset()) | {(pool, size)}
        if sum(name == pool for name, _ in barred) > 2:
            barred |= {(pool, "")}
        view.futile[pod.spec], self._futile_until[pod.spec] = barred, hub.now() + hub.config.futile_for
        if len(self._futile_until) > _MOST_FUTILE:
            self._forget_futile(before=min(self._futile_until.values()))
        message = f"Node {machine.name} ({size}) was bought for this pod and does not suit it"
        log.warning("%s: %s", pod.key, message)
        hub.cluster.announce(pod, "PurchaseDidNotHelp", message, warning=True)

    def _forget_futile(self, before: float) -> None:
        for spec in [spec for spec, until in self._futile_until.items() if until <= before]:
            del self._futile_until[spec], self._hub.view.futile[spec]


def _is_covered(seen: _Seen, known: _Seen) -> bool:
    return seen.cpu == known.cpu and known.memory <= seen.memory <= known.memory * (1 + _SAME_SHARE)


def _as_seen(size: InstanceType, seen: _Seen) -> InstanceType:
    allocatable = FrozenMap({**size.allocatable, CPU: seen.cpu, MEMORY: seen.memory})
    return size if allocatable == size.allocatable else structs.replace(size, allocatable=allocatable)
