"""Removals that meet a failed write, a pause, a stale view or a restart."""

import asyncio
from asyncio import sleep

import pytest

from tests.build import pod, pods, pool
from tests.control.disruption.test_move_mishaps import until
from tests.control.harness import World, virtual
from tests.decide.running import bought, generous, replica
from tests.nodegroups import GroupWorld, group, on, running
from tests.random_cluster import Size, small_market
from tests.sim.queueing import budget
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import READY, Node, NodeCondition
from tonnage.model.pods import Owner, Pod
from tonnage.model.pools import NodePool
from tonnage.ports.errors import PortError
from tonnage.ports.pause import Pause

WEB = {"owner": Owner("ReplicaSet", "web")}
KEEPER = {"owner": Owner("Job", "keeper")}


@virtual
async def test_an_unhealthy_node_whose_vm_is_slow_to_go_holds_up_no_expiry():
    expiring, market = pool(expire_after=3000, consolidate_after=None), small_market(Size("D2", 2, 0.1))
    async with World(expiring, pods("p", 6, 1.5, **WEB), market=market) as world:
        await sleep(100)
        first, slow = {claim.name for claim in world.claims}, world.claims[0]

        async def never_gone(real, claim):
            return claim.name != slow.name and await real(claim)

        world.intercept(world.cloud, "delete", never_gone)
        await world.cluster.delete(slow)
        await sleep(300)
        silent = NodeCondition(READY, None, world.now())
        world.change(world.cluster.all(Node)[slow.node_name], ready=False, conditions=(silent,))
        await sleep(4000)
        assert first & {claim.name for claim in world.claims} == {slow.name}


@pytest.mark.parametrize("mishap", ["pause", "stale view"])
@virtual
async def test_a_forced_deletion_stops_at_the_last_moment(mishap):
    async def meanwhile(real, node):
        if mishap == "pause":
            world.controller.hub.pause_switch.set(Pause(since=world.now()))
        else:
            world.cluster.current = False
        return await real(node)

    async with World(pool(replicas=1)) as world:
        await sleep(300)
        world.intercept(world.cluster, "read_pods_on", meanwhile)
        world.change(pool(), replicas=0)
        await sleep(60)
        assert [claim.deleted_at for claim in world.claims] == [None]


@virtual
async def test_one_failed_deletion_of_a_drifted_claim_buys_no_second_replacement():
    failures = [PortError("etcd has a new leader")]

    async def flaky(real, obj):
        if failures:
            raise failures.pop()
        await real(obj)

    async with World(generous(termination_grace=600, consolidate_after=None), pod("p", **WEB)) as world:
        await sleep(200)
        world.intercept(world.cluster, "delete", flaky)
        world.change(pool(), labels=FrozenMap({"release": "2"}))
        await sleep(3000)
        assert (world.cloud.launched, len(world.nodes), failures) == (2, 1, [])


@virtual
async def test_a_node_whose_pool_goes_while_it_is_tainted_is_kept():
    async with World(generous(), bought("a")) as world:
        await until(lambda: world.nodes[0].taints)
        world.cluster.remove(NodePool, "default")
        await sleep(100)
        assert [(node.name, node.taints) for node in world.nodes] == [("a", ())]


@virtual
async def test_a_move_is_resumed_although_its_pdb_is_spent_at_the_restart():
    web = [replica(f"p{n}", "old", 0.4, "web") for n in range(4)]
    async with World(
        generous(), bought("old", created_at=-3600), web, budget("web", max_unavailable=1)
    ) as world:
        await until(lambda: world.cloud.launched)
        await world.stop()
        world.change(world.pod("p0"), ready=False)
        world.start()
        await sleep(5)
        world.change(world.pod("p0"), ready=True)
        await sleep(1500)
        assert (world.cloud.launched, world.cluster.evictions) == (1, 4)


@virtual
async def test_a_drains_own_evictions_do_not_set_off_min_replica_count():
    web = [on("a0", f"p{n}", 0.3) for n in range(3)]
    world = GroupWorld(running(group("a"), 2), on("a1", "keeper", 2.2, **KEEPER), web, min_replica_count=3)
    put = world.cluster.put

    def successors_come_late(obj):
        if isinstance(obj, Pod) and not obj.uid:
            asyncio.get_running_loop().call_later(1.5, put, obj)
            return obj
        return put(obj)

    world.cluster.put = successors_come_late
    async with world:
        await sleep(1000)
        assert world.sizes() == {"a": 1}


@virtual
async def test_a_node_with_a_pod_that_the_watch_missed_keeps_no_other_node_of_its_group():
    async with GroupWorld(
        running(group("a"), 3), on("a2", "keeper", 2.5, **KEEPER), on("a0", "p", 0.3)
    ) as world:
        await sleep(1)
        world.cluster.all(Pod)["default/unseen"] = pod("unseen", node_name="a1")
        await sleep(3000)
        assert [node.name for node in world.nodes] == ["a1", "a2"]
