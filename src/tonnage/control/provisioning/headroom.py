"""Keeps `view.headroom` and the buffers' statuses as the latest plan has them, and counts what they cost."""

from collections.abc import Callable, Mapping

from tonnage.control.provisioning.probes import futile
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Reconciler
from tonnage.decide.capacity.headroom.refill import Seats, by_node, room_at_hand
from tonnage.decide.capacity.headroom.seating import idle_nodes
from tonnage.model.buffers import Headroom, buffer_of
from tonnage.model.nodes import Condition
from tonnage.model.plan import Plan, Purpose
from tonnage.state.avoidance import Avoid
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR


class HeadroomKeeper:
    def __init__(self, hub: Hub, replan: Callable[[], None]) -> None:
        self._hub, self._replan = hub, replan
        self._on_trial: dict[str, set[str]] = {}  # Claims in flight, and the buffers that they are for.
        self._spent, self._counted_at = 0.0, hub.now()
        self.headroom: dict[str, Headroom] = {}
        self._reporter = Reconciler(hub, "report buffer", self._report, 2)
        self.parts = {"find headroom": self._find_room, "report buffers": self._reporter.run}
        hub.listeners.append(lambda event: self._notice())
        hub.hold_listeners.append(lambda placement: self._notice())
        hub.release_listeners.append(lambda pod, placement: self._notice())

    def usd(self, until: float) -> float:
        """What headroom has cost since the start."""
        rate = sum(each.usd_per_hour for each in self.headroom.values())
        return self._spent + rate * max(until - self._counted_at, 0) / HOUR

    @property
    def has_work(self) -> bool:
        return bool(self._hub.view.buffers or self.headroom or self._hub.view.headroom)

    def _notice(self) -> None:
        if self.has_work:
            self._replan()

    async def _find_room(self) -> None:
        await self._hub.synced.wait()
        # With no await between, so nothing is taken for empty first.
        self._show(room_at_hand(self._hub.view, self._hub.now()))

    def planned(self, plan: Plan, names: Mapping[str, str], *, is_sound: bool) -> None:
        """Records a plan's headroom, and its statuses if it `is_sound`. `names` maps launches to claims."""
        hub = self._hub
        seats = {names.get(node, node): pods for node, pods in by_node(plan.headroom).items()}
        self._show({node: pods for node, pods in seats.items() if hub.view.machine(node)})
        if not is_sound:
            return
        for launch in plan.launches:
            if launch.purpose is Purpose.HEADROOM:
                self._on_trial[names[launch.name]] = set(map(buffer_of, seats[names[launch.name]]))
        self._spent, self._counted_at = self.usd(hub.now()), hub.now()
        before, self.headroom = self.headroom, {each.buffer.key: each for each in plan.headroom}
        for key, each in self.headroom.items():
            if (was := before.get(key)) is None or (was.buffer, _state(was)) != (each.buffer, _state(each)):
                self._reporter.enqueue(key)

    def end_trials(self) -> None:
        """Backs a buffer off if a node bought for it holds none of its room, or it would buy for ever."""
        hub, view = self._hub, self._hub.view
        self._on_trial = {name: keys for name, keys in self._on_trial.items() if name in view.claims}
        joined = {name: each for name in self._on_trial if (each := view.machine(name)) and each.node}
        if not joined:
            return
        seats = room_at_hand(view, self._hub.now())
        seated, unused = {pod.key for pods in seats.values() for pod in pods}, idle_nodes(view) - seats.keys()
        for name, machine in joined.items():
            if machine.stage is not Stage.LEAVING and machine.name in unused and not machine.stalled:
                for buffer in filter(None, map(view.buffers.get, self._on_trial[name])):
                    is_new = not view.avoided.get(
                        Avoid.BUFFER, buffer.key, hub.now()
                    )  # A batch fails as one.
                    if is_new and any(pod.key not in seated for pod in buffer.pods()):
                        view.avoided.add(Avoid.BUFFER, buffer.key, hub.now(), futile(hub.config))
            elif machine.stage is Stage.READY:
                view.avoided.forget(Avoid.BUFFER, *map(buffer_of, seats.get(machine.name, ())))
            if machine.stage <= Stage.READY:
                del self._on_trial[name]

    def _show(self, seats: Seats) -> None:
        view = self._hub.view
        freed, view.headroom = view.headroom.keys() - seats.keys(), seats
        if freed:
            view.vacated.update(dict.fromkeys(sorted(freed & view.nodes.keys())))
            self._hub.nudge()

    async def _report(self, key: str) -> None:
        if each := self.headroom.get(key):
            await self._hub.cluster.report_buffer(each.buffer, _state(each))


def _state(headroom: Headroom) -> Condition:
    buffer, coming = headroom.buffer, len(headroom.seats) - headroom.ready
    if buffer.fault:
        return Condition("Provisioning", False, "NotReadyForProvisioning", buffer.fault.message)
    if not buffer.replicas:
        return Condition("Provisioning", False, "BufferEmpty", "It comes to no pods")
    if headroom.ready == buffer.replicas:
        return Condition(
            "Provisioning", True, "FitsExistingCapacity", f"There is room for all {buffer.replicas}"
        )
    message = f"Of {buffer.replicas} pods, {headroom.ready} have room and {coming} will on starting nodes"
    message += f". For each of the others, {headroom.message}" if headroom.message else ""
    return Condition("Provisioning", False, "RequiresNewCapacity", message)
