"""The Drifted condition, and static pools, with the real controllers."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import daemon_set, need, pod, pods, pool
from tests.control.disruption.test_forced import (
    GUARD,
    ONE_SIZE,
    UP,
    WEB,
    names,
    restart,
    run_for,
    with_restarts,
)
from tests.control.harness import World, virtual
from tests.random_cluster import Size, small_market
from tonnage.decide.disruption.drifted import noted_drift
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import DRIFTED, Condition, Node
from tonnage.model.pools import NodeBudget, NodeClass
from tonnage.model.stamps import ADOPTED, CLASS_HASH, POOL_HASH
from tonnage.model.status import ClassStatus, Image
from tonnage.ports.errors import PortError

FROZEN = pool(budgets=[NodeBudget(nodes=0)], consolidate_after=None, labels={"team": "a"})
CLASS = NodeClass(name="default")
SURVEY = 310


def status(image="image-1", version="1.33.2"):
    return ClassStatus(
        images=(Image(image),), kubernetes_version=version, conditions=(Condition("Ready", True),)
    )


def reason(world):
    [claim] = world.claims
    return (noted := noted_drift(claim)) and noted.reason


async def as_made_by(world, maker, **fields):
    """Restarts on a claim without our hashes."""
    await world.stop()
    theirs = {"annotations": FrozenMap({"karpenter.sh/nodepool-hash": "123"}), "planned_pods": ()}
    theirs["image_id"] = "/CommunityGalleries/AKSUbuntu/images/2204gen2containerd/versions/1"
    world.change(
        world.claims[0], **(theirs if maker == "karpenter" else {"annotations": FrozenMap({})}), **fields
    )
    world.start()


@pytest.mark.parametrize(
    ("obj", "change", "expected"),
    [
        (FROZEN, {"labels": FrozenMap({})}, "NodePoolDrifted"),
        (FROZEN, {"expire_after": None}, "NodePoolDrifted"),
        (FROZEN, {"requirements": (need(keys.INSTANCE_TYPE, "In", "D8"),)}, "RequirementsDrifted"),
        (FROZEN, {"requirements": (need(keys.INSTANCE_TYPE, "In", "D2", "D8"),), "weight": 5}, None),
        (CLASS, {"os_disk_gb": 64}, "NodeClassDrift"),
        (CLASS, {"tags": FrozenMap({"owner": "me"}), "kubelet_json": '{"cpuCFSQuota":true}'}, None),
    ],
)
@virtual
async def test_the_condition_follows_a_change_and_its_undoing(obj, change, expected):
    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        assert reason(world) is None
        world.change(obj, **change)
        await sleep(3)
        assert reason(world) == expected
        await restart(world)
        await sleep(3)
        assert reason(world) == expected
        world.change(obj, **{field: getattr(obj, field) for field in change})
        await sleep(3)
        assert reason(world) is None


@pytest.mark.parametrize(
    ("newer", "expected"),
    [(status(image="image-2"), "ImageDrift"), (status(version="1.33.3"), "K8sVersionDrift")],
)
@virtual
async def test_a_new_image_or_version_drifts_and_doubt_changes_nothing(newer, expected):
    doubt = ClassStatus(conditions=(Condition("Ready", None),))
    async with World(FROZEN, pod("p")) as world:
        for known, wanted in (
            (status(), None),
            (doubt, None),
            (newer, expected),
            (doubt, expected),
            (status(), None),
        ):
            world.cloud.class_status = known
            await sleep(SURVEY)
            assert reason(world) == wanted


@virtual
async def test_a_node_that_a_replacement_would_equal_has_not_drifted():
    async with World(FROZEN, pod("p")) as world:
        world.cloud.class_status = status()
        world.alter_joining_nodes(lambda node: structs.replace(node, kubelet_version="v1.30.0"))
        await sleep(2 * SURVEY)
        assert reason(world) is None


@pytest.mark.parametrize("maker", ["karpenter", "the last release"])
@virtual
async def test_a_claim_without_our_hashes_is_stamped_and_not_drifted(maker):
    async with World(FROZEN, pod("p")) as world:
        world.cloud.class_status = status()
        await sleep(UP)
        await as_made_by(world, maker)
        await sleep(SURVEY)
        marks = world.claims[0].annotations
        assert (reason(world), {POOL_HASH, CLASS_HASH} <= marks.keys()) == (None, True)
        assert (ADOPTED in marks, marks.get("karpenter.sh/nodepool-hash") == "123") == (
            maker == "karpenter",
        ) * 2
        world.cloud.class_status = status(image="image-2")
        await sleep(SURVEY)
        assert reason(world) == (None if maker == "karpenter" else "ImageDrift")
        world.change(CLASS, max_pods=50)
        await sleep(3)
        assert reason(world) == "NodeClassDrift"


@virtual
async def test_a_claim_without_a_hash_is_judged_by_what_it_records():
    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        world.change(FROZEN, termination_grace=60)
        await as_made_by(world, "karpenter")
        await sleep(3)
        assert reason(world) == "NodePoolDrifted"
        world.change(FROZEN, termination_grace=None)
        await sleep(3)
        assert reason(world) is None


@pytest.mark.parametrize("theirs", ["NodePoolDrifted", "NodeClassDrift", "ImageDrift"])
@virtual
async def test_a_rollout_that_karpenter_began_goes_on(theirs):
    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        await as_made_by(world, "karpenter", conditions=(Condition(DRIFTED, True, theirs),))
        await sleep(2 * SURVEY)
        assert reason(world) == theirs


@pytest.mark.parametrize(("left", "expected"), [(1, "InstanceTypeNotFound"), (3, None)])
@virtual
async def test_a_size_must_stay_unlisted_for_an_hour_and_an_empty_listing_says_nothing(left, expected):
    async def thinned(real, classes):
        market = await real(classes)
        return structs.replace(
            market, instance_types=FrozenMap({"default": market.instance_types["default"][left:]})
        )

    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        world.intercept(world.cloud, "market", thinned)
        await sleep(3000)
        assert reason(world) is None
        await sleep(1500)
        assert reason(world) == expected


@virtual
async def test_the_clouds_own_verdict_is_noted_and_outlasts_an_outage():
    answers = iter([True, None, False])

    async def verdict(real, joined):
        if (answer := next(answers, False)) is None:
            raise PortError("down")
        return {claim.name: Condition(DRIFTED, True, "ClusterConfigDrift") for claim, _ in joined if answer}

    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        world.intercept(world.cloud, "outdated", verdict)
        for expected in ("ClusterConfigDrift", "ClusterConfigDrift", None):
            await sleep(300)
            assert reason(world) == expected


@virtual
async def test_nothing_drifts_on_a_stale_view():
    async with World(FROZEN, pod("p")) as world:
        await sleep(UP)
        world.cluster.current = False
        world.change(FROZEN, expire_after=None)
        await sleep(SURVEY)
        assert reason(world) is None
        world.cluster.current = True
        await sleep(10)
        assert reason(world) == "NodePoolDrifted"


@with_restarts
@virtual
async def test_a_static_pool_fills_up_to_its_limit_across_zones_and_stays(restart_every):
    static = pool(replicas=5, limits={"nodes": 3})
    async with World(static, daemon_set("big", 3)) as world:
        await run_for(world, 200, restart_every)
        await sleep(7200)
        assert {(n.labels[keys.INSTANCE_TYPE], n.labels[keys.ZONE][-1]) for n in world.nodes} == {
            ("D4", z) for z in "123"
        }
        assert (world.cloud.launched, world.cluster.pool_statuses["default"].nodes) == (3, 3)
        assert "StaticPoolHeldUp" in world.reasons()
        await world.cluster.delete(world.claims[0])
        await sleep(UP)
        assert (world.cloud.launched, len(world.nodes)) == (4, 3)


@virtual
async def test_a_static_pool_buys_nothing_for_pods_and_takes_another_size_when_one_is_out():
    market = small_market(Size("D2", 2, 0.1), Size("E2", 2, 0.2))
    async with World(pool(replicas=1), pods("p", 3, 1.5), market=market) as world:
        world.cloud.azure.stock_out("D2")
        await sleep(200)
        assert [node.labels[keys.INSTANCE_TYPE] for node in world.nodes] == ["E2"]


@virtual
async def test_surplus_goes_empty_first_and_protected_last_whatever_the_budget():
    static = pool(replicas=4, budgets=[NodeBudget(nodes=0)])
    async with World(static, market=ONE_SIZE) as world:
        await sleep(UP)
        protected, busy, light, empty = sorted(names(world.nodes))
        world.cluster.put(pod("keep", 0.1, node_name=protected, annotations={keys.DO_NOT_DISRUPT: "true"}))
        for each in (*pods("busy", 2, 0.1, node_name=busy), pod("light", 0.1, node_name=light)):
            world.cluster.put(each)
        for replicas, gone in ((3, empty), (2, light), (1, busy)):
            before = names(world.nodes)
            world.change(static, replicas=replicas)
            await sleep(30)
            assert before - names(world.nodes) == {gone}


@pytest.mark.parametrize("restart_every", [None, 37])
@virtual
async def test_drifted_static_nodes_are_replaced_one_for_one_within_the_budget(restart_every):
    static = pool(replicas=3, budgets=[NodeBudget(nodes=1)])
    async with World(static, market=ONE_SIZE) as world:
        await sleep(UP)
        for each in pods("p", 3, 1.5, **WEB):
            world.cluster.put(each)
        old, serving = {node.uid for node in world.nodes}, []

        def count(event):
            leaving = {claim.node_name for claim in world.claims if claim.deleted_at is not None}
            serving.append(len(world.cluster.all(Node).keys() - leaving))

        world.cluster.observers.append(count)
        world.change(static, labels=FrozenMap({"team": "b"}))
        await run_for(world, 600, restart_every)
        assert (len(world.nodes), old & {node.uid for node in world.nodes}) == (3, set())
        assert (min(serving), world.cloud.most_vms, world.cloud.launched) == (3, 4, 6)


@virtual
async def test_a_static_pool_at_its_limit_replaces_a_drifted_node():
    static = pool(replicas=1, limits={"nodes": 1})
    async with World(static, pod("p", **WEB)) as world:
        await sleep(UP)
        world.change(static, expire_after=None)
        await sleep(1000)
        assert (world.cloud.launched, len(world.nodes), world.cluster.evictions) == (2, 1, 1)


@pytest.mark.parametrize("keeper", ["budget", "pdb", "protection"])
@virtual
async def test_a_drifted_static_node_stays_and_the_pool_says_why(keeper):
    fields = {"budgets": [NodeBudget(nodes=0)]} if keeper == "budget" else {}
    marks = {keys.DO_NOT_DISRUPT: "true"} if keeper == "protection" else {}
    static = pool(replicas=1, **fields)
    async with World(static, pod("p", annotations=marks, **WEB), [GUARD] * (keeper == "pdb")) as world:
        await sleep(UP)
        world.change(static, expire_after=None)
        await sleep(1000)
        assert (world.cloud.launched, len(world.nodes), world.cluster.evictions) == (1, 1, 0)
        assert "StaticPoolHeldUp" in world.reasons()
