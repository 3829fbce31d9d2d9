"""One life of the controller's process, with faults in all that it calls and watches."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.ports.cluster import Cluster, Written
from tonnage.ports.errors import PortError, UnansweredError
from tonnage.sim.checkers import Referee
from tonnage.sim.checkers.availability import Sender
from tonnage.sim.checkers.sight import Sight
from tonnage.sim.cluster import MemoryCluster
from tonnage.sim.faults.dice import Dice
from tonnage.sim.faults.kinds import Fault, Kind
from tonnage.sim.faults.watch import Watch
from tonnage.sim.faults.wire import CLUSTER, Wire
from tonnage.state.view import View

T = TypeVar("T")

_FENCED_AFTER = 5.0  # As in `tonnage run`, a watch that is broken for longer stops every write.
_HANDOVER = 5.0  # From a leader's last write until another may hold its Lease.


class InjectedError(Exception):
    """Stands for a bug in a decision."""


class Replica:
    def __init__(self, dice: Dice, cluster: MemoryCluster, referee: Referee, afar: asyncio.TaskGroup) -> None:
        self._dice, self._referee, self._watch = dice, referee, Watch(cluster, dice)
        self.wire = Wire(dice, afar, self._bar, lambda call, late: referee.upset(call, dice.now(), late=late))
        self.cluster: Cluster = _Client(cluster, self.wire, self._watch, referee)

    async def think(self, view: View, decide: Callable[[View], T]) -> T:
        if self._dice.roll(Kind.PLAN_ERROR):
            raise InjectedError("a decision has failed")
        if fault := self._dice.roll(Kind.PLAN_SLOW):
            result = decide(view.snapshot())
            await asyncio.sleep(self._dice.duration(fault))
            return result
        return decide(view)

    async def live(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs the controller until a fault ends it. Returns when it is time for the next to start."""
        dice = self._dice
        async with asyncio.TaskGroup() as owner:
            clocks = (self._end_by_the_clock(each) for each in dice.of(Kind.CRASH, Kind.LEADER_CHANGE))
            tasks = [owner.create_task(each) for each in (run(), *clocks)]
            fault = await asyncio.shield(self.wire.cut)
            self._referee.interrupted(dice.now())
            for task in tasks:
                task.cancel()
        await asyncio.sleep(_HANDOVER if fault.kind is Kind.LEADER_CHANGE else 1 + dice.duration(fault))

    async def _end_by_the_clock(self, fault: Fault) -> None:
        async for _ in self._dice.minutes(fault):
            if self._dice.hits(fault):
                self.wire.end(fault)
                return

    def _bar(self) -> str:
        since = min(self._watch.broken_since.values(), default=None)
        return "a watch is broken" if since is not None and self._dice.now() > since + _FENCED_AFTER else ""


class _Client:
    """The cluster over the wire. It tells the referee what the replica could know when it acts."""

    def __init__(self, cluster: MemoryCluster, wire: Wire, watch: Watch, referee: Referee) -> None:
        self._cluster, self._wire, self._watch, self._referee = cluster, wire, watch, referee
        self._port, self._sight = wire.to(cluster, CLUSTER), Sight()
        self._now = asyncio.get_running_loop().time

    def __getattr__(self, name: str) -> Any:
        return getattr(self._port, name)

    @property
    def current(self) -> bool:
        return self._cluster.current and not self._watch.broken_since

    async def watch(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        def see(event: Event) -> None:
            self._sight.see(event, self._now())
            deliver(event)

        self._referee.handed_over()
        await self._watch.run(see, synced)

    async def create_claim(self, claim: NodeClaim) -> NodeClaim:
        self._referee.claiming(self._sight.queues, self._now())
        stored = await self._port.create_claim(claim)
        self._watch.expect(stored)
        return stored

    async def update(self, old: Written, new: Written) -> Written:
        stored = await self._port.update(old, new)
        self._sight.see(Event(stored), self._now())
        return stored

    async def evict(self, pod: Pod, **options: Any) -> None:
        sender = Sender(self, min(self._now(), self._watch.complete_until))

        async def send() -> None:
            self._referee.sender = sender
            await self._cluster.evict(pod, **options)

        await self._wire.carry(CLUSTER, "evict", send)

    async def bind(self, pod: Pod, placement: Placement) -> None:
        sent = self._sight.sending(pod, placement.node, self._now(), self._watch.complete_until)
        self._referee.sent(sent)
        try:
            await self._wire.carry(CLUSTER, "bind", functools.partial(self._cluster.bind, pod, placement))
        except PortError as error:
            self._sight.failed(pod)
            if not isinstance(error, UnansweredError):
                self._referee.refused(sent, self._now())
            raise
