"""The work that moves to save money throw away."""

from collections.abc import Iterator

from tonnage.model.objects import Event
from tonnage.model.pods import Phase, Pod
from tonnage.model.resources import CPU
from tonnage.sim.checkers.restraints import SAFE_TO_EVICT

_MOST_WASTED = 0.02
_COORDINATORS = {("spark-role", "driver"): "a Spark driver", ("ray.io/node-type", "head"): "a Ray head"}


class LostWork:
    """Counts batch work in millicore-seconds, from the start of the run."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[float, int]] = {}  # By key: since when, and on how many millicores.
        self._ended = self._wasted = 0.0

    def observe(self, event: Event, now: float) -> None:
        if not isinstance(pod := event.obj, Pod):
            return
        if event.gone or pod.phase is not Phase.RUNNING or pod.deleted_at is not None:
            self._ended += self._work_of(pod.key, now)
            self._running.pop(pod.key, None)
        elif pod.runs_to_completion or (pod.owner and pod.owner.kind == "Job"):
            self._running.setdefault(pod.key, (now, pod.spec.requests.get(CPU, 0)))

    def evicting(self, pod: Pod, now: float) -> Iterator[str]:
        """Checks an eviction that is made to save money. Call it before the pod changes."""
        if pod.annotations.get(SAFE_TO_EVICT) == "true" or pod.phase is not Phase.RUNNING:
            return
        self._wasted += self._work_of(pod.key, now)
        for (key, value), role in _COORDINATORS.items():
            if pod.labels.get(key) == value:
                yield f"eviction of {pod.key} to save money: it is {role}"

    def faults(self, now: float) -> Iterator[str]:
        done = self._ended + sum(self._work_of(key, now) for key in self._running)
        if self._wasted > _MOST_WASTED * done:
            yield f"moves to save money threw away {self._wasted / done:.1%} of the batch work"

    def _work_of(self, key: str, now: float) -> float:
        since, millicores = self._running.get(key, (now, 0))
        return max(now - since, 0) * millicores
