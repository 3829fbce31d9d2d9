"""One pool handed over from Karpenter, on a real API server and with the chart's roles."""

import asyncio
import json
import time

import pytest

from tests.e2e.world import CLAIMS, POOLS, World, shared_plane
from tests.kube.wire import manifest
from tonnage.kube.writes.fields import timestamp
from tonnage.model.labels import NODE_POOL

LEASE = "karpenter-leader-election"


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane")) as running:
        yield running


def test_a_named_pool_is_taken_over_once_karpenter_has_stopped(plane, tmp_path):
    def renew(ago):
        at = timestamp(time.time() - ago).replace("Z", ".000000Z")
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        lease |= {"metadata": {"name": LEASE, "namespace": "kube-system"}}
        lease |= {"spec": {"renewTime": at, "leaseDurationSeconds": 600}}
        plane.kubectl(
            "apply", "--server-side", "--field-manager=karpenter", "-f", "-", stdin=json.dumps(lease)
        )

    async def scenario(world):
        spec = (await world.add_pool("Standard_D2s_v5"))["spec"]
        await world.create(POOLS, manifest("NodePool", {"spec": spec | {"weight": 100}}, "other"))
        await world.add_pod("web")
        await asyncio.to_thread(renew, 0)
        world.start("--node-pool=main", "--node-pool=mian")

        await world.hears_of("RivalRunning", f"Lease kube-system/{LEASE}", "NodePool main alone")
        await world.waits("web", "Karpenter is running")
        assert 'there is no NodePool "mian". The nearest is main.' in world.log
        assert (world.made, await world.listed(CLAIMS)) == ([], {})

        await asyncio.to_thread(renew, 3600)
        await world.runs_on("web")
        [claim] = (await world.listed(CLAIMS)).values()
        assert claim["metadata"]["labels"][NODE_POOL] == "main"
        assert "conditions" not in (await world.listed(POOLS))["other"].get("status", {})

    World(plane, tmp_path).play(scenario)
