"""A watched cluster to try the port on, in memory or real, and the hand that sets things up in it."""

import asyncio
import contextlib
import itertools
import json
import time
from dataclasses import dataclass

from tests.build import amounts, frozen, need
from tests.kube.foreign_crds import FOREIGN_CRDS
from tests.kube.wire import NODE_CLASS_REF, decode, kind_of, manifest
from tonnage.kube import install
from tonnage.kube.autoscaler import AutoscalerObjects
from tonnage.kube.client.http import MERGE_PATCH, connect, path_of
from tonnage.kube.cluster import KubeCluster
from tonnage.kube.decode import gangs as decode_gangs
from tonnage.kube.wire import gangs as wire
from tonnage.kube.wire.gangs import PodTemplate
from tonnage.kube.wire.kinds import KINDS, VOLCANO_GROUP
from tonnage.kube.wire.schema import parse
from tonnage.model.gangs import ProvisioningRequest
from tonnage.model.nodes import NodeClaim
from tonnage.sandbox.control_plane import ControlPlane
from tonnage.sim.cluster import MemoryCluster

_serial = itertools.count(1)


def unique(stem):
    """Tests share a server."""
    return f"{stem}-{next(_serial)}"


def pod(metadata=None, status=None, **spec):
    spec = {"schedulerName": "tonnage", "containers": [{"name": "app", "image": "app"}], **spec}
    fields = {"metadata": {"namespace": "default", **(metadata or {})}, "spec": spec}
    return manifest("Pod", fields | ({"status": status} if status else {}), unique("pod"))


def node(metadata=None, **spec):
    return manifest("Node", {"metadata": metadata or {}, "spec": spec}, unique("node"))


def pool(template=None, **spec):
    inner = {"nodeClassRef": NODE_CLASS_REF, "requirements": []}
    template = {"metadata": template or {}, "spec": inner}
    return manifest("NodePool", {"spec": {"template": template, **spec}}, unique("pool"))


def node_class(metadata=None, **spec):
    return manifest("AKSNodeClass", {"metadata": metadata or {}, "spec": spec}, unique("class"))


def volume(storage_class, **spec):
    disk = {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disk.example.com", "volumeHandle": unique("disk")},
    }
    spec = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], **disk, **spec}
    return manifest("PersistentVolume", {"spec": spec}, unique("volume"))


def volume_claim(storage_class):
    spec = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": "1Gi"}}
    return manifest(
        "PersistentVolumeClaim", {"metadata": {"namespace": "default"}, "spec": spec}, unique("data")
    )


def storage_class():
    fields = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("StorageClass", fields, unique("disks"))


def budget(labels, least):
    spec = {"minAvailable": least, "selector": {"matchLabels": labels}}
    return manifest(
        "PodDisruptionBudget", {"metadata": {"namespace": "default"}, "spec": spec}, unique("budget")
    )


def pod_group(*, volcano=False, **spec):
    fields = {"metadata": {"namespace": "default"}, "spec": spec}
    return manifest(VOLCANO_GROUP if volcano else "PodGroup", fields, unique("group"))


def pod_template(**spec):
    fields = {"metadata": {"namespace": "default"}, "template": {"spec": pod(**spec)["spec"]}}
    return manifest("PodTemplate", fields, unique("template"))


def provisioning_request(template, count=2, provisioning_class="best-effort-atomic-scale-up", **parameters):
    spec = {
        "provisioningClassName": f"{provisioning_class}.autoscaling.x-k8s.io",
        "podSets": [{"podTemplateRef": {"name": template["metadata"]["name"]}, "count": count}],
        "parameters": parameters,
    }
    return manifest(
        "ProvisioningRequest", {"metadata": {"namespace": "default"}, "spec": spec}, unique("request")
    )


def claim(**fields):
    usual = {
        "name": unique("claim"),
        "node_class": "default",
        "requirements": [
            need("node.kubernetes.io/instance-type", "In", "Standard_D2s_v5", "Standard_D4s_v5")
        ],
        "capacity": amounts(2, 8),
        "allocatable": amounts(1.9, 5.123),
        "finalized": True,
    }
    return NodeClaim(**frozen(usual | fields))


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):  # noqa: ASYNC110 (anything may make it true)
            await asyncio.sleep(0.005)
    return value


@contextlib.asynccontextmanager
async def running(coroutine):
    """Its failure interrupts the block, and neither's is wrapped in a group."""
    try:
        async with asyncio.TaskGroup() as owner:
            task = owner.create_task(coroutine)
            yield
            task.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


@dataclass
class Server:
    plane: ControlPlane
    kubeconfig: str  # Tonnage's ServiceAccount.


@contextlib.contextmanager
def api_server(request, whose):
    """With our CRDs or upstream's, and no controllers."""
    crds = install.crds()
    if whose == "upstream":
        files = sorted((request.getfixturevalue("shared") / "data/karpenter-crds").glob("*.yaml"))
        crds = "\n---\n".join(file.read_text() for file in files)
    with ControlPlane(
        request.getfixturevalue("tmp_path_factory").mktemp(whose),
        controller_manager=False,
        scheduler=False,
        manifests=f"{crds}\n---\n{FOREIGN_CRDS}\n---\n{install.rbac()}",
        binaries=request.getfixturevalue("binaries"),
    ) as plane:
        yield Server(plane, str(plane.kubeconfig_for("kube-system", "tonnage")))


class Stage:
    def __init__(self, cluster):
        self.cluster, self.events, self._present = cluster, [], {}

    @contextlib.asynccontextmanager
    async def watched(self):
        synced = asyncio.Event()
        async with running(self.cluster.watch(self._take, synced.set)):
            await synced.wait()
            yield self

    def now(self, obj):
        return self._present.get((type(obj), obj.key))

    async def sees(self, obj, condition=lambda obj: True):
        return await until(lambda: (latest := self.now(obj)) and condition(latest) and latest)

    async def sees_gone(self, obj):
        await until(lambda: any(event.gone and event.obj.key == obj.key for event in self.events))

    async def settle(self, make=pod):
        """Returns once every earlier change to that kind has been delivered."""
        await self.add(make())

    async def add(self, obj):
        await self.put(obj)
        return await self.sees(decode(obj), lambda seen: "status" not in obj or seen.phase != "Pending")

    def _take(self, event):
        self.events.append(event)
        self._present[type(event.obj), event.obj.key] = None if event.gone else event.obj


class MemoryStage(Stage):
    async def put(self, obj):
        self.cluster.put(decode(obj))

    async def book(self, request, template):
        found = decode_gangs.provisioning_request(
            parse(wire.ProvisioningRequest, request), lambda _: parse(PodTemplate, template)
        )
        return await self.sees(self.cluster.put(found))

    async def guard(self, labels, allowed):
        """A budget over the one healthy pod with these labels."""
        await self.put(budget(labels, 1 - allowed))

    async def remove(self, obj):
        self.cluster.remove(type(decode(obj)), decode(obj).key)
        await self.sees_gone(decode(obj))


class RealStage(Stage):
    def __init__(self, cluster, admin):
        super().__init__(cluster)
        self.admin = admin

    async def put(self, obj):
        await self.admin.request("POST", where(obj).rpartition("/")[0], obj)
        if "status" in obj:
            await self.patch(obj, {"status": obj["status"]}, "status")

    async def book(self, request, template):
        await self.put(template)
        await self.put(request)
        named = ProvisioningRequest(namespace="default", name=request["metadata"]["name"], buys=True)
        return await self.sees(named, lambda seen: not seen.fault)

    async def guard(self, labels, allowed):
        """No controller runs, so the status is written here."""
        status = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1 - allowed}
        await self.put(budget(labels, 1 - allowed) | {"status": status | {"disruptionsAllowed": allowed}})

    async def remove(self, obj):
        await self.admin.request("DELETE", where(obj), {"gracePeriodSeconds": 0})
        await self.sees_gone(decode(obj))

    async def get(self, obj):
        return json.loads(await self.admin.request("GET", where(obj)))

    async def patch(self, obj, patch, sub=""):
        await self.admin.request("PATCH", where(obj, sub), patch, content_type=MERGE_PATCH)


def where(obj, sub=""):
    """Of a manifest, or of an object of the model."""
    if isinstance(obj, dict):
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace", "")
        return path_of(obj["apiVersion"], kind_of(obj).plural, name, namespace=namespace, sub=sub)
    kind = KINDS[{"NodeClass": "AKSNodeClass"}.get(type(obj).__name__, type(obj).__name__)]
    return path_of(kind.api_version, kind.plural, obj.name, namespace=getattr(obj, "namespace", ""), sub=sub)


@contextlib.asynccontextmanager
async def staged(server, **options):
    """In memory if there is no server."""
    if server is None:
        async with MemoryStage(MemoryCluster([], time.time)).watched() as stage:
            yield stage
        return
    async with (
        connect(server.kubeconfig) as client,
        connect(str(server.plane.kubeconfig)) as admin,
        RealStage(KubeCluster(client, **options), admin).watched() as stage,
    ):
        yield stage


def on_stage(test):
    """Runs `async def test(stage)` against the module's `server`."""

    def run(server):
        async def main():
            async with staged(server, autoscaler=AutoscalerObjects(provisioning_requests=True)) as stage:
                await test(stage)

        asyncio.run(main())

    run.__name__ = test.__name__
    return run
