"""`tonnage run` as a process, on a module's control plane and a test's own Azure."""

import asyncio
import contextlib
import json

from tests.kube.wire import NODE_CLASS_REF, manifest
from tests.live import eventually
from tonnage.kube.client import MERGE_PATCH
from tonnage.kube.errors import NotFoundError
from tonnage.kube.watch import list_all
from tonnage.model import labels
from tonnage.sim.sandbox.environment import Environment
from tonnage.sim.sandbox.processes import Child

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
VOLUME_CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
CLAIMS, POOLS = "/apis/karpenter.sh/v1/nodeclaims", "/apis/karpenter.sh/v1/nodepools"
CLASSES = "/apis/karpenter.azure.com/v1beta1/aksnodeclasses"
MODES = "aksmachineapi", "selfmanaged"
QUICK = "batch-idle=100ms", "vm-poll=200ms", "empty-for=300ms", "closed-for=200ms"


def shared_plane(binaries, folder, **options):
    return Environment(folder, binaries=binaries, **options).control_plane


def pod_spec(requests=None, **spec):
    requests = requests or {"cpu": "1"}
    limits = {name: amount for name, amount in requests.items() if "/" in name}
    container = {"name": "app", "image": "app", "resources": {"requests": requests, "limits": limits}}
    return {"containers": [container], "schedulerName": "tonnage", **spec}


def conditions(obj):
    return {each["type"]: each for each in obj.get("status", {}).get("conditions", ())}


class World(Environment):
    def __init__(self, plane, folder, **options):
        super().__init__(folder, binaries=plane.binaries, boot_seconds=0, **options)
        self.plane, self.folder, self.runs = plane, folder, []
        self.control_plane = contextlib.nullcontext(plane)
        self.booted = []
        self.azure.on_boot.append(self.booted.append)

    def play(self, scenario):
        async def run():
            async with self:
                await self._clear()
                try:
                    await scenario(self)
                finally:
                    for child in self.runs:
                        child.kill()
                    print(self.log)
                assert "Traceback" not in self.log

        asyncio.run(run())

    def start(self, *flags, timings=(), environment=None):
        flags += tuple(f"--timing={each}" for each in (*QUICK, *timings))
        log = self.folder / f"tonnage-{len(self.runs)}.log"
        environment = self.tonnage_environment if environment is None else environment
        self.runs.append(Child("tonnage", self.tonnage_command(*flags), log, environment))
        return self.runs[-1].process

    @property
    def log(self):
        return "".join(child.log.read_text() for child in self.runs)

    @property
    def made(self):
        """The names of all the VMs that were ever ordered."""
        return [record.vm for record in self.azure.history if record.verb == "create"]

    async def until(self, condition, what):
        """Gives up at once if Tonnage has died."""

        def checked():
            self.runs[-1].check()
            return condition()

        return await eventually(checked, what)

    async def listed(self, path):
        return {obj["metadata"]["name"]: obj for obj in map(json.loads, await list_all(self.admin, path))}

    async def create(self, path, obj):
        return json.loads(await self.admin.request("POST", path, obj))

    async def patch(self, path, change):
        await self.admin.request("PATCH", path, change, content_type=MERGE_PATCH)

    async def delete(self, path):
        await self.admin.request("DELETE", path)

    async def add_pool(self, *sizes, capacity_type="on-demand", **metadata):
        wanted = {
            labels.INSTANCE_TYPE: sizes,
            labels.CAPACITY_TYPE: [capacity_type],
            labels.ZONE: ["eastus-1"],
        }
        needs = [{"key": key, "operator": "In", "values": values} for key, values in wanted.items()]
        spec = {
            "template": {"spec": {"nodeClassRef": NODE_CLASS_REF, "requirements": needs}},
            "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
        }
        await self.create(CLASSES, manifest("AKSNodeClass", {"spec": {}}, "default"))
        return await self.create(POOLS, manifest("NodePool", {"metadata": metadata, "spec": spec}, "main"))

    async def add_pod(self, name, requests=None, **spec):
        return await self.create(PODS, manifest("Pod", {"spec": pod_spec(requests, **spec)}, name))

    async def add_volume_claim(self, name):
        """Returns the volumes of a pod that uses it."""
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        await self.create(VOLUME_CLAIMS, manifest("PersistentVolumeClaim", {"spec": spec}, name))
        return [{"name": name, "persistentVolumeClaim": {"claimName": name}}]

    async def running(self):
        """Pod -> node."""
        pods = (await self.listed(PODS)).items()
        return {name: pod["spec"]["nodeName"] for name, pod in pods if pod["status"]["phase"] == "Running"}

    async def runs_on(self, pod):
        async def node():
            return (await self.running()).get(pod)

        return await (self.until if self.runs else eventually)(node, f"pod {pod} to run")

    async def is_empty(self):
        in_azure = self.azure.vms or self.azure.nics or self.azure.machines
        return not (in_azure or await self.listed(CLAIMS) or await self.listed(NODES))

    async def _clear(self):
        """What the test before has left."""

        async def cleared(path):
            with contextlib.suppress(NotFoundError):
                await self.admin.request("DELETE", path, {"gracePeriodSeconds": 0})
            try:
                left = json.loads(await self.admin.request("GET", path))["items"]
            except NotFoundError:  # The cluster has no such CRD.
                return True
            for obj in left:
                with contextlib.suppress(NotFoundError):
                    await self.patch(f"{path}/{obj['metadata']['name']}", {"metadata": {"finalizers": None}})
            return not left

        for path in (DEPLOYMENTS, PODS, VOLUME_CLAIMS, NODES, CLAIMS, POOLS, CLASSES, EVENTS):
            await eventually(lambda path=path: cleared(path), f"{path} to be cleared")
