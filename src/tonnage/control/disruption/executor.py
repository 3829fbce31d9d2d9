"""The one way in which a node is removed: checks a command, buys its nodes, and starts its `Execution`."""

import asyncio
from collections.abc import Awaitable, Callable, Set

from msgspec import structs

from tonnage.control.disruption.backends import Backends
from tonnage.control.disruption.execution import AFTER_FAILURE, Execution
from tonnage.control.disruption.marks import Marks
from tonnage.control.disruption.pacing import Pacer
from tonnage.control.disruption.surge import DetachedPods
from tonnage.control.provisioning.buyer import Buyer
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Part
from tonnage.decide.disruption import validation
from tonnage.decide.disruption.candidates import overrides_pods
from tonnage.decide.disruption.commands import note_begun
from tonnage.decide.disruption.deadlines import is_soon_forced
from tonnage.decide.disruption.evacuation import orphans
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.decide.disruption.pods import tenants
from tonnage.decide.disruption.survey import Memory, Survey
from tonnage.model.disruption import DELETED
from tonnage.model.market import Market
from tonnage.model.plan import Command
from tonnage.ports.errors import PortError
from tonnage.state.avoidance import Avoid
from tonnage.state.replacement_holds import replacement_key


class Executor:
    def __init__(
        self,
        hub: Hub,
        backends: Backends,
        buyer: Buyer,
        pacer: Pacer,
        market: Callable[[], Awaitable[Market]],
    ) -> None:
        self.hub, self.backends, self.pacer, self._buyer, self._market = hub, backends, pacer, buyer, market
        self.marks = Marks(hub, backends)
        self.listeners: list[Callable[[], None]] = []  # Told when a command has ended, either way.
        self.parts: dict[str, Part] = {
            "execute": self._run,
            "mark nodes": self.marks.reconciler.run,
            "reattach pods": DetachedPods(hub).reconciler.run,
        }
        self._begun: asyncio.Queue[Execution] = asyncio.Queue()
        self._memory = Memory()
        self._within_budget: dict[object, float] = {}

    def begin(self, command: Command) -> None:
        """Buys the nodes of a command that stands, holds room for its pods, and starts it."""
        hub = self.hub
        if command.reason == DELETED:
            command = self._for_remaining_pods(command)
        names = self._buy(command)
        note_begun(hub.view, command, hub.now(), names)
        if command.reason != DELETED:
            command = structs.replace(command, bought=(*command.bought, *names.values()))
            self._begun.put_nowait(Execution(self, command))

    async def try_dry(self, command: Command) -> Command | None:
        """Asks for each eviction as a dry run, so that nothing is bought for a pod that may not leave.

        Returns None if the command must not begin. An evacuation goes on without such pods.
        """
        hub, refused = self.hub, set()
        for pod in command.pods if command.launches else ():
            machine = hub.view.machine(pod.node_name)
            is_going = machine and (command.reason == DELETED or overrides_pods(machine, command.reason))
            if machine and is_going and is_soon_forced(pod, machine, hub.now()):
                continue  # It needs its room whatever the answer, and after a spot notice at once.
            try:
                await hub.cluster.evict(pod, dry_run=True)
            except PortError as error:
                message = f"pod {pod.key} cannot be evicted: {error}"
                if is_going:
                    hub.view.avoided.add(Avoid.VICTIM, pod.key, hub.now(), AFTER_FAILURE)
                    refused.add(replacement_key(pod))
                    continue
                hub.view.avoided.add(
                    Avoid.NODE_REMOVAL, pod.node_name, hub.now(), AFTER_FAILURE, message=message
                )
                if machine and machine.node:
                    hub.cluster.announce(machine.node, "DisruptionBlocked", f"It stays: {message}")
                return None
        return structs.replace(
            command,
            pods=tuple(pod for pod in command.pods if replacement_key(pod) not in refused),
            holds=tuple(hold for hold in command.holds if hold.pod not in refused),
        )

    def can_afford(self, command: Command, market: Market, claims_seen: Set[str]) -> bool:
        if command.over_limit:  # Its pool has no room, so any other purchase may have been the last.
            return self.hub.view.claims.keys() <= claims_seen
        return not command.launches or self._buyer.can_afford(command.launches, market, claims_seen)

    def over_budget(self, command: Command) -> str:
        """Counting takes a look at every node, so the commands of one pool share a recent "no"."""
        hub, machines = self.hub, filter(None, map(self.hub.view.machine, command.nodes))
        key = command.reason, frozenset((machine.pool, machine.group) for machine in machines)
        self._within_budget = {each: at for each, at in self._within_budget.items() if hub.now() < at + 1}
        if key in self._within_budget:
            return ""
        if not (why := validation.over_budget(hub.view, command, hub.now(), hub.config.settings)):
            self._within_budget[key] = hub.now()
        return why

    async def no_longer_pays(self, command: Command) -> str:
        hub, market = self.hub, await self._market()
        survey = Survey(hub.view, market, hub.now(), hub.config.settings, self._memory)
        return validation.no_longer_pays(survey, command, command.bought)

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as owner:
            while True:
                execution = await self._begun.get()
                owner.create_task(execution.run(), name=f"command {execution.command.nodes[0]}")

    def still_stands(self, command: Command) -> bool:
        """Checks the command against the current view, as it may have been planned on a snapshot."""
        hub, view, settings = self.hub, self.hub.view, self.hub.config.settings
        if command.reason == DELETED:
            return hub.may_act
        drained = {
            name
            for name in command.nodes
            if not ((m := view.machine(name)) and overrides_pods(m, command.reason))
        }
        present = {(pod.key, pod.uid) for name in drained for pod in tenants(view, name)}
        targets = {hold.node for hold in command.holds} - {launch.name for launch in command.launches}
        return (
            hub.may_act
            and present == {(pod.key, pod.uid) for pod in command.pods if pod.node_name in drained}
            and all(view.machine(name) for name in targets)
            and view.disrupting.keys().isdisjoint([*command.nodes, *targets])
            and not validation.objection(view, command, command.nodes, hub.now(), settings, pdbs=True)
            and not validation.over_budget(view, command, hub.now(), settings)
        )

    def _for_remaining_pods(self, command: Command) -> Command:
        """Drops the holds of pods evicted since the plan: their successors are planned like any pod."""
        view, now = self.hub.view, self.hub.now()
        machines = filter(None, map(view.machine, command.nodes))
        wanted = {
            replacement_key(pod) for each in machines for pod in orphans(view, each, now, PdbTally(view))
        }
        return structs.replace(command, holds=tuple(hold for hold in command.holds if hold.pod in wanted))

    def _buy(self, command: Command) -> dict[str, str]:
        """Buys the command's nodes and holds room for its pods. Returns claim names by launch."""
        hub, wanted = self.hub, {hold.pod for hold in command.holds}
        names = {
            launch.name: self._buyer.buy(launch, pods, "Replacement")
            for launch in command.launches
            if (pods := tuple(key for key in launch.claim.planned_pods if key in wanted)) or not launch.pods
        }
        for hold in command.holds:
            hub.hold(structs.replace(hold, node=names.get(hold.node, hold.node)))
        return names
