"""What queues, users and groups use, and the limits on it."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from tonnage.model.queues import ANYONE, Limit, Queue

APPLICATIONS = "applications"  # Counted like a resource. No resource of a pod has this name.


class Holder(StrEnum):
    QUEUE = "queue"
    USER = "user"
    GROUP = "group"


class Account(NamedTuple):
    queue: str
    holder: Holder = Holder.QUEUE
    name: str = ""

    def __str__(self) -> str:
        return self.queue if self.holder is Holder.QUEUE else f"{self.holder} {self.name} in {self.queue}"


Amounts = dict[str, int]


def add(total: Amounts, amounts: Mapping[str, int], times: int = 1) -> None:
    for name, amount in amounts.items():
        if after := total.pop(name, 0) + amount * times:
            total[name] = after


def accounts_of(path: Sequence[Queue], user: str, groups: Sequence[str]) -> Iterator[tuple[Account, Amounts]]:
    """Yields the accounts of an application in the leaf `path[0]`, each with its limit, possibly empty."""
    group = _charged_group(path, groups)
    for queue in path:
        yield Account(queue.path), _with_applications(queue.max, queue.max_applications)
        for_user = _find(queue, Holder.USER, user) or _find(queue, Holder.USER, ANYONE)
        for holder, name, limit in (
            (Holder.USER, user, for_user),
            (Holder.GROUP, group, _find(queue, Holder.GROUP, group)),
        ):
            if limit:
                bounds = _with_applications(limit.resources, limit.applications)
                yield Account(queue.path, holder, name), bounds


def _charged_group(path: Sequence[Queue], groups: Sequence[str]) -> str:
    """From the leaf up, the first group in the configuration that the user has. `*` is one shared pool."""
    named = (name for queue in path for limit in queue.limits for name in limit.groups)
    return next((name for name in named if name == ANYONE or name in groups), "")


def _find(queue: Queue, holder: Holder, name: str) -> Limit | None:
    return next(
        (each for each in queue.limits if name in (each.users if holder is Holder.USER else each.groups)),
        None,
    )


def _with_applications(resources: Mapping[str, int], applications: int) -> Amounts:
    return {**resources, APPLICATIONS: applications} if applications else dict(resources)
