"""What the in-memory cluster does in place of the disruption controller, kubelets and pods' owners."""

import asyncio

import pytest

from tests.build import node, pod, pods
from tests.kube.wire import table
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner, Phase, Pod, PodDisruptionBudget
from tonnage.ports.errors import ConflictError, EvictionRefusedError
from tonnage.sim.cluster import MemoryCluster

RUNNING = {"node_name": "a", "phase": Phase.RUNNING, "owner": Owner("ReplicaSet", "web")}


@pytest.mark.parametrize("graceful", [False, True])
@table(
    ("limits", "ready", "evicted"),
    {
        "a count": ([{"min_available": 3}], True, 2),
        "a share that stays is rounded up": ([{"min_available": "50%"}], True, 2),
        "a share that goes is rounded up": ([{"max_unavailable": "50%"}], True, 3),
        "none may go": ([{"max_unavailable": 0}], True, 0),
        "two budgets": ([{"min_available": 0}] * 2, True, 0),
        "unready in a broken budget": ([{"min_available": 1}], False, 0),
        "unready but always allowed": ([{"min_available": 1, "always_evict_unready": True}], False, 5),
    },
)
def test_of_five_replicas_a_budget_lets_go(limits, ready, evicted, graceful):
    budgets = [
        PodDisruptionBudget(namespace="default", name=f"b{index}", selector=(), **limit)
        for index, limit in enumerate(limits)
    ]
    cluster = MemoryCluster([*pods("web", 5, ready=ready, **RUNNING), *budgets], lambda: 0)
    cluster.graceful = graceful

    async def main():
        evictions = map(cluster.evict, list(cluster.all(Pod).values()))
        return await asyncio.gather(*evictions, return_exceptions=True)

    refusals = [type(outcome) for outcome in asyncio.run(main()) if outcome]
    assert (cluster.evictions, refusals) == (evicted, [EvictionRefusedError] * (5 - evicted))


def test_a_replica_is_replaced_at_once_and_a_stateful_pod_once_it_has_gone():
    stateful = pod("db-0", **RUNNING | {"owner": Owner("StatefulSet", "db")})
    cluster = MemoryCluster([pod("web-0", **RUNNING), stateful], lambda: 0)
    cluster.graceful = True

    def states():
        return sorted((each.name[:11], each.pending) for each in cluster.all(Pod).values())

    async def main():
        for each in list(cluster.all(Pod).values()) * 2:
            await cluster.evict(each, grace_seconds=0.01)
        assert states() == [("db-0", False), ("web-0", False), ("web-0-again", True)]
        await asyncio.sleep(0.02)
        assert (states(), cluster.evictions) == ([("db-0", True), ("web-0-again", True)], 2)

    asyncio.run(main())


@pytest.mark.parametrize("state", [{"phase": Phase.FAILED}, {"deleted_at": 5}])
def test_a_pod_that_is_over_cannot_be_bound(state):
    cluster = MemoryCluster([node("a")], lambda: 0)
    over = cluster.put(pod("over", **state))
    with pytest.raises(ConflictError):
        asyncio.run(cluster.bind(over, Placement(over.key, "a")))
