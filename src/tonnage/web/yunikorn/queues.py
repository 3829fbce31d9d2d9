"""The partition, its queues and its placement rules."""

from collections import defaultdict
from collections.abc import Mapping

from tonnage.control.runtime.background import Pace
from tonnage.control.runtime.hub import Hub
from tonnage.model.queues import ROOT, PlacementRule, Preemption, Queue, RuleKind, Template, lineage
from tonnage.model.resources import PODS
from tonnage.state.queues.accounts import APPLICATIONS, Account, Amounts
from tonnage.web.reading import QueueUse, Reading
from tonnage.web.yunikorn.units import (
    PARTITION,
    Json,
    duration,
    nanoseconds,
    percentages,
    present,
    resource_name,
    resources,
)

_QUEUE_WORK = 20


def allocated(hub: Hub, queue: Queue) -> Amounts:
    bound = hub.view.ledger.bound.get(Account(queue.path), {})
    return {name: amount for name, amount in bound.items() if name != APPLICATIONS}


def bounds(queue: Queue, reading: Reading) -> Mapping[str, int]:
    """Returns the queue's max. The root's is the cluster's present size."""
    return reading.allocatable if queue.path == ROOT else queue.max


def partition(hub: Hub, reading: Reading, cluster: str, started_at: float) -> Json:
    config = hub.view.ledger.config
    used, sort = allocated(hub, Queue(path=ROOT)), config.node_sort
    weights = {"resourceWeights": {resource_name(k): v for k, v in sort.weights.items()}} if sort else {}
    return {
        "clusterId": cluster,
        "name": PARTITION,
        "state": "Active",
        "lastStateTransitionTime": nanoseconds(started_at),
        "capacity": present(
            capacity=resources(reading.allocatable),
            usedCapacity=resources(used),
            utilization=percentages(used, reading.allocatable),
        ),
        "nodeSortingPolicy": {"type": "fair" if sort and sort.fair else "binpacking", **weights},
        "preemptionEnabled": config.preemption,
        "quotaPreemptionEnabled": config.quota_preemption,
        "totalNodes": len(hub.view.nodes),
        "totalContainers": used.get(PODS, 0),
        "applications": {
            **{str(k): n for k, n in reading.applications.items()},
            "total": reading.applications.total(),
        },
    }


class Tree:
    """A snapshot of the queue tree."""

    def __init__(self, hub: Hub, reading: Reading) -> None:
        self._hub, self._reading, self._pace = hub, reading, Pace()
        self.queues = dict(hub.view.ledger.queues)
        self._children = defaultdict[str, list[str]](list)
        for path in sorted(self.queues):
            self._children[path.rpartition(".")[0]].append(path)

    async def show(self, path: str, *, subtree: bool) -> Json:
        shown = self._one(self.queues[path])
        await self._pace.after(_QUEUE_WORK)
        children = [await self.show(child, subtree=True) for child in self._children[path]] if subtree else []
        return shown | present(childNames=self._children[path], children=children)

    def _one(self, queue: Queue) -> Json:
        ledger, policy = self._hub.view.ledger, queue.policy
        use, used = self._reading.queues.get(queue.path, QueueUse()), allocated(self._hub, queue)
        is_draining = not queue.dynamic and queue.path not in ledger.config.queues
        most = bounds(queue, self._reading)
        return {
            "queuename": queue.path,
            "status": "Draining" if is_draining else "Active",
            "partition": PARTITION,
            "isLeaf": not queue.is_parent,
            "isManaged": not queue.dynamic,
            "sortingPolicy": "fair" if policy.fair or queue.is_parent else "fifo",
            "prioritySorting": policy.by_priority,
            "preemptionEnabled": policy.preemption is not Preemption.DISABLED,
            "isPreemptionFence": policy.preemption is Preemption.FENCE,
            "isPriorityFence": policy.priority_fence,
            "preemptionDelay": duration(policy.preemption_delay),
            "quotaPreemptionDelay": duration(policy.quota_preemption_delay),
        } | present(
            parent=queue.path.rpartition(".")[0],
            maxResource=resources(most),
            guaranteedResource=resources(queue.guaranteed),
            allocatedResource=resources(used),
            pendingResource=resources(use.pending),
            preemptingResource=resources(use.preempting),
            headroom=resources(self._headroom(queue)),
            absUsedCapacity=percentages(used, most),
            properties=dict(policy.properties),
            template=queue.template and _template(queue.template),
            maxRunningApps=queue.max_applications,
            runningApps=ledger.bound.get(Account(queue.path), {}).get(APPLICATIONS),
            priorityOffset=policy.priority_offset,
        )

    def _headroom(self, queue: Queue) -> Amounts:
        """What quota would still admit. The cluster's size is no bound, as nodes can be bought."""
        left: Amounts = {}
        for path in lineage(queue.path):
            used = self._hub.view.ledger.used.get(Account(path), {})
            for name, most in self.queues[path].max.items():
                left[name] = min(left.get(name, most), most - used.get(name, 0))
        return left


def _template(template: Template) -> Json:
    return present(
        maxApplications=template.max_applications,
        maxResource=resources(template.max),
        guaranteedResource=resources(template.guaranteed),
        properties=dict(template.policy.properties),
    )


def placement_rule(rule: PlacementRule) -> Json:
    value = {RuleKind.TAG: {"tagName": rule.value}, RuleKind.FIXED: {"queue": rule.value}}.get(rule.kind, {})
    whom = present(
        userList=sorted(rule.filter.users),
        groupList=sorted(rule.filter.groups),
        userExp=rule.filter.user_pattern,
        groupExp=rule.filter.group_pattern,
    )
    has_filter = whom or rule.filter.deny or rule.filter.names_nobody
    return present(
        name=rule.kind,
        parameters={"create": str(rule.create).lower(), **value},
        filter=has_filter and {"type": "deny" if rule.filter.deny else "allow", **whom},
        parentRule=rule.parent and placement_rule(rule.parent),
    )
