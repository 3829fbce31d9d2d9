"""Pods that are slow to be Ready, and the share of a service that evictions leave Ready."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.build import node, pod, pods
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner, Phase, Pod
from tonnage.sim.checkers.availability import Availability
from tonnage.sim.checkers.world import World
from tonnage.sim.clock import VirtualLoop
from tonnage.sim.cluster import MemoryCluster

RUNNING = {"node_name": "a", "phase": Phase.RUNNING, "owner": Owner("ReplicaSet", "web")}


@pytest.mark.parametrize(("probe", "seconds"), [(0, 200), (20, 20)])
def test_a_bound_pod_is_ready_after_the_default_or_as_its_probe_says(probe, seconds):
    async def main():
        cluster = MemoryCluster([node("a")], asyncio.get_running_loop().time)
        cluster.ready_after = 200
        web = pod("web")
        web = cluster.put(replace(web, spec=replace(web.spec, readiness_delay=probe)))
        await cluster.bind(web, Placement(web.key, "a"))
        await asyncio.sleep(seconds - 1)
        assert not cluster.all(Pod)[web.key].ready
        await asyncio.sleep(2)
        assert cluster.all(Pod)[web.key].ready

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


@pytest.mark.parametrize(("was_whole", "share"), [(True, 0.5), (False, 1)])
def test_the_least_ready_share_is_of_services_that_were_wholly_ready(was_whole, share):
    first, second, *others = pods("web", 4, ready=True, **RUNNING)
    watch = Availability(World([replace(first, ready=was_whole), second, *others]))
    watch.observe(Event(replace(first, ready=False)), 0)
    watch.evicting(second)
    assert watch.least_ready_share == share
