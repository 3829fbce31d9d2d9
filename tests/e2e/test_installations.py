"""A restart, and a second installation, on the real API server and with the chart's roles."""

import json

import pytest
import yaml

from tests.e2e.test_queues import CRUMB, add_queued, queue, set_queues
from tests.e2e.test_replicas import SIZE, WHOLE_NODE, fetch, says
from tests.e2e.world import CLAIMS, SYSTEM_EVENTS, World, shared_plane
from tests.helm import EVERY_DUTY, access

QUEUE_EVENTS = "/api/v1/namespaces/yunikorn/events"


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane")) as running:
        running.apply("{apiVersion: v1, kind: Namespace, metadata: {name: yunikorn}}")
        yield running


@pytest.fixture
def play(plane, tmp_path):
    return World(plane, tmp_path).play


async def started(world, *flags):
    world.start("--address=0", *flags)
    await says(world.runs[-1], "ready:")
    return world.runs[-1]


def test_a_second_process_stands_by_and_takes_over(play):
    async def scenario(world):
        await world.add_pool(SIZE)
        first, second = await started(world), await started(world)
        for name in "ab":
            await world.add_pod(name, WHOLE_NODE)
        await world.all_run("a", "b")
        assert (len(await world.listed(CLAIMS)), len(world.made)) == (2, 2)
        await says(second, "owns the NodePools, scheduler tonnage. This one stands by")
        await world.hears_of("StandingBy", path=SYSTEM_EVENTS)
        assert 'tonnage_standing{standing="standby"} 1' in await fetch(second, "/metrics")
        assert "not sent" not in second.log.read_text()

        first.process.terminate()
        await says(second, "so this one takes over")
        await world.add_pod("c", WHOLE_NODE)
        await world.runs_on("c")
        assert len(world.made) == 3

    play(scenario)


def test_a_typo_in_the_queues_and_a_crash_leave_the_last_good_ones_in_force(plane, play):
    async def scenario(world):
        set_queues(plane, queue("etl", most=1), queue("web"))
        await world.add_pool(SIZE)
        first = await started(world)
        await add_queued(world, "before", "web", CRUMB)
        await world.runs_on("before")
        set_queues(plane, queue("etl", most="1O"), queue("web"))
        first.kill()

        second = await started(world)
        await add_queued(world, "large", "etl", {"cpu": "2"})
        await add_queued(world, "after", "web", CRUMB)
        await world.runs_on("after")
        await world.waits("large", "root.etl")
        await world.hears_of("QueueConfigRefused", "The last good queues stay", path=QUEUE_EVENTS)
        assert "stands by" not in second.log.read_text()

    play(scenario)


def test_the_roles_of_the_last_release_give_the_upgrade_step(plane, play):
    roles = list(yaml.safe_load_all(access(mode="active", **EVERY_DUTY)))
    new = ["tonnage-state"], ["tonnage-duties"]
    for role in (each for each in roles if "rules" in each):
        role["rules"] = [rule for rule in role["rules"] if rule.get("resourceNames") not in new]

    async def scenario(world):
        log = (await started(world, "--scheduler-only")).log.read_text()
        assert "get, create, patch configmaps/tonnage-state in kube-system. Run `helm upgrade`" in log
        assert "a second installation will go unnoticed" in log

    plane.apply("\n---\n".join(map(json.dumps, roles)))
    try:
        play(scenario)
    finally:
        plane.apply(access(mode="active", **EVERY_DUTY))
