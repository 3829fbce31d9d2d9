from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import daemon_set, node, pod, pods, pool, spread
from tests.control.harness import World, virtual
from tests.random_cluster import Size, small_market
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.taints import NOT_READY, STEERING, steering_taint
from tonnage.ports.errors import PortError

POOL = pool()
UP = 95  # A batch, a boot, and a little more.
TIMEOUT = 120
REFUSED = {"scheduler_name": "default-scheduler", "unschedulable": True}
THEIR_CLAIM = NodeClaim(name="c", provider_id="vm", registered_at=0, initialized_at=0)


def big_and_small():
    return World(POOL, pod("big", 3, **REFUSED), pod("small", 1, **REFUSED))


def tainted(world):
    """The value of each tainted node's steering taint, by its size."""
    return {
        node.labels[keys.INSTANCE_TYPE]: taint.value
        for node in world.nodes
        for taint in node.taints
        if taint.key == STEERING.key
    }


def bind_as_steered(world, name):
    """kube-scheduler's part."""
    [claim] = (claim for claim in world.claims if claim.name in world.pod(name).steered_to)
    world.change(world.pod(name), node_name=claim.node_name)


async def forbidden(*args):
    raise PortError("forbidden")


class TestSteering:
    @pytest.mark.parametrize("claims", [[], [THEIR_CLAIM]])
    @virtual
    async def test_another_installations_node_keeps_its_taint_until_its_time_is_up(self, claims):
        theirs = node("n", taints=[steering_taint("c")], provider_id="vm", created_at=0)
        async with World(theirs, claims) as world:
            await sleep(TIMEOUT - 5)
            assert world.nodes[0].taints
            await sleep(10)
            assert not world.nodes[0].taints

    @virtual
    async def test_a_new_node_admits_only_its_own_pods_and_opens_once_they_are_bound(self):
        async with big_and_small() as world:
            await sleep(UP)
            values = tainted(world)
            assert values["D4"] != values["D2"]
            assert world.pod("big").steered_to == (values["D4"],)
            assert world.pod("small").steered_to == (values["D2"],)
            assert (world.pod("big").node_name, world.pod("big").nominated_node) == ("", "")
            bind_as_steered(world, "big")
            await sleep(2)
            assert list(tainted(world)) == ["D2"]

    @virtual
    async def test_spare_room_stays_tainted_while_a_pod_that_spreads_could_stray_into_it(self):
        web = pods("web", 3, labels={"app": "web"}, spread=[spread("web")], **REFUSED)
        async with World(POOL, web) as world:
            await sleep(UP)
            bind_as_steered(world, "web-0")
            bind_as_steered(world, "web-1")
            await sleep(10)
            assert [bool(node.taints) for node in world.nodes] == [True] * 3
            bind_as_steered(world, "web-2")
            await sleep(2)
            assert not tainted(world)

    @virtual
    async def test_a_pod_that_tonnage_binds_does_not_wait_for_other_nodes(self):
        web = pods("web", 3, labels={"app": "web"}, spread=[spread("web")], **REFUSED)
        async with World(POOL, web, pod("ours", 0.1)) as world:
            await sleep(UP)
            [shared] = (claim for claim in world.claims if "default/ours" in claim.planned_pods)
            [guest] = (each for each in web if each.key in shared.planned_pods)
            bind_as_steered(world, guest.name)
            await sleep(2)
            assert world.pod("ours").node_name == shared.node_name

    @virtual
    async def test_a_pod_that_comes_later_is_let_into_a_closed_nodes_spare_room(self):
        async with World(POOL, pod("first", 1, **REFUSED)) as world:
            await sleep(UP)
            world.cluster.put(pod("later", 0.1, **REFUSED))
            await sleep(3)
            assert world.pod("later").steered_to == (tainted(world)["D2"],)

    @virtual
    async def test_a_node_opens_when_its_pods_are_deleted(self):
        async with big_and_small() as world:
            await sleep(UP)
            world.cluster.remove(Pod, "default/small")
            await sleep(2)
            assert list(tainted(world)) == ["D4"]

    @virtual
    async def test_a_restart_neither_opens_a_node_early_nor_keeps_it_closed_longer(self):
        async with big_and_small() as world:
            await sleep(UP + TIMEOUT / 2)
            await world.stop()
            world.start()
            await sleep(5)
            assert len(tainted(world)) == 2
            assert len(world.pod("big").steered_to) == 1
            await sleep(TIMEOUT / 2)
            assert not tainted(world)

    @virtual
    async def test_a_node_that_may_be_waiting_for_a_daemon_opens_at_once(self):
        objects = POOL, daemon_set("device-plugin"), pod("p", more={NVIDIA_GPU: 1}, **REFUSED)
        world = World(*objects, market=small_market(Size("N4", 4, 1.0, gpus=1)))
        world.alter_joining_nodes(
            lambda node: structs.replace(node, allocatable=FrozenMap({**node.allocatable, NVIDIA_GPU: 0}))
        )
        async with world:
            await sleep(UP)
            assert [node.taints for node in world.nodes] == [()]
            assert world.pod("p").nominated_node == world.nodes[0].name

    @virtual
    async def test_a_daemon_does_not_open_a_ready_node_that_has_yet_to_shed_its_not_ready_taint(self):
        world = World(POOL, daemon_set("logs"), pod("p", **REFUSED))
        world.alter_joining_nodes(lambda node: structs.replace(node, taints=(*node.taints, NOT_READY)))
        async with world:
            await sleep(UP)
            assert tainted(world)

    @virtual
    async def test_a_pod_that_its_scheduler_never_binds_buys_ever_less_often(self):
        async with big_and_small() as world:
            await sleep(4 * 3600)
            assert world.cloud.launched <= 2 + 2 * 5
            await sleep(15 * 60)
            assert world.nodes == []


class TestBatching:
    @pytest.mark.parametrize(("count", "batches"), [(40, 1), (80, 2)])
    @virtual
    async def test_a_burst_that_is_refused_slowly_is_one_batch_up_to_a_limit(self, count, batches):
        burst = pods("p", count, scheduler_name="default-scheduler")
        async with World(POOL, burst) as world:
            for each in burst:
                await sleep(0.45)
                world.change(each, unschedulable=True)
            await sleep(5)
            assert len({claim.created_at for claim in world.claims}) == batches

    @virtual
    async def test_pods_that_no_scheduler_looks_at_do_not_keep_a_batch_open(self):
        async with World(POOL, pod("orphan", scheduler_name="absent")) as world:
            for each in pods("p", 26, **REFUSED):
                world.cluster.put(each)
                await sleep(0.45)
            assert world.claims


class TestNominating:
    @virtual
    async def test_where_pods_may_not_be_changed_a_node_opens_once_they_are_nominated_to_it(self):
        world, opened_to = big_and_small(), {}

        async def watch_the_gate(update, old, new):
            if any(taint.key == STEERING.key for taint in getattr(old, "taints", ())) and not new.taints:
                opened_to[new.labels[keys.INSTANCE_TYPE]] = [
                    p.name for p in world.cluster.all(Pod).values() if p.nominated_node == new.name
                ]
            return await update(old, new)

        world.intercept(world.cluster, "update", watch_the_gate)
        world.intercept(world.cluster, "steer", forbidden)
        async with world:
            await sleep(UP)
            assert opened_to == {"D4": ["big"], "D2": ["small"]}

    @virtual
    async def test_a_nomination_that_is_cleared_is_set_again(self):
        async with big_and_small() as world:
            await sleep(UP + TIMEOUT)
            target = world.pod("big").nominated_node
            world.change(world.pod("big"), nominated_node="")
            await sleep(0.1)
            assert world.pod("big").nominated_node == target != ""

    @virtual
    async def test_a_node_opens_even_if_nominating_is_forbidden_too(self):
        world = big_and_small()
        world.intercept(world.cluster, "steer", forbidden)
        world.intercept(world.cluster, "nominate", forbidden)
        async with world:
            await sleep(UP)
            assert [each.taints for each in world.nodes] == [(), ()]
