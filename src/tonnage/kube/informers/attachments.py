"""Which persistent volumes are attached to a node."""

from collections.abc import Iterable

from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.decode.volumes import volume_attachment
from tonnage.kube.informers.feed import Feed
from tonnage.kube.informers.watch import list_all, parse
from tonnage.kube.wire import storage as wire
from tonnage.model.objects import Object
from tonnage.model.volumes import VolumeAttachment

_PATH = path_of("storage.k8s.io/v1", "volumeattachments")


async def attached_to(node: str, client: ApiClient, feed: Feed | None) -> list[str]:
    """Reads the watch if it can, as the server cannot list attachments by node and each drain asks often."""
    known: Iterable[Object]
    if feed and feed.current:
        known = feed.objects
    else:
        listed = await list_all(client, _PATH)
        known = (volume_attachment(parse(_PATH, raw, wire.VolumeAttachment)) for raw in listed)
    here = {each.volume for each in known if isinstance(each, VolumeAttachment) and each.node == node}
    return sorted(here - {""})
