"""Releases replacement holds whose successor pod will not come."""

import asyncio
from collections.abc import Callable
from functools import cache

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm
from tonnage.decide.disruption.deadlines import is_soon_forced
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.model.objects import Event
from tonnage.model.pods import Phase, Pod, PodDisruptionBudget
from tonnage.state.fleet import Stage
from tonnage.state.replacement_holds import replacement_key

_GATHER, _LOOK_AGAIN = 0.5, 30.0
_SUCCESSOR_DUE = 60.0  # After its pod has gone. A Job waits ten seconds, and longer each time.


class ReplacementHolds:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._alarm = hub, Alarm()
        self._vacant_since: dict[str, float] = {}
        hub.listeners.append(self._on_event)
        hub.nudge_listeners.append(self._notice)
        hub.hold_listeners.append(lambda placement: self._notice())

    async def run(self) -> None:
        hub = self._hub
        while True:
            await asyncio.sleep(_GATHER)
            due = min([*self._let_go(), hub.now() + _LOOK_AGAIN])
            await self._alarm.wait(due - hub.now() if hub.view.replacement_holds else None)

    def _notice(self) -> None:
        if self._hub.view.replacement_holds:
            self._alarm.ring()

    def _on_event(self, event: Event) -> None:
        pod = event.obj
        if (
            isinstance(pod, Pod)
            and self._hub.view.replacement_holds
            and replacement_key(pod) in self._hub.view.replacement_holds
        ):
            if pod.phase is Phase.SUCCEEDED and pod.deleted_at is None:
                self._hub.release(replacement_key(pod))
            self._alarm.ring()

    def _let_go(self) -> list[float]:
        """Releases the holds that are no longer needed. Returns when the remaining ones expire."""
        hub, view, now = self._hub, self._hub.view, self._hub.now()
        before, self._vacant_since, pdbs = self._vacant_since, {}, PdbTally(view)
        is_starved = cache(self._waits_for_room)
        for key in list(view.replacement_holds):
            pods = view.awaited(view.holds[key])
            if pods and pods[0].deleted_at is None:
                if not self._will_be_drained(pods[0], pdbs, is_starved):
                    hub.release(key)
                continue
            since = (
                max(before.get(key, now), pods[0].deleted_at or 0) if pods else min(before.get(key, now), now)
            )
            if now >= since + _SUCCESSOR_DUE:
                hub.release(key)
            else:
                self._vacant_since[key] = since
        return [since + _SUCCESSOR_DUE for since in self._vacant_since.values()]

    def _will_be_drained(
        self, pod: Pod, pdbs: PdbTally, is_starved: Callable[[PodDisruptionBudget], bool]
    ) -> bool:
        """Whether the pod will be evicted: not if its PDB awaits a pod that may need this hold."""
        view, machine = self._hub.view, self._hub.view.machine(pod.node_name)
        if pod.node_name in view.disrupting:
            return True
        if not (machine and machine.node and machine.stage is Stage.LEAVING):
            return False
        if is_soon_forced(pod, machine, self._hub.now()) or (pdb := pdbs.blocker([pod])) is None:
            return True
        return not is_starved(pdb)

    def _waits_for_room(self, pdb: PodDisruptionBudget) -> bool:
        view = self._hub.view
        homeless = (each for key in self._hub.journal.waits if (each := view.unplaced.get(key)))
        return any(view.fleet.census.finds(pdb.pods, each) for each in homeless)
