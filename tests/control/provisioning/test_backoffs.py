"""Nodes that never come up, and purchases that keep failing."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import need, node, pod, pods, pool
from tests.control.harness import World, virtual
from tests.nodegroups import GroupWorld, group
from tests.random_cluster import Size, small_market
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import PodGroup
from tonnage.model.labels import DO_NOT_DISRUPT, INSTANCE_TYPE, ZONE
from tonnage.model.nodes import READY, NodeCondition
from tonnage.model.pods import GroupRef, Owner, Pod, Submission
from tonnage.model.pools import NodeClass
from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.taints import NOT_READY, Effect, Taint, Toleration
from tonnage.ports.pause import Pause
from tonnage.state.avoidance import Avoid, Backoff

MINUTE, HOUR = 60, 3600
CNI = Taint("cni", Effect.NO_SCHEDULE)
SIZES = small_market(*(Size(f"D{n}", n, n / 10) for n in range(4, 8)), Size("N4", 4, 1.0, gpus=1))
GPU = {"more": {NVIDIA_GPU: 1}}


def never_joins(joining):
    return node("stranger", 0)


def tainted(joining, taint=CNI):
    return structs.replace(joining, taints=(*joining.taints, taint))


def without_gpu(joining):
    return structs.replace(joining, allocatable=FrozenMap({**joining.allocatable, NVIDIA_GPU: 0}))


def broken(*objects, fault, when=lambda joining: True, world=None):
    """A world whose nodes join with a fault, until `world.is_mended`."""
    world = world or World(*objects, market=SIZES)
    world.is_mended = False
    world.alter_joining_nodes(lambda each: fault(each) if when(each) and not world.is_mended else each)
    return world


def waiting(world):
    return world.controller.provisioner.waits


FAULTS = {
    "never joins": (pool(), pods("p", 8, 3.5), never_joins),
    "no GPU": (pool(), pods("p", 8, **GPU), without_gpu),
    "an undeclared taint": (pool(), pods("p", 8, 3.5), tainted),
    "a static pool": (pool(replicas=8), [], never_joins),
}


@pytest.mark.long
@pytest.mark.parametrize(("supply", "work", "fault"), FAULTS.values(), ids=list(FAULTS))
@virtual
async def test_a_lasting_fault_costs_one_probe_at_a_time_and_ends_by_itself(supply, work, fault):
    async with broken(supply, work, fault=fault) as world:
        await sleep(1.5 * HOUR)
        early = world.cloud.launched
        await sleep(1.5 * HOUR)
        assert early <= 8 + 4
        assert 1 <= world.cloud.launched - early <= 3
        assert len(world.cloud.vms) <= 1
        world.is_mended = True
        await sleep(85 * MINUTE)
        assert all(world.pod(each.name).node_name for each in work)
        assert len(world.nodes) >= 4


@pytest.mark.parametrize("changed", [pool(), NodeClass(name="default")], ids=["pool", "class"])
@virtual
async def test_pods_say_until_when_and_a_change_ends_the_wait_at_once(changed):
    async with broken(pool("default", need(INSTANCE_TYPE, "In", "D4")), pod("p"), fault=never_joins) as world:
        await sleep(55 * MINUTE)
        wait = waiting(world)["default/p"]
        assert wait.reason == "BackedOff"
        assert "is backed off until 00:59" in wait.message
        assert "did not join in time" in wait.message
        world.is_mended = True
        world.change(changed, generation=7)
        await sleep(100)
        assert world.pod("p").node_name


@pytest.mark.parametrize("bad", [{INSTANCE_TYPE: "D4"}, {ZONE: "eastus-1"}], ids=["size", "zone"])
@virtual
async def test_one_bad_size_or_zone_stops_no_other(bad):
    def is_bad(joining):
        claim = next(each for each in world.claims if each.provider_id == joining.provider_id)
        return bad.items() <= claim.labels.items()

    world = broken(pool(), pod("pinned", 3, node_selector=bad), pod("p", 3), fault=never_joins, when=is_bad)
    async with world:
        await sleep(40 * MINUTE)
        assert world.pod("p").node_name


@virtual
async def test_the_probe_of_one_bad_size_keeps_no_other_size_waiting():
    pinned = pod("pinned", node_selector={INSTANCE_TYPE: "D7"})
    async with broken(pool(), pinned, fault=never_joins) as world:
        await sleep(21 * MINUTE)
        world.is_mended = True
        world.cluster.put(pod("p", node_selector={INSTANCE_TYPE: "D4"}))
        await sleep(100)
        assert (world.cloud.launched, bool(world.pod("p").node_name)) == (3, True)


@virtual
async def test_gpus_that_keep_failing_hold_up_no_other_node():
    async with broken(pool(), pod("gpu", **GPU), fault=without_gpu) as world:
        await sleep(46.6 * MINUTE)
        for each in pods("p", 4, 3.5):
            world.cluster.put(each)
        await sleep(100)
        assert list(waiting(world)) == ["default/gpu"]


@virtual
async def test_a_gang_that_no_single_probe_would_hold_recovers_too():
    gang = pods("p", 3, 6, submission=Submission(pod_group=GroupRef("g")))
    quorum = PodGroup(namespace="default", name="g", min_member=3)
    async with broken(pool(), quorum, gang, fault=never_joins) as world:
        await sleep(20 * MINUTE)
        world.is_mended = True
        await sleep(HOUR)
        assert all(world.pod(each.name).node_name for each in gang)


@virtual
async def test_a_static_pool_that_keeps_losing_its_node_buys_ever_more_slowly():
    async with World(pool(replicas=1), market=SIZES) as world:
        for _ in range(4 * 12):
            await sleep(5 * MINUTE)
            for each in (each for each in world.nodes if each.ready):
                world.change(each, ready=False, conditions=(NodeCondition(READY, False, world.now()),))
        assert 4 <= world.cloud.launched <= 10


@virtual
async def test_a_stalled_node_is_drained_only_once_its_pod_may_go_and_has_room():
    guest = {"owner": Owner("ReplicaSet", "web"), "tolerations": [Toleration()]}
    async with broken(pool(), pod("gpu", **GPU), fault=without_gpu) as world:
        await sleep(5 * MINUTE)
        [sick] = world.nodes
        world.cluster.put(pod("web", node_name=sick.name, annotations={DO_NOT_DISRUPT: "true"}, **guest))
        world.is_mended = True
        await sleep(55 * MINUTE)
        assert world.pod("gpu").node_name not in ("", sick.name)
        assert world.pod("web").node_name == sick.name
        world.change(world.pod("web"), annotations=FrozenMap())
        await sleep(10 * MINUTE)
        assert sick.name not in [each.name for each in world.nodes]


@virtual
async def test_after_a_pause_a_node_has_some_minutes_more():
    async with broken(pool(), pod("gpu", **GPU), fault=without_gpu) as world:
        await sleep(5 * MINUTE)
        [sick] = world.claims
        world.controller.hub.pause_switch.set(Pause(since=world.now()))
        await sleep(2 * HOUR)
        world.controller.hub.pause_switch.set(None)
        await sleep(4 * MINUTE)
        assert list(world.cloud.vms) == [sick.name]
        await sleep(3 * MINUTE)
        assert sick.name not in world.cloud.vms


@virtual
async def test_a_group_whose_nodes_all_fail_to_start_loses_them_and_probes():
    startup = Taint("startup-taint.cluster-autoscaler.kubernetes.io/cni", Effect.NO_SCHEDULE)
    world = GroupWorld(group("a"), pods("p", 6, 3))
    async with broken(fault=lambda joining: tainted(joining, startup), world=world):
        await sleep(3 * HOUR)
        assert world.sizes()["a"] <= 2
        world.is_mended = True
        await sleep(HOUR)
        assert world.pending() == []


@pytest.mark.parametrize("least", [0, 1])
@virtual
async def test_a_taint_that_a_groups_nodes_once_came_with_does_not_shut_it_for_good(least):
    world = GroupWorld(group("a", min_size=least), pods("p", 2, 3))
    async with broken(fault=tainted, world=world):
        await sleep(3 * HOUR)
        assert 3 <= world.groups.launched <= 8
        world.is_mended = True
        await sleep(1.5 * HOUR)
        assert world.pending() == []


@virtual
async def test_a_taint_that_pods_have_run_under_is_never_doubted():
    job = pod("job", 3, tolerations=[Toleration(CNI.key)])
    async with broken(fault=tainted, world=GroupWorld(group("a"), job)) as world:
        await sleep(10 * MINUTE)
        world.finish()
        world.cluster.put(pod("plain", 3))
        await sleep(2 * HOUR)
        assert world.groups.launched == 1


@virtual
async def test_a_group_at_its_minimum_replaces_a_node_that_never_came_up():
    startup = Taint("startup-taint.cluster-autoscaler.kubernetes.io/cni", Effect.NO_SCHEDULE)
    world = GroupWorld(group("a", min_size=1), pod("p", 3))
    async with broken(fault=lambda joining: tainted(joining, startup), world=world):
        await sleep(10 * MINUTE)
        world.cluster.remove(Pod, "default/p")
        world.is_mended = True
        await sleep(2 * HOUR)
        assert [each.taints for each in world.nodes] == [()]


@virtual
async def test_a_back_off_outlives_a_restart():
    world = broken(pool(), pods("p", 8, 3.5), fault=never_joins)
    async with world:
        await sleep(31 * MINUTE)
    async with world:
        await sleep(10 * MINUTE)
        assert (world.cloud.launched, len(world.cloud.vms)) == (8 + 2 + 1, 1)


@virtual
async def test_a_static_pool_replaces_a_stalled_node_before_it_drains_it():
    guest = {"owner": Owner("ReplicaSet", "web"), "tolerations": [Toleration()]}
    async with broken(pool(replicas=1), fault=lambda joining: tainted(joining, NOT_READY)) as world:
        await sleep(5 * MINUTE)
        [sick] = world.nodes
        world.cluster.put(pod("web", node_name=sick.name, **guest))
        world.is_mended = True
        await sleep(HOUR)
        [new] = world.nodes
        assert (new.name != sick.name, world.cloud.launched) == (True, 2)


@pytest.mark.long
@virtual
async def test_each_stalled_node_that_stays_doubles_the_wait_until_they_go():
    def kept(joining):
        return structs.replace(without_gpu(joining), annotations=FrozenMap({DO_NOT_DISRUPT: "true"}))

    async with broken(pool(), pod("gpu", **GPU), fault=kept) as world:
        await sleep(7 * HOUR)
        assert world.cloud.launched == 4
        assert "3 such nodes cannot be removed" in waiting(world)["default/gpu"].message
        world.is_mended = True
        for each in world.nodes:
            world.change(each, annotations=FrozenMap())
        await sleep(10 * MINUTE)
        assert (len(world.cloud.vms), bool(world.pod("gpu").node_name)) == (1, True)


@pytest.mark.long
@virtual
async def test_a_gang_whose_nodes_never_join_is_bought_for_ever_more_seldom():
    gang = pods("p", 3, 6, submission=Submission(pod_group=GroupRef("g")))
    quorum = PodGroup(namespace="default", name="g", min_member=3)
    async with broken(pool(), quorum, gang, fault=never_joins) as world:
        await sleep(3 * HOUR)
        early = world.cloud.launched
        await sleep(3 * HOUR)
        assert 3 <= world.cloud.launched - early <= 2 * 3
        world.is_mended = True
        await sleep(2.2 * HOUR)
        assert all(world.pod(each.name).node_name for each in gang)


@virtual
async def test_a_group_whose_nodes_came_with_a_taint_is_tried_again():
    async with broken(fault=tainted, world=GroupWorld(group("a"), pod("p", 3))) as world:
        await sleep(HOUR)
        assert world.grows == [("a", 1)] * 3
        world.is_mended = True
        await sleep(1.5 * HOUR)
        assert world.pending() == []


@virtual
async def test_a_missing_group_ends_no_other_back_off():
    async with GroupWorld(group("a"), group("b")) as world:
        await sleep(MINUTE)
        world.azure.groups.clear()
        await sleep(2 * MINUTE)
        view = world.controller.hub.view
        assert view.groups["a"].missing
        view.avoided.add(Avoid.BUFFER, "default/spare", world.now(), Backoff(HOUR))
        await sleep(2 * MINUTE)
        assert view.avoided.get(Avoid.BUFFER, "default/spare", world.now())
