"""Serves a large cluster over HTTP, and prints how long each path keeps the event loop from binding.

python -m benchmarks.scrape [--nodes 5000]
"""

import argparse
import asyncio
import gc
import time

import aiohttp
from msgspec import structs

from tonnage.app import probes
from tonnage.cli.render.console import show_table
from tonnage.control.runtime.config import Config
from tonnage.control.runtime.hub import Hub
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import NODE_POOL
from tonnage.model.nodes import Node
from tonnage.model.objects import Event
from tonnage.model.pods import SCHEDULER_NAME, Phase, Pod, PodSpec, Submission
from tonnage.model.resources import CPU, GIB, MEMORY, PODS
from tonnage.sim.cluster import MemoryCluster
from tonnage.web.site import Source

_PODS_A_NODE, _NAMESPACES, _POOLS = 30, 1000, 20
_REST = ("queues", "nodes", "applications/active", "usage/users")
_PATHS = ("/metrics", *(f"/ws/v1/partition/default/{path}" for path in _REST))


def filled_hub(nodes: int) -> Hub:
    hub = Hub(MemoryCluster([], time.time), Config(), time.time)
    room = FrozenMap({CPU: 32_000, MEMORY: 128 * GIB, PODS: 110})
    spec = PodSpec(requests=FrozenMap({CPU: 1000, MEMORY: GIB}), scheduler_name=SCHEDULER_NAME)
    for number in range(nodes):
        name, labels = f"node-{number}", FrozenMap({NODE_POOL: f"pool-{number % _POOLS}"})
        hub.deliver(Event(Node(name=name, labels=labels, capacity=room, allocatable=room)))
        model = Pod(namespace=f"team-{number % _NAMESPACES}", name="", spec=spec, phase=Phase.RUNNING)
        model = structs.replace(model, node_name=name, submission=Submission(app_id=f"app-{number}"))
        for place in range(_PODS_A_NODE):
            hub.deliver(Event(structs.replace(model, name=f"{name}-{place}")))
    hub.synced.set()
    return hub


async def measure(session: aiohttp.ClientSession, url: str) -> list[str]:
    async def fetch() -> int:
        async with session.get(url, raise_for_status=True) as answer:
            return sum([len(chunk) async for chunk in answer.content.iter_any()])

    fetching, longest = asyncio.create_task(fetch()), 0.0
    began = time.process_time()
    while not fetching.done():
        before = time.process_time()
        await asyncio.sleep(0)
        longest = max(longest, time.process_time() - before)
    return [f"{fetching.result() / 2**20:.1f}", f"{time.process_time() - began:.2f}", f"{longest * 1000:.0f}"]


async def main(nodes: int) -> None:
    hub = filled_hub(nodes)
    gc.collect()
    with probes.open_port(("127.0.0.1", 0)) as port:
        assert port is not None
        async with probes.served(port, Source(hub)), aiohttp.ClientSession() as session:
            await asyncio.sleep(1)
            base = f"http://127.0.0.1:{port.listener.getsockname()[1]}"
            rows = [[path, *await measure(session, base + path)] for path in _PATHS]
    show_table(["Path", "MiB", "CPU s", "Longest stall, ms"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    asyncio.run(main(parser.parse_args().nodes))
