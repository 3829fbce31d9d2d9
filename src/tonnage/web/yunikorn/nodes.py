"""Nodes, and how full they are."""

from tonnage.control.runtime.background import Pace
from tonnage.control.runtime.hub import Hub
from tonnage.model.labels import HOSTNAME
from tonnage.model.nodes import Node
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.queues.accounts import add
from tonnage.web.reading import Reading, is_governed, use_of
from tonnage.web.yunikorn.applications import POD_WORK, allocation, described
from tonnage.web.yunikorn.units import Json, nanoseconds, percentages, present, resource_name, resources

BUCKETS = 10


async def show(hub: Hub, node: Node, pace: Pace) -> Json:
    view, machine = hub.view, Machine(node, hub.view.claim_of(node))
    use, allocations, foreign = use_of(hub, machine), [], []
    for pod in view.pods_on(node.name):
        if is_governed(hub, pod) and (application := view.ledger.application(pod)):
            allocations.append(allocation(pod, application, node.name))
        else:
            foreign.append(
                described(pod) | present(nodeId=node.name, allocationTime=nanoseconds(pod.started_at))
            )
    occupied, available = dict(use.requested), dict(node.allocatable)
    add(occupied, use.queued, -1)
    available.update({name: available.get(name, 0) - amount for name, amount in use.requested.items()})
    row = view.fleet.row_of.get(node.name)
    held = [view.pods[key] for key in (() if row is None else view.fleet.pods_on[row]) if key in view.holds]
    await pace.after(POD_WORK * (1 + len(allocations) + len(foreign)))
    return {
        "nodeID": node.name,
        "schedulable": node.ready and not node.cordoned and machine.stage is not Stage.LEAVING,
        "isReserved": bool(held),
    } | present(
        hostName=node.labels.get(HOSTNAME),
        attributes=dict(node.labels),
        capacity=resources(node.allocatable),
        allocated=resources(use.queued),
        occupied=resources(occupied),
        available=resources(available),
        utilized=percentages(use.queued, node.allocatable),
        allocations=allocations,
        foreignAllocations=foreign,
        reservations=[pod.uid or pod.key for pod in held],
    )


async def buckets(reading: Reading, resource: str) -> list[list[str]]:
    """The nodes that have the resource, by tenths allocated. A tenth includes its upper end."""
    found: list[list[str]] = [[] for _ in range(BUCKETS)]
    async for piece in Pace().through(reading.nodes):
        for use in piece:
            if (node := use.machine.node) and (room := node.allocatable.get(resource)):
                tenth = (BUCKETS * use.queued.get(resource, 0) - 1) // room
                found[min(max(tenth, 0), BUCKETS - 1)].append(node.name)
    return found


async def utilizations(reading: Reading) -> list[Json]:
    return [
        {
            "type": resource_name(resource),
            "utilization": [
                {"bucketName": f"{10 * n}-{10 * n + 10}%"} | present(numOfNodes=len(names), nodeNames=names)
                for n, names in enumerate(await buckets(reading, resource))
            ],
        }
        for resource in sorted(reading.allocatable)
    ]
