"""Cluster Autoscaler's taints and annotations."""

from tonnage.model.group_policy import GroupPolicy
from tonnage.model.nodes import Node
from tonnage.model.taints import Taint

_DOMAIN = "cluster-autoscaler.kubernetes.io"

SAFE_TO_EVICT = f"{_DOMAIN}/safe-to-evict"
SAFE_VOLUMES = f"{_DOMAIN}/safe-to-evict-local-volumes"
EVICT_DAEMON = f"{_DOMAIN}/enable-ds-eviction"
DAEMON_POD = f"{_DOMAIN}/daemonset-pod"
SCALE_UP_DELAY = f"{_DOMAIN}/pod-scale-up-delay"
SCALE_DOWN_DISABLED = f"{_DOMAIN}/scale-down-disabled"
DELAY_DELETION = f"delay-deletion.{_DOMAIN}/"

# Both have the Unix time at which they were set as their value.
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
CANDIDATE = "DeletionCandidateOfClusterAutoscaler"

_STARTUP_PREFIXES = (f"startup-taint.{_DOMAIN}/", f"ignore-taint.{_DOMAIN}/")
_STATUS_PREFIXES = (f"status-taint.{_DOMAIN}/", "node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


def is_startup(taint: Taint, policy: GroupPolicy) -> bool:
    prefixes = _STARTUP_PREFIXES + policy.startup_taint_prefixes
    return taint.key in policy.startup_taints or taint.key.startswith(prefixes)


def is_lasting(taint: Taint, policy: GroupPolicy) -> bool:
    """Whether the taint says what kind of node this is, and not how one node is doing."""
    passing = taint.key in (TO_BE_DELETED, CANDIDATE, *policy.status_taints)
    return not (passing or taint.key.startswith(_STATUS_PREFIXES) or is_startup(taint, policy))


def has_taint(node: Node, key: str) -> bool:
    return any(taint.key == key for taint in node.taints)


def candidate_since(node: Node) -> float | None:
    stamps = (taint.value for taint in node.taints if taint.key == CANDIDATE)
    return next((float(stamp) for stamp in stamps if stamp.isascii() and stamp.isdigit()), None)
