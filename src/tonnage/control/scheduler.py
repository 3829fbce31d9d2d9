"""Binds pods as soon as there is room for them, without waiting for a batch or a solver."""

from collections.abc import Callable

from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm, Reconciler
from tonnage.decide.cycle import bind_now
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.ports import PortError
from tonnage.state.fleet import Stage


class Scheduler:
    def __init__(self, hub: Hub, left_over: Callable[[bool], None], released: Callable[[], None]) -> None:
        """`left_over` is told that pods found no room, and whether some of them are new."""
        self._hub, self._left_over, self._released = hub, left_over, released
        self._alarm = Alarm()
        self._arrived: dict[str, None] = {}
        self._room_may_have_opened = True
        self._held_since: dict[str, float] = {}  # For pods whose node is Ready and whose peers are not.
        self.binder = Reconciler("bind", self._bind, hub.config.writes_in_flight)
        hub.listeners.append(self._on_event)

    def wake(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        await self._hub.synced.wait()
        while True:
            self._schedule()
            oldest = min(self._held_since.values(), default=None)
            await self._alarm.wait(
                None if oldest is None else oldest + self._hub.config.hold_timeout - self._hub.now()
            )

    def _on_event(self, event: Event) -> None:
        view = self._hub.view
        if isinstance(event.obj, Pod) and event.obj.key in view.unplaced:
            self._arrived[event.obj.key] = None
        elif view.unplaced or view.holds:
            self._room_may_have_opened = True
        else:
            return
        self._alarm.ring()

    def _schedule(self) -> None:
        view = self._hub.view
        arrived, self._arrived = self._arrived, {}
        keys = (
            view.unplaced if self._room_may_have_opened else [key for key in arrived if key in view.unplaced]
        )
        self._room_may_have_opened = False
        quick = bind_now(view, [view.unplaced[key] for key in keys], self._hub.config.settings)
        for placement in quick.binds:
            view.assume(placement)
            self.binder.enqueue(placement.pod)
        released = [*quick.released, *self._overdue()]
        for key in released:
            view.release(key)
        self._released()
        if view.unplaced and (keys or released):
            self._left_over(any(key in view.unplaced for key in arrived))

    def _overdue(self) -> list[str]:
        view, now = self._hub.view, self._hub.now()
        fleet = view.fleet
        due = (key for key in view.holds if fleet.stage[fleet.census.residents[key].row] == Stage.READY)
        self._held_since = {key: self._held_since.get(key, now) for key in due}
        overdue = [
            key for key, since in self._held_since.items() if now >= since + self._hub.config.hold_timeout
        ]
        for key in overdue:
            del self._held_since[key]
        return overdue

    async def _bind(self, key: str) -> None:
        view = self._hub.view
        if placement := view.assumed.get(key):
            try:
                await self._hub.cluster.bind(view.pods[key], placement)
            except PortError:
                view.release(key)
                self._released()
                raise
        elif key in view.unplaced:  # Its bind failed, and the back-off is over.
            self._arrived[key] = None
            self._alarm.ring()
