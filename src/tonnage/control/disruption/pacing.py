"""Limits how many of a workload's replicas all drains together have out of Ready."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tonnage.control.runtime.hub import Hub
from tonnage.decide.disruption.availability import must_wait, service_of, size_of
from tonnage.model.pods import Pod
from tonnage.state.history import Workload

_REMEMBERED_FOR = 60 * 60.0
_TO_REPLACE = 60.0  # After its pod has gone, for a controller to make the successor.


class _Eviction(NamedTuple):
    pod: Pod
    at: float
    size: int  # Of its workload.


class Pacer:
    """The view says what is Ready, so a restart changes nothing. This adds what the watch has yet to show."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._evictions: dict[Workload, dict[str, _Eviction]] = {}  # By uid.

    def objection(self, pods: Sequence[Pod]) -> str:
        """Says why these pods may not be evicted together now, or returns ""."""
        view, now = self._hub.view, self._hub.now()
        leaving, sizes, asked = Counter[Workload](), dict[Workload, int](), {pod.uid for pod in pods}
        for workload in {service_of(view, pod) for pod in pods}:
            for pod, at, size in self._evictions.get(workload, {}).values():
                shown = view.pods.get(pod.key)
                if pod.uid in asked:  # Its eviction got no answer, and is being asked for again.
                    continue
                leaving[workload] += bool(
                    shown and shown.uid == pod.uid and shown.ready and not shown.deleted_at
                )
                if now < at + pod.spec.grace_seconds + _TO_REPLACE:
                    sizes[workload] = max(size, sizes.get(workload, 0))
        return must_wait(view, pods, leaving, sizes)

    def last_eviction(self, pod: Pod) -> float:
        """Returns when any drain last evicted a pod of the same workload."""
        evictions = self._evictions.get(service_of(self._hub.view, pod), {})
        return max((each.at for each in evictions.values()), default=0)

    def reserve(self, pod: Pod) -> None:
        """Counts the pod as down before it is evicted, as other drains go on meanwhile."""
        view, now, workload = self._hub.view, self._hub.now(), service_of(self._hub.view, pod)
        if workload not in self._evictions:
            self._evictions = {
                each: evictions
                for each, evictions in self._evictions.items()
                if any(now < eviction.at + _REMEMBERED_FOR for eviction in evictions.values())
            }
        recent = {
            uid: e for uid, e in self._evictions.get(workload, {}).items() if now < e.at + _REMEMBERED_FOR
        }
        self._evictions[workload] = recent | {pod.uid: _Eviction(pod, now, size_of(view, pod))}

    def refund(self, pod: Pod) -> None:
        """Undoes `reserve` after a refused eviction."""
        self._evictions.get(service_of(self._hub.view, pod), {}).pop(pod.uid, None)
