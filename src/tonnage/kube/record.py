"""The ConfigMap that holds what a restart must not forget, with a key for each installation."""

import base64
import logging

from tonnage.kube.client.errors import NotFoundError
from tonnage.kube.client.http import APPLY_PATCH, ApiClient, path_of
from tonnage.kube.client.preflight import Right
from tonnage.kube.informers.watch import parse
from tonnage.kube.writes.fields import Json

log = logging.getLogger(__name__)

NAME = "tonnage-state"


class RecordMap:
    def __init__(self, client: ApiClient, namespace: str, key: str) -> None:
        self._client, self._key = client, key
        self._path = path_of("v1", "configmaps", NAME, namespace=namespace)
        self._title = f"ConfigMap {namespace}/{NAME}"
        self.rights = [Right("configmaps", verb, NAME, namespace) for verb in ("get", "create", "patch")]

    async def read(self) -> bytes | None:
        """Returns our record or, as our key changes with some flags, failing that another."""
        try:
            stored = parse(self._path, await self._client.request("GET", self._path), Json)
        except NotFoundError:
            stored = {}
        records = stored.get("binaryData") or {}
        if not records:
            log.warning("%s holds no record, as at a first start, so nothing is remembered", self._title)
            return None
        return base64.b64decode(records.get(self._key) or next(iter(records.values())))

    async def write(self, packed: bytes) -> None:
        """Applies our key alone. Server-side apply is the only creation that RBAC can limit to one name."""
        data = {self._key: base64.b64encode(packed).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "binaryData": data}
        params = {"fieldManager": self._key[-128:], "force": "true"}
        await self._client.request("PATCH", self._path, body, params=params, content_type=APPLY_PATCH)
