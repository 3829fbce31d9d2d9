"""Releases replacement holds whose successor pod will not come."""

import asyncio
from functools import cached_property

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm
from tonnage.decide.disruption.availability import must_wait, service_of
from tonnage.decide.disruption.deadlines import is_soon_forced
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.model.objects import Event
from tonnage.model.pods import Phase, Pod, PodDisruptionBudget
from tonnage.state.fleet import Stage
from tonnage.state.history import Workload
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
        homeless = _Homeless(hub)
        for key in list(view.replacement_holds):
            pods = view.awaited(view.holds[key])
            if pods and pods[0].deleted_at is None:
                if not self._will_be_drained(pods[0], pdbs, homeless):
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

    def _will_be_drained(self, pod: Pod, pdbs: PdbTally, homeless: "_Homeless") -> bool:
        """Whether it will be evicted: not if its PDB or workload awaits a pod that may need this hold."""
        view, machine = self._hub.view, self._hub.view.machine(pod.node_name)
        if pod.node_name in view.disrupting:
            return True
        if not (machine and machine.node and machine.stage is Stage.LEAVING):
            return False
        if is_soon_forced(pod, machine, self._hub.now()):
            return True
        if (pdb := pdbs.blocker([pod])) and homeless.has_one_of(pdb):
            return False
        return not (service_of(view, pod) in homeless.services and must_wait(view, [pod]))


class _Homeless:
    """The pods that the last plan found no room for."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._by_pdb = hub, dict[str, bool]()

    @cached_property
    def _pods(self) -> list[Pod]:
        return [pod for key in self._hub.journal.waits if (pod := self._hub.view.unplaced.get(key))]

    @cached_property
    def services(self) -> set[Workload]:
        return {service_of(self._hub.view, pod) for pod in self._pods}

    def has_one_of(self, pdb: PodDisruptionBudget) -> bool:
        if pdb.key not in self._by_pdb:
            finds = self._hub.view.fleet.census.finds
            self._by_pdb[pdb.key] = any(finds(pdb.pods, pod) for pod in self._pods)
        return self._by_pdb[pdb.key]
