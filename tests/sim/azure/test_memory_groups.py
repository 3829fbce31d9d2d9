import asyncio

import pytest
from msgspec.structs import replace

from tests.azure.rig import D4, on_a_loop
from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.nodegroups import wire
from tonnage.azure.nodegroups.offline import groups_of
from tonnage.azure.nodegroups.specs import parse_specs
from tonnage.model.frozen import FrozenMap
from tonnage.model.groups import GroupInstance, InstanceState
from tonnage.model.labels import ZONE
from tonnage.model.market import Quota
from tonnage.model.nodes import Node
from tonnage.model.volumes import CsiNode
from tonnage.sim.cluster import MemoryCluster
from tonnage.sim.groups import MemoryGroups

_SET = wire.ScaleSet(name="work", sku=wire.Sku(D4, 0), zones=[2])
(WORK,) = groups_of([_SET], parse_specs(["0:9:work"]), builtin_catalog(), "eastus").groups


async def booted(cloud):
    while len(cloud.azure.timers):  # noqa: ASYNC110
        await asyncio.sleep(0)


@on_a_loop
async def test_an_inputs_instances_are_kept_billed_and_counted_once_against_quota():
    instances = (
        GroupInstance(provider_id="azure:///work/7"),
        GroupInstance(provider_id="azure:///work/8", state=InstanceState.FAILED, reason="AllocationFailed"),
    )
    cluster = MemoryCluster([Node(name="old", provider_id="azure:///WORK/7")], lambda: 0)
    quotas = FrozenMap({"cores": Quota("cores", 20, 100)})
    cloud = MemoryGroups(
        [replace(WORK, target=3, instances=instances)], cluster, boot_seconds=0, now=lambda: 0, quotas=quotas
    )
    await booted(cloud)
    group = await cloud.group("work")
    assert [each.state for each in group.instances] == ["Running", "Failed", "Running"]
    assert (list(cluster.all(Node)), (await cloud.market()).quotas) == (["old", "work00000b"], quotas)
    assert cloud.usd(3600) == pytest.approx(2 * 0.192)
    await cloud.remove(group, ["azure:///work/7"], floor=0)
    assert list(cluster.all(Node)) == ["work00000b"]


@on_a_loop
async def test_a_node_follows_its_instance():
    cluster = MemoryCluster((), lambda: 0)
    cloud = MemoryGroups([WORK], cluster, boot_seconds=0, now=lambda: 0)
    await cloud.grow(WORK, 1)
    cloud.azure.group("work").joins = False
    cloud.azure.resize("work", 2)
    await booted(cloud)
    (node,) = cluster.all(Node).values()
    assert (node.labels[ZONE], node.allocatable, node.taints) == ("eastus-2", WORK.template.allocatable, ())
    cloud.azure.deallocate("work_0")
    assert not cluster.all(Node)[node.name].ready
    cloud.azure.delete_group("work")
    assert (cluster.all(Node), cluster.all(CsiNode), cloud.vms) == ({}, {}, [])
