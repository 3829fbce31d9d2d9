"""The do-not-disrupt annotation on a pod: for good, or for a time after the pod has started."""

import math
from functools import lru_cache

from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.labels import DO_NOT_DISRUPT, is_protected
from tonnage.model.pods import Pod


def protected_until(pod: Pod) -> float:
    """Returns when do-not-disrupt ends: infinity for never, minus infinity if it is not set."""
    if pod.finished or not is_protected(pod.annotations):
        return -math.inf
    if pod.started_at is None:
        return math.inf
    return pod.started_at + _seconds(pod.annotations[DO_NOT_DISRUPT])


def is_protected_pod(pod: Pod, now: float) -> bool:
    return now < protected_until(pod)


@lru_cache(maxsize=256)
def _seconds(value: str) -> float:
    """Parses the duration. An invalid one protects for good, as a typing mistake must not kill a job."""
    try:
        seconds = parse_duration(value)
    except InputError:
        return math.inf
    return seconds if seconds > 0 else math.inf
