"""Evictions as they are carried out: what is held meanwhile, and what happens when one is refused."""

from asyncio import sleep

import pytest

from tests.build import daemon_set, need, node, pod, pool
from tests.control.harness import World, virtual
from tests.sim.queueing import budget, grouped, job, pod_group, queue, tree
from tonnage.model.pods import Owner, Pod, PodDisruptionBudget
from tonnage.model.selectors import NODE_NAME
from tonnage.ports.errors import EvictionRefusedError

QUEUES = tree(queue("a"), queue("b"))
GRACE = 30


def running(count, name="low", **fields):
    fields = {"on": "n", "created_at": 0, "labels": {"app": name}, **fields}
    return [job(f"{name}-{index}", **fields) for index in range(count)]


def urgent(name="high", cpu=4):
    return job(name, "b", cpu, priority=9, created_at=0)


def bound(world):
    return sorted(each.name for each in world.cluster.all(Pod).values() if each.node_name)


def graceful(*objects):
    world = World(*objects)
    world.cluster.graceful = True
    return world


@virtual
async def test_a_pod_that_a_node_can_be_bought_for_evicts_nobody():
    async with World(QUEUES, pool(), node("n"), running(4), urgent()) as world:
        await sleep(100)
        assert ("high" in bound(world), world.cluster.evictions) == (True, 0)


@virtual
async def test_freed_room_is_held_for_the_preemptor_until_its_last_victim_has_left():
    victims = running(1, "quick", cpu=2, grace_seconds=5) + running(1, "slow", cpu=2, grace_seconds=600)
    async with graceful(QUEUES, node("n"), victims, urgent()) as world:
        await sleep(10)
        world.cluster.put(job("small", created_at=10))
        await sleep(580)
        assert bound(world) == ["slow-0"]
        await sleep(20)
        assert (bound(world), world.cluster.evictions) == (["high"], 2)


@virtual
async def test_the_successors_of_victims_do_not_take_their_room_back():
    victims = running(4, owner=Owner("ReplicaSet", "low"))
    async with graceful(QUEUES, node("n"), victims, urgent(cpu=2)) as world:
        await sleep(3600)
        assert ("high" in bound(world), world.cluster.evictions) == (True, 2)


@virtual
async def test_a_restart_while_victims_leave_evicts_no_others():
    async with graceful(QUEUES, node("n"), running(4), urgent(cpu=2)) as world:
        await sleep(10)
        await world.stop()
        world.start()
        await sleep(GRACE)
        assert ("high" in bound(world), world.cluster.evictions) == (True, 2)


@virtual
async def test_a_budget_that_appears_after_the_plan_costs_no_pod_and_frees_the_held_room():
    world = World(QUEUES, node("n"), running(2), running(1, "db"), urgent())
    late = [budget("db", max_unavailable=0)]

    async def protect_first(evict, victim, **options):
        if late:
            world.cluster.put(late.pop())
        await evict(victim, **options)

    world.intercept(world.cluster, "evict", protect_first)
    async with world:
        await sleep(120)
        assert (world.cluster.evictions, world.controller.hub.view.holds) == (0, {})
        world.cluster.remove(PodDisruptionBudget, "default/db")
        await sleep(5)
        assert bound(world) == ["high"]


@virtual
async def test_a_victim_that_is_refused_is_spared_and_another_is_found():
    world, tried = World(QUEUES, node("n"), running(4), urgent(cpu=1)), []

    async def refuse_the_first(evict, victim, **options):
        tried.append(victim.name)
        if victim.name == tried[0]:
            raise EvictionRefusedError("denied by a webhook")
        await evict(victim, **options)

    world.intercept(world.cluster, "evict", refuse_the_first)
    async with world:
        await sleep(10)
        assert ({"high", tried[0]} <= set(bound(world)), world.cluster.evictions) == (True, 1)


@virtual
async def test_a_preemptor_that_is_deleted_during_the_dry_run_costs_no_pod():
    world = World(QUEUES, node("n"), running(4), urgent())

    async def delete_it(evict, victim, **options):
        world.cluster.remove(Pod, "default/high")
        await sleep(1)
        await evict(victim, **options)

    world.intercept(world.cluster, "evict", delete_it)
    async with world:
        await sleep(60)
        assert world.cluster.evictions == 0


@virtual
async def test_a_gang_is_evicted_whole_and_starts_whole_again():
    members = [grouped(f"g-{index}", on="n", owner=Owner("Job", "g"), created_at=0) for index in range(4)]
    async with graceful(QUEUES, node("n"), pod_group(4), members, urgent(cpu=1)) as world:
        await sleep(2 * GRACE)
        assert (bound(world), world.cluster.evictions) == (["high"], 4)
        world.cluster.remove(Pod, "default/high")
        await sleep(5)
        assert len(bound(world)) == 4


@virtual
async def test_a_queue_claims_its_guarantee_only_after_its_delay():
    queues = tree(queue("a", guaranteed=2), queue("b", guaranteed=2, preemption_delay=120))
    claimants = [job(f"b-{index}", "b", created_at=0) for index in range(3)]
    async with World(queues, node("n"), running(4), claimants) as world:
        await sleep(110)
        assert world.cluster.evictions == 0
        await sleep(20)
        assert [name[0] for name in bound(world)] == list("bbll")


@pytest.mark.parametrize(("enabled", "left"), [(True, 2), (False, 4)])
@virtual
async def test_a_queue_whose_max_is_lowered_loses_its_excess_after_the_delay_if_that_is_enabled(
    enabled, left
):
    async with graceful(QUEUES, node("n"), running(4)) as world:
        await sleep(100)
        world.cluster.put(tree(queue("a", 2, quota_preemption_delay=60), quota_preemption=enabled))
        await sleep(55)
        assert world.cluster.evictions == 0
        await sleep(600)
        assert len(bound(world)) == left


@virtual
async def test_a_max_that_is_raised_again_within_the_delay_costs_no_pod():
    lowered = tree(queue("a", 2, quota_preemption_delay=60), quota_preemption=True)
    async with World(lowered, node("n"), running(4)) as world:
        await sleep(50)
        world.cluster.put(tree(queue("a", 4, quota_preemption_delay=60), quota_preemption=True))
        await sleep(600)
        assert world.cluster.evictions == 0


@pytest.mark.parametrize(("priority", "evictions"), [(9, 1), (-1, 0)])
@virtual
async def test_a_daemons_pod_displaces_only_as_much_as_it_needs_and_only_of_lower_priority(
    priority, evictions
):
    here = ((need(NODE_NAME, "In", "n"),),)
    daemon = pod("agent-n", owner=Owner("DaemonSet", "agent"), node_affinity=here, priority=priority)
    victims = running(4, owner=Owner("ReplicaSet", "low"), grace_seconds=200)
    async with graceful(
        QUEUES, node("n"), victims, daemon_set("agent", 1, priority=priority), daemon
    ) as world:
        await sleep(600)
        assert ("agent-n" in bound(world), world.cluster.evictions) == (bool(evictions), evictions)
