"""Writes that land late, or are tried again, in a cluster that has changed since they were decided."""

from asyncio import get_running_loop, sleep

import pytest
from msgspec.structs import replace

from tests.build import node, pod, pods, pool
from tests.control.harness import World, virtual
from tests.sim.queueing import member, queue, task_groups, tree
from tonnage.model.frozen import FrozenMap
from tonnage.model.plan import Placement
from tonnage.ports.errors import ConflictError, PortError


@pytest.mark.parametrize("planned", [("default/p",), ()], ids=["for a pod", "for headroom"])
@virtual
async def test_a_former_leaders_claim_is_given_up_and_breaks_no_limit(planned):
    world, late = World(pool(limits=FrozenMap({"cpu": 4000})), pod("p", 3)), []

    async def hold_up_the_first(create, claim):
        if not late:
            late.append(replace(claim, name="late", planned_pods=planned))
            await get_running_loop().create_future()
        return await create(claim)

    world.intercept(world.cluster, "create_claim", hold_up_the_first)
    async with world:
        await sleep(5)
        await world.stop()
        world.start()
        await sleep(5)
        await world.cluster.create_claim(late[0])
        await sleep(100)
        assert world.pod("p").node_name
        assert world.cloud.launched == 1
        assert "OverLimit" in world.reasons()


@virtual
async def test_a_refused_bind_is_not_tried_again_on_a_node_that_was_cordoned_meanwhile():
    world, tried = World(node("a"), node("b"), pod("p")), []

    async def refuse_the_first(bind, subject, placement):
        tried.append(placement.node)
        if len(tried) == 1:
            world.change(node(placement.node), cordoned=True)
            raise PortError("too many requests")
        await bind(subject, placement)

    world.intercept(world.cluster, "bind", refuse_the_first)
    async with world:
        await sleep(10)
        assert (sorted(tried), world.pod("p").node_name) == (["a", "b"], tried[1])


@virtual
async def test_a_refused_member_is_not_tried_again_alone_once_its_fellows_bind_was_undone():
    members = [member(name, task_groups(work=(2, 1)), app_id="g") for name in "ab"]
    world, tried = World(tree(queue("a")), node("n"), members), []

    async def refuse_a_while(bind, subject, placement):
        tried.append(subject.name)
        if subject.name == "a" and tried.count("a") == 1:
            await sleep(0.5)
            raise ConflictError("another write came first")
        if subject.name == "b" and tried.count("b") == 1:
            raise PortError("too many requests")
        await bind(subject, placement)
        landed.add(get_running_loop().time())

    landed = set()
    world.intercept(world.cluster, "bind", refuse_a_while)
    async with world:
        await sleep(60)
        assert ([world.pod(name).node_name for name in "ab"], len(landed)) == (["n", "n"], 1)


@virtual
async def test_all_who_count_on_an_eviction_that_never_came_give_up_their_room_together():
    victim = pod("victim", 4, node_name="n")
    async with World(node("n", 4), victim, pods("p", 2), batch_idle=1e6, batch_max=1e6) as world:
        await sleep(1)
        hub = world.controller.hub
        for name in ("p-0", "p-1"):
            hub.hold(Placement(f"default/{name}", "n", after=(hub.view.pods[victim.key],)))
            await sleep(200)
        assert hub.view.holds == {}
