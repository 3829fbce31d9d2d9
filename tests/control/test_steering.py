from asyncio import sleep

from tests.build import pod, pool
from tests.control.harness import World, virtual
from tonnage.model import labels as keys
from tonnage.model.pods import Pod
from tonnage.model.taints import STEERING
from tonnage.ports import PortError

POOL = pool()
UP = 95  # A batch, a boot, and a little more.


class TestSteering:
    def world(self):
        refused = {"scheduler_name": "default-scheduler", "unschedulable": True}
        return World(POOL, pod("big", 3, **refused), pod("small", 1, **refused))

    @virtual
    async def test_a_node_opens_only_once_its_pods_are_nominated_to_it(self):
        world, opened_to = self.world(), {}

        async def watch_the_gate(update, old, new):
            if STEERING in getattr(old, "taints", ()) and STEERING not in new.taints:
                opened_to[new.labels[keys.INSTANCE_TYPE]] = [
                    p.name for p in world.cluster.all(Pod).values() if p.nominated_node == new.name
                ]
            return await update(old, new)

        world.intercept(world.cluster, "update", watch_the_gate)
        async with world:
            await sleep(UP)
            assert opened_to == {"D4": ["big"], "D2": ["small"]}
            assert world.pod("big").node_name == ""

    @virtual
    async def test_a_nomination_that_is_cleared_is_set_again(self):
        async with self.world() as world:
            await sleep(UP)
            target = world.pod("big").nominated_node
            world.change(world.pod("big"), nominated_node="")
            await sleep(0.1)
            assert world.pod("big").nominated_node == target != ""

    @virtual
    async def test_a_pod_that_its_scheduler_never_binds_buys_nothing_more(self):
        async with self.world() as world:
            await sleep(4 * 3600)
            assert world.cloud.launched == 2

    @virtual
    async def test_a_node_opens_even_if_nominating_is_forbidden(self):
        world = self.world()

        async def forbidden(*args):
            raise PortError("forbidden")

        world.intercept(world.cluster, "nominate", forbidden)
        async with world:
            await sleep(UP)
            assert [each.taints for each in world.nodes] == [(), ()]
