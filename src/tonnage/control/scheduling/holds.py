"""Tracks which holds need another look. One on a node that has not joined yet needs none."""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import islice

from tonnage.control.runtime.hub import Hub
from tonnage.decide.admission.deadlines import has_ready_room
from tonnage.decide.placement.holds import gang_to_bind_with
from tonnage.model.labels import HOSTNAME
from tonnage.model.plan import Placement
from tonnage.state.fleet import Stage


class DueHolds:
    def __init__(self, hub: Hub) -> None:
        self._view, self._settings = hub.view, hub.config.settings
        self._seen: dict[str, Placement] = {}
        self.ready: dict[str, None] = {}  # Those of real pods, on nodes that take pods or have done.
        self._tied: dict[str, None] = {}  # Those that a change away from their own node can spoil.
        self._news: dict[str, None] = {}  # The hold, its pod or its node has changed. These go first.
        self._again: dict[str, None] = {}
        self.stuck: dict[str, None] = {}  # When last looked at, only affinity or spread kept them back.

    def __bool__(self) -> bool:
        return bool(self._news or self._again)

    def update(self, pods: Iterable[str], rows: Iterable[int]) -> None:
        """Refiles the holds of the pods and the nodes that have changed."""
        holds, pods_on, seen = self._view.holds, self._view.fleet.pods_on, self._seen
        keys = [*pods, *(key for row in rows for key in pods_on[row])] if holds else []
        if holds != seen:
            keys += [key for key, hold in holds.items() if seen.get(key) is not hold]
            for key in seen.keys() - holds.keys():
                self._forget(key)
            self._seen = holds.copy()
        for key in filter(holds.__contains__, dict.fromkeys(keys)):
            self._file(key)

    def look_again(self, *, doubting: bool) -> None:
        """Queues the holds that may bind now; if `doubting`, also those that a remote change can spoil."""
        view = self._view
        may_start: dict[str, bool] = {}
        for key in self.ready:
            pod = view.pods[key]
            if not self._settings.binds(pod):
                continue
            if (
                (application := gang_to_bind_with(view, pod))
                and application.gang
                and application.key not in may_start
            ):
                may_start[application.key] = has_ready_room(view, application, application.gang)
            if application is None or may_start[application.key]:
                self._again[key] = None
        if doubting:
            self._again |= self._tied

    def take(self, most: int) -> list[str]:
        """Pops holds in bind order. A gang comes whole, and workloads take turns within a priority."""
        view = self._view
        turns: Counter[Hashable] = Counter()

        def rank(key: str) -> tuple[int, int]:
            pod = view.pods[key]
            turns[workload := (pod.namespace, pod.owner, pod.spec)] += 1
            return -pod.spec.priority, turns[workload]

        news = heapq.nsmallest(most, self._news, key=rank) if len(self._news) > most else self._news
        taken = {*news, *islice(self._again, most - len(news))}
        for application in filter(None, {gang_to_bind_with(view, view.pods[key]) for key in taken}):
            if application.gang and has_ready_room(view, application, application.gang):
                taken.update(key for key in application.pods if key in self.ready)
        for key in taken:
            self._news.pop(key, None)
            self._again.pop(key, None)
            self.stuck.pop(key, None)
        return [key for key in view.holds if key in taken] if taken else []

    def hopeless(self) -> list[str]:
        """Returns all holds if each awaits peers, as no other hold is left to bring those."""
        return list(self.stuck) if not self and self.stuck.keys() == self._view.holds.keys() else []

    def _file(self, key: str) -> None:
        fleet, pod = self._view.fleet, self._view.pods[key]
        stage = int(fleet.stage[fleet.census.residents[key].row])
        self._forget(key)
        if stage <= Stage.READY and not pod.is_stand_in:
            self.ready[key] = None
        if stage <= Stage.STARTING:
            self._news[key] = None
            terms = (*pod.spec.anti_affinity, *fleet.census.terms_against(pod))
            if pod.volume_claims or any(term.topology_key != HOSTNAME and not term.weight for term in terms):
                self._tied[key] = None

    def _forget(self, key: str) -> None:
        for keys in (self.ready, self._tied, self._news, self._again, self.stuck):
            keys.pop(key, None)
