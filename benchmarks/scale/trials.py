"""The trials that the scale benchmark runs on a cluster, one after another."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable

import msgspec

from benchmarks.scale import service
from benchmarks.scale.cluster import POOL, App, Json
from tonnage.kube.client.http import MERGE_PATCH, STRATEGIC_PATCH, ApiClient, path_of
from tonnage.kube.informers.watch import Change, Watcher
from tonnage.sandbox.hosts import timestamp
from tonnage.sim.azure.model import Azure

_HEARTBEAT_SECONDS = 5 * 60  # A kubelet reports its status this often, though nothing has changed.
_BURST_A_NODE, _BURST_APP, _WRITERS = 2, 100, 16
_PATIENCE_SECONDS = 600
_QUOTA = {"yunikorn.apache.org/namespace.quota": '{"cpu": "50m"}'}


class Trials:
    def __init__(self, admin: ApiClient, azure: Azure) -> None:
        self._admin, self._azure = admin, azure
        self._hosts = [vm.hostname for vm in azure.vms.values()]

    async def prepare(self) -> None:
        for name in (service.NAMESPACE, "fitting", "over-quota", "oversized", "buying"):
            metadata = {"name": name, "annotations": _QUOTA if name == "over-quota" else {}}
            await self._admin.request("POST", path_of("v1", "namespaces"), {"metadata": metadata})

    async def heartbeats(self) -> None:
        """Reports the nodes' status as kubelets would, until cancelled."""
        due = time.monotonic()
        for host in itertools.cycle(self._hosts):
            due += _HEARTBEAT_SECONDS / len(self._hosts)
            await asyncio.sleep(due - time.monotonic())
            patch = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": timestamp()}]}}
            where = path_of("v1", "nodes", host, sub="status")
            await self._admin.request("PATCH", where, patch, content_type=STRATEGIC_PATCH)

    async def consolidation(self) -> None:
        """Allows spot, so every node could be cheaper. Replacements never join, so no command ends."""
        where, machines = path_of("karpenter.sh/v1", "nodepools", POOL), len(self._azure.machines)
        spec = msgspec.json.decode(await self._admin.request("GET", where))["spec"]
        spec["template"]["spec"]["requirements"][-1]["values"].append("spot")
        await self._admin.request("PATCH", where, {"spec": spec}, content_type=MERGE_PATCH)
        await _until(lambda: len(self._azure.machines) > machines)
        await asyncio.sleep(10)

    async def fitting_burst(self) -> None:
        await self._burst("fitting", 100, lambda pod: bool(pod["spec"].get("nodeName")))

    async def backlog_over_quota(self) -> None:
        await self._burst("over-quota", 100, _is_explained)

    async def backlog_of_oversized(self) -> None:
        await self._burst("oversized", 1_000_000, _is_explained)

    async def buying_burst(self) -> None:
        await self._burst("buying", 1000, _is_explained)

    async def _burst(self, namespace: str, millicores: int, is_served: Callable[[Json], bool]) -> None:
        """Creates pods as fast as the API server takes them, and waits until all are served."""
        where, count, served = (
            path_of("v1", "pods", namespace=namespace),
            _BURST_A_NODE * len(self._hosts),
            set(),
        )

        def changed(change: Change) -> None:
            if is_served(msgspec.json.decode(change.raw)):
                served.add(change.key)

        apps = (App(namespace, f"job-{n // _BURST_APP}", millicores).pending(n) for n in range(count))
        async with asyncio.TaskGroup() as owner:
            watching = owner.create_task(Watcher(self._admin, where, changed).run())
            await _side_by_side(self._admin.request("POST", where, pod) for pod in apps)
            await _until(lambda: len(served) == count)
            watching.cancel()


def _is_explained(pod: Json) -> bool:
    return any(each["type"] == "PodScheduled" for each in pod["status"].get("conditions", ()))


async def _side_by_side(calls: Iterable[Awaitable[object]]) -> None:
    async def work() -> None:
        for call in calls:
            await call

    await asyncio.gather(*(work() for _ in range(_WRITERS)))


async def _until(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while True:
            if condition():
                return
            await asyncio.sleep(0.2)
