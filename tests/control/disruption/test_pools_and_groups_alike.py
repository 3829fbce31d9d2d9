"""A node goes by the same rules whatever the reason, and whether a NodePool or a node group owns it."""

from asyncio import sleep

import pytest

from tests.control.harness import World, virtual
from tests.decide.running import bought, generous, replica
from tests.nodegroups import GroupWorld, K, group, on, running
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.pods import Owner

HOUR = 3600
FOR_30_MINUTES = {"annotations": {DO_NOT_DISRUPT: "30m"}, "started_at": 0}


@virtual
async def test_a_groups_node_that_a_cheaper_one_replaces_goes_by_the_autoscalers_flags():
    large = running(group("a", 16), 1, annotations={f"delay-deletion.{K}logs": "x"})
    world = GroupWorld(large, group("b", 2), on("a0", "p"), max_graceful_termination_sec=20)
    evictions, removed_at = [], []

    async def note_eviction(evict, pod, **options):
        if not options.get("dry_run"):
            evictions.append((world.now(), options.get("grace_seconds")))
        await evict(pod, **options)

    async def note_removal(remove, *arguments, **options):
        removed_at.append(world.now())
        await remove(*arguments, **options)

    world.intercept(world.cluster, "evict", note_eviction)
    world.intercept(world.groups, "remove", note_removal)
    async with world:
        await sleep(HOUR)
        [(evicted_at, grace)] = evictions
        assert (world.sizes(), grace) == ({"a": 0, "b": 1}, 20)
        assert removed_at[0] - evicted_at >= 120
        labels = {"reason": "underutilized", "gpu_resource_name": "", "gpu_name": ""}
        assert world.metric("cluster_autoscaler_scaled_down_nodes_total", **labels) == 1


@virtual
async def test_a_pools_node_with_only_a_pod_that_is_called_a_daemon_is_empty():
    agent = replica("agent", "a", owner=None, annotations={f"{K}daemonset-pod": "true"})
    async with World(generous(), bought("a"), agent) as world:
        await sleep(300)
        assert world.nodes == []


@pytest.mark.parametrize(
    "objects",
    [
        [running(group("a"), 2), on("a1", "keeper", 2), on("a0", "p", **FOR_30_MINUTES)],
        [running(group("a"), 1), on("a0", "p", owner=Owner("DaemonSet", "d"), **FOR_30_MINUTES)],
        [generous(), bought("a0"), on("a0", "p", owner=Owner("DaemonSet", "d"), **FOR_30_MINUTES)],
    ],
    ids=["a pod in a group", "a daemon in a group", "a daemon in a pool"],
)
@virtual
async def test_a_timed_protection_ends(objects):
    async with World(*objects) as world:
        await sleep(30 * 60 - 1)
        assert "a0" in [node.name for node in world.nodes]
        await sleep(15 * 60)
        assert "a0" not in [node.name for node in world.nodes]


@virtual
async def test_the_drains_of_several_nodes_share_one_pace():
    pods = [replica(f"p{n}", "ab"[n % 2], 0.2, "web") for n in range(8)]
    async with World(generous(consolidate_after=None), *map(bought, "abc"), pods) as world:
        evicted_at = []
        world.cluster.evicting.append(lambda pod: evicted_at.append(world.now()))

        async def never_ready(bind, pod, placement):
            await bind(pod, placement)
            world.change(world.pod(pod.name), ready=False)

        world.intercept(world.cluster, "bind", never_ready)
        await sleep(5)
        for claim in world.claims[:2]:
            await world.cluster.delete(claim)
        await sleep(50)
        assert len(evicted_at) == 2
