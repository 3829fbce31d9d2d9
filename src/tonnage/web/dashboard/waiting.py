"""Pods and gangs that wait, grouped by what keeps them waiting."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from tonnage.model.plan import Reason, Wait
from tonnage.model.pods import Pod
from tonnage.state.queues.applications import Application
from tonnage.state.queues.gangs import tag_of
from tonnage.state.view import View
from tonnage.web.dashboard.bounds import paced, short

MOST_CAUSES = 30
_MOST_EXAMPLES = 3
_UNPLANNED = "NoReasonYet"
_PASSING = {Reason.NODE_STARTING, Reason.GANG_STARTING, Reason.PREEMPTING, Reason.SCALE_UP_DELAY, _UNPLANNED}


class GangProgress(Struct, frozen=True):
    name: str
    needed: int
    placed: int  # Places that are served, or hold room.


class Cause(Struct, kw_only=True):
    """A gang's pods, or similar pods, that wait for one reason. The message is the oldest pod's."""

    reason: str
    passing: bool  # It needs nobody to do anything.
    namespace: str
    queue: str
    gang: GangProgress | None
    message: str = ""
    fix: str = ""
    pods: int = 0
    examples: list[str] = []
    longest: int | None = None  # Seconds.


class Waiting(Struct, frozen=True, kw_only=True):
    pods: int
    blocked: int  # Those of the pods whose reason is not passing.
    gangs: int
    causes: list[Cause]  # Those that need somebody first, and then the largest.
    more: int


async def waiting_in(view: View, waits: Iterable[Wait], now: float) -> tuple[Waiting, Counter[str]]:
    """Returns the causes, and the waiting pods by leaf queue. `waits` may be stale, and name stand-ins."""
    reasons = {wait.pod: wait async for wait in paced(waits)}
    causes: dict[tuple[object, ...], Cause] = {}
    by_queue: Counter[str] = Counter()
    async for key in paced([*view.unplaced, *view.holds]):
        pod = view.pods.get(key)
        if pod and not pod.is_stand_in and (key in view.unplaced or key in view.holds):
            reason, message, fix = _why(view, pod, reasons)
            application = view.ledger.application(pod)
            queue, tag = (application.queue, _gang_tag(application)) if application else ("", "")
            if tag and reason == Reason.NODE_STARTING:
                reason = Reason.GANG_STARTING  # As for its members whose room is Ready.
            group = tag, reason, queue, pod.namespace, None if tag else pod.spec
            if group not in causes:
                causes[group] = _cause(reason, pod.namespace, application)
            _count(causes[group], pod, message, fix, now)
            by_queue[queue] += 1
    gangs = {group[0] for group in causes} - {""}
    async for wait in paced(reasons.values()):  # A gang may wait with no pod to show for it.
        if view.ledger.stand_in(wait.pod) and (tag := tag_of(wait.pod)) not in gangs:
            application = view.ledger.gangs[tag]
            cause = causes[(tag,)] = _cause(wait.reason, application.first.namespace, application)
            cause.message, cause.fix = short(wait.message), short(wait.fix)
            gangs.add(tag)
    shown = heapq.nsmallest(MOST_CAUSES, causes.values(), key=lambda cause: (cause.passing, -cause.pods))
    blocked = sum(cause.pods for cause in causes.values() if not cause.passing)
    more = len(causes) - len(shown)
    return Waiting(
        pods=by_queue.total(), blocked=blocked, gangs=len(gangs), causes=shown, more=more
    ), by_queue


def _why(view: View, pod: Pod, reasons: Mapping[str, Wait]) -> tuple[str, str, str]:
    wait, hold = reasons.get(pod.key), view.holds.get(pod.key)
    if wait and bool(wait.node) == bool(hold):
        return wait.reason, wait.message, wait.fix
    if hold:
        return Reason.NODE_STARTING, f"it holds room on {hold.node}", ""
    if pod.spec.gates:
        return Reason.SCHEDULING_GATE, f"it has the scheduling gates {', '.join(pod.spec.gates)}", ""
    return _UNPLANNED, f"no plan has held it back so far; its scheduler is {pod.spec.scheduler_name}", ""


def _gang_tag(application: Application) -> str:
    """Returns the tag of a gang that has not started. After that, its pods wait as any others do."""
    return application.gang.tag if application.gang and application.gang.binds_together else ""


def _cause(reason: str, namespace: str, application: Application | None) -> Cause:
    progress = None
    if application and (gang := application.gang) and gang.binds_together:
        needed = max(gang.terms.members, sum(gang.terms.minima.values()))
        progress = GangProgress(short(application.name), needed, min(gang.served(None) + gang.held, needed))
    queue = short(application.queue) if application else ""
    return Cause(reason=reason, passing=reason in _PASSING, namespace=namespace, queue=queue, gang=progress)


def _count(cause: Cause, pod: Pod, message: str, fix: str, now: float) -> None:
    age = max(round(now - pod.created_at), 0) if pod.created_at else None
    if not cause.pods or (age or 0) > (cause.longest or 0):
        cause.message, cause.fix, cause.longest = short(message), short(fix), age
    cause.pods += 1
    if len(cause.examples) < _MOST_EXAMPLES:
        cause.examples.append(short(pod.key))
