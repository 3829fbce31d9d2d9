"""`run --shadow` as the chart's ServiceAccount, beside kube-scheduler and a controller that buys."""

import asyncio
import json
import re

import aiohttp
import pytest

from tests.cli.running import run
from tests.e2e.world import PODS, QUICK, World, shared_plane
from tests.helm import EVERY_DUTY, access
from tests.live import eventually
from tonnage.sandbox.processes import Child
from tonnage.sim.azure.emulator import Emulator

SHADOW, ACTIVE = "tonnage-shadow", "tonnage"
SIZE, PRICE = "Standard_D4s_v5", 0.192
READS = {"get", "list", "watch"}


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane"), audit=True) as running:
        running.apply(access(SHADOW, mode="shadow", **EVERY_DUTY))
        yield running


def audited(plane, account):
    """Verb and resource of each request, the refused ones too."""
    entries = map(json.loads, plane.audit_log.read_text().split("\n")[:-1])
    user = f"system:serviceaccount:kube-system:{account}"
    own = (each for each in entries if each["user"]["username"] == user)
    return {(each["verb"], each.get("objectRef", {}).get("resource", "")) for each in own}


def writes(requests):
    return {(verb, what) for verb, what in requests if verb not in READS}


def recorded(emulator):
    requests = set()

    async def record(method, path, phase):
        requests.add((method.lower(), path))

    emulator.intercept.append(record)
    return requests


class Shadow:
    def __init__(self, world, name, environment, *flags):
        kubeconfig = world.plane.kubeconfig_for("kube-system", SHADOW)
        timings = (f"--timing={each}" for each in (*QUICK, "consolidate-every=500ms", "rounds-every=1s"))
        command = world.tonnage_command("--shadow", "--address=127.0.0.1:0", *timings, *flags)
        command[command.index("--kubeconfig") + 1] = str(kubeconfig)
        self.child = Child(name, command, world.folder / f"{name}.log", environment)
        world.runs.append(self.child)

    @property
    def log(self):
        self.child.check()
        return self.child.log.read_text()

    async def page(self, path):
        await eventually(lambda: "ready: in shadow" in self.log, "the shadow to start")
        url = re.search(r"http://127\.0\.0\.1:\d+", self.log.partition("serving")[2])[0]
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.get(url + path) as answer:
            return await answer.text()

    async def until(self, condition, what):
        """Returns the first summary that meets the condition."""

        async def met():
            summary = json.loads(await self.page("/api/shadow"))
            return condition(summary) and summary

        return await eventually(met, what)

    async def report(self):
        self.child.process.terminate()
        await eventually(lambda: self.child.process.poll() is not None, "the shadow to stop")
        assert self.child.process.returncode == 0
        lines = self.child.log.read_text().splitlines()
        return "\n".join(line for line in lines if not re.match(r"\d{4}-\d\d-\d\dT", line))


def test_it_compares_a_purchase_and_a_removal_and_writes_nothing(plane, tmp_path):
    async def scenario(world):
        await world.add_pool(SIZE)
        world.azure.create_group("idle", "Standard_D2s_v5")
        async with Emulator(world.azure) as own_emulator:
            ours, theirs = recorded(own_emulator), recorded(world.emulator)
            with_azure = world.without_azure | own_emulator.environment()
            groups = "--nodes=0:4:idle", "--enable-provisioning-requests", "--expander=priority"
            full = Shadow(world, "full", with_azure, *groups, "-o", "json")
            listed = Shadow(world, "listed", world.without_azure)
            binder = Shadow(world, "binder", world.without_azure, "--scheduler-only", "-o", "json")
            shadows = full, listed, binder
            world.start("--autoscaler-only", "--address=127.0.0.1:0")
            for shadow in shadows:
                await shadow.until(lambda summary: not summary["doubt"], "a current view")

            await world.add_pod("large", {"cpu": "3"}, schedulerName="default-scheduler")
            await world.runs_on("large")
            for shadow in shadows:
                await shadow.until(lambda summary: not summary["openPods"], "the first pod to be compared")
            for number in range(100):  # A pod that comes while the node is still starting is no bind.
                await world.add_pod(f"small-{number}", {"cpu": "1m"}, schedulerName="default-scheduler")
                await world.runs_on(f"small-{number}")
                so_far = [await shadow.until(bool, "a summary") for shadow in shadows]
                if all(summary["binds"]["sameNode"] for summary in so_far):
                    break
                await asyncio.sleep(0.5)
            for shadow in (full, listed):
                await shadow.until(lambda summary: summary["spend"]["realUsd"], "the fleet to be priced")
            await world.delete(PODS)
            await world.until(world.is_empty, "the active one to remove its node")
            await full.until(lambda summary: summary["removals"]["real"]["nodes"], "the removal to be seen")
            await eventually(lambda: "so far: would have bound" in listed.log, "a line in the log")
            assert "tonnage_shadow_" in await full.page("/metrics")
            assert "would have bought" in await full.page("/api/decisions")
            assert "the built-in ones" in listed.log
            found, table, binds = await asyncio.gather(*(shadow.report() for shadow in shadows))

        purchases, one_node = json.loads(found)["purchases"], {"nodes": 1, "usdPerHour": PRICE, "unpriced": 0}
        assert purchases["ours"] == purchases["real"] == json.loads(found)["removals"]["real"] == one_node
        assert re.search(r"Really bought for the same pods +1 +\$0\.192/h", table)
        assert "Prices: approximate" in table
        assert not json.loads(binds)["buys"]
        assert all(json.loads(report)["binds"]["sameNode"] for report in (found, binds))

        requests = audited(plane, SHADOW)
        assert {("list", "pods"), ("watch", "nodeclaims")} <= requests
        assert not {what for _, what in requests} & {"secrets", "leases"}
        assert (writes(requests), writes(ours), bool(ours)) == (set(), set(), True)
        # The same checks do see the active one's writes.
        assert {("create", "nodeclaims"), ("create", "selfsubjectaccessreviews")} <= writes(
            audited(plane, ACTIVE)
        )
        assert "put" in {verb for verb, _ in writes(theirs)}

    World(plane, tmp_path).play(scenario)


def test_it_names_the_rights_that_it_lacks_without_asking_by_a_write(plane, tmp_path):
    plane.kubectl("create", "serviceaccount", "lister", "-n", "kube-system")
    plane.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=pods")
    plane.kubectl(
        "create",
        "clusterrolebinding",
        "lister",
        "--clusterrole=lister",
        "--serviceaccount=kube-system:lister",
    )

    async def scenario(world):
        world.tonnage_kubeconfig = plane.kubeconfig_for("kube-system", "lister")
        process = world.start("--shadow", "--scheduler-only", "--address=127.0.0.1:0")
        await eventually(lambda: process.poll() is not None, "it to give up")
        assert process.returncode == 2
        assert "not allowed to watch pods; list, watch nodes" in world.log
        assert not writes(audited(plane, "lister"))

    World(plane, tmp_path).play(scenario)


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--shadow", "--leader-elect"], "a Lease is a write"), (["-o", "json"], "Add --shadow")],
)
def test_flags_that_make_no_sense_with_it_or_without_it_are_refused(capsys, flags, words):
    result = run(capsys, "run", "--kubeconfig=/dev/null", *flags)
    assert (result.status, words in result.err) == (2, True)
