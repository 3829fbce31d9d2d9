"""The controllers growing groups, on virtual time."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import pod, pods, pool
from tests.control.harness import virtual
from tests.nodegroups import GroupWorld, K, group, on, running
from tonnage.control.controller import Controller
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import PodGroup
from tonnage.model.groups import GroupKind
from tonnage.model.labels import ZONE
from tonnage.model.pods import GroupRef, Submission
from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.taints import Effect, Taint
from tonnage.ports.errors import PortError
from tonnage.sim.faults.replica import InjectedError

CHEAP, DEAR = group("a", 4, 0.1), group("b", 4, 0.2)
MISSING = "tonnage_node_group_missing"


def bound_to(name, count, prefix):
    return pods(prefix, count, 3, node_selector={"set": name})


@virtual
async def test_a_batch_is_one_write_and_its_pods_land_on_the_new_nodes():
    async with GroupWorld(CHEAP, pods("p", 3, 3)) as world:
        await sleep(30)
        assert world.status("a")["scaleUp"]["status"] == "InProgress"
        await sleep(100)
        assert (world.grows, world.pending(), world.claims) == ([("a", 3)], [], [])
        assert world.reasons().count("TriggeredScaleUp") == 3
        assert world.status("a")["health"]["nodeCounts"]["registered"]["ready"] == 3
        assert (
            world.metric("cluster_autoscaler_scaled_up_nodes_total", gpu_resource_name="", gpu_name="") == 3
        )


@virtual
async def test_groups_need_no_other_cloud_and_keep_to_its_quota():
    world = GroupWorld(CHEAP, pods("p", 3, 3))
    world.azure.set_quota("cores", 8)
    hub = world.new_controller().hub
    hub.listeners.clear()
    hub.release_listeners.clear()
    world.new_controller = lambda: Controller(hub, None, world._plan, world.groups)
    async with world:
        await sleep(200)
        assert (world.grows, len(world.pending())) == ([("a", 2)], 1)
        assert world.wait_of(world.pending()[0]).reason == "AzureQuota"


@pytest.mark.parametrize("kind", [GroupKind.UNIFORM, GroupKind.VMS_POOL])
@virtual
async def test_one_of_three_groups_is_deleted_under_load_and_comes_back(kind):
    lost = "c/G4" if kind is GroupKind.VMS_POOL else "c"
    groups = [
        group("a", labels={"set": "a"}),
        group("b", labels={"set": "b"}),
        group(lost, labels={"set": "c"}, kind=kind),
    ]
    async with GroupWorld(groups, [each for name in "abc" for each in bound_to(name, 2, name)]) as world:
        await sleep(200)
        world.add(bound_to("c", 1, "flying"))
        await sleep(20)
        world.azure.delete_group(lost)
        world.add(bound_to("a", 2, "more"), bound_to("c", 1, "late"))
        world.finish("b")
        await sleep(1500)
        assert (world.sizes(), world.pending()) == ({"a": 4, "b": 0}, ["flying-0", "late-0"])
        assert f"{lost} does not exist" in world.wait_of("late-0").message
        assert world.reasons().count("NodeGroupMissing") == 1
        assert world.status(lost)["health"]["status"] == "Unhealthy"
        assert f"{lost} does not exist" in world.cluster.status.replace("\n ", "")
        assert (world.metric(MISSING, node_group=lost), world.metric(MISSING, node_group="a")) == (1, 0)
        world.groups.create(lost)
        await sleep(200)
        assert (world.sizes()[lost], world.pending(), world.metric(MISSING, node_group=lost)) == (2, [], 0)


@virtual
async def test_a_group_that_never_existed_is_used_once_it_does():
    async with GroupWorld(structs.replace(CHEAP, missing=True, target=None), DEAR, pod("p", 3)) as world:
        await sleep(200)
        world.groups.create("a")
        await sleep(70)
        world.add(pod("q", 3))
        await sleep(200)
        assert (world.grows, world.pending()) == ([("b", 1), ("a", 1)], [])


@virtual
async def test_a_discovered_group_is_dropped_and_found_again():
    async with GroupWorld(structs.replace(CHEAP, discovered=True), DEAR) as world:
        await sleep(10)
        world.azure.delete_group("a")
        await sleep(130)
        assert list(world.controller.hub.view.groups) == ["b"]
        world.groups.create("a")
        await sleep(70)
        world.add(pod("p", 3))
        await sleep(10)
        assert world.grows == [("a", 1)]


@virtual
async def test_a_group_that_vanishes_between_listings_costs_its_pods_seconds():
    async with GroupWorld(CHEAP, DEAR) as world:
        await sleep(1)
        world.azure.delete_group("a")
        world.add(pod("p", 3))
        await sleep(10)
        assert world.grows == [("b", 1)]


@virtual
async def test_an_unreadable_group_stops_no_other_and_is_not_shrunk():
    async with GroupWorld(running(CHEAP, 1), DEAR, on("a0", "old", 3)) as world:
        await sleep(1)
        world.groups.unreadable.add("a")
        await sleep(70)
        world.add(pod("p", 3))
        await sleep(200)
        world.finish()
        await sleep(2000)
        assert (world.grows, world.sizes()) == ([("b", 1)], {"a": 1, "b": 0})
        world.groups.unreadable.clear()
        await sleep(800)
        assert world.sizes() == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("ZonalAllocationFailed", "Uniform"),
        ("SkuNotAvailable", "Uniform"),
        ("SkuNotAvailable", "VirtualMachines"),
    ],
)
@virtual
async def test_a_stock_out_moves_the_pods_to_the_next_group_within_seconds(code, kind):
    name = "a" if kind == "Uniform" else "a/G4a"
    async with GroupWorld(structs.replace(CHEAP, name=name, kind=GroupKind(kind)), DEAR) as world:
        world.azure.stock_out("G4a", code)
        world.add(pods("p", 2, 3))
        await sleep(15)
        assert world.sizes()["b"] == 2
        await sleep(120)
        assert (world.sizes(), world.pending()) == ({name: 0, "b": 2}, [])
        assert world.status(name)["scaleUp"]["status"] == "Backoff"


@virtual
async def test_the_back_off_doubles_to_its_ceiling_and_is_forgotten():
    async with GroupWorld(CHEAP, pod("p", 3)) as world:
        world.azure.stock_out("G4a", "SkuNotAvailable")
        await sleep(300 + 600 + 1200 + 1800 + 100)
        assert "node group a is backed off for 1800 s" in world.wait_of("p").message
        world.finish()
        await sleep(3 * 3600)
        world.add(pod("q", 3))
        await sleep(10)
        spans = [
            words.split()[7]
            for _, reason, words in world.cluster.announced
            if reason == "FailedToScaleUpGroup"
        ]
        assert spans == ["300", "600", "1200", "1800", "1800", "300"]
        world.azure.restock()
        await sleep(400)
        assert world.pending() == []


@pytest.mark.parametrize("lands", [True, False])
@virtual
async def test_a_write_whose_outcome_is_unknown_buys_once(lands):
    failures = [PortError("timed out")]

    async def flaky(grow, group, target):
        if lands or not failures:
            await grow(group, target)
        if failures:
            raise failures.pop()

    async with GroupWorld(CHEAP, DEAR, pods("p", 2, 3)) as world:
        world.intercept(world.groups, "grow", flaky)
        await sleep(200)
        assert (world.grows, world.pending()) == ([("a", 2)], [])


@virtual
async def test_writes_that_keep_failing_back_the_group_off():
    async def broken(grow, group, target):
        if group.name == "a":
            raise PortError("HTTP 403")
        await grow(group, target)

    async with GroupWorld(CHEAP, DEAR, pod("p", 3)) as world:
        world.intercept(world.groups, "grow", broken)
        await sleep(15)
        assert world.grows == [("b", 1)]


@pytest.mark.parametrize(("theirs", "size"), [(1, 3), (5, 5)])
@virtual
async def test_someone_else_resizes_between_our_read_and_our_write(theirs, size):
    async with GroupWorld(CHEAP) as world:
        await sleep(1)
        world.azure.resize("a", theirs)
        world.add(pods("p", 3, 3))
        await sleep(200)
        assert (world.sizes(), world.pending()) == ({"a": size}, [])


@virtual
async def test_a_listing_that_a_write_overtook_is_not_believed():
    async def slow(groups):
        listed = await groups()
        await sleep(40)
        return listed

    async with GroupWorld(CHEAP, DEAR) as world:
        await sleep(1)
        world.intercept(world.groups, "groups", slow)
        await sleep(60)
        world.add(pods("p", 2, 3))
        await sleep(300)
        assert (world.grows, world.pending()) == ([("a", 2)], [])
        assert world.reasons().count("TriggeredScaleUp") == 2


@pytest.mark.parametrize("at", [0.5, 1.001, 3, 8, 90.9, 91.1, 100])
@virtual
async def test_a_restart_at_any_step_buys_nothing_twice(at):
    async def slow(groups):
        await sleep(5)
        return await groups()

    async with GroupWorld(CHEAP, pool(), pods("p", 3, 3)) as world:
        await sleep(at)
        world.intercept(world.groups, "groups", slow)
        await world.restart()
        await sleep(200)
        assert (world.grows, world.pending(), world.claims) == ([("a", 3)], [], [])


@virtual
async def test_an_instance_that_never_joins_is_deleted_and_its_pod_moves_on():
    async with GroupWorld(CHEAP, DEAR, pod("p", 3)) as world:
        world.azure.group("a").joins = False
        await sleep(890)
        assert world.status("a")["health"]["nodeCounts"]["unregistered"] == 1
        await sleep(200)
        assert (world.sizes(), world.pending()) == ({"a": 0, "b": 1}, [])
        assert {"ScaleUpTimedOut", "DeleteUnregistered"} <= set(world.reasons())


@pytest.mark.parametrize(("force", "size"), [(False, 1), (True, 0)])
@virtual
async def test_an_unregistered_instance_crosses_the_minimum_only_if_forced(force, size, expect_violation):
    a, _ = running(structs.replace(CHEAP, min_size=1), 1)
    world = GroupWorld(a, force_delete_unregistered_nodes=force)
    world.cluster.put = lambda obj: obj  # No node joins.
    world.cluster.start_daemons = lambda node: None
    async with world:
        await sleep(1100)
        assert world.sizes() == {"a": size}
    if force:  # The referee knows no force.
        expect_violation("would have 0 nodes, and its min is 1")


@virtual
async def test_an_instance_is_kept_while_a_node_without_provider_id_may_be_its_own():
    async with GroupWorld(CHEAP, pod("p", 3)) as world:
        world.alter_joining_nodes(lambda node: structs.replace(node, provider_id=""))
        await sleep(3000)
        assert (world.sizes(), world.pending()) == ({"a": 1}, [])


@virtual
async def test_pods_wait_for_startup_taints_and_gpus_without_buying_more():
    startup = (Taint(f"startup-taint.{K}cni", Effect.NO_SCHEDULE),)

    def starting(node):
        without_gpus = FrozenMap({**node.allocatable, NVIDIA_GPU: 0})
        return structs.replace(
            node, taints=startup, allocatable=without_gpus, provider_id=node.provider_id.upper()
        )

    async with GroupWorld(group("a", gpus=1), pod("p", more={NVIDIA_GPU: 1})) as world:
        world.alter_joining_nodes(starting)
        await sleep(300)
        (node,) = world.nodes
        world.change(node, taints=())
        await sleep(300)
        assert world.status("a")["health"]["nodeCounts"]["registered"]["notStarted"] == 1
        world.change(node, allocatable=node.capacity)
        await sleep(1)
        assert (world.grows, world.pending()) == ([("a", 1)], [])


@virtual
async def test_a_template_that_promises_too_much_buys_once_even_from_zero():
    async with GroupWorld(CHEAP, pod("p", 3.5)) as world:
        world.alter_joining_nodes(
            lambda node: structs.replace(node, allocatable=FrozenMap({**node.allocatable, "cpu": 3000}))
        )
        await sleep(2 * 3600)
        assert (world.grows, world.sizes()) == ([("a", 1)], {"a": 0})
        assert "has 3 for pods" in world.wait_of("p").message


@virtual
async def test_a_zonal_pod_gets_its_zone_as_azure_levels_the_set():
    async with GroupWorld(group("a", zones=(1, 2, 3)), pod("p", node_selector={ZONE: "eastus-3"})) as world:
        await sleep(150)
        assert (world.sizes(), world.pending()) == ({"a": 3}, [])
        await sleep(1500)
        assert world.sizes() == {"a": 1}


@virtual
async def test_a_zone_that_azure_avoids_is_not_bought_for_in_a_loop():
    async with GroupWorld(group("a", zones=(1, 2, 3)), pod("p", node_selector={ZONE: "eastus-3"})) as world:
        world.azure.group("a").zones = ("eastus-1", "eastus-2")
        await sleep(3000)
        assert (len(world.grows), world.sizes()) == (3, {"a": 0})
        assert "elsewhere than in eastus-3" in world.wait_of("p").message


@virtual
async def test_a_young_pod_buys_once_its_delay_is_over():
    async with GroupWorld(CHEAP, new_pod_scale_up_delay=120) as world:
        world.add(pod("p"))
        await sleep(119)
        assert world.grows == []
        await sleep(13)
        assert world.grows == [("a", 1)]


@virtual
async def test_an_enforced_minimum_is_reached_and_kept():
    async with GroupWorld(structs.replace(CHEAP, min_size=2), enforce_node_group_min_size=True) as world:
        await sleep(3000)
        assert (world.grows, world.sizes()) == ([("a", 2)], {"a": 2})


@virtual
async def test_a_pod_of_kube_scheduler_is_nominated_to_its_new_node():
    async with GroupWorld(CHEAP, pod("p", scheduler_name="default-scheduler", unschedulable=True)) as world:
        await sleep(100)
        assert (world.grows, world.pod("p").nominated_node) == ([("a", 1)], world.nodes[0].name)


@virtual
async def test_an_unhealthy_group_is_skipped_and_an_unhealthy_cluster_halts():
    async with GroupWorld(
        running(CHEAP, 4), running(DEAR, 6), [on(f"b{n}", f"o{n}", 3) for n in range(6)]
    ) as world:
        await sleep(1)
        for number in range(4):
            world.change(world.node(f"a{number}"), ready=False)
        await sleep(70)
        world.add(pod("p", 3))
        await sleep(120)
        assert world.grows == [("b", 7)]
        world.change(world.node("b0"), ready=False)
        await sleep(15)
        world.add(pod("q", 3))
        await sleep(3000)
        assert "cluster is unhealthy: 5 of its 11 nodes" in world.wait_of("q").message
        assert (world.sizes(), world.metric("cluster_autoscaler_cluster_safe_to_autoscale")) == (
            {"a": 4, "b": 7},
            0,
        )
        world.change(world.node("b0"), ready=True)
        await sleep(120)
        assert world.pending() == []


@pytest.mark.parametrize("members", [4, 5])
@virtual
async def test_a_gang_spanning_two_groups_and_a_pool_starts_whole_or_buys_nothing(members):
    supply = [group("a", max_size=1), group("b", max_size=2), pool(limits={"cpu": 4000})]
    gang = pods("m", members, 3, submission=Submission(pod_group=GroupRef("g")))
    async with GroupWorld(supply, PodGroup(namespace="default", name="g", min_member=members), gang) as world:
        await sleep(300)
        want = ({"a": 1, "b": 2}, 1, 0) if members == 4 else ({"a": 0, "b": 0}, 0, 5)
        assert (world.sizes(), len(world.claims), len(world.pending())) == want


@virtual
async def test_a_gang_whose_group_is_out_of_stock_is_completed_from_another():
    gang = pods("m", 3, 3, submission=Submission(pod_group=GroupRef("g")))
    supply = [structs.replace(CHEAP, max_size=2), DEAR]
    async with GroupWorld(supply, PodGroup(namespace="default", name="g", min_member=3), gang) as world:
        world.azure.stock_out("G4a")
        await sleep(200)
        assert (world.sizes(), world.pending()) == ({"a": 0, "b": 3}, [])


@virtual
async def test_a_gang_that_cannot_be_completed_binds_nobody_and_its_nodes_go():
    gang = pods("m", 3, 3, submission=Submission(pod_group=GroupRef("g")))
    supply = [structs.replace(CHEAP, max_size=2), structs.replace(DEAR, max_size=1)]
    async with GroupWorld(supply, PodGroup(namespace="default", name="g", min_member=3), gang) as world:
        world.azure.stock_out("G4a")
        await sleep(200)
        assert len(world.pending()) == 3
        world.finish()
        await sleep(1500)
        assert world.sizes() == {"a": 0, "b": 0}


@virtual
async def test_reaching_the_most_nodes_is_announced_once():
    async with GroupWorld(CHEAP, pods("p", 3, 3), max_nodes_total=1) as world:
        await sleep(300)
        assert (world.sizes(), world.reasons().count("MaxNodesTotalReached")) == ({"a": 1}, 1)


@virtual
async def test_a_bug_in_growing_a_group_is_tried_again():
    world, bugs = GroupWorld(CHEAP, pods("p", 2, 3)), [InjectedError()]

    async def planted(grow, *arguments):
        if bugs:
            raise bugs.pop()
        await grow(*arguments)

    world.intercept(world.groups, "grow", planted)
    async with world:
        await sleep(200)
        assert (bugs, world.grows, world.pending()) == ([], [("a", 2)], [])
