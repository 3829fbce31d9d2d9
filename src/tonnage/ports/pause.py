"""An operator's pause, as the controllers see it."""

from collections.abc import Callable

from msgspec import Struct


class Pause(Struct, frozen=True, kw_only=True):
    since: float
    until: float | None = None  # Set once it is over.
    reason: str = ""
    everything: bool = False  # No pod is bound either.

    def __str__(self) -> str:
        return f"Tonnage is paused ({self.reason})" if self.reason else "Tonnage is paused"


class PauseSwitch:
    def __init__(self) -> None:
        self._latest: Pause | None = None
        self.listeners: list[Callable[[], None]] = []

    @property
    def current(self) -> Pause | None:
        """The pause in force, if any."""
        return self._latest if self._latest and self._latest.until is None else None

    @property
    def stops_binding(self) -> bool:
        return self.current is not None and self.current.everything

    def set(self, latest: Pause | None) -> None:
        before, self._latest = self.current, latest
        for listener in self.listeners if self.current != before else ():
            listener()

    def extended(self, began: float, deadline: float) -> float:
        """Returns the deadline, extended by the time that the latest pause took from it."""
        over = self._latest
        if over is None or over.until is None or deadline <= max(began, over.since):
            return deadline
        return deadline + max(over.until - max(began, over.since), 0)
