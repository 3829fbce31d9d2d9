"""Hashes that outlive the process: of what a claim was made from, and of a kind of pod."""

import hashlib
import json
from functools import lru_cache

import msgspec

from tonnage.model.labels import Labels
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.status import ClassStatus

POOL_HASH, CLASS_HASH = "tonnage.sh/nodepool-hash", "tonnage.sh/nodeclass-hash"
STATUS_HASH = "tonnage.sh/nodeclass-status-hash"  # Of the images and the version that it was ordered with.
ADOPTED = "tonnage.sh/adopted"  # On a claim that Tonnage did not buy.

# Change it with anything that changes the hash of an unchanged object. Claims are then stamped anew.
_VERSION = "v1:"
OUTDATED = f"{_VERSION}outdated"  # The stamp of a claim that had drifted before it had a hash.

_CLASS_FIELDS = (
    *("image_family", "os_disk_gb", "max_pods", "fips", "encryption_at_host", "vtpm", "secure_boot"),
    *("gpu_driver", "artifact_streaming"),
)
# The API server fills these in, and a file of the same class may leave them out.
_KUBELET_DEFAULTS = {
    "cpuManagerPolicy": "none",
    "cpuCFSQuota": True,
    "cpuCFSQuotaPeriod": "100ms",
    "topologyManagerPolicy": "none",
    "containerLogMaxSize": "50Mi",
    "containerLogMaxFiles": 5,
}


def stamp(annotations: Labels, key: str) -> str | None:
    """Returns the hash in an annotation, or None if this release cannot compare it."""
    value = annotations.get(key, "")
    return value if value.startswith(_VERSION) else None


@lru_cache(maxsize=1024)
def pool_hash(pool: NodePool) -> str:
    return _digest(
        {
            "labels": dict(pool.labels),
            "annotations": dict(pool.annotations),
            "taints": sorted(map(str, pool.taints)),
            "startupTaints": sorted(map(str, pool.startup_taints)),
            "nodeClass": pool.node_class,
            "expireAfter": None if pool.expire_after is None else round(pool.expire_after),
            "grace": None if pool.termination_grace is None else round(pool.termination_grace),
        }
    )


@lru_cache(maxsize=1024)
def class_hash(node_class: NodeClass) -> str:
    """Hashes a node class. As in Karpenter, tags are left out: they are no reason to replace a node."""
    plain = {field: getattr(node_class, field) for field in _CLASS_FIELDS}
    documents = {
        "kubelet": _KUBELET_DEFAULTS | json.loads(node_class.kubelet_json or "{}"),
        "linux": json.loads(node_class.linux_os_config_json or "{}"),
        "dns": json.loads(node_class.local_dns_json or "{}"),
    }
    return _digest({**plain, **documents, "subnet_id": node_class.subnet_id.lower()})


def status_hash(status: ClassStatus) -> str:
    return _digest(
        {"images": sorted(image.id for image in status.images), "version": status.kubernetes_version}
    )


@lru_cache(maxsize=2**14)
def kind_hash(*parts: object) -> str:
    """Hashes what the pods of one kind share, such as their spec."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:16]


def _digest(fields: dict[str, object]) -> str:
    return _VERSION + hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
