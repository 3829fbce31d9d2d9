"""Tells which workloads already have their pods in the input."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tonnage.kube.decode.selectors import label_selector
from tonnage.kube.wire.kinds import kind_of
from tonnage.kube.wire.workloads import ReplicaSet, Workload
from tonnage.model.labels import Labels
from tonnage.model.pods import TEMPLATE_HASH, Pod
from tonnage.model.selectors import Operator, matches

POD_NAME = "statefulset.kubernetes.io/pod-name"
JOB_NAME = "job-name"

# The label by which a pod shows what made it, after a tool has stripped its owner reference.
_MARKS = {TEMPLATE_HASH: "Deployment", POD_NAME: "StatefulSet", JOB_NAME: "Job"}

Identity = tuple[str, str, str]  # Kind, namespace and name.


def _identity(workload: Workload) -> Identity:
    return kind_of(workload).name, workload.metadata.home, workload.metadata.name


class Ownership:
    def __init__(self, workloads: Iterable[Workload], pods: Iterable[Pod]) -> None:
        self._present = {_identity(workload): workload for workload in workloads}
        self._owned: Counter[Identity] = Counter()
        # Pods whose workload only a selector can tell: by its kind, the namespace and each label.
        self._unregistered: defaultdict[tuple[str, str, str], Counter[Labels]] = defaultdict(Counter)
        for pod in pods:
            self._count(pod)

    def managed(self, workload: Workload) -> bool:
        """Whether this is a ReplicaSet whose Deployment is in the input."""
        return isinstance(workload, ReplicaSet) and self._parent(workload) in self._present

    def pods_of(self, workload: Workload) -> int:
        kind, namespace, _ = identity = _identity(workload)
        selector = label_selector(workload.spec.selector)
        if not selector:
            return self._owned[identity]
        exact = (
            f"{n.key}={n.values[0]}" for n in selector if n.operator is Operator.IN and len(n.values) == 1
        )
        candidates = min((self._unregistered[kind, namespace, label] for label in ("", *exact)), key=len)
        return self._owned[identity] + sum(n for labels, n in candidates.items() if matches(selector, labels))

    def _count(self, pod: Pod) -> None:
        if pod.owner is None:
            kind = next((kind for label, kind in _MARKS.items() if label in pod.labels), "")
            if kind == "Job":
                self._owned[kind, pod.namespace, pod.labels[JOB_NAME]] += 1
            elif kind:
                self._add_stray(kind, pod)
            return
        owner = pod.owner.kind, pod.namespace, pod.owner.name
        self._owned[owner] += 1
        if pod.owner.kind != "ReplicaSet":
            return
        suffix = f"-{pod.labels.get(TEMPLATE_HASH)}"
        if replica_set := self._present.get(owner):
            if parent := self._parent(replica_set):
                self._owned[parent] += 1
        elif pod.owner.name.endswith(suffix):
            # The name is surer than a selector, which a canary's pods may match too.
            self._owned["Deployment", pod.namespace, pod.owner.name.removesuffix(suffix)] += 1
        else:
            self._add_stray("Deployment", pod)

    def _add_stray(self, kind: str, pod: Pod) -> None:
        for label in ("", *(f"{key}={value}" for key, value in pod.labels.items())):
            self._unregistered[kind, pod.namespace, label][pod.labels] += 1

    @staticmethod
    def _parent(workload: Workload) -> Identity | None:
        owner = workload.metadata.controller
        return (owner.kind, workload.metadata.home, owner.name) if owner else None
