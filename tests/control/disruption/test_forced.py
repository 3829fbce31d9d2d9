"""Expiry, repair, drains with a deadline, and spot, with the real controllers."""

from asyncio import sleep

import pytest

from tests.build import daemon_set, need, pod, pods, pool
from tests.control.harness import World, virtual
from tests.random_cluster import Size, small_market
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.disruption import Caps, DisruptionPolicy
from tonnage.model.nodes import NODE_HEALTHY, PREEMPTION, READY, NodeClaim, NodeCondition
from tonnage.model.pods import Owner, Pod, PodDisruptionBudget
from tonnage.model.pools import NodeBudget, NodeClass
from tonnage.model.selectors import equal_to
from tonnage.model.trace import TracedPod
from tonnage.ports.errors import PortError
from tonnage.sim.simulation import Scenario, simulate

UP, DAY = 95, 86400
WEB = {"owner": Owner("ReplicaSet", "web"), "labels": {"app": "web"}}
DB = {"owner": Owner("StatefulSet", "db"), "labels": {"app": "web"}}
GUARD = PodDisruptionBudget(
    namespace="default", name="web", selector=equal_to({"app": "web"}), max_unavailable=0
)
ONE_SIZE = small_market(Size("D2", 2, 0.1))
SPOT_MARKET = small_market(Size("D2", 2, 0.1, spot_usd_per_hour=0.03), zones=1)
STILL = {"consolidate_after": None}


def settings(**fields):
    return Settings(scheduler_names=frozenset({"tonnage"}), **fields)


def names(objects):
    return {each.name for each in objects}


def going(world):
    return {claim.name for claim in world.claims if claim.deleted_at is not None}


def running(world):
    everything = world.cluster.all(Pod).values()
    return [each for each in everything if each.node_name and each.deleted_at is None and not each.is_daemon]


def sicken(world, node, kind=READY, status=None):
    conditions = (NodeCondition(kind, status, world.now()),)
    world.change(node, ready=kind != READY, conditions=conditions)


def log_deletions(world):
    """Of pods, directly: when, which, and with what grace."""
    log = []

    async def note(real, victim, grace):
        log.append((round(world.now()), victim.name, grace))
        await real(victim, grace)

    world.intercept(world.cluster, "delete_pod", note)
    return log


async def restart(world):
    await world.stop()
    world.start()


async def run_for(world, seconds, restart_every=None):
    for _ in range(round(seconds / restart_every) if restart_every else 0):
        await sleep(restart_every)
        await restart(world)
    await sleep(0 if restart_every else seconds)


with_restarts = pytest.mark.parametrize("restart_every", [None, 4])


@with_restarts
@virtual
async def test_an_expired_node_is_replaced_whatever_the_budget(restart_every):
    short_lived = pool(expire_after=1000, budgets=[NodeBudget(nodes=0)], **STILL)
    async with World(short_lived, pod("p", **WEB)) as world:
        await sleep(995)
        [old] = world.claims
        assert not going(world)
        await run_for(world, 200, restart_every)
        [new], [moved] = world.claims, running(world)
        assert (new.name != old.name, moved.node_name, len(world.cloud.vms)) == (True, new.node_name, 1)


@with_restarts
@virtual
async def test_the_pods_of_an_expired_node_stay_until_their_new_node_is_ready(restart_every):
    async with World(pool(expire_after=1000, **STILL), pods("p", 3, 0.5, **WEB)) as world:
        ready_nodes = []
        world.cluster.evicting.append(lambda each: ready_nodes.append(len(world.nodes)))
        await sleep(995)
        await run_for(world, 200, restart_every)
        assert (ready_nodes, len(running(world)), world.cloud.launched) == ([2, 2, 2], 3, 2)


@pytest.mark.parametrize(
    ("expire_after", "times", "launched", "cut_off"),
    [
        (30 * DAY, {"leaves": 70 * DAY}, 3, False),
        (30 * DAY, {"leaves": None}, 1, False),
        (30 * DAY, {"leaves": None, "runs_for": 40 * DAY}, None, True),
        (1800, {"leaves": None}, None, True),
    ],
)
def test_a_simulation_ends_though_nodes_expire(expire_after, times, launched, cut_off):
    objects = [NodeClass(name="default"), pool(expire_after=expire_after)]
    trace = [TracedPod(pod("p"), 0, **times)]
    outcome = simulate(Scenario(objects=objects, market=ONE_SIZE, trace=trace))
    assert any("expiring" in each for each in outcome.warnings) == cut_off
    assert cut_off or outcome.nodes_launched == launched


@virtual
async def test_the_referee_objects_to_force_that_has_no_cause(expect_violation):
    async with World(pool(**STILL), pods("p", 2, 0.5), GUARD) as world:
        await sleep(UP)
        await world.cluster.delete_pod(world.pod("p-0"), 1)
        await world.cloud.delete(world.claims[0])
        expect_violation("default/p-0 was deleted directly")
        expect_violation(f"VM {world.claims[0].name} was deleted under default/p-1")


@virtual
async def test_expiry_keeps_to_the_cap_on_deletions():
    capped = settings(caps=Caps(deletions_per_hour=2))
    objects = pool(expire_after=5000, **STILL), pods("p", 3, 1.5, **WEB)
    async with World(*objects, market=ONE_SIZE, settings=capped) as world:
        await sleep(UP)
        old, gone_at = names(world.claims), []
        while len(gone_at) < 3 and world.now() < 3 * 5000:
            await sleep(10)
            gone_at += [world.now()] * (len(old - names(world.claims)) - len(gone_at))
        first, second, third = gone_at
        assert second - first < 600
        assert 3500 < third - first < 4200


@with_restarts
@pytest.mark.parametrize(
    ("kind", "status", "patience"), [(READY, None, 600), (READY, False, 600), (NODE_HEALTHY, False, 0)]
)
@virtual
async def test_an_unhealthy_node_is_replaced_past_budgets_and_protection(
    kind, status, patience, restart_every
):
    protected = pod("p", annotations={keys.DO_NOT_DISRUPT: "true"}, **WEB)
    async with World(pool(**STILL), protected, GUARD) as world:
        await sleep(UP)
        [old] = world.nodes
        sicken(world, old, kind, status)
        if patience:
            await sleep(patience - 2)
            assert (names(world.nodes), going(world)) == ({old.name}, set())
        await run_for(world, 120, restart_every)
        [new], [moved] = world.nodes, running(world)
        assert new.name == moved.node_name != old.name


@pytest.mark.parametrize(
    "excuse", ["it recovers", "repair is off", "the view is stale", "the agent cannot tell"]
)
@virtual
async def test_a_node_is_not_repaired(excuse):
    policy = DisruptionPolicy(repair=excuse != "repair is off")
    async with World(pool(**STILL), pod("p", **WEB), settings=settings(disruption=policy)) as world:
        await sleep(UP)
        [node] = world.nodes
        sicken(world, node, NODE_HEALTHY if excuse == "the agent cannot tell" else READY)
        await sleep(590)
        world.cluster.current = excuse != "the view is stale"
        if excuse == "it recovers":
            world.change(node, ready=True, conditions=())
        await sleep(3600)
        assert (names(world.nodes), going(world)) == ({node.name}, set())


@virtual
async def test_repair_stops_while_over_a_fifth_of_a_pool_is_unhealthy():
    async with World(pool(**STILL), pods("p", 10, 1.5, **WEB), market=ONE_SIZE) as world:
        await sleep(UP)
        sick = world.nodes[:3]
        for node in sick:
            sicken(world, node)
        await sleep(2000)
        assert names(sick) <= names(world.nodes)
        assert world.reasons().count("NodeRepairBlocked") == 3
        world.change(sick[0], ready=True, conditions=())
        await sleep(120)
        assert names(sick) & names(world.nodes) == {sick[0].name}
        assert len(running(world)) == 10


@virtual
async def test_a_drain_that_a_budget_holds_up_ends_when_the_node_turns_unhealthy():
    async with World(pool(**STILL), pod("p", **WEB), GUARD) as world:
        await sleep(UP)
        [claim], [node] = world.claims, world.nodes
        await world.cluster.delete(claim)
        await sleep(2000)
        assert world.pod("p").node_name == node.name
        sicken(world, node)
        await sleep(610)
        assert node.name not in names(world.nodes)


@with_restarts
@virtual
async def test_each_pod_is_deleted_its_own_grace_before_the_deadline(restart_every):
    slow, quick = pod("slow", 0.5, grace_seconds=200, **WEB), pod("quick", 0.5, grace_seconds=20, **WEB)
    job = pod("job", 0.5, grace_seconds=60, annotations={keys.DO_NOT_DISRUPT: "true"})
    async with World(pool(termination_grace=300, **STILL), slow, quick, job, GUARD) as world:
        world.cluster.graceful, log = True, log_deletions(world)
        await sleep(100)
        [claim] = world.claims
        await world.cluster.delete(claim)
        await run_for(world, 296, restart_every)
        assert (
            world.cluster.all(NodeClaim)[claim.name].annotations[keys.DRAIN_DEADLINE]
            == "1970-01-01T00:06:40Z"
        )
        assert log == [(200, "slow", 200), (340, "job", 60), (380, "quick", 20)]
        await sleep(10)
        assert claim.name not in names(world.claims)


@virtual
async def test_the_deadline_holds_even_without_the_right_to_delete_pods():
    async def forbidden(real, *args):
        raise PortError("forbidden")

    async with World(pool(termination_grace=300, **STILL), pod("p", **WEB), GUARD) as world:
        world.intercept(world.cluster, "delete_pod", forbidden)
        await sleep(UP)
        [claim] = world.claims
        await world.cluster.delete(claim)
        await sleep(299)
        assert claim.name in world.cloud.vms
        await sleep(5)
        assert claim.name not in world.cloud.vms
        assert any("cannot be deleted" in message for *_, message in world.cluster.announced)


@virtual
async def test_a_drain_waits_out_a_timed_protection_and_goes_in_waves():
    timed = pod("timed", 0.5, annotations={keys.DO_NOT_DISRUPT: "10m"})
    critical = pod("critical", 0.5, priority_class="system-cluster-critical")
    async with World(pool(**STILL), timed, critical, pod("plain", 0.5), daemon_set("logs")) as world:
        order = []
        world.cluster.evicting.append(lambda each: order.append((each.name.partition("@")[0], world.now())))
        await sleep(100)
        started = world.pod("timed").started_at
        await world.cluster.delete(world.claims[0])
        await sleep(700)
        assert [name for name, _ in order] == ["plain", "timed", "logs", "critical"]
        assert order[0][1] == pytest.approx(103, abs=0.1)
        assert started + 600 <= order[1][1] <= started + 605


@pytest.mark.parametrize(("grace", "evicted_after"), [(None, 900), (400, 200)])
@virtual
async def test_the_wait_for_a_successors_room_is_bounded(grace, evicted_after):
    async with World(pool(termination_grace=grace, **STILL), pod("p", **WEB)) as world:
        times = []
        world.cluster.evicting.append(lambda each: times.append(world.now()))
        await sleep(100)
        world.controller.hub.view.awaits_room = lambda each: True
        await world.cluster.delete(world.claims[0])
        await sleep(1000)
        assert times == [pytest.approx(100 + evicted_after, abs=0.1)]


def offering(claim):
    return claim.labels[keys.CAPACITY_TYPE]


@with_restarts
@virtual
async def test_a_spot_notice_is_met_whatever_else_says_no(restart_every):
    closed = settings(disruption=DisruptionPolicy(repair=False), caps=Caps(deletions_per_hour=0))
    protected = pod("p", grace_seconds=300, annotations={keys.DO_NOT_DISRUPT: "true"}, **WEB)
    objects = pool(budgets=[NodeBudget(nodes=0)], **STILL), protected, GUARD
    async with World(*objects, market=SPOT_MARKET, settings=closed) as world:
        world.cluster.graceful, log = True, log_deletions(world)
        await sleep(100)
        [old], [node] = world.claims, world.nodes
        sicken(world, node, PREEMPTION, True)
        await sleep(3)
        [new] = [claim for claim in world.claims if claim.name != old.name]
        assert (offering(old), offering(new), log) == ("spot", "on-demand", [(100, "p", 30)])
        assert world.controller.hub.view.history.spot_moved_at == 100
        await run_for(world, 28, restart_every)
        assert names(world.claims) == {new.name}
        await sleep(UP)
        assert [each.node_name for each in running(world)] == [new.name]


@pytest.mark.parametrize("pinned", ["pool", "pod"])
@virtual
async def test_a_lost_offering_is_bought_again_if_there_is_no_other(pinned):
    only_spot = [need(keys.CAPACITY_TYPE, "In", "spot")] if pinned == "pool" else []
    selector = {keys.CAPACITY_TYPE: "spot"} if pinned == "pod" else {}
    objects = pool("default", *only_spot, **STILL), pod("p", node_selector=selector, **WEB)
    async with World(*objects, market=SPOT_MARKET) as world:
        await sleep(100)
        [old] = world.claims
        sicken(world, world.nodes[0], PREEMPTION, True)
        await sleep(8)
        assert [offering(claim) for claim in world.claims if claim.name != old.name] == ["spot"]


@virtual
async def test_a_lost_offering_is_on_sale_again_after_a_while():
    async with World(pool(**STILL), pod("p", 1.5, **WEB), market=SPOT_MARKET) as world:
        await sleep(100)
        sicken(world, world.nodes[0], PREEMPTION, True)
        await sleep(910)
        world.cluster.put(pod("later", 1.5))
        await sleep(5)
        assert sorted(map(offering, world.claims)) == ["on-demand", "spot"]


@with_restarts
@virtual
async def test_a_vm_that_vanishes_is_noticed_while_its_node_still_looks_ready(restart_every):
    async with World(pool(**STILL), pod("db-0", grace_seconds=600, **DB), GUARD, market=SPOT_MARKET) as world:
        world.cluster.graceful = True
        await sleep(100)
        [old] = world.claims
        world.cloud.take_back(old.name)
        if restart_every:
            await restart(world)
        await sleep(13)
        [new] = world.claims
        assert (offering(new), world.nodes, world.pod("db-0").pending) == ("on-demand", [], True)
        await sleep(UP)
        assert world.pod("db-0").node_name == new.name


@virtual
async def test_a_listing_that_lags_or_fails_deletes_nothing_and_on_demand_is_not_polled():
    calls = []

    async def unreliable(real):
        calls.append(None)
        if len(calls) % 2:
            raise PortError("throttled")
        return set()

    for market, polls in ((ONE_SIZE, False), (SPOT_MARKET, True)):
        async with World(pool(**STILL), pod("p", **WEB), market=market) as world:
            world.intercept(world.cloud, "standing", unreliable)
            await sleep(600)
            assert (bool(calls), going(world), world.cloud.launched) == (polls, set(), 1)


@pytest.mark.parametrize(("families", "zones"), [("D", 1), ("ABCDEFGH", 3)])
@virtual
async def test_a_spot_launch_that_fails_falls_back_to_on_demand_within_seconds(families, zones):
    sizes = [Size(f"{family}2", 2, 0.1, spot_usd_per_hour=0.03) for family in families]
    async with World(pool(**STILL), pod("p"), market=small_market(*sizes, zones=zones)) as world:
        world.cloud.azure.stock_out(code="SkuNotAvailable", spot=True)
        await sleep(4)
        assert (list(map(offering, world.claims)), len(world.cloud.vms)) == (["on-demand"], 1)


@virtual
async def test_a_pod_that_needs_spot_goes_on_trying_other_sizes():
    sizes = [Size(f"{family}2", 2, 0.1, spot_usd_per_hour=0.03) for family in "ABCD"]
    needy = pod("p", node_selector={keys.CAPACITY_TYPE: "spot"})
    async with World(pool(**STILL), needy, market=small_market(*sizes, zones=1)) as world:
        world.cloud.azure.stock_out("[abc]2", spot=True)
        await sleep(12)
        assert [vm.size.name for vm in world.cloud.vms.values()] == ["D2"]
