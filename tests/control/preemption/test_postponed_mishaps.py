"""Mishaps, and other preemptors, between the purchase of a preemptor's node and its evictions."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from tests.build import amounts, node, pod, pool, spread, term
from tests.control.harness import World, virtual
from tests.control.preemption.test_postponed import (
    TAINT,
    TOLERANT,
    NeedsQuotaAndANode,
    are_served,
    low,
    never_ready,
    urgent_alone,
    urgent_gang,
)
from tests.control.preemption.test_preempting import GRACE, running
from tests.random_cluster import Size, small_market
from tests.sim.queueing import budget, job, queue, tree
from tonnage.model.gangs import ProvisioningRequest, RequestState
from tonnage.model.groups import NodeGroup
from tonnage.model.labels import HOSTNAME, ZONE
from tonnage.model.pods import Phase, Pod, TaskGroup
from tonnage.model.taints import Effect, Taint

ASKERS = pytest.mark.parametrize("askers", [urgent_alone, urgent_gang])
SURPRISE = Taint("surprise", Effect.NO_SCHEDULE)


def surprised(world):
    world.alter_joining_nodes(lambda joining: replace(joining, taints=(*joining.taints, SURPRISE)))
    return world


def evicted(world):
    names = []
    world.cluster.evicting.append(lambda each: names.append(each.name))
    return names


def with_a_group(askers):
    market = small_market(Size("D4", 4, 0.2))
    size = market.instance_types["default"][0]
    group = NodeGroup(name="set", min_size=0, max_size=2, target=0, template=size)
    return World(tree(queue("a", 4)), group, node("n", taints=(TAINT,)), low(), askers, market=market)


def with_a_request():
    """A ProvisioningRequest has no quota. This one needs the victims' room and the pool's one node."""
    pod_set = TaskGroup(name="w", min_member=2, spec=pod("", 3, priority=9).spec)
    provisioning_request = ProvisioningRequest(
        namespace="default", name="b", buys=True, pod_sets=(pod_set,), created_at=0
    )
    objects = tree(queue("a")), pool(limits={"nodes": 1}), node("n"), running(4), provisioning_request
    return World(*objects, market=small_market(Size("D4", 4, 0.2)))


@virtual
async def test_a_provisioning_request_neither_preempts_nor_buys_a_part_of_its_room():
    async with with_a_request() as world:
        await sleep(1800)
        state = world.cluster.all(ProvisioningRequest)["default/b"].state
        assert (state, world.cloud.launched, world.cluster.evictions) == (RequestState.ACCEPTED, 0, 0)


@ASKERS
@virtual
async def test_victims_wait_for_a_node_of_a_group(askers):
    async with with_a_group(askers()) as world:
        await sleep(60)
        assert (len(world.controller.hub.view.claims), world.cluster.evictions) == (1, 0)
        await sleep(600)
        assert (are_served(world), len(world.nodes), world.cluster.evictions) == (True, 2, 2)


@pytest.mark.parametrize("mishap", ["stock-out", "never ready"])
@virtual
async def test_a_group_that_delivers_no_node_costs_no_pod(mishap):
    world = with_a_group(urgent_alone())
    if mishap == "never ready":
        never_ready(world)
    else:
        world.cloud.azure.stock_out()
    async with world:
        await sleep(1800)
        assert (are_served(world), world.cluster.evictions) == (False, 0)


@virtual
async def test_a_restart_while_a_groups_node_starts_does_not_buy_again():
    async with with_a_group(urgent_alone()) as world:
        await sleep(60)
        await world.stop()
        world.start()
        await sleep(200)
        assert (are_served(world), len(world.nodes), world.cluster.evictions) == (True, 2, 2)


@pytest.mark.parametrize(("askers", "name"), [(urgent_alone, 0), (urgent_gang, 0), (urgent_gang, 1)])
@virtual
async def test_a_preemptor_that_is_deleted_while_the_node_starts_costs_no_pod(askers, name):
    async with NeedsQuotaAndANode(askers()) as world:
        await sleep(60)
        world.cluster.remove(Pod, f"default/high-{name}")
        await sleep(3600)
        assert (world.cluster.evictions, world.cloud.launched, world.claims) == (0, 1, [])


@ASKERS
@virtual
async def test_a_preemptor_that_is_replaced_under_its_name_is_served_by_the_same_node(askers):
    async with NeedsQuotaAndANode(askers()) as world:
        await sleep(60)
        world.change(world.pod("high-0"), uid="")
        await sleep(20)
        assert world.cluster.evictions == 0
        await sleep(60 + GRACE)
        assert (are_served(world), world.cloud.launched, world.cluster.evictions) == (True, 1, 2)


@ASKERS
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("fate", ["finishes", "pending again", "running again"])
@virtual
async def test_victims_that_finish_or_are_replaced_under_their_names(askers, count, fate):
    changes = {
        "finishes": {"phase": Phase.SUCCEEDED},
        "pending again": {"uid": "", "node_name": "", "phase": Phase.PENDING, "ready": False},
        "running again": {"uid": ""},
    }[fate]
    async with NeedsQuotaAndANode(askers()) as world:
        await sleep(60)
        for victim in world.controller.hub.view.holds["default/high-0"].after[:count]:
            world.change(victim, **changes)
        await sleep(600)
        evictions = 2 if fate == "running again" else 2 - count
        assert (are_served(world), world.cloud.launched, world.cluster.evictions) == (True, 1, evictions)


@virtual
async def test_a_budget_that_has_come_to_allow_only_some_of_the_victims_costs_no_pod():
    async with NeedsQuotaAndANode([*urgent_alone(), budget("low", max_unavailable=2)]) as world:
        await sleep(60)
        world.cluster.put(budget("low", max_unavailable=1))
        await sleep(600)
        assert (are_served(world), world.cluster.evictions) == (False, 0)


@virtual
async def test_a_queue_that_is_over_a_limit_that_the_preemptor_does_not_draw_on_still_serves_it():
    hog = job("hog", cpu=0, gib=2, on="n", created_at=0, priority=99, tolerations=(TOLERANT,))
    limited = queue("a", max=amounts(4, 1))
    objects = tree(limited), pool(), node("n", taints=(TAINT,)), low(), hog, urgent_alone()
    async with World(*objects) as world:
        await sleep(100 + GRACE)
        assert (are_served(world), world.cloud.launched, world.cluster.evictions) == (True, 1, 2)


@ASKERS
@virtual
async def test_a_node_that_joins_with_a_taint_that_keeps_the_preemptor_out_costs_no_pod(askers):
    async with surprised(NeedsQuotaAndANode(askers())) as world:
        await sleep(3600)
        assert (are_served(world), world.cluster.evictions) == (False, 0)


@ASKERS
@virtual
async def test_a_taint_that_the_new_node_sheds_only_delays_the_preemptor(askers):
    async with surprised(NeedsQuotaAndANode(askers())) as world:
        await sleep(120)
        new = next(each for each in world.nodes if each.name != "n")
        world.change(new, taints=tuple(each for each in new.taints if each != SURPRISE))
        await sleep(10 + GRACE)
        assert (are_served(world), world.cloud.launched, world.cluster.evictions) == (True, 1, 2)


@virtual
async def test_of_two_preemptors_the_one_whose_node_fails_costs_no_pod():
    askers = [job(f"high-{index}", cpu=3, priority=9, created_at=0) for index in range(2)]
    objects = tree(queue("a", 6)), pool(), node("n", 6, taints=(TAINT,)), low(6), askers
    world = World(*objects, market=small_market(Size("D4", 4, 0.2)))
    world.alter_joining_nodes(lambda joining: replace(joining, ready=joining.name.endswith(good)))
    async with world:
        await sleep(30)
        good = max(world.controller.hub.view.holds.values(), key=lambda hold: len(hold.after)).node
        await sleep(300)
        assert sum(bool(world.pod(each.name).node_name) for each in askers) == 1
        assert world.cluster.evictions == 3


@virtual
async def test_a_preemptor_of_the_same_queue_with_victims_of_its_own_does_not_hurry_the_others():
    objects = tree(queue("a", 4)), pool(), node("n", 8, taints=(TAINT,)), low(), urgent_alone()
    async with never_ready(World(*objects, node("m", 1))) as world:
        await sleep(10)
        world.cluster.put(job("second", priority=5, created_at=10, node_selector={HOSTNAME: "m"}))
        await sleep(300)
        assert (world.pod("second").node_name, world.cluster.evictions) == ("m", 1)


@pytest.mark.parametrize("rules", [(), (spread("second", HOSTNAME),)], ids=["plain", "spread"])
@virtual
async def test_an_unrelated_preemptor_does_not_hurry_the_victims(rules):
    other = job("other", "b", on="m", created_at=0)
    objects = pool(), node("n", taints=(TAINT,)), node("m", 1), low(), other, urgent_alone()
    world = never_ready(World(tree(queue("a", 4), queue("b")), *objects))
    names, there = evicted(world), {"node_selector": {HOSTNAME: "m"}, "labels": {"app": "second"}}
    async with world:
        await sleep(10)
        world.cluster.put(job("second", "b", priority=5, created_at=10, spread=rules, **there))
        await sleep(300)
        assert (world.pod("second").node_name, names) == ("m", ["other"])


@virtual
async def test_a_preemptor_that_shares_a_victims_quota_does_not_wait_for_the_new_node():
    big = job("big", cpu=4, on="n", created_at=0, tolerations=(TOLERANT,))
    objects = tree(queue("a", 4)), pool(), node("n", taints=(TAINT,)), node("m", 1), big, urgent_alone()
    async with never_ready(World(*objects)) as world:
        await sleep(10)
        world.cluster.put(job("second", priority=5, created_at=10))
        await sleep(10)
        assert (world.pod("second").node_name, world.cluster.evictions) == ("m", 1)


@virtual
async def test_a_preemptor_with_anti_affinity_to_the_victims_does_not_wait_for_the_new_node():
    here = {"node_selector": {HOSTNAME: "m"}, "anti_affinity": (term("low", ZONE),)}
    objects = pool(), node("n", taints=(TAINT,)), node("m", 1), low(2), urgent_alone()
    async with never_ready(World(tree(queue("a", 2), queue("b")), *objects)) as world:
        await sleep(10)
        world.cluster.put(job("second", "b", priority=5, created_at=10, **here))
        await sleep(10)
        assert (world.pod("second").node_name, world.cluster.evictions) == ("m", 2)


@virtual
async def test_two_preemptors_whose_nodes_come_one_after_the_other_are_both_served():
    objects = tree(queue("a", 4)), pool(), node("n", taints=(TAINT,)), node("m", 1), low(), urgent_alone()
    async with World(*objects) as world:
        await sleep(10)
        world.cluster.put(job("second", priority=5, created_at=10))
        await sleep(200)
        assert (are_served(world), world.pod("second").node_name, world.cluster.evictions) == (True, "m", 3)
        assert world.cloud.launched == 1
