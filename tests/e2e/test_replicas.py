"""Two replicas, and a pause, on the real API server."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from datetime import datetime

import aiohttp
import pytest

from tests.e2e.relay import relayed
from tests.e2e.world import CLAIMS, NODES, PODS, World, shared_plane
from tests.live import eventually

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
SHORT = (
    *("--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5500ms"),
    "--leader-elect-retry-period=200ms",
)
SIZE, WHOLE_NODE = "Standard_D4s_v5", {"cpu": "3"}


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane"), audit=True) as running:
        yield running


@pytest.fixture
def play(plane, tmp_path):
    return World(plane, tmp_path).play


async def replica(world, *flags, until):
    world.start("--leader-elect", "--address=0", *flags)
    child = world.runs[-1]
    await says(child, until)
    return child


async def pair(world, *flags):
    """Starts two at once. Returns the leader and the standby."""
    for _ in range(2):
        world.start("--leader-elect", "--address=0", *flags)
    await world.until(lambda: "ready:" in world.log and "is held by" in world.log, "a leader and a standby")
    world.runs.sort(key=lambda child: "ready:" not in child.log.read_text())  # It watches over the last.
    return world.runs


async def says(child, text):
    await eventually(lambda: child.check() or text in child.log.read_text(), f"the log to say {text!r}")


async def fetch(child, path):
    url = re.search(r"http://127\.0\.0\.1:\d+(?=/metrics)", child.log.read_text())[0]
    async with aiohttp.ClientSession() as session, session.get(url + path) as answer:
        assert answer.status == 200
        return await answer.text()


async def command(world, *words):
    line = [sys.executable, "-m", "tonnage", *words, f"--kubeconfig={world.plane.kubeconfig}"]
    return await asyncio.to_thread(subprocess.run, line, capture_output=True, text=True)


async def exit_status(child):
    await eventually(lambda: child.process.poll() is not None, "it to exit")
    return child.process.returncode


def binds(plane, since):
    """Pod -> the statuses of all the attempts to bind it."""
    tried = {}
    for line in plane.audit_log.read_text().splitlines():
        entry = json.loads(line)
        about, at = entry.get("objectRef", {}), datetime.fromisoformat(entry["requestReceivedTimestamp"])
        if about.get("subresource") == "binding" and "responseStatus" in entry and at.timestamp() >= since:
            tried.setdefault(about["name"], []).append(entry["responseStatus"]["code"])
    return tried


def test_a_killed_leader_is_replaced_in_30_s_and_nothing_is_bought_or_bound_twice(play):
    async def scenario(world):
        began, killed_at = time.time(), []
        await world.add_pool(SIZE)
        leader, standby = await pair(world)
        assert await fetch(standby, "/readyz") == "OK"
        assert re.search(r'standing="standby"\} 1', await fetch(standby, "/metrics"))
        small = [f"small-{number}" for number in range(40)]
        large = [f"large-{number}" for number in range(8)]
        await world.add_pod("first", {"cpu": "100m"})
        await world.runs_on("first")
        await world.add_pod(large[0], WHOLE_NODE)

        async def kill_amid_launches(method, path, phase):
            if (method, phase) == ("PUT", "after") and len(world.made) >= 4 and not killed_at:
                leader.kill()
                killed_at.append(time.monotonic())

        async def trickle():
            for name in small:
                await world.add_pod(name, {"cpu": "10m"})
                await asyncio.sleep(0.05)

        world.emulator.intercept.append(kill_amid_launches)
        await asyncio.gather(trickle(), *(world.add_pod(name, WHOLE_NODE) for name in large[1:]))
        await world.until(lambda: killed_at, "the kill")
        await world.add_pod("late", {"cpu": "10m"})
        claimed = set(await world.listed(CLAIMS))
        assert not set(large) <= await world.bound()

        await world.runs_on("late")
        assert 10 < time.monotonic() - killed_at[0] < 30
        nodes = await world.all_run(*large)
        await world.all_run(*small)
        assert len(set(nodes)) == len(world.made) == len(world.azure.vms) == len(large)
        assert claimed <= set(await world.listed(CLAIMS))
        tried = binds(world.plane, began)
        assert set(tried) == {"first", "late", *small, *large}
        for name, statuses in tried.items():
            cut_off_by_the_kill = statuses[0] >= 500  # It may have landed or not.
            assert statuses == [201] or (cut_off_by_the_kill and statuses[1:] in ([], [201])), name
        assert "/pods/late/binding?timeout=" in world.plane.audit_log.read_text()

        standby.process.terminate()
        assert await exit_status(standby) == 0
        assert not (await world.listed(LEASES))["tonnage"]["spec"].get("holderIdentity")

    play(scenario)


def test_a_leader_that_was_frozen_writes_nothing_when_it_thaws(play):
    async def scenario(world):
        writes, direct = [], world.tonnage_kubeconfig

        def freeze_on_first_claim(request, sent, status, answer):
            if request.path.endswith("tonnage-duties") and status == 409:
                return  # It was on its way when the process froze, and rests on an older version.
            writes.append(f"{request.method} {request.path}")
            if writes[-1] == f"POST {CLAIMS}" and Counter(writes)[writes[-1]] == 1:
                world.runs[0].process.send_signal(signal.SIGSTOP)

        async def note(method, path, phase):
            writes.extend([f"{method} {path}"] * (method != "GET"))

        await world.add_pool(SIZE)
        async with relayed(world, freeze_on_first_claim):
            leader = await replica(world, *SHORT, until="ready:")
            world.tonnage_kubeconfig = direct
            successor = await replica(world, *SHORT, until="is held by")
            await world.add_pod("web", WHOLE_NODE)
            await world.runs_on("web")
            assert "leading" in successor.log.read_text()

            # So that whatever is written from here on is the old leader's, which now has work waiting.
            successor.process.send_signal(signal.SIGSTOP)
            await world.add_pod("tempting", {"cpu": "10m"})
            world.emulator.intercept.append(note)
            writes.clear()
            leader.process.send_signal(signal.SIGCONT)
            assert await exit_status(leader) == 1
            assert (writes, len(world.made), await world.bound()) == ([], 1, {"web"})
            assert "lost Lease kube-system/tonnage" in leader.log.read_text()
        await world.delete(f"{LEASES}/tonnage")

    play(scenario)


@pytest.mark.slow
def test_a_pause_holds_through_a_handover_and_work_resumes(play):
    async def scenario(world):
        await world.add_pool(SIZE)
        await world.add_pod("old", WHOLE_NODE)
        leader, successor = await pair(world, "--log-format=json", "--leader-elect-retry-period=200ms")
        node = await world.runs_on("old")

        paused = await command(world, "pause", "--reason=bill too high", "--wait=2m")
        assert (paused.returncode, paused.stdout[:7]) == (0, "Paused:")
        assert f"context {world.admin.context}" in paused.stderr
        leader.process.terminate()
        assert await exit_status(leader) == 0
        await says(successor, "ready:")
        assert re.search(r'standing="paused"\} 1', await fetch(successor, "/metrics"))
        await world.add_pod("new", WHOLE_NODE)
        await world.add_pod("small", {"cpu": "10m"})
        assert await world.runs_on("small") == node
        await world.waits("new", f"a new {SIZE}, and Tonnage is paused (bill too high)")
        assert list(await world.listed(NODES)) == [node]

        assert (await command(world, "resume", "--wait=2m")).stdout == "Resumed.\n"
        assert await world.runs_on("new") != node
        entries = [json.loads(line) for line in successor.log.read_text().splitlines()]
        [bought] = [entry for entry in entries if entry.get("kind") == "bought"]
        assert (bought["pool"], bought["usd_per_hour"] > 0) == ("main", True)
        assert set(await world.listed(PODS)) == {"old", "new", "small"}

        successor.process.terminate()
        await exit_status(successor)
        unheard = await command(world, "pause", "--wait=200ms")
        assert (unheard.returncode, "none has confirmed it" in unheard.stderr) == (1, True)
        await world.delete("/api/v1/namespaces/kube-system/configmaps/tonnage-pause")

    play(scenario)
