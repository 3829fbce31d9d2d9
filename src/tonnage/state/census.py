"""How many pods of a kind sit on each node, kept current as pods come and go."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Generic, Self, TypeVar

from msgspec import Struct

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import NAMESPACE_NAME, Labels
from tonnage.model.pods import AffinityTerm, Pod, PodQuery
from tonnage.model.selectors import Operator, matches
from tonnage.model.volumes import Attachment
from tonnage.state.history import Workload
from tonnage.state.multimap import Multimap

K = TypeVar("K", bound=Hashable)
Label = tuple[str, str]

# Counts that nothing asked for lately are dropped between decisions; they are rebuilt on demand.
_KEPT_COUNTS = 1024
_REPLICATED = frozenset(("ReplicaSet", "ReplicationController", "Deployment", "StatefulSet"))


class Resident(Struct, frozen=True, gc=False):
    """A pod that takes room on a row: bound to it, or holding room there until it can be."""

    pod: Pod
    row: int
    bound: bool
    attachments: tuple[Attachment, ...] = ()
    volumes: FrozenMap[str] = EMPTY  # Claim key -> the existing volume promised to it.

    def counts_like(self, other: "Resident") -> bool:
        return _COUNTED(self) == _COUNTED(other)


_COUNTED = attrgetter(
    "row",
    "bound",
    "attachments",
    "volumes",
    "pod.owner",
    "pod.spec",
    "pod.labels",
    "pod.volume_claims",
    "pod.deleted_at",
)


class Match(Struct, frozen=True, cache_hash=True):
    """The pods that all of the queries find."""

    queries: tuple[PodQuery, ...]
    skip_terminating: bool = False


class QueryIndex(Generic[K]):
    """Narrows many queries to the few that could find a pod, by one label that each insists on."""

    def __init__(self) -> None:
        self._by_label: Multimap[Label | None, K] = Multimap()
        self._last: tuple[Labels, str, tuple[K, ...]] | None = None

    def add(self, query: PodQuery, key: K) -> None:
        for slot in next(needed_labels(query), [None]):
            self._by_label.add(slot, key)
        self.forget()

    def remove(self, query: PodQuery, key: K) -> None:
        for slot in next(needed_labels(query), [None]):
            self._by_label.remove(slot, key)
        self.forget()

    def candidates(self, labels: Labels) -> Iterator[K]:
        if self._by_label:
            for slot in (None, *labels.items()):
                yield from self._by_label[slot]

    def finding(self, pod: Pod, finds: Callable[[K, Pod], bool]) -> tuple[K, ...]:
        """Returns the keys whose queries match the pod. The last answer is cached for the next replica."""
        last = self._last
        if last is None or last[0] != pod.labels or last[1] != pod.namespace:
            found = tuple(key for key in self.candidates(pod.labels) if finds(key, pod))
            last = self._last = pod.labels, pod.namespace, found
        return last[2]

    def forget(self) -> None:
        self._last = None

    def copy(self) -> "QueryIndex[K]":
        twin: QueryIndex[K] = QueryIndex()
        twin._by_label = self._by_label.copy()
        return twin


class Counts:
    """Pods by row. Sparse, as most apps sit on a few of the nodes."""

    def __init__(self) -> None:
        self._all: dict[int, int] = {}
        self._bound: dict[int, int] = {}
        self.total = 0
        # So that a reader who is one change behind can catch up.
        self.changes = 0
        self.added: Resident | None = None  # By the last change, if it added one pod.

    def change(self, resident: Resident, change: int) -> None:
        self.changes += 1
        self.total += change
        self.added = resident if change == 1 else None
        for counts in (self._all, self._bound)[: 1 + resident.bound]:
            if count := counts.pop(resident.row, 0) + change:
                counts[resident.row] = count

    def rows(self, *, bound_only: bool) -> Mapping[int, int]:
        """Returns the pod count by row, leaving out rows with none."""
        return self._bound if bound_only else self._all

    def copy(self) -> "Counts":
        twin = Counts()
        twin._all, twin._bound, twin.changes = self._all.copy(), self._bound.copy(), self.changes
        twin.total = self.total
        return twin


class Census:
    def __init__(self) -> None:
        self.residents: dict[str, Resident] = {}
        self.replicas: dict[Workload, Counts] = {}  # Of the workloads that are spread by default.
        self._unshared_replicas: set[Workload] = set()
        self._namespaces: dict[str, Labels] = {}
        # A Match counts the pods that it finds; a term counts the pods that carry it as anti-affinity.
        self._counts: dict[Match | AffinityTerm, Counts] = {}
        self._unshared: set[Match | AffinityTerm] = set()  # A copy shares counts until they change.
        self._matches: QueryIndex[Match] = QueryIndex()
        self._carriers: Multimap[AffinityTerm, str] = Multimap()
        self._carried: QueryIndex[AffinityTerm] = QueryIndex()
        # So that a new count visits only pods that it may find. Replicas mostly have the same labels.
        self._labelled: Multimap[Labels, str] = Multimap()
        self._including: Multimap[Label, Labels] = Multimap()

    def finds(self, query: PodQuery, pod: Pod) -> bool:
        labels: Mapping[str, str] = EMPTY
        if query.namespace_selector is not None:
            labels = self._namespaces.get(pod.namespace) or {NAMESPACE_NAME: pod.namespace}
        return query.finds(pod.namespace, labels, pod.labels)

    def counts(self, key: Match | AffinityTerm) -> Counts:
        counts = self._counts.pop(key, None) or self._start_counting(key)
        self._counts[key] = counts  # Now the most recently used.
        return counts

    def prepare(self, keys: Iterable[Match | AffinityTerm]) -> None:
        """Starts counting now, so that copies need not each do it again."""
        for key in keys:
            if key not in self._counts:
                self._counts[key] = self._start_counting(key)

    def found_by(self, query: PodQuery) -> Iterator[Resident]:
        def breadth(labels: list[Label]) -> int:
            return sum(len(self._including[label]) for label in labels)

        narrowest = min(needed_labels(query), key=breadth, default=None)
        sets = [each for label in narrowest or () for each in self._including[label]]
        for labels in self._labelled if narrowest is None else sets:
            if query.selector is not None and matches(query.selector, labels):
                residents = (self.residents[key] for key in self._labelled[labels])
                yield from (each for each in residents if self.finds(query, each.pod))

    def terms_against(self, pod: Pod) -> Sequence[AffinityTerm]:
        """The anti-affinity terms of residents, required and preferred, that find this pod."""
        return self._carried.finding(pod, self._repels)

    def add(self, resident: Resident) -> None:
        pod, key = resident.pod, resident.pod.key
        self.residents[key] = resident
        if self._labelled.add(pod.labels, key):
            for label in pod.labels.items():
                self._including.add(label, pod.labels)
        for term in _repulsions(pod):
            if self._carriers.add(term, key):
                self._carried.add(term.pods, term)
        self._tally(resident, 1)

    def remove(self, key: str) -> Resident:
        resident = self.residents.pop(key)
        pod = resident.pod
        if self._labelled.remove(pod.labels, key):
            for label in pod.labels.items():
                self._including.remove(label, pod.labels)
        for term in dict.fromkeys(_repulsions(pod)):
            if self._carriers.remove(term, key):
                self._carried.remove(term.pods, term)
        self._tally(resident, -1)
        return resident

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = FrozenMap({**labels, NAMESPACE_NAME: name})
        self._matches.forget()
        self._carried.forget()
        matches = [key for key in self._counts if isinstance(key, Match)]
        self._drop(key for key in matches if any(q.namespace_selector is not None for q in key.queries))

    def trim(self) -> None:
        self._drop(list(islice(self._counts, max(len(self._counts) - _KEPT_COUNTS, 0))))

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.residents, twin._namespaces = self.residents.copy(), self._namespaces.copy()
        twin._counts, twin._unshared, self._unshared = self._counts.copy(), set(), set()
        twin.replicas, twin._unshared_replicas, self._unshared_replicas = self.replicas.copy(), set(), set()
        twin._matches, twin._carried = self._matches.copy(), self._carried.copy()
        twin._carriers = self._carriers.copy()
        twin._labelled, twin._including = self._labelled.copy(), self._including.copy()
        return twin

    def _finds_all(self, match: Match, pod: Pod) -> bool:
        return all(self.finds(query, pod) for query in match.queries)

    def _repels(self, term: AffinityTerm, pod: Pod) -> bool:
        return self.finds(term.pods, pod)

    def _start_counting(self, key: Match | AffinityTerm) -> Counts:
        counts = Counts()
        if isinstance(key, Match):
            self._matches.add(key.queries[0], key)
            for resident in self.found_by(key.queries[0]):
                if self._finds_all(key, resident.pod) and not _skips(key, resident.pod):
                    counts.change(resident, 1)
        else:
            for resident in map(self.residents.__getitem__, self._carriers[key]):
                counts.change(resident, _repulsions(resident.pod).count(key))
        return counts

    def _tally(self, resident: Resident, change: int) -> None:
        pod = resident.pod
        if workload := replicas_of(pod):
            self._tally_replica(workload, resident, change)
        if not self._counts:
            return
        for key in (*self._matches.finding(pod, self._finds_all), *_repulsions(pod)):
            if key not in self._counts or _skips(key, pod):
                continue
            if key not in self._unshared:
                self._unshared.add(key)
                self._counts[key] = self._counts[key].copy()
            self._counts[key].change(resident, change)

    def _tally_replica(self, workload: Workload, resident: Resident, change: int) -> None:
        if workload not in self._unshared_replicas:
            self._unshared_replicas.add(workload)
            self.replicas[workload] = shared.copy() if (shared := self.replicas.get(workload)) else Counts()
        (counts := self.replicas[workload]).change(resident, change)
        if not counts.total:
            del self.replicas[workload]
            self._unshared_replicas.remove(workload)

    def _drop(self, keys: Iterable[Match | AffinityTerm]) -> None:
        for key in keys:
            del self._counts[key]
            self._unshared.discard(key)
            if isinstance(key, Match):
                self._matches.remove(key.queries[0], key)


def replicas_of(pod: Pod) -> Workload | None:
    """The workload that the pod is spread with by default, as kube-scheduler would."""
    owner = pod.owner
    if owner is None or owner.kind not in _REPLICATED or pod.deleted_at is not None:
        return None
    return pod.namespace, owner.kind, owner.name


def needed_labels(query: PodQuery) -> Iterator[list[Label]]:
    """Yields lists of labels. A pod that the query matches has one label from each list."""
    for requirement in query.selector or ():
        if requirement.operator is Operator.IN:
            yield [(requirement.key, value) for value in dict.fromkeys(requirement.values)]


def _skips(key: Match | AffinityTerm, pod: Pod) -> bool:
    return pod.deleted_at is not None and isinstance(key, Match) and key.skip_terminating


def _repulsions(pod: Pod) -> tuple[AffinityTerm, ...]:
    return pod.spec.anti_affinity + pod.spec.preferred_anti_affinity
