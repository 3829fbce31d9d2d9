"""A job that lands on a node while a move to save money is under way."""

import asyncio

import pytest

from tests.control.disruption.test_executor import CHOSEN, oversized, sizes
from tests.control.harness import World, virtual
from tests.decide.running import replica
from tonnage.model.pods import Owner, Pod


@pytest.mark.parametrize(("runs_for", "left"), [(30, ["D2"]), (300, ["D2"]), (900, ["D8"])])
@virtual
async def test_the_move_waits_for_a_short_job_and_is_undone_for_a_long_one(runs_for, left):
    async with World(oversized()) as world:
        evicted = []
        world.cluster.evicting.append(lambda pod: evicted.append(pod.name))
        await asyncio.sleep(CHOSEN)
        world.cluster.put(job := replica("job", "old", 0.1, owner=Owner("Job", "cron")))
        await asyncio.sleep(runs_for)
        world.cluster.remove(Pod, job.key)
        await asyncio.sleep(250)
        assert (sizes(world), world.cloud.launched, "job" in evicted) == (left, 1, False)
