"""Evicts a move's pods, a few of each workload at a time, each only while its successor's room is Ready."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection

from tonnage.control.hub import Hub
from tonnage.control.journal import Kind
from tonnage.decide.consolidate.eligibility import inseparable, tenants
from tonnage.decide.groups.pod_rules import goes_with_node
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.ports import PortError
from tonnage.state.history import Workload, workload_of

_POLL, _ASK_AGAIN = 1.0, 5.0
_AT_ONCE = 0.25  # Of a workload's pods, as in a Deployment's rolling update.
_TO_RECOVER = 60.0  # After this, a successor that is not Ready holds up no other eviction.
_STUCK_SECONDS = 60.0


class UndoneError(Exception):
    """The move cannot go on. The text says why."""


class Drain:
    def __init__(self, hub: Hub, nodes: Collection[str], reason: str) -> None:
        self._hub, self._reason = hub, reason
        self.left = list(nodes)
        self._evicted: dict[tuple[str, str], tuple[Workload, float]] = {}  # By key and uid.
        self._successors: dict[Workload, set[str]] = {}
        self._refused: dict[str, tuple[float, str]] = {}
        self._unevicted = Counter(workload_of(pod) for name in nodes for pod in tenants(hub.view, name))
        self._sizes = {workload: hub.view.replicas[workload] for workload in self._unevicted}

    async def run(
        self, check: Callable[[list[str]], None], emptied: Callable[[str], Awaitable[None]]
    ) -> None:
        """`check` raises if these nodes should stay after all. Ends when every node is `emptied`."""
        hub, progress_at = self._hub, self._hub.now()
        hub.listeners.append(self._on_event)
        try:
            while self.left:
                before = len(self._evicted), len(self.left)
                await self._step(check, emptied)
                if (len(self._evicted), len(self.left)) != before or self._terminating():
                    progress_at = hub.now()
                if hub.now() > progress_at + hub.config.drain_timeout:
                    why = next((why for _, why in self._refused.values()), "its pods have not left")
                    raise UndoneError(f"the drain is stuck: {why}")
                await asyncio.sleep(_POLL if self.left else 0)
        finally:
            hub.listeners.remove(self._on_event)

    def _most_at_once(self, workload: Workload) -> int:
        size = self._sizes.setdefault(workload, self._hub.view.replicas[workload])
        return math.ceil(_AT_ONCE * max(size, 1))

    async def _step(
        self, check: Callable[[list[str]], None], emptied: Callable[[str], Awaitable[None]]
    ) -> None:
        view = self._hub.view
        for name in self.left:
            check([name])
            await asyncio.sleep(0)  # Binding goes on meanwhile.
        busy = self._recovering()
        # The largest first: another scheduler may put a successor elsewhere, and small ones find room again.
        pods = sorted(
            (pod for name in self._at_work() for pod in tenants(view, name)), key=_size, reverse=True
        )
        for pod in pods:
            workload = workload_of(pod)
            if self._is_due(pod) and busy[workload] < self._most_at_once(workload):
                for each in filter(self._is_due, inseparable(view, pod)):
                    check([each.node_name])  # The last eviction took time.
                    busy[workload_of(each)] += await self._evict(each)
        for name in [name for name in self.left if not self._lingering(name)]:
            check([name])
            if not self._lingering(name):
                await emptied(name)
                self.left.remove(name)

    def _is_due(self, pod: Pod) -> bool:
        ask_at, _ = self._refused.get(pod.key, (0, ""))
        return (pod.key, pod.uid) not in self._evicted and self._hub.now() >= ask_at

    def _at_work(self) -> list[str]:
        view, most = self._hub.view, self._hub.config.settings.groups.max_drain_parallelism
        in_groups = [name for name in self.left if (machine := view.machine(name)) and machine.group]
        return [name for name in self.left if name not in in_groups[most:]]

    async def _evict(self, pod: Pod) -> bool:
        hub = self._hub
        if pod.key not in hub.view.pods or hub.view.awaits_room(pod):
            return False
        if self._unevicted[workload_of(pod)] <= 0:  # It tolerates the taint, or names the node.
            raise UndoneError(f"pod {pod.key} has come to node {pod.node_name} although that is closed")
        try:
            await hub.cluster.evict(pod)
        except PortError as error:
            self._refused[pod.key] = hub.now() + _ASK_AGAIN, f"pod {pod.key} cannot be evicted: {error}"
            return False
        self._refused.pop(pod.key, None)
        self._unevicted[workload_of(pod)] -= 1
        self._evicted[pod.key, pod.uid] = workload_of(pod), hub.now()
        message = f"Evicted from {pod.node_name}: {self._reason}"
        hub.cluster.announce(pod, "Evicted", message)
        hub.journal.record(Kind.EVICTED, pod.key, self._reason, message, node=pod.node_name)
        return True

    def _recovering(self) -> Counter[Workload]:
        """By workload, the evictions that have not been made good yet."""
        pods, since = self._hub.view.pods, self._hub.now() - _TO_RECOVER
        evicted = Counter(workload for workload, _ in self._evicted.values())
        recent = Counter(workload for workload, at in self._evicted.values() if at > since)
        ready = Counter(
            {w: sum(key in pods and pods[key].ready for key in keys) for w, keys in self._successors.items()}
        )
        return (evicted - ready) & recent

    def _on_event(self, event: Event) -> None:
        pod = event.obj
        if isinstance(pod, Pod) and pod.pending and not event.gone:
            self._successors.setdefault(workload_of(pod), set()).add(pod.key)

    def _lingering(self, node: str) -> list[Pod]:
        view, since = self._hub.view, self._hub.now() - _STUCK_SECONDS
        pods = (
            (each.pod for each in view.fleet.residents(view.fleet.row_of[node])) if node in view.nodes else ()
        )
        return [
            pod
            for pod in pods
            if not goes_with_node(pod) and (pod.deleted_at is None or pod.deleted_at > since)
        ]

    def _terminating(self) -> bool:
        return any(pod.deleted_at is not None for name in self.left for pod in self._lingering(name))


def _size(pod: Pod) -> tuple[int, int, str]:
    return pod.spec.requests.get(CPU, 0), pod.spec.requests.get(MEMORY, 0), pod.key
