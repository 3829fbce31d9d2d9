"""Reads the Leases and the status ConfigMap by which Karpenter and Cluster Autoscaler show that they run."""

import logging
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from tonnage.kube.autoscaler import AutoscalerObjects
from tonnage.kube.client.errors import ForbiddenError
from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.informers.watch import list_all, parse
from tonnage.model.coexistence import OtherController, Sign

log = logging.getLogger(__name__)

LEASES = {
    OtherController.KARPENTER: "karpenter-leader-election",
    OtherController.CLUSTER_AUTOSCALER: "cluster-autoscaler",
}
STATUS_MAP = AutoscalerObjects().status_map

_OURSELVES = "tonnage"  # As a field manager.
_LEASE_LASTS = 60  # Long enough for another replica to take over, and for clocks that differ a little.
_STATUS_LASTS = 90
_GROUP_NAME = re.compile(r"^[ \t-]*name:[ \t]*[\"']?([^\s\"']+)", re.IGNORECASE | re.MULTILINE)  # Or as text.


class _Manager(Struct):
    manager: str = ""
    time: datetime | None = None
    fields: dict[str, Any] = field(default_factory=dict, name="fieldsV1")


class _Metadata(Struct, rename="camel"):
    name: str
    namespace: str
    managed_fields: tuple[_Manager, ...] = ()

    def writers(self, section: str, key: str) -> list[_Manager]:
        return [each for each in self.managed_fields if f"f:{key}" in each.fields.get(f"f:{section}", ())]


class _LeaseSpec(Struct, rename="camel"):
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class _Stored(Struct):
    metadata: _Metadata
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)
    data: dict[str, str] = field(default_factory=dict)


class SignReader:
    """Lists each Lease and ConfigMap by name in all namespaces, which needs a right to that name alone."""

    def __init__(
        self, client: ApiClient, others: Collection[OtherController], ours: AutoscalerObjects | None
    ) -> None:
        self._client, self._others, self._ours = client, others, ours
        self._refused: set[str] = set()

    async def read(self) -> Sequence[Sign]:
        signs: list[Sign | None] = []
        for other, name in LEASES.items():
            leases = await self._named("coordination.k8s.io/v1", "leases", name, other)
            signs += [_renewal(other, lease) for lease in leases]
        signs += map(
            self._status,
            await self._named("v1", "configmaps", STATUS_MAP, OtherController.CLUSTER_AUTOSCALER),
        )
        return list(filter(None, signs))

    async def _named(self, api_version: str, plural: str, name: str, other: OtherController) -> list[_Stored]:
        if other not in self._others:
            return []
        where = path_of(api_version, plural)
        try:
            listed = await list_all(self._client, where, {"fieldSelector": f"metadata.name={name}"})
        except ForbiddenError:
            if name not in self._refused:
                self._refused.add(name)
                problem = "Tonnage is not allowed to list %s named %s, so it may miss a running %s. %s"
                log.warning(problem, plural, name, other, "Apply `tonnage manifests rbac` again")
            return []
        return [parse(where, raw, _Stored) for raw in listed]

    def _status(self, stored: _Stored) -> Sign | None:
        metadata, ours = stored.metadata, self._ours
        writers = [each for each in metadata.writers("data", "status") if each.manager != _OURSELVES]
        if not (times := [each.time.timestamp() for each in writers if each.time]):
            return None
        text = stored.data.get("status", "")
        names = frozenset(name.lower() for name in _GROUP_NAME.findall(text))
        return Sign(
            OtherController.CLUSTER_AUTOSCALER,
            f"ConfigMap {metadata.namespace}/{metadata.name}",
            max(times),
            _STATUS_LASTS,
            None if not names and "Initializing" in text else names,
            ours is not None and (ours.namespace, ours.status_map) == (metadata.namespace, metadata.name),
        )


def _renewal(other: OtherController, lease: _Stored) -> Sign | None:
    """Returns a Lease's last renewal, unless Tonnage made it, having taken that Lease over."""
    metadata, spec = lease.metadata, lease.spec
    if not spec.renew_time or any(
        each.manager == _OURSELVES for each in metadata.writers("spec", "renewTime")
    ):
        return None
    lasts = max(_LEASE_LASTS, 2 * spec.lease_duration_seconds)
    return Sign(other, f"Lease {metadata.namespace}/{metadata.name}", spec.renew_time.timestamp(), lasts)
