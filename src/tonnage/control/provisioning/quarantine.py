"""Finds the pods that make a decision fail, so that the others can be served without them."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from msgspec import structs

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import DecisionError, surviving
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.decide.schedule import QuickPlan, bind_now
from tonnage.model.market import Market
from tonnage.model.objects import Event
from tonnage.model.plan import Plan, Reason, Wait
from tonnage.model.pods import Pod
from tonnage.model.stamps import kind_hash
from tonnage.state.avoidance import Avoid, Backoff, Entry, Key
from tonnage.state.view import View

# Plans for a view that may change while it works. The simulator answers at once; a live run uses a thread.
Planner = Callable[[View, Market, float], Awaitable[Plan]]
Aside = dict[Key, Entry]  # By kind of pod.

_ASIDE_FOR = Backoff(5 * 60.0)
_FIX = "This is a fault in Tonnage. Please report it, with the traceback from its log"


def bind_now_safely(hub: Hub, pods: Sequence[Pod], holds: Sequence[str], **options: Any) -> QuickPlan:
    with surviving(hub):
        return bind_now(hub.view, pods, holds, hub.config.settings, hub.now(), resting=hub.resting, **options)


def unbindable(hub: Hub, daemons: Iterable[Pod]) -> list[str]:
    """Returns the pods for which `bind_now` fails even when it is asked about them alone."""

    def fails(pods: Sequence[Pod], holds: Sequence[str]) -> bool:
        try:
            bind_now_safely(hub, pods, holds)
        except DecisionError:
            return True
        return False

    kinds: dict[Key, list[Pod]] = {}
    for pod in (*daemons, *hub.view.unplaced.values()):
        if hub.config.settings.binds(pod) and pod.key not in hub.resting and pod.key not in hub.view.assumed:
            kinds.setdefault(_kind(pod), []).append(pod)
    waiting = [pod.key for pods in kinds.values() if fails(pods[:1], []) for pod in pods]
    return [*waiting, *(key for key in hub.view.holds if fails([], [key]))]


class Quarantine:
    """A planner that, after two failures in a row, finds the pods that cause them and plans without those."""

    def __init__(self, hub: Hub, planner: Planner) -> None:
        self._hub, self._planner = hub, planner
        self._has_failed = False

    async def __call__(self, view: View, market: Market, now: float) -> Plan:
        avoided = self._hub.view.avoided
        aside = avoided.active(Avoid.CRASHING_PODS, now)
        try:
            plan = await self._plan_without(aside, view, market, now)
        except DecisionError as error:
            if self._has_failed and (culprit := await self._culprit(aside, view.snapshot(), market, now)):
                avoided.add(Avoid.CRASHING_PODS, culprit, self._hub.now(), _ASIDE_FOR, message=str(error))
            self._has_failed = True
            raise
        self._has_failed = False
        return self._explained(plan, aside, view) if aside else plan

    async def _plan_without(self, kinds: Iterable[Key], view: View, market: Market, now: float) -> Plan:
        if left_out := set(kinds):
            view, pdbs = view.snapshot(), PdbTally(view)
            # A PDB without a status is worked out from its pods, of which some are about to be hidden.
            for pdb in list(view.disruption_budgets.values()):
                view.apply(Event(pdbs.with_status(pdb)))
            for pod in [pod for pod in view.unplaced.values() if _kind(pod) in left_out]:
                view.apply(Event(pod, gone=True))
        with surviving(self._hub):
            return await self._planner(view, market, now)

    async def _culprit(self, aside: Aside, view: View, market: Market, now: float) -> Key | None:
        """Bisects for the kind of pod that fails plans, if any. Raises DecisionError if all plans fail."""
        kinds = [kind for kind in dict.fromkeys(map(_kind, view.unplaced.values())) if kind not in aside]
        await self._plan_without([*aside, *kinds], view, market, now)
        good, bad = 0, len(kinds) + 1  # A plan works with so many of the first kinds, and fails with so many.
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                await self._plan_without([*aside, *kinds[middle:]], view, market, now)
                good = middle
            except DecisionError:
                bad = middle
        return kinds[good] if good < len(kinds) else None

    def _explained(self, plan: Plan, aside: Aside, view: View) -> Plan:
        waits = (
            Wait(key, Reason.UNSUPPORTED, f"a plan with it fails ({entry.message})", _FIX)
            for key, pod in view.unplaced.items()
            if (entry := aside.get(_kind(pod)))
        )
        ends = [entry.until for entry in aside.values()]
        changes_at = min(ends if plan.changes_at is None else [*ends, plan.changes_at])
        return structs.replace(plan, waiting=(*plan.waiting, *waits), changes_at=changes_at)


def _kind(pod: Pod) -> str:
    """Returns a key that replicas share, as they fail alike."""
    return kind_hash(pod.namespace, pod.spec, pod.submission)
