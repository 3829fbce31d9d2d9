"""A service that gains one pod at a time, and how long each waits for a node."""

import asyncio
import itertools
import time
from collections.abc import Callable

import msgspec

from benchmarks.scale.cluster import App
from tonnage.kube.client.http import connect, path_of
from tonnage.kube.informers.watch import Change, Watcher

NAMESPACE = "service"
_PODS = path_of("v1", "pods", namespace=NAMESPACE)
_PATIENCE_SECONDS = 120
_serials = itertools.count()


async def delays(
    kubeconfig: str, pause_s: float, enough: Callable[[int], bool], *, own_binds: bool = False
) -> list[float]:
    """Times each pod from creation to bind. Each is a new app with zone spread, so nothing is cached.

    `enough` is told how many there have been. They are timed in a thread, as the caller's loop is busy.
    With `own_binds` it binds each pod itself as soon as it sees it, which times the API server alone.
    """
    return await asyncio.to_thread(asyncio.run, _delays(kubeconfig, pause_s, enough, own_binds))


async def _delays(
    kubeconfig: str, pause_s: float, enough: Callable[[int], bool], own_binds: bool
) -> list[float]:
    seen, bound, seconds, awaited = asyncio.Event(), asyncio.Event(), list[float](), ""

    def changed(change: Change) -> None:
        if change.key == awaited:
            (bound if msgspec.json.decode(change.raw)["spec"].get("nodeName") else seen).set()

    async with connect(kubeconfig) as client, asyncio.TaskGroup() as owner:
        watcher = Watcher(client, _PODS, changed)
        watching = owner.create_task(watcher.run())
        await watcher.synced.wait()
        while not enough(len(seconds)):
            pod = App(NAMESPACE, f"web-{next(_serials)}", millicores=10, spread=True).pending(0)
            name = pod["metadata"]["name"]
            if own_binds:
                pod["spec"]["schedulerName"] = "the-benchmark"
            awaited, began = f"{NAMESPACE}/{name}", time.monotonic()
            seen.clear()
            bound.clear()
            await client.request("POST", _PODS, pod)
            if own_binds:
                await asyncio.wait_for(seen.wait(), _PATIENCE_SECONDS)
                binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "nowhere"}}
                await client.request("POST", f"{_PODS}/{name}/binding", binding)
            await asyncio.wait_for(bound.wait(), _PATIENCE_SECONDS)
            seconds.append(time.monotonic() - began)
            await asyncio.sleep(pause_s)
        watching.cancel()
    return seconds
