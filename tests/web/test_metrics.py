"""`/metrics`, as Prometheus' parser reads it."""

import asyncio
import re
from asyncio import sleep
from pathlib import Path

import pytest

from tests.build import daemon_set, node, pod, pods, pool
from tests.control.harness import World
from tests.nodegroups import GroupWorld, group
from tests.sim.queueing import job, queue, tree
from tests.web.harness import running, site, virtual
from tonnage.control.shadow.summary import Binds, Nodes, Purchases, Removals, Spend, Summary
from tonnage.decide.settings import Settings
from tonnage.model.objects import Event
from tonnage.model.pods import Owner, Pod
from tonnage.model.pools import NodeBudget, NodePool
from tonnage.ports.pause import Pause
from tonnage.web.metrics.series import MOST_POOLS, MOST_QUEUES, MOST_RESOURCES, OTHER
from tonnage.web.reading import Reader
from tonnage.web.site import Role, Standing

MEASURED = Settings(scheduler_names=frozenset({"tonnage"}), price_bounds=True)
MANUAL = Path(__file__).parents[2] / "docs" / "monitoring.md"


def undocumented(series):
    names = {
        re.sub("_(bucket|sum|count)$", "", name) for name in series.names if not name.startswith("process_")
    }
    return {name for name in names if name not in MANUAL.read_text() and "_node_usage_" not in name}


@virtual
async def test_a_pools_node_from_purchase_to_removal():
    limited = pool(limits={"cpu": 64_000, "ephemeral-storage": 10**400}, budgets=[NodeBudget(nodes=3)])
    world = World(limited, daemon_set("agent", 0.5), settings=MEASURED)
    async with running(world) as web:
        await sleep(1)
        for each in (*pods("p", 3, created_at=1), pod("huge", 100, created_at=1)):
            world.cluster.put(each)
        await sleep(30)
        series = await web.metrics()
        assert series("tonnage_waiting_pods", reason="NodeStarting") == 3
        assert series("tonnage_nodes", pool="default", stage="coming") == 1
        assert series("karpenter_scheduler_unschedulable_pods_count") == 1

        await sleep(170)
        series = await web.metrics()
        assert series("tonnage_usd_per_hour") == series("karpenter_nodepools_cost_total") == 0.2
        assert series("karpenter_nodeclaims_created_total", nodepool="default", reason="provisioned") == 1
        assert series("karpenter_nodes_created_total") == series("karpenter_cluster_state_node_count") == 1
        cpu = {"nodepool": "default", "resource_type": "cpu"}
        in_cores = ("nodepools_limit", "nodepools_usage", "nodes_allocatable", "nodes_total_pod_requests")
        assert [series(f"karpenter_{name}", **cpu) for name in in_cores] == [64, 4, 3.9, 3.5]
        assert series("karpenter_nodes_total_daemon_requests", **cpu) == 0.5
        assert series("karpenter_nodes_system_overhead", **cpu) == 0.1
        assert series("karpenter_cluster_utilization_percent", resource_type="cpu") == pytest.approx(
            350 / 3.9
        )
        assert series("karpenter_nodepools_allowed_disruptions", reason="Drifted") == 3
        assert series("karpenter_pods_state", phase="Pending") == 1
        assert series("scheduler_schedule_attempts_total", result="scheduled", profile="tonnage") == 3
        assert series("scheduler_schedule_attempts_total", result="unschedulable") == 1
        assert series("scheduler_pending_pods", queue="unschedulable") == 1
        waited = "scheduler_pod_scheduling_sli_duration_seconds"
        assert (series(f"{waited}_bucket", le="60.0"), series(f"{waited}_bucket", le="120.0")) == (0, 3)
        assert series("tonnage_oldest_waiting_pod_seconds") == 200
        bound = series("tonnage_plan_lower_bound_usd_per_hour")
        assert 0 < bound <= series("tonnage_plan_usd_per_hour") == 0.2
        assert series("tonnage_plan_gap_ratio") == pytest.approx(0.2 / bound - 1)
        assert not {world.nodes[0].name, "p-0", "default/p-0"} & {
            v for s in series.all for v in s.labels.values()
        }
        assert undocumented(series) == set()

        for key in [key for key, each in world.cluster.all(Pod).items() if not each.is_daemon]:
            world.cluster.remove(Pod, key)
        await sleep(900)
        series = await web.metrics()
        assert series("karpenter_nodeclaims_disrupted_total", reason="empty", capacity_type="on-demand") == 1
        assert (
            series("karpenter_nodeclaims_terminated_total") == series("karpenter_nodes_terminated_total") == 1
        )
        assert series("karpenter_nodes_lifetime_duration_seconds_count") == 1
        assert (series("karpenter_nodepools_usage", **cpu), series("tonnage_usd_per_hour")) == (0, None)
        assert series("tonnage_cache_entries") == series("tonnage_cache_entries", cache="decisions") + 1
        assert undocumented(series) == set()

        world.cluster.remove(NodePool, "default")
        await sleep(1)
        assert (await web.metrics()).values("nodepool") == set()


@virtual
async def test_a_successor_prices_the_nodes_that_it_finds_and_counts_its_own_moves():
    world = World(pool(), pod("big", 6), pod("small", 1, owner=Owner("ReplicaSet", "web")))
    async with world:
        await sleep(200)
    async with running(world) as web:
        await sleep(60)
        series = await web.metrics()
        assert (series("tonnage_usd_per_hour"), series("karpenter_nodes_created_total")) == (0.4, None)
        world.cluster.remove(Pod, "default/big")
        await sleep(3600)
        series = await web.metrics()
    moves = "karpenter_voluntary_disruption_decisions_total"
    assert series(moves) == series(moves, reason="underutilized") == 1
    assert series("karpenter_nodeclaims_created_total", reason="replacement") == 1
    assert series("tonnage_usd_per_hour") == 0.1


@virtual
async def test_time_behind_a_gate_is_not_the_schedulers():
    world = World(node("n"), pod("p", gates=["wait"], created_at=0))
    async with running(world) as web:
        await sleep(100)
        series = await web.metrics()
        assert series("scheduler_pending_pods", queue="gated") == 1
        assert series("tonnage_oldest_waiting_pod_seconds") == 0
        world.change(world.pod("p"), spec=pod("p").spec)
        await sleep(10)
        series = await web.metrics()
        assert series("scheduler_pod_scheduling_sli_duration_seconds_sum") < 5
        assert series("karpenter_pods_bound_duration_seconds_sum") >= 100


@virtual
async def test_queues_are_in_yunikorns_units():
    queues = tree(queue("a", most=2, guaranteed=1, max_applications=5), queue("b", most=1))
    async with running(World(queues, node("n"), [job(f"j{n}", app_id=f"app{n}") for n in range(3)])) as web:
        await sleep(30)
        series = await web.metrics()

        def cores(name, state):
            return series("yunikorn_queue_resource", queue=name, state=state, resource="vcore")

        states = ("guaranteed", "max", "allocated", "pending")
        assert [cores("root.a", state) for state in states] == [1000, 2000, 2000, 1000]
        assert [cores("root", state) for state in states] == [None, 4000, 2000, 1000]
        assert cores("root.b", "allocated") == 0
        assert [series("yunikorn_queue_app", state=state) for state in ("running", "accepted")] == [2, 1]
        assert series("yunikorn_scheduler_application_total", state="running") == 2
        assert series("yunikorn_scheduler_container_allocation_attempt_total", state="allocated") == 2
        assert series("yunikorn_scheduler_vcore_node_usage_total", range="(40%,50%]") == 1


@virtual
async def test_a_groups_node_counts_under_cluster_autoscalers_names_alone():
    async with GroupWorld(group("a")) as world:
        controller = world.controller
        async with site(controller.hub, collectors=[controller.groups.metrics.registry]) as web:
            world.add(pod("p"))
            await sleep(300)
            series = await web.metrics()
    assert series("cluster_autoscaler_scaled_up_nodes_total") == 1
    assert (series("tonnage_usd_per_hour", pool="a"), series("karpenter_nodeclaims_created_total")) == (
        0.2,
        None,
    )


@virtual
async def test_labels_are_bounded_and_sums_stay_whole():
    count = MOST_QUEUES + 50
    tenants = [
        pod("p", 0.1, namespace=f"team-{n}", node_name="n", more={f"x.io/r{n}": 1}) for n in range(count)
    ]
    nodes = [node(f"n{n}", labels={"karpenter.sh/nodepool": f"pool-{n}"}) for n in range(MOST_POOLS + 20)]
    world = World(node("n", 100), nodes, tenants)
    async with running(world) as web:
        await sleep(1)
        series = await web.metrics()
        assert (
            len({each.labels["queue"] for each in series.all if each.name == "yunikorn_queue_resource"})
            == MOST_QUEUES + 1
        )
        assert len(series.values("resource")) <= MOST_RESOURCES >= len(series.values("resource_type"))
        assert (
            series("yunikorn_queue_resource", state="allocated", resource="pods") == 2 * count
        )  # With the root.
        assert (series("tonnage_nodes"), series("tonnage_nodes", pool=OTHER)) == (len(nodes) + 1, 20)
        for each in tenants:
            world.cluster.remove(Pod, each.key)
        await sleep(1)
        assert not any("team" in name or name == OTHER for name in (await web.metrics()).values("queue"))


@virtual
async def test_hostile_names_stay_text():
    name = 'a"} 1\nforged_total{x="\\\x1b[2J<b>é\r'
    labelled = node("n", labels={"karpenter.sh/nodepool": name}, more={name: 5, "a-b": 1, "a_b": 1})
    async with running(World(pool(name), labelled, pod("p", more={name: 1}))) as web:
        await sleep(10)
        series = await web.metrics()
    assert name in series.values("nodepool") & series.values("pool") & series.values("resource")
    assert all(
        re.fullmatch("(tonnage|karpenter|yunikorn|scheduler|process)_[a-z_]+", each) for each in series.names
    )


@virtual
async def test_only_the_replica_in_charge_uses_the_peers_names():
    def prefixes(series):
        return {name.partition("_")[0] for name in series.names} - {"process"}

    world, role = World(node("n"), pod("p")), Role.STANDBY
    async with running(world, standing=lambda: Standing(role)) as web:
        await sleep(10)
        series = await web.metrics()
        assert (prefixes(series), series("tonnage_leader"), series("tonnage_nodes")) == ({"tonnage"}, 0, None)
        role = Role.PAUSED
        world.controller.hub.pause_switch.set(Pause(since=0))
        series = await web.metrics()
        assert prefixes(series) == {"tonnage", "karpenter", "yunikorn", "scheduler"}
        assert series("tonnage_standing", standing="paused") == series("tonnage_standing") == 1
        assert [series(f"tonnage_{name}") for name in ("leader", "paused", "stale")] == [1, 1, 0]


@virtual
async def test_a_shadow_reports_its_findings_and_nothing_under_the_peers_names():
    summary = Summary(
        since=0,
        at=1,
        purchases=Purchases(ours=Nodes(1, 0.5), real=Nodes(2, 0.75)),
        binds=Binds(same_node=7),
        removals=Removals(),
        spend=Spend(real_usd=10, ours_usd=8),
    )
    shadow = {"standing": lambda: Standing(Role.SHADOW), "shadow": lambda: summary}
    async with running(World(node("n"), pod("p")), **shadow) as web:
        await sleep(10)
        series = await web.metrics()
        assert (await web.json("/api/shadow"))["spend"]["oursUsd"] == 8
    assert all(name.startswith(("tonnage_", "process_")) for name in series.names)
    assert [series("tonnage_shadow_spend_usd_total", side=side) for side in ("real", "ours")] == [10, 8]
    assert series("tonnage_shadow_bought_usd_per_hour_total", side="real") == 0.75
    assert series("tonnage_shadow_binds_total", outcome="same_node") == 7
    assert undocumented(series) == set()


@virtual
async def test_a_reading_gives_way_and_outlasts_the_deletion_of_all_that_it_reads():
    hub = World().controller.hub
    objects = [
        each for n in range(200) for each in (node(f"n{n}", 64), *pods(f"p{n}", 25, node_name=f"n{n}"))
    ]
    for each in objects:
        hub.deliver(Event(each))
    reading, turns = asyncio.create_task(Reader(hub).read()), 0
    while not reading.done():
        turns += 1
        await sleep(0)
    assert (turns > 20, len(reading.result().nodes)) == (True, 200)

    reading = asyncio.create_task(Reader(hub).read())
    await sleep(0)
    for each in objects:
        hub.deliver(Event(each, gone=True))
    assert 0 < len((await reading).nodes) < 200
