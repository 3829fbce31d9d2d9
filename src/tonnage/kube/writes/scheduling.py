"""A scheduler's writes to pods and volumes, made as kube-scheduler makes them."""

import time

from tonnage.kube.client.errors import (
    ApiError,
    ChangedError,
    DisruptionBudgetError,
    NotFoundError,
    ThrottledError,
    UnauthorizedError,
)
from tonnage.kube.client.store import Store, path
from tonnage.kube.wire.kinds import KINDS
from tonnage.kube.writes.fields import Json, shown, timestamp
from tonnage.model.plan import Placement
from tonnage.model.pods import DETACHED_FROM, TEMPLATE_HASH, Phase, Pod
from tonnage.model.taints import STEERING
from tonnage.model.volumes import VolumeClaim
from tonnage.ports.errors import ConflictError, UnansweredError

_POD, _VOLUME, _CLAIM = KINDS["Pod"], KINDS["PersistentVolume"], KINDS["PersistentVolumeClaim"]
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


async def bind(store: Store, pod: Pod, node: str) -> None:
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid},
        "target": {"kind": "Node", "name": node},
    }
    try:
        # A bind cannot be undone, and the next leader may give the same room to another pod.
        await store.client.request("POST", path(_POD, pod.key, "binding"), binding, within_term=True)
    except ChangedError:
        stored = await store.find(_POD, pod)
        if stored is None or stored["spec"].get("nodeName") != node:
            raise


async def bind_volume(store: Store, claim: VolumeClaim, placement: Placement) -> None:
    """Starts binding a volume claim. The volume controller, or the provisioner, completes it."""
    stored = await store.get(_CLAIM, claim.key)
    if stored["spec"].get("volumeName"):
        return
    if volume := placement.volumes.get(claim.key):
        await _reserve(store, volume, stored["metadata"])
        return
    selected = (stored["metadata"].get("annotations") or {}).get(_SELECTED_NODE)
    if not selected:
        await store.patch(_CLAIM, stored, {"metadata": {"annotations": {_SELECTED_NODE: placement.node}}})
    elif selected != placement.node:
        raise ConflictError(f"volume claim {claim.key} is already being provisioned for {selected}")


async def _reserve(store: Store, volume: str, claim: Json) -> None:
    stored = await store.get(_VOLUME, volume)
    identity = {field: claim[field] for field in ("namespace", "name", "uid")}
    if holder := stored["spec"].get("claimRef"):
        # One that an administrator reserved by name has no uid yet.
        if any((holder.get(field) or value) != value for field, value in identity.items()):
            raise ConflictError(f"volume {volume} belongs to {holder.get('namespace')}/{holder.get('name')}")
        return
    reference = {"apiVersion": "v1", "kind": _CLAIM.name, "resourceVersion": claim["resourceVersion"]}
    patch = {
        "metadata": {"annotations": {_BOUND_BY_CONTROLLER: "yes"}},
        "spec": {"claimRef": reference | identity},
    }
    await store.patch(_VOLUME, stored, patch)


async def mark_unschedulable(store: Store, pod: Pod, message: str) -> None:
    def change(stored: Json) -> Json:
        if stored["spec"].get("nodeName") or stored["spec"].get("schedulingGates"):
            return {}
        listed = {found["type"]: found for found in stored["status"].get("conditions") or ()}
        before = listed.get("PodScheduled", {})
        after = before | {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": shown(message),
        }
        if after == before:
            return {}
        if before.get("status") != "False":
            after["lastTransitionTime"] = timestamp(time.time())
        return {"status": {"conditions": list((listed | {"PodScheduled": after}).values())}}

    await store.amend(_POD, pod, change, "status")


async def nominate(store: Store, pod: Pod, node: str) -> None:
    def change(stored: Json) -> Json:
        if stored["spec"].get("nodeName") or stored["status"].get("nominatedNodeName", "") == node:
            return {}
        return {"status": {"nominatedNodeName": node or None}}

    await store.amend(_POD, pod, change, "status")


async def steer(store: Store, pod: Pod, value: str) -> None:
    toleration = {"key": STEERING.key, "operator": "Equal", "value": value, "effect": STEERING.effect.value}

    def change(stored: Json) -> Json:
        present = stored["spec"].get("tolerations", [])
        if stored["spec"].get("nodeName") or toleration in present:
            return {}
        return {"spec": {"tolerations": [*present, toleration]}}

    await store.amend(_POD, pod, change)


async def detach(store: Store, pod: Pod) -> bool:
    """Removes the one label by which a ReplicaSet's selector differs from its Deployment's and Service's."""
    name, template_hash = pod.owner.name if pod.owner else "", pod.labels.get(TEMPLATE_HASH)
    if not (template_hash and name.endswith(f"-{template_hash}")):
        return False
    change = {"metadata": {"labels": {TEMPLATE_HASH: None}, "annotations": {DETACHED_FROM: name}}}
    try:
        await store.amend(_POD, pod, lambda stored: change)
    except ApiError as error:
        if isinstance(error, UnansweredError | ConflictError | ThrottledError | UnauthorizedError):
            raise
        return False  # Tonnage lacks the right, or a webhook forbids it.
    return True


async def reattach(store: Store, pod: Pod) -> None:
    template_hash = pod.annotations[DETACHED_FROM].rpartition("-")[2]
    change = {"metadata": {"labels": {TEMPLATE_HASH: template_hash}, "annotations": {DETACHED_FROM: None}}}
    await store.amend(_POD, pod, lambda stored: change)


async def fail(store: Store, pod: Pod, reason: str, message: str) -> None:
    def change(stored: Json) -> Json:
        if stored["status"].get("phase") in (Phase.SUCCEEDED, Phase.FAILED):
            return {}
        if node := stored["spec"].get("nodeName"):
            raise ConflictError(f"pod {pod.key} has been bound to {node}")
        return {"status": {"phase": Phase.FAILED.value, "reason": reason, "message": shown(message)}}

    await store.amend(_POD, pod, change, "status")


async def evict(store: Store, pod: Pod, grace_seconds: int | None, *, dry_run: bool) -> None:
    options = only(pod.uid) | ({"dryRun": ["All"]} if dry_run else {})
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": options,
    }
    try:
        await store.client.request("POST", path(_POD, pod.key, "eviction"), eviction)
    except NotFoundError:
        return
    except ApiError as error:
        overlap = "more than one PodDisruptionBudget" in error.detail
        if not overlap and not isinstance(error, DisruptionBudgetError | ChangedError):
            raise
        # The server asks the budget before it looks at the uid, so it may have spoken of a successor.
        if await store.find(_POD, pod) is None:
            return
        if overlap:
            raise DisruptionBudgetError(f"evict {pod.key}", error.detail, error.status) from error
        raise


def only(uid: str) -> Json:
    """Returns the options that keep a deletion from hitting a successor of the same name."""
    return {"preconditions": {"uid": uid}} if uid else {}
