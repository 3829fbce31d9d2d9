"""Tells each waiting pod why it waits, in its condition or in an Event."""

import contextlib

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Kind
from tonnage.control.runtime.supervisor import Reconciler
from tonnage.model.plan import Wait
from tonnage.ports.errors import ConflictError

# Figures in a message, such as a queue's use, change with every bind. A large backlog hears of that seldom.
_REWORDINGS_A_SECOND = 20


class WaitReports:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._told_at: dict[str, float] = {}  # Of the pod's present reason.
        self.reconciler = Reconciler(hub, "report", self._report, max(1, hub.config.writes_in_flight // 8))

    def planned(self, waits: dict[str, Wait]) -> None:
        """Takes all the waits of the latest plan."""
        view, journal = self._hub.view, self._hub.journal
        self._told_at = {key: at for key, at in self._told_at.items() if key in waits}
        for key, wait in waits.items():
            before = journal.waits.get(key)
            if before and wait.node and view.machine(before.node) == view.machine(wait.node):
                waits[key] = before  # Still the same node; saying so again is no news.
            elif before != wait:
                self.reconciler.enqueue(key)
                is_reworded = before is not None and before.reason is wait.reason
                if wait.node or not is_reworded:
                    self._told_at.pop(key, None)
                if not (wait.node or is_reworded):
                    journal.record(Kind.REFUSED, key, wait.reason, wait.message)
        journal.waits = waits

    async def _report(self, key: str) -> float | None:
        """Reports why the pod waits: in its condition if Tonnage is its scheduler, else in an Event."""
        hub, waits = self._hub, self._hub.journal.waits
        pod, wait = hub.view.pods.get(key), waits.get(key)
        if not (pod and wait and pod.pending) or key in hub.view.assumed:
            return None
        if key in self._told_at:
            due_at = self._told_at[key] + len(waits) // _REWORDINGS_A_SECOND
            if hub.now() < due_at:
                return max(due_at - hub.now(), 1)
        if hub.config.settings.binds(pod):
            with contextlib.suppress(ConflictError):
                await hub.cluster.mark_waiting(pod, wait)
        elif wait.node:
            hub.cluster.announce(pod, "Nominated", f"Pod should schedule on {wait.node}: {wait.message}")
        else:
            message = f"{wait.reason}: {wait.message}. {wait.fix}."
            hub.cluster.announce(pod, "FailedScheduling", message, warning=True)
        if hub.journal.waits.get(key) == wait:
            self._told_at[key] = hub.now()
        return None
