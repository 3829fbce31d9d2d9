"""CapacityBuffers on a cluster. What they name is polled, which spares a watch of every workload."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NoReturn, cast

from tonnage.kube.client.errors import ApiError, NotFoundError
from tonnage.kube.client.http import ApiClient
from tonnage.kube.client.store import Store, path
from tonnage.kube.decode.buffers import READY, Source, buffer, source_of
from tonnage.kube.informers.watch import Change, Pace, Watcher
from tonnage.kube.wire import schema
from tonnage.kube.wire.buffers import CapacityBuffer
from tonnage.kube.wire.kinds import KINDS, Kind
from tonnage.kube.writes import fields
from tonnage.kube.writes.events import Notice
from tonnage.kube.writes.fields import Json
from tonnage.model.buffers import ACTIVE_CAPACITY, Buffer
from tonnage.model.errors import InputError
from tonnage.model.nodes import Condition
from tonnage.model.objects import Event

log = logging.getLogger(__name__)

_BUFFER = KINDS["CapacityBuffer"]


class BufferFeed:
    """Delivers CapacityBuffers. A buffer stays as it was while its source cannot be fetched."""

    def __init__(
        self,
        client: ApiClient,
        deliver: Callable[[Event], None],
        notify: Callable[[Notice], None],
        pace: Pace,
    ) -> None:
        self._client, self._deliver, self._notify, self._pace = client, deliver, notify, pace
        self._manifests: dict[str, CapacityBuffer] = {}
        self._delivered: dict[str, Buffer] = {}
        self._changed = asyncio.Event()
        newest, *older = map(path, _BUFFER.versions())
        self.watchers = [Watcher(client, newest, self._take, older_paths=older, optional=True, pace=pace)]

    async def sync(self) -> None:
        await self.watchers[0].sync()
        while True:
            if await self._join_all():  # Without a buffer, its nodes would look empty.
                return
            await asyncio.sleep(self._pace.longest_pause_s / 3)

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._pace.longest_pause_s):
                    await self._changed.wait()
            await self._join_all()

    def _take(self, change: Change) -> None:
        before = self._manifests.pop(change.key, None)
        if change.gone:
            if last := self._delivered.pop(change.key, None):
                self._deliver(Event(last, gone=True))
            return
        try:
            manifest = self._manifests[change.key] = schema.parse(CapacityBuffer, change.raw)
        except InputError as error:
            metadata = schema.salvage_metadata(change.raw)
            text = str(error.within(obj=_BUFFER.title(metadata)))
            log.warning("Cannot read %s", text)
            self._notify(
                Notice(_BUFFER, metadata.home, metadata.name, metadata.uid, "Unreadable", text, True)
            )
        else:
            if before is None or before.spec != manifest.spec:
                self._changed.set()

    async def _join_all(self) -> bool:
        """Joins each buffer with its source, and returns whether all could be joined."""
        self._changed.clear()
        complete = True
        for key, manifest in list(self._manifests.items()):
            try:
                joined = buffer(manifest, await self._fetch(source_of(manifest)))
            except ApiError as error:
                log.warning("CapacityBuffer %s: %s; trying again", key, error)
                complete = False
                continue
            present = self._manifests.get(key)
            if present and present.metadata.uid == joined.uid and joined != self._delivered.get(key):
                self._delivered[key] = joined
                self._deliver(Event(joined))
        return complete

    async def _fetch(self, named: tuple[Kind, str] | None) -> Source | InputError | None:
        if named is None:
            return None
        try:
            return cast(Source, schema.parse(named[0].wire, await self._client.request("GET", path(*named))))
        except NotFoundError:
            return None
        except InputError as error:
            return error


async def report_buffer(store: Store, reported: Buffer, provisioning: Condition) -> None:
    fault = reported.fault
    wanted = [fault or Condition(READY, True, "Resolved"), provisioning]
    own = {
        "replicas": reported.replicas,
        "provisioningStrategy": None if fault else ACTIVE_CAPACITY,
        "podTemplateRef": {"name": reported.template} if reported.template else None,
        "podTemplateGeneration": reported.template_generation if reported.template else None,
    }

    def change(stored: Json) -> Json:
        status = stored.get("status") or {}
        before = status.get("conditions") or []
        written = fields.conditions(wanted, before, reported.generation, time.time())
        after = {**own, "conditions": list({found["type"]: found for found in (*before, *written)}.values())}
        return {} if all(status.get(name) == value for name, value in after.items()) else {"status": after}

    for kind in _BUFFER.versions():
        if await store.find(kind, reported):
            await store.amend(kind, reported, change, "status")
            return
