"""A service that gains one pod at a time, and how long each waits for a node."""

import asyncio
import itertools
import time
from collections.abc import Callable

import msgspec

from benchmarks.scale.cluster import App
from tonnage.kube.client import connect, path_of
from tonnage.kube.watch import Change, Watcher

NAMESPACE = "service"
_PODS = path_of("v1", "pods", namespace=NAMESPACE)
_PATIENCE_SECONDS = 120
_serials = itertools.count()


async def delays(kubeconfig: str, pause_s: float, enough: Callable[[int], bool]) -> list[float]:
    """From sending each pod to seeing it bound. Each is of a new app with zone spread, so nothing is cached.

    `enough` is told how many there have been. They are timed in a thread, as the caller's loop is busy.
    """
    return await asyncio.to_thread(asyncio.run, _delays(kubeconfig, pause_s, enough))


async def _delays(kubeconfig: str, pause_s: float, enough: Callable[[int], bool]) -> list[float]:
    bound, seconds, awaited = asyncio.Event(), list[float](), ""

    def changed(change: Change) -> None:
        if change.key == awaited and msgspec.json.decode(change.raw)["spec"].get("nodeName"):
            bound.set()

    async with connect(kubeconfig) as client, asyncio.TaskGroup() as owner:
        watcher = Watcher(client, _PODS, changed)
        watching = owner.create_task(watcher.run())
        await watcher.synced.wait()
        while not enough(len(seconds)):
            pod = App(NAMESPACE, f"web-{next(_serials)}", millicores=10, spread=True).pending(0)
            awaited, began = f"{NAMESPACE}/{pod['metadata']['name']}", time.monotonic()
            bound.clear()
            await client.request("POST", _PODS, pod)
            await asyncio.wait_for(bound.wait(), _PATIENCE_SECONDS)
            seconds.append(time.monotonic() - began)
            await asyncio.sleep(pause_s)
        watching.cancel()
    return seconds
