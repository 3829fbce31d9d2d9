"""Reads a whole cluster once, with nothing but listings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from tonnage import __version__
from tonnage.kube.client.errors import ApiError, ExpiredError, ForbiddenError, NotFoundError
from tonnage.kube.client.http import ApiClient, Params, path_of
from tonnage.kube.client.preflight import unusable
from tonnage.kube.decode.priorities import PRIORITY_MAP
from tonnage.kube.informers.redaction import redacted
from tonnage.kube.informers.watch import USUAL, pages, parse
from tonnage.kube.wire.kinds import CONFIG_MAP, KINDS, Kind
from tonnage.kube.wire.snapshot import API_VERSION, FORMAT_VERSION, KIND, Heading
from tonnage.kube.writes.fields import Json
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS
from tonnage.model.errors import InputError

_VITAL = ("Pod", "Node")
# Pools say which annotations their nodes keep. Nodes come after pods, so that no pod is on an unknown one.
_RANKS = {"NodePool": -1, "Pod": 1, "Node": 2, "CSINode": 2, "NodeClaim": 3}
_TRIES = 3


class Snapshot(Struct, frozen=True):
    heading: Heading
    items: Sequence[bytes]
    counts: Counter[str]  # By kind.

    def chunks(self) -> Iterator[bytes]:
        """Yields jSON with one object to a line, for grep and diff."""
        top = {"apiVersion": API_VERSION, "kind": KIND, **msgspec.to_builtins(self.heading)}
        yield msgspec.json.encode(top).removesuffix(b"}") + b',"items":['
        for number, item in enumerate(self.items):
            yield (b",\n" if number else b"\n") + item
        yield b"\n]}\n"


async def take(
    client: ApiClient, queue_namespace: str, autoscaler_namespace: str, page_size: int = USUAL.page_size
) -> Snapshot:
    """Takes a snapshot. Raises InputError if the server is unusable, or will not list pods or nodes."""
    reader = _Reader(client, page_size)
    maps = (DEFAULTS, queue_namespace), (CONFIGS, queue_namespace), (PRIORITY_MAP, autoscaler_namespace)
    try:
        for name, namespace in maps:
            what = f"ConfigMap {namespace}/{name}"
            await reader.add(CONFIG_MAP, what, namespace, {"fieldSelector": f"metadata.name={name}"})
        for kind in sorted(KINDS.values(), key=lambda kind: _RANKS.get(kind.name, 0)):
            await reader.add(kind, f"{kind.plural}.{kind.group}".removesuffix("."))
    except ApiError as error:
        raise unusable(client, error) from error
    now = datetime.now(UTC)
    heading = Heading(FORMAT_VERSION, now, client.context, f"tonnage {__version__}", tuple(reader.gaps))
    return Snapshot(heading, reader.items, reader.counts)


class _Reader:
    def __init__(self, client: ApiClient, page_size: int) -> None:
        self._client, self._page_size = client, page_size
        self._pool_annotations: set[str] = set()  # Drift compares them with those of claims.
        self.items: list[bytes] = []
        self.counts: Counter[str] = Counter()
        self.gaps: list[str] = []

    async def add(self, kind: Kind, what: str, namespace: str = "", params: Params | None = None) -> None:
        for version in kind.versions():
            try:
                items = await self._list(version, namespace, params)
            except NotFoundError:
                if kind.name in _VITAL:
                    raise
            except ForbiddenError:
                if kind.name in _VITAL:
                    remedy = "Use credentials that may, as nothing can be planned without them"
                    place = f"context {self._client.context}"
                    raise InputError(f"listing {what} is not allowed", remedy, obj=place) from None
                if await self._is_served(version):  # Rights are checked first, even for what is not there.
                    self.gaps.append(what)
                    return
            else:
                self.items += items
                self.counts[kind.name] += len(items)
                return

    async def _list(self, kind: Kind, namespace: str, params: Params | None) -> list[bytes]:
        where, tries_left = path_of(kind.api_version, kind.plural, namespace=namespace), _TRIES
        while True:
            try:
                return [
                    self._kept(kind, parse(where, item, Json))
                    async for page in pages(self._client, where, params, self._page_size)
                    for item in page.items or ()
                ]
            except ExpiredError:  # The server has forgotten the state that the first page came from.
                if not (tries_left := tries_left - 1):
                    raise

    def _kept(self, kind: Kind, stored: Json) -> bytes:
        if kind.name == "NodePool":
            template = stored.get("spec", {}).get("template", {})
            self._pool_annotations.update(template.get("metadata", {}).get("annotations", ()))
        also = self._pool_annotations if kind.name in ("Node", "NodeClaim") else ()
        return msgspec.json.encode(redacted(kind, stored, also))

    async def _is_served(self, kind: Kind) -> bool:
        where = path_of(kind.api_version, "")
        try:
            served = parse(where, await self._client.request("GET", where), Json).get("resources") or ()
        except NotFoundError:
            return False
        except ForbiddenError:
            return True
        return any(resource.get("name") == kind.plural for resource in served)
