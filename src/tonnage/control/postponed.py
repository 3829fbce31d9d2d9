"""Evictions wait until a pod that needs them has its node, so that a failed purchase costs no pod."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from tonnage.control.evictor import Evictor
from tonnage.control.hub import Hub
from tonnage.control.signals import Alarm
from tonnage.decide.holds import gated_in, holds_by_victim, holds_with
from tonnage.decide.preempt.recheck import breaks_a_guarantee, needless
from tonnage.model.plan import Eviction, Placement
from tonnage.model.pods import Pod
from tonnage.model.queues import QueueConfig

_LOOK_EVERY_S = 1.0


class _Preemption(NamedTuple):
    evictions: Sequence[Eviction]
    queues: QueueConfig  # Under which they are lawful.


class Postponed:
    def __init__(self, hub: Hub, evictor: Evictor) -> None:
        self._hub, self._evictor = hub, evictor
        self._waiting: dict[str, _Preemption] = {}  # By beneficiary.
        self._added = Alarm()

    async def run(self) -> None:
        while True:
            await self._added.wait(_LOOK_EVERY_S if self._waiting else None)
            self.review()

    def evict_when_due(self, beneficiary: str, evictions: Sequence[Eviction], seen: Sequence[Pod]) -> None:
        if self._has_its_nodes(beneficiary):
            self._evictor.evict(beneficiary, evictions, seen)
        else:
            self._waiting[beneficiary] = _Preemption(evictions, self._hub.view.ledger.config)
            self._added.ring()

    def review(self) -> None:
        """Also to be called before a plan is made or carried out, lest it count on victims that will stay."""
        view = self._hub.view
        awaiting = holds_by_victim(view) if self._waiting else {}
        for beneficiary, preemption in list(self._waiting.items()):
            keys = dict.fromkeys(key for each in preemption.evictions for key in awaiting.get(each.pod, ()))
            holds = [view.holds[key] for key in keys if key in view.holds]
            if not any(hold.pod == beneficiary for hold in holds):
                del self._waiting[beneficiary]
                self._give_up(holds)
            elif self._hub.may_act and any(map(self._has_its_nodes, self._one_a_gang(holds))):
                del self._waiting[beneficiary]
                self._carry_out(beneficiary, preemption, holds)

    def _one_a_gang(self, holds: Sequence[Placement]) -> Iterable[str]:
        view = self._hub.view
        return {gated_in(view, view.pods[hold.pod]) or hold.pod: hold.pod for hold in holds}.values()

    def _has_its_nodes(self, key: str) -> bool:
        view = self._hub.view
        machines = (view.machine(view.holds[each].node) for each in holds_with(view, key))
        return all(machine and machine.is_up for machine in machines)

    def _carry_out(self, beneficiary: str, preemption: _Preemption, holds: Sequence[Placement]) -> None:
        hub, view = self._hub, self._hub.view
        own, chosen = view.holds[beneficiary], {each.pod for each in preemption.evictions}
        victims = [pod for pod in view.awaited(own) if pod.key in chosen and pod.deleted_at is None]
        spared = needless(view, own, victims, {hold.node for hold in holds})
        for hold in holds if spared else ():
            hub.hold(structs.replace(hold, after=tuple(pod for pod in hold.after if pod.key not in spared)))
        left, asker = {pod.key: pod for pod in victims if pod.key not in spared}, view.pods[beneficiary]
        if not left:
            return
        if preemption.queues != view.ledger.config or breaks_a_guarantee(view, asker, list(left.values())):
            self._give_up(holds)
        else:
            evictions = (each for each in preemption.evictions if each.pod in left)
            self._evictor.evict(beneficiary, evictions, left.values())

    def _give_up(self, holds: Sequence[Placement]) -> None:
        for hold in holds:
            self._hub.release(hold.pod)
