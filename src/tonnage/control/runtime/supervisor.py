"""Keeps the controller's loops running: a failure is logged, counted if it is a bug, and tried again."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Kind
from tonnage.ports.errors import ConflictError, PortError
from tonnage.state.avoidance import Backoff

log = logging.getLogger(__name__)

T = TypeVar("T")
Part = Callable[[], Coroutine[Any, Any, None]]

DECISION_FAILED = "DecisionFailed"
_HEALTHY_AFTER = 120.0  # A part that has run for this long starts its back-off anew.
_RETRY = Backoff(first=1.0, longest=60.0)


def backoff(failures: int) -> float:
    return _RETRY.seconds(failures)


class Alarm:
    """Wakes a waiting loop. Any number of rings before a wait count as one."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, most_seconds: float | None = None) -> bool:
        """Returns whether it rang before the time was up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(most_seconds):
                await self._rung.wait()
        rung = self._rung.is_set()
        self._rung.clear()
        return rung

    async def until_quiet(self, idle: float, deadline: float, now: Callable[[], float]) -> None:
        """Waits until it has not rung for `idle` seconds, or until `deadline`."""
        while now() < deadline and await self.wait(min(idle, deadline - now())):
            pass


class DecisionError(PortError):
    """A bug that has been logged and counted. Like a failed call, it may be tried again."""


def report(hub: Hub, doing: str, error: Exception) -> None:
    """Logs a failed call in one line. Anything else is a bug, which is counted and gets its traceback."""
    if not isinstance(error, PortError):
        log.error("%s has failed, and will be tried again", doing, exc_info=error)
        hub.journal.record(Kind.REFUSED, "tonnage", DECISION_FAILED, _describe(error))
    elif not isinstance(error, DecisionError):
        log.log(_level(error), "%s: %s", doing, error)


@contextlib.contextmanager
def surviving(hub: Hub) -> Iterator[None]:
    """Turns a bug into a DecisionError, for a caller that has more to do about it than try again."""
    try:
        yield
    except PortError:
        raise
    except hub.config.survives as error:
        report(hub, "a decision", error)
        raise DecisionError(_describe(error)) from error


def _level(error: PortError) -> int:
    """A conflict is routine, and a retry mends it."""
    return logging.DEBUG if isinstance(error, ConflictError) else logging.WARNING


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _describe(error.exceptions[0])
    return f"{type(error).__name__}: {error}"


async def supervise(hub: Hub, parts: Mapping[str, Part]) -> None:
    """Runs the parts and the watch of the cluster until cancelled.

    Only an error of the watch reaches the caller. The view may then lack an event, or hold half of one,
    and nothing but a new process mends that.
    """
    async with asyncio.TaskGroup() as owner:
        for name, part in parts.items():
            owner.create_task(supervised(hub, name, part), name=f"supervise {name}")
        owner.create_task(hub.run(), name="watch")


async def supervised(hub: Hub, name: str, part: Part) -> None:
    """Runs `part` until it returns, and starts it again with back-off whenever it raises."""
    failures = 0
    while True:
        began = hub.now()
        try:
            # In a task of its own, as a TaskGroup that fails may leave its task marked as cancelled.
            return await asyncio.create_task(part(), name=name)
        except (PortError, hub.config.survives) as error:
            _heed_cancellation()
            report(hub, name, error)
        failures = 1 if hub.now() - began > _HEALTHY_AFTER else failures + 1
        await asyncio.sleep(backoff(failures))


def _heed_cancellation() -> None:
    """Raises CancelledError if the task is being cancelled, as an error may have replaced the first."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def always() -> bool:
    """Returns True: the `ready` of a step that may run during a pause, or on a stale view."""
    return True


async def rounds(
    hub: Hub,
    doing: str,
    alarm: Alarm,
    step: Callable[[], Awaitable[float | None]],
    *,
    rest: float = 1.0,
    ready: Callable[[], bool] | None = None,
) -> None:
    """Runs `step` once the cluster is read, at each ring, and at the time that it returns.

    Steps are at least `rest` seconds apart, and wait for `ready`, by default `hub.may_act`. One that
    raises is tried again with back-off. A ring cuts that short after a failed call, but not after a bug.
    """
    await hub.synced.wait()
    failures = 0
    while True:
        if not (ready() if ready else hub.may_act):
            await alarm.wait(hub.config.vm_poll)
            continue
        await alarm.wait(0)
        try:
            due, failures, pause = await step(), 0, rest
        except (PortError, hub.config.survives) as error:
            _heed_cancellation()
            report(hub, doing, error)
            failures += 1
            due = hub.now() + backoff(failures)
            pause = rest if isinstance(error, PortError) else max(rest, backoff(failures))
        await asyncio.sleep(pause)
        await alarm.wait(None if due is None else max(due - hub.now(), 0))


async def retried(
    write: Callable[[], Awaitable[T]], tries: int, final: tuple[type[PortError], ...] = ()
) -> T:
    """Calls `write` up to `tries` times, with back-off. A `final` error is raised at once."""
    for failures in range(1, tries):
        try:
            return await write()
        except final:
            raise
        except PortError as error:
            log.log(_level(error), "%s; trying again", error)
        await asyncio.sleep(backoff(failures))
    return await write()


class Reconciler:
    """Runs `reconcile(key)` after each `enqueue(key)`, never twice at once for one key.

    It may return how many seconds later to run again. A key that raises is retried with back-off.
    """

    def __init__(
        self,
        hub: Hub,
        name: str,
        reconcile: Callable[[str], Awaitable[float | None]],
        workers: int,
        queue: asyncio.Queue[str] | None = None,
    ) -> None:
        """Keys are taken in order of arrival, unless `queue` has an order of its own."""
        self._hub, self._name, self._reconcile, self._workers = hub, name, reconcile, workers
        self._queue = queue or asyncio.Queue()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def enqueue(self, key: str) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._running:
                self._queue.put_nowait(key)

    def enqueue_in(self, seconds: float, key: str) -> None:
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.enqueue, key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as owner:
                for number in range(self._workers):
                    owner.create_task(self._work(), name=f"{self._name}-{number}")
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._wanted.remove(key)
            self._running.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            again = await self._attempt(key)
            self._running.remove(key)
            if key in self._wanted:
                self._queue.put_nowait(key)
            elif again is not None:
                self.enqueue_in(again, key)

    async def _attempt(self, key: str) -> float | None:
        try:
            again = await self._reconcile(key)
        except (PortError, self._hub.config.survives) as error:
            self._failures[key] = self._failures.get(key, 0) + 1
            report(self._hub, f"{self._name} {key}", error)
            return backoff(self._failures[key])
        self._failures.pop(key, None)
        return again
