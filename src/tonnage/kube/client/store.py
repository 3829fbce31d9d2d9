"""Reads and optimistic writes of single objects, as plain JSON."""

from collections.abc import Callable
from typing import Protocol

from tonnage.kube.client.errors import ChangedError, NotFoundError
from tonnage.kube.client.http import MERGE_PATCH, ApiClient, path_of
from tonnage.kube.informers.watch import parse
from tonnage.kube.wire.kinds import Kind
from tonnage.kube.writes.fields import Json

_TRIES = 4


class Identified(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def uid(self) -> str: ...


def path(kind: Kind, key: str = "", sub: str = "") -> str:
    key = key.removesuffix("@volcano")  # It only tells the two kinds of PodGroup apart in the model.
    namespace, _, name = key.partition("/") if kind.namespaced else ("", "", key)
    return path_of(kind.api_version, kind.plural, name, namespace=namespace, sub=sub)


class Store:
    def __init__(self, client: ApiClient) -> None:
        self.client = client

    async def get(self, kind: Kind, key: str) -> Json:
        where = path(kind, key)
        return parse(where, await self.client.request("GET", where), Json)

    async def find(self, kind: Kind, obj: Identified) -> Json | None:
        """Reads an object. Returns None if it is gone, even if another has its name."""
        try:
            stored = await self.get(kind, obj.key)
        except NotFoundError:
            return None
        return stored if obj.uid in ("", stored["metadata"]["uid"]) else None

    async def create(self, kind: Kind, body: Json) -> Json:
        return parse(path(kind), await self.client.request("POST", path(kind), body), Json)

    async def patch(self, kind: Kind, stored: Json, patch: Json, sub: str = "") -> Json:
        """Patches an object, unless the patch is empty. Raises ChangedError if `stored` is stale."""
        if not patch:
            return stored
        metadata = stored["metadata"]
        where = path_of(
            kind.api_version, kind.plural, metadata["name"], namespace=metadata.get("namespace", ""), sub=sub
        )
        body = patch | {
            "metadata": patch.get("metadata", {}) | {"resourceVersion": metadata["resourceVersion"]}
        }
        return parse(where, await self.client.request("PATCH", where, body, content_type=MERGE_PATCH), Json)

    async def amend(self, kind: Kind, obj: Identified, change: Callable[[Json], Json], sub: str = "") -> None:
        """Patches the current object, retrying on a conflict. Does nothing if the object is gone."""
        for tries_left in reversed(range(_TRIES)):
            if (stored := await self.find(kind, obj)) is None:
                return
            try:
                await self.patch(kind, stored, change(stored), sub)
            except NotFoundError:
                return
            except ChangedError:
                if not tries_left:
                    raise
            else:
                return
