"""Judges a cluster from the API server's JSON and the emulator's records, with nothing of Tonnage's view."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable

from benchmarks.rig import Json, Rig
from tonnage.kube.client.http import path_of
from tonnage.kube.informers.watch import Change, Pace, Watcher
from tonnage.model.quantity import parse_milli
from tonnage.sim.azure.resources import Instance

_EAGER = Pace(first_pause_s=0.1, longest_pause_s=0.3)  # It must be back before Tonnage is.


def is_leaving(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _takes_room(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName")) and pod["status"]["phase"] not in ("Succeeded", "Failed")


class Witness:
    def __init__(self, rig: Rig) -> None:
        self._azure = rig.azure
        self.pods: dict[str, Json] = {}
        self.nodes: dict[str, Json] = {}
        self.claims: dict[str, Json] = {}
        self.faults: dict[str, None] = {}
        self._watchers = [
            Watcher(rig.admin, path, self._mirror(known, judge), pace=_EAGER)
            for path, known, judge in (
                (path_of("v1", "pods"), self.pods, self.judge_pod),
                (path_of("v1", "nodes"), self.nodes, self.judge_node),
                (path_of("karpenter.sh/v1", "nodeclaims"), self.claims, lambda claim, gone: None),
            )
        ]
        rig.azure.on_stop.append(self.judge_end)

    @property
    def current(self) -> bool:
        return all(watcher.current for watcher in self._watchers)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as owner:
            for watcher in self._watchers:
                owner.create_task(watcher.run())

    def pods_of(self, app: str) -> list[Json]:
        return [pod for pod in self.pods.values() if pod["metadata"]["labels"]["app"] == app]

    def running(self, app: str) -> list[Json]:
        return [
            pod for pod in self.pods_of(app) if pod["status"]["phase"] == "Running" and not is_leaving(pod)
        ]

    def judge_pod(self, pod: Json, gone: bool) -> None:
        name, status = pod["metadata"]["name"], pod["status"]
        if status.get("message", "").startswith("Pod was rejected"):
            self.faults[f"the kubelet rejected {name}: {status['reason']}"] = None
        if any(each.get("reason") == "DeletionByPodGC" for each in status.get("conditions", ())):
            self.faults[f"{name} lost its node"] = None
        # Half-way through a new listing, pods that have gone are still here. The kubelet checks those binds.
        if not gone and self.current and (node := self.nodes.get(pod["spec"].get("nodeName", ""))):
            requests = (each["spec"]["containers"][0]["resources"]["requests"] for each in self._on(node))
            if sum(parse_milli(each["cpu"]) for each in requests) > parse_milli(
                node["status"]["allocatable"]["cpu"]
            ):
                self.faults[f"node {node['metadata']['name']} is overcommitted"] = None

    def judge_node(self, node: Json, gone: bool) -> None:
        if gone and self.current and not all(map(is_leaving, self._on(node))):
            self.faults[f"node {node['metadata']['name']} was deleted with work on it"] = None

    def judge_end(self, vm: Instance) -> None:
        if (node := self.nodes.get(vm.hostname)) and not all(map(is_leaving, self._on(node))):
            self.faults[f"VM {vm.name} was deleted with work on it"] = None

    def judge_purchases(self, since: float, needed: int) -> None:
        made = [each for each in self._azure.history if each.verb == "create" and each.at >= since]
        if len(made) > needed:
            self.faults[f"{len(made)} VMs were bought where {needed} were needed"] = None
        for name, times in Counter(each.machine or each.vm for each in made).items():
            if times > 1:
                self.faults[f"{name} was bought {times} times"] = None

    def surplus(self) -> list[str]:
        """Returns the VMs, network interfaces, machines, nodes and claims that serve no pod."""
        azure = self._azure
        used = {pod["spec"].get("nodeName") for pod in self.pods.values()}
        vms = [vm for vm in azure.vms.values() if vm.hostname in used]
        claims = (
            name
            for name, claim in self.claims.items()
            if claim.get("status", {}).get("nodeName") in used - {None}
        )
        return [
            *(azure.vms.keys() - {vm.name.lower() for vm in vms}),
            *(azure.nics.keys() - {vm.nic.lower() for vm in vms}),
            *(azure.machines.keys() - {vm.machine.lower() for vm in vms}),
            *(self.nodes.keys() - used),
            *(self.claims.keys() - claims),
        ]

    def _on(self, node: Json) -> list[Json]:
        name = node["metadata"]["name"]
        return [pod for pod in self.pods.values() if _takes_room(pod) and pod["spec"]["nodeName"] == name]

    @staticmethod
    def _mirror(known: dict[str, Json], judge: Callable[[Json, bool], None]) -> Callable[[Change], None]:
        def deliver(change: Change) -> None:
            if change.gone:
                judge(known.pop(change.key), True)
            else:
                known[change.key] = json.loads(change.raw)
                judge(known[change.key], False)

        return deliver
