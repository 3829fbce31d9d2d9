"""Evicts a node's pods within their budgets: in waves, a few of each workload at a time."""

import math
from collections.abc import Awaitable, Callable, Sequence

from tonnage.control.disruption.pacing import Pacer
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Kind
from tonnage.decide.disruption.pods import inseparable, is_mirror, is_stuck
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.pods import Pod
from tonnage.model.protection import is_protected_pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.ports.errors import PortError

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
LAST_SECONDS = 2  # Even at the deadline a pod gets a second, and its kubelet another to say so.


class Drain:
    """Drains nodes by calling `evict`. Pods for which `leaves` is false end with their node."""

    def __init__(
        self, hub: Hub, pacer: Pacer, evict: Callable[[Pod], Awaitable[None]], leaves: Callable[[Pod], bool]
    ) -> None:
        self._hub, self._pacer, self._evict, self._leaves = hub, pacer, evict, leaves
        # All by key and uid. The watch may show an eviction or a deletion late.
        self._evicted: set[tuple[str, str]] = set()
        self._refused: dict[tuple[str, str], tuple[float, str]] = {}  # When to ask again, and the answer.
        self._forced: dict[tuple[str, str], float] = {}  # The deadline that the pod was given.

    @property
    def evictions(self) -> int:
        return len(self._evicted)

    @property
    def refusal(self) -> str:
        """Why a pod that is still there could not be evicted, if any."""
        pods = self._hub.view.pods
        there = (
            why for (key, uid), (_, why) in self._refused.items() if key in pods and pods[key].uid == uid
        )
        return next(there, "")

    def waves(self, node: str) -> list[list[Pod]]:
        """Returns the pods left to evict: ordinary ones, daemons, critical pods, critical daemons."""
        view, now = self._hub.view, self._hub.now()
        binding = [view.pods[key] for key, placement in view.assumed.items() if placement.node == node]
        waves: dict[tuple[bool, bool], list[Pod]] = {}
        for pod in (*view.pods_on(node), *binding):
            if self._leaves(pod) and not is_mirror(pod) and not is_stuck(pod, now):
                waves.setdefault((pod.spec.priority_class in _CRITICAL_CLASSES, pod.is_daemon), []).append(
                    pod
                )
        return [waves[rank] for rank in sorted(waves)]

    async def advance(self, nodes: Sequence[str], *, patient: bool = True) -> None:
        """Evicts what it can of each node's first wave. If `patient`, it waits for Ready successors."""
        view = self._hub.view
        pods = [pod for node in nodes for wave in self.waves(node)[:1] for pod in wave if pod.node_name]
        # The largest first: another scheduler may put a successor elsewhere, and small ones find room again.
        for pod in sorted(pods, key=_size, reverse=True):
            node = view.nodes.get(pod.node_name)
            waits = patient and node is not None and node.ready and not pod.is_daemon
            if self._is_due(pod) and (not waits or self._pacer.allows(pod)):
                for each in inseparable(view, pod):
                    if self._is_due(each) and self._leaves(each) and not (waits and view.awaits_room(each)):
                        await self._ask(each)

    async def force(self, node: str, deadline: float) -> float:
        """Deletes each pod its own grace period before the deadline. Returns when the next one is due."""
        due_at = math.inf
        for pod in [pod for wave in self.waves(node) for pod in wave if pod.node_name]:
            if self._hub.now() >= (due := deadline - max(pod.spec.grace_seconds, 1)):
                await self._delete(pod, deadline)
            else:
                due_at = min(due_at, due)
        return due_at

    def _is_due(self, pod: Pod) -> bool:
        key, now = (pod.key, pod.uid), self._hub.view.pods.get(pod.key)
        is_there = now is not None and now.uid == pod.uid and now.deleted_at is None
        ask_at, _ = self._refused.get(key, (-math.inf, ""))
        return is_there and key not in self._evicted and key not in self._forced and self._hub.now() >= ask_at

    async def _ask(self, pod: Pod) -> None:
        """Tries to evict one pod. A refusal is reported, not raised, so that other evictions go on."""
        hub, key = self._hub, (pod.key, pod.uid)
        if is_protected_pod(pod, hub.now()):
            self._report(pod, f"is marked {DO_NOT_DISRUPT}")
            return
        self._pacer.reserve(pod)
        try:
            await self._evict(pod)
            self._evicted.add(key)
            self._refused.pop(key, None)
        except PortError as error:
            self._refused[key] = hub.now() + hub.config.vm_poll, f"pod {pod.key} cannot be evicted: {error}"
            self._report(pod, f"cannot be evicted: {error}")
        finally:
            if key not in self._evicted:
                self._pacer.refund(pod)

    async def _delete(self, pod: Pod, deadline: float) -> None:
        hub, now = self._hub, self._hub.now()
        is_leaving = pod.deleted_at is not None and pod.deleted_at <= max(deadline, now) + LAST_SECONDS
        if is_leaving or self._forced.get((pod.key, pod.uid)) == deadline:
            return
        grace = max(round(deadline - now), 1)
        try:
            await hub.cluster.delete_pod(pod, grace)
        except PortError as error:
            self._report(pod, f"cannot be deleted: {error}")
            return
        self._forced[pod.key, pod.uid] = deadline
        message = f"Deleted with {grace}s of grace: {pod.node_name} cannot wait longer"
        hub.cluster.announce(pod, "Disrupted", message)
        hub.journal.record(Kind.EVICTED, pod.key, "DrainDeadline", message, node=pod.node_name)

    def _report(self, pod: Pod, what: str) -> None:
        if node := self._hub.view.nodes.get(pod.node_name):
            self._hub.cluster.announce(node, "FailedDraining", f"Pod {pod.key} {what}", warning=True)


async def evict(
    hub: Hub, pod: Pod, reason: str, event: tuple[str, str] | None = None, grace_seconds: int | None = None
) -> None:
    """Evicts one pod from a node that is to go, and records that. `event` is a reason and a message."""
    await hub.cluster.evict(pod, grace_seconds=grace_seconds)
    message = f"Evicted from {pod.node_name}: {reason}"
    hub.cluster.announce(pod, *(event or ("Evicted", message)))
    if not pod.is_daemon:
        hub.journal.record(Kind.EVICTED, pod.key, reason, message, node=pod.node_name)


def _size(pod: Pod) -> tuple[int, int, str]:
    return pod.spec.requests.get(CPU, 0), pod.spec.requests.get(MEMORY, 0), pod.key
