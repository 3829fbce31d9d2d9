"""IDs that are used again, reads that fail or hang, and other controllers at work on the same nodes."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import pod
from tests.control.harness import virtual
from tests.nodegroups import GroupWorld, adopted, group, on, planned, running, surveyed
from tonnage.decide.disruption.candidates import quiet_since
from tonnage.model.groups import InstanceState
from tonnage.model.nodes import Node
from tonnage.ports.errors import PortError


def alter_instances(world, alter):
    """From now on, Azure shows each instance as `alter` makes it."""

    def altered(read, name):
        found = read(name)
        return structs.replace(found, instances=tuple(map(alter, found.instances)))

    world.intercept(world.groups, "_read", altered)


def made_again(world):
    now = world.now()
    alter_instances(world, lambda each: structs.replace(each, created_at=now, state=InstanceState.CREATING))


@virtual
async def test_a_dead_node_does_not_take_with_it_the_vm_that_another_node_now_runs_on():
    a, dead = running(group("a"), 1, ready=False)
    alive = structs.replace(dead, name="a", ready=True)
    async with GroupWorld(a, alive, dead, on("a", "p", 3, owner=None)) as world:
        await sleep(3000)
        assert world.sizes() == {"a": 1}


@pytest.mark.parametrize("at", [800, 899])
@virtual
async def test_a_new_vm_with_a_strays_id_gets_its_own_time_to_join(at):
    async with GroupWorld(group("a"), pod("p", 3), scan_interval=1) as world:
        world.azure.group("a").joins = False
        await sleep(10)
        world.finish()
        await sleep(at - 10)
        made_again(world)
        await sleep(800)
        assert world.sizes() == {"a": 1}
        await sleep(300)
        assert world.sizes() == {"a": 0}


@pytest.mark.parametrize("at", [1100, 1203])
@virtual
async def test_a_new_vm_with_an_unready_nodes_id_is_not_deleted_in_its_place(at):
    async with GroupWorld(running(group("a"), 1, ready=False), max_node_startup_time=0) as world:
        await sleep(at)
        made_again(world)
        await sleep(300)
        assert world.sizes() == {"a": 1}


@virtual
async def test_a_failed_instance_that_has_been_mended_is_not_deleted():
    world = GroupWorld(group("a", target=1))
    states = [InstanceState.FAILED]  # Only the first listing shows that.
    alter_instances(world, lambda each: structs.replace(each, state=states.pop()) if states else each)
    async with world:
        await sleep(200)
        assert (world.sizes(), len(world.nodes)) == ({"a": 1}, 1)


@virtual
async def test_a_new_node_of_the_same_name_starts_its_own_clock(expect_violation):
    a, node = running(group("a"), 1)
    async with GroupWorld(a, node) as world:
        await sleep(595)
        world.cluster.remove(Node, "a0")
        world.cluster.put(structs.replace(node, created_at=world.now()))
        expect_violation(r"^595\.0s: node a0 was deleted")  # By this test.
        await sleep(300)
        assert world.sizes() == {"a": 1}


@virtual
async def test_no_pod_is_evicted_from_a_node_that_someone_has_opened_again():
    async with GroupWorld(running(group("a"), 2), on("a1", "keeper", 2), on("a0", "mover")) as world:
        await sleep(602)
        world.change(world.node("a0"), taints=(), cordoned=False)
        await sleep(300)
        assert (world.cluster.evictions, world.sizes()) == (0, {"a": 2})


def test_a_node_that_is_being_replaced_takes_no_pods_and_counts_against_the_minimum():
    view = adopted(running(group("a"), 2), on("a0", "p"), on("a1", "q", 2))
    view.disrupting["a1"] = "Underutilized"
    assert surveyed(view).stays["a0"].reason == "NoPlaceToMovePods"

    view = adopted(running(group("a", min_size=1), 2))
    view.disrupting["a1"] = "Underutilized"
    assert surveyed(view).stays["a0"].reason == "NodeGroupMinSizeReached"


@virtual
async def test_groups_that_can_be_read_one_by_one_outlast_a_failing_listing():
    async def broken(groups):
        raise PortError("HTTP 500")

    async with GroupWorld(running(group("a"), 1), group("b", 8), scale_down_delay_type_local=True) as world:
        await sleep(1)
        world.intercept(world.groups, "groups", broken)
        await sleep(100)
        world.add(pod("p", 7))
        await sleep(530)
        assert (world.sizes(), world.pending()) == ({"a": 0, "b": 1}, [])
        assert "NodeGroupUnusable" not in world.reasons()


@virtual
async def test_the_status_counts_nodes_whose_gpus_never_showed():
    plain = group("a").template.allocatable
    async with GroupWorld(running(group("a", gpus=1), 1, allocatable=plain)) as world:
        await sleep(1100)
        unready = world.status("a")["health"]["nodeCounts"]["registered"]["unready"]
        assert unready == {"total": 1, "resourceUnready": 1}


@pytest.mark.parametrize(
    ("policy", "reason"),
    [({}, "NodeGroupMinSizeReached"), ({"scale_down_enabled": False}, "ScaleDownDisabled")],
)
def test_a_plan_on_files_says_why_a_node_stays(policy, reason):
    assert planned(running(group("a", min_size=1), 1), **policy).stays["a0"].reason == reason


def test_a_node_in_a_file_has_been_quiet_since_it_joined():
    view = adopted(running(group("a"), 1))
    assert quiet_since(view, view.machine("a0")) == 0


def test_an_empty_node_that_its_groups_minimum_keeps_takes_the_pods_of_others():
    result = planned(running(group("a", min_size=1), 1), running(group("b"), 1), on("b0", "p"))
    assert [removal.node for removal in result.removals] == ["b0"]
