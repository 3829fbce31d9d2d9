"""Pods that are too new to grow a group for."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import structs

from tonnage.decide.fit.asks import Ask, Shape
from tonnage.model.autoscaler_marks import SCALE_UP_DELAY
from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.pods import Pod
from tonnage.state.view import View


class YoungShape(Shape, frozen=True):
    """The shape of a pod too new to grow a group. It differs from older replicas', as its choices do."""


def delay_of(pod: Pod, policy: GroupPolicy) -> float:
    """Returns the pod's scale-up delay: the flag's or its annotation's, whichever is longer."""
    own = pod.annotations.get(SCALE_UP_DELAY)
    return max(policy.new_pod_scale_up_delay, _seconds(own) if own else 0)


def is_young(pod: Pod, now: float, policy: GroupPolicy) -> bool:
    delay = delay_of(pod, policy)
    return bool(delay) and pod.created_at is not None and now < pod.created_at + delay


def mark_young(asks: Sequence[Ask], view: View, now: float, policy: GroupPolicy) -> list[Ask]:
    return [
        structs.replace(ask, shape=YoungShape(*structs.astuple(ask.shape)))
        if view.groups and is_young(ask.pod, now, policy)
        else ask
        for ask in asks
    ]


@lru_cache(maxsize=64)
def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except InputError:
        return 0
