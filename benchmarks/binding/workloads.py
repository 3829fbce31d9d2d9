"""The nodes, pods and queues of the benchmark, and the check of where the pods went."""

import json
import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct, structs

from tonnage.model.labels import HOSTNAME, ZONE
from tonnage.model.nodes import Node
from tonnage.model.pods import Pod
from tonnage.sim.checkers.rules import breaches
from tonnage.sim.checkers.world import World

Json = dict[str, Any]

OWNER = "benchmark.tonnage.dev/owner"  # As a label and a taint, it keeps our pods and nodes to each other.
MOST_PODS_PER_NODE = 20
_ZONES, _MOST_REPLICAS = 3, 300
_DEPARTMENTS, _TEAMS = 10, 100
QUEUES = _DEPARTMENTS * _TEAMS
_SIZES = [(100, 128), (250, 512), (500, 1024), (250, 2048), (1000, 2048)]  # Millicores and MiB.


class Workload(StrEnum):
    PLAIN = "plain"
    SPREAD = "zone-spread"
    APART = "anti-affinity"


def node_name(owner: str, number: int) -> str:
    return f"{owner}-{number:05}"


def node(owner: str, number: int) -> Json:
    name, room = node_name(owner, number), {"cpu": "32", "memory": "128Gi", "pods": "110"}
    labels = {OWNER: owner, HOSTNAME: name, ZONE: f"{owner}-{number % _ZONES}", "kubernetes.io/os": "linux"}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": OWNER, "value": owner, "effect": "NoSchedule"}]},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def queue_config() -> Json:
    """Returns queues that each have a guarantee and a maximum that is never reached."""

    def queue(name: str, cores: int, children: Sequence[Json] = ()) -> Json:
        bounds = {"guaranteed": {"vcore": cores}, "max": {"vcore": cores * 2, "memory": f"{cores * 8}Gi"}}
        return {"name": name, "resources": bounds} | ({"queues": children} if children else {})

    teams = [queue(f"team-{number}", 200) for number in range(_TEAMS)]
    departments = [queue(f"dept-{number}", 200 * _TEAMS, teams) for number in range(_DEPARTMENTS)]
    root = {"name": "root", "submitacl": "*", "queues": departments}
    text = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
    return {"metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": text}}


class Burst(Struct, frozen=True):
    """Several Deployments that scale up together."""

    workload: Workload
    pods: int
    nodes: int
    owner: str
    namespace: str
    scheduler: str
    queued: bool = False

    @property
    def deployments(self) -> int:
        return math.ceil(self.pods / min(_MOST_REPLICAS, math.ceil(self.nodes * 0.6)))

    def name(self, number: int) -> str:
        return f"app-{number % self.deployments}-7c9f8d6b54-{number:05}"

    def ready_made(self) -> dict[str, str]:
        """Maps pods to nodes. Replicas go to consecutive nodes, which keeps them apart and spread."""
        replicas, placed = math.ceil(self.pods / self.deployments), {}
        for number in range(self.pods):
            replica, app = divmod(number, self.deployments)
            first = app * replicas % (self.nodes - replicas + 1)
            placed[self.name(number)] = node_name(self.owner, first + replica)
        return placed

    def pod(self, number: int) -> Json:
        index = number % self.deployments
        app, (millicores, mebibytes) = f"app-{index}", _SIZES[index % len(_SIZES)]
        labels = {"app": app, "pod-template-hash": "7c9f8d6b54"}
        if self.queued:
            department, team = divmod(number * QUEUES // self.pods, _TEAMS)
            queue = f"root.dept-{department}.team-{team}"
            labels |= {"queue": queue, "applicationId": f"job-{department}-{team}"}
        container = {
            "name": "main",
            "image": f"example.test/{app}:1.0",
            "ports": [{"name": "http", "containerPort": 8080}],
            "env": [{"name": "LOG_LEVEL", "value": "info"}],
            "resources": {"requests": {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}},
        }
        spec: Json = {
            "schedulerName": self.scheduler,
            "containers": [container],
            "nodeSelector": {OWNER: self.owner},
            "tolerations": [
                {"key": OWNER, "value": self.owner},
                {"key": "node.kubernetes.io/not-ready", "operator": "Exists"},
            ],
        }
        own = {"labelSelector": {"matchLabels": {"app": app}}}
        if self.workload is Workload.SPREAD:
            rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [own | rule]
        if self.workload is Workload.APART:
            apart = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": HOSTNAME}]}
            spec["affinity"] = {"podAntiAffinity": apart}
        return {"metadata": {"name": self.name(number), "labels": labels}, "spec": spec}


def misplaced(nodes: Sequence[Node], pods: Sequence[Pod]) -> Iterator[str]:
    """Judges each pod as if it had been bound last: binds that are sent together land in any order."""
    world = World([*nodes, *pods])
    for pod in pods:
        if (host := world.nodes.get(pod.node_name)) is None:
            yield f"{pod.key} is on none of the benchmark's nodes"
            continue
        world.put(pending := structs.replace(pod, node_name=""))
        yield from (f"{pod.key} on {host.name}: {breach}" for breach in breaches(world, pending, host))
        world.put(pod)
