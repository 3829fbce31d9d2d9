"""Buffers: in one plan, and kept by the controllers."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from tests import nodegroups as groups
from tests.build import node, pod, pods, pool, spread, term
from tests.control.harness import World, virtual
from tests.random_cluster import DEDICATED, random_case, small_market
from tonnage.decide.capacity.headroom.refill import by_node, room_at_hand
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model.buffers import Buffer
from tonnage.model.disruption import Caps
from tonnage.model.labels import DO_NOT_DISRUPT, HOSTNAME, NODE_POOL
from tonnage.model.plan import Removal
from tonnage.model.pods import Pod
from tonnage.sim.checkers import check_plan
from tonnage.sim.checkers.leftovers import leftovers
from tonnage.sim.checkers.world import World as Judged
from tonnage.state.view import View

HOUR = 3600


def buffer(replicas, cpu=1, name="spare", **fields):
    model = pod(name, cpu, **fields)
    return Buffer(namespace="default", name=name, replicas=replicas, spec=model.spec, labels=model.labels)


def pooled(name, cpu=4):
    return node(name, cpu=cpu, labels={NODE_POOL: "default"}, created_at=0)


def ours(name, count, cpu):
    return pods(name, count, cpu, scheduler_name="tonnage")


def planned(*objects, market=None, **caps):
    flat, market = groups.flat(objects), market or small_market()
    view, settings = View(flat), Settings(price_bounds=True, caps=Caps(**caps))
    result = preview(view, market, HOUR, settings)
    assert check_plan(flat, market, result, now=HOUR, caps=settings.caps) == []
    return result


def seats(headroom):
    return {name: len(seated) for name, seated in headroom.items()}


def test_buffers_use_what_real_pods_leave_and_pay_for_their_part():
    result = planned(pool(), pods("web", 1, 5), buffer(3, 2))
    assert [(each.instance_type, len(each.pods)) for each in result.launches] == [("D8", 1), ("D8", 0)]
    assert sorted(seats(by_node(result.headroom)).values()) == [1, 2]
    assert result.headroom[0].usd_per_hour == pytest.approx(0.4 + 0.4 * 2 / 7.9)
    assert result.listed.usd_per_hour == 0.4


def test_a_busy_node_is_used_before_an_empty_one_is_kept():
    result = planned(pool(budgets=()), *map(pooled, "abc"), pod("web", 1, node_name="b"), buffer(5))
    assert seats(by_node(result.headroom)) == {"a": 2, "b": 3}
    assert ([each.node for each in result.removals], result.headroom[0].ready) == (["c"], 5)


@pytest.mark.parametrize(
    ("terms", "annotations"),
    [({"node_class": ""}, {}), ({"consolidate_after": None}, {}), ({}, {DO_NOT_DISRUPT: "true"})],
    ids=["another's pool", "a pool that never shrinks", "a protected node"],
)
def test_an_empty_node_that_stays_anyway_is_used_before_a_smaller_one_is_kept(terms, annotations):
    large = node("large", cpu=8, labels={NODE_POOL: "other"}, annotations=annotations)
    view = View([pool(), pool("other", **terms), pooled("small"), large, buffer(2)])
    view.headroom = {"small": tuple(buffer(2).pods())}
    assert seats(room_at_hand(view, 0)) == {"large": 2}


def test_pods_stay_where_they_were_unless_that_keeps_a_node():
    first, second = buffer(2).pods()
    view = View([pool(), *map(pooled, "abc"), buffer(2)])
    view.headroom = {"c": (first, second)}
    assert seats(room_at_hand(view, 0)) == {"c": 2}
    view.headroom = {"b": (first,), "c": (second,)}
    assert seats(room_at_hand(view, 0)) == {"b": 2}
    view.disrupting["b"] = "Drifted"
    assert seats(room_at_hand(view, 0)) == {"c": 2}


def test_a_buffer_keeps_its_pods_rules():
    apart = buffer(3, labels={"app": "web"}, anti_affinity=[term("web")], spread=[spread("web")])
    assert len({each.zone for each in planned(pool(), apart).launches}) == 3


def test_no_budget_is_taken_from_a_pod_that_waits_for_it():
    limited = pool(limits={"cpu": 12_000})
    result = planned(limited, pods("big", 2, 7), buffer(1, 3))
    assert len(result.launches) == 1
    assert "real pods wait" in result.headroom[0].message
    assert len(planned(limited, pods("big", 1, 7), buffer(1, 3)).launches) == 2


def test_a_pod_that_no_limit_could_admit_does_not_stop_a_buffer():
    assert len(planned(pool(limits={"cpu": 4000}), pods("big", 1, 7), buffer(1, 3)).headroom[0].seats) == 1


def test_buffers_obey_the_caps():
    (headroom,) = planned(pool(), buffer(3, 7), nodes=2).headroom
    assert (len(headroom.seats), headroom.reason) == (2, "ClusterLimit")


@pytest.mark.long(quick_cases=4)
@pytest.mark.parametrize("seed", range(20))
def test_random_buffers_pass_the_checkers_and_change_nothing_for_real_pods(seed):
    case = random_case(seed, pods=12, nodes=4)
    models = [each for each in case.objects if isinstance(each, Pod) and each.pending][::5]
    buffers = [
        Buffer(namespace=m.namespace, name=m.name, replicas=4, spec=m.spec, labels=m.labels) for m in models
    ]
    alone, both = (
        planned(case.objects, market=case.market),
        planned(case.objects, buffers, market=case.market),
    )
    assert (both.binds, both.waiting, both.evictions) == (alone.binds, alone.waiting, alone.evictions)


def test_the_checkers_catch_room_that_is_not_there_or_is_removed_or_is_too_much():
    objects = [pool(budgets=()), pooled("a"), pooled("b"), buffer(4)]
    good = planned(objects)
    crowded = [*objects, pod("web", 1, node_name="a")]
    assert "there is no room" in check_plan(crowded, small_market(), good)[0]
    removed = replace(good, removals=(Removal("a", "Empty"),))
    assert "it holds headroom" in check_plan(objects, small_market(), removed)[0]
    short = replace(good, headroom=(replace(good.headroom[0], seats=()),))
    assert "for no stated reason" in check_plan(objects, small_market(), short)[0]
    assert "is empty" in next(leftovers(Judged(objects)))
    assert not list(leftovers(Judged([*objects[:3], buffer(5)])))


@virtual
async def test_real_pods_take_the_room_at_once_and_it_is_refilled_and_given_up():
    async with World(pool(), buffer(2, 3.5)) as world:
        await asyncio.sleep(30)
        assert world.cluster.buffer_reports["default/spare"].reason == "RequiresNewCapacity"
        await asyncio.sleep(24 * HOUR)
        assert (world.cloud.launched, world.cluster.buffer_reports["default/spare"].status) == (1, True)
        assert world.controller.headroom.usd(world.now()) == pytest.approx(24 * 0.4, rel=0.01)

        for each in ours("web", 2, 3.5):
            world.cluster.put(each)
        await asyncio.sleep(1)
        assert world.pod("web-0").node_name
        assert world.pod("web-1").node_name
        await world.settle()
        assert (world.cloud.launched, len(world.nodes), world.cluster.evictions) == (2, 2, 0)

        world.cluster.remove(Buffer, "default/spare")
        assert world.outcome(settled=await world.settle()).violations == ()
        assert len(world.nodes) == 1


@virtual
async def test_a_restart_keeps_the_nodes_even_while_the_market_is_away():
    async def hang(*_):
        await asyncio.Future()

    async with World(pool(), buffer(5, 3.5)) as world:
        await world.settle()
        before = sorted(each.name for each in world.nodes)
        await world.stop()
        world.intercept(world.cloud, "market", hang)
        world.start()
        await asyncio.sleep(HOUR)
        assert sorted(each.name for each in world.nodes) == before != []


@virtual
async def test_headroom_gives_its_node_up_for_a_pod_that_waits_at_the_cap():
    settings = Settings(scheduler_names=frozenset({"tonnage"}), caps=Caps(nodes=1))
    async with World(pool(), buffer(1), settings=settings) as world:
        await world.settle()
        world.cluster.put(*ours("big", 1, 7.5))
        assert world.outcome(settled=await world.settle()).violations == ()
        assert world.pod("big-0").node_name
        assert world.cloud.launched == 2


@virtual
async def test_a_node_that_does_not_suit_the_buffer_is_not_bought_again_and_again():
    world = World(pool(), buffer(3, 7))
    world.alter_joining_nodes(lambda joining: replace(joining, taints=(*joining.taints, DEDICATED)))
    async with world:
        await asyncio.sleep(HOUR / 6)
        first = world.cloud.launched
        await asyncio.sleep(HOUR * 4 / 3)
        assert (first > 1, world.cloud.launched - first) == (True, 2)  # After 15 minutes, and 30 more.
        assert "did not suit it" in world.cluster.buffer_reports["default/spare"].message


@virtual
async def test_a_group_grows_for_a_buffer_and_keeps_only_what_it_needs():
    async with groups.GroupWorld(groups.group("a"), buffer(3, 3)) as world:
        await asyncio.sleep(3 * HOUR)
        assert (len(world.nodes), world.grows) == (3, [("a", 3)])
        world.cluster.put(buffer(1, 3))
        await asyncio.sleep(3 * HOUR)
        assert (len(world.nodes), world.grows) == (1, [("a", 3)])


@pytest.mark.parametrize("seed", range(6))
@virtual
async def test_buffers_and_consolidation_settle_together(seed):
    rng = random.Random(seed)
    rules = {"labels": {"app": "a"}, "spread": [spread("a", HOSTNAME)]} if seed >= 3 else {}
    buffers = [
        buffer(rng.randint(1, 6), rng.choice([0.5, 1, 1.5, 3]), name, **rules if name == "a" else {})
        for name in "ab"[: 1 + seed % 2]
    ]
    running = [
        pod(f"web-{number}", rng.choice([0.5, 1, 2]), scheduler_name="tonnage", owner=groups.REPLICA_SET)
        for number in range(20)
    ]
    async with World(pool(), buffers, running) as world:
        await world.settle()
        for key in rng.sample(sorted(world.cluster.all(Pod)), 12):
            world.cluster.remove(Pod, key)
        assert world.outcome(settled=await world.settle()).violations == ()
        assert [each.status for each in world.cluster.buffer_reports.values()] == [True] * len(buffers)
        before = world.cloud.launched, world.cluster.evictions
        await asyncio.sleep(24 * HOUR)
        assert (world.cloud.launched, world.cluster.evictions) == before
