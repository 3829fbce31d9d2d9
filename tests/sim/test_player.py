"""How a trace is played, and how its pods are counted."""

import asyncio

import pytest

from tests.build import node, pod
from tests.sim.queueing import grouped
from tests.sim.rehearsal import rehearse
from tonnage.model.gangs import PodGroup
from tonnage.model.pods import Pod
from tonnage.model.trace import TracedPod


class Evictor:
    def __init__(self, at):
        self._at = at

    async def run(self, world):
        await asyncio.sleep(self._at)
        await world.cluster.evict(world.cluster.all(Pod)["default/a"])


def test_a_pod_runs_for_its_time_once_it_is_bound_however_long_the_backlog():
    trace = [TracedPod(pod(f"p{index}", 4), 0, None, 7200) for index in range(60)]
    result = rehearse(node("n"), trace=trace).result
    assert result.seconds == 60 * 7200
    assert result.waits == tuple(range(0, 60 * 7200, 7200))
    assert result.queues["root.default"].core_hours == 60 * 8


def test_a_deletion_time_cuts_a_run_short():
    result = rehearse(node("n"), trace=[TracedPod(pod("a"), 0, 360, 7200)]).result
    assert (result.seconds, result.core_hours) == (360, 0.1)


@pytest.mark.parametrize(("graceful", "grace"), [(False, 0), (True, 30)])
def test_an_evicted_pod_starts_its_work_again_and_counts_once(graceful, grace):
    trace = [TracedPod(pod("a", 4), 0, None, 1000)]
    result = rehearse(node("n"), trace=trace, operators=[Evictor(800)], graceful=graceful).result
    assert (result.pods, result.waits, result.evictions, result.seconds) == (1, (0,), 1, 1800 + grace)


def test_a_gang_needs_all_of_its_rows_and_leaves_nothing_behind():
    trace = [TracedPod(grouped("a"), 0, None, 50), TracedPod(grouped("b"), 100, None, 500)]
    world = rehearse(node("n"), trace=trace)
    assert world.bound_at["a"] == world.bound_at["b"] == pytest.approx(100, abs=2)
    assert (world.result.gangs, world.result.gangs_started) == (1, 1)
    assert world.cluster.all(Pod) == world.cluster.all(PodGroup) == {}
