"""What the webhook needs to know of the cluster: its settings, and the namespaces that override them."""

import logging
from functools import partial

import msgspec

from tonnage.kube.client.errors import ApiError, NotFoundError
from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.informers.watch import Change, Watcher
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS, ConfigData, Merged, config_data
from tonnage.model.errors import InputError
from tonnage.model.queues import OPT_IN_LABEL, OPT_IN_VALUE
from tonnage.web.review import dig
from tonnage.web.settings import Settings, read_settings

log = logging.getLogger(__name__)

_OVERRIDE = "yunikorn.apache.org/namespace.enableYuniKorn"


class Facts:
    def __init__(self, client: ApiClient, queue_namespace: str) -> None:
        self.queue_namespace = queue_namespace
        self.settings = Settings()
        self._client = client
        self._maps: dict[str, ConfigData] = {}
        self._overrides: dict[str, bool] = {}
        maps = path_of("v1", "configmaps", namespace=queue_namespace)
        opted_in = {"labelSelector": f"{OPT_IN_LABEL}={OPT_IN_VALUE}"}
        self.watchers = [
            Watcher(client, path_of("v1", "namespaces"), self._take_namespace, params=opted_in),
            *(
                Watcher(
                    client,
                    maps,
                    partial(self._take_map, name),
                    params={"fieldSelector": f"metadata.name={name}"},
                )
                for name in (DEFAULTS, CONFIGS)
            ),
        ]

    async def load(self) -> None:
        try:
            for watcher in self.watchers:
                await watcher.relist()
        except ApiError as error:
            remedy = "Check the kubeconfig, and apply the roles that `tonnage webhook manifests` prints"
            raise InputError(f"cannot read the cluster ({error})", remedy) from None

    def routes(self, namespace: str) -> bool:
        return self._overrides.get(namespace, self.settings.routes(namespace))

    async def fetch_map(self, name: str) -> ConfigData | None:
        """Reads a ConfigMap directly, as the watch may lag when both maps are applied together."""
        try:
            path = path_of("v1", "configmaps", name, namespace=self.queue_namespace)
            return config_data(await self._client.request("GET", path))
        except NotFoundError:
            return None

    def _take_namespace(self, change: Change) -> None:
        word = dig(msgspec.json.decode(change.raw), "metadata", "annotations", _OVERRIDE) or ""
        if change.gone or word.lower() not in ("true", "false"):
            self._overrides.pop(change.key, None)
        else:
            self._overrides[change.key] = word.lower() == "true"

    def _take_map(self, name: str, change: Change) -> None:
        try:
            self._maps[name] = ConfigData() if change.gone else config_data(change.raw)
            settings = read_settings(Merged(self._maps.get(DEFAULTS), self._maps.get(CONFIGS)))
        except InputError as error:
            log.warning("the last good settings stay in use: %s", error)
            return
        if settings != self.settings:
            log.info("took new settings from ConfigMap/%s", name)
            if settings.bypass_auth:
                log.warning("bypassAuth is on, so anyone can name any user")
        self.settings = settings
