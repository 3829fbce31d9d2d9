"""Helm on a real API server, and the pod's command as a process."""

import asyncio
import base64
import contextlib
import json
import re
import shlex
import socket
import sys
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.e2e.world import MODES, NODES, PODS, World, shared_plane
from tests.helm import CHART, EVERY_DUTY, container, helm, only, render
from tests.live import eventually, wait_until
from tonnage.model.taints import DISRUPTED, STEERING
from tonnage.sandbox.processes import Child

HOME = "ops"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
CRD_VERSIONS = "get", "crd", "-o", "jsonpath={.items[*].metadata.resourceVersion}"
AZURE_VALUES = {
    "subscriptionId": "AZURE_SUBSCRIPTION_ID",
    "location": "LOCATION",
    "clusterName": "CLUSTER_NAME",
    "resourceGroup": "ARM_RESOURCE_GROUP",
    "nodeResourceGroup": "AZURE_NODE_RESOURCE_GROUP",
    "machinesPool": "AKS_MACHINES_POOL_NAME",
    "provisionMode": "PROVISION_MODE",
}


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane")) as running:
        running.apply(yaml.dump(core("Namespace", HOME, RESTRICTED)))
        yield running


def core(kind, name, labels, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}


def ready_node(name, cpu, labels):
    room = {"cpu": cpu, "memory": f"{cpu * 4}Gi", "pods": 30}
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name, **labels}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return core("Node", name, labels, status=status)


def test_a_release_goes_from_shadow_to_active_and_away_and_leaves_the_crds_alone(plane):
    def released(*args, **values):
        return helm(*args, f"--namespace={HOME}", values=values or None, kubeconfig=plane.kubeconfig)

    def listed(kinds):
        ours = "--selector=app.kubernetes.io/instance=trial"
        return json.loads(plane.kubectl("get", kinds, "-A", ours, "-o", "json"))["items"]

    def placed():
        nodes = sorted(each["spec"].get("nodeName", "") for each in listed("pods"))
        return len(nodes) == 2 and all(nodes) and nodes

    def critical():
        return {
            each["metadata"]["labels"]["app.kubernetes.io/name"]
            for each in listed("pods")
            if each["spec"]["priority"]
        }

    def writes():
        rules = (rule for role in listed("clusterroles,roles") for rule in role["rules"])
        return {verb for rule in rules for verb in rule["verbs"]} - {"get", "list", "watch"}

    crds = plane.kubectl(*CRD_VERSIONS)
    nodes = [
        ready_node("bought", 64, {"karpenter.sh/nodepool": "main", "kubernetes.azure.com/mode": "system"}),
        ready_node("large", 32, {"kubernetes.azure.com/mode": "system"}),
        ready_node("small", 2, {}),
    ]
    plane.kubectl("create", "-f", "-", stdin=yaml.dump_all(nodes))
    wait_until(lambda: not plane.kubectl("get", "nodes", "-o", "jsonpath={..taints}"), "open nodes")

    notes = released("install", "trial", CHART)
    assert "shadow mode" in notes
    assert "no CRD" not in notes
    assert wait_until(placed, "two replicas") == ["large", "small"]
    assert not writes()
    token = listed("secrets")[0]["data"]

    active = {"mode": "active", "webhook": {"enabled": True, "guardOtherNamespaces": True}, **EVERY_DUTY}
    notes = released("upgrade", "trial", CHART, **active)
    assert "cannot start until you set azure.subscriptionId" in notes
    assert 'port-forward "pod/${leader%_*}" 8085' in notes
    wait_until(lambda: critical() == {"tonnage", "tonnage-webhook"}, "the pods of both Deployments")
    assert writes()
    secrets = [secret["data"] for secret in listed("secrets")]
    assert token in secrets
    released("upgrade", "trial", CHART, **active)
    assert [secret["data"] for secret in listed("secrets")] == secrets

    released("uninstall", "trial")
    assert not listed("deployments,services,secrets,serviceaccounts,pdb,clusterroles,roles,rolebindings")
    assert not listed("mutatingwebhookconfigurations,validatingadmissionpolicybindings")
    assert plane.kubectl(*CRD_VERSIONS) == crds


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def azure_values(world):
    """The emulator's settings as a user would give them."""
    variables = {
        name: value for name, value in world.tonnage_environment.items() if name not in world.without_azure
    }
    azure = {key: variables.pop(name) for key, name in AZURE_VALUES.items()}
    if template := variables.pop("TONNAGE_CLOUD_INIT", None):
        azure["cloudInit"] = Path(template).read_text()
    return {"azure": azure, "env": variables}


def mount(objects, root):
    """Lays the pod's Secrets and ConfigMaps out under `root`."""
    named = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    paths = {each["name"]: each["mountPath"] for each in container(objects)["volumeMounts"]}
    for volume in only(objects, "Deployment")["spec"]["template"]["spec"]["volumes"]:
        if "secret" in volume:
            data = named["Secret", volume["secret"]["secretName"]]["data"]
            files = {name: base64.b64decode(text).decode() for name, text in data.items()}
        elif "configMap" in volume:
            files = named["ConfigMap", volume["configMap"]["name"]]["data"]
        else:
            continue
        (folder := Path(f"{root}{paths[volume['name']]}")).mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)


@contextlib.asynccontextmanager
async def pod(world, release, **values):
    """Started as a kubelet would, but on loopback. Its probes must pass, and it must not complain."""
    port = free_port()
    objects = render(release, HOME, replicas=0, web={"port": port}, **values)
    world.plane.apply(yaml.safe_dump_all(objects))
    mount(objects, world.folder)

    def local(text):
        return text.replace("/etc/tonnage", f"{world.folder}/etc/tonnage").replace(
            f"=:{port}", f"=127.0.0.1:{port}"
        )

    spec = container(objects)
    kubeconfig = f"--kubeconfig={world.plane.kubeconfig_for(HOME, release)}"
    command = [sys.executable, "-m", *spec["command"], *map(local, spec["args"]), kubeconfig]
    environment = world.without_azure | {each["name"]: local(each["value"]) for each in spec.get("env", ())}
    world.runs.append(Child("tonnage", command, world.folder / "pod.log", environment))

    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", headers={"Host": f"10.244.0.7:{port}"}
    ) as web:

        async def status(path, **headers):
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with web.get(path, headers=headers) as response:
                    return response.status

        async def passes():
            probes = spec["startupProbe"], spec["livenessProbe"], spec["readinessProbe"]
            return {await status(probe["httpGet"]["path"]) for probe in probes} == {200}

        await world.until(passes, "the probes")
        token = base64.b64decode(only(objects, "Secret")["data"]["token"]).decode()
        assert await status("/metrics") == 401
        assert await status("/metrics", Authorization=f"Bearer {token}") == 200
    await world.until(lambda: "ready" in world.log, "the start")
    yield
    said = [json.loads(line)["message"] for line in world.log.splitlines()]
    world.runs[-1].process.terminate()  # So that the next pod need not wait for the Lease.
    await eventually(lambda: world.runs[-1].process.poll() is not None, "the end")
    assert not [
        message for message in said if re.search("not allowed|[Ff]orbidden|no effect|no meaning", message)
    ]


@pytest.mark.parametrize("mode", MODES)
def test_an_active_pod_buys_from_its_pool_and_binds(plane, tmp_path, mode):
    async def scenario(world):
        await world.add_pool("Standard_D4s_v5")
        values = {
            "nodePools": {"names": ["main"]},
            "scheduler": {"takeOver": ["yunikorn"]},
            "scaleDown": False,
        }
        async with pod(world, f"tonnage-{mode}", mode="active", **values, **azure_values(world)):
            await world.add_pod("web", schedulerName="yunikorn")
            await world.runs_on("web")

    World(plane, tmp_path, mode=mode).play(scenario)


@pytest.mark.slow
def test_an_active_pod_grows_its_group_and_writes_the_status(plane, tmp_path):
    async def scenario(world):
        world.azure.create_group("work", "Standard_D4s_v5")
        groups = {"nodes": ["0:2:work"], "provisioningRequests": True}
        values = {"nodePools": {"enabled": False}, "nodeGroups": groups, **azure_values(world)}
        async with pod(world, "tonnage-groups", mode="active", **values):
            await world.add_pod("web")
            await world.runs_on("web")

            async def written():
                return "cluster-autoscaler-status" in await world.listed(
                    f"/api/v1/namespaces/{HOME}/configmaps"
                )

            await world.until(written, "the status")

    World(plane, tmp_path).play(scenario)


def test_a_pod_with_the_default_values_gets_ready(plane, tmp_path):
    async def scenario(world):
        async with pod(world, "tonnage-defaults"):
            assert "shadow" in world.log

    World(plane, tmp_path).play(scenario)


def test_the_manuals_commands_for_leaving_open_nodes_and_delete_only_our_waiting_pods(plane, tmp_path):
    manual = (CHART.parents[1] / "docs" / "migrating.md").read_text().partition("## Leaving")[2]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL))
    command = [str(plane.binaries["kubectl"]), f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={tmp_path}"]
    kubectl = f'kubectl() {{ command {shlex.join(command)} "$@"; }}'

    async def scenario(world):
        for name, keys in {"a": [], "b": [STEERING.key, "theirs"], "c": [DISRUPTED.key]}.items():
            taints = [{"key": key, "value": name, "effect": "NoSchedule"} for key in keys]
            await world.create(NODES, core("Node", name, {}, spec={"taints": taints}))
        await world.add_pod("waiting")
        await world.add_pod("running", nodeName="a")
        await world.add_pod("theirs", schedulerName="yunikorn")
        shell = await asyncio.create_subprocess_exec("bash", "-c", f"{kubectl}\n{script}")
        assert await shell.wait() == 0
        left = {
            taint["key"]
            for node in (await world.listed(NODES)).values()
            for taint in node["spec"].get("taints", ())
        }
        assert {key for key in left if not key.startswith("node.kubernetes.io/")} == {"theirs"}
        assert set(await world.listed(PODS)) == {"running", "theirs"}

    World(plane, tmp_path).play(scenario)
