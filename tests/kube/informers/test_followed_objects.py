"""Queues, Cluster Autoscaler's objects and late CRDs, on a real API server that has none of Karpenter's."""

import asyncio
import json
import re

import pytest
from msgspec.structs import replace

from tests.kube import foreign_crds
from tests.kube.stage import (
    Server,
    Stage,
    node,
    pod,
    pod_group,
    pod_template,
    provisioning_request,
    staged,
    unique,
    until,
    where,
)
from tests.kube.wire import manifest
from tests.live import eventually
from tonnage.kube import install
from tonnage.kube.autoscaler import AutoscalerObjects
from tonnage.kube.client import preflight
from tonnage.kube.client.errors import ForbiddenError
from tonnage.kube.client.http import connect
from tonnage.kube.cluster import KubeCluster
from tonnage.kube.informers.watch import Pace
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import GroupPhase, ProvisioningRequest, RequestState
from tonnage.model.groups import GroupPriorities, StatusMap
from tonnage.model.queues import DEFAULT_QUEUES, QueueConfig
from tonnage.model.taints import Effect, Taint
from tonnage.sandbox.control_plane import ControlPlane

GROUPS = AutoscalerObjects(priorities=True, provisioning_requests=True)
BAD = "partitions: [{name: default, queues: [{name: root, queues: [{name: 'no good'}]}]}]"


@pytest.fixture(scope="module")
def server(binaries, tmp_path_factory):
    folder, rbac = tmp_path_factory.mktemp("followed"), install.rbac()
    with ControlPlane(
        folder, controller_manager=False, scheduler=False, manifests=rbac, binaries=binaries
    ) as plane:
        yield Server(plane, str(plane.kubeconfig_for("kube-system", "tonnage")))


def play(server, scene, **options):
    async def main():
        async with staged(server, karpenter=False, pace=Pace(longest_pause_s=0.1), **options) as stage:
            await scene(stage)

    asyncio.run(main())


def queues(name):
    return f"partitions: [{{name: default, queues: [{{name: root, queues: [{{name: {name}}}]}}]}}]"


def config_map(namespace, name, data):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name},
        "data": data,
    }


def namespace_with(server, **maps):
    name = unique("yunikorn")
    objects = [config_map(name, f"yunikorn-{which}", {"queues.yaml": text}) for which, text in maps.items()]
    server.plane.apply("\n---\n".join(map(json.dumps, [manifest("Namespace", name=name), *objects])))
    return name, objects


async def event(stage, namespace, reason):
    async def find():
        listed = json.loads(await stage.admin.request("GET", f"/api/v1/namespaces/{namespace}/events"))
        return next((found for found in listed["items"] if found["reason"] == reason), None)

    return await eventually(find, f"the event {reason}")


def test_queues_come_first_and_once_then_reload_and_outlast_a_bad_edit(server):
    namespace, (defaults, configs) = namespace_with(
        server, defaults=queues("fallback"), configs=queues("etl")
    )

    async def scene(stage):
        first = stage.events[0].obj
        assert [seen.obj for seen in stage.events if isinstance(seen.obj, QueueConfig)] == [first]
        assert set(first.queues) == {"root", "root.etl"}

        await stage.patch(configs, {"data": {"queues.yaml": BAD}})
        kept = await stage.sees(first, lambda seen: seen.fault)
        assert replace(kept, fault="") == first
        told = await event(stage, namespace, "QueueConfigRefused")
        assert (told["type"], told["involvedObject"]["uid"]) == (
            "Warning",
            (await stage.get(configs))["metadata"]["uid"],
        )
        assert "no good" in told["message"]

        await stage.patch(configs, {"data": {"queues.yaml": queues("ml")}})
        await stage.sees(first, lambda seen: "root.ml" in seen.queues and not seen.fault)
        await stage.admin.request("DELETE", where(configs))
        await stage.sees(first, lambda seen: "root.fallback" in seen.queues)
        await stage.patch(defaults, {"data": {"queues.yaml": None}})
        await stage.sees_gone(first)

        await stage.patch(defaults, {"data": {"queues.yaml": BAD}})
        assert replace(await stage.sees(first), fault="") == DEFAULT_QUEUES

    play(server, scene, queue_namespace=namespace)


def test_a_start_on_bad_queues_has_none(server):
    async def scene(stage):
        assert not stage.events[0].obj.queues
        assert "no good" in stage.events[0].obj.fault

    play(server, scene, queue_namespace=namespace_with(server, configs=BAD)[0])


def test_other_config_maps_are_out_of_reach_and_a_missing_role_is_named(server):
    async def main():
        async with connect(server.kubeconfig) as client:
            assert not await preflight.serves_karpenter(client)
            with pytest.raises(ForbiddenError):
                await client.request("GET", "/api/v1/namespaces/kube-system/configmaps")
            elsewhere = KubeCluster(client, karpenter=False, autoscaler=AutoscalerObjects(namespace="ops"))
            with pytest.raises(InputError, match="create, patch configmaps/cluster-autoscaler-status in ops"):
                await elsewhere.check()

    asyncio.run(main())


def test_a_node_of_a_group_is_tainted_drained_and_deleted_without_karpenter(server):
    async def scene(stage):
        old = await stage.add(node())
        running = await stage.add(pod(nodeName=old.name))
        taint = Taint("ToBeDeletedByClusterAutoscaler", Effect.NO_SCHEDULE, "1800000000")
        new = replace(old, taints=(*old.taints, taint), cordoned=True, annotations=FrozenMap(note="x"))
        assert replace(await stage.cluster.update(old, new), version=old.version) == new
        await stage.cluster.evict(running, grace_seconds=0)
        await stage.sees_gone(running)
        assert not await stage.cluster.attached_volumes(old)
        await stage.cluster.delete(old)
        await stage.sees_gone(old)

    play(server, scene, autoscaler=GROUPS)


def test_the_status_map_is_made_taken_over_and_given_events(server):
    status = config_map("kube-system", "cluster-autoscaler-status", {"status": "left by the old autoscaler"})

    async def scene(stage):
        await stage.cluster.publish_status("first")
        await stage.patch(status, {"data": status["data"]})
        await stage.cluster.publish_status("second")
        stored = await stage.get(status)
        assert stored["data"] == {"status": "second"}
        updated = stored["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/last-updated"]
        assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)? \+0000 UTC", updated)
        stage.cluster.announce(StatusMap(), "ScaledUpGroup", "web grows to 3")
        assert (await event(stage, "kube-system", "ScaledUpGroup"))["involvedObject"]["uid"] == stored[
            "metadata"
        ]["uid"]

    play(server, scene, autoscaler=GROUPS)


def test_priorities_are_followed_and_invalid_ones_announced(server):
    priorities = config_map(
        "kube-system", "cluster-autoscaler-priority-expander", {"priorities": "10: [spot]"}
    )

    async def scene(stage):
        await stage.put(priorities)
        assert await stage.sees(GroupPriorities()) == GroupPriorities(((10, ("spot",)),))
        await stage.patch(priorities, {"data": {"priorities": "10: ['*spot']"}})
        assert not (await stage.sees(GroupPriorities(), lambda seen: seen.fault)).levels
        assert "*spot" in (await event(stage, "kube-system", "PriorityConfigMapInvalid"))["message"]
        stage.cluster.announce(StatusMap(priorities=True), "PriorityConfigMapNoGroupMatched", "none")
        told = await event(stage, "kube-system", "PriorityConfigMapNoGroupMatched")
        assert told["involvedObject"]["name"] == priorities["metadata"]["name"]
        await stage.admin.request("DELETE", where(priorities))
        await stage.sees_gone(GroupPriorities())

    play(server, scene, autoscaler=GROUPS)


def test_a_malformed_annotation_is_announced_on_its_pod(server):
    async def scene(stage):
        await stage.add(pod({"annotations": {"yunikorn.apache.org/task-groups": "[{"}}))
        assert "the pods are no gang" in (await event(stage, "default", "AnnotationIgnored"))["message"]

    play(server, scene)


def test_a_pod_group_crd_may_come_later_and_lack_a_status_subresource(server):
    async def scene(stage):
        server.plane.apply(foreign_crds.crd("PodGroup", "scheduling.volcano.sh", "v1beta1", status=False))
        group = await stage.add(pod_group(volcano=True, minMember=2))
        await stage.cluster.report_pod_group(group, GroupPhase.INQUEUE)
        await stage.sees(group, lambda seen: seen.phase is GroupPhase.INQUEUE)
        await until(lambda: stage.cluster.current)

    play(server, scene)


def test_a_request_of_the_older_version_waits_for_its_template(server):
    template = pod_template()
    ours, theirs = (
        provisioning_request(template, 3, name) | {"apiVersion": "autoscaling.x-k8s.io/v1beta1"}
        for name in ("check-capacity", "queued-provisioning")
    )
    named = ProvisioningRequest(namespace="default", name=ours["metadata"]["name"], buys=False)

    async def scene(stage):
        server.plane.apply(foreign_crds.crd("ProvisioningRequest", "autoscaling.x-k8s.io", "v1beta1"))
        for request in (theirs, ours):
            await stage.put(request)
        assert "does not exist" in (await stage.sees(named)).fault
        await stage.put(template)
        provisioning_request = await stage.sees(named, lambda seen: not seen.fault)
        assert (provisioning_request.buys, provisioning_request.pod_sets[0].min_member) == (False, 3)

        await stage.cluster.report_request(
            provisioning_request, RequestState.ACCEPTED, "CapacityIsNotFound", "3 pods wait"
        )
        conditions = (await stage.get(ours))["status"]["conditions"]
        assert [(each["type"], each["status"], each["reason"]) for each in conditions] == [
            ("Accepted", "True", "Accepted"),
            ("Provisioned", "False", "CapacityIsNotFound"),
        ]
        async with Stage(stage.cluster).watched() as second:
            assert [seen.obj.key for seen in second.events if isinstance(seen.obj, ProvisioningRequest)] == [
                named.key
            ]
        await stage.admin.request("DELETE", where(ours))
        await stage.sees_gone(named)

    play(server, scene, autoscaler=GROUPS)
