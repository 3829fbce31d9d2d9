"""One ConfigMap, watched by its name, so that no right to read the others is needed."""

from collections.abc import Callable

from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.informers.watch import Change, Pace, Watcher
from tonnage.kube.wire import schema
from tonnage.kube.wire.cluster import ConfigMap
from tonnage.kube.wire.kinds import CONFIG_MAP
from tonnage.kube.writes.events import Notice


class NamedMap:
    def __init__(
        self, client: ApiClient, namespace: str, name: str, changed: Callable[[], None], pace: Pace
    ) -> None:
        self.namespace, self.name, self._changed = namespace, name, changed
        self.stored: ConfigMap | None = None
        self.raw = b""
        where, named = path_of("v1", "configmaps", namespace=namespace), f"metadata.name={name}"
        self.watcher = Watcher(client, where, self._take, params={"fieldSelector": named}, pace=pace)

    def notice(self, reason: str, message: str, *, warning: bool) -> Notice:
        uid = self.stored.metadata.uid if self.stored else ""
        return Notice(CONFIG_MAP, self.namespace, self.name, uid, reason, message, warning)

    def _take(self, change: Change) -> None:
        # A server has checked the data, so a fault can only be in metadata that is not used.
        self.stored = None if change.gone else schema.parse(ConfigMap, change.raw, on_fault=lambda _: None)
        self.raw = change.raw
        self._changed()
