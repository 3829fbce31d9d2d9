"""Times one contender as it binds one burst of pods."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Sequence

from msgspec import Struct

from benchmarks.binding.cluster import WARM_UP, BenchmarkError, Cluster
from benchmarks.binding.workloads import Burst, misplaced
from benchmarks.processes import cpu_seconds
from tonnage.sandbox.processes import Child

_STALLED_AFTER_S = 60
_EVENTS_END_AFTER_S = 2.0  # Events have stopped if none comes for this long.


class Result(Struct, frozen=True):
    pods: int
    bound_s: float  # Until the last bind.
    done_s: float  # Until the last bind and the last Event.
    events: int
    cpu_s: float  # The scheduler's.
    server_cpu_s: float  # The API server's and etcd's.
    created_s: float  # How long making the pods took, if that was timed too.


class Heat:
    def __init__(
        self, cluster: Cluster, burst: Burst, scheduler: Child | None = None, servers: Sequence[Child] = ()
    ) -> None:
        self._cluster, self._burst, self._scheduler, self._servers = cluster, burst, scheduler, servers
        self._bound_at: list[float] = []
        self._early_events = 0

    @contextlib.asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as owner:
            watch = owner.create_task(self._cluster.time_binds(self._burst.namespace, self._bound_at))
            yield
            watch.cancel()

    async def warm_up(self, *, events: bool) -> None:
        """Waits for one pod to be bound, which shows that the scheduler has read the cluster."""
        cluster, namespace, pod = self._cluster, self._burst.namespace, self._burst.pod(0)
        pod["metadata"]["name"] = WARM_UP
        await cluster.create("pods", [pod], namespace)
        began = time.monotonic()
        while not any(each.node_name for each in await cluster.pods(namespace)):
            await self._pause(began)
        self._early_events, _ = await self._await_events(int(events))
        await cluster.delete("pods", [WARM_UP], namespace)

    async def stopped(self) -> None:
        await self._until(lambda: bool(os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WNOHANG)))

    async def release_backlog(self, *, events: bool) -> Result:
        """Creates the pods while the scheduler is stopped, so that creating them is not timed."""
        os.kill(self._pid, signal.SIGSTOP)
        await self._create_pods()
        began, cpu_before = time.monotonic(), self._cpu_s()
        os.kill(self._pid, signal.SIGCONT)
        return await self._finish(began, cpu_before, 0, events)

    async def let_arrive(self, *, events: bool) -> Result:
        began, cpu_before = time.monotonic(), self._cpu_s()
        await self._create_pods()
        return await self._finish(began, cpu_before, time.monotonic() - began, events)

    async def check(self) -> None:
        pods = await self._cluster.pods(self._burst.namespace)
        if len(pods) != self._burst.pods:
            raise BenchmarkError(f"{len(pods)} of the {self._burst.pods} pods are left")
        if faults := list(misplaced(self._cluster.nodes, pods)):
            raise BenchmarkError(f"{len(faults)} rules are broken. The first: {faults[0]}")

    async def _create_pods(self) -> None:
        await self._cluster.create(
            "pods", map(self._burst.pod, range(self._burst.pods)), self._burst.namespace
        )

    async def _finish(
        self, began: float, before: tuple[float, float], created_s: float, events: bool
    ) -> Result:
        pods = self._burst.pods
        await self._until(lambda: len(self._bound_at) >= pods)
        count, written_at = await self._await_events(self._early_events + pods * events)
        own, servers = (after - was for after, was in zip(self._cpu_s(), before, strict=True))
        bound_s = self._bound_at[-1] - began
        done_s = max(bound_s, written_at - began) if count > self._early_events else bound_s
        return Result(pods, bound_s, done_s, count - self._early_events, own, servers, created_s)

    async def _await_events(self, wanted: int) -> tuple[int, float]:
        """Waits until Events are complete or stop coming. Returns their count and the last's time."""
        count, grew_at = -1, 0.0
        while True:
            asked_at = time.monotonic()
            if (seen := await self._cluster.count_events(self._burst.namespace)) > count:
                count, grew_at = seen, asked_at
            if count >= wanted or asked_at - grew_at > _EVENTS_END_AFTER_S:
                return count, grew_at
            await asyncio.sleep(0.05)

    async def _until(self, condition: Callable[[], bool]) -> None:
        began = time.monotonic()
        while not condition():
            await self._pause(began)

    async def _pause(self, waiting_since: float) -> None:
        """Sleeps briefly. Raises if a process has died or binding has stalled."""
        for child in filter(None, (self._scheduler, *self._servers)):
            child.check()
        if time.monotonic() - max([waiting_since, *self._bound_at[-1:]]) > _STALLED_AFTER_S:
            raise BenchmarkError(
                f"scheduler {self._burst.scheduler} has bound {len(self._bound_at)} pods, "
                f"and none for {_STALLED_AFTER_S} s. Is it running, under that schedulerName?"
            )
        await asyncio.sleep(0.02)

    @property
    def _pid(self) -> int:
        assert self._scheduler is not None
        return self._scheduler.process.pid

    def _cpu_s(self) -> tuple[float, float]:
        def used(children: Sequence[Child]) -> float:
            return sum(cpu_seconds(child.process.pid) for child in children)

        return used([self._scheduler] if self._scheduler else []), used(self._servers)
