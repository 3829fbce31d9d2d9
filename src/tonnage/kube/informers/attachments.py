"""Which persistent volumes are attached to a node."""

from collections.abc import Iterable

from msgspec import Struct

from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.informers.watch import Change, Pace, Watcher, list_all, parse

_PATH = path_of("storage.k8s.io/v1", "volumeattachments")


class _Source(Struct, rename="camel"):
    persistent_volume_name: str = ""  # Empty for a pod's inline volume.


class _Spec(Struct, rename="camel"):
    node_name: str
    source: _Source


class _Attachment(Struct):
    spec: _Spec


class Attachments:
    """Watches VolumeAttachments, as the server cannot list them by node and each drain asks often."""

    def __init__(self, client: ApiClient, pace: Pace) -> None:
        self._client, self._pace = client, pace
        self._watcher: Watcher | None = None
        self._known: dict[str, _Spec] = {}

    async def run(self) -> None:
        self._known.clear()
        self._watcher = Watcher(self._client, _PATH, self._take, pace=self._pace)
        await self._watcher.run()

    async def on(self, node: str) -> list[str]:
        specs: Iterable[_Spec] = self._known.values()
        if not (self._watcher and self._watcher.current):
            specs = [parse(_PATH, raw, _Attachment).spec for raw in await list_all(self._client, _PATH)]
        return sorted({spec.source.persistent_volume_name for spec in specs if spec.node_name == node} - {""})

    def _take(self, change: Change) -> None:
        if change.gone:
            self._known.pop(change.key, None)
        else:
            self._known[change.key] = parse(_PATH, change.raw, _Attachment).spec
