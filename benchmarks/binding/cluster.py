"""Creates and watches the benchmark's objects in a cluster, and touches no others."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar, cast

import aiohttp

from benchmarks.binding import workloads
from benchmarks.binding.workloads import OWNER, Json
from tonnage.kube.client.access import proxy_for
from tonnage.kube.client.credentials import Credentials
from tonnage.kube.client.errors import ChangedError, NotFoundError
from tonnage.kube.client.http import ApiClient, connect, path_of
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.informers.watch import list_all
from tonnage.kube.wire.kinds import KINDS
from tonnage.model.nodes import Node
from tonnage.model.pods import Pod

T = TypeVar("T")

WARM_UP = "warm-up"
_IN_FLIGHT = 32
_ADDED = b"\n\x05ADDED"  # How a watch event of that type begins, in protobuf.


class BenchmarkError(Exception):
    """The run yields no figure. The text says why."""


class Cluster:
    def __init__(self, client: ApiClient, credentials: Credentials) -> None:
        self._client, self._credentials = client, credentials
        self.owner = f"bench-{secrets.token_hex(4)}"
        self.nodes: list[Node] = []

    async def create(self, plural: str, objects: Iterable[Json], namespace: str = "") -> None:
        where = path_of("v1", plural, namespace=namespace)
        await _for_each(objects, lambda obj: self._client.request("POST", where, obj))

    async def delete(self, plural: str, names: Iterable[str], namespace: str = "") -> None:
        async def delete(name: str) -> None:
            with contextlib.suppress(NotFoundError):
                where = path_of("v1", plural, name, namespace=namespace)
                await self._client.request("DELETE", where, {"gracePeriodSeconds": 0})

        await _for_each(names, delete)

    async def add_nodes(self, count: int) -> None:
        await self.create("nodes", (workloads.node(self.owner, number) for number in range(count)))
        listed = await list_all(self._client, path_of("v1", "nodes"), {"labelSelector": self._mine})
        self.nodes = [cast(Node, Decoder().decode(KINDS["Node"], raw)) for raw in listed]

    async def remove_nodes(self) -> None:
        await self._delete_all("nodes", params={"labelSelector": self._mine})

    @contextlib.asynccontextmanager
    async def namespace(self) -> AsyncIterator[str]:
        name = f"{self.owner}-{secrets.token_hex(4)}"
        await self.create("namespaces", [{"metadata": {"name": name}}])
        try:
            with contextlib.suppress(ChangedError):  # A controller manager was quicker.
                accounts = path_of("v1", "serviceaccounts", namespace=name)
                await self._client.request("POST", accounts, {"metadata": {"name": "default"}})
            yield name
        finally:
            await self._delete_all("pods", name)
            await self.delete("namespaces", [name])

    async def pods(self, namespace: str) -> list[Pod]:
        decoder, listed = Decoder(), await list_all(self._client, path_of("v1", "pods", namespace=namespace))
        return [cast(Pod, decoder.decode(KINDS["Pod"], raw)) for raw in listed]

    async def count_events(self, namespace: str) -> int:
        where = path_of("v1", "events", namespace=namespace)
        page = json.loads(await self._client.request("GET", where, params={"limit": 1}))
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    async def time_binds(self, namespace: str, times: list[float]) -> None:
        """Records when each pod but the warm-up pod is seen bound, until cancelled.

        Counting protobuf frames costs the two cores a fraction of what a watch in JSON would.
        """
        access = self._credentials.access
        headers = {"Accept": "application/vnd.kubernetes.protobuf"}
        headers |= {"Authorization": access.authorization} if access.authorization else {}
        bound = f"spec.nodeName!=,metadata.name!={WARM_UP}"
        async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout()) as session:
            while True:
                seen = 0  # A new watch starts with all that are bound already.
                async with session.get(
                    access.server + path_of("v1", "pods", namespace=namespace),
                    params={"watch": "true", "resourceVersion": "0", "fieldSelector": bound},
                    ssl=self._credentials.ssl,
                    server_hostname=access.server_name,
                    proxy=proxy_for(access),
                    raise_for_status=True,
                ) as response:
                    with contextlib.suppress(asyncio.IncompleteReadError, aiohttp.ClientPayloadError):
                        while True:
                            size = int.from_bytes(await response.content.readexactly(4))
                            seen += (await response.content.readexactly(size)).startswith(_ADDED)
                            if seen > len(times):
                                times.append(time.monotonic())

    @property
    def _mine(self) -> str:
        return f"{OWNER}={self.owner}"

    async def _delete_all(self, plural: str, namespace: str = "", params: Json | None = None) -> None:
        listed = await list_all(self._client, path_of("v1", plural, namespace=namespace), params)
        await self.delete(plural, (json.loads(raw)["metadata"]["name"] for raw in listed), namespace)


@contextlib.asynccontextmanager
async def opened(kubeconfig: str) -> AsyncIterator[Cluster]:
    async with connect(kubeconfig) as client:
        yield Cluster(client, await Credentials.load(kubeconfig, None))


async def _for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    shared = iter(items)

    async def work() -> None:
        for item in shared:
            await act(item)

    async with asyncio.TaskGroup() as owner:
        for _ in range(_IN_FLIGHT):
            owner.create_task(work())
