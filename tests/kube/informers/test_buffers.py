"""CapacityBuffers on a real API server, with Tonnage's own rights and a CRD that comes late."""

import asyncio
import json

from tests.kube.stage import Server, pod, pod_template, staged, where
from tests.kube.wire import manifest
from tonnage.kube import install
from tonnage.kube.autoscaler import AutoscalerObjects
from tonnage.kube.informers.watch import Pace
from tonnage.model.buffers import Buffer
from tonnage.model.nodes import Condition
from tonnage.sandbox.control_plane import ControlPlane

SPARE = Buffer(namespace="default", name="spare")


def namespaced(kind, name, spec):
    return manifest(kind, {"metadata": {"namespace": "default"}, "spec": spec}, name)


def test_a_buffer_follows_what_it_names_and_gets_its_status(binaries, tmp_path):
    labels, template = {"app": "web"}, pod_template()
    pods = {"metadata": {"labels": labels}, "spec": pod()["spec"]}
    web = namespaced(
        "Deployment", "web", {"replicas": 10, "selector": {"matchLabels": labels}, "template": pods}
    )
    scalable = {"apiGroup": "apps", "kind": "Deployment", "name": "web"}
    spare = namespaced("CapacityBuffer", "spare", {"scalableRef": scalable, "percentage": 20})

    async def status(stage):
        return json.loads(await stage.admin.request("GET", where(spare)))["status"]

    async def scene(server):
        options = {"karpenter": False, "autoscaler": AutoscalerObjects(), "pace": Pace(longest_pause_s=0.1)}
        async with staged(server, **options) as stage:
            await asyncio.to_thread(server.plane.apply, install.crds())
            await stage.put(spare)
            lost = await stage.sees(SPARE)
            await stage.cluster.report_buffer(
                lost, Condition("Provisioning", False, "NotReadyForProvisioning")
            )
            assert (await status(stage))["conditions"][0]["reason"] == "ScalableRefNotFound"

            await stage.put(web)
            await stage.sees(SPARE, lambda seen: seen.replicas == 2)
            await stage.patch(web, {"spec": {"replicas": 21}})
            await stage.sees(SPARE, lambda seen: seen.replicas == 5)

            await stage.put(template)
            reference = {"name": template["metadata"]["name"]}
            await stage.patch(
                spare, {"spec": {"scalableRef": None, "podTemplateRef": reference, "replicas": 3}}
            )
            seen = await stage.sees(SPARE, lambda seen: seen.template)
            await stage.cluster.report_buffer(seen, Condition("Provisioning", True, "FitsExistingCapacity"))
            written = await status(stage)
            assert (written["replicas"], written["podTemplateRef"]) == (3, reference)
            assert [(each["status"], each["observedGeneration"]) for each in written["conditions"]] == [
                ("True", 2)
            ] * 2

        async with staged(server, **options) as stage:
            assert stage.now(SPARE) == seen  # By the time of the sync.
            await stage.admin.request("DELETE", where(spare))
            await stage.sees_gone(SPARE)

    parts = {"controller_manager": False, "scheduler": False}
    with ControlPlane(tmp_path, **parts, manifests=install.rbac(), binaries=binaries) as plane:
        asyncio.run(scene(Server(plane, str(plane.kubeconfig_for("kube-system", "tonnage")))))
