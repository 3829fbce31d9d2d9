"""Whatever the real API server lets in, Tonnage goes on scheduling."""

import contextlib
import json
import os
import random

import pytest

from tests.e2e.world import PODS, World, shared_plane
from tests.fuzz import damage
from tests.fuzz.targets import CLUSTER, sample
from tests.kube.foreign_crds import FOREIGN_CRDS
from tests.kube.wire import kind_of
from tonnage.kube import install
from tonnage.kube.client.errors import ApiError
from tonnage.kube.client.http import APPLY_PATCH, path_of

ROUNDS = 8 * int(os.environ.get("TONNAGE_FUZZ", "1"))
# The kubelets would count a node of no VM against the test, and the rest make pods or are never watched.
LEFT_OUT = ("Node", "CSINode", "Job", "Deployment", "LimitRange", "RuntimeClass")


def path(obj):
    kind, metadata = kind_of(obj), obj["metadata"]
    home = metadata.get("namespace", "default") if kind.namespaced else ""
    return path_of(obj["apiVersion"], kind.plural, metadata["name"], namespace=home)


def storable(obj):
    metadata = {
        key: value
        for key, value in obj["metadata"].items()
        if key not in ("uid", "finalizers", "ownerReferences")
    }
    spec = {
        key: value
        for key, value in obj.get("spec", {}).items()
        if key not in ("nodeName", "runtimeClassName")
    }
    return obj | {"metadata": metadata} | ({"spec": spec} if spec else {})


async def store(world, sound, spoilt):
    """Whether the server took it."""
    if sound["kind"] == "Pod":  # Most of a pod cannot be changed.
        with contextlib.suppress(ApiError):
            await world.admin.request("DELETE", path(sound), {"gracePeriodSeconds": 0})
    params = {"fieldManager": "test", "force": "true"}
    try:
        body = json.dumps(spoilt).encode()
        await world.admin.request("PATCH", path(sound), body, params=params, content_type=APPLY_PATCH)
    except ApiError:
        return False
    return True


@pytest.mark.slow
def test_no_object_stops_the_controller(binaries, tmp_path):
    objects = [storable(obj) for obj in CLUSTER if obj["kind"] not in LEFT_OUT]

    async def scenario(world):
        await world.create("/api/v1/namespaces", {"metadata": {"name": "yunikorn"}})
        world.azure.create_group("work", "Standard_D4s_v5")
        world.azure.plant_vm("roomy", "Standard_D64s_v5", labels={"roomy": "yes"})
        world.start(
            "--address=0", "--nodes=0:3:work", "--expander=priority", "--enable-provisioning-requests"
        )
        stored = 0
        for number in range(ROUNDS):
            rng = random.Random(number)
            for obj in objects:
                stored += await store(world, obj, damage.in_object(rng, obj) if number else obj)
            assert number or stored >= len(objects) - 1  # A new namespace takes no pod at first.
            # Queues that are valid may admit nobody.
            assert await store(world, sample("ConfigMap"), sample("ConfigMap"))
            await world.add_pod(name := f"sound-{number}", {"cpu": "0"}, nodeSelector={"roomy": "yes"})
            assert await world.runs_on(name) == "roomy"
            await world.delete(f"{PODS}/{name}")
        assert stored > len(objects) + 3 * ROUNDS
        print(f"\nThe API server took {stored:,} of {ROUNDS * len(objects):,} objects.")

    crds = "\n---\n".join([install.crds(), FOREIGN_CRDS])
    with shared_plane(binaries, tmp_path / "plane", crds=crds) as plane:
        World(plane, tmp_path).play(scenario)
