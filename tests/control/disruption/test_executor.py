"""A move from start to end, and each way in which it is undone."""

import asyncio

import pytest
from msgspec import structs

from tests.build import need, pod
from tests.control.harness import World, virtual
from tests.decide.running import bought, generous, replica
from tests.sim.queueing import budget
from tonnage.control.nodeclaim.backend import PoolBackend
from tonnage.model import labels as keys
from tonnage.model.nodes import Node
from tonnage.model.pods import Owner, Phase, Pod
from tonnage.model.pools import NodeBudget, NodePool
from tonnage.model.taints import DISRUPTED
from tonnage.ports.errors import EvictionRefusedError

CHOSEN, READY, TAINTED, DONE = 35, 115, 121, 400  # Seconds from the start, with a node that boots in 90.


def oversized(count=2, cpu=0.5, **fields):
    return [
        generous(),
        bought("old", created_at=-3600),
        *(replica(f"p{n}", "old", cpu, "web", **fields) for n in range(count)),
    ]


def sizes(world):
    return sorted(node.labels[keys.INSTANCE_TYPE] for node in world.nodes)


def is_as_before(world):
    return sizes(world) == ["D8"] and not world.nodes[0].taints and not world.controller.hub.view.holds


@virtual
async def test_the_old_node_is_closed_only_once_the_new_one_is_ready_and_no_pod_waits():
    async with World(oversized()) as world:
        await asyncio.sleep(READY)
        assert (len(world.claims), world.nodes[0].taints, world.cluster.evictions) == (2, (), 0)
        await asyncio.sleep(DONE)
        assert (sizes(world), world.cluster.evictions) == (["D2"], 2)
        outcome = world.outcome(settled=True)
        assert outcome.waits == (0, 0)


@virtual
async def test_a_successor_lands_on_its_own_room_though_another_node_is_fuller():
    async with World(oversized(1, cpu=1)) as world:
        await asyncio.sleep(CHOSEN)
        world.cluster.put(structs.replace(bought("other", "D2"), labels={keys.HOSTNAME: "other"}))
        world.cluster.put(pod("filler", 0.9, node_name="other"))
        await asyncio.sleep(DONE)
        assert world.pod("p0").node_name.startswith("default-")


@virtual
async def test_a_quarter_of_a_workload_is_down_at_most():
    async with World(oversized(8, cpu=0.2)) as world:
        were_ready = []
        world.cluster.evicting.append(lambda pod: were_ready.append(pod.ready))

        async def never_ready(bind, pod, placement):
            await bind(pod, placement)
            world.change(world.cluster.all(Pod)[pod.key], ready=False)

        world.intercept(world.cluster, "bind", never_ready)
        await asyncio.sleep(DONE + 3600)
        assert sum(were_ready) == 2


def protected_pod_lands(world):
    world.cluster.put(replica("late", "old", annotations={keys.DO_NOT_DISRUPT: "true"}))


def pod_too_large_for_what_is_left_lands(world):
    world.cluster.put(replica("late", "old", 6.5))


def budgets_drop_to_none(world):
    world.change(world.cluster.all(NodePool)["default"], budgets=(NodeBudget(nodes=0),))


def budget_appears(world):
    world.cluster.put(budget("web", min_available=2))


@pytest.mark.parametrize(
    "change",
    [protected_pod_lands, pod_too_large_for_what_is_left_lands, budget_appears, budgets_drop_to_none],
)
@pytest.mark.parametrize("at", [CHOSEN, TAINTED])
@virtual
async def test_a_change_before_the_first_eviction_undoes_the_move(change, at):
    async with World(oversized()) as world:
        await asyncio.sleep(at)
        assert world.controller.hub.view.disrupting
        change(world)
        await asyncio.sleep(DONE)
        assert is_as_before(world)
        assert world.cluster.evictions == 0


@virtual
async def test_a_small_pod_that_lands_meanwhile_moves_too():
    async with World(oversized()) as world:
        await asyncio.sleep(CHOSEN)
        world.cluster.put(replica("late", "old", 0.5))
        await asyncio.sleep(DONE)
        assert (sizes(world), world.cluster.evictions) == (["D2"], 3)


@virtual
async def test_a_replacement_that_fails_undoes_the_move():
    async with World(oversized()) as world:
        await asyncio.sleep(CHOSEN)
        await world.cluster.delete(next(claim for claim in world.claims if claim.name != "old"))
        await asyncio.sleep(DONE)
        assert is_as_before(world)


@virtual
async def test_a_drain_that_gets_nowhere_is_given_up():
    async with World(oversized()) as world:

        async def refuse(evict, pod, **how):
            if not how.get("dry_run"):
                raise EvictionRefusedError("a webhook says no")

        world.intercept(world.cluster, "evict", refuse)
        await asyncio.sleep(DONE)
        assert DISRUPTED in world.cluster.all(Node)["old"].taints
        await asyncio.sleep(500)
        assert is_as_before(world)


@virtual
async def test_nothing_is_evicted_on_a_stale_view():
    async with World(oversized()) as world:
        await asyncio.sleep(TAINTED)
        assert DISRUPTED in world.cluster.all(Node)["old"].taints
        world.cluster.current = False
        await asyncio.sleep(DONE)
        assert world.cluster.evictions == 0


@pytest.mark.parametrize("at", [CHOSEN, 121, 123, 124.5, 125.5])
@virtual
async def test_a_restart_at_any_step_loses_no_pod_and_leaves_no_taint(at):
    async with World(oversized(4, cpu=0.4), budget("web", max_unavailable=1)) as world:
        await asyncio.sleep(at)
        await world.stop()
        world.start()
        await asyncio.sleep(3600)
        assert (sizes(world), world.nodes[0].taints) == (["D2"], ())
        assert world.outcome(settled=True).violations == ()
        assert all(each.phase is Phase.RUNNING for each in world.cluster.all(Pod).values())


@virtual
async def test_a_drifted_node_is_replaced_at_a_higher_price():
    small = [generous(), bought("old", "D2", created_at=0), replica("p", "old")]
    async with World(small) as world:
        await asyncio.sleep(5)
        world.change(
            world.cluster.all(NodePool)["default"], requirements=(need(keys.INSTANCE_TYPE, "In", "D4"),)
        )
        await asyncio.sleep(DONE)
        assert (sizes(world), world.outcome(settled=True).waits) == (["D4"], (0,))


@virtual
async def test_the_pods_of_a_node_that_is_deleted_by_hand_do_not_wait_for_a_boot():
    async with World(generous(consolidate_after=None), bought("old"), replica("p", "old")) as world:
        await asyncio.sleep(5)
        await world.cluster.delete(world.claims[0])
        await asyncio.sleep(DONE)
        assert (sizes(world), world.outcome(settled=True).waits) == (["D2"], (0,))


@virtual
async def test_room_for_a_successor_that_never_comes_is_let_go():
    async with World(oversized(1, owner=Owner("CloneSet", "c"))) as world:

        async def lose(evict, pod, **how):
            world.cluster.remove(Pod, pod.key)

        world.intercept(world.cluster, "evict", lose)
        await asyncio.sleep(DONE)
        assert (world.nodes, world.controller.hub.view.holds) == ([], {})


@pytest.mark.parametrize("at", [CHOSEN, 80, READY + 8, READY + 11])
@virtual
async def test_a_move_that_a_restart_cuts_short_goes_on_with_the_node_that_was_bought(at):
    async with World(oversized(4, cpu=0.4)) as world:
        await asyncio.sleep(at)
        await world.stop()
        assert (world.cloud.launched, "old" in world.cluster.all(Node)) == (1, True)
        world.start()
        await asyncio.sleep(DONE)
        assert (sizes(world), world.cloud.launched, world.cluster.evictions) == (["D2"], 1, 4)


@virtual
async def test_a_bug_in_one_command_undoes_it_and_the_node_goes_later(monkeypatch):
    real, bugs = PoolBackend.prepare, [ZeroDivisionError()]

    async def planted(self, machine):
        if bugs:
            raise bugs.pop()
        await real(self, machine)

    monkeypatch.setattr(PoolBackend, "prepare", planted)
    async with World(oversized(), survives=Exception) as world:
        await asyncio.sleep(DONE)
        assert (is_as_before(world), world.cluster.evictions) == (True, 0)
        await asyncio.sleep(3600)
        assert sizes(world) == ["D2"]


@virtual
async def test_a_node_that_had_to_wait_for_a_budget_is_moved_right_afterwards():
    web = [replica(f"p{n}", node, 0.7, "web") for n, node in enumerate("aabb")]
    nodes = [bought(name, created_at=-3600) for name in "ab"]
    filler = replica("filler", "b", 6, "other", annotations={keys.DO_NOT_DISRUPT: "true"})
    async with World(generous(), nodes, web, filler, budget("web", max_unavailable=1)) as world:
        await asyncio.sleep(CHOSEN)
        world.cluster.remove(Pod, "default/filler")
        await asyncio.sleep(2 * DONE)
        assert "D8" not in sizes(world)
