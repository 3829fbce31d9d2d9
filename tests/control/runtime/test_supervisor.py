"""A bug in one loop is counted and retried, and stops no other."""

import asyncio
from asyncio import sleep

import pytest

from tests.build import node, pod, pool
from tests.control.harness import World, virtual
from tests.control.provisioning.test_failures import UP, bound, failing, failures_of
from tests.sim.queueing import job, queue, tree
from tonnage.control.gangs.deadlines import GangDeadlines
from tonnage.control.nodeclaim.garbage_collection import GarbageCollector
from tonnage.control.nodeclaim.lifecycle import Lifecycle
from tonnage.control.nodepool.status import StatusReporter
from tonnage.control.preemption.evictor import Evictor
from tonnage.control.provisioning.buyer import Buyer
from tonnage.control.provisioning.provisioner import Provisioner
from tonnage.control.runtime.supervisor import Alarm, retried, rounds, supervised
from tonnage.control.scheduling.scheduler import Scheduler
from tonnage.ports.errors import PortError


def failing_once(part):
    bugs = [ZeroDivisionError()]

    async def run():
        if bugs:
            raise bugs.pop()
        await part()

    return run


@virtual
async def test_every_part_is_started_again_after_a_bug():
    world = World(pool(), pod("p"), survives=Exception)
    controller = world.new_controller()
    controller._parts = {name: failing_once(part) for name, part in controller._parts.items()}
    world.new_controller = lambda: controller
    async with world:
        await sleep(UP + 10)
        assert (bound(world), len(world.claims)) == (["p"], 1)
        assert len(failures_of(world)) == len(controller._parts)


STEPS = [
    (GarbageCollector, "_collect"),
    (Lifecycle, "_launch"),
    (Provisioner, "_carry_out"),
    (Buyer, "buy"),
    (Scheduler, "_slice"),
    (StatusReporter, "_report"),
    (GangDeadlines, "_gangs"),
]


@pytest.mark.parametrize(("loop", "step"), STEPS)
@virtual
async def test_a_bug_in_the_middle_of_a_loop_leaves_it_buying_and_binding(monkeypatch, loop, step):
    real, bugs = getattr(loop, step), [ZeroDivisionError()]

    def planted(*arguments, **options):
        if bugs:
            raise bugs.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(loop, step, planted)
    async with World(pool(), pod("p"), survives=Exception) as world:
        await sleep(UP + 30)
        assert (bound(world), len(world.claims), len(failures_of(world))) == (["p"], 1, 1)


@virtual
async def test_a_preemption_that_meets_a_bug_is_planned_again(monkeypatch):
    monkeypatch.setattr(Evictor, "_is_worthwhile", failing(Evictor._is_worthwhile, {1}))
    jobs = job("low", cpu=4, on="n"), job("urgent", priority=1)
    async with World(tree(queue("a")), node("n", 4), *jobs, survives=Exception) as world:
        await sleep(300)
        assert "urgent" in bound(world)
        assert len(failures_of(world)) == 1


@virtual
async def test_a_simulation_lets_a_bug_out(monkeypatch):
    monkeypatch.setattr(GangDeadlines, "_gangs", lambda self: 1 / 0)
    with pytest.raises(ExceptionGroup) as raised:
        await World(pool()).new_controller().run()
    assert raised.group_contains(ZeroDivisionError)


@virtual
async def test_a_bug_in_the_watch_ends_the_controller():
    controller = World(pool(), survives=Exception).new_controller()
    controller.hub.listeners.append(lambda event: 1 / 0)
    with pytest.raises(ExceptionGroup) as raised:
        await controller.run()
    assert raised.group_contains(ZeroDivisionError)


@virtual
async def test_a_part_that_fails_while_it_is_stopped_stays_stopped():
    async def part():
        try:
            await sleep(60)
        finally:
            raise PortError("no goodbye")

    task = asyncio.create_task(supervised(World().new_controller().hub, "part", part))
    await sleep(1)
    task.cancel()
    await sleep(1)
    assert task.cancelled()


@virtual
async def test_rings_do_not_cut_short_the_back_off_after_a_bug():
    hub, alarm, times = World(survives=Exception).new_controller().hub, Alarm(), []

    async def step():
        times.append(hub.now())
        alarm.ring()
        raise ZeroDivisionError

    hub.synced.set()
    await asyncio.wait([task := asyncio.create_task(rounds(hub, "dividing", alarm, step))], timeout=20)
    task.cancel()
    assert times == [0, 1, 3, 7, 15]


@virtual
async def test_a_write_is_tried_so_often_and_then_its_error_is_raised():
    times = []

    async def write():
        times.append(asyncio.get_running_loop().time())
        raise PortError("refused")

    with pytest.raises(PortError, match="refused"):
        await retried(write, 3)
    assert times == [0, 1, 3]
