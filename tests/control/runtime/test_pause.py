"""What a pause stops, what goes on, and that it costs nothing afterwards. No fence backs these up."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import node, pod, pool
from tests.control.disruption.test_executor import is_as_before, oversized, sizes
from tests.control.disruption.test_forced import GUARD, STILL, WEB, log_deletions
from tests.control.gangs.test_gangs import TIMEOUT, Shortage, bound, gang
from tests.control.harness import World, virtual
from tests.control.preemption.test_preempting import QUEUES, running, urgent
from tests.decide.running import MARKET
from tests.sim.random_waste import _groups
from tonnage.model.autoscaler_marks import TO_BE_DELETED
from tonnage.model.plan import Reason
from tonnage.model.pods import Pod
from tonnage.model.taints import DISRUPTED
from tonnage.ports.pause import Pause

HOUR, UP = 3600, 100
SUPPLIES = {"pool": pool(consolidate_after=0), "group": next(_groups(MARKET.instance_types["default"][2]))}
either_supply = pytest.mark.parametrize("supply", SUPPLIES.values(), ids=list(SUPPLIES))


def pause(world, **fields):
    world.controller.hub.pause_switch.set(Pause(since=world.now(), **fields))


def resume(world):
    pause_switch = world.controller.hub.pause_switch
    pause_switch.set(structs.replace(pause_switch.current, until=world.now()))


def is_tainted(world):
    return any(taint.key in (DISRUPTED.key, TO_BE_DELETED) for each in world.nodes for taint in each.taints)


async def until(condition):
    for _ in range(10 * HOUR):
        if condition():
            return
        await sleep(0.1)
    raise AssertionError("it never happened")


@either_supply
@virtual
async def test_pods_are_bound_but_nothing_is_bought_until_it_resumes(supply):
    async with World(supply, node("n"), pod("small", 0.5), pod("large", 6)) as world:
        pause(world, reason="costs")
        await sleep(HOUR)
        wait = world.controller.provisioner.waits["default/large"]
        assert (bound(world), len(world.nodes), world.controller.hub.view.claims) == (["small"], 1, {})
        assert (wait.reason, wait.message) == (
            Reason.PAUSED,
            "it needs a new D8, and Tonnage is paused (costs)",
        )
        resume(world)
        await sleep(UP + 20)
        assert bound(world) == ["large", "small"]


@virtual
async def test_all_stops_binding_too():
    async with World(node("n"), pod("p")) as world:
        pause(world, everything=True)
        await sleep(HOUR)
        assert bound(world) == []
        pause(world)
        await sleep(1)
        assert bound(world) == ["p"]


@either_supply
@virtual
async def test_a_vm_that_is_paid_for_joins_and_gets_its_pod(supply):
    async with World(supply, pod("p")) as world:
        await sleep(20)
        pause(world)
        await sleep(UP + 20)
        assert (bound(world), world.nodes[0].taints) == (["p"], ())


@either_supply
@pytest.mark.parametrize("restarts", [False, True])
@virtual
async def test_a_node_that_was_about_to_go_is_opened_again_and_goes_afterwards(supply, restarts):
    async with World(supply, pod("p")) as world:
        await sleep(UP + 20)
        world.cluster.remove(Pod, "default/p")
        await until(lambda: is_tainted(world))
        if restarts:
            await world.stop()
            world.start()
        pause(world)
        await sleep(30)
        assert world.nodes[0].taints == ()
        await sleep(HOUR)
        assert (len(world.nodes), world.nodes[0].cordoned) == (1, False)
        resume(world)
        await sleep(HOUR / 4)
        assert world.nodes == []


@pytest.mark.parametrize(
    "moment", [lambda world: len(world.claims) == 2, is_tainted], ids=["buying", "tainted"]
)
@virtual
async def test_a_move_is_undone_and_made_afterwards(moment):
    async with World(oversized()) as world:
        await until(lambda: moment(world))
        pause(world)
        await sleep(HOUR)
        assert (world.cluster.evictions, is_tainted(world), "D8" in sizes(world)) == (0, False, True)
        resume(world)
        await sleep(HOUR / 4)
        assert sizes(world) == ["D2"]


@virtual
async def test_no_move_begins():
    async with World(oversized()) as world:
        pause(world)
        await sleep(HOUR)
        assert is_as_before(world)


@virtual
async def test_nobody_is_preempted_until_it_resumes():
    async with World(QUEUES, node("n"), running(4), urgent()) as world:
        pause(world)
        await sleep(HOUR)
        assert (world.cluster.evictions, world.controller.hub.view.holds) == (0, {})
        assert "others to be evicted" in world.controller.provisioner.waits["default/high"].message
        resume(world)
        await sleep(15)
        assert "high" in bound(world)


@virtual
async def test_a_gang_that_needs_a_purchase_keeps_no_room_from_others():
    async with Shortage(node("n", 8), gang("Hard", 3, 7), stock=2) as world:
        pause(world)
        await sleep(HOUR)
        assert (world.controller.hub.view.holds, world.cluster.failures) == ({}, {})
        resume(world)
        await sleep(UP + 20)
        assert len(bound(world)) == 3


@virtual
async def test_a_hard_gang_does_not_fail_for_the_time_that_a_pause_took():
    async with Shortage(gang("Hard", 3, 7), stock=2) as world:
        await sleep(TIMEOUT - 10)
        pause(world)
        await sleep(HOUR)
        world.stock = 3
        world.cloud.azure.restock()
        resume(world)
        await sleep(TIMEOUT)
        assert (len(bound(world)), world.cluster.failures) == (3, {})


@virtual
async def test_a_drain_stands_still_and_its_deadline_moves_with_it():
    guarded = pod("p", 0.5, grace_seconds=20, **WEB)
    async with World(pool(termination_grace=300, **STILL), guarded, GUARD) as world:
        world.cluster.graceful, log = True, log_deletions(world)
        await sleep(UP)
        await world.cluster.delete(world.claims[0])
        await sleep(50)
        pause(world)
        await sleep(HOUR)
        resume(world)
        await sleep(400)
        assert log == [(UP + 300 - 20 + HOUR, "p", 20)]


@virtual
async def test_an_expired_node_stays():
    async with World(pool(expire_after=600, **STILL), pod("p", **WEB)) as world:
        await sleep(UP)
        [claim] = world.claims
        pause(world)
        await sleep(HOUR)
        assert [(each.name, each.deleted_at) for each in world.claims] == [(claim.name, None)]
        resume(world)
        await sleep(300)
        assert claim.name not in world.cloud.vms
