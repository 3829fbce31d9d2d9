"""The controllers that Tonnage takes the place of, and the signs that one of them still runs."""

from enum import StrEnum

from msgspec import Struct


class OtherController(StrEnum):
    KARPENTER = "karpenter"
    CLUSTER_AUTOSCALER = "cluster-autoscaler"
    YUNIKORN = "yunikorn"


class Sign(Struct, frozen=True):
    rival: OtherController
    source: str  # Such as "Lease kube-system/cluster-autoscaler".
    at: float  # When the other controller last wrote it.
    lasts: float  # For this long after that, the controller counts as running.
    groups: frozenset[str] | None = None  # Those that it names, in lower case. None: it does not tell.
    is_our_status: bool = False  # It is the ConfigMap that Tonnage would write too.
