"""Removes nodes that have run empty. A node is closed first, and kept after all if a pod still reaches it."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm, backoff, severity
from tonnage.control.termination import close, reopen
from tonnage.decide.shrink import empty_nodes, is_idle
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pools import NodePool
from tonnage.model.taints import DISRUPTED
from tonnage.ports import PortError
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._alarm = Alarm()
        self._suspects: dict[str, None] = {}  # Nodes that may have become empty, or have ceased to be.
        self._empty_since: dict[str, float] = {}
        self._closed_at: dict[str, float] = {}
        self._failures: Counter[str] = Counter()  # While the node has been empty.
        self._retry_at: dict[str, float] = {}
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(lambda pod, placement: self._notice())
        hub.nudge_listeners.append(self._notice)
        hub.brake.listeners.append(self._alarm.ring)

    async def run(self) -> None:
        hub = self._hub
        await hub.synced.wait()
        while True:
            self._notice()
            due = await self._sweep()
            await self._alarm.wait(None if due is None else due - hub.now())

    def _notice(self) -> None:
        """Looks at the nodes that pods have left, and those that a move may have failed to open again."""
        vacated, nodes = self._hub.view.vacated, self._hub.view.nodes
        for name in vacated:
            self._empty_since.pop(name, None)  # It was in use a moment ago, so its time starts anew.
            is_closed = name in self._closed_at or (name in nodes and DISRUPTED in nodes[name].taints)
            if is_closed or self._if_idle(name):
                self._suspects[name] = None
                self._alarm.ring()
        vacated.clear()

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if isinstance(obj, Node | NodeClaim):
            self._suspects[obj.name if isinstance(obj, Node) else obj.node_name] = None
            self._alarm.ring()
        elif isinstance(obj, NodePool):
            self._alarm.ring()
        self._notice()

    def _if_idle(self, name: str) -> Machine | None:
        """Only a node with a claim of ours is ours to remove."""
        machine = self._hub.view.machine(name)
        ours = machine and machine.claim and machine.claim.node_class
        return machine if machine and ours and is_idle(self._hub.view, machine) else None

    async def _sweep(self) -> float | None:
        hub = self._hub
        if not hub.may_act:  # A node that looks empty may not be.
            await self._reopen_all()
            self._empty_since, self._suspects = {}, self._suspects | dict.fromkeys(self._empty_since)
            return hub.now() + hub.config.empty_for
        for name in [*self._suspects, *self._empty_since, *self._retry_at]:
            self._suspects.pop(name, None)
            await self._attempt(self._track, name)
        ripe_at = {name: since + hub.config.empty_for for name, since in self._empty_since.items()}
        # A pod whose bind failed comes back for its node. Were that gone, each retry would buy another.
        ripe_at.update((name, hub.now() + hub.config.empty_for) for name in hub.resting.values())
        for name, retry_at in self._retry_at.items():
            ripe_at[name] = max(ripe_at.get(name, retry_at), retry_at)
        wake_ups = [at for at in ripe_at.values() if at > hub.now()]
        if self._empty_since:
            ripe = {name for name in self._empty_since if ripe_at[name] <= hub.now()}
            shrink = empty_nodes(hub.view, hub.now(), hub.view.nodes.keys() - ripe, hub.config.settings.caps)
            going = [removal.node for removal in shrink.removals]
            for name in [name for name in self._closed_at if name not in going]:
                await self._attempt(self._reopen, name)
            for name in going:
                await self._attempt(self._remove, name)
            wake_ups += [] if shrink.changes_at is None else [shrink.changes_at]
        wake_ups += [
            at + hub.config.closed_for for name, at in self._closed_at.items() if name not in self._retry_at
        ]
        return min([*wake_ups, *self._retry_at.values()], default=None)

    async def _reopen_all(self) -> None:
        """A pause leaves no node closed, even if an earlier run closed it."""
        hub = self._hub
        if hub.cluster.current:
            for name in [name for name, node in hub.view.nodes.items() if DISRUPTED in node.taints]:
                await self._attempt(self._reopen, name)

    async def _attempt(self, step: Callable[[str], Awaitable[None]], name: str) -> None:
        """A node whose writes fail backs off alone, and leaves its share of the budget to the others."""
        if self._hub.now() < self._retry_at.get(name, 0):
            return
        try:
            await step(name)
        except PortError as error:
            log.log(severity(error), "removing empty node %s: %s", name, error)
            self._failures[name] += 1
            self._retry_at[name] = self._hub.now() + backoff(self._failures[name])
            self._alarm.ring()
        else:
            self._retry_at.pop(name, None)
            if name not in self._empty_since:
                del self._failures[name]

    async def _track(self, name: str) -> None:
        machine = self._if_idle(name)
        if machine is None or name not in self._closed_at:
            await self._reopen(name)  # Also lifts a taint that an earlier run left behind.
        if machine is None:
            self._empty_since.pop(name, None)
        elif name not in self._empty_since and machine.claim:
            # On the claim, so that consolidateAfter counts from here for `plan` too.
            await self._hub.update(machine.claim, last_pod_event_at=self._hub.now())
            self._empty_since[name] = self._hub.now()

    async def _remove(self, name: str) -> None:
        hub, machine = self._hub, self._if_idle(name)  # Looked up afresh: earlier writes took time.
        if not (machine and machine.node and machine.claim):
            return
        if name not in self._closed_at or DISRUPTED not in machine.node.taints:
            hub.view.scaling_down.add(name)
            await close(hub, machine.node)
            self._closed_at[name] = hub.now()
        elif hub.now() >= self._closed_at[name] + hub.config.closed_for and hub.may_act:
            await hub.confirm_pods_on(name)
            if not (self._if_idle(name) and hub.may_act):
                return
            await hub.delete(machine.claim, "Empty", "no pod needs it")
            hub.cluster.announce(machine.claim, "DisruptionTerminating", "Disrupting NodeClaim: Empty")
            log.info("removing node %s, which is empty", name)
            del self._closed_at[name]
            hub.view.scaling_down.discard(name)

    async def _reopen(self, name: str) -> None:
        machine = self._hub.view.machine(name)
        node, claim = (machine.node, machine.claim) if machine else (None, None)
        is_going = name in self._hub.view.moving or (machine and machine.stage is Stage.LEAVING)
        if node and claim and claim.node_class and not is_going:
            await reopen(self._hub, node)
        self._closed_at.pop(name, None)
        self._hub.view.scaling_down.discard(name)
