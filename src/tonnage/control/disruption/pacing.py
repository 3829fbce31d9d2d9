"""Limits how many of a workload's pods all drains together have down at once."""

import math

from tonnage.control.runtime.hub import Hub
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.state.history import Workload, workload_of

_AT_ONCE = 0.25  # Of a workload's pods, as in a Deployment's rolling update.
_TO_RECOVER = 60.0  # After this, a successor that is not Ready holds up no other eviction.
_FORGET_AFTER = 10 * 60.0


class _Outage:
    def __init__(self, replicas: int) -> None:
        self.replicas = replicas  # When it began.
        self.evicted_at: list[float] = []
        self.successors: set[str] = set()


class Pacer:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._outages: dict[Workload, _Outage] = {}
        hub.listeners.append(self._on_event)

    def allows(self, pod: Pod) -> bool:
        outage = self._outages.get(workload_of(pod))
        return outage is None or self._down(outage) < math.ceil(_AT_ONCE * max(outage.replicas, 1))

    def reserve(self, pod: Pod) -> None:
        """Counts the pod as down before it is evicted, as other drains go on meanwhile."""
        now, workload = self._hub.now(), workload_of(pod)
        self._outages = {
            each: outage
            for each, outage in self._outages.items()
            if outage.evicted_at and outage.evicted_at[-1] > now - _FORGET_AFTER
        }
        self._outages.setdefault(workload, _Outage(self._hub.view.replicas[workload])).evicted_at.append(now)

    def refund(self, pod: Pod) -> None:
        """Undoes `reserve` after a refused eviction."""
        if (outage := self._outages.get(workload_of(pod))) and outage.evicted_at:
            outage.evicted_at.pop()

    def _down(self, outage: _Outage) -> int:
        """Counts the recent evictions that have no Ready successor yet."""
        pods, since = self._hub.view.pods, self._hub.now() - _TO_RECOVER
        ready = sum(key in pods and pods[key].ready for key in outage.successors)
        return min(len(outage.evicted_at) - ready, sum(at > since for at in outage.evicted_at))

    def _on_event(self, event: Event) -> None:
        pod = event.obj
        if self._outages and isinstance(pod, Pod) and pod.pending and not event.gone:
            outage = self._outages.get(workload_of(pod))
            if outage and outage.evicted_at and outage.evicted_at[-1] > self._hub.now() - _FORGET_AFTER:
                outage.successors.add(pod.key)
