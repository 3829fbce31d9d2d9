"""Cluster Autoscaler's metrics, under its names, so that dashboards and alerts keep working."""

from collections import Counter as Counts
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from tonnage.control.nodegroup.status import ClusterStatus
from tonnage.decide.capacity.group_health import Standing
from tonnage.decide.offerings.nodegroups.limits import ACCELERATOR_LABELS
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.groups import NodeGroup
from tonnage.model.labels import Labels
from tonnage.model.nodes import Node
from tonnage.model.resources import CPU, GPUS, MEMORY, Resources

_PREFIX = "cluster_autoscaler_"
_GPU = ("gpu_resource_name", "gpu_name")
_GAUGES = {
    "cluster_safe_to_autoscale": ("Whether the cluster is healthy enough to be scaled.", ()),
    "nodes_count": ("Nodes, by state.", ("state",)),
    "node_groups_count": ("Node groups that exist.", ("node_group_type",)),
    "max_nodes_count": ("The most nodes that the groups may have.", ()),
    "unschedulable_pods_count": ("Pods that have no room.", ("type",)),
    "unneeded_nodes_count": ("Nodes that will be removed if nothing changes.", ()),
    "unremovable_nodes_count": ("Nodes that stay, by reason.", ("reason",)),
    "scale_down_in_cooldown": ("Whether a scale-down delay is running.", ()),
    "cluster_cpu_current_cores": ("Cores of all nodes.", ()),
    "cluster_memory_current_bytes": ("Memory of all nodes.", ()),
    "old_unregistered_nodes_removed_count": ("Instances deleted because no node joined.", ()),
    "last_activity": ("When an activity last ran, as a Unix time.", ("activity",)),
    "node_group_min_count": ("A group's minimum.", ("node_group",)),
    "node_group_max_count": ("A group's maximum.", ("node_group",)),
    "node_group_target_count": ("A group's size.", ("node_group",)),
    "node_group_healthiness": ("Whether a group is healthy.", ("node_group",)),
    "node_group_backoff_status": ("Whether a group is backed off.", ("node_group",)),
}
_COUNTERS = {
    "scaled_up_nodes": ("Nodes added to groups.", _GPU),
    "scaled_down_nodes": ("Nodes removed from groups.", ("reason", *_GPU)),
    "failed_scale_ups": ("Failures that backed a group off.", ("reason", *_GPU)),
    "evicted_pods": ("Evictions for scale-down.", ("eviction_result",)),
    "errors": ("Failed reads of the cloud.", ("type",)),
}


class Metrics:
    def __init__(self, policy: GroupPolicy) -> None:
        self._policy = policy
        registry = self.registry = CollectorRegistry()
        self._gauges = {
            name: Gauge(_PREFIX + name, *rest, registry=registry) for name, rest in _GAUGES.items()
        }
        self._counters = {
            name: Counter(_PREFIX + name, *rest, registry=registry) for name, rest in _COUNTERS.items()
        }
        self._missing = Gauge(
            "tonnage_node_group_missing",
            "Whether a registered group does not exist.",
            ["node_group"],
            registry=registry,
        )
        self.durations = Histogram(
            _PREFIX + "function_duration_seconds", "How long a step took.", ["function"], registry=registry
        )

    def scaled_up(self, group: NodeGroup, nodes: int) -> None:
        self._counters["scaled_up_nodes"].labels(*_group_gpu(group)).inc(nodes)

    def failed_scale_up(self, group: NodeGroup, reason: str) -> None:
        self._counters["failed_scale_ups"].labels(reason, *_group_gpu(group)).inc()

    def scaled_down(self, node: Node, reason: str) -> None:
        self._counters["scaled_down_nodes"].labels(reason, *_gpu(node.labels, node.capacity)).inc()

    def evicted(self, result: str) -> None:
        self._counters["evicted_pods"].labels(result).inc()

    def error(self, kind: str) -> None:
        self._counters["errors"].labels(kind).inc()

    def unregistered_removed(self, count: int) -> None:
        self._gauges["old_unregistered_nodes_removed_count"].inc(count)

    def observe(self, status: ClusterStatus) -> None:
        gauges, present = self._gauges, [each for each in status.groups if not each.group.missing]
        most = sum(each.group.max_size for each in present)
        gauges["cluster_safe_to_autoscale"].set(not status.halted)
        gauges["max_nodes_count"].set(min(most, self._policy.max_nodes_total or most))
        gauges["unneeded_nodes_count"].set(sum(each.candidates for each in status.groups))
        gauges["scale_down_in_cooldown"].set(status.in_cooldown)
        gauges["cluster_cpu_current_cores"].set(status.capacity.get(CPU, 0) / 1000)
        gauges["cluster_memory_current_bytes"].set(status.capacity.get(MEMORY, 0))
        _set(gauges["nodes_count"], {state.value: status.nodes[state] for state in Standing})
        _set(gauges["node_groups_count"], {"autoscaled": len(present)})
        _set(gauges["unschedulable_pods_count"], {"unschedulable": status.unschedulable})
        _set(gauges["unremovable_nodes_count"], Counts(stay.reason for stay in status.stays.values()))
        _set(
            gauges["last_activity"],
            dict.fromkeys(("main", "autoscaling", "scaleUp", "scaleDown"), status.now),
        )
        _set(self._missing, {each.group.name: each.group.missing for each in status.groups})
        if self._policy.emit_per_nodegroup_metrics:
            by_name = {each.group.name: each for each in present}
            _set(gauges["node_group_min_count"], {n: each.group.min_size for n, each in by_name.items()})
            _set(gauges["node_group_max_count"], {n: each.group.max_size for n, each in by_name.items()})
            _set(
                gauges["node_group_target_count"], {n: each.group.target or 0 for n, each in by_name.items()}
            )
            _set(gauges["node_group_healthiness"], {n: not each.fault for n, each in by_name.items()})
            _set(gauges["node_group_backoff_status"], {n: bool(each.backoff) for n, each in by_name.items()})


def _set(gauge: Gauge, values: Mapping[str, float]) -> None:
    gauge.clear()
    for label, value in values.items():
        gauge.labels(label).set(value)


def _group_gpu(group: NodeGroup) -> tuple[str, str]:
    return _gpu(group.template.labels, group.template.capacity) if group.template else ("", "")


def _gpu(labels: Labels, capacity: Resources) -> tuple[str, str]:
    resource = next((gpu for gpu in GPUS if capacity.get(gpu)), "")
    return resource, next(filter(None, map(labels.get, ACCELERATOR_LABELS)), "") if resource else ""
