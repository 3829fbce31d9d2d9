"""How many pods of a kind sit on each node, kept current as pods come and go."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, Self, TypeVar

import numpy as np
from msgspec import Struct

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import NAMESPACE_NAME, Labels
from tonnage.model.pods import AffinityTerm, Pod, PodQuery
from tonnage.model.selectors import Operator
from tonnage.model.volumes import Attachment
from tonnage.state.table import Ints

K = TypeVar("K", bound=Hashable)

# Counts that nothing asked for lately are dropped between decisions; they are rebuilt on demand.
_KEPT_COUNTS = 4096


class Resident(Struct, frozen=True, gc=False):
    """A pod that takes room on a row: bound to it, or holding room there until it can be."""

    pod: Pod
    row: int
    bound: bool
    attachments: tuple[Attachment, ...] = ()
    volumes: FrozenMap[str] = EMPTY  # Claim key -> the existing volume promised to it.


class Match(Struct, frozen=True, cache_hash=True):
    """The pods that all of the queries find."""

    queries: tuple[PodQuery, ...]
    skip_terminating: bool = False


class QueryIndex(Generic[K]):
    """Narrows many queries to the few that could find a pod, by one label that each insists on."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str] | None, dict[K, None]] = {}

    @staticmethod
    def _slots(query: PodQuery) -> list[tuple[str, str] | None]:
        for requirement in query.selector or ():
            if requirement.operator is Operator.IN:
                return [(requirement.key, value) for value in set(requirement.values)]
        return [None]

    def add(self, query: PodQuery, key: K) -> None:
        for slot in self._slots(query):
            self._by_label.setdefault(slot, {})[key] = None

    def remove(self, query: PodQuery, key: K) -> None:
        for slot in self._slots(query):
            del self._by_label[slot][key]
            if not self._by_label[slot]:
                del self._by_label[slot]

    def candidates(self, labels: Labels) -> Iterator[K]:
        if self._by_label:
            for slot in (None, *labels.items()):
                yield from self._by_label.get(slot, ())

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._by_label = {slot: keys.copy() for slot, keys in self._by_label.items()}
        return twin


class Counts:
    """Pods by row. Sparse, as most apps sit on a few of the nodes."""

    def __init__(self) -> None:
        self._all: dict[int, int] = {}
        self._bound: dict[int, int] = {}

    def change(self, resident: Resident, change: int) -> None:
        for counts in (self._all, self._bound)[: 1 + resident.bound]:
            if count := counts.pop(resident.row, 0) + change:
                counts[resident.row] = count

    def read(self, *, bound_only: bool) -> tuple[Ints, Ints]:
        """The rows that have any, and how many each has."""
        counts = self._bound if bound_only else self._all
        return np.fromiter(counts, np.int64, len(counts)), np.fromiter(counts.values(), np.int64, len(counts))

    def copy(self) -> "Counts":
        twin = Counts()
        twin._all, twin._bound = self._all.copy(), self._bound.copy()
        return twin


class Census:
    def __init__(self) -> None:
        self.residents: dict[str, Resident] = {}
        self._namespaces: dict[str, Labels] = {}
        # A Match counts the pods that it finds; a term counts the pods that carry it as anti-affinity.
        self._counts: dict[Match | AffinityTerm, Counts] = {}
        self._matches: QueryIndex[Match] = QueryIndex()
        self._carriers: dict[AffinityTerm, int] = {}
        self._carried: QueryIndex[AffinityTerm] = QueryIndex()

    def finds(self, query: PodQuery, pod: Pod) -> bool:
        labels: Mapping[str, str] = EMPTY
        if query.namespace_selector is not None:
            labels = self._namespaces.get(pod.namespace) or {NAMESPACE_NAME: pod.namespace}
        return query.finds(pod.namespace, labels, pod.labels)

    def count(self, key: Match | AffinityTerm, *, bound_only: bool) -> tuple[Ints, Ints]:
        if key not in self._counts:
            self.prepare([key])
        counts = self._counts[key] = self._counts.pop(key)  # Now the most recently used.
        return counts.read(bound_only=bound_only)

    def prepare(self, keys: Iterable[Match | AffinityTerm]) -> None:
        """Starts counting for many keys in one pass over the residents."""
        new = {key: Counts() for key in keys if key not in self._counts}
        for key in new:
            if isinstance(key, Match):
                self._matches.add(key.queries[0], key)
        verdicts: dict[Hashable, list[Counts]] = {}  # Replicas share a verdict.
        for resident in self.residents.values() if new else ():
            pod = resident.pod
            kind = pod.namespace, pod.labels, pod.spec, pod.deleted_at is None
            if (hits := verdicts.get(kind)) is None:
                hits = verdicts[kind] = [new[key] for key in self._keys_of(pod) if key in new]
            for counts in hits:
                counts.change(resident, 1)
        self._counts.update(new)

    def terms_against(self, pod: Pod) -> list[AffinityTerm]:
        """The anti-affinity terms of residents, required and preferred, that find this pod."""
        return [term for term in self._carried.candidates(pod.labels) if self.finds(term.pods, pod)]

    def add(self, resident: Resident) -> None:
        self.residents[resident.pod.key] = resident
        self._tally(resident, 1)

    def remove(self, key: str) -> Resident:
        resident = self.residents.pop(key)
        self._tally(resident, -1)
        return resident

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = FrozenMap({**labels, NAMESPACE_NAME: name})
        matches = [key for key in self._counts if isinstance(key, Match)]
        self._drop(key for key in matches if any(q.namespace_selector is not None for q in key.queries))

    def trim(self) -> None:
        self._drop(list(self._counts)[:-_KEPT_COUNTS])

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.residents, twin._namespaces = self.residents.copy(), self._namespaces.copy()
        twin._counts = {key: counts.copy() for key, counts in self._counts.items()}
        twin._matches, twin._carried = self._matches.copy(), self._carried.copy()
        twin._carriers = self._carriers.copy()
        return twin

    def _is_match(self, match: Match, pod: Pod) -> bool:
        if match.skip_terminating and pod.deleted_at is not None:
            return False
        return all(self.finds(query, pod) for query in match.queries)

    def _keys_of(self, pod: Pod) -> list[Match | AffinityTerm]:
        return [
            *(m for m in self._matches.candidates(pod.labels) if self._is_match(m, pod)),
            *_repulsions(pod),
        ]

    def _tally(self, resident: Resident, change: int) -> None:
        pod = resident.pod
        for term in _repulsions(pod):
            before = self._carriers.pop(term, 0)
            if before + change:
                self._carriers[term] = before + change
            if not before:
                self._carried.add(term.pods, term)
            elif not before + change:
                self._carried.remove(term.pods, term)
        for key in self._keys_of(pod):
            if key in self._counts:
                self._counts[key].change(resident, change)

    def _drop(self, keys: Iterable[Match | AffinityTerm]) -> None:
        for key in keys:
            del self._counts[key]
            if isinstance(key, Match):
                self._matches.remove(key.queries[0], key)


def _repulsions(pod: Pod) -> tuple[AffinityTerm, ...]:
    return pod.spec.anti_affinity + pod.spec.preferred_anti_affinity
