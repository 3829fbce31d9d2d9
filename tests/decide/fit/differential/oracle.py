"""Asks the real kube-scheduler which nodes each pod may go to.

An extender hears of the nodes that passed every filter, and refuses them all. So nothing is ever bound, and
many pods can be judged against one cluster.
"""

import asyncio
import contextlib
import json
import socket

from aiohttp import web

from tests.live import eventually
from tonnage.kube.client.http import MERGE_PATCH, connect, path_of
from tonnage.kube.informers.watch import list_all
from tonnage.kube.wire.kinds import KINDS
from tonnage.sandbox.control_plane import ControlPlane

_LASTING = ("Namespace", "StorageClass")
_PASSING = ("Pod", "PersistentVolumeClaim", "PersistentVolume", "CSINode", "Node")


@contextlib.asynccontextmanager
async def running(folder, foundation):
    passed = {}

    async def refuse_all(request):
        asked = await request.json()
        passed[key_of(asked["Pod"])] = frozenset(asked["NodeNames"])
        refused = dict.fromkeys(asked["NodeNames"], "only asking")
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refused})

    app = web.Application()
    app.router.add_post("/filter", refuse_all)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = {"extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}]}
        plane = ControlPlane(folder, controller_manager=False, scheduler=False, scheduler_config=config)
        stack.enter_context(plane)
        oracle = Oracle(plane, await stack.enter_async_context(connect(str(plane.kubeconfig))), passed)
        await oracle.create(foundation)
        yield oracle


def key_of(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _path(kind, name="", **where):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return path_of(KINDS[kind].api_version, plural, name, **where)


class Oracle:
    def __init__(self, plane, client, passed):
        self._plane, self._client, self._passed = plane, client, passed

    async def judge(self, cluster, pending):
        """The nodes for each pending pod, and every object as the API server stored it."""
        self._passed.clear()
        await self.create(cluster + pending)
        self._plane.start_scheduler()
        await eventually(self._all_judged, "kube-scheduler's verdicts")
        self._plane.stop_scheduler()
        stored = [obj for kind in _LASTING + _PASSING for obj in await self._list(kind)]
        await self._clear(stored)
        return {key_of(pod): self._passed.get(key_of(pod), frozenset()) for pod in pending}, stored

    async def create(self, manifests):
        async def work(queue):
            for manifest in queue:
                await self._create(manifest)

        queue = iter(manifests)
        async with asyncio.TaskGroup() as workers:
            for _ in range(8):
                workers.create_task(work(queue))

    async def _create(self, manifest):
        kind, metadata, request = manifest["kind"], manifest["metadata"], self._client.request
        name, namespace = metadata["name"], metadata.get("namespace", "")
        strict = {"fieldValidation": "Strict"}
        await request("POST", _path(kind, namespace=namespace), manifest, params=strict)
        if "status" in manifest and kind != "Node":  # Only a node may be born with one.
            path = _path(kind, name, namespace=namespace, sub="status")
            await request("PATCH", path, {"status": manifest["status"]}, content_type=MERGE_PATCH)
        if "deletionTimestamp" in metadata:  # With no kubelet, it stays Terminating.
            await request("DELETE", _path(kind, name, namespace=namespace))

    async def _list(self, kind, params=None):
        return [json.loads(raw) | {"kind": kind} for raw in await list_all(self._client, _path(kind), params)]

    async def _all_judged(self):
        self._plane.check()
        pending = await self._list("Pod", {"fieldSelector": "spec.nodeName="})
        verdicts = [next(iter(pod["status"].get("conditions", ())), {}) for pod in pending]
        assert not [verdict for verdict in verdicts if verdict.get("reason") == "SchedulerError"]
        return all(verdicts)

    async def _clear(self, stored):
        homes = {(obj["kind"], obj["metadata"].get("namespace", "")) for obj in stored}
        await asyncio.gather(
            *(
                self._client.request("DELETE", _path(kind, namespace=namespace), {"gracePeriodSeconds": 0})
                for kind, namespace in homes
                if kind in _PASSING
            )
        )
