"""A static pool through a spot notice and a drift, on a real API server and through the real SDKs."""

import time

import pytest

from tests.e2e.world import (
    BUDGETS,
    CLAIMS,
    CLASSES,
    MODES,
    NODES,
    PODS,
    POOLS,
    World,
    conditions,
    shared_plane,
)
from tests.kube.wire import NODE_CLASS_REF, manifest
from tonnage.kube.writes.fields import timestamp
from tonnage.model import labels


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.mark.parametrize("mode", MODES)
def test_a_static_node_is_replaced_after_a_notice_and_after_a_drift(plane, tmp_path, mode):
    async def scenario(world):
        async def only_node(*earlier):
            async def settled():
                nodes, claims = await world.listed(NODES), list((await world.listed(CLAIMS)).values())
                if len(nodes) == len(claims) == 1 and nodes.keys().isdisjoint(earlier):
                    found = conditions(claims[0])
                    is_up = found.get("Initialized", {}).get("status") == "True"
                    return is_up and "Drifted" not in found and next(iter(nodes))
                return None

            return await world.until(settled, "one node that is up")

        needs = [{"key": labels.INSTANCE_TYPE, "operator": "In", "values": ["Standard_D2s_v5"]}]
        spec = {"replicas": 1, "template": {"spec": {"nodeClassRef": NODE_CLASS_REF, "requirements": needs}}}
        await world.create(CLASSES, manifest("AKSNodeClass", {"spec": {}}, "default"))
        await world.create(POOLS, manifest("NodePool", {"spec": spec}, "main"))
        guard = {"minAvailable": 1, "selector": {"matchLabels": {"app": "job"}}}
        await world.create(BUDGETS, {"metadata": {"name": "job"}, "spec": guard})
        world.start()
        first = await only_node()
        await world.add_pod("job", labels={"app": "job"}, annotations={labels.DO_NOT_DISRUPT: "true"})
        await world.runs_on("job")

        notice = {
            "type": "PreemptionScheduled",
            "status": "True",
            "lastTransitionTime": timestamp(time.time() - 27),
        }
        await world.admin.request(
            "PATCH",
            f"{NODES}/{first}/status",
            {"status": {"conditions": [notice]}},
            content_type="application/strategic-merge-patch+json",
        )
        second = await only_node(first)
        assert "job" not in await world.listed(PODS)

        await world.patch(f"{CLASSES}/default", {"spec": {"osDiskSizeGB": 200}})
        await only_node(first, second)
        assert (len(world.made), len(world.azure.vms)) == (3, 1)

    World(plane, tmp_path, mode=mode).play(scenario)
