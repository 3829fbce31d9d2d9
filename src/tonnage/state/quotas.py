"""Each namespace's ResourceQuotas, and the pods that count against them."""

from collections.abc import Mapping
from typing import Self

from tonnage.model.pods import Pod, PodSpec
from tonnage.model.quotas import ResourceQuota


class Quotas:
    def __init__(self) -> None:
        self.by_key: dict[str, ResourceQuota] = {}
        self._pods: dict[str, dict[PodSpec, int]] = {}  # By namespace.

    def count(self, pod: Pod, change: int) -> None:
        specs = self._pods.setdefault(pod.namespace, {})
        if left := specs.pop(pod.spec, 0) + change:
            specs[pod.spec] = left
        elif not specs:
            del self._pods[pod.namespace]

    def pods_in(self, namespace: str) -> Mapping[PodSpec, int]:
        """How many unfinished pods of each spec there are."""
        return self._pods.get(namespace, {})

    def copy(self) -> Self:
        twin = type(self)()
        twin.by_key = self.by_key.copy()
        twin._pods = {namespace: specs.copy() for namespace, specs in self._pods.items()}
        return twin
