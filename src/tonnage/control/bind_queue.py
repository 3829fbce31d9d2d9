"""The order in which binds are sent when they are decided faster than the API server takes them."""

import asyncio
import heapq
import itertools
from collections.abc import Hashable

from tonnage.model.pods import Pod
from tonnage.state.census import needed_labels
from tonnage.state.view import View

_Rank = tuple[int, int, int]  # Minus the priority, the round, and the number in order of arrival.
_ANY_LABEL = None


class BindQueue(asyncio.Queue[str]):
    """Of pods' keys: by priority, and then each workload in turn, so that none waits for another's burst.

    Room and quota are taken already, so the order decides nothing about them. But affinity and spread count
    other pods, so a pod never overtakes one that it may count, or that may count it.
    """

    def __init__(self, view: View) -> None:
        super().__init__()
        self._view, self._numbers = view, itertools.count()
        self._rounds: dict[int, int] = {}  # The one being sent, for each priority.
        # The rank of the last waiting pod of a workload, with a label, or that counts pods by a label.
        self._last: dict[Hashable, _Rank] = {}

    def _init(self, maxsize: int) -> None:
        self._queue: list[tuple[_Rank, str, list[Hashable]]] = []

    def _put(self, key: str) -> None:
        pod, last = self._view.pods.get(key), self._last
        priority, turn, marks = 0, 0, list[Hashable]()
        if pod:
            application = self._view.ledger.application(pod)
            workload = application and application.key, pod.namespace, pod.owner, pod.spec
            has, counts = [_ANY_LABEL, *pod.labels.items()], _counted_labels(pod)
            marks = [workload, *(("has", label) for label in has), *(("counts", label) for label in counts)]
            after = (*(("has", label) for label in counts), *(("counts", label) for label in has))
            priority = -pod.spec.priority
            own = priority, last[workload][1] + 1 if workload in last else self._rounds.get(priority, 0)
            priority, turn = max([own, *(last[mark][:2] for mark in after if mark in last)])
        rank = priority, turn, next(self._numbers)
        for mark in marks:
            last[mark] = max(rank, last.get(mark, rank))
        heapq.heappush(self._queue, (rank, key, marks))

    def _get(self) -> str:
        rank, key, marks = heapq.heappop(self._queue)
        self._rounds[rank[0]] = rank[1]
        if not self._queue:
            self._rounds.clear()
        for mark in marks:
            if self._last.get(mark) == rank:
                del self._last[mark]
        return key


def _counted_labels(pod: Pod) -> list[Hashable]:
    """Every pod that its affinity or its spread counts has one of these."""
    queries = (rule.pods for rules in (pod.spec.affinity, pod.spec.spread) for rule in rules)
    return [label for query in queries for label in next(needed_labels(query), [_ANY_LABEL])]
