"""Reads and writes the ConfigMap through which an operator pauses Tonnage."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import structs

from tonnage.kube.client.errors import NotFoundError
from tonnage.kube.client.http import APPLY_PATCH, ApiClient, path_of
from tonnage.kube.client.preflight import Right
from tonnage.kube.informers.config_maps import NamedMap
from tonnage.kube.informers.watch import USUAL, list_all, parse
from tonnage.kube.writes.events import EventSender
from tonnage.kube.writes.fields import Json
from tonnage.ports.pause import Pause, PauseSwitch

log = logging.getLogger(__name__)

NAME = "tonnage-pause"
_BUYS_OR_REMOVES = re.compile(r"^DELETE |^POST .*/(eviction|nodeclaims)$|^\w+ /subscriptions/")
_BINDS = re.compile(r"^POST .*/binding$")
_POLL = 0.1


def rights(namespace: str) -> list[Right]:
    return [Right("configmaps", verb, NAME, namespace) for verb in ("list", "watch")]


def decode(data: Mapping[str, str], now: float) -> Pause:
    """Reads the pause. Only a clear `false` means none, since the map may be written in a hurry."""
    since, until = _moment(data.get("since"), now), None
    if data.get("paused", "").strip().lower() == "false":
        until = _moment(data.get("until"), since)
    elif data.get("until"):  # Turned on again by hand, so the times are those of an earlier pause.
        since = now
    everything = data.get("all", "").strip().lower() == "true"
    return Pause(since=since, until=until, reason=data.get("reason", "")[:200], everything=everything)


async def read(client: ApiClient, namespace: str) -> Pause | None:
    where = path_of("v1", "configmaps", NAME, namespace=namespace)
    try:
        stored = parse(where, await client.request("GET", where), Json)
    except NotFoundError:
        return None
    return decode(stored.get("data", {}), _edited_at(stored))


async def write(client: ApiClient, namespace: str, pause: Pause) -> str:
    """Writes the pause, and returns the revision that a running Tonnage will confirm."""
    if pause.until is not None:  # Whoever then sets `paused` by hand must not inherit its other terms.
        pause = Pause(since=pause.since, until=pause.until)
    data = {
        "paused": str(pause.until is None).lower(),
        "all": str(pause.everything).lower(),
        "reason": pause.reason,
        "since": _text(pause.since),
        "until": "" if pause.until is None else _text(pause.until),
        "revision": str(time.time_ns()),
    }
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data}
    where = path_of("v1", "configmaps", NAME, namespace=namespace)
    params = {"fieldManager": "tonnage", "force": "true"}
    await client.request("PATCH", where, body, params=params, content_type=APPLY_PATCH)
    return data["revision"]


async def confirmation(client: ApiClient, namespace: str, revision: str) -> None:
    """Waits for the Event with which the leader says that it has obeyed."""
    where, about = path_of("v1", "events", namespace=namespace), f"involvedObject.name={NAME}"
    while True:
        if any(revision.encode() in each for each in await list_all(client, where, {"fieldSelector": about})):
            return
        await asyncio.sleep(_POLL)


class PauseFeed:
    def __init__(self, client: ApiClient, namespace: str, pause_switch: PauseSwitch, *, events: bool) -> None:
        self._pause_switch = pause_switch
        self._map = NamedMap(client, namespace, NAME, self._reload, USUAL)
        self._events = EventSender(client) if events else None
        self.watcher = self._map.watcher

    async def run(self) -> None:
        async with asyncio.TaskGroup() as owner:
            owner.create_task(self.watcher.run(), name="watch the pause")
            if self._events:
                owner.create_task(self._events.run(), name="confirm the pause")

    def bar(self, method: str, path: str) -> str:
        """Returns why a pause forbids a call, if it does. Untainting and status writes stay allowed."""
        pause, call = self._pause_switch.current, f"{method} {path}"
        is_barred = pause and (_BUYS_OR_REMOVES.search(call) or (pause.everything and _BINDS.search(call)))
        return str(pause) if is_barred else ""

    def _reload(self) -> None:
        before, stored, now = self._pause_switch.current, self._map.stored, time.time()
        latest = None
        if stored:
            latest = decode(
                stored.data, before.since if before else _edited_at(parse(NAME, self._map.raw, Json))
            )
        if before and (latest is None or latest.until is not None):
            latest = structs.replace(before, until=now)
        self._pause_switch.set(latest)
        if pause := self._pause_switch.current:
            message = f"{pause}: {stopped(pause)}"
            log.warning("%s", message)
        else:
            message = "Tonnage has resumed"
            log.log(logging.INFO if before else logging.DEBUG, "%s", message)
        if stored and self._events:
            message += f" (revision {stored.data.get('revision', 'none')})"
            self._events.record(self._map.notice("Paused" if pause else "Resumed", message, warning=False))


def stopped(pause: Pause) -> str:
    pods = "no pod is evicted or bound" if pause.everything else "no pod is evicted, but pods are still bound"
    return f"no node is bought or removed and {pods}"


def _edited_at(stored: Json) -> float:
    """Returns the time of the last edit, since a pause made by hand does not say when it began."""
    edits = [each.get("time") or "" for each in stored["metadata"].get("managedFields", ())]
    return _moment(max(edits, default=None), time.time())


def _text(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _moment(text: str | None, default: float) -> float:
    try:
        return datetime.strptime(text or "", "%Y-%m-%dT%H:%M:%S%z").timestamp()
    except ValueError:
        return default
