"""What a scheduler could know when it sent a bind.

A bind is judged when it lands. But no scheduler can heed a taint or a new zone that it has not been told of,
and each counts its own binds as done while they are under way. So the rules that others can break behind its
back are kept if the bind kept them either when it landed or as the scheduler saw the cluster. Room, ports,
anti-affinity and volumes get no such allowance: only the scheduler's own binds use them up.
"""

from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.nodes import Node
from tonnage.model.objects import Event
from tonnage.model.plan import Reason
from tonnage.model.pods import Pod
from tonnage.model.queues import QueueConfig
from tonnage.sim.checkers.gangs import gang_of
from tonnage.sim.checkers.rules import breaches
from tonnage.sim.checkers.world import World

_UP_TO_OTHERS = frozenset(
    {Reason.CORDONED, Reason.TAINT, Reason.NODE_SELECTOR, Reason.POD_AFFINITY, Reason.TOPOLOGY_SPREAD}
)


class SentBind(NamedTuple):
    pod: Pod
    node: str
    at: float
    known_until: float  # Its sender had been told of every change before this. Infinite: of all.
    kept: frozenset[Reason]  # Those of the rules above that it kept, as far as its sender knew.
    queues: QueueConfig  # As its sender knew them.
    joins_gang: bool = False  # Its sender took another member to be running still.
    stray: bool = False  # Another replica has taken over since.


class Sight:
    def __init__(self) -> None:
        self._world = World()
        self._unconfirmed: dict[str, Pod] = {}  # By uid, as they will be once they are bound.
        self._failed: dict[str, None] = {}  # Those of them that the sender may have given up.
        self._instant = 0.0
        self._undo: list[Event] = []  # For this instant's events. The decision may have come before them.

    @property
    def queues(self) -> QueueConfig:
        return self._world.ledger.config

    def see(self, event: Event, now: float) -> None:
        obj, world = event.obj, self._world
        self._advance(now)
        before: Node | Pod | None = None
        if isinstance(obj, Node):
            before = world.nodes.get(obj.name)
            if before and before.uid == obj.uid and before.version >= obj.version and not event.gone:
                return
        elif isinstance(obj, Pod):
            before = world.pods.get(obj.key)
            if obj.uid in self._unconfirmed and obj.pending and not event.gone:
                return
            self._unconfirmed.pop(obj.uid, None)
            self._failed.pop(obj.uid, None)
        if isinstance(obj, Node) or (isinstance(obj, Pod) and before and obj.node_name):
            self._undo.append(Event(before) if before else Event(obj, gone=True))
        self._apply(event)

    def sending(self, pod: Pod, node: str, now: float, known_until: float) -> SentBind:
        world = self._world
        self._advance(now)
        self._failed.pop(pod.uid, None)
        if (told := world.pods.get(pod.key)) and told.uid == pod.uid:  # The sender may have misread it.
            pod = replace(told, node_name="")
        world.put(pod)
        given_up = [Event(replace(self._unconfirmed[uid], node_name="")) for uid in self._failed]
        broken = self._broken(pod, node)
        for steps in (self._undo[::-1], given_up):
            broken = self._still_broken(pod, node, broken, steps)
        gang = gang_of(world, world.ledger.application(pod))
        joins = gang is not None and any(each.uid not in self._unconfirmed for each in gang.running())
        self._unconfirmed[pod.uid] = replace(pod, node_name=node)
        world.put(self._unconfirmed[pod.uid])
        return SentBind(pod, node, now, known_until, _UP_TO_OTHERS - broken, self.queues, joins)

    def failed(self, pod: Pod) -> None:
        if pod.uid in self._unconfirmed:
            self._failed[pod.uid] = None

    def _broken(self, pod: Pod, name: str) -> frozenset[Reason]:
        node = self._world.nodes.get(name)
        return (
            _UP_TO_OTHERS & {each.rule for each in breaches(self._world, pod, node)}
            if node
            else _UP_TO_OTHERS
        )

    def _still_broken(
        self, pod: Pod, node: str, broken: frozenset[Reason], steps: list[Event]
    ) -> frozenset[Reason]:
        """Returns the rules that stay broken after each step. It leaves the world as it was."""
        back = []
        for step in steps:
            if not broken:
                break
            known = (self._world.nodes if isinstance(step.obj, Node) else self._world.pods).get(step.obj.key)
            back.append(Event(known) if known else Event(step.obj, gone=True))
            self._apply(step)
            broken &= self._broken(pod, node)
        for step in reversed(back):
            self._apply(step)
        return broken

    def _apply(self, event: Event) -> None:
        (self._world.remove if event.gone else self._world.put)(event.obj)

    def _advance(self, now: float) -> None:
        if now != self._instant:
            self._instant, self._undo = now, []
