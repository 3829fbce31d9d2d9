"""A pod that another scheduler has bound, and that a watch which still looks alive has not shown."""

from asyncio import sleep

import pytest

from tests.build import pod, pool
from tests.control.harness import World, virtual
from tests.decide.running import bought, generous
from tests.nodegroups import GroupWorld, group, running
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.pools import NodePool


def bind_unseen(world, node):
    world.cluster.all(Pod)["default/unseen"] = pod("unseen", node_name=node)


@virtual
async def test_its_node_is_not_taken_for_empty():
    async with World(generous(), bought("used"), bought("empty")) as world:
        await sleep(1)
        bind_unseen(world, "used")
        await sleep(600)
        assert [(claim.name, claim.deleted_at) for claim in world.claims] == [("used", None)]


@virtual
async def test_its_node_is_listed_ever_more_rarely():
    world, listed_at = World(generous(), bought("used")), []

    async def note(real, node):
        listed_at.append(world.now())
        return await real(node)

    world.intercept(world.cluster, "read_pods_on", note)
    async with world:
        await sleep(1)
        bind_unseen(world, "used")
        await sleep(300)
    assert 3 < len(listed_at) < 15


@pytest.mark.parametrize("shows_meanwhile", [False, True])
@virtual
async def test_its_node_is_not_moved_away(shows_meanwhile):
    world = World(generous(consolidate_after=None), bought("used"))

    async def catch_up(real, node):
        if shows_meanwhile and (unseen := world.cluster.all(Pod).pop("default/unseen", None)):
            world.cluster.put(unseen)
            await sleep(1)
        return await real(node)

    world.intercept(world.cluster, "read_pods_on", catch_up)
    async with world:
        await sleep(1)
        bind_unseen(world, "used")
        world.change(world.cluster.all(NodePool)["default"], labels=FrozenMap({"release": "2"}))
        await sleep(900)
        assert "DisruptionBlocked" in world.reasons()
        assert [(claim.name, claim.deleted_at) for claim in world.claims] == [("used", None)]


@virtual
async def test_its_static_pool_does_not_shrink():
    async with World(pool(replicas=1)) as world:
        await sleep(300)
        bind_unseen(world, world.claims[0].node_name)
        world.change(world.cluster.all(NodePool)["default"], replicas=0)
        await sleep(300)
        assert [claim.deleted_at for claim in world.claims] == [None]
        del world.cluster.all(Pod)["default/unseen"]
        await sleep(600)
        assert not world.claims


@virtual
async def test_the_vm_of_a_deleted_claim_waits_for_it():
    async with World(generous(consolidate_after=None), bought("used")) as world:
        await sleep(1)
        bind_unseen(world, "used")
        world.change(world.cluster.all(NodeClaim)["used"], deleted_at=world.now())
        await sleep(600)
        assert len(world.cloud.azure.vms) == 1
        del world.cluster.all(Pod)["default/unseen"]
        await sleep(600)
        assert not world.cloud.azure.vms


@virtual
async def test_its_node_group_does_not_shrink():
    async with GroupWorld(running(group("a"), 1)) as world:
        await sleep(1)
        bind_unseen(world, world.nodes[0].name)
        await sleep(3000)
        assert world.sizes() == {"a": 1}
        del world.cluster.all(Pod)["default/unseen"]
        await sleep(3000)
        assert world.sizes() == {"a": 0}


@virtual
async def test_slow_listings_do_not_keep_a_node_group_from_shrinking():
    world = GroupWorld(running(group("a"), 10))

    async def slowly(real, node):
        await sleep(20)
        return await real(node)

    world.intercept(world.cluster, "read_pods_on", slowly)
    async with world:
        await sleep(3000)
        assert world.sizes() == {"a": 0}
