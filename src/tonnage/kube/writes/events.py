"""Events, sent in the background so that they never hold up a decision."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from tonnage.kube.client.errors import ApiError, NotFoundError
from tonnage.kube.client.http import MERGE_PATCH, ApiClient, path_of
from tonnage.kube.wire.kinds import KINDS, Kind
from tonnage.kube.writes.fields import shown, timestamp
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass, NodePool

log = logging.getLogger(__name__)

QUIET_S = 120.0
_SERIES_S = 360.0  # As in client-go, a repeat after this long is a new Event.
CAPACITY = 10_000
_SENDERS = 4  # Few, so that binds go first.
_RESERVE_SENDERS = 60  # With them, Events keep up with a burst of binds of any length.


class Notice(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool

    @classmethod
    def about(
        cls, subject: Pod | Node | NodeClaim | NodePool | NodeClass, reason: str, message: str, warning: bool
    ) -> "Notice":
        kind = KINDS["AKSNodeClass" if isinstance(subject, NodeClass) else type(subject).__name__]
        namespace = subject.namespace if isinstance(subject, Pod) else ""
        return cls(kind, namespace, subject.name, subject.uid, reason, message, warning)


@dataclass(slots=True)
class _Series:
    name: str
    quiet_until: float = 0
    count: int = 0


class EventSender:
    """Sends Events. A repeat within `quiet_s` is dropped, and a later one raises the Event's count."""

    def __init__(self, client: ApiClient, *, capacity: int = CAPACITY, quiet_s: float = QUIET_S) -> None:
        self._client, self._capacity, self._quiet_s = client, capacity, quiet_s
        self._queue: asyncio.Queue[tuple[Notice, _Series, float]] = asyncio.Queue(capacity)
        self._recent: OrderedDict[Notice, _Series] = OrderedDict()
        self._crowded = asyncio.Event()  # The queue is over half full.
        self._complain_after = 0.0
        self.dropped = 0  # For want of room, or refused by the server.

    def record(self, notice: Notice) -> None:
        notice = notice._replace(message=shown(notice.message))
        now, series = time.monotonic(), self._recent.get(notice)
        if series and now < series.quiet_until:
            return
        if self._queue.full():
            self._drop("they come faster than the API server takes them")
            return
        series = series or _Series(f"{notice.name[:200].rstrip('-.')}.{secrets.token_hex(8)}")
        series.quiet_until = now + self._quiet_s
        self._recent[notice] = series
        self._recent.move_to_end(notice)
        while len(self._recent) > self._capacity or self._oldest_is_over(now):
            self._recent.popitem(last=False)
        self._queue.put_nowait((notice, series, time.time()))
        if self._queue.qsize() > self._capacity // 2:
            self._crowded.set()

    def _oldest_is_over(self, now: float) -> bool:
        return next(iter(self._recent.values())).quiet_until - self._quiet_s + _SERIES_S < now

    async def run(self) -> None:
        async with asyncio.TaskGroup() as owner:
            for number in range(_SENDERS + _RESERVE_SENDERS):
                owner.create_task(self._send_all(is_reserve=number >= _SENDERS), name="send events")

    async def _send_all(self, *, is_reserve: bool) -> None:
        while True:
            while is_reserve and self._queue.qsize() <= self._capacity // 2:
                self._crowded.clear()
                await self._crowded.wait()
            notice, series, at = await self._queue.get()
            try:
                await self._send(notice, series, timestamp(at))
            except ApiError as error:
                self._drop(str(error))

    async def _send(self, notice: Notice, series: _Series, at: str) -> None:
        home = notice.namespace or "default"
        series.count += 1
        latest = {"count": series.count, "lastTimestamp": at}
        if series.count > 1:
            with contextlib.suppress(NotFoundError):  # Events expire.
                where = path_of("v1", "events", series.name, namespace=home)
                await self._client.request("PATCH", where, latest, content_type=MERGE_PATCH)
                return
        event = {
            "metadata": {"name": series.name},
            "involvedObject": {
                "apiVersion": notice.kind.api_version,
                "kind": notice.kind.name,
                "namespace": notice.namespace,
                "name": notice.name,
                "uid": notice.uid,
            },
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": "tonnage"},
            "reportingComponent": "tonnage",
            "firstTimestamp": at,
        }
        await self._client.request("POST", path_of("v1", "events", namespace=home), event | latest)

    def _drop(self, cause: str) -> None:
        self.dropped += 1
        if (now := time.monotonic()) >= self._complain_after:
            self._complain_after = now + QUIET_S
            log.warning("Events are being dropped (%d so far): %s", self.dropped, cause)
