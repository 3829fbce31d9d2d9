"""Other people's manifests, unchanged, from the first purchase to the last removal."""

import pytest
import yaml

from tests.e2e.world import CLASSES, DEPLOYMENTS, POOLS, World, shared_plane

PATHS = {
    "NodePool": POOLS,
    "AKSNodeClass": CLASSES,
    "Deployment": DEPLOYMENTS,
    "ServiceAccount": "/api/v1/namespaces/default/serviceaccounts",
    "Service": "/api/v1/namespaces/default/services",
}


@pytest.mark.slow
def test_online_boutique_gets_nodes_from_upstreams_example_pool_runs_and_shrinks(binaries, shared, tmp_path):
    files = "karpenter-examples/general-purpose.yaml", "manifests/online-boutique.yaml"
    objects = [
        obj for name in files for obj in yaml.safe_load_all((shared / "data" / name).read_text()) if obj
    ]

    async def scenario(world):
        def cores():
            return sum(vm.size.vcpus for vm in world.azure.vms.values())

        async def scale(replicas):
            deployments = await world.listed(DEPLOYMENTS)
            for name in deployments:
                await world.patch(f"{DEPLOYMENTS}/{name}", {"spec": {"replicas": replicas}})

            async def all_run():
                return len(await world.running()) == replicas * len(deployments)

            await world.until(all_run, f"{replicas} replicas of each to run")

        for obj in objects:
            await world.create(PATHS[obj["kind"]], obj)
        world.start("--min-node-age=0s", timings=["consolidate-every=1s"])
        await scale(6)
        at_the_peak = cores()
        await scale(1)
        await world.until(lambda: cores() <= at_the_peak / 2, "half of the cores to go")
        await scale(0)
        await world.until(world.is_empty, "every node to go")

    with shared_plane(binaries, tmp_path / "plane") as plane:
        World(plane, tmp_path).play(scenario)
