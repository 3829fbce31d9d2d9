"""Merge patches for pools and node classes. Their specs are the operator's."""

from collections.abc import Sequence

from tonnage.kube.decode.fields import CLASS_FINALIZER
from tonnage.kube.writes import fields
from tonnage.kube.writes.fields import Json
from tonnage.model.nodes import Condition
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.resources import NODES
from tonnage.model.status import ClassStatus, PoolStatus


def class_patch(stored: Json, old: NodeClass, new: NodeClass) -> Json:
    changed: Json = {}
    if annotations := fields.without_hashes(fields.changes(old.annotations, new.annotations)):
        changed["annotations"] = annotations
    if old.finalized != new.finalized:
        changed["finalizers"] = fields.finalizers(stored["metadata"], CLASS_FINALIZER, new.finalized)
    return {"metadata": changed} if changed else {}


def class_status_patch(stored: Json, node_class: NodeClass, status: ClassStatus, now: float) -> Json:
    images = [
        {"id": image.id, "requirements": list(map(fields.requirement, image.requirements))}
        for image in status.images
    ]
    wanted = {"images": images, "kubernetesVersion": status.kubernetes_version or None}
    return _status_patch(stored, wanted, status.conditions, node_class.generation, now)


def pool_status_patch(stored: Json, pool: NodePool, status: PoolStatus, now: float) -> Json:
    resources = fields.quantities(status.resources) | {NODES: str(status.nodes)}
    wanted = {"nodes": status.nodes, "resources": resources}
    return _status_patch(stored, wanted, status.conditions, pool.generation, now)


def _status_patch(stored: Json, wanted: Json, ours: Sequence[Condition], generation: int, now: float) -> Json:
    status = stored.get("status") or {}
    before = status.get("conditions") or []
    written = fields.conditions(ours, before, generation, now)
    merged = {condition["type"]: condition for condition in (*before, *written)}
    changed = fields.replacing(status, wanted | {"conditions": list(merged.values())})
    return {"status": changed} if changed else {}
