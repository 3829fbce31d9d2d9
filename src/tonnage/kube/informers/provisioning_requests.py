"""ProvisioningRequests, joined with the PodTemplates that they name."""

import logging
from collections import defaultdict
from collections.abc import Callable

from tonnage.kube.client import store
from tonnage.kube.client.http import ApiClient
from tonnage.kube.decode.gangs import provisioning_request, template_keys
from tonnage.kube.informers.watch import Change, Pace, Watcher
from tonnage.kube.wire import gangs as wire
from tonnage.kube.wire import schema
from tonnage.kube.wire.gangs import PodTemplate
from tonnage.kube.wire.kinds import KINDS
from tonnage.kube.writes.events import Notice
from tonnage.model.errors import InputError
from tonnage.model.gangs import ProvisioningRequest
from tonnage.model.objects import Event

log = logging.getLogger(__name__)

_REQUEST = KINDS["ProvisioningRequest"]


class ProvisioningRequestFeed:
    def __init__(
        self,
        client: ApiClient,
        deliver: Callable[[Event], None],
        notify: Callable[[Notice], None],
        pace: Pace,
    ) -> None:
        self._deliver, self._notify = deliver, notify
        self._templates: dict[str, PodTemplate | InputError] = {}
        self._requests: dict[str, wire.ProvisioningRequest] = {}
        self._named_by: defaultdict[str, set[str]] = defaultdict(set)  # Template -> requests.
        self._delivered: dict[str, ProvisioningRequest] = {}
        newest, *older = map(store.path, _REQUEST.versions())
        self.watchers = [
            Watcher(client, store.path(KINDS["PodTemplate"]), self._take_template, pace=pace),
            Watcher(client, newest, self._take_request, older_paths=older, optional=True, pace=pace),
        ]

    async def sync(self) -> None:
        for watcher in self.watchers:
            await watcher.sync()

    def _take_template(self, change: Change) -> None:
        self._templates.pop(change.key, None)
        try:
            if not change.gone:
                self._templates[change.key] = schema.parse(PodTemplate, change.raw)
        except InputError as error:
            self._templates[change.key] = error
        for key in sorted(self._named_by.get(change.key, ())):
            self._join(key)

    def _take_request(self, change: Change) -> None:
        before = self._requests.pop(change.key, None)
        for template in set(template_keys(before)) if before else ():
            self._named_by[template].discard(change.key)
            if not self._named_by[template]:
                del self._named_by[template]
        if not change.gone and (request := self._parse(change.raw)):
            self._requests[change.key] = request
            for template in template_keys(request):
                self._named_by[template].add(change.key)
        self._join(change.key)

    def _parse(self, raw: bytes) -> wire.ProvisioningRequest | None:
        try:
            return schema.parse(wire.ProvisioningRequest, raw)
        except InputError as error:
            metadata = schema.salvage_metadata(raw)
            text = str(error.within(obj=_REQUEST.title(metadata)))
            log.warning("Cannot read %s", text)
            self._notify(
                Notice(_REQUEST, metadata.home, metadata.name, metadata.uid, "Unreadable", text, True)
            )
            return None

    def _join(self, key: str) -> None:
        request, before = self._requests.get(key), self._delivered.pop(key, None)
        if joined := provisioning_request(request, self._template) if request else None:
            self._delivered[key] = joined
            if joined != before:
                self._deliver(Event(joined))
        elif before:
            self._deliver(Event(before, gone=True))

    def _template(self, key: str) -> PodTemplate | None:
        if isinstance(found := self._templates.get(key), InputError):
            raise found.within()
        return found
