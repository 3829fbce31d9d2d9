"""Services stay up while their nodes go, and nothing is bought for a pod that may not leave."""

from asyncio import sleep

import pytest

from tests.build import pod, pods, pool
from tests.control.disruption.test_move_mishaps import drift, names, until
from tests.control.harness import World, virtual
from tests.control.provisioning.test_backoffs import tainted
from tests.decide.planning import disk
from tests.decide.running import MARKET, bought, generous, replica
from tests.random_cluster import Size, small_market
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Controller, Exclusive, Owner, Pod
from tonnage.model.quotas import ResourceQuota
from tonnage.ports.errors import EvictionRefusedError
from tonnage.state.view import View

HOUR = 3600
KEEPING = generous(consolidate_after=None)
WEB = {"owner": Owner("ReplicaSet", "web")}
ONE_SIZE = small_market(Size("D2", 2, 0.1))


def deployment(replicas=1, *, may_surge=True):
    return Controller(
        namespace="default", kind="ReplicaSet", name="web", replicas=replicas, may_surge=may_surge
    )


def web(count, node="old", **fields):
    return [replica(f"p{n}", node, 0.2, "web", **fields) for n in range(count)]


def count_ready(world):
    """Returns a list that gets the number of Ready pods at each change."""
    counts = []
    world.cluster.observers.append(
        lambda event: counts.append(
            sum(p.ready and not p.deleted_at for p in world.cluster.all(Pod).values())
        )
    )
    return counts


def said(world, reason):
    return " ".join(words for _, each, words in world.cluster.announced if each == reason)


async def delete_claim(world):
    await sleep(5)
    await world.cluster.delete(world.cluster.all(NodeClaim)["old"])


@pytest.mark.parametrize(("replicas", "least"), [(2, 1), (4, 3), (7, 6), (12, 9)])
@pytest.mark.parametrize("cause", [drift, delete_claim])
@pytest.mark.parametrize("restarts", [False, True])
@virtual
async def test_no_more_than_a_quarter_or_one_is_out_of_ready(cause, replicas, least, restarts):
    async with World(KEEPING, bought("old"), web(replicas), ready_after=200) as world:
        ready = count_ready(world)
        await cause(world)
        for _ in range(20):
            await sleep(130)
            if restarts:
                await world.stop()
                world.start()
        assert (min(ready), ready[-1], "old" in names(world), world.cloud.launched) == (
            least,
            replicas,
            False,
            1,
        )


@virtual
async def test_a_drift_whose_successors_never_get_ready_stops_is_undone_and_says_so():
    async with World(KEEPING, bought("old"), web(4), ready_after=100 * HOUR) as world:
        await drift(world)
        await sleep(10 * HOUR)
        assert (world.cluster.evictions, world.cloud.launched) == (1, 1)
        assert not any(node.taints for node in world.nodes)
        assert "ReplicaSet default/web has 3 of 4 replicas Ready" in said(world, "DisruptionBlocked")


def revision(name, replicas, ready):
    fields = {"replicas": replicas, "deployment": "web", "deployment_replicas": 4, "may_surge": True}
    members = [replica(f"{name}-{n}", "old", 0.2, name, ready=n < ready) for n in range(replicas)]
    return [Controller(namespace="default", kind="ReplicaSet", name=name, **fields), *members]


@pytest.mark.parametrize("cause", [drift, delete_claim])
@virtual
async def test_the_revisions_of_a_deployment_in_mid_rollout_are_one_workload(cause):
    async with World(
        KEEPING, bought("old"), revision("a", 2, 2), revision("b", 2, 2), ready_after=200
    ) as world:
        ready = count_ready(world)
        await cause(world)
        await sleep(HOUR)
        assert (min(ready), "old" in names(world)) == (3, False)


def test_a_rollout_that_has_its_quarter_down_already_holds_up_a_move():
    view = View([generous(), bought("old"), *revision("a", 3, 3), *revision("b", 2, 0)])
    stay = preview(view, MARKET, HOUR, Settings()).stays.get("old")
    assert stay == ("ReplicasNotReady", "Deployment default/web has 3 of 4 replicas Ready")


@virtual
async def test_a_drift_with_a_grace_period_does_not_take_node_after_node_from_an_unwell_service():
    nodes = [(bought(f"n{n}"), replica(f"p{n}", f"n{n}", 0.2, "web")) for n in range(4)]
    async with World(KEEPING, *(part for each in nodes for part in each), ready_after=100 * HOUR) as world:
        for claim in world.claims:
            world.change(claim, termination_grace=HOUR)
        ready = count_ready(world)
        await drift(world)
        await sleep(6 * HOUR)
        assert min(ready) == 3


@virtual
async def test_a_drift_starts_no_grace_period_on_a_node_whose_pods_may_all_leave():
    async with World(KEEPING, bought("old"), web(4), ready_after=200) as world:
        world.change(world.cluster.all(NodeClaim)["old"], termination_grace=300)
        ready = count_ready(world)
        await drift(world)
        await sleep(HOUR)
        assert (min(ready), "old" in names(world)) == (3, False)


@pytest.mark.parametrize("grace", [300, HOUR])
@virtual
async def test_a_grace_period_ends_a_drift_that_a_webhook_holds_up(grace):
    async def webhook(evict, pod, **options):
        raise EvictionRefusedError("denied by policy")

    async with World(KEEPING, bought("old"), web(2)) as world:
        world.intercept(world.cluster, "evict", webhook)
        world.change(world.cluster.all(NodeClaim)["old"], termination_grace=grace)
        await drift(world)
        await sleep(2 * HOUR)
        assert ("old" in names(world), world.cloud.launched) == (False, 1)


@virtual
async def test_a_deleted_nodes_drain_stands_still_until_the_users_deadline():
    async with World(KEEPING, bought("old"), web(4), ready_after=100 * HOUR) as world:
        world.change(world.cluster.all(NodeClaim)["old"], termination_grace=2 * HOUR)
        await delete_claim(world)
        await sleep(2 * HOUR - 60)
        assert (world.cluster.evictions, "has 3 of 4 replicas Ready" in said(world, "FailedDraining")) == (
            1,
            True,
        )
        await sleep(120)
        assert "old" not in names(world)


@pytest.mark.parametrize(("nodes", "static"), [(1, False), (12, False), (6, True)])
@virtual
async def test_nodes_that_expire_together_are_gone_by_their_date_and_the_service_stays_up(nodes, static):
    expiring = pool(expire_after=20 * HOUR, replicas=nodes if static else None)
    service = deployment(nodes), pods("p", nodes, 1.5, **WEB)
    async with World(expiring, *service, market=ONE_SIZE, ready_after=200) as world:
        await sleep(HOUR)
        first, ready = set(names(world)), count_ready(world)
        await sleep(15 * HOUR)
        assert set(names(world)) == first
        await sleep(4 * HOUR)
        assert (first & set(names(world)), world.cloud.launched) == (set(), 2 * nodes)
        assert min(ready) >= max(0.75 * nodes, 1)


@pytest.mark.parametrize("cause", [drift, delete_claim])
@pytest.mark.parametrize("restart_at", [None, 130, 200])
@virtual
async def test_a_lone_replicas_successor_is_ready_before_it_goes(cause, restart_at):
    async with World(KEEPING, bought("old"), deployment(), web(1), ready_after=200) as world:
        ready = count_ready(world)
        await cause(world)
        if restart_at:
            await sleep(restart_at)
            await world.stop()
            world.start()
        await sleep(HOUR)
        [successor] = world.cluster.all(Pod).values()
        assert (min(ready), successor.node_name != "old", successor.is_detached) == (1, True, False)
        assert (len(world.nodes), world.cloud.launched) == (1, 1)


@pytest.mark.parametrize("mishap", ["never ready", "crash", "deleted"])
@virtual
async def test_a_surge_that_cannot_end_leaves_no_stray_pod(mishap):
    async with World(KEEPING, bought("old"), deployment(), web(1), ready_after=100 * HOUR) as world:
        await drift(world)
        await until(lambda: world.pod("p0").is_detached)
        if mishap != "never ready":
            await world.stop()
            world.change(world.cluster.all(type(KEEPING))["default"], labels=FrozenMap())
        if mishap == "deleted":
            world.cluster.remove(Controller, deployment().key)
            world.cluster.remove(
                Pod, next(p.key for p in world.cluster.all(Pod).values() if not p.is_detached)
            )
        if mishap != "never ready":
            world.start()
        await sleep(700)
        left = [(each.name, each.ready, each.is_detached) for each in world.cluster.all(Pod).values()]
        assert left == ([] if mishap == "deleted" else [("p0", True, False)])


@virtual
async def test_a_lone_replica_that_may_not_be_detached_is_evicted_with_a_warning():
    async def forbidden(real, pod):
        return False

    async with World(KEEPING, bought("old"), deployment(), web(1)) as world:
        world.intercept(world.cluster, "detach", forbidden)
        await drift(world)
        await sleep(HOUR)
        assert ("old" in names(world), "SurgeNotPermitted" in world.reasons()) == (False, True)


SHARING = [*disk("d", 1), deployment(2), *web(2, volume_claims=["d"])]
DOWN = {
    "it can surge": ([deployment(), *web(1)], ""),
    "it has fellows": ([deployment(2, may_surge=False), *web(2)], ""),
    "Recreate": ([deployment(may_surge=False), *web(1)], "not of a Deployment that allows a surge"),
    "a disk": ([*disk("d", 1), deployment(), *web(1, volume_claims=["d"])], "its disk attaches to one node"),
    "a host port": ([deployment(), *web(1, exclusives=[Exclusive("port 80/TCP")])], "port 80/TCP"),
    "a full ResourceQuota": (
        [ResourceQuota(namespace="default", name="q", hard=FrozenMap(pods=1)), deployment(), *web(1)],
        "ResourceQuota",
    ),
    "a shared disk": (SHARING, "shares a disk or a node with default/p1"),
}


@pytest.mark.parametrize(("objects", "words"), DOWN.values(), ids=list(DOWN))
def test_a_plan_names_the_pods_that_a_drift_takes_down(objects, words):
    view = View([generous(taints=[]), bought("old"), *objects])
    view.apply(Event(generous(labels={"karpenter.azure.com/sku-cpu": "2"})))
    plan = preview(view, MARKET, HOUR, Settings())
    assert [each.reason for each in plan.removals] == ["Drifted"]
    assert words in dict(plan.down)["default/p0"] if words else plan.down == ()


def test_pods_that_share_a_disk_are_not_taken_down_to_save_money():
    plan = preview(View([generous(), bought("old"), *SHARING]), MARKET, HOUR, Settings())
    assert (plan.removals, plan.stays["old"].reason) == ((), "WouldGoDown")


@virtual
async def test_pods_that_share_a_disk_are_evicted_together():
    async with World(KEEPING, bought("old"), SHARING, ready_after=200) as world:
        evicted_at = []
        world.cluster.evicting.append(lambda pod: evicted_at.append(world.now()))
        await drift(world)
        await sleep(HOUR)
        assert (len(evicted_at), len(set(evicted_at)), "old" in names(world)) == (2, 1, False)


@pytest.mark.parametrize("keeper", ["annotation", "webhook"])
@virtual
async def test_no_pod_is_evicted_from_a_disk_that_another_pod_keeps_on_the_node(keeper):
    async def webhook(evict, pod, **options):
        if keeper == "webhook" and pod.name == "kept" and world.now() < HOUR:
            raise EvictionRefusedError("denied by policy")
        await evict(pod, **options)

    marks = {DO_NOT_DISRUPT: "1h"} if keeper == "annotation" else {}
    kept = replica("kept", "old", 0.1, volume_claims=["d"], annotations=marks, started_at=0)
    async with World(KEEPING, bought("old"), disk("d", 1), kept, web(1, volume_claims=["d"])) as world:
        world.intercept(world.cluster, "evict", webhook)
        await delete_claim(world)
        await sleep(HOUR - 60)
        assert (world.cluster.evictions, "default/kept" in said(world, "FailedDraining")) == (0, True)
        await sleep(HOUR)
        assert (world.cluster.evictions, "old" in names(world)) == (2, False)


@pytest.mark.parametrize("cause", [drift, delete_claim])
@virtual
async def test_nothing_is_bought_while_a_webhook_refuses_evictions(cause):
    async def webhook(evict, pod, **options):
        if world.now() < 6 * HOUR:
            raise EvictionRefusedError("denied by policy")
        await evict(pod, **options)

    async with World(KEEPING, bought("old"), web(2)) as world:
        world.intercept(world.cluster, "evict", webhook)
        await cause(world)
        await sleep(6 * HOUR - 10)
        assert world.cloud.launched == 0
        assert "denied by policy" in said(world, "DisruptionBlocked") + said(world, "FailedDraining")
        await sleep(HOUR)
        assert ("old" in names(world), world.cloud.launched) == (False, 1)


@virtual
async def test_a_drifted_nodes_protected_pod_gets_its_room_only_shortly_before_the_deadline():
    async with World(KEEPING, bought("old"), web(1, annotations={DO_NOT_DISRUPT: "true"})) as world:
        world.change(world.cluster.all(NodeClaim)["old"], termination_grace=24 * HOUR)
        await drift(world)
        await sleep(23 * HOUR)
        assert (world.cloud.launched, world.cluster.evictions) == (0, 0)
        await sleep(2 * HOUR)
        assert ("old" in names(world), world.cloud.launched) == (False, 1)


@pytest.mark.parametrize("static", [False, True])
@virtual
async def test_a_pool_at_its_limit_replaces_drifted_nodes_one_at_a_time(static):
    full = generous(limits={"nodes": 3}, replicas=3) if static else generous(limits={"cpu": 6000})
    services = [pod(f"p{n}", 1.5, owner=Owner("ReplicaSet", f"app{n}")) for n in range(3)]
    async with World(full, services, market=ONE_SIZE) as world:
        await sleep(200)
        first, claimed = set(names(world)), []
        world.cluster.observers.append(
            lambda event: claimed.append(sum(not c.deleted_at for c in world.claims))
        )
        await drift(world)
        await sleep(HOUR)
        assert (first & set(names(world)), len(world.nodes), max(claimed)) == (set(), 3, 4)


@virtual
async def test_a_deleted_node_gets_no_replacement_while_its_service_lacks_a_replica():
    async with World(KEEPING, bought("old", "D2"), deployment(3), web(2)) as world:
        await delete_claim(world)
        await sleep(HOUR)
        assert (world.cloud.launched, world.cluster.evictions) == (0, 0)
        world.cluster.put(deployment(2))
        await sleep(HOUR)
        assert "old" not in names(world)
        assert [each.ready for each in world.cluster.all(Pod).values()] == [True, True]


@virtual
async def test_a_grace_period_is_no_reason_to_evict_a_pod_whose_replacement_does_not_suit_it():
    async with World(KEEPING, bought("old", "D2"), deployment(4), web(4)) as world:
        world.alter_joining_nodes(tainted)
        world.change(world.cluster.all(NodeClaim)["old"], termination_grace=HOUR)
        await drift(world)
        await sleep(HOUR)
        assert world.cloud.launched
        assert world.cluster.evictions == 0
