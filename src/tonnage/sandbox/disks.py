"""AKS's storage classes for Azure disks, and a driver that makes, attaches and reclaims their volumes."""

import asyncio
import contextlib

import msgspec
import yaml

from tonnage.kube.client.errors import ChangedError, NotFoundError
from tonnage.kube.client.http import MERGE_PATCH, ApiClient, path_of
from tonnage.kube.informers.watch import Change, Watcher
from tonnage.model.labels import DISK_ZONE, ZONE_KEYS
from tonnage.model.volumes import AZURE_DISK
from tonnage.sandbox.hosts import Json
from tonnage.sandbox.work_queue import WorkQueue
from tonnage.sim.azure.account import Account

_SKUS = {
    "default": "StandardSSD_LRS",
    "managed": "StandardSSD_LRS",
    "managed-csi": "StandardSSD_LRS",
    "managed-premium": "Premium_LRS",
    "managed-csi-premium": "Premium_LRS",
}
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_ATTACHMENTS = path_of("storage.k8s.io/v1", "volumeattachments")
_ATTACHER = "external-attacher/sandbox"
_DETACH_SECONDS = 3.0


def storage_classes() -> str:
    is_default = {"storageclass.kubernetes.io/is-default-class": "true"}
    return yaml.safe_dump_all(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name, "annotations": is_default if name == "default" else {}},
            "provisioner": AZURE_DISK,
            "parameters": {"skuName": sku},
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        for name, sku in _SKUS.items()
    )


class Disks:
    """A disk driver. The controller manager says when to make, attach, detach and delete a volume."""

    def __init__(self, client: ApiClient, account: Account) -> None:
        self._client, self._account = client, account
        self._unserved: dict[str, Json] = {}
        self._claims = WorkQueue(self._provision, workers=4)
        self._released = WorkQueue(self._reclaim, workers=2)
        self._attachments = WorkQueue(self._attach_or_detach, workers=16)

    async def run(self) -> None:
        claims = Watcher(self._client, path_of("v1", "persistentvolumeclaims"), self._claim_changed)
        volumes = Watcher(self._client, path_of("v1", "persistentvolumes"), self._volume_changed)
        attachments = Watcher(self._client, _ATTACHMENTS, lambda change: self._attachments.add(change.key))
        async with asyncio.TaskGroup() as owner:
            for part in (claims, volumes, attachments, self._claims, self._released, self._attachments):
                owner.create_task(part.run(), name=f"disks: {type(part).__name__}")

    def _claim_changed(self, change: Change) -> None:
        claim = msgspec.json.decode(change.raw)
        if change.gone or _annotation(claim, _PROVISIONER) != AZURE_DISK or claim["spec"].get("volumeName"):
            self._unserved.pop(change.key, None)
        else:
            self._unserved[change.key] = claim
            self._claims.add(change.key)

    def _volume_changed(self, change: Change) -> None:
        volume = msgspec.json.decode(change.raw)
        if change.gone or _annotation(volume, _PROVISIONED_BY) != AZURE_DISK:
            return
        if (volume["status"]["phase"], volume["spec"]["persistentVolumeReclaimPolicy"]) == (
            "Released",
            "Delete",
        ):
            self._released.add(change.key)

    async def _provision(self, key: str) -> None:
        if (claim := self._unserved.get(key)) is None:
            return
        class_path = path_of("storage.k8s.io/v1", "storageclasses", claim["spec"]["storageClassName"])
        if (storage_class := await self._get(class_path)) is None:
            return
        if node_name := _annotation(claim, _SELECTED_NODE):
            if (node := await self._get(path_of("v1", "nodes", node_name))) is None:
                await self._hand_back(claim)
                return
            zone = node["metadata"].get("labels", {}).get(DISK_ZONE, "")
        elif storage_class["volumeBindingMode"] == "Immediate":
            zone = _first_zone(storage_class) or self._account.zone_label(1)
        else:
            return
        with contextlib.suppress(ChangedError):  # We have made it already.
            volume = self._volume(claim, storage_class, zone)
            await self._client.request("POST", path_of("v1", "persistentvolumes"), volume)

    async def _hand_back(self, claim: Json) -> None:
        """Tells the scheduler to choose another node."""
        metadata = claim["metadata"]
        path = path_of("v1", "persistentvolumeclaims", metadata["name"], namespace=metadata["namespace"])
        patch = {"resourceVersion": metadata["resourceVersion"], "annotations": {_SELECTED_NODE: None}}
        await self._client.request("PATCH", path, {"metadata": patch}, content_type=MERGE_PATCH)

    async def _attach_or_detach(self, name: str) -> None:
        path, request = f"{_ATTACHMENTS}/{name}", self._client.request
        if (attachment := await self._get(path)) is None:
            return
        with contextlib.suppress(NotFoundError):
            if "deletionTimestamp" in attachment["metadata"]:
                await asyncio.sleep(_DETACH_SECONDS)
                await request("PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH)
            elif not attachment["status"]["attached"]:
                await request(
                    "PATCH", path, {"metadata": {"finalizers": [_ATTACHER]}}, content_type=MERGE_PATCH
                )
                await request(
                    "PATCH", f"{path}/status", {"status": {"attached": True}}, content_type=MERGE_PATCH
                )

    async def _reclaim(self, name: str) -> None:
        with contextlib.suppress(NotFoundError):
            await self._client.request("DELETE", path_of("v1", "persistentvolumes", name))

    async def _get(self, path: str) -> Json | None:
        try:
            return msgspec.json.decode(await self._client.request("GET", path), type=Json)
        except NotFoundError:
            return None

    def _volume(self, claim: Json, storage_class: Json, zone: str) -> Json:
        metadata, spec = claim["metadata"], claim["spec"]
        name = f"pvc-{metadata['uid']}"
        in_zone = {"key": DISK_ZONE, "operator": "In", "values": [zone]}
        return {
            "metadata": {"name": name, "annotations": {_PROVISIONED_BY: AZURE_DISK}},
            "spec": {
                **{key: spec[key] for key in ("accessModes", "volumeMode", "storageClassName")},
                "capacity": {"storage": spec["resources"]["requests"]["storage"]},
                "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
                "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
                "csi": {
                    "driver": AZURE_DISK,
                    "volumeHandle": self._account.id(f"Microsoft.Compute/disks/{name}"),
                },
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
            },
        }


def _annotation(manifest: Json, key: str) -> str:
    return str(manifest["metadata"].get("annotations", {}).get(key, ""))


def _first_zone(storage_class: Json) -> str:
    terms = storage_class.get("allowedTopologies", ())
    expressions = (each for term in terms for each in term.get("matchLabelExpressions", ()))
    return next((str(each["values"][0]) for each in expressions if each["key"] in ZONE_KEYS), "")
