"""How two queues stand to each other: where their paths part, and their shares of their guarantees."""

from collections.abc import Iterable, Mapping, Sequence

from tonnage.decide.admission.tally import Tally
from tonnage.model.queues import Queue
from tonnage.state.queues.accounts import Account
from tonnage.state.queues.ledger import Ledger

_INT32 = 2**31


def side(ledger: Ledger, leaf: str, other: str) -> list[Queue]:
    """The queues from `leaf` up that do not hold `other` too. Either may be "", for no queue at all."""
    return [queue for queue in ledger.path(leaf) if not f"{other}.".startswith(f"{queue.path}.")]


def shown_priority(priority: int, path: Iterable[Queue]) -> int:
    """A priority as the queue above this path sees it."""
    for queue in path:
        offset = queue.policy.priority_offset
        priority = offset if queue.policy.priority_fence else max(-_INT32, min(priority + offset, _INT32 - 1))
    return priority


def is_guaranteed(tally: Tally, path: Sequence[Queue], needs: Mapping[str, int]) -> bool:
    """Whether a guarantee covers these needs, and they keep within every guarantee on the path."""
    verdicts = [
        tally.used(Account(queue.path)).get(resource, 0) + needs[resource] <= guaranteed
        for queue in path
        for resource, guaranteed in queue.guaranteed.items()
        if needs.get(resource)
    ]
    return bool(verdicts) and all(verdicts)


def keeps_guarantee(tally: Tally, queue: Queue, loses: Mapping[str, int]) -> bool:
    """Whether the queue keeps its guarantee of some resource that it loses, so cannot preempt back."""
    used = tally.used(Account(queue.path))
    named = [resource for resource in queue.guaranteed if loses.get(resource)]
    return not named or any(used.get(name, 0) - loses[name] >= queue.guaranteed[name] for name in named)
