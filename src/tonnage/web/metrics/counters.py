"""Counters and histograms, fed by the journal and the watch."""

import re
from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Decision, Kind
from tonnage.control.scheduling.binder import BIND_FAILED
from tonnage.model.disruption import EMPTY
from tonnage.model.labels import capacity_type
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.model.pools import NodePool
from tonnage.web.metrics.series import MOST_POOLS, OTHER, LabelCap
from tonnage.web.reading import is_governed

_MOST_REASONS = 100
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 90, 120, 180, 300, 600, 1800, 3600)
_LIFETIMES = tuple(hours * 3600 for hours in (0.25, 0.5, 1, 2, 4, 8, 12, 24, 48, 120, 240, 480, 720))
_KARPENTERS_REASONS = {
    "PendingPods": "provisioned",
    "InsufficientCapacityError": "insufficient_capacity",
    "NodeClassNotReady": "nodeclass_not_ready",
    "AsyncProvisioningError": "async_provisioning",
    "InstanceNotFound": "garbage_collected",
}


def _counter(name: str, words: str, *labels: str) -> Counter:
    return Counter(name, words, labels, registry=None)


def _histogram(name: str, words: str, *labels: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
    return Histogram(name, words, labels, registry=None, buckets=buckets)


def _collected(*metrics: Counter | Histogram) -> Iterator[Metric]:
    for family in (family for metric in metrics for family in metric.collect()):
        family.samples = [each for each in family.samples if each.name != f"{family.name}_created"]
        yield family


class DecisionCounters:
    def __init__(self, hub: Hub) -> None:
        self._reasons = LabelCap(_MOST_REASONS)
        self._decisions = _counter("tonnage_decisions", "Entries of the journal.", "kind", "reason")
        hub.journal.listeners.append(self._on_decision)

    def collect(self) -> Iterator[Metric]:
        return _collected(self._decisions)

    def _on_decision(self, decision: Decision) -> None:
        self._decisions.labels(decision.kind, self._reasons(decision.reason)).inc()


class PodCounters:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._pending: set[str] = set()
        self._ungated_at: dict[str, float | None] = {}  # For pods that have had a gate. None: it still has.
        self._attempts = _counter("scheduler_schedule_attempts", "Tries to bind a pod.", "result", "profile")
        self._allocations = _counter(
            "yunikorn_scheduler_container_allocation_attempt", "Tries to bind a pod of a queue.", "state"
        )
        self._scheduling = _histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From a pod's creation, or its last gate, to its bind.",
        )
        self._binding = _histogram(
            "karpenter_pods_bound_duration_seconds", "From a pod's creation to its bind by any scheduler."
        )
        for profile in sorted(hub.config.settings.scheduler_names or ()):
            for result in ("scheduled", "unschedulable", "error"):  # A rate needs a first zero.
                self._attempts.labels(result, profile)
        hub.listeners.append(self._on_event)
        hub.journal.listeners.append(self._on_decision)

    def collect(self) -> Iterator[Metric]:
        return _collected(self._attempts, self._allocations, self._scheduling, self._binding)

    def _on_event(self, event: Event) -> None:
        pod, hub = event.obj, self._hub
        if not isinstance(pod, Pod):
            return
        key = pod.key
        if pod.pending and not event.gone:
            self._pending.add(key)
            if pod.spec.gates or self._ungated_at.get(key, 0) is None:
                self._ungated_at[key] = None if pod.spec.gates else hub.now()
        elif key in self._pending:
            self._pending.remove(key)
            ungated_at = self._ungated_at.pop(key, None)
            if pod.node_name and pod.created_at is not None:
                self._binding.observe(max(hub.now() - pod.created_at, 0))
                if hub.config.settings.binds(pod):
                    self._scheduling.observe(max(hub.now() - (ungated_at or pod.created_at), 0))

    def _on_decision(self, decision: Decision) -> None:
        pod = self._hub.view.pods.get(decision.subject)
        if not (decision.kind in (Kind.BOUND, Kind.REFUSED) and pod and self._hub.config.settings.binds(pod)):
            return
        failed, bound = decision.reason == BIND_FAILED, decision.kind is Kind.BOUND
        result = "scheduled" if bound else "error" if failed else "unschedulable"
        self._attempts.labels(result, pod.spec.scheduler_name).inc()
        if (bound or failed) and is_governed(self._hub, pod):
            self._allocations.labels("allocated" if bound else "error").inc()


class PoolCounters:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._names = hub, LabelCap(MOST_POOLS)
        self._unregistered: set[str] = set()
        pool, kind = "nodepool", "capacity_type"
        self._created = _counter("karpenter_nodeclaims_created", "Claims made.", pool, "reason")
        self._disrupted = _counter("karpenter_nodeclaims_disrupted", "Claims deleted.", pool, "reason", kind)
        self._terminated = _counter("karpenter_nodeclaims_terminated", "Claims gone.", pool, kind)
        self._terminating = _histogram(
            "karpenter_nodeclaims_termination_duration_seconds",
            "From a claim's deletion until it is gone.",
            pool,
        )
        self._joined = _counter("karpenter_nodes_created", "Nodes registered.", pool)
        self._left = _counter("karpenter_nodes_terminated", "Nodes gone.", pool)
        self._lifetimes = _histogram(
            "karpenter_nodes_lifetime_duration_seconds",
            "The age of nodes as they went.",
            pool,
            buckets=_LIFETIMES,
        )
        self._by_pool: tuple[Counter | Histogram, ...] = (
            *(self._created, self._disrupted, self._terminated, self._terminating),
            *(self._joined, self._left, self._lifetimes),
        )
        self._voluntary = _counter(
            "karpenter_voluntary_disruption_decisions", "Moves, and removals of empty nodes.", "reason"
        )
        self._planning = _histogram(
            "karpenter_scheduler_scheduling_duration_seconds", "How long a plan took.", "controller"
        )
        hub.listeners.append(self._on_event)
        hub.journal.listeners.append(self._on_decision)
        hub.journal.plan_listeners.append(self._planning.labels("provisioner").observe)

    def collect(self) -> Iterator[Metric]:
        return _collected(*self._by_pool, self._voluntary, self._planning)

    def _name(self, pool: str) -> str:
        """Returns the pool's label, or OTHER once it is gone, so that a claim cannot revive its series."""
        return self._names(pool) if pool in self._hub.view.pools else OTHER

    def _is_anothers(self, name: str) -> bool:
        pool = self._hub.view.pools.get(name)
        return pool is not None and not pool.node_class

    def _on_decision(self, decision: Decision) -> None:
        if decision.kind not in (Kind.BOUGHT, Kind.REMOVED, Kind.MOVED):
            return
        machine = self._hub.view.machine(decision.subject)
        if machine.group if machine else decision.pool not in self._hub.view.pools:
            return
        reason = (
            _KARPENTERS_REASONS.get(decision.reason) or re.sub(r"\B(?=[A-Z])", "_", decision.reason).lower()
        )
        if decision.kind is Kind.MOVED or decision.reason == EMPTY:
            self._voluntary.labels(reason).inc()
        if decision.kind is Kind.BOUGHT:
            self._created.labels(self._name(decision.pool), reason).inc()
        elif decision.kind is Kind.REMOVED:
            kind = capacity_type(machine.labels) if machine else ""
            self._disrupted.labels(self._name(decision.pool), reason, kind).inc()

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if isinstance(obj, NodeClaim) and obj.node_class and obj.uid and not obj.group:
            self._on_claim(obj, gone=event.gone)
        elif isinstance(obj, Node) and event.gone and obj.pool and not self._is_anothers(obj.pool):
            self._left.labels(self._name(obj.pool)).inc()
            if obj.created_at is not None:
                self._lifetimes.labels(self._name(obj.pool)).observe(max(self._hub.now() - obj.created_at, 0))
        elif isinstance(obj, NodePool) and event.gone:
            self._forget(obj.name)

    def _on_claim(self, claim: NodeClaim, *, gone: bool) -> None:
        if claim.registered_at is None and not gone:
            self._unregistered.add(claim.name)
        elif claim.name in self._unregistered:
            self._unregistered.remove(claim.name)
            if claim.registered_at is not None:
                self._joined.labels(self._name(claim.pool)).inc()
        if gone:
            self._terminated.labels(self._name(claim.pool), capacity_type(claim.labels)).inc()
            if claim.deleted_at is not None:
                seconds = max(self._hub.now() - claim.deleted_at, 0)
                self._terminating.labels(self._name(claim.pool)).observe(seconds)

    def _forget(self, pool: str) -> None:
        self._names.forget(pool)
        for metric in self._by_pool:
            labels = (each.labels for family in metric.collect() for each in family.samples)
            for values in {tuple(v for name, v in each.items() if name != "le") for each in labels}:
                if values[0] == pool:
                    metric.remove(*values)
