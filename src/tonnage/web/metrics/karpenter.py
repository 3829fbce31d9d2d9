"""Karpenter's gauges. Those that it has for each node or pod are summed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from tonnage.control.runtime.background import Pace
from tonnage.control.runtime.hub import Hub
from tonnage.decide.disruption import budgets
from tonnage.model.disruption import DRIFTED, EMPTY, UNDERUTILIZED
from tonnage.model.labels import capacity_type
from tonnage.model.plan import Reason
from tonnage.model.pods import Phase
from tonnage.model.resources import CPU, NODES
from tonnage.state.machines import Machine
from tonnage.state.queues.accounts import Amounts, add
from tonnage.web.metrics.series import (
    MOST_POOLS,
    MOST_RESOURCES,
    USUAL_RESOURCES,
    LabelCap,
    Row,
    by,
    gauge,
    single,
)
from tonnage.web.reading import NodeUse, Reading

_NODE_GAUGES = {
    "allocatable": "What nodes offer to pods.",
    "total_pod_requests": "What bound pods ask for, daemons included.",
    "total_daemon_requests": "What bound daemons ask for.",
    "system_overhead": "Capacity that is not allocatable.",
}
_HAS_ROOM = {Reason.NODE_STARTING, Reason.GANG_STARTING, Reason.PREEMPTING}
_NO_ROOM = frozenset(Reason) - _HAS_ROOM - {Reason.SCHEDULING_GATE}
_Sums = dict[tuple[str, ...], Amounts]


async def gauges(hub: Hub, reading: Reading) -> list[Metric]:
    view = hub.view
    names, resources = LabelCap(MOST_POOLS, sorted(view.pools)), LabelCap(MOST_RESOURCES, USUAL_RESOURCES)
    sums: dict[str, _Sums] = {name: defaultdict(dict) for name in (*_NODE_GAUGES, "usage", "limit")}
    members: dict[str, list[NodeUse]] = {name: [] for name, pool in view.pools.items() if pool.node_class}
    async for piece in Pace().through(reading.nodes, 8):
        for use in piece:
            if use.machine.claim and use.machine.pool in members:
                members[use.machine.pool].append(use)
                add(sums["usage"][names(use.machine.pool),], {**use.machine.capacity, NODES: 1})
            _add_node(sums, names(use.machine.pool) if use.machine.pool else "", use)
    for name in members.keys() & view.pools.keys():
        limits, usage = view.pools[name].limits, sums["usage"][names(name),]
        usage.update({resource: 0 for resource in (NODES, *limits) if resource not in usage})
        if names(name) == name:
            sums["limit"][name,] = dict(limits)

    def rows(name: str) -> Iterator[Row]:
        for key, amounts in sums[name].items():
            for resource, amount in resources.only(amounts):
                yield (*key, _type(resource)), min(amount, 10**300) / (1000 if resource == CPU else 1)

    per_pool, per_kind = ("nodepool", "resource_type"), ("nodepool", "capacity_type", "resource_type")
    costs = (([names(name)], sum(use.usd_per_hour for use in uses)) for name, uses in members.items())
    unplaced = sum(count for (_, reason), count in reading.pending.items() if reason in _NO_ROOM)
    return [
        gauge("karpenter_nodepools_usage", "The capacity of a pool's nodes.", per_pool, rows("usage")),
        gauge("karpenter_nodepools_limit", "A pool's limits.", per_pool, rows("limit")),
        gauge(
            "karpenter_nodepools_cost_total",
            "Dollars an hour.",
            ["nodepool"],
            costs if hub.market.instance_types else (),
        ),
        *_budgets(hub, names, {name: [use.machine for use in uses] for name, uses in members.items()}),
        *(
            gauge(f"karpenter_nodes_{name}", words, per_kind, rows(name))
            for name, words in _NODE_GAUGES.items()
        ),
        _utilization(sums["allocatable"], sums["total_pod_requests"], resources),
        single("karpenter_cluster_state_node_count", "Nodes, and claims on their way.", len(reading.nodes)),
        single("karpenter_cluster_state_synced", "Whether the view is current.", hub.cluster.current),
        by("karpenter_pods_state", "Pods.", "phase", {phase: reading.phases[phase] for phase in Phase}),
        by(
            "karpenter_scheduler_unschedulable_pods_count",
            "Pods for which the latest plan found no room, old or new.",
            "controller",
            {"provisioner": unplaced},
        ),
    ]


def _add_node(sums: Mapping[str, _Sums], pool: str, use: NodeUse) -> None:
    if node := use.machine.node:
        key = pool, capacity_type(node.labels)
        add(sums["allocatable"][key], node.allocatable)
        add(sums["total_pod_requests"][key], use.requested)
        add(sums["total_daemon_requests"][key], use.daemons)
        add(sums["system_overhead"][key], node.capacity)
        add(sums["system_overhead"][key], node.allocatable, -1)


def _budgets(hub: Hub, names: LabelCap, members: Mapping[str, list[Machine]]) -> Iterator[Metric]:
    allowed: list[Row] = []
    going: list[Row] = []
    for name, machines in members.items():
        if pool := hub.view.pools.get(name):
            joined, leaving = budgets.joined_and_out(machines, hub.view.disrupting)
            for reason in (EMPTY, UNDERUTILIZED, DRIFTED):
                most = budgets.most_at_once(pool, joined, reason, hub.now())
                allowed.append(((names(name), reason), joined if most is None else most))
                going.append(((names(name), reason), leaving))
    labels = "nodepool", "reason"
    yield gauge(
        "karpenter_nodepools_allowed_disruptions", "Nodes that may be going at once.", labels, allowed
    )
    yield gauge("karpenter_nodepools_nodes_consuming_budgets", "Nodes going or not Ready.", labels, going)


def _utilization(allocatable: _Sums, requested: _Sums, resources: LabelCap) -> Metric:
    room: Amounts = {}
    used: Amounts = {}
    for key, amounts in allocatable.items():
        add(room, amounts)
        add(used, requested[key])
    shares = {_type(name): 100 * used.get(name, 0) / amount for name, amount in resources.only(room)}
    return by("karpenter_cluster_utilization_percent", "Requests over allocatable.", "resource_type", shares)


def _type(resource: str) -> str:
    return resource.lower().replace("-", "_")
