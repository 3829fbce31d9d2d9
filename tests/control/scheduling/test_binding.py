import asyncio
from asyncio import sleep

import pytest

from tests.build import daemon_set, need, node, pod, pods, pool, term
from tests.control.harness import World, virtual
from tests.decide.planning import DISKS, disk, open_claim
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import HOSTNAME, ZONE
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Owner, Pod
from tonnage.model.selectors import NODE_NAME, equal_to
from tonnage.model.volumes import AZURE_DISK, CsiDriver, CsiNode, StorageCapacity, VolumeAttachment
from tonnage.ports.errors import PortError


@virtual
async def test_a_pod_that_fits_is_bound_without_waiting_for_a_batch():
    async with World(node("n")) as world:
        world.cluster.put(pod("p"))
        await sleep(0.01)
        assert world.pod("p").node_name == "n"


@virtual
async def test_a_waiting_pod_says_why_and_is_bound_when_room_opens():
    async with World(node("n"), pod("old", 4, node_name="n"), pod("p")) as world:
        await sleep(5)
        assert world.pod("p").unschedulable
        assert "has 0 free" in world.cluster.announced[-1][2]
        world.cluster.remove(Pod, "default/old")
        await sleep(0.01)
        assert world.pod("p").node_name == "n"


@virtual
async def test_another_schedulers_pod_is_left_to_it():
    async with World(pool(), node("n"), pod("p", scheduler_name="default-scheduler")) as world:
        await sleep(600)
        assert (world.pod("p").node_name, world.pod("p").unschedulable, world.claims) == ("", False, [])


@virtual
async def test_a_bind_that_keeps_failing_backs_off_frees_its_room_and_holds_up_no_other():
    world, tries = World(node("n", 2), pod("doomed", 2, priority=9), writes_in_flight=1), []

    async def refuse(bind, subject, placement):
        if subject.name == "doomed":
            tries.append(world.now())
            raise PortError("denied by a webhook")
        await bind(subject, placement)

    world.intercept(world.cluster, "bind", refuse)
    async with world:
        await sleep(0.5)
        world.cluster.put(pod("small", 0))
        await sleep(0.01)
        assert world.pod("small").node_name == "n"
        await sleep(3600)
        assert len(tries) < 250
        world.cluster.put(pod("second", 2))
        await sleep(10)
        assert world.pod("second").node_name == "n"


@virtual
async def test_a_bind_whose_answer_is_lost_takes_its_room_once():
    world = World(node("n", 2), pods("p", 2, 2))

    async def lose_the_answer(bind, *args):
        await bind(*args)
        raise PortError("timed out")

    world.intercept(world.cluster, "bind", lose_the_answer)
    async with world:
        await sleep(60)
    assert [world.pod(f"p-{n}").node_name for n in (0, 1)] == ["n", ""]


@virtual
async def test_stopping_cuts_through_a_bind_in_flight():
    world = World(node("n"), pod("p"))
    world.intercept(world.cluster, "bind", lambda *args: asyncio.Future())
    async with world:
        await sleep(1)
    assert world.now() == 1


@virtual
async def test_a_pod_is_bound_after_its_volume_and_its_follower_after_it():
    stateful = pod("db", labels={"app": "db"}, volume_claims=["d"])
    world = World(node("n"), DISKS, open_claim("d"), stateful, pod("follower", affinity=[term("db", ZONE)]))

    async def slowly(bind_volumes, *args):
        await sleep(30)
        await bind_volumes(*args)

    world.intercept(world.cluster, "bind_volumes", slowly)
    async with world:
        await sleep(25)
        assert (world.pod("db").node_name, world.pod("follower").node_name) == ("", "")
        await sleep(10)
        assert (world.pod("db").node_name, world.pod("follower").node_name) == ("n", "n")


@virtual
async def test_a_volume_that_cannot_be_made_there_undoes_the_bind():
    world = World(node("n"), DISKS, open_claim("d"), pod("db", volume_claims=["d"]))

    async def select(_, claims, placement):
        world.change(claims[0], selected_node=placement.node)

    world.intercept(world.cluster, "bind_volumes", select)
    async with world:
        await sleep(5)
        world.change(open_claim("d"), selected_node="")
        await sleep(0.1)
        assert "cannot be made for that node" in world.cluster.announced[-1][2]
        assert world.controller.hub.view.holds == {}


@virtual
async def test_a_daemons_pod_takes_the_room_kept_for_it():
    daemon = pod(
        "agent-x", 1, owner=Owner("DaemonSet", "agent"), node_affinity=((need(NODE_NAME, "In", "b"),),)
    )
    async with World(node("a"), node("b", 1), daemon_set("agent", 1), daemon) as world:
        await sleep(1)
        assert world.pod("agent-x").node_name == "b"


@virtual
async def test_nodes_that_a_provisioner_refused_are_avoided_for_a_while():
    world, asked = World(node("a"), node("b"), DISKS, open_claim("d"), pod("db", volume_claims=["d"])), []

    async def refuse(_, claims, placement):
        asked.append(placement.node)
        world.change(claims[0], selected_node=placement.node)
        asyncio.get_running_loop().call_later(1, lambda: world.change(claims[0], selected_node=""))

    world.intercept(world.cluster, "bind_volumes", refuse)
    async with world:
        await sleep(9 * 60)
        assert sorted(asked) == ["a", "b"]
        await sleep(3 * 60)
        assert sorted(asked) == ["a", "a", "b", "b"]


@virtual
async def test_a_pod_is_bound_when_a_detachment_frees_a_slot():
    full = CsiNode("n", FrozenMap({AZURE_DISK: 1})), *(old := disk("old"))
    stuck = VolumeAttachment("stuck", "n", next(each.volume for each in old if hasattr(each, "volume")))
    async with World(node("n", zone=1), *full, stuck, *disk("d", 1), pod("db", volume_claims=["d"])) as world:
        await sleep(60)
        assert not world.pod("db").node_name
        world.cluster.remove(VolumeAttachment, "stuck")
        await sleep(30)
        assert world.pod("db").node_name == "n"


@virtual
async def test_a_pod_is_bound_when_its_driver_reports_room():
    storage = DISKS, CsiDriver(AZURE_DISK, reports_capacity=True), open_claim("d")
    async with World(node("n"), *storage, pod("db", volume_claims=["d"])) as world:
        await sleep(60)
        assert not world.pod("db").node_name
        world.cluster.put(
            StorageCapacity(namespace="x", name="x", storage_class="disks", nodes=(), largest_bytes=2**40)
        )
        await sleep(30)
        assert world.pod("db").node_name == "n"


@virtual
async def test_room_is_kept_for_another_schedulers_nominee_until_the_nomination_ends():
    winner = pod("winner", 3, scheduler_name="other", nominated_node="n")
    async with World(node("n"), winner, pod("p", 2)) as world:
        await sleep(5)
        assert world.pod("p").node_name == ""
        world.change(world.pod("winner"), nominated_node="")
        await sleep(0.1)
        assert world.pod("p").node_name == "n"


@virtual
async def test_a_new_node_is_kept_for_its_pod_until_the_driver_reports():
    storage = DISKS, CsiDriver(AZURE_DISK, reports_capacity=True), open_claim("d")
    async with World(pool(), *storage, pod("db", volume_claims=["d"])) as world:
        await sleep(5)
        [bought] = world.cluster.all(NodeClaim)
        await sleep(150)
        world.cluster.put(
            StorageCapacity(namespace="x", name="x", storage_class="disks", nodes=(), largest_bytes=2**40)
        )
        await sleep(30)
        assert world.pod("db").node_name == bought


@pytest.mark.parametrize("reports", [True, False])
@virtual
async def test_buying_backs_off_if_new_nodes_have_no_room_for_the_volume(reports):
    storage, bought = (DISKS, CsiDriver(AZURE_DISK, reports_capacity=True), open_claim("d")), set()
    async with World(pool(), *storage, pod("db", volume_claims=["d"])) as world:
        for _ in range(120):
            await sleep(15)
            bought.update(world.cluster.all(NodeClaim))
            for name in list(world.cluster.all(Node)) if reports else ():
                host = equal_to({HOSTNAME: name})
                world.cluster.put(
                    StorageCapacity(namespace="x", name=name, storage_class="disks", nodes=host)
                )
        assert 1 < len(bought) <= 6
