"""Caps on the whole cluster, and the checkers that watch them."""

import asyncio
import random
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from tests import nodegroups as groups
from tests.build import need, node, pods, pool
from tests.control.harness import World, virtual
from tests.decide.planning import waits
from tests.random_cluster import Size, random_case, small_market
from tonnage.decide.offerings.batch import OfferCache
from tonnage.decide.offerings.limits_recheck import still_affordable
from tonnage.decide.offerings.prices import PriceList
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model.disruption import Caps
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL
from tonnage.sim.checkers import check_plan
from tonnage.state.view import View

SPOT = small_market(Size("D4", 4, 0.2, spot_usd_per_hour=0.04), Size("E4", 4, 0.3, spot_usd_per_hour=0.06))


def capped(*objects, market=None, **caps):
    flat, market = groups.flat(objects), market or small_market()
    result = plan(groups.adopted(*flat), market, 0, Settings(caps=Caps(**caps)))
    assert check_plan(flat, market, result, caps=Caps(**caps)) == []
    return result


def offerings(result):
    return Counter((each.capacity_type, each.instance_type, each.zone) for each in result.launches)


def test_the_node_cap_counts_every_node_and_says_what_would_do():
    result = capped(pool(), node("system", cpu=1), pods("web", 4, 7), nodes=3)
    assert len(result.launches) == 2
    assert set(waits(result).values()) == {"ClusterLimit"}
    assert "--max-nodes allows 3 nodes, with 1 in use and 2 more in this plan" in result.waiting[0].message
    assert result.waiting[0].fix == "Raise --max-nodes to 5"


def test_the_dollar_cap_counts_claims_in_flight_and_its_fix_works():
    claim = replace(capped(pool(), pods("first", 1, 7)).launches[0].claim, planned_pods=())
    objects = pool(), claim, pods("web", 4, 7)
    result = capped(*objects, usd_per_hour=1)
    assert len(result.launches) == 1
    assert "allows $1.000 an hour, with $0.400 in use and $0.400 more" in result.waiting[-1].message
    assert result.waiting[-1].fix == "Raise --max-usd-per-hour to 1.60"
    assert all(wait.node for wait in capped(*objects, usd_per_hour=1.6).waiting)


def test_pools_and_groups_share_the_caps():
    result = capped(
        pool(limits={"nodes": 1}), groups.running(groups.group("a", 8), 1), pods("web", 6, 7), nodes=4
    )
    assert len(result.launches) == 3


@pytest.mark.parametrize(
    ("labels", "cores", "usd"),
    [
        ({INSTANCE_TYPE: "d4"}, 4, 0.2),
        ({INSTANCE_TYPE: "D4", CAPACITY_TYPE: "spot"}, 4, 0.04),
        ({INSTANCE_TYPE: "retired", NODE_POOL: "default"}, 3, 0.2),
        ({INSTANCE_TYPE: "retired", NODE_POOL: "default"}, 64, 0.3),
        ({INSTANCE_TYPE: "virtual-kubelet"}, 10_000, 0),
    ],
)
def test_what_a_node_counts_for(labels, cores, usd):
    view = View([node("n", cpu=cores, gib=8, labels=labels)])
    assert PriceList(view, SPOT).usd_per_hour(view.machine("n")) == usd


def test_a_burst_from_zero_fills_each_spot_offering_to_its_share_and_then_goes_on_demand():
    result = capped(pool(), pods("web", 40, 3.8), market=SPOT, spot_share=0.1)
    spot = [count for (kind, *_), count in offerings(result).items() if kind == "spot"]
    assert len(result.launches) == 40
    assert len(spot) == 6
    assert set(spot) <= {3, 4}


def test_a_share_that_spot_can_meet_buys_no_on_demand():
    result = capped(pool(), pods("web", 40, 3.5), market=SPOT, spot_share=0.4)
    assert {kind[:2] for kind in offerings(result)} == {("spot", "D4")}


def test_a_spot_only_pool_starts_with_one_node_of_each_and_says_why_the_rest_wait():
    only_spot = pool("default", need(CAPACITY_TYPE, "In", "spot"))
    result = capped(only_spot, pods("web", 20, 3.5), market=SPOT, spot_share=0.05)
    assert list(offerings(result).values()) == [1] * 6
    assert "--max-spot-share allows 5% of the cores of pool default" in result.waiting[0].message


def test_a_plan_is_no_longer_affordable_once_another_has_bought():
    settings, market = Settings(caps=Caps(nodes=2)), small_market()
    first, second = capped(pool(), pods("web", 2, 7)).launches
    view = View([pool(), first.claim])
    assert still_affordable(view, market, settings, [second], OfferCache())
    assert not still_affordable(view, market, settings, [first, second], OfferCache())


@pytest.mark.parametrize("seed", range(10, 30))
def test_random_plans_keep_within_random_caps(seed):
    rng, case = random.Random(seed), random_case(seed, pods=30, nodes=3)
    caps = {
        "nodes": rng.randint(3, 12),
        "usd_per_hour": rng.uniform(0.5, 5),
        "spot_share": rng.uniform(0.05, 0.6),
    }
    capped(case.objects, market=case.market, **dict(rng.sample(sorted(caps.items()), 2)))


PLANTED = [
    (Caps(nodes=11), "comes to 12 nodes"),
    (Caps(usd_per_hour=0.47), "comes to $0.4800 an hour"),
    (Caps(spot_share=0.3), "33.3% of pool default"),
]


@pytest.mark.parametrize(("caps", "fault"), PLANTED)
def test_the_checker_catches_a_plan_that_ignores_a_cap(caps, fault):
    objects = [pool(), *pods("web", 12, 3.5)]
    assert fault in check_plan(objects, SPOT, capped(objects, market=SPOT), caps=caps)[0]


@pytest.mark.parametrize("obeys", [True, False])
@pytest.mark.parametrize(
    ("caps", "fault"), [*PLANTED, (Caps(deletions_per_hour=5), "an hour, and the cap is 5")]
)
@virtual
async def test_the_referee_catches_a_controller_that_ignores_a_cap(caps, fault, obeys, expect_violation):
    burst = pods("web", 12, 3.5, scheduler_name="tonnage")
    world = World(pool(), burst, market=SPOT, settings=Settings(caps=caps))
    if not obeys:
        expect_violation(re.escape(fault))
        world._scenario = replace(
            world._scenario, config=replace(world._scenario.config, settings=Settings())
        )
    async with world:
        await world.settle()
        for each in burst:
            world.cluster.remove(type(each), each.key)
        await world.settle()
    assert not world.nodes


@virtual
async def test_groups_shrink_no_faster_than_the_cap_on_deletions():
    settings = Settings(caps=Caps(deletions_per_hour=2))
    async with World(groups.running(groups.group("a"), 5), settings=settings) as world:
        left = []
        for _ in range(3):
            await asyncio.sleep(3600)
            left.append(len(world.nodes))
    assert left == [3, 1, 0]
