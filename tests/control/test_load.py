"""What keeps a large cluster cheap: work that is left out, counted rather than timed."""

from asyncio import sleep

from tests.build import node, pod, pods
from tests.control.harness import World, virtual
from tests.sim.queueing import job, queue, tree


@virtual
async def test_a_heartbeat_wakes_nobody_and_a_change_still_does():
    async with World(node("n")) as world:
        await sleep(1)
        hub, heard = world.controller.hub, []
        hub.listeners.append(heard.append)
        version = hub.view.nodes["n"].version
        world.change(world.nodes[0])
        await sleep(1)
        assert (heard, hub.view.nodes["n"].version > version) == ([], True)
        world.change(world.nodes[0], cordoned=True)
        await sleep(1)
        assert [event.obj.cordoned for event in heard] == [True]


class SlowPlans(World):
    plans = 0

    async def _plan(self, view, market, now):
        self.plans += 1
        plan = await super()._plan(view, market, now)
        await sleep(3)
        return plan


@virtual
async def test_a_slow_plan_of_the_same_backlog_is_not_repeated_at_once_but_a_new_pod_is_planned():
    async with SlowPlans(node("n"), pods("huge", 3, 64)) as world:
        for second in range(130):
            world.change(world.nodes[0], labels=node("n", labels={"beat": str(second)}).labels)
            await sleep(1)
        assert world.plans <= 11
        before = world.plans
        while world.plans == before:
            world.change(world.nodes[0], cordoned=not world.nodes[0].cordoned)
            await sleep(0.5)
        await sleep(3)
        world.cluster.put(pod("new", 64))
        await sleep(4.5)
        assert world.pod("new").unschedulable


@virtual
async def test_a_large_backlog_hears_seldom_of_new_figures_and_in_the_end_of_the_last():
    backlog = [job(f"big-{number}", cpu=100) for number in range(600)]
    async with World(tree(queue("a", most=100)), node("n", 50), job("first", on="n"), backlog) as world:
        told = []

        async def noting(mark_waiting, pod, wait):
            told.extend([wait.message] if pod.name == "big-0" else [])
            await mark_waiting(pod, wait)

        world.intercept(world.cluster, "mark_waiting", noting)
        for number in range(10):
            await sleep(2)
            world.cluster.put(job(f"more-{number}", on="n"))
        assert len(told) == 1
        await sleep(60)
        assert len(told) == 2
        assert "uses 11 of 100" in told[-1]
