"""What is bought for which pods."""

import pytest
from msgspec import structs

from tests.build import daemon_set, need, node, pod, pods, pool, spread, term
from tests.decide.planning import DISKS, binds, disk, open_claim, planned, sizes, waits, zones
from tests.random_cluster import Size, small_market
from tonnage.azure.catalog import sizes as azure
from tonnage.azure.catalog.instance_types import market as azure_market
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import NodeClaim
from tonnage.model.plan import Reason
from tonnage.model.pods import Exclusive, NodePreference
from tonnage.model.pools import NodeClass, NodeOverlay
from tonnage.model.taints import Effect, Taint, Toleration
from tonnage.state.view import View

WEB = {"app": "web"}
POOL = pool()
OURS = {keys.NODE_POOL: "default"}
# Searched exhaustively, and packed by column generation.
BOTH_SCALES = pytest.mark.parametrize("scale", [1, 12])


def prefers(zone):
    return [NodePreference((need(keys.ZONE, "In", zone),), 50)]


def test_two_small_nodes_beat_one_large_and_first_fit():
    result = planned(POOL, pod("big", 3), pod("small", 1))
    assert sizes(result) == ["D2", "D4"]
    assert (result.listed.lower_bound, result.listed.usd_per_hour, result.listed.baseline) == (0.3, 0.3, 0.4)


def test_a_surcharge_tips_it_to_one_node_and_leaves_catalogue_prices_alone():
    result = planned(POOL, pod("big", 3), pod("small", 1), surcharge_usd_per_hour=0.11)
    assert sizes(result) == ["D8"]
    assert (result.listed.usd_per_hour, result.effective.usd_per_hour) == (0.4, 0.51)
    assert result.listed.lower_bound <= 0.3


@BOTH_SCALES
def test_at_equal_prices_fewer_nodes_win(scale):
    assert sizes(planned(POOL, pods("p", 4 * scale, 1.8))) == ["D8"] * scale


def test_room_that_exists_goes_to_the_pod_that_is_dearest_to_buy_for():
    market = small_market(Size("D4", 4, 0.2), Size("A4", 4, 0.9, arch="arm64"))
    arm = {keys.ARCH: "arm64"}
    cluster = [
        POOL,
        node("n", 4, labels=arm),
        pod("any", 3),
        pod("arm", 2, node_selector=arm),
    ]
    result = planned(cluster, market=market)
    assert (binds(result), sizes(result)) == ({"arm": "n"}, ["D4"])


def test_room_that_exists_goes_to_the_higher_priority_even_at_a_higher_price():
    result = planned(POOL, node("n", 3.5), pod("urgent", 1, priority=9), pod("large", 3))
    assert (binds(result), sizes(result)) == ({"urgent": "n"}, ["D4"])


def test_pods_without_gpus_keep_off_a_gpu_node_while_another_has_room():
    assert binds(planned(node("gpu", 2, more={"nvidia.com/gpu": 1}), node("plain", 8), pod("p"))) == {
        "p": "plain"
    }


def test_daemons_count_only_on_the_sizes_that_they_run_on():
    small = daemon_set("small", 0.2, node_affinity=((need(keys.INSTANCE_TYPE, "NotIn", "D8"),),))
    large = daemon_set("large", 2, node_selector={keys.INSTANCE_TYPE: "D8"})
    [launch] = planned(POOL, small, large, pod("p", 3)).launches
    assert (launch.instance_type, launch.daemons) == ("D4", ("default/small",))


def test_a_size_that_its_daemons_overflow_is_not_bought_even_for_a_pod_that_asks_for_none_of_that():
    [launch] = planned(POOL, daemon_set("d", 0.1, 9), pod("p", 0.1, 0), pod("q", 0.1, 0.1)).launches
    assert launch.instance_type == "D4"
    assert sizes(planned(POOL, daemon_set("d", 0.1, 9), pod("p", 0.1, 0))) == ["D4"]


def test_a_pod_can_be_affine_to_a_daemon_on_a_node_not_yet_bought():
    agent = daemon_set("agent", labels={"app": "agent"}, node_selector={keys.INSTANCE_TYPE: "D8"})
    assert sizes(planned(POOL, agent, pod("p", affinity=[term("agent")]))) == ["D8"]


def test_a_node_in_flight_is_used_before_another_is_bought():
    room = node("x").allocatable
    coming = NodeClaim(
        name="c", node_class="default", labels=FrozenMap(OURS), capacity=room, allocatable=room
    )
    result = planned(POOL, coming, pod("p"))
    assert (result.launches, waits(result), result.waiting[0].node) == ((), {"p": Reason.NODE_STARTING}, "c")


def test_unconstrained_nodes_take_turns_over_the_zones():
    assert zones(planned(POOL, pods("p", 6, 7))) == [1, 1, 2, 2, 3, 3]


@BOTH_SCALES
def test_spread_uses_every_zone_that_could_be_bought(scale):
    result = planned(POOL, pods("web", 3 * scale, 0.1, labels=WEB, spread=[spread("web")]))
    assert zones(result) == sorted([1, 2, 3] * scale)


def test_spread_fills_a_short_zone():
    full = [node(f"n{n}", 2, zone=zone) for n, zone in enumerate((1, 1, 2, 3))]
    running = [pod(f"web-{each.name}", 1.8, labels=WEB, node_name=each.name) for each in full]
    result = planned(POOL, full, running, pod("new", 0.5, labels=WEB, spread=[spread("web")]))
    assert (sizes(result), zones(result)) in [(["D2"], [2]), (["D2"], [3])]


def test_spread_buys_where_the_revision_is_missing_though_another_zone_has_room():
    cluster = [node("roomy", zone=1), node("full-2", 1, zone=2), node("full-3", 1, zone=3)]
    cluster += [pod("a", labels=WEB, node_name="roomy"), pod("b", labels=WEB, node_name="full-2")]
    cluster += [pod("old", labels={"app": "old"}, node_name="full-3")]
    assert zones(planned(POOL, cluster, pod("new", labels=WEB, spread=[spread("web")]))) == [3]


def test_spread_settles_for_the_zones_that_a_limit_allows():
    result = planned(pool(limits={"nodes": 1}), pods("web", 3, 0.5, labels=WEB, spread=[spread("web")]))
    assert (len(result.launches), result.waiting) == (1, ())


@BOTH_SCALES
def test_apps_that_keep_their_replicas_apart_share_nodes_with_each_other(scale):
    apps = [pods(app, 2 * scale, 0.9, labels={"app": app}, anti_affinity=[term(app)]) for app in "ab"]
    assert sizes(planned(POOL, *apps)) == ["D2"] * 2 * scale


@BOTH_SCALES
def test_host_ports_cap_a_node(scale):
    assert (
        len(planned(POOL, pods("p", 2 * scale, 0.1, exclusives=[Exclusive("port 80/TCP")])).launches)
        == 2 * scale
    )


@BOTH_SCALES
def test_each_cache_gets_its_web_server_beside_it(scale):
    caches = pods("cache", 2 * scale, 1, labels={"app": "cache"}, anti_affinity=[term("cache")])
    servers = pods("web", 2 * scale, 2, labels=WEB, affinity=[term("cache")], anti_affinity=[term("web")])
    assert sizes(planned(POOL, caches, servers)) == ["D4"] * 2 * scale


@BOTH_SCALES
def test_companions_follow_the_disk_past_a_free_node_in_another_zone(scale):
    together = {"labels": WEB, "affinity": [term("web", keys.ZONE)]}
    group = [*pods("helper", scale, 0.5, **together), pod("store", 0.1, volume_claims=["d"], **together)]
    result = planned(POOL, node("free", 16, zone=2), disk("d", 3), group)
    assert (binds(result), zones(result)) == ({}, [3] * (scale + 1))


def test_a_pod_holds_room_on_an_old_node_until_its_peer_on_a_new_one_is_bound():
    result = planned(
        POOL, node("n", 1), pod("db", 3, labels={"app": "db"}), pod("p", 1, affinity=[term("db", keys.ZONE)])
    )
    assert (sizes(result), zones(result), waits(result)) == (["D4"], [1], {"p": Reason.PEER_PENDING})


def test_a_zone_redundant_disk_can_be_used_from_any_of_its_zones():
    assert zones(
        planned(
            pool("p", need(keys.ZONE, "In", "eastus-2")), disk("d", 1, 2, 3), pod("db", volume_claims=["d"])
        )
    ) == [2]


@BOTH_SCALES
def test_attach_limits_choose_the_size(scale):
    market = small_market(Size("D2", 2, 0.1, disks=1), Size("D4", 4, 0.15, disks=2))
    stateful = [[open_claim(f"d{n}"), pod(f"p{n}", 0.1, volume_claims=[f"d{n}"])] for n in range(2 * scale)]
    assert sizes(planned(POOL, DISKS, *stateful, market=market)) == ["D4"] * scale


@BOTH_SCALES
def test_pods_that_share_an_unbound_disk_share_a_node(scale):
    result = planned(
        POOL,
        DISKS,
        open_claim("d"),
        pod("a", 3, volume_claims=["d"]),
        pod("b", 1, volume_claims=["d"]),
        pods("x", scale - 1, 7),
    )
    assert any({"default/a", "default/b"} <= set(launch.pods) for launch in result.launches)


@BOTH_SCALES
def test_weight_outranks_price_until_the_limit_is_reached(scale):
    market = small_market(Size("D2", 2, 0.1), Size("E2", 2, 0.3))
    heavy = pool("heavy", need(keys.SKU_FAMILY, "In", "E"), weight=10, limits={"cpu": 4000 * scale})
    result = planned(
        heavy, pool("light", need(keys.SKU_FAMILY, "In", "D")), pods("p", 3 * scale, 1.5), market=market
    )
    assert sizes(result) == ["D2"] * scale + ["E2"] * 2 * scale


def test_prices_are_compared_across_pools_of_one_weight():
    market = small_market(Size("D2", 2, 0.1), Size("E2", 2, 0.3))
    result = planned(
        pool("a", need(keys.SKU_FAMILY, "In", "D")),
        pool("z", need(keys.SKU_FAMILY, "In", "E")),
        pod("p"),
        market=market,
    )
    assert (result.listed.usd_per_hour, result.listed.baseline) == (0.1, 0.3)


@BOTH_SCALES
def test_a_limit_goes_to_one_pod_of_high_priority_rather_than_many_of_low(scale):
    result = planned(
        pool(limits={"cpu": 8000 * scale}), pods("high", scale, 7.9, priority=5), pods("low", 4 * scale, 1)
    )
    assert {name.split("-")[0] for name in waits(result)} == {"low"}


def test_a_node_limit_counts_the_nodes_that_exist():
    hosts = [node(name, labels=OURS) for name in "ab"]
    running = [pod(f"web-{each.name}", labels=WEB, node_name=each.name) for each in hosts]
    result = planned(
        pool(limits={"nodes": 3}),
        hosts,
        running,
        pods("new", 3, 0.1, labels=WEB, anti_affinity=[term("web")]),
    )
    assert (sizes(result), list(waits(result).values())) == (["D2"], [Reason.POOL_LIMIT] * 2)


def test_a_limit_beyond_64_bits_is_generous():
    assert sizes(planned(pool(limits={"cpu": 10**21}), pod("p", 3))) == ["D4"]


@BOTH_SCALES
def test_spot_quota_is_debited_across_the_plan(scale):
    market = small_market(Size("D4", 4, 0.2, spot_usd_per_hour=0.04), quotas={"lowprioritycores": 12 * scale})
    kinds = [
        launch.capacity_type for launch in planned(POOL, pods("p", 4 * scale, 3), market=market).launches
    ]
    assert sorted(kinds) == ["on-demand"] * scale + ["spot"] * 3 * scale


def test_quota_counts_a_claim_that_azure_has_not_seen_yet():
    labels = FrozenMap({**OURS, keys.INSTANCE_TYPE: "D8", keys.CAPACITY_TYPE: "on-demand"})
    claim = NodeClaim(name="c", node_class="default", labels=labels)
    assert waits(planned(POOL, claim, pod("p"), market=small_market(quotas={"cores": 9}))) == {
        "p": Reason.AZURE_QUOTA
    }


@BOTH_SCALES
def test_min_values_keeps_a_size_to_fall_back_on(scale):
    flexible = pool("p", need(keys.INSTANCE_TYPE, "Exists"), min_values={keys.INSTANCE_TYPE: 2})
    result = planned(flexible, pods("p", 4 * scale, 1.9))
    assert sizes(result) == ["D4"] * 2 * scale
    assert result.launches[0].claim.requirements[0].values == ("D4", "D8")


def test_a_tainted_pool_takes_only_pods_that_tolerate_it():
    tainted = pool("tainted", taints=[Taint("x", Effect.NO_SCHEDULE)], weight=5)
    result = planned(tainted, POOL, pod("plain"), pod("tolerant", tolerations=[Toleration("x")]))
    assert {launch.pool: launch.pods for launch in result.launches} == {
        "tainted": ("default/tolerant",),
        "default": ("default/plain",),
    }


def test_a_label_left_open_takes_the_value_that_each_pod_asks_for():
    teams = [pod(team, node_selector={"team": team}) for team in ("red", "blue")]
    result = planned(pool("p", need("team", "Exists")), teams, pod("any", 0.5))
    assert sorted(launch.node.labels["team"] for launch in result.launches) == ["blue", "red"]


def test_pods_spread_over_a_label_left_open():
    result = planned(
        pool("p", need("slot", "In", 1, 2, 3)),
        pods("web", 3, 0.1, labels=WEB, spread=[spread("web", "slot")]),
    )
    assert sorted(launch.node.labels["slot"] for launch in result.launches) == ["1", "2", "3"]


def test_a_preference_outranks_price_unless_preferences_are_ignored():
    market = small_market(Size("D2", 2, 0.1, zones=(1,)), Size("E2", 2, 0.3, zones=(2,)))
    cluster = [POOL, pod("p", preferred_nodes=prefers("eastus-2"))]
    assert sizes(planned(cluster, market=market)) == ["E2"]
    assert sizes(planned(cluster, market=market, preferences=False)) == ["D2"]


def test_an_impossible_preference_blocks_nothing():
    assert sizes(planned(POOL, pod("p", preferred_nodes=prefers("nowhere")))) == ["D2"]


def test_nothing_is_bought_for_a_preference_while_room_exists():
    result = planned(
        POOL,
        node("a"),
        node("b", zone=3),
        pod("p", preferred_nodes=prefers("eastus-2")),
        pod("q", preferred_nodes=prefers("eastus-3")),
    )
    assert (binds(result)["q"], len(result.binds), result.launches) == ("b", 2, ())


@BOTH_SCALES
def test_preferred_anti_affinity_is_met_until_a_limit_would_strand_pods(scale):
    replicas = pods("web", 4 * scale, 0.4, labels=WEB, preferred_anti_affinity=[term("web", weight=10)])
    assert len(planned(POOL, replicas).launches) == 4 * scale
    assert planned(pool(limits={"cpu": 2000 * scale}), replicas).waiting == ()


def test_an_overlay_steers_the_choice_and_the_heaviest_wins():
    d8 = (need(keys.INSTANCE_TYPE, "In", "D8"),)
    overlays = [
        NodeOverlay(name="reserved", requirements=d8, weight=9, add_percent=-90),
        NodeOverlay(name="dear", requirements=d8, weight=1, usd_per_hour=5),
    ]
    [launch] = planned(POOL, overlays, pod("p")).launches
    assert (launch.instance_type, launch.usd_per_hour, launch.effective_usd_per_hour) == ("D8", 0.4, 0.04)


def test_an_overlay_adds_an_extended_resource_and_a_colliding_one_is_reported():
    d4 = (need(keys.INSTANCE_TYPE, "In", "D4"),)
    overlays = [
        NodeOverlay(name=name, requirements=d4, capacity=FrozenMap({"x.io/y": n}))
        for name, n in (("a", 9), ("b", 1))
    ]
    result = planned(POOL, overlays, pods("p", 2, 0.1, more={"x.io/y": 1}))
    assert sizes(result) == ["D4", "D4"]
    assert [warning.split(" is not")[0] for warning in result.warnings] == ["NodeOverlay/a"]


class TestRegionalOfferings:
    def market(self, *zones_of_sizes):
        template = azure.Size(
            name="", quota_family="f", vcpus=2, memory_mib=8192, gpus=0, arch="amd64", usd_per_hour=0.1
        )
        listed = [
            structs.replace(template, name=f"Standard_D2s_v{n}", zones=z)
            for n, z in enumerate(zones_of_sizes, 3)
        ]
        return azure_market(azure.Catalog(tuple(listed)), [NodeClass(name="default")], "eastus")

    def test_zone_0_is_no_way_out_of_zone_anti_affinity(self):
        replicas = pods("web", 4, labels=WEB, anti_affinity=[term("web", keys.ZONE)])
        result = planned(POOL, replicas, market=self.market(("1", "2", "3")))
        assert (zones(result), len(result.waiting)) == ([1, 2, 3], 1)

    def test_it_is_bought_when_asked_for(self):
        asking = pod("p", node_selector={keys.PLACEMENT_SCOPE: "regional"})
        assert zones(planned(POOL, asking, market=self.market(("1",)))) == [0]

    def test_or_where_a_size_has_no_zones(self):
        assert zones(planned(POOL, pod("p"), market=self.market(()))) == [0]


def test_many_distinct_sizes_are_packed_near_the_bound():
    varied = [pod(f"p{n}", 0.2 + n * 0.004, 0.5 + (n * 7 % 90) / 10) for n in range(350)]
    price = planned(POOL, varied).listed
    assert price.lower_bound <= price.usd_per_hour < min(price.baseline, 1.08 * price.lower_bound)


def test_one_shape_in_many_copies_is_packed_at_the_bound():
    market = small_market(Size("D2", 2, 0.1), Size("D8", 8, 0.5))
    price = planned(POOL, pods("p", 200, 1.5), market=market).listed
    assert (price.usd_per_hour, price.lower_bound) == (pytest.approx(20), pytest.approx(20, rel=1e-4))


def test_a_resource_that_one_kind_of_pod_uses_still_runs_out():
    market = small_market(Size("D8", 8, 0.4), Size("N4", 4, 0.5, gpus=1), Size("N64", 64, 4, gpus=4))
    result = planned(POOL, pods("gpu", 20, 1, more={"nvidia.com/gpu": 1}), pods("web", 10, 2), market=market)
    assert sizes(result) == ["N4"] * 20


def test_min_values_on_zones_does_not_stop_pods_that_spread_over_them():
    flexible = pool("p", need(keys.ZONE, "Exists"), min_values={keys.ZONE: 2})
    replicas = pods("web", 3, labels=WEB, preferred_spread=[spread("web")])
    result = plan(View([flexible, *replicas, pod("other")]), small_market(), 0, Settings())
    assert (result.waiting, set(zones(result))) == ((), {1, 2, 3})


def test_pods_that_others_follow_are_scattered_when_the_followers_need_that():
    caches = pods("cache", 6, 0.5, labels={"app": "cache"})
    servers = pods("web", 6, 1, labels=WEB, affinity=[term("cache")], anti_affinity=[term("web")])
    assert sizes(planned(POOL, caches, servers)) == ["D2"] * 6


def test_zone_affinity_does_not_pull_a_spread_into_one_zone():
    servers = pods("web", 9, 0.5, labels=WEB, affinity=[term("db", keys.ZONE)], spread=[spread("web")])
    assert zones(planned(POOL, pods("db", 3, 0.5, labels={"app": "db"}), servers)) == sorted([1, 2, 3] * 4)


def test_a_selector_that_excludes_nothing_does_not_put_small_pods_first():
    linux = {keys.OS: "linux"}
    hosts = [node(f"n{cores}-{n}", cores, labels=linux) for cores in (4, 2) for n in range(3)]
    waiting = [*pods("l", 3, 3), *pods("m", 3, 2), *pods("s", 3, 1, node_selector=linux)]
    assert len(planned(POOL, hosts, waiting).binds) == 9


@BOTH_SCALES
@pytest.mark.parametrize(("preferences", "bought"), [(True, "light"), (False, "heavy")])
def test_the_least_preference_outranks_a_pools_weight(scale, preferences, bought):
    wish = NodePreference((need(keys.NODE_POOL, "In", "light"),), 1)
    wishful = pods("p", scale, preferred_nodes=[wish])
    result = planned(pool("heavy", weight=100), pool("light"), wishful, preferences=preferences)
    assert {launch.pool for launch in result.launches} == {bought}


@BOTH_SCALES
def test_weights_decide_among_the_pools_that_meet_a_preference_until_their_limits(scale):
    wish = NodePreference((need(keys.NODE_POOL, "NotIn", "heavy"),), 1)
    middle = pool("middle", weight=50, limits={"cpu": 4000 * scale})
    result = planned(
        pool("heavy", weight=100), middle, pool("light"), pods("p", 3 * scale, 3, preferred_nodes=[wish])
    )
    assert {launch.pool for launch in result.launches} == {"middle", "light"}
