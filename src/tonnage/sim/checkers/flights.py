"""Binds from when they are sent until they land, where calls may be slow or fail."""

import math

from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.sim.checkers.sight import SentBind

_RETRIED_WITHIN = 5.0


class Flights:
    def __init__(self) -> None:
        self._sent: dict[str, list[SentBind]] = {}  # By a pending pod's uid: the tries that may land.
        self._under_way: set[str] = set()  # Those of the pods whose bind was sent in this instant.
        self._refused_at: dict[str, float] = {}  # By a pending pod's uid.
        self._stray_landed_at: float | None = None

    def send(self, bind: SentBind) -> None:
        self._under_way.add(bind.pod.uid)
        self._sent.setdefault(bind.pod.uid, []).append(bind)

    def refuse(self, bind: SentBind, now: float) -> None:
        """Records that a bind attempt will never land, so that it excuses no other."""
        self._refused_at[bind.pod.uid] = now
        if bind in (tries := self._sent.get(bind.pod.uid, [])):
            tries.remove(bind)

    def is_being_bound(self, pod: Pod, now: float) -> bool:
        """Whether a try may still land, or one was refused and the next is not yet due."""
        refused_at = self._refused_at.get(pod.uid, -math.inf)
        return bool(self._sent.get(pod.uid)) or now < refused_at + _RETRIED_WITHIN

    def hand_over(self) -> None:
        """Marks the binds in flight as a former replica's, which the new one knows nothing of."""
        for tries in self._sent.values():
            tries[:] = [bind._replace(stray=True) for bind in tries]

    def land(self, event: Event, now: float) -> SentBind | None:
        pod = event.obj
        if not (self._sent and isinstance(pod, Pod)) or (pod.pending and not event.gone):
            return None
        self._under_way.discard(pod.uid)
        self._refused_at.pop(pod.uid, None)
        tries = [bind for bind in self._sent.pop(pod.uid, ()) if bind.node == pod.node_name]
        if not (tries := [bind for bind in tries if not bind.stray] or tries):
            return None
        if tries[0].stray:
            self._stray_landed_at = now
        return tries[0]._replace(kept=frozenset().union(*(bind.kept for bind in tries)))

    def is_crossed(self, bind: SentBind) -> bool:
        """Whether a bind is a former replica's, or was sent before its sender knew that one landed."""
        return self._stray_landed_at is not None and self._stray_landed_at >= min(bind.at, bind.known_until)

    def close_instant(self) -> bool:
        """Ends the instant, and returns whether a bind that was sent in it has not landed."""
        under_way, self._under_way = self._under_way, set()
        return bool(under_way)
