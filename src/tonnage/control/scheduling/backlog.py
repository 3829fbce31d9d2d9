"""The pending pods that hold no room, in lanes of replicas.

Only the head of a lane is tried, and the next follows if it succeeds. A lane that gets no further is parked
until what stopped it may have changed. So the work depends on what can be bound, not on what waits.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cache

from tonnage.control.runtime.hub import Hub
from tonnage.decide.admission.tally import Tally, needs_of
from tonnage.decide.schedule import Obstacle
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.queues.accounts import Amounts, add

_LANES_AHEAD, _PODS_AHEAD = 4, 8  # In each slice.
_SHORT = 4  # A lane is short if another is this many times as long.


class Lane:
    def __init__(self, kind: Hashable, number: int) -> None:
        self.kind, self.number = kind, number
        self.places: list[tuple[float, str]] = []  # Oldest first: when each was made, and its key.
        self.obstacle: Obstacle | None = None
        self.gang_was: Hashable = None  # When it met the obstacle.
        self.gang_turn = ""  # The key of the turn that met it, if that was its whole gang's.

    @property
    def head(self) -> str:
        return self.places[0][1]

    @property
    def turn(self) -> str:
        return self.gang_turn or self.head


class Backlog:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._view = hub, hub.view
        self._filed: dict[str, tuple[Pod, Lane | None]] = {}  # No lane: it is not ours, or it rests.
        self._lanes: dict[Hashable, Lane] = {}
        self._opened = self._considered = 0  # Counts of lanes made, and of those considered by `ahead`.
        self.awake: dict[Lane, None] = {}
        self._keeping: dict[Lane, None] = {}

    def update(self, changed: Iterable[str]) -> None:
        """Refiles the changed pods, and those that came or went without an event, as through a hold."""
        unplaced, new = self._view.unplaced, self._view.newly_unplaced
        for key in changed:
            self._file(key)
        for key in [key for key in new if key not in self._filed]:
            self._file(key)
        new.clear()
        if len(self._filed) != len(unplaced):
            gone = [key for key in self._filed if key not in unplaced]
            for key in (*gone, *(key for key in unplaced if key not in self._filed)):
                self._file(key)

    def pods(self, lane: Lane) -> Iterator[Pod]:
        return (self._view.unplaced[key] for _, key in lane.places)

    def keeping_quota(self) -> list[Lane]:
        """Returns the parked lanes that keep their quota, as nodes may yet be bought for them."""
        return [lane for lane in self._keeping if lane.turn not in self._view.stranded] if self.awake else []

    def park(self, lanes: Iterable[Lane], obstacles: Mapping[str, Obstacle | None], *, untried: bool) -> None:
        """Parks the lanes that met an obstacle or, with `untried`, all of them."""
        for lane in (lane for lane in lanes if lane.places):
            application = self._view.ledger.application(self._head(lane))
            lane.gang_turn = application.key if application and application.key in obstacles else ""
            if untried or lane.turn in obstacles:
                del self.awake[lane]
                lane.obstacle, lane.gang_was = obstacles.get(lane.turn), self._gang_state(lane)
                if lane.obstacle and lane.obstacle.keeps_quota:
                    self._keeping[lane] = None

    def wake(self, changed_rows: Collection[int]) -> None:
        """Wakes the lanes whose obstacle may be gone, given that only these nodes have changed."""
        fleet, ledger = self._view.fleet, self._view.ledger
        rows, tally = [row for row in changed_rows if fleet.stage[row] == Stage.READY.value], Tally(ledger)
        most_free = cache(lambda resource: fleet.table.free(resource)[rows].max())

        def is_blocked(lane: Lane) -> bool:
            if lane.obstacle is None or lane.gang_was != self._gang_state(lane):
                return False
            if lane.obstacle.is_quota:
                return tally.block(ledger.application(self._head(lane)), lane.obstacle.needs) is not None
            return not rows or any(need > most_free(name) for name, need in lane.obstacle.needs.items())

        for lane in self._lanes.values():
            if lane not in self.awake and not is_blocked(lane):
                self._rouse(lane)

    def ahead(self, most: int) -> dict[Lane, list[Pod]]:
        """Returns the first pods of new or short lanes, if over `most` wait and no other loses by it.

        That is so if their queues and the cluster have enough for all. Without queues, only priority orders.
        """
        ledger, line = self._view.ledger, [*self.awake, *self.keeping_quota()]
        lengths = [len(lane.places) for lane in line]
        considered, self._considered = self._considered, self._opened
        if len(line) < 2 or sum(lengths) <= most:
            return {}
        short = max(lengths) // _SHORT
        due = (lane for lane in self.awake if lane.number > considered or len(lane.places) <= short)
        singles = (lane for lane in due if not ledger.gang_of(self._head(lane)))
        lanes = heapq.nsmallest(_LANES_AHEAD, singles, key=lambda lane: (len(lane.places), -lane.number))
        top = max(self._head(lane).spec.priority for lane in self.awake)
        has_queues, demand = ledger.configured or ledger.quotas, cache(lambda: self._demand(line))

        def is_harmless(pod: Pod) -> bool:
            if not has_queues and pod.spec.priority == top:
                return True
            tally, scarce = demand()
            return scarce.isdisjoint(needs_of([pod])) and not tally.is_over(ledger.application(pod))

        return {
            lane: [self._view.unplaced[key] for _, key in lane.places[:_PODS_AHEAD]]
            for lane in lanes
            if is_harmless(self._head(lane))
        }

    def _demand(self, line: Iterable[Lane]) -> tuple[Tally, set[str]]:
        """Returns the quota used, and the resources that would run out, if all these lanes were served."""
        fleet, ledger = self._view.fleet, self._view.ledger
        tally, ready = Tally(ledger), fleet.stage == Stage.READY.value
        total: Amounts = {}
        for lane in line:
            needs = needs_of([pod := self._head(lane)])
            tally.charge(ledger.application(pod), needs, len(lane.places))
            add(total, needs, len(lane.places) if lane in self.awake else 0)
        free = {name: fleet.table.free(name)[ready].clip(0).sum(dtype=float) for name in total}
        return tally, {name for name in total if total[name] > free[name]}

    def _rouse(self, lane: Lane) -> None:
        self.awake[lane] = None
        self._keeping.pop(lane, None)

    def _head(self, lane: Lane) -> Pod:
        return self._view.unplaced[lane.head]

    def _gang_state(self, lane: Lane) -> Hashable:
        application = self._view.ledger.application(self._head(lane))
        if application is None or application.gang is None:
            return None
        return application.gang.terms, application.gang.lacks_room, len(application.pods), application.active

    def _file(self, key: str) -> None:
        was, before = self._filed.pop(key, (None, None))
        if was and before:
            del before.places[bisect_left(before.places, (was.created_at or 0, key))]
        lane = None
        if pod := self._view.unplaced.get(key):
            if self._hub.config.settings.binds(pod) and key not in self._hub.resting:
                lane = self._lane_for(pod)
                insort(lane.places, (pod.created_at or 0, key))
                if not (was and lane is before and was.labels == pod.labels):  # More than its status is new.
                    self._rouse(lane)
            self._filed[key] = pod, lane
        if before and not before.places:
            del self._lanes[before.kind]
            self.awake.pop(before, None)
            self._keeping.pop(before, None)

    def _lane_for(self, pod: Pod) -> Lane:
        """Returns the pod's lane. One owner's pods share one despite their labels, unless with volumes."""
        application = self._view.ledger.application(pod)
        family = pod.key if pod.volume_claims else pod.owner or pod.labels
        kind = family, pod.namespace, pod.spec, pod.submission, application and application.key
        if kind not in self._lanes:
            self._opened += 1
            self._lanes[kind] = Lane(kind, self._opened)
        return self._lanes[kind]
