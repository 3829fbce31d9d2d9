"""The objects that Tonnage takes over from Cluster Autoscaler."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from tonnage.kube.client.http import APPLY_PATCH, ApiClient, path_of
from tonnage.kube.decode.priorities import PRIORITY_MAP, group_priorities
from tonnage.kube.informers.config_maps import NamedMap
from tonnage.kube.informers.watch import Pace, parse
from tonnage.kube.wire.kinds import CONFIG_MAP
from tonnage.kube.writes.events import Notice
from tonnage.kube.writes.fields import Json
from tonnage.model.groups import GroupPriorities
from tonnage.model.objects import Event

log = logging.getLogger(__name__)

_LAST_UPDATED = "cluster-autoscaler.kubernetes.io/last-updated"


class AutoscalerObjects(Struct, frozen=True, kw_only=True):
    namespace: str = "kube-system"
    status_map: str = "cluster-autoscaler-status"  # Empty: none is written.
    priorities: bool = False  # Whether to watch the priority expander's ConfigMap.
    provisioning_requests: bool = False


class StatusWriter:
    def __init__(self, client: ApiClient, namespace: str, name: str) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._uid = ""

    async def publish(self, status: str) -> None:
        """Writes the status by server-side apply, the only creation that RBAC can limit to one name."""
        where = path_of("v1", "configmaps", self._name, namespace=self._namespace)
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip(".")
        metadata = {"name": self._name, "annotations": {_LAST_UPDATED: f"{now} +0000 UTC"}}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"status": status}}
        params = {"fieldManager": "tonnage", "force": "true"}
        answer = await self._client.request("PATCH", where, body, params=params, content_type=APPLY_PATCH)
        self._uid = parse(where, answer, Json)["metadata"]["uid"]

    def notice(self, reason: str, message: str, *, warning: bool) -> Notice:
        return Notice(CONFIG_MAP, self._namespace, self._name, self._uid, reason, message, warning)


class PriorityFeed:
    def __init__(
        self,
        client: ApiClient,
        namespace: str,
        deliver: Callable[[Event], None],
        notify: Callable[[Notice], None],
        pace: Pace,
    ) -> None:
        self._deliver, self._notify = deliver, notify
        self.map = NamedMap(client, namespace, PRIORITY_MAP, self._reload, pace)
        self.watchers = [self.map.watcher]
        self._delivered: GroupPriorities | None = None

    async def sync(self) -> None:
        await self.map.watcher.sync()

    def _reload(self) -> None:
        before, stored = self._delivered, self.map.stored
        self._delivered = priorities = group_priorities(stored.data) if stored else None
        if priorities and priorities != before:
            if priorities.fault:
                log.warning("ConfigMap/%s is ignored: %s", PRIORITY_MAP, priorities.fault)
                self._notify(self.map.notice("PriorityConfigMapInvalid", priorities.fault, warning=True))
            self._deliver(Event(priorities))
        elif before and not priorities:
            self._deliver(Event(before, gone=True))
