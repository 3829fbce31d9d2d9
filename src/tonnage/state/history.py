"""What has lately happened to nodes and workloads, which paces what is done to them next."""

import copy
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from tonnage.model.pods import Pod

HOUR = 3600.0
Workload = tuple[str, str, str]


def workload_of(pod: Pod) -> Workload:
    return (pod.namespace, pod.owner.kind, pod.owner.name) if pod.owner else (pod.namespace, "Pod", pod.name)


class Unneeded(NamedTuple):
    """Since when a node has been seen to be a candidate for one reason, without a break."""

    identity: object
    reason: str
    since: float


class History:
    """Recent events. Only a running controller records them, and a restart forgets them."""

    def __init__(self) -> None:
        self.since = -math.inf  # Nothing is known of pods that left before this.
        self.pod_events: dict[str, float] = {}  # By node: when a pod last came or went.
        self.evictions: list[tuple[float, Workload]] = []  # To save money, in the last hour.
        self.deletions: list[float] = []  # Of nodes, in the last hour.
        self.used_at: dict[str, float] = {}  # By node: when a pod or a hold last left it.
        self.unneeded: dict[str, Unneeded] | None = None  # By node. None while nobody keeps these clocks.
        self.hurried: set[str] = set()  # Deleted claims whose drain is to wait for nothing.
        self.spot_moved_at = -math.inf  # When nodes last went back to spot, or a spot node was lost.

    @property
    def is_live(self) -> bool:
        return self.since > -math.inf

    def evicted(self, pods: Iterable[Pod], now: float) -> None:
        recent = [each for each in self.evictions if each[0] > now - HOUR]
        self.evictions = recent + [(now, workload_of(pod)) for pod in pods]

    def deleted(self, now: float) -> None:
        self.deletions = [at for at in self.deletions if at > now - HOUR] + [now]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.pod_events, twin.used_at = self.pod_events.copy(), self.used_at.copy()
        twin.unneeded, twin.hurried = copy.copy(self.unneeded), self.hurried.copy()
        return twin
