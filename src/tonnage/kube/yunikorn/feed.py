"""YuniKorn's two ConfigMaps, as one QueueConfig that is reloaded when either changes."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from tonnage.kube.client.http import ApiClient
from tonnage.kube.informers.config_maps import NamedMap
from tonnage.kube.informers.watch import Pace
from tonnage.kube.writes.events import Notice
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS, ConfigData, read_maps
from tonnage.model.errors import InputError
from tonnage.model.frozen import EMPTY
from tonnage.model.objects import Event
from tonnage.model.queues import DEFAULT_QUEUES, QueueConfig

log = logging.getLogger(__name__)

_LOGGED_WARNINGS = 20


class QueueFeed:
    def __init__(
        self,
        client: ApiClient,
        namespace: str,
        deliver: Callable[[Event], None],
        notify: Callable[[Notice], None],
        pace: Pace,
        good: QueueConfig | None = None,
    ) -> None:
        """`good` are the last good queues of an earlier run."""
        self._deliver, self._notify = deliver, notify
        self._maps = [NamedMap(client, namespace, name, self._reload, pace) for name in (DEFAULTS, CONFIGS)]
        self.watchers = [named.watcher for named in self._maps]
        self._listed = False  # Either map alone could be a configuration that nobody meant.
        self._read: list[ConfigData | None] = []
        self._good = good
        self._delivered: QueueConfig | None = None

    async def sync(self) -> None:
        for watcher in self.watchers:
            await watcher.sync()
        self._listed = True
        self._reload()

    def _reload(self) -> None:
        stored = (named.stored for named in self._maps)
        contents = [ConfigData(each.data, each.binary_data) if each else None for each in stored]
        if not self._listed or contents == self._read:
            return
        self._read = contents
        try:
            config = self._accept(*read_maps(*contents))
        except InputError as error:
            config = self._refuse(error)
        before, self._delivered = self._delivered, config
        if config and config != before:
            self._deliver(Event(config))
        elif before and not config:
            self._deliver(Event(before, gone=True))

    def _accept(self, config: QueueConfig | None, warnings: list[str]) -> QueueConfig | None:
        self._good = config or DEFAULT_QUEUES
        for warning in warnings[:_LOGGED_WARNINGS]:
            log.warning("%s", warning)
            self._announce("QueueConfigWarning", warning, warning=True)
        if config != self._delivered:
            message = f"{len(config.queues)} queues are in force" if config else "Each namespace has a queue"
            log.info("%s", message)
            self._announce("QueueConfigLoaded", message, warning=False)
        return config

    def _refuse(self, error: InputError) -> QueueConfig:
        meanwhile = "The last good queues stay" if self._good else "No queued pod is admitted"
        log.error("The queues are refused: %s %s until that is mended.", error, meanwhile)
        self._announce("QueueConfigRefused", f"{error} {meanwhile} until that is mended.", warning=True)
        return replace(self._good or QueueConfig(queues=EMPTY), fault=str(error))

    def _announce(self, reason: str, message: str, *, warning: bool) -> None:
        """Records an Event on the ConfigMap that the message names, or else on the overriding one."""
        present = [named for named in self._maps if named.stored]
        named = [each for each in present if message.startswith(f"ConfigMap/{each.name}")] or present
        if named:
            self._notify(named[-1].notice(reason, message, warning=warning))
