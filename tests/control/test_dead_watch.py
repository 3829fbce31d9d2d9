"""A pod that another scheduler has bound, and that a watch which still looks alive has not shown."""

from asyncio import sleep

from tests.build import pod
from tests.control.harness import World, virtual
from tests.decide.running import bought, generous
from tests.groups.build import GroupWorld, group, running
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Pod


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
