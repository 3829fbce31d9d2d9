"""Disks in the in-memory cluster: on one node at a time, and ephemeral ones gone with their pod."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.build import node, pod
from tonnage.model.nodes import Node
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner, Phase, Pod
from tonnage.model.volumes import AZURE_DISK, READ_WRITE_ONCE, StorageClass, Volume, VolumeClaim
from tonnage.sim.clock import VirtualLoop
from tonnage.sim.cluster import MemoryCluster


def play(scene, claim, mode=READ_WRITE_ONCE):
    async def main():
        disk = VolumeClaim(namespace="default", name=claim, storage_class="disk", access_modes=(mode,))
        objects = [node("a"), node("b"), StorageClass(name="disk", provisioner=AZURE_DISK), disk]
        cluster = MemoryCluster(objects, asyncio.get_running_loop().time)
        cluster.graceful = True
        await cluster.bind_volumes([disk], Placement("", "a"))
        await scene(cluster)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


async def bound(cluster, model, to):
    stored = cluster.put(model)
    await cluster.bind(stored, Placement(stored.key, to))
    return cluster.all(Pod)[stored.key]


def test_a_pod_starts_only_once_its_disk_has_left_the_other_node():
    async def scene(cluster):
        first, second = [await bound(cluster, pod(name, volume_claims=("data",)), name) for name in "ab"]
        await cluster.evict(first)
        await asyncio.sleep(45)
        assert [each.phase for each in cluster.all(Pod).values()] == [Phase.PENDING]
        assert await cluster.attached_volumes(cluster.all(Node)["a"])
        await asyncio.sleep(10)
        assert cluster.all(Pod)[second.key].ready
        assert not await cluster.attached_volumes(cluster.all(Node)["a"])

    play(scene, "data")


def test_a_volume_for_many_nodes_holds_no_pod_up():
    async def scene(cluster):
        assert all([(await bound(cluster, pod(name, volume_claims=("data",)), name)).ready for name in "ab"])

    play(scene, "data", "ReadWriteMany")


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_a_successor_gets_an_ephemeral_volume_of_its_own(kind):
    async def scene(cluster):
        web = pod("web", volume_claims=("web-tmp",), owner=Owner(kind, "web"))
        web = replace(web, spec=replace(web.spec, ephemeral_volumes=("tmp",)))
        await cluster.evict(await bound(cluster, web, "a"))
        await asyncio.sleep(60)
        (successor,), (claim,) = cluster.all(Pod).values(), cluster.all(VolumeClaim).values()
        assert successor.volume_claims == successor.ephemeral_claims == (claim.name,)
        assert (claim.volume, cluster.all(Volume)) == ("", {})

    play(scene, "web-tmp")
