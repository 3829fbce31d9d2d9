"""Binds pods as soon as there is room for them, without waiting for a batch or a solver."""

from collections.abc import Callable

from tonnage.control.binder import Binder
from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm
from tonnage.decide.quick import bind_now
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage


class Scheduler:
    def __init__(self, hub: Hub, left_over: Callable[[bool], None]) -> None:
        """`left_over` is told that pods found no room, and whether some of them are new."""
        self._hub, self._left_over = hub, left_over
        self._alarm = Alarm()
        self._arrived: dict[str, None] = {}
        self._daemons: dict[str, Pod] = {}  # Pending, and ours to bind.
        self._room_may_have_opened = True
        self._held_since: dict[str, float] = {}  # For pods whose node is Ready.
        self.binder = Binder(hub, rested=self._retry)
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(self._on_release)

    def wake(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        hub = self._hub
        await hub.synced.wait()
        while True:
            self._schedule()
            oldest = min(self._held_since.values(), default=None)
            await self._alarm.wait(None if oldest is None else oldest + hub.config.hold_timeout - hub.now())

    def _on_event(self, event: Event) -> None:
        view, pod = self._hub.view, event.obj
        if isinstance(pod, Pod) and pod.is_daemon:
            self._daemons.pop(pod.key, None)
            if pod.pending and not event.gone and self._hub.config.settings.binds(pod):
                self._daemons[pod.key] = pod
        if isinstance(pod, Pod) and pod.key in view.unplaced:
            self._retry(pod.key)
        elif view.unplaced or view.holds or self._daemons:
            self._room_may_have_opened = True
            self._alarm.ring()

    def _on_release(self, pod: Pod, placement: Placement) -> None:
        self._room_may_have_opened = True
        self._alarm.ring()

    def _retry(self, key: str) -> None:
        self._arrived[key] = None
        self._alarm.ring()

    def _schedule(self) -> None:
        view, settings = self._hub.view, self._hub.config.settings
        arrived, self._arrived = self._arrived, {}
        keys = (
            view.unplaced if self._room_may_have_opened else [key for key in arrived if key in view.unplaced]
        )
        self._room_may_have_opened = False
        pods = [view.unplaced[key] for key in keys if settings.plans_for(view.unplaced[key])]
        daemons = [pod for key, pod in self._daemons.items() if key not in view.assumed]
        ours = [pod for pod in (*daemons, *pods) if settings.binds(pod) and pod.key not in self._hub.resting]
        quick = bind_now(view, ours, self._held_on(Stage.STARTING), settings)
        for placement in quick.binds:
            self.binder.bind(placement)
        for key in (*quick.released, *self._overdue()):
            self._hub.release(key)
        if left := [pod.key for pod in pods if pod.key in view.unplaced]:
            self._left_over(any(key in arrived for key in left))

    def _held_on(self, latest: Stage) -> list[str]:
        fleet = self._hub.view.fleet
        return [key for key in self._hub.view.holds if fleet.stage[fleet.census.residents[key].row] <= latest]

    def _overdue(self) -> list[str]:
        now = self._hub.now()
        self._held_since = {key: self._held_since.get(key, now) for key in self._held_on(Stage.READY)}
        overdue = [
            key for key, since in self._held_since.items() if now >= since + self._hub.config.hold_timeout
        ]
        for key in overdue:
            del self._held_since[key]
        return overdue
